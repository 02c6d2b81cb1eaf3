//! A way to make an apply send a snapshot.
//!
//! The binaries send one only when something ends, so a member that has finished would stay unsaved
//! for as long as another's slow resource takes. A checkpoint is a read of our own server, which
//! ends when we answer it.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, header::AUTHORIZATION};

use super::server::RETRIES;

const USER: &str = "tfcompose-checkpoint-";

/// What a checkpoint reads.
pub const ANSWER: &str = r#"{"version": 4, "serial": 1, "lineage": "checkpoint"}"#;

/// One after another, so that they take one place among the binary's operations. The timestamp moves them to the apply.
pub fn blocks(count: usize) -> String {
    let block = |number: usize| {
        let earlier = number.checked_sub(1).map(|earlier| format!("data.terraform_remote_state.checkpoint{earlier}"));
        format!(
            "data \"terraform_remote_state\" \"checkpoint{number}\" {{\nbackend = \"http\"\n\
             config = {{\nusername = \"{USER}{number}\"\npassword = timestamp()\n{RETRIES}}}\ndepends_on = [{}]\n}}\n",
            earlier.unwrap_or_default()
        )
    };
    (0..count).map(block).collect()
}

/// Which checkpoint a request is, if any.
pub fn number(headers: &HeaderMap) -> Option<usize> {
    let credentials = BASE64_STANDARD.decode(headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    str::from_utf8(&credentials).ok()?.strip_prefix(USER)?.split_once(':')?.0.parse().ok()
}
