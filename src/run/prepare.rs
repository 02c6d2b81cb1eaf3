//! A run that is ready to plan: its members selected, their modules and providers installed, their states pulled.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};

use super::{
    Approval, Event, Failure, Options, Purpose,
    home::WorkDir,
    hooks,
    overview::overview,
    providers::Providers,
    secrets,
    session::Session,
    setup::{self, Setup},
    stock::Stock,
    vault::{self, Journal, PullError, Vault},
};
use crate::{
    compose::State,
    estate::{Estate, MemberId, Moment, Setting},
    plan::{Mode, text::one_line},
    tool::Tool,
};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, usize::from)
}

pub struct Run {
    pub session: Rc<Session>,
    pub options: Options,
    pub setting: Setting,
    pub tool: Tool,
    /// Every round is approved in advance.
    pub is_unattended: bool,
    pub selected: BTreeSet<MemberId>,
    pub vault: Vault,
    pub work: Rc<WorkDir>,
    pub providers: Providers,
    /// Readers whose apply failed for being linked, and that are not linked again.
    pub postponed: RefCell<BTreeSet<MemberId>>,
    estate: RefCell<Rc<Estate>>,
    /// Reasons that only the options or the run itself could tell.
    alone: RefCell<BTreeMap<MemberId, String>>,
    /// Members whose state the binary finds where we find none.
    misplaced: RefCell<BTreeSet<MemberId>>,
    /// Members that failed in what we generated, perhaps because we misjudged a read.
    misfits: RefCell<BTreeSet<MemberId>>,
    stocks: RefCell<BTreeMap<MemberId, Rc<Stock>>>,
    scratch_dirs: Cell<usize>,
}

/// Runs the `before_init` hooks and fetches modules, either of which can bring in more members.
pub async fn initialise(setup: &mut Setup, tool: &Tool, options: &Options, session: &Session) -> Result<(), Failure> {
    let (mut hooked, mut fetched) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let estate = &setup.estate;
        let selected = setup::select(estate, options, session)?;
        secrets::learn_given(session, estate, &selected);
        // A report lists every selected member, however early the run fails.
        selected.iter().for_each(|id| session.note(&estate[*id].name, |_| {}));
        let fresh = selected.iter().copied().filter(|id| hooked.insert(estate[*id].name.clone()));
        let mut changed = hooks::run_all(session, estate, fresh, Moment::BeforeInit).await?;
        if !changed {
            let members = selected
                .iter()
                .map(|id| &estate[*id])
                .filter(|member| member.tree.downloads && member.problems.is_empty());
            let wanted: Vec<_> = members.filter(|member| fetched.insert(member.dir.join(&member.data_dir))).collect();
            changed = !wanted.is_empty();
            let downloads =
                stream::iter(wanted).map(async |member| (member, Stock::download_modules(tool, member).await));
            for (member, result) in downloads.buffered(2 * cores()).collect::<Vec<_>>().await {
                // One that runs alone gets its modules from its own `init`.
                result.or_else(|error| {
                    member.alone.as_ref().map(drop).ok_or_else(|| session.failure(error).of(&member.name))
                })?;
            }
        }
        if !changed {
            return Ok(());
        }
        setup.estate = setup::load(&setup.setting, session)?;
    }
}

