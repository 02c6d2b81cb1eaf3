//! How a run ended: the `--report` document, also kept in the run history. All of it is masked.

use std::{fmt, path::PathBuf};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Stage;
use crate::{name::MemberName, plan::Digest};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub ok: bool,
    pub outcome: Outcome,
    pub run: String,
    pub who: String,
    pub started: Timestamp,
    pub finished: Timestamp,
    pub approvals: Vec<ApprovalRecord>,
    /// Locks that were freed by hand.
    pub releases: Vec<ReleaseRecord>,
    /// The first thing that went wrong.
    pub failure: Option<Failure>,
    pub members: Vec<MemberReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Everything asked for is done; for a plan, it was made.
    Done,
    /// A plan was shown and nobody approved it. Nothing was applied.
    Declined,
    Failed,
    /// A round applied, and a later one was not approved.
    ChangesRemain,
    /// A state is unwritten and `recover` is needed.
    Unwritten,
    /// Interrupted, with every state written.
    Interrupted,
}

/// An error that ends a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    pub member: Option<MemberName>,
    /// May have several lines.
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.member {
            Some(member) => write!(f, "{member}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Failure {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRecord {
    pub round: u32,
    pub digest: Digest,
    pub who: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseRecord {
    pub member: MemberName,
    pub lock: String,
    pub holder: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub name: MemberName,
    /// The first round whose plan included it undeferred.
    pub round: Option<u32>,
    pub alone: Option<String>,
    pub status: MemberOutcome,
    pub planned: Tally,
    pub done: Tally,
    pub state: StateFate,
    pub serial: Option<u64>,
    /// The file that holds its state until `recover` writes it.
    pub kept: Option<PathBuf>,
    pub lock_held: bool,
    pub error: Option<String>,
    pub outputs: IndexMap<String, Value>,
    /// The objects that this run changed.
    pub resources: Vec<ResourceReport>,
    pub tainted: Vec<String>,
    /// Objects that were created, or may have been, and that no state records.
    pub to_import: Vec<Orphan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberOutcome {
    Applied,
    NoChanges,
    Failed,
    Partial,
    NotStarted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateFate {
    Written,
    Unchanged,
    NotWritten,
}

/// Counted as the stock binary does: a replacement is one `add` and one `destroy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceReport {
    pub address: String,
    pub action: crate::plan::Action,
    /// Its attributes as applied; null once it is gone.
    pub values: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orphan {
    pub address: String,
    /// None where its creation had begun and not ended.
    pub id: Option<String>,
}

impl Failure {
    pub fn new(stage: Stage, message: impl Into<String>) -> Self {
        Self { stage, member: None, message: message.into(), hint: None }
    }

    pub fn of(self, member: &MemberName) -> Self {
        Self { member: Some(member.clone()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl Tally {
    pub fn record(&mut self, step: super::Step) {
        match step {
            super::Step::Create => self.add += 1,
            super::Step::Update => self.change += 1,
            super::Step::Delete => self.destroy += 1,
            super::Step::Read | super::Step::Invoke => {}
        }
    }

    pub fn total(self) -> usize {
        self.add + self.change + self.destroy
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.add += other.add;
        self.change += other.change;
        self.destroy += other.destroy;
    }
}
