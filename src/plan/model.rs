//! What a review shows. Every string here is masked and free of control characters.

use std::{fmt, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Values;
use crate::name::MemberName;

/// Names the changes and the configuration of a round; 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(pub String);

impl Digest {
    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Normal,
    Destroy,
    RefreshOnly,
}

/// One round, ready for review.
#[derive(Clone, Debug)]
pub struct Plan {
    /// From 1.
    pub round: u32,
    pub mode: Mode,
    pub digest: Digest,
    /// The members considered in this round, upstreams first.
    pub members: Vec<MemberPlan>,
}

impl Plan {
    /// Whether approving would change anything.
    pub fn has_changes(&self) -> bool {
        self.members.iter().any(|member| member.deferred.is_none() && member.slice.has_changes(self.mode))
    }

    pub fn has_errors(&self) -> bool {
        self.members.iter().any(MemberPlan::failed)
    }
}

#[derive(Clone, Debug)]
pub struct MemberPlan {
    pub name: MemberName,
    /// For a deferred member, a forecast that this approval does not apply.
    pub slice: Arc<Slice>,
    pub deferred: Option<Deferral>,
    pub alone: Option<String>,
    /// Why the member will be planned again after its upstreams have applied.
    pub provisional: Option<String>,
    /// The outputs it reads that are unknown until apply.
    pub unknown_reads: Vec<OutputRef>,
    pub diagnostics: Vec<Diagnostic>,
}

impl MemberPlan {
    pub fn failed(&self) -> bool {
        self.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deferral {
    /// One line.
    pub reason: String,
    /// Whether the operator can let the member into this round.
    pub can_join: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OutputRef {
    pub member: MemberName,
    pub output: String,
}

impl fmt::Display for OutputRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.member, self.output)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub summary: String,
    /// May have several lines.
    pub detail: String,
    pub address: Option<String>,
    pub source: Option<SourceLine>,
}

/// A line of the user's own file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// Relative to the estate.
    pub file: PathBuf,
    pub line: usize,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", crate::characters::mark_unsafe(&self.file.to_string_lossy()), self.line)
    }
}

/// A member's share of a plan, with its own addresses.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// In the binary's order, without what does not change.
    pub resources: Vec<ResourceChange>,
    /// Changes made outside the configuration that the refresh found.
    pub drift: Vec<ResourceChange>,
    pub outputs: Vec<OutputChange>,
    pub failed_checks: Vec<FailedCheck>,
    /// Terraform actions that the apply invokes.
    pub invocations: Vec<ResourceChange>,
}

impl Slice {
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for change in &self.resources {
            counts.record(change);
        }
        counts
    }

    pub fn has_changes(&self, mode: Mode) -> bool {
        !(self.resources.is_empty() && self.outputs.is_empty() && self.invocations.is_empty())
            || (mode == Mode::RefreshOnly && !self.drift.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    Delete,
    /// Delete, then create.
    Replace,
    /// Create, then delete.
    ReplaceCreateFirst,
    /// A data source that is read during apply.
    Read,
    /// Leaves the state and lives on.
    Forget,
    ForgetAndCreate,
    /// An import with no other change.
    Import,
    /// A move with no other change.
    Move,
    Invoke,
}

impl Action {
    pub fn destroys(self) -> bool {
        matches!(self, Self::Delete | Self::Replace | Self::ReplaceCreateFirst)
    }
}

/// A replacement counts only under `replace`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub create: usize,
    pub update: usize,
    pub delete: usize,
    pub replace: usize,
    pub read: usize,
    pub import: usize,
    pub moved: usize,
    pub forget: usize,
}

impl Counts {
    pub fn record(&mut self, change: &ResourceChange) {
        match change.action {
            Action::Create => self.create += 1,
            Action::Update => self.update += 1,
            Action::Delete => self.delete += 1,
            Action::Replace | Action::ReplaceCreateFirst => self.replace += 1,
            Action::Read => self.read += 1,
            Action::Forget => self.forget += 1,
            Action::ForgetAndCreate => {
                self.forget += 1;
                self.create += 1;
            }
            Action::Import | Action::Move | Action::Invoke => {}
        }
        self.import += usize::from(change.importing.is_some());
        self.moved += usize::from(change.moved_from.is_some());
    }
}

#[derive(Clone, Debug)]
pub struct ResourceChange {
    pub address: String,
    pub deposed: Option<String>,
    pub action: Action,
    /// Why it is replaced, deleted or read late, in a few words.
    pub cause: Option<String>,
    pub moved_from: Option<String>,
    /// The id or identity that is imported.
    pub importing: Option<String>,
    /// The block that declares it.
    pub source: Option<SourceLine>,
    /// Top-level attributes whose configuration reads an upstream output that changes.
    pub reads: Vec<(String, OutputRef)>,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub struct OutputChange {
    pub name: String,
    /// Create, update or delete.
    pub action: Action,
    /// Wholly or partly unknown until apply.
    pub unknown: bool,
    pub sensitive: bool,
    pub read_by: Vec<MemberName>,
    pub source: Option<SourceLine>,
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedCheck {
    pub address: String,
    pub messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unchanged {
    Folded,
    Shown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiffLine {
    /// 0 for a top-level attribute.
    pub depth: u16,
    pub sign: Sign,
    /// Empty for a list element, a line of text or a closing bracket.
    pub key: String,
    pub body: DiffBody,
    pub forces_replacement: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Add,
    Remove,
    Change,
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiffBody {
    Value(Shown),
    Change {
        before: Shown,
        after: Shown,
    },
    /// A bracket or heredoc marker that opens or closes nested lines.
    Frame(&'static str),
    /// Such as "31 unchanged attributes".
    Folded(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shown {
    /// On one line, quoted where HCL would quote it.
    Text(String),
    Unknown,
    Sensitive,
}
