//! Tests through the real executable, binaries and servers. `scripts/test` provides them.
#![allow(clippy::unwrap_used, clippy::print_stderr)]

mod backends;
mod cli;
mod conformance;
mod dashboard;
mod engine;
mod recovery;
mod support;
