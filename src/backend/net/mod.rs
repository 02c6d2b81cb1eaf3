//! HTTP, TLS and credential plumbing that the remote backends have in common.

mod client;
mod credentials;
mod message;
mod tls;

use std::{
    any::{Any, TypeId},
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::{Arc, Mutex},
};

use sha2::{Digest, Sha256};

pub use self::{
    client::{Anonymous, Authorize, Client, Transport, upload_time},
    credentials::{Credentials, Expiring, Source, Surroundings},
    message::{MaybeDelivered, Request, Response, base64, escape, escape_path},
    tls::{Pem, Tls, Verify},
};
use super::guard;

/// One value for all members with an equal key. `open` takes one member at a time, so this is
/// what lets hundreds of them share connections and credentials.
pub fn shared<V: Default + Send + Sync + 'static>(key: impl Hash) -> Arc<V> {
    static VALUES: Mutex<BTreeMap<[u8; 32], Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
    let mut hasher = KeyHasher(Sha256::new());
    (TypeId::of::<V>(), key).hash(&mut hasher);
    let value = guard(&VALUES).entry(hasher.0.finalize().into()).or_insert_with(|| Arc::new(V::default())).clone();
    value.downcast().unwrap_or_default()
}

/// A collision would lend one member another's credentials, so 64 bits will not do.
struct KeyHasher(Sha256);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
    }
}
