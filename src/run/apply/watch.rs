//! Runs one unit's apply and reports it as it goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::ExitStatus,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::{
    activity::{self, Activity, EVENTS, STDERR, Tail},
    pacing::Pacing,
};
use crate::{
    compose::{self, State},
    estate::MemberId,
    run::{
        Event, NoticeKind, Progress, Status,
        prepare::Run,
        round::{Runner, Unit, locate},
        session::Remark,
        vault::{Insistence, JournalUnit},
    },
    tool::{Message, Phase, RawDiagnostic},
};

const POLL: Duration = Duration::from_millis(25);

/// The last snapshot comes just before the binary exits, and is better written as the final state.
const SNAPSHOT_DELAY: Duration = Duration::from_secs(1);

const ROOM_FOR_CHECKPOINTS: usize = 5;

const MAX_WITHHELD_LINES: usize = 100_000;

pub struct Watch<'a> {
    run: &'a Run,
    unit: &'a Unit,
    record: &'a JournalUnit,
    /// Members that may meet a secret which nobody knows yet, so that their text cannot be masked yet.
    guarded: &'a BTreeSet<MemberId>,
    seen: Watched,
    pacing: Pacing,
}

#[derive(Default)]
pub struct Watched {
    pub activity: Activity,
    /// None if it never started.
    pub status: Option<ExitStatus>,
    pub snapshot: Option<Bytes>,
    pub remarks: Vec<(Option<MemberId>, Remark)>,
    /// Members, addresses and lines.
    pub withheld: Vec<(MemberId, String, String)>,
}

impl<'a> Watch<'a> {
    pub fn new(run: &'a Run, unit: &'a Unit, record: &'a JournalUnit, guarded: &'a BTreeSet<MemberId>) -> Self {
        let mut pacing =
            Pacing::new(record.planned.values().map(|planned| planned.total()).sum(), unit.heavy_processes(run));
        // A waiting checkpoint would take one of the few places that the user allows.
        if run.parallelism(unit.recipe.keys().copied()).is_some_and(|limit| limit < ROOM_FOR_CHECKPOINTS) {
            pacing.give_up();
        }
        Self { run, unit, record, guarded, seen: Watched::default(), pacing }
    }

    pub async fn apply(&mut self) {
        let _room = self.unit.take_room(self.run).await;
        if !self.run.session.control.interrupt.is_cancelled()
            && let Err(error) = self.follow().await
        {
            self.seen.remarks.push((self.unit.alone(), Remark::error("the apply could not be run", error)));
        }
    }

    /// Passes the last snapshot on, unless the round's other applies end soon and its own writes follow.
    pub async fn finish(self, all_ended: &CancellationToken) -> Watched {
        if all_ended.run_until_cancelled(tokio::time::sleep(SNAPSHOT_DELAY)).await.is_some() {
            self.run.vault.write(self.started_parts(), Insistence::Once).await;
        }
        self.seen
    }

    async fn follow(&mut self) -> anyhow::Result<()> {
        let (control, events) = (&self.run.session.control, self.unit.dir.join(EVENTS));
        let server = if let Runner::Composed { server, .. } = &self.unit.runner { Some(server) } else { None };
        let mut snapshots = server.map(|server| server.snapshots());
        let _understudy = server.map(|server| server.start_understudy(&events)).transpose()?;
        server.inspect(|server| server.answer_checkpoints(self.pacing.due(Instant::now())));
        let mut process = self.unit.apply_command(self.run).detach(&events, &self.unit.dir.join(STDERR))?;

        let (mut tail, mut poll) = (Tail::new(&events), tokio::time::interval(POLL));
        let (mut is_interrupted, mut is_killed, mut snapshot_due) = (false, false, None);
        let mut passing_on = std::pin::pin!(futures::future::Fuse::terminated());
        let status = loop {
            tokio::select! {
                status = process.wait() => break status?,
                _ = poll.tick() => {}
                () = &mut passing_on => {}
                () = control.force.cancelled(), if !is_killed => {
                    is_killed = true;
                    // The last good copy of a state that the binary writes in place.
                    if let Some(id) = self.unit.alone().filter(|id| self.run.estate()[*id].backend.kind == "local") {
                        let _ = self.run.vault.pull(id).await;
                    }
                    process.kill();
                }
            }
            tail.by_ref().for_each(|message| self.read(message));
            // Until it has printed something, the binary may not be listening for the signal yet.
            if control.interrupt.is_cancelled() && !is_interrupted && events.metadata().is_ok_and(|file| file.len() > 0)
            {
                is_interrupted = true;
                process.interrupt();
                self.pacing.give_up();
            }
            let Some((server, snapshots)) = server.zip(snapshots.as_mut()) else { continue };
            if snapshots.has_changed().unwrap_or(false) {
                self.seen.snapshot = Some(snapshots.borrow_and_update().clone());
                snapshot_due.get_or_insert(Instant::now() + SNAPSHOT_DELAY);
                self.pacing.snapshot(Instant::now());
            }
            server.answer_checkpoints(self.pacing.due(Instant::now()));
            let is_idle = futures::future::FusedFuture::is_terminated(&*passing_on);
            if is_idle && snapshot_due.take_if(|due| *due <= Instant::now()).is_some() {
                let (run, parts) = (self.run, self.started_parts());
                passing_on
                    .set(futures::FutureExt::fuse(async move { _ = run.vault.write(parts, Insistence::Once).await }));
            }
        };
        self.seen.status = Some(status);
        // A provisioner may start a daemon on purpose. After a crash or an interrupt, what is left is only debris.
        if is_interrupted || !matches!(status.code(), Some(0 | 1)) {
            process.kill();
        }
        if !futures::future::FusedFuture::is_terminated(&*passing_on) {
            passing_on.await;
        }
        tail.for_each(|message| self.read(message));
        if let Some(snapshots) = snapshots.filter(|snapshots| snapshots.has_changed().unwrap_or(false)) {
            self.seen.snapshot = Some(snapshots.borrow().clone());
        }
        if !status.success() && !is_interrupted && !self.seen.remarks.iter().any(|(_, remark)| remark.raw.is_error()) {
            let stderr = fs::read_to_string(self.unit.dir.join(STDERR)).unwrap_or_default();
            let stderr: Vec<_> = stderr.trim().lines().take(40).collect();
            self.diagnose(RawDiagnostic::error(format!("the binary ended abruptly ({status})"), stderr.join("\n")));
        }
        // OpenTofu can print its totals and then crash.
        self.seen.activity.succeeded = status.success();
        Ok(())
    }

