//! Decides whether a write may replace what a store holds now.

use std::sync::Mutex;

use bytes::Bytes;
use serde_json::Value;

use super::{WriteError, guard};

#[derive(Default)]
pub struct Fence {
    /// Writes that failed, and so may have landed with only their reply lost.
    unconfirmed: Mutex<Vec<Bytes>>,
}

#[derive(PartialEq)]
pub enum Verdict {
    Write,
    AlreadyWritten,
}

impl Fence {
    pub fn check(&self, current: &[u8], base: &[u8], new: &Bytes) -> Result<Verdict, WriteError> {
        if current == new || (current != base && is_same(current, new)) {
            return Ok(Verdict::AlreadyWritten);
        }
        let mut unconfirmed = guard(&self.unconfirmed);
        if !is_same(current, base) && !unconfirmed.iter().any(|ours| is_same(current, ours)) {
            return Err(WriteError::changed());
        }
        if !unconfirmed.contains(new) {
            unconfirmed.push(new.clone());
        }
        Ok(Verdict::Write)
    }

    pub fn confirm(&self) {
        guard(&self.unconfirmed).clear();
    }
}

/// Some HTTP servers store the parsed document and print it their own way.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let parse = serde_json::from_slice::<Value>;
    a == b || matches!((parse(a), parse(b)), (Ok(a), Ok(b)) if a == b)
}