impl Run {
    pub fn new(
        session: &Rc<Session>,
        options: Options,
        Setup { setting, estate }: Setup,
        tool: Tool,
        purpose: &Purpose,
    ) -> Result<Self, Failure> {
        let selected = setup::select(&estate, &options, session)?;
        let work = Rc::new(
            session
                .home
                .work_dir(&session.id)
                .map_err(|error| session.failure(format!("cannot write in .tfcompose: {error}")))?,
        );
        let members = estate.ids().map(|id| (id, &estate[id], estate.relations[id].wave));
        let vault =
            Vault::new(session, session.lock.clone(), members).with_journal(work.clone(), Journal::new(session));
        let mut alone = BTreeMap::new();
        for (given, flag) in [(&options.targets, "--target"), (&options.excludes, "--exclude")] {
            alone.extend(
                given
                    .iter()
                    .flat_map(|given| estate.id(&given.member))
                    .map(|id| (id, format!("{flag} plans only part of it"))),
            );
        }
        alone.extend(
            setup::passthrough_member(&estate, &options).map(|id| (id, "it is given arguments of its own".into())),
        );
        let run = Self {
            session: session.clone(),
            providers: Providers::new(session.home.path("providers")),
            estate: RefCell::new(Rc::new(estate)),
            alone: RefCell::new(alone),
            misplaced: RefCell::default(),
            misfits: RefCell::default(),
            postponed: RefCell::default(),
            stocks: RefCell::default(),
            is_unattended: *purpose == Purpose::Apply(Approval::EveryRound),
            scratch_dirs: Cell::new(0),
            options,
            setting,
            tool,
            selected,
            vault,
            work,
        };
        run.learn_secrets();
        Ok(run)
    }

    pub fn announce(&self) {
        let estate = self.estate();
        self.selected
            .iter()
            .for_each(|id| self.session.note(&estate[*id].name, |report| report.alone = self.alone(*id)));
        let overview = overview(&estate, &self.selected, self.tool.to_string(), &self.session, |id| self.alone(id));
        self.session.emit(Event::Estate(Arc::new(overview)));
    }

    fn learn_secrets(&self) {
        secrets::learn_given(&self.session, &self.estate(), &self.selected);
    }

    pub fn estate(&self) -> Rc<Estate> {
        self.estate.borrow().clone()
    }

    /// The estate as its files are now. Its members must be the ones that the run began with.
    pub fn reread(&self) -> Result<Estate, Failure> {
        let (old, new) = (self.estate(), setup::load(&self.setting, &self.session)?);
        let differs = |id: &MemberId| {
            new.members.get(*id).is_none_or(|now| (&now.name, &now.location) != (&old[*id].name, &old[*id].location))
        };
        match old.ids().find(differs) {
            None if old.members.len() == new.members.len() => Ok(new),
            first => {
                let what = first.map_or("a member was added".into(), |id| {
                    format!("the backend or the place of {} changed", old[id].name)
                });
                Err(self.session.failure(format!("{what} during the run")).hint("plan again"))
            }
        }
    }

    pub fn reload(&self) -> Result<(), Failure> {
        self.estate.replace(Rc::new(self.reread()?));
        self.learn_secrets();
        Ok(())
    }

    pub fn alone(&self, id: MemberId) -> Option<String> {
        self.estate.borrow()[id]
            .alone
            .clone()
            .or_else(|| self.alone.borrow().get(&id).cloned())
            .map(|reason| one_line(&self.session.mask(reason)))
    }

    pub fn is_alone(&self, id: MemberId) -> bool {
        self.estate.borrow()[id].alone.is_some() || self.alone.borrow().contains_key(&id)
    }

    pub fn send_alone(&self, id: MemberId, reason: String) {
        self.alone.borrow_mut().entry(id).or_insert(reason);
        self.providers.forget(id);
        self.session.note(&self.estate()[id].name, |report| report.alone = self.alone(id));
    }

    pub fn has_applied(&self, member: &str) -> bool {
        self.session.ledger.borrow().members.get(member).is_some_and(|report| report.done.total() > 0)
    }

    /// Whether the options leave some of it out of its plan.
    pub fn is_partial(&self, id: MemberId) -> bool {
        let (estate, options) = (self.estate(), &self.options);
        options.targets.iter().chain(&options.excludes).any(|given| given.member == estate[id].name)
            || setup::passthrough_member(&estate, options) == Some(id)
    }

    pub fn give_up_composing(&self, id: MemberId, error: &str) {
        self.misfits.borrow_mut().insert(id);
        self.send_alone(id, format!("it could not be composed: {error}"));
    }

