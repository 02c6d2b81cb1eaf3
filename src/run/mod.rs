//! The driver: rounds, approval, write-back and recovery, behind one pair of channels.

mod event;
mod options;
mod report;

use std::path::{Path, PathBuf};

pub use event::*;
pub use options::*;
pub use report::*;
use tokio::sync::mpsc;

use crate::name::MemberName;

/// The two ends of a run. Dropping `events` loses no state.
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    /// Bounded: a reader that falls behind slows the stream, never the apply.
    pub events: mpsc::Receiver<Event>,
    /// Ends when every state is written and every lock released, with the report of the last run.
    /// Await it before the process exits.
    pub task: tokio::task::JoinHandle<std::sync::Arc<Report>>,
}

/// Starts a run on the current runtime. It installs no signal handler.
pub fn start(_options: Options, _purpose: Purpose) -> Handle {
    unimplemented!()
}

/// The members and their reads. Needs no binary, network or credentials, and writes nothing.
pub fn survey(_options: &Options) -> Result<Overview, Failure> {
    unimplemented!()
}

/// The lock of each selected member, without planning.
pub async fn locks(_options: &Options) -> Result<Vec<(MemberName, LockView)>, Failure> {
    unimplemented!()
}

/// Frees the lock with this `Holder::id` and records that in the run history.
pub async fn release(_options: &Options, _member: &MemberName, _lock: &str) -> Result<(), Failure> {
    unimplemented!()
}

/// Past runs, newest first.
pub fn history(_estate: &Path) -> Result<Vec<Report>, Failure> {
    unimplemented!()
}

/// Creates `.tfcompose/` if need be, and answers the directory for log files.
pub fn log_dir(_estate: &Path) -> std::io::Result<PathBuf> {
    unimplemented!()
}
