//! What a run is asked to do.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

pub use crate::estate::{Selection, Variable};
use crate::{
    name::MemberName,
    plan::{Digest, Mode},
    tool::Env,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The estate.
    pub dir: PathBuf,
    pub binary: Option<String>,
    pub selection: Selection,
    pub mode: Mode,
    pub refresh: bool,
    pub targets: Vec<MemberAddress>,
    pub excludes: Vec<MemberAddress>,
    pub replaces: Vec<MemberAddress>,
    /// In command-line order; the last one wins.
    pub variables: Vec<Variable>,
    /// A saved plan's `TF_VAR_*`, for an environment that lacks them.
    pub saved_env: Env,
    pub parallelism: Option<usize>,
    pub lock_timeout: Duration,
    pub write_timeout: Duration,
    pub together: Together,
    /// Arguments for the plan of the one named member, which then runs alone.
    pub passthrough: Vec<String>,
    /// Where to write the report when the run ends.
    pub report: Option<PathBuf>,
}

impl Options {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            binary: None,
            selection: Selection::default(),
            mode: Mode::Normal,
            refresh: true,
            targets: Vec::new(),
            excludes: Vec::new(),
            replaces: Vec::new(),
            variables: Vec::new(),
            saved_env: Env::new(),
            parallelism: None,
            lock_timeout: Duration::ZERO,
            write_timeout: Duration::from_secs(240),
            together: Together::default(),
            passthrough: Vec::new(),
            report: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberAddress {
    pub member: MemberName,
    pub address: String,
}

/// Which readers share a round with their upstream although they delete or replace something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Together {
    All,
    Members(BTreeSet<MemberName>),
}

impl Default for Together {
    fn default() -> Self {
        Self::Members(BTreeSet::new())
    }
}

impl Together {
    pub fn includes(&self, member: &MemberName) -> bool {
        match self {
            Self::All => true,
            Self::Members(members) => members.contains(member),
        }
    }
}

/// Who is at the other end of the channels.
#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// The dashboard: reviews without locks, keeps the lock view current, and takes commands until `Quit`.
    Review { read_only: bool, saved: Option<PathBuf> },
    /// Plans one round, writes the files asked for, and ends.
    Plan { out: Option<PathBuf>, plan_json: Option<PathBuf> },
    /// Locks first, applies as far as the approval reaches, and ends.
    Apply(Approval),
    /// Finishes interrupted runs, writes kept states, and ends. Gives up those of the named members.
    Recover { discard: Vec<MemberName> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Approval {
    /// Each round waits for `Command::Approve`, or `Command::Quit` to decline.
    Ask,
    EveryRound,
    /// One round, if it has this digest.
    Digest(Digest),
    /// The one round in this file.
    Saved(PathBuf),
}