    /// Whether it may read a member that is not known to be its upstream.
    pub fn may_read_anyone(&self, id: MemberId) -> bool {
        let member = &self.estate()[id];
        let is_misfit = self.misfits.borrow().contains(&id);
        !member.tree.computed.is_empty() || member.reads.iter().any(|read| is_misfit || !read.is_resolved())
    }

    pub fn lock_timeout(&self) -> Duration {
        let estate = self.estate();
        self.selected.iter().map(|id| estate[*id].injected.lock_timeout).fold(self.options.lock_timeout, Duration::max)
    }

    /// The limit on operations that the user set for these members.
    pub fn parallelism(&self, members: impl Iterator<Item = MemberId>) -> Option<usize> {
        let estate = self.estate();
        self.options.parallelism.or_else(|| members.filter_map(|id| estate[id].injected.parallelism).min())
    }

    /// A new name for a directory in the run's own.
    pub fn scratch(&self) -> PathBuf {
        self.work.path.join(self.scratch_dirs.replace(self.scratch_dirs.get() + 1).to_string())
    }

    /// The member's own directory, initialised.
    pub async fn stock(&self, id: MemberId) -> anyhow::Result<Rc<Stock>> {
        let _turn = self.providers.turn().await;
        if let Some(stock) = self.stocks.borrow().get(&id) {
            return Ok(stock.clone());
        }
        let member = &self.estate()[id];
        let tool = match &member.binary {
            Some(other) => Tool::find(other, member.env(), &self.session.dir).await?,
            None => self.tool.clone(),
        };
        let stock = Rc::new(Stock::new(tool, member, &self.session.home, &self.scratch())?);
        stock.init().await?;
        self.stocks.borrow_mut().insert(id, stock.clone());
        Ok(stock)
    }

    pub async fn install(&self, id: MemberId) -> anyhow::Result<()> {
        self.providers.install(&self.tool, id, &self.estate()[id], self.vault.state(id).as_deref()).await
    }

    pub fn states(&self) -> Vec<Option<Arc<State>>> {
        self.estate().ids().map(|id| self.vault.state(id)).collect()
    }

    /// The selected members, and those whose states they depend on.
    pub fn involved(&self) -> BTreeSet<MemberId> {
        let estate = self.estate();
        let mut involved = self.selected.clone();
        for &id in &self.selected {
            involved.extend(estate.relations[id].reads.iter().filter(|upstream| estate[**upstream].native));
            involved.extend(estate[id].variables.inputs().flat_map(|(_, input)| estate.id(&input.member)));
        }
        if self.options.mode == Mode::Destroy {
            involved.extend(estate.with_readers(self.selected.clone()));
        }
        involved
    }

    /// Reads each involved state, unless it cannot have changed since it was last read.
    pub async fn pull(&self) -> Result<(), Failure> {
        vault::each(self.involved(), async |id| self.pull_one(id).await).await.into_iter().collect()
    }

    /// From now on, only the binary reads this member's state.
    pub async fn leave_to_binary(&self, id: MemberId) -> Result<(), Failure> {
        self.misplaced.borrow_mut().insert(id);
        self.send_alone(id, "the binary finds a state where tfcompose finds none".into());
        self.pull_one(id).await
    }

    pub async fn pull_one(&self, id: MemberId) -> Result<(), Failure> {
        let member = &self.estate()[id];
        if member.native && !self.misplaced.borrow().contains(&id) {
            match self.vault.pull(id).await {
                Ok(()) => return Ok(()),
                Err(PullError::Failed(failure)) => return Err(failure),
                Err(PullError::Unsupported(reason)) => self.send_alone(id, reason),
            }
        } else if !member.problems.is_empty() {
            return Ok(());
        }
        let stored = async { self.stock(id).await?.pull().await }.await;
        let stored = stored.map_err(|error| self.session.failure(error).of(&member.name))?;
        self.vault.accept(id, stored).map_err(|error| error.into_failure(&self.session).of(&member.name))
    }
}
