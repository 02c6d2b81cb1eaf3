//! The one stream between a run and whoever watches it. All text in it is masked.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Options, Report};
pub use crate::estate::PassedOver;
use crate::{
    backend::Holder,
    name::MemberName,
    plan::{Action, Diagnostic, Digest, Plan, Values},
};

/// Closing the command channel is a hang-up: an approved apply finishes and writes back, and nothing new starts.
#[derive(Clone, Debug)]
pub enum Command {
    /// Drops the plan in hand or under way, and starts over. Ignored during an apply.
    Plan(Box<Options>),
    /// Refused unless it names the plan that is waiting.
    Approve(Digest),
    /// Stops planning; during an apply, asks the binary to stop, once however often it is sent.
    /// A headless run then ends; the dashboard's goes on taking commands.
    Interrupt,
    /// Kills an apply that was interrupted and still runs.
    Force,
    /// Retries failed writes without waiting for the back-off.
    RetryWrites,
    RefreshLocks,
    /// Frees the lock with this `Holder::id`, and no other.
    Release {
        member: MemberName,
        lock: String,
    },
    /// Answers `Event::Unfinished`; planning follows.
    Recover,
    /// Asks for `Event::Stored`.
    Browse(MemberName),
    /// Nobody is watching any more. The same as closing the channel, but `Interrupt` can still follow.
    HangUp,
    /// Ends the run at once if nothing is applying, otherwise after this round is written.
    Quit,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A run begins with these, which for a saved plan are the plan's own. Their variables are not masked.
    Started(Box<Options>),
    /// Sent at the start of each run, which it resets.
    Estate(Arc<Overview>),
    /// An earlier run did not finish. The dashboard's run waits for `Command::Recover`; a headless one recovers by itself.
    Unfinished(Vec<Unfinished>),
    Stage {
        round: u32,
        stage: Stage,
    },
    /// Planning stopped for want of these; `Finished` follows. Send them in a new `Command::Plan`.
    MissingVariables(Vec<MissingVariable>),
    Status {
        member: MemberName,
        status: Status,
    },
    /// While planning: how many of the member's stored objects have been refreshed.
    Refreshed {
        member: MemberName,
        done: usize,
        total: usize,
    },
    /// `Stage::Review` follows if it can be approved, otherwise `Finished`.
    Planned(Arc<Plan>),
    /// The approval did not go through and nothing was applied. Dashboard only: a headless run fails instead.
    Refused(Refusal),
    /// One step of a planned change, matched to it by address.
    Operation {
        member: MemberName,
        address: String,
        step: Step,
        progress: Progress,
    },
    /// A line from a provisioner or a hook.
    Log {
        member: MemberName,
        origin: String,
        line: String,
    },
    /// From an apply. Those of a plan are in the plan.
    Diagnostic {
        member: Option<MemberName>,
        diagnostic: Diagnostic,
    },
    Lock {
        member: MemberName,
        lock: LockView,
    },
    State {
        member: MemberName,
        state: StateView,
    },
    /// After a round: what the applied changes came to, with the values that were unknown at plan.
    Applied {
        member: MemberName,
        stored: Arc<StoredView>,
    },
    /// The answer to `Command::Browse`.
    Stored {
        member: MemberName,
        stored: Arc<StoredView>,
    },
    /// The result of a command, or something else worth one line.
    Notice {
        kind: NoticeKind,
        text: String,
    },
    /// The run is over and its locks are released. The stream ends here unless the purpose is `Review`.
    Finished(Arc<Report>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeKind {
    Info,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// Absolute.
    pub dir: PathBuf,
    /// Such as `tofu 1.11.5`; empty where no binary was looked for.
    pub binary: String,
    /// Every member of the estate, upstreams first.
    pub members: Vec<MemberInfo>,
    /// Directories of Terraform files that are not members.
    pub passed_over: Vec<PassedOver>,
}

#[derive(Clone, Debug, Serialize)]
pub struct MemberInfo {
    pub name: MemberName,
    /// Relative to the estate.
    pub dir: PathBuf,
    pub workspace: String,
    /// Where its state lives.
    pub location: String,
    /// Why its backend names no state and what to do, in one line. `location` is then the kind of backend.
    pub unlocated: Option<String>,
    pub reads: Vec<MemberName>,
    /// Upstreams that only order it.
    pub after: Vec<MemberName>,
    /// 1 for a member with no upstream, otherwise one more than its highest upstream.
    pub wave: usize,
    pub alone: Option<String>,
    /// Reads whose address could not be worked out, one line each.
    pub unresolved: Vec<String>,
    /// Reads of states that belong to no member, by location.
    pub outside: Vec<String>,
    pub selected: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unfinished {
    pub run: String,
    pub started: Timestamp,
    pub who: String,
    pub members: Vec<MemberName>,
    /// What happened, in a sentence.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Discover,
    Recover,
    Init,
    Lock,
    Pull,
    Plan,
    /// The plan waits for approval.
    Review,
    Apply,
    /// The binary was asked to stop and is finishing what is in flight.
    Stopping,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MissingVariable {
    pub member: MemberName,
    pub name: String,
    pub description: String,
    /// The declared type as written, if any.
    pub declared_type: Option<String>,
    /// Takes an HCL expression rather than plain text.
    pub expression: bool,
    pub sensitive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Status {
    Planning,
    Planned,
    /// Approved; none of its operations has begun.
    Waiting,
    Applying,
    /// Every planned change is done, also those that send no `Operation`.
    Applied,
    NoChanges,
    /// Sent as soon as an operation fails, before the diagnostic that explains it.
    Failed,
    /// Stopped part way by an interrupt or by another member's failure.
    Partial,
    NotStarted {
        because: String,
    },
}

/// A replacement has two steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Create,
    Update,
    Delete,
    Read,
    Invoke,
}

impl Step {
    /// The steps that the binary reports for an action, in order.
    pub fn of(action: Action) -> &'static [Step] {
        match action {
            Action::Create | Action::ForgetAndCreate => &[Self::Create],
            Action::Update => &[Self::Update],
            Action::Delete => &[Self::Delete],
            Action::Replace => &[Self::Delete, Self::Create],
            Action::ReplaceCreateFirst => &[Self::Create, Self::Delete],
            Action::Read => &[Self::Read],
            Action::Invoke => &[Self::Invoke],
            Action::Forget | Action::Import | Action::Move => &[],
        }
    }

    pub fn verbs(self) -> Verbs {
        let (plain, ongoing, past) = match self {
            Self::Create => ("create", "creating", "created"),
            Self::Update => ("update", "updating", "updated"),
            Self::Delete => ("destroy", "destroying", "destroyed"),
            Self::Read => ("read", "reading", "read"),
            Self::Invoke => ("invoke", "invoking", "invoked"),
        };
        Verbs { plain, ongoing, past }
    }
}

pub struct Verbs {
    pub plain: &'static str,
    pub ongoing: &'static str,
    pub past: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "progress", rename_all = "kebab-case")]
pub enum Progress {
    Started,
    Done { id: Option<String> },
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The same plan can be approved again once the lock is free.
    Locked { member: MemberName, holder: Box<Holder> },
    /// What changed since the plan, one line each. Only a new plan helps.
    Stale(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockView {
    Free,
    /// The backend has no lock configured.
    NotConfigured,
    Ours {
        guards_kept_state: bool,
    },
    Held(Box<HeldLock>),
    /// Why the holder cannot be told: an outage, or a backend that only the stock binary speaks.
    Unknown(String),
}

impl LockView {
    pub fn guards_kept_state(&self) -> bool {
        match self {
            Self::Ours { guards_kept_state } => *guards_kept_state,
            Self::Held(held) => held.guards_kept_state,
            Self::Free | Self::NotConfigured | Self::Unknown(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldLock {
    pub holder: Holder,
    pub guards_kept_state: bool,
    /// The holder is known to be a process that still runs on this machine.
    pub alive_here: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum StateView {
    /// No serial means no state yet.
    Pulled {
        serial: Option<u64>,
    },
    Writing,
    Retrying {
        error: String,
        attempt: u32,
        next: Timestamp,
        gives_up: Timestamp,
    },
    /// Also sent for snapshots while the apply runs.
    Written {
        serial: u64,
    },
    Unchanged {
        serial: Option<u64>,
    },
    NotWritten {
        error: String,
        kept: Option<PathBuf>,
    },
}

/// A state's contents. `Values::diff` of each entry lists its attributes.
#[derive(Clone, Debug, Default)]
pub struct StoredView {
    pub serial: Option<u64>,
    pub resources: Vec<StoredObject>,
    pub outputs: Vec<(String, Values)>,
}

#[derive(Clone, Debug)]
pub struct StoredObject {
    pub address: String,
    pub tainted: bool,
    pub values: Values,
}
