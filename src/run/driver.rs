//! Takes commands, and starts one run after another for as long as someone is there.

use std::{rc::Rc, sync::Arc};

use tokio::sync::{mpsc, watch};

use super::{
    Command, Event, NoticeKind, Options, Outcome, Purpose, Report, Stage,
    course::Course,
    desk::{self, Request},
    session::{Outlet, Session},
};

/// What the operator wants once the run in hand has ended.
enum Next {
    Undecided,
    Run(Box<Options>),
    Recover,
    Leave,
}

struct Driver {
    inbox: Option<mpsc::UnboundedReceiver<Command>>,
    requests: mpsc::UnboundedSender<Request>,
    next: Next,
    read_only: bool,
}

pub async fn serve(
    mut options: Options,
    mut purpose: Purpose,
    inbox: mpsc::UnboundedReceiver<Command>,
    outlet: Outlet,
) -> Arc<Report> {
    let (requests, requested) = mpsc::unbounded_channel();
    let (current, watched) = watch::channel(None);
    let read_only = matches!(purpose, Purpose::Review { read_only: true, .. });
    let is_review = matches!(purpose, Purpose::Review { .. });
    let mut driver = Driver { inbox: Some(inbox), requests, next: Next::Undecided, read_only };
    let runs = async {
        let mut recovers = false;
        loop {
            let session = Rc::new(Session::new(&options.dir, outlet.clone()));
            if recovers {
                session.control.recover.notify_one();
            }
            current.send_replace(None);
            let course = Course::new(&session, &purpose, &current);
            let ended = driver.attend(&session, course.follow(&mut options)).await;
            session.control.applying.set(false);
            let report = Arc::new(session.report(ended));
            publish(&session, &report, &options, &purpose);
            if !matches!(driver.next, Next::Run(_)) || !report.approvals.is_empty() {
                session.emit(Event::Finished(report.clone()));
            }
            while is_review && matches!(driver.next, Next::Undecided) {
                let command = driver.command().await;
                driver.obey(&session, command, true);
            }
            recovers = matches!(driver.next, Next::Recover);
            match std::mem::replace(&mut driver.next, Next::Undecided) {
                Next::Run(new) if is_review => options = *new,
                Next::Recover if is_review => {}
                _ => return report,
            }
            purpose = Purpose::Review { read_only, saved: None };
        }
    };
    let desk = async {
        if is_review {
            desk::serve(watched, requested).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        report = runs => report,
        never = desk => never,
    }
}

/// A plan, or a review that came to nothing, leaves no record.
fn publish(session: &Session, report: &Report, options: &Options, purpose: &Purpose) {
    let tried =
        matches!(purpose, Purpose::Apply(_)) && report.outcome != Outcome::Declined && !report.members.is_empty();
    let acted =
        !report.approvals.is_empty() || report.members.iter().any(|member| member.state != super::StateFate::Unchanged);
    let history = (tried || acted).then(|| session.home.record(report));
    let asked = options.report.as_ref().map(|path| crate::private::write(path, serde_json::to_vec_pretty(report)?));
    for error in history.into_iter().chain(asked).filter_map(Result::err) {
        session.notice(NoticeKind::Error, error);
    }
}

impl Driver {
    /// None once, when the channel closes.
    async fn command(&mut self) -> Option<Command> {
        let Some(inbox) = &mut self.inbox else { return std::future::pending().await };
        let command = inbox.recv().await;
        self.inbox.take_if(|_| command.is_none());
        command
    }

    async fn attend<T>(&mut self, session: &Session, run: impl Future<Output = T>) -> T {
        let mut run = std::pin::pin!(run);
        loop {
            tokio::select! {
                biased;
                command = self.command() => self.obey(session, command, false),
                ended = &mut run => return ended,
            }
        }
    }

    fn obey(&mut self, session: &Session, command: Option<Command>, has_ended: bool) {
        let control = &session.control;
        let mut stop = |next, declined| {
            if !control.stop.is_cancelled() {
                control.declined.set(declined);
            }
            control.stop.cancel();
            if !matches!(self.next, Next::Leave) {
                self.next = next;
            }
        };
        let request = |request| drop(self.requests.send(request));
        match command {
            None | Some(Command::HangUp) => stop(Next::Leave, false),
            Some(Command::Quit) => stop(Next::Leave, true),
            Some(Command::Approve(_) | Command::Release { .. } | Command::Recover) if self.read_only => {
                session.notice(NoticeKind::Error, "this session is read-only");
            }
            Some(Command::Plan(_)) if control.applying.get() => {
                session.notice(NoticeKind::Error, "an apply is under way")
            }
            Some(Command::Plan(options)) => stop(Next::Run(options), true),
            Some(Command::Approve(digest)) => {
                if !control.approve(&digest) {
                    session.notice(NoticeKind::Error, "that plan is no longer the one that waits for approval");
                }
            }
            Some(Command::Interrupt) => {
                if session.stage() == Stage::Apply && !has_ended {
                    session.enter(Stage::Stopping);
                }
                control.interrupt.cancel();
                control.stop.cancel();
            }
            Some(Command::Force) if control.interrupt.is_cancelled() => control.force.cancel(),
            Some(Command::Force) => {
                session.notice(NoticeKind::Error, "interrupt first; forcing is for an apply that will not stop")
            }
            Some(Command::RetryWrites) => control.retry_writes.notify_waiters(),
            Some(Command::Recover) if has_ended => stop(Next::Recover, true),
            Some(Command::Recover) => control.recover.notify_one(),
            Some(Command::RefreshLocks) => request(Request::RefreshLocks),
            Some(Command::Release { member, lock }) => request(Request::Release(member, lock)),
            Some(Command::Browse(member)) => request(Request::Browse(member)),
        }
    }
}
