//! Members' stored states and their locks, for the length of a run.

mod journal;
mod kept;
mod locking;
mod writing;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

use futures::{StreamExt, stream};
pub use journal::{Journal, JournalUnit};
pub use kept::Kept;
pub use locking::LockFailure;
use sha2::{Digest, Sha256};
pub use writing::{Custody, Insistence};

use super::{Event, Failure, StateView, home::WorkDir, session::Session};
use crate::{
    backend::{self, Backend, Location, LockRecord, Stored},
    compose::{State, StateError},
    estate::{Member, MemberId},
    name::MemberName,
    plan::Values,
    tool::Flavor,
};

const CHECK_ACCESS: &str = "check that its backend can be reached, its settings, and your credentials";

/// How many requests are under way at once.
const CONCURRENCY: usize = 48;

/// Runs the work for each item concurrently, and answers in their order.
pub async fn each<T, R>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> R) -> Vec<R> {
    stream::iter(items).map(|item| work(item)).buffered(CONCURRENCY).collect().await
}

pub struct Vault {
    session: Rc<Session>,
    slots: BTreeMap<MemberId, Slot>,
    /// The record that our locks carry: this run's, or that of the run being recovered.
    record: LockRecord,
    journal: Option<(Rc<WorkDir>, RefCell<Journal>)>,
}

struct Slot {
    name: MemberName,
    location: Option<Location>,
    flavor: Flavor,
    wave: usize,
    /// Otherwise why only the stock binary can reach it, if at all.
    backend: Result<Box<dyn Backend>, String>,
    /// Its lock outlives this process.
    lasting: bool,
    hold: Cell<Hold>,
    /// Nobody else can have written since we read.
    current: Cell<bool>,
    seen: RefCell<Seen>,
}

/// Whether the lock is ours.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    No,
    /// A request to take or release it failed in a way that leaves this open.
    Maybe,
    Yes,
}

impl Slot {
    /// A lock of ours may remain after this process has gone.
    fn may_stay_locked(&self) -> bool {
        self.lasting && self.hold.get() != Hold::No
    }
}

/// What the backend holds, as far as we know.
#[derive(Default)]
struct Seen {
    stored: Stored,
    state: Option<Arc<State>>,
    /// The hashes of what we read and of all that we have tried to write since.
    ours: Vec<String>,
    /// The highest serial among them.
    serial: u64,
    /// A write may have landed without our hearing of it.
    in_doubt: bool,
}

pub enum PullError {
    /// The stock binary must deal with this state.
    Unsupported(String),
    Failed(Failure),
}

/// Names a state's content. Stores make empty states by themselves, so those are all one with none.
fn content_hash(bytes: &[u8], state: Option<&State>) -> String {
    let is_blank = bytes.is_empty() || state.is_some_and(|state| state.is_empty() && state.serial <= 1);
    if is_blank { String::new() } else { hex::encode(Sha256::digest(bytes)) }
}

impl Vault {
    /// Each member comes with its id and its wave.
    pub fn new<'a>(
        session: &Rc<Session>,
        record: LockRecord,
        members: impl IntoIterator<Item = (MemberId, &'a Member, usize)>,
    ) -> Self {
        let slot = |(id, member, wave): (MemberId, &Member, usize)| {
            let backend = match member.native {
                true => backend::open(&member.backend).map_err(|error| {
                    session.refusal(&member.at_backend(crate::estate::Problem::new(error.to_string()))).message
                }),
                false => Err(member.alone.clone().unwrap_or_else(|| "its backend cannot be worked out".into())),
            };
            let slot = Slot {
                name: member.name.clone(),
                location: member.location.clone(),
                flavor: member.backend.flavor,
                lasting: !matches!(member.backend.kind.as_str(), "local" | "pg")
                    && backend.as_ref().is_ok_and(|backend| backend.locking() != backend::Locking::None),
                hold: Cell::new(Hold::No),
                current: Cell::new(false),
                seen: RefCell::default(),
                wave,
                backend,
            };
            (id, slot)
        };
        Self { session: session.clone(), slots: members.into_iter().map(slot).collect(), record, journal: None }
    }

