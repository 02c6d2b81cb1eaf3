//! A provider's schemas, which a large one takes seconds to list and the binary as long to read.

use std::{collections::BTreeSet, fs};

use anyhow::Context;
use bytes::{Buf, Bytes};

use super::provider::Provider;
use crate::{compose::Package, private};

/// In the package's home.
const REMEMBERED: &str = "schemas";

const IDENTITIES_METHOD: &str = "GetResourceIdentitySchemas";

// Field numbers in the plugin protocol.
const RESOURCES: u64 = 2;
const DATA_SOURCES: u64 = 3;
const DIAGNOSTICS: u64 = 4;
const CAPABILITIES: u64 = 6;
const IDENTITIES: u64 = 1;
const KEY: u64 = 1;
/// `get_provider_schema_optional = true`, among capabilities that each take two bytes.
const ASKING_IS_OPTIONAL: [u8; 2] = [2 << 3, 1];

/// The answers, in protobuf.
pub struct Schemas {
    pub protocol: u8,
    main: Bytes,
    /// Empty where the provider has none.
    identities: Bytes,
}

fn main_method(protocol: u8) -> &'static str {
    if protocol == 5 { "GetSchema" } else { "GetProviderSchema" }
}

impl Schemas {
    /// From beside the package if they cannot vary, or else from the provider.
    pub async fn of(package: &Package, provider: &Provider) -> anyhow::Result<Self> {
        let file = package.has_fixed_schema().then(|| package.home.join(REMEMBERED));
        if let Some(known) = file.as_ref().and_then(|file| Self::decode(fs::read(file).ok()?.into())) {
            return known.introduce(provider).await.map(|()| known);
        }
        let protocol = provider.protocol;
        let main = provider.ask(main_method(protocol), &[]).await?.context("it gave no schema")?;
        anyhow::ensure!(fields(&main).all(|(number, _)| number != DIAGNOSTICS), "its schema comes with a complaint");
        let identities = provider.ask(IDENTITIES_METHOD, &[]).await?.unwrap_or_default();
        if let Some(file) = file {
            let length = (main.len() as u64).to_le_bytes();
            private::write_durably(&file, [&[protocol][..], &length, &main, &identities].concat())?;
        }
        Ok(Self { protocol, main, identities })
    }

    fn decode(mut bytes: Bytes) -> Option<Self> {
        let (protocol, length) = (bytes.try_get_u8().ok()?, usize::try_from(bytes.try_get_u64_le().ok()?).ok()?);
        (length <= bytes.len()).then(|| Self { protocol, main: bytes.split_to(length), identities: bytes })
    }

    /// Some providers set themselves up when they are asked for their schema, so each process must be.
    pub async fn introduce(&self, provider: &Provider) -> anyhow::Result<()> {
        let mut capabilities = fields(&self.main).filter(|(number, _)| *number == CAPABILITIES);
        if !capabilities.any(|(_, flags)| flags.chunks(2).any(|flag| flag == ASKING_IS_OPTIONAL)) {
            provider.ask(main_method(self.protocol), &[]).await?;
        }
        Ok(())
    }

    /// Without the resources and data sources of other types.
    pub fn only(&self, types: &BTreeSet<String>) -> Option<Self> {
        Some(Self {
            protocol: self.protocol,
            main: trim(&self.main, &[RESOURCES, DATA_SOURCES], types)?,
            identities: trim(&self.identities, &[IDENTITIES], types)?,
        })
    }

    /// None for a method that is not about schemas.
    pub fn answer(&self, method: &str) -> Option<&Bytes> {
        match method {
            IDENTITIES_METHOD => Some(&self.identities),
            _ => (method == main_method(self.protocol)).then_some(&self.main),
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The next field's number and content. Every field of these messages has a length.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let tag = varint(bytes).filter(|tag| tag & 7 == 2)?;
    let length = usize::try_from(varint(bytes)?).ok()?;
    Some((tag >> 3, bytes.split_off(..length)?))
}

fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || field(&mut message))
}

/// The message without the entries of `maps` whose key is not among `types`.
fn trim(mut message: &[u8], maps: &[u64], types: &BTreeSet<String>) -> Option<Bytes> {
    let mut kept = Vec::new();
    while !message.is_empty() {
        let before = message;
        let (number, mut content) = field(&mut message)?;
        let is_unused =
            |(number, key): (u64, &[u8])| number == KEY && str::from_utf8(key).is_ok_and(|key| !types.contains(key));
        if !(maps.contains(&number) && is_unused(field(&mut content)?)) {
            kept.extend(&before[..before.len() - message.len()]);
        }
    }
    Some(kept.into())
}
