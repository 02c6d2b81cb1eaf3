//! A plan as people review it: one slice per member, with diffs, masking and the digest.

pub mod address;
mod diff;
mod document;
mod json;
mod model;
mod notation;
mod reading;
mod secrets;
mod share;
mod standard;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;
mod values;

pub use document::{Shape, shares};
pub use model::*;
pub use secrets::Secrets;
pub use share::{PlannedOutput, Share};
pub use standard::{ComposedPlan, Undo};
pub use values::Values;