    /// The last snapshot's parts, for the members that have begun.
    fn started_parts(&self) -> BTreeMap<MemberId, State> {
        let state = self.seen.snapshot.as_ref().and_then(|bytes| State::parse(bytes).ok());
        let mut parts = state.map_or_default(|state| compose::split(state, &self.record.maps));
        let has_begun = |id: &MemberId| self.seen.activity.members.get(id).is_some_and(|own| !own.touched.is_empty());
        parts.retain(|id, _| self.record.planned.contains_key(id) && has_begun(id));
        parts
    }

    fn locate<'t>(&self, address: &'t str) -> Option<(MemberId, &'t str)> {
        locate(self.unit.alone(), address).filter(|(id, _)| self.record.planned.contains_key(id))
    }

    fn read(&mut self, message: Message) {
        let (session, estate) = (&self.run.session, self.run.estate());
        match self.seen.activity.overall(message) {
            Some(Message::Operation { address, action, phase, id: object }) => {
                let Some(step) = activity::step(&action) else { return };
                let Some((id, own)) = self.locate(&address) else { return self.pacing.waiting(Instant::now()) };
                self.pacing.operation(&address, step, phase, Instant::now());
                let member = &estate[id].name;
                let activity = self.seen.activity.members.entry(id).or_default();
                let (was_idle, had_failed) = (activity.touched.is_empty(), activity.failed);
                activity.record(own, step, phase, object.as_deref());
                let progress = match phase {
                    Phase::Start => Progress::Started,
                    Phase::Complete => Progress::Done {
                        id: object.filter(|_| !self.guarded.contains(&id)).map(|object| session.mask(object)),
                    },
                    Phase::Errored => Progress::Failed,
                };
                if was_idle && !activity.touched.is_empty() {
                    session.status(member, Status::Applying);
                }
                session.emit(Event::Operation {
                    member: member.clone(),
                    address: session.secrets.mask_address(own),
                    step,
                    progress,
                });
                if activity.failed && !had_failed && !session.control.interrupt.is_cancelled() {
                    self.announce_failure(id);
                } else if phase == Phase::Complete
                    && !activity.failed
                    && !was_idle
                    && activity.done == self.record.planned[&id]
                {
                    session.status(member, Status::Applied);
                    self.pacing.member_finished();
                }
            }
            Some(Message::Output { address, line }) => match self.locate(&address) {
                Some((id, own)) if self.guarded.contains(&id) => {
                    if self.seen.withheld.is_empty() {
                        session.notice(
                            NoticeKind::Info,
                            "some output is withheld until the apply ends: it may hold a new secret",
                        );
                    }
                    if self.seen.withheld.len() < MAX_WITHHELD_LINES {
                        self.seen.withheld.push((id, own.into(), line));
                    }
                }
                Some((id, own)) => session.log(&estate[id].name, own, &line),
                None => {}
            },
            Some(Message::Diagnostic(diagnostic)) => self.diagnose(diagnostic),
            _ => {}
        }
    }

    fn announce_failure(&self, id: MemberId) {
        let (session, estate) = (&self.run.session, self.run.estate());
        session.status(&estate[id].name, Status::Failed);
        for (other, _) in self.record.blockers.iter().filter(|(_, blockers)| blockers.contains(&id)) {
            if self.seen.activity.members.get(other).is_none_or(|own| own.touched.is_empty()) {
                session.status(
                    &estate[*other].name,
                    Status::NotStarted { because: format!("{} failed", estate[id].name) },
                );
            }
        }
    }

    fn diagnose(&mut self, diagnostic: RawDiagnostic) {
        let traced = self.unit.trace(diagnostic);
        let remark = Remark { raw: traced.diagnostic, origin: traced.origin };
        let mut members = traced.members;
        members.retain(|id| self.record.planned.contains_key(id));
        if members.is_empty() && (remark.raw.is_error() || !traced.is_ours) {
            self.seen.remarks.push((None, remark.clone()));
        }
        for id in members.into_iter().filter(|_| remark.raw.is_error() || !traced.is_ours) {
            self.seen.activity.members.entry(id).or_default().failed |= remark.raw.is_error();
            self.seen.remarks.push((Some(id), remark.clone()));
        }
    }
}
