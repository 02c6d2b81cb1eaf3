//! What every part of one run shares. It lives on the engine's thread.

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use jiff::Timestamp;
use tokio::sync::mpsc;

use super::{Event, Failure, NoticeKind, Stage, Status, control::Control, home::Home, ledger::Ledger};
use crate::{
    backend::LockRecord,
    estate::{Problem, relative},
    hcl::Origin,
    name::MemberName,
    plan::{Diagnostic, Secrets, Severity, SourceLine},
    tool::RawDiagnostic,
};

/// How far a reader may fall behind before lines of log are dropped. Other events never are.
const MAX_BACKLOG: usize = 200_000;

/// The sending end of the event stream, which never waits.
#[derive(Clone)]
pub struct Outlet {
    queue: mpsc::UnboundedSender<Event>,
    backlog: Arc<AtomicUsize>,
}

impl Outlet {
    pub fn open() -> (Self, mpsc::Receiver<Event>) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (sender, events) = mpsc::channel(4096);
        let outlet = Self { queue, backlog: Arc::default() };
        let backlog = outlet.backlog.clone();
        tokio::spawn(async move {
            while let Some(event) = queued.recv().await {
                let _ = sender.send(event).await;
                backlog.fetch_sub(1, Ordering::Relaxed);
            }
        });
        (outlet, events)
    }

    /// For work that nobody watches.
    pub fn unheard() -> Self {
        Self { queue: mpsc::unbounded_channel().0, backlog: Arc::default() }
    }

    pub fn send(&self, event: Event) {
        if !matches!(event, Event::Log { .. }) || self.backlog.load(Ordering::Relaxed) < MAX_BACKLOG {
            self.backlog.fetch_add(1, Ordering::Relaxed);
            let _ = self.queue.send(event);
        }
    }
}

/// Why a run ends before its work is done.
pub enum Halt {
    Failed(Failure),
    /// The operator stopped it.
    Stopped,
    /// Another round is needed, and the approval does not reach it.
    Unapproved,
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct Session {
    pub id: String,
    pub started: Timestamp,
    /// Names this run in every lock that it takes.
    pub lock: LockRecord,
    /// The estate, canonical if it exists.
    pub dir: PathBuf,
    pub home: Home,
    pub secrets: Secrets,
    pub control: Control,
    pub ledger: RefCell<Ledger>,
    pub round: Cell<u32>,
    stage: Cell<Stage>,
    outlet: Outlet,
}

const LOCK_INFO: [&str; 2] = ["tfcompose run ", ", pid "];

/// None for a lock that tfcompose did not take.
pub fn run_and_pid(lock: &LockRecord) -> Option<(&str, &str)> {
    lock.info.strip_prefix(LOCK_INFO[0])?.split_once(LOCK_INFO[1])
}

impl Session {
    pub fn new(dir: &std::path::Path, outlet: Outlet) -> Self {
        let started = Timestamp::now();
        let id = format!("{}-{}", started.strftime("%Y%m%d-%H%M%S"), &uuid::Uuid::new_v4().simple().to_string()[..6]);
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
        let info = format!("{}{id}{}{}", LOCK_INFO[0], LOCK_INFO[1], std::process::id());
        Self {
            lock: LockRecord::new(info, env!("CARGO_PKG_VERSION").into()),
            home: Home::of(&dir),
            secrets: Secrets::default(),
            control: Control::default(),
            ledger: RefCell::default(),
            round: Cell::new(1),
            stage: Cell::new(Stage::Discover),
            id,
            started,
            dir,
            outlet,
        }
    }

    pub fn emit(&self, event: Event) {
        self.outlet.send(event);
    }

    pub fn enter(&self, stage: Stage) {
        tracing::info!(?stage, round = self.round.get());
        self.stage.set(stage);
        self.emit(Event::Stage { round: self.round.get(), stage });
    }

    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    pub fn status(&self, member: &MemberName, status: Status) {
        self.emit(Event::Status { member: member.clone(), status });
    }

    /// A line that the block at this address printed.
    pub fn log(&self, member: &MemberName, address: &str, line: &str) {
        self.emit(Event::Log {
            member: member.clone(),
            origin: self.secrets.mask_address(address),
            line: self.mask(line),
        });
    }

    pub fn notice(&self, kind: NoticeKind, text: impl Display) {
        let text = self.mask(text);
        tracing::info!("{text}");
        self.emit(Event::Notice { kind, text });
    }

    /// An error with its causes, fit to show.
    pub fn mask(&self, text: impl Display) -> String {
        self.secrets.mask(&format!("{text:#}"))
    }

    /// At the stage that the run is in.
    pub fn failure(&self, error: impl Display) -> Failure {
        Failure::new(self.stage.get(), self.mask(error))
    }

    pub fn refusal(&self, problem: &Problem) -> Failure {
        let place = problem.origin.as_ref().map_or_default(|origin| format!("{}: ", self.source_line(origin)));
        let message = problem.message.replace(&format!("{}/", self.dir.display()), "");
        Failure { hint: problem.hint.as_ref().map(|hint| self.mask(hint)), ..self.failure(place + &message) }
    }

    pub fn source_line(&self, origin: &Origin) -> SourceLine {
        SourceLine { file: relative(&self.dir, &origin.path), line: origin.line }
    }

    pub fn diagnostic(&self, Remark { raw, origin }: &Remark) -> Diagnostic {
        Diagnostic {
            severity: if raw.is_error() { Severity::Error } else { Severity::Warning },
            summary: self.mask(&raw.summary),
            detail: self.mask(raw.detail.trim_end()),
            address: raw.address.as_ref().map(|address| self.secrets.mask_address(address)),
            source: origin.as_ref().map(|origin| self.source_line(origin)),
        }
    }

    /// Runs work that can be dropped at any point, until the operator stops the run.
    pub async fn unless_stopped<T, E: Into<Halt>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, Halt> {
        self.control.stop.run_until_cancelled(work).await.ok_or(Halt::Stopped)?.map_err(Into::into)
    }
}

/// A diagnostic in a member's own terms, not masked yet: more secrets may be learned before it is shown.
#[derive(Clone, Debug)]
pub struct Remark {
    pub raw: RawDiagnostic,
    pub origin: Option<Origin>,
}

impl Remark {
    pub fn error(summary: impl Into<String>, detail: impl Display) -> Self {
        Self { raw: RawDiagnostic::error(summary, format!("{detail:#}")), origin: None }
    }

    pub fn warning(summary: String, detail: &str) -> Self {
        Self { raw: RawDiagnostic { summary, detail: detail.into(), ..RawDiagnostic::default() }, origin: None }
    }
}

/// A diagnostic as the text of a failure.
pub fn describe(diagnostic: &Diagnostic) -> String {
    let place = diagnostic.source.as_ref().map_or_default(|source| format!("{source}: "));
    let address = diagnostic.address.as_ref().map_or_default(|address| format!(" ({address})"));
    format!("{place}{}{address}\n{}", diagnostic.summary, diagnostic.detail).trim_end().to_owned()
}
