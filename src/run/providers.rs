//! The providers of a run's composed members: which are installed, and how many large ones run at once.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit};

use crate::{
    compose::{HeavyProcesses, Installer, Packages, State},
    estate::{Member, MemberId},
    tool::Tool,
};

/// Each takes 100 MB or more. Not scaled to the machine, since it decides who is deferred, and so the digest.
pub const MAX_HEAVY_PROCESSES: usize = 32;

/// What leaves room for as many again: another root's, the links that prove necessary, or a second set of the same.
pub const SPARING_HEAVY_PROCESSES: usize = MAX_HEAVY_PROCESSES / 2;

pub struct Providers {
    installer: Mutex<Installer>,
    packages: RefCell<BTreeMap<MemberId, Packages>>,
    numbering: RefCell<HeavyProcesses>,
    processes: RefCell<BTreeMap<MemberId, BTreeSet<usize>>>,
    room: Semaphore,
}

impl Providers {
    pub fn new(cache: PathBuf) -> Self {
        Self {
            installer: Mutex::new(Installer::new(cache)),
            packages: RefCell::default(),
            numbering: RefCell::default(),
            processes: RefCell::default(),
            room: Semaphore::new(MAX_HEAVY_PROCESSES),
        }
    }

    /// A shared plugin cache is safe for one `init` at a time.
    pub async fn turn(&self) -> MutexGuard<'_, Installer> {
        self.installer.lock().await
    }

    pub async fn install(
        &self,
        tool: &Tool,
        id: MemberId,
        member: &Member,
        state: Option<&State>,
    ) -> anyhow::Result<()> {
        let packages = self.turn().await.packages(tool, member, state).await?;
        self.processes.borrow_mut().insert(id, self.numbering.borrow_mut().of(id, member, &packages));
        self.packages.borrow_mut().insert(id, packages);
        Ok(())
    }

    pub fn forget(&self, id: MemberId) {
        self.packages.borrow_mut().remove(&id);
        self.processes.borrow_mut().remove(&id);
    }

    pub fn packages(&self) -> Ref<'_, BTreeMap<MemberId, Packages>> {
        self.packages.borrow()
    }

    /// The processes of heavy providers that these members need between them.
    pub fn heavy(&self, members: impl IntoIterator<Item = MemberId>) -> BTreeSet<usize> {
        let processes = self.processes.borrow();
        members.into_iter().filter_map(|id| processes.get(&id)).flatten().copied().collect()
    }

    /// Waits until so many more may run.
    pub async fn room_for(&self, processes: usize) -> Option<SemaphorePermit<'_>> {
        self.room.acquire_many(processes.min(MAX_HEAVY_PROCESSES) as u32).await.ok()
    }
}
