//! A plan as people review it: one slice per member, with diffs, masking and the digest.

mod model;
mod secrets;

pub use model::*;
pub use secrets::Secrets;
