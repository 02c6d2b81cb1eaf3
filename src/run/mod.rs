//! The driver: rounds, approval, write-back and recovery, behind one pair of channels.

mod apply;
mod checks;
mod control;
mod course;
mod desk;
mod driver;
mod event;
mod home;
mod hooks;
mod ledger;
mod options;
mod overview;
mod prepare;
mod providers;
mod recovery;
mod report;
mod round;
mod secrets;
mod session;
mod settling;
mod setup;
mod stock;
mod vault;
mod work;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use desk::{locks, release};
pub use event::*;
pub use options::*;
pub use overview::survey;
pub use report::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{mpsc, oneshot};
pub use work::{Flight, Work};

use self::{home::Home, session::Outlet};
use crate::estate::{MAX_MEMBERS, STACK_BYTES};

/// The two ends of a run. Dropping `events` loses no state.
pub struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    /// A reader that falls behind never holds up the run.
    pub events: mpsc::Receiver<Event>,
    /// Ends when every state is written and every lock released, with the report of the last run.
    /// Await it before the process exits.
    pub task: tokio::task::JoinHandle<Arc<Report>>,
}

/// Starts a run on the current runtime. It installs no signal handler.
pub fn start(options: Options, purpose: Purpose) -> Handle {
    // Each local lock is an open file. macOS may refuse more than 10,240, whatever its hard limit says.
    for wanted in [10_240, 2 * MAX_MEMBERS as u64] {
        let limit = getrlimit(Resource::Nofile);
        let wanted = limit.maximum.unwrap_or(u64::MAX).min(wanted);
        if limit.current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
        }
    }
    let (commands, inbox) = mpsc::unbounded_channel();
    let (outlet, events) = Outlet::open();
    let (done, report) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    // A thread of its own, so that parsing a large plan never delays a frame.
    let engine = std::thread::Builder::new()
        .name("engine".into())
        .stack_size(STACK_BYTES)
        .spawn(move || done.send(runtime.block_on(driver::serve(options, purpose, inbox, outlet))));
    let task = tokio::spawn(async move { report.await.unwrap_or_else(|_| Arc::new(ledger::crashed(engine.err()))) });
    Handle { commands, events, task }
}

/// Past runs, newest first.
pub fn history(estate: &Path) -> Result<Vec<Report>, Failure> {
    Home::of(estate).history().map_err(|error| Failure::new(Stage::Discover, format!("{error:#}")))
}

/// Creates `.tfcompose/` if need be, and answers the directory for log files.
pub fn log_dir(estate: &Path) -> std::io::Result<PathBuf> {
    Home::of(estate).create("logs")
}

/// Whether `.tfcompose/` exists.
pub fn has_home(estate: &Path) -> bool {
    Home::of(estate).path("").is_dir()
}