    pub fn with_journal(self, dir: Rc<WorkDir>, journal: Journal) -> Self {
        Self { journal: Some((dir, RefCell::new(journal))), ..self }
    }

    fn slot(&self, id: MemberId) -> &Slot {
        &self.slots[&id]
    }

    fn backend(&self, id: MemberId) -> Result<&dyn Backend, Failure> {
        let slot = self.slot(id);
        slot.backend
            .as_deref()
            .map_err(|why| self.session.failure(why).of(&slot.name).hint("correct its backend settings"))
    }

    pub fn state(&self, id: MemberId) -> Option<Arc<State>> {
        self.slot(id).seen.borrow().state.clone()
    }

    /// Empty for no state, or an empty one.
    pub fn content_hash(&self, id: MemberId) -> String {
        self.slot(id).seen.borrow().ours.last().cloned().unwrap_or_default()
    }

    /// Whether the state is laid out on many lines, as Terraform's are.
    pub fn is_indented(&self, id: MemberId) -> bool {
        self.slot(id).seen.borrow().stored.bytes.starts_with(b"{\n  ")
    }

    /// Reads the state, unless it cannot have changed since it was last read.
    pub async fn pull(&self, id: MemberId) -> Result<(), PullError> {
        let slot = self.slot(id);
        if slot.current.get() {
            return Ok(());
        }
        let backend = self.backend(id).map_err(PullError::Failed)?;
        let unreadable = |error| {
            let failure = self.session.failure(format!("cannot read its state: {error:#}")).of(&slot.name);
            PullError::Failed(failure.hint(CHECK_ACCESS))
        };
        self.accept(id, backend.read().await.map_err(unreadable)?)?;
        slot.current.set(self.is_locked(id) && backend.locking() != backend::Locking::None);
        Ok(())
    }

    /// Takes in a state that was just read, by us or by the stock binary.
    pub fn accept(&self, id: MemberId, stored: Stored) -> Result<(), PullError> {
        let slot = self.slot(id);
        let mut seen = slot.seen.borrow_mut();
        if !seen.ours.is_empty() && seen.stored.bytes == stored.bytes {
            seen.stored = stored;
            return Ok(());
        }
        let state = match (!stored.bytes.is_empty()).then(|| State::parse(&stored.bytes)).transpose() {
            Ok(state) => state.map(Arc::new),
            Err(old @ StateError::Old) => return Err(PullError::Unsupported(old.to_string())),
            Err(error) => {
                let place = slot.location.as_ref().map_or_default(|location| format!(" at {location}"));
                let failure = self.session.failure(format!("cannot use its state{place}: {error}")).of(&slot.name);
                return Err(PullError::Failed(
                    failure.hint("restore it from a backup or an earlier version; nothing was changed"),
                ));
            }
        };
        state.iter().for_each(|state| state.teach(&self.session.secrets));
        let serial = state.as_ref().map(|state| state.serial);
        let ours = vec![content_hash(&stored.bytes, state.as_deref())];
        *seen = Seen { stored, state, ours, serial: serial.unwrap_or(0), in_doubt: false };
        self.show(id, StateView::Pulled { serial });
        Ok(())
    }

    fn show(&self, id: MemberId, state: StateView) {
        self.session.emit(Event::State { member: self.slot(id).name.clone(), state });
    }

    /// Puts what the member's state now holds in the report.
    pub fn report(&self, id: MemberId) {
        let Some(state) = self.state(id) else { return };
        let secrets = &self.session.secrets;
        let outputs = state.outputs.iter().filter_map(|(name, output)| {
            Some((
                name.clone(),
                Values::stored_output(output.raw("value")?, output.flag("sensitive"), secrets).masked_after(),
            ))
        });
        let tainted =
            state.objects().filter(|object| object.is_tainted()).map(|object| secrets.mask_address(&object.address()));
        self.session.note(&self.slot(id).name, |report| {
            (report.serial, report.outputs, report.tainted) =
                (Some(state.serial), outputs.collect(), tainted.collect());
        });
    }
}

impl PullError {
    pub fn into_failure(self, session: &Session) -> Failure {
        match self {
            Self::Unsupported(why) => session.failure(why),
            Self::Failed(failure) => failure,
        }
    }
}
