//! Takes, shows and releases locks.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::{CHECK_ACCESS, Hold, Vault, each};
use crate::{
    backend::{Holder, Keeper, LockError, Locking},
    estate::{Estate, MemberId},
    name::MemberName,
    plan::text::one_line,
    run::{
        Event, Failure, HeldLock, LockView, NoticeKind, StateFate,
        session::{Session, run_and_pid},
    },
    tool::Flavor,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const UNLOCK_ATTEMPTS: u32 = 4;
/// No attempt starts later, since a silent backend makes each one last a minute.
const UNLOCK_WINDOW: Duration = Duration::from_secs(20);

pub enum LockFailure {
    Held(MemberName, Box<Holder>),
    Failed(Failure),
    Stopped,
}

impl LockFailure {
    pub fn explain(member: &MemberName, holder: &Holder, session: &Session) -> Failure {
        let record = &holder.record;
        let age = record
            .created
            .map(|created| SignedDuration::from_secs(Timestamp::now().duration_since(created).as_secs().max(0)));
        let age = age.map_or_default(|age| format!(" for {age:#}"));
        let operation =
            if record.operation.is_empty() { "an unknown operation".into() } else { record.operation_name() };
        let message = format!("its state has been locked by {}{age} ({operation}, lock {})", record.who, holder.id);
        let unlock = shell_words::join(["tfcompose", "unlock", member]);
        session
            .failure(one_line(&message))
            .of(member)
            .hint(format!("wait with --lock-timeout, or if its holder is gone, run `{unlock}`"))
    }
}

impl Vault {
    pub fn is_locked(&self, id: MemberId) -> bool {
        self.slot(id).hold.get() == Hold::Yes
    }

    pub fn has_no_lock(&self, id: MemberId) -> bool {
        self.backend(id).is_ok_and(|backend| backend.locking() == Locking::None)
    }

    pub(super) fn show_lock(&self, id: MemberId, lock: LockView) {
        let lock = if self.has_no_lock(id) { LockView::NotConfigured } else { lock };
        self.session.emit(Event::Lock { member: self.slot(id).name.clone(), lock });
    }

    /// One attempt.
    pub async fn lock_one(&self, id: MemberId, record: &crate::backend::LockRecord) -> Result<(), LockFailure> {
        let slot = self.slot(id);
        match self.backend(id).map_err(LockFailure::Failed)?.lock(record).await {
            Ok(()) => {
                slot.hold.set(Hold::Yes);
                self.show_lock(id, LockView::Ours { guards_kept_state: false });
                Ok(())
            }
            Err(LockError::Held(holder)) => Err(LockFailure::Held(slot.name.clone(), holder)),
            Err(LockError::Failed(error)) => {
                slot.hold.set(Hold::Maybe);
                let failure = self.session.failure(format!("cannot lock its state: {error:#}")).of(&slot.name);
                Err(LockFailure::Failed(failure.hint(CHECK_ACCESS)))
            }
        }
    }

    /// All or none. `free` are members whose lock the stock binary will take, which must not be held either.
    ///
    /// A run never waits while it holds a lock, so runs cannot deadlock. The first in the fixed order
    /// is taken on its own, so that runs over the same members do not each get a few.
    pub async fn lock(
        &self,
        wanted: &BTreeSet<MemberId>,
        free: &BTreeSet<MemberId>,
        timeout: Duration,
    ) -> Result<(), LockFailure> {
        self.unlock(free.iter().copied()).await;
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut order: Vec<_> = wanted.iter().copied().collect();
        order.sort_by_key(|id| &self.slot(*id).location);
        if order.iter().any(|id| self.slot(*id).lasting && !self.is_locked(*id)) {
            let recorded = self.journal(order.iter().copied(), |_| {});
            recorded.map_err(|error| LockFailure::Failed(self.session.failure(error)))?;
        }
        loop {
            let Err(failure) = self.try_all(&order, free, start.elapsed() > FIRST_PAUSE).await else { return Ok(()) };
            self.unlock(wanted.iter().copied()).await;
            let LockFailure::Held(member, holder) = &failure else { return Err(failure) };
            let Some(left) = timeout.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) else {
                return Err(failure);
            };
            if pause == FIRST_PAUSE {
                self.session.notice(
                    NoticeKind::Info,
                    format!("waiting: {}", LockFailure::explain(member, holder, &self.session)),
                );
            }
            let jitter = pause.mul_f64(f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 255.0);
            let slept =
                self.session.control.stop.run_until_cancelled(tokio::time::sleep((pause + jitter).min(left))).await;
            slept.ok_or(LockFailure::Stopped)?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// After a collision, strictly one by one.
    async fn try_all(&self, order: &[MemberId], free: &BTreeSet<MemberId>, contended: bool) -> Result<(), LockFailure> {
        for &id in free {
            if let Ok(backend) = self.backend(id)
                && let Ok(Some(holder)) = backend.holder().await
            {
                return Err(LockFailure::Held(self.slot(id).name.clone(), Box::new(holder)));
            }
        }
        let missing: Vec<_> = order.iter().copied().filter(|id| !self.is_locked(*id)).collect();
        let (first, rest) = missing.split_at(if contended { missing.len() } else { missing.len().min(1) });
        for id in first {
            self.lock_one(*id, &self.record).await?;
        }
        each(rest, async |id| self.lock_one(*id, &self.record).await).await.into_iter().collect()
    }

    /// Passes over a lock that guards an unwritten state.
    pub async fn unlock(&self, members: impl IntoIterator<Item = MemberId>) {
        let is_unwritten = |id: &MemberId| {
            let ledger = self.session.ledger.borrow();
            ledger.members.get(&self.slot(*id).name).is_some_and(|report| report.state == StateFate::NotWritten)
        };
        let held: Vec<_> =
            members.into_iter().filter(|id| self.slot(*id).hold.get() != Hold::No && !is_unwritten(id)).collect();
        each(held, async |id| self.unlock_one(id).await).await;
    }

    async fn unlock_one(&self, id: MemberId) {
        let (slot, Ok(backend)) = (self.slot(id), self.backend(id)) else { return };
        slot.current.set(false);
        slot.hold.set(Hold::Maybe);
        let start = Instant::now();
        for attempt in 1.. {
            match backend.unlock().await {
                Ok(()) => break,
                Err(_) if attempt < UNLOCK_ATTEMPTS && start.elapsed() < UNLOCK_WINDOW => {
                    tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt)).await
                }
                Err(error) => {
                    return self
                        .session
                        .notice(NoticeKind::Error, format!("{}: cannot release its lock: {error:#}", slot.name));
                }
            }
        }
        slot.hold.set(Hold::No);
        self.show_lock(id, LockView::Free);
    }

    /// Releases all that may be released, and fails if a lock stays that should not.
    pub async fn close(&self) -> Result<(), Failure> {
        self.unlock(self.slots.keys().copied()).await;
        self.close_journal();
        let mut stranded = None;
        for slot in self.slots.values().filter(|slot| slot.may_stay_locked()) {
            self.session.note(&slot.name, |report| {
                report.lock_held = true;
                stranded = stranded.take().or((report.state != StateFate::NotWritten).then_some(&slot.name));
            });
        }
        stranded.map_or(Ok(()), |name| {
            Err(self.session.failure("its lock could not be released").of(name).hint("run `tfcompose recover`"))
        })
    }

    pub async fn is_held_by_another(&self, id: MemberId) -> bool {
        let Ok(backend) = self.backend(id) else { return false };
        backend.holder().await.is_ok_and(|holder| holder.is_some_and(|holder| holder.record.id != self.record.id))
    }

    /// Whether looking at the lock means taking it for a moment.
    pub fn needs_probe(&self, id: MemberId) -> bool {
        self.backend(id).is_ok_and(|backend| backend.locking() == Locking::Probed)
    }

    /// The locks that others hold, as far as that can be seen without taking one.
    pub async fn held(
        &self,
        estate: &Estate,
        members: impl Iterator<Item = MemberId>,
    ) -> Vec<(MemberId, Box<HeldLock>)> {
        let visible = members.filter(|id| !self.needs_probe(*id));
        let looked = each(visible, async |id| match self.look(id, &estate[id].dir).await {
            LockView::Held(held) => Some((id, held)),
            _ => None,
        });
        looked.await.into_iter().flatten().collect()
    }

    /// `dir` is the member's, where a stock binary that holds the lock would be running.
    pub async fn look(&self, id: MemberId, dir: &Path) -> LockView {
        let slot = self.slot(id);
        let backend = match &slot.backend {
            Err(why) => return LockView::Unknown(self.session.mask(why)),
            Ok(backend) if backend.locking() == Locking::None => return LockView::NotConfigured,
            Ok(backend) => backend,
        };
        let ours = || LockView::Ours { guards_kept_state: self.has_kept_file(slot) };
        if self.is_locked(id) {
            return ours();
        }
        match backend.holder().await {
            Err(error) => LockView::Unknown(self.session.mask(error)),
            _ if self.is_locked(id) => ours(),
            Ok(None) => LockView::Free,
            Ok(Some(holder)) if holder.record.id == self.record.id => ours(),
            Ok(Some(holder)) => {
                let guards_kept_state =
                    self.has_kept_file(slot) || backend.kept().await.is_ok_and(|kept| kept.is_some());
                let alive_here = is_alive_here(&holder, &self.record.who, dir);
                LockView::Held(Box::new(HeldLock { holder, guards_kept_state, alive_here }))
            }
        }
    }

    /// Frees someone else's lock, if it is still the one with this id.
    pub async fn release(&self, id: MemberId, lock: &str) -> Result<Holder, Failure> {
        let backend = self.backend(id)?;
        let fail = |message: String| self.session.failure(message).of(&self.slot(id).name);
        let changed = |holder: &Holder| {
            fail(format!("its lock changed hands and is now held by {}; nothing was released", holder.record.who))
                .hint("look at the lock again")
        };
        if self.is_locked(id) {
            return Err(fail("this run holds its lock".into()).hint("recover to write its state and release the lock"));
        }
        match backend.holder().await.map_err(|error| fail(format!("cannot read its lock: {error:#}")))? {
            None => Err(fail("it is no longer locked".into())),
            Some(holder) if holder.id != lock => Err(changed(&holder)),
            Some(holder) => match backend.release(&holder).await {
                Ok(()) => Ok(holder),
                Err(LockError::Held(other)) => Err(changed(&other)),
                Err(LockError::Failed(error)) => Err(fail(format!("cannot release its lock: {error:#}"))),
            },
        }
    }
}

fn is_alive_here(holder: &Holder, us: &str, dir: &Path) -> bool {
    let host = |who: &str| who.rsplit_once('@').map(|(_, host)| host.to_owned());
    if matches!(holder.keeper, Keeper::Process { .. }) {
        return true;
    }
    if host(&holder.record.who) != host(us) {
        return false;
    }
    if let Some((_, pid)) = run_and_pid(&holder.record) {
        let pid = pid.parse().ok().and_then(rustix::process::Pid::from_raw);
        return pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH));
    }
    // A stock record names no process, so look for one of the binaries in the member's directory.
    fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path()).any(|process| {
        let is_binary = |name: String| Flavor::ALL.iter().any(|flavor| name.trim() == flavor.program());
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == dir)
            && fs::read_to_string(process.join("comm")).is_ok_and(is_binary)
    })
}
