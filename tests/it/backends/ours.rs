//! Our side of a backend, called without `await`.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};
use tfcompose::{
    backend::{self, Backend, Holder, LockError, LockRecord, OpenError, Spec, Stored, WriteError},
    tool::Flavor,
};

use super::{place::Place, servers::RUNTIME};

pub fn spec(place: &Place, dir: &Path, workspace: &str) -> Spec {
    let mut env = place.env.clone();
    env.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    let (kind, settings) = (place.kind.into(), place.settings.clone());
    Spec { kind, settings, workspace: workspace.into(), dir: dir.into(), env: Arc::new(env), flavor: Flavor::Tofu }
}

/// Its `info` has every character that Go escapes.
pub fn record() -> LockRecord {
    LockRecord { who: "ours@test".into(), ..LockRecord::new("tfcompose <run> & more".into(), "1.11.5".into()) }
}

/// A state whose output `value` is its serial.
pub fn state(serial: u64) -> Bytes {
    let outputs = json!({"value": {"value": serial.to_string(), "type": "string"}});
    let state = json!({
        "version": 4, "terraform_version": "1.5.7", "serial": serial, "lineage": "test", "outputs": outputs, "resources": [],
    });
    state.to_string().into()
}

pub fn parsed(stored: &Stored) -> Value {
    serde_json::from_slice(&stored.bytes).unwrap()
}

/// Why a place cannot be opened.
pub fn refusal(place: &Place) -> OpenError {
    backend::open(&spec(place, Path::new("/"), "default")).err().expect("it was opened")
}

pub struct Ours(pub Box<dyn Backend>);

impl Ours {
    /// For a place that names no relative path.
    pub fn at(place: &Place) -> Self {
        Self::open(&spec(place, Path::new(env!("CARGO_TARGET_TMPDIR")), "default"))
    }

    pub fn open(spec: &Spec) -> Self {
        Self(backend::open(spec).unwrap())
    }

    #[track_caller]
    pub fn read(&self) -> Stored {
        RUNTIME.block_on(self.0.read()).unwrap()
    }

    #[track_caller]
    pub fn read_error(&self) -> String {
        format!("{:#}", RUNTIME.block_on(self.0.read()).unwrap_err())
    }

    pub fn try_lock(&self, record: &LockRecord) -> Result<(), LockError> {
        RUNTIME.block_on(self.0.lock(record))
    }

    #[track_caller]
    pub fn lock(&self) -> LockRecord {
        let record = record();
        self.try_lock(&record).unwrap();
        record
    }

    /// Who keeps us out.
    #[track_caller]
    pub fn refused(&self) -> Holder {
        match self.try_lock(&record()) {
            Err(LockError::Held(holder)) => *holder,
            other => panic!("not refused: {other:?}"),
        }
    }

    #[track_caller]
    pub fn lock_error(&self) -> String {
        match self.try_lock(&record()) {
            Err(LockError::Failed(error)) => format!("{error:#}"),
            other => panic!("no failure: {other:?}"),
        }
    }

    #[track_caller]
    pub fn unlock(&self) {
        RUNTIME.block_on(self.0.unlock()).unwrap();
    }

    #[track_caller]
    pub fn holder(&self) -> Option<Holder> {
        RUNTIME.block_on(self.0.holder()).unwrap()
    }

    pub fn release(&self, shown: &Holder) -> Result<(), LockError> {
        RUNTIME.block_on(self.0.release(shown))
    }

    pub fn write(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError> {
        RUNTIME.block_on(self.0.write(bytes, base))
    }

    /// The reason.
    #[track_caller]
    pub fn conflict(&self, bytes: Bytes, base: &Stored) -> String {
        match self.write(bytes, base) {
            Err(WriteError::Conflict(reason)) => reason,
            other => panic!("no conflict: {other:?}"),
        }
    }

    /// Locks, writes and unlocks.
    #[track_caller]
    pub fn store(&self, bytes: Bytes) {
        self.lock();
        self.write(bytes, &self.read()).unwrap();
        self.unlock();
    }

    #[track_caller]
    pub fn keep(&self, document: &'static str) -> bool {
        RUNTIME.block_on(self.0.keep(document.into())).unwrap()
    }

    #[track_caller]
    pub fn kept(&self) -> Option<Bytes> {
        RUNTIME.block_on(self.0.kept()).unwrap()
    }

    #[track_caller]
    pub fn discard_kept(&self) {
        RUNTIME.block_on(self.0.discard_kept()).unwrap();
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

/// The place fails for this cause, and the working one has no lock afterwards.
#[track_caller]
pub fn assert_fails(broken: &Place, working: &Place, cause: &str) {
    let ours = Ours::at(broken);
    for error in [ours.read_error(), ours.lock_error()] {
        assert_has(&error, cause);
        assert!(!error.contains("testsecret") && !error.contains("wrong-secret"), "a secret in: {error}");
    }
    ours.unlock();
    assert_eq!(Ours::at(working).holder(), None);
}
