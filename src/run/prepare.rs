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
use tokio::sync::Mutex;

use super::{
    Approval, Event, Failure, MissingVariable, Options, Purpose,
    home::WorkDir,
    hooks,
    overview::overview,
    session::Session,
    setup::{self, Setup},
    stock::Stock,
    vault::{self, Journal, PullError, Vault},
};
use crate::{
    compose::{Installer, Package, Packages, Schemas, State},
    estate::{Estate, MemberId, Moment, Setting, Typing, flag, written_by},
    plan::{Mode, text::one_line},
    tool::{Flavor, Tool, Version},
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
    pub packages: RefCell<BTreeMap<MemberId, Packages>>,
    estate: RefCell<Rc<Estate>>,
    /// Reasons that only the options or the run itself could tell.
    alone: RefCell<BTreeMap<MemberId, String>>,
    /// Also keeps to one `init` at a time.
    installer: Mutex<Installer>,
    stocks: RefCell<BTreeMap<MemberId, Rc<Stock>>>,
    schemas: Mutex<BTreeMap<PathBuf, Rc<Schemas>>>,
    scratch_dirs: Cell<usize>,
}

/// Runs the `before_init` hooks and fetches modules, either of which can bring in more members.
pub async fn initialise(setup: &mut Setup, tool: &Tool, options: &Options, session: &Session) -> Result<(), Failure> {
    let (mut hooked, mut fetched) = (BTreeSet::new(), BTreeSet::new());
    loop {
        let estate = &setup.estate;
        let selected = setup::select(estate, options, session)?;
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
            installer: Mutex::new(Installer::new(session.home.path("providers"))),
            estate: RefCell::new(Rc::new(estate)),
            alone: RefCell::new(alone),
            packages: RefCell::default(),
            stocks: RefCell::default(),
            schemas: Mutex::default(),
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
        let estate = self.estate();
        self.selected
            .iter()
            .flat_map(|id| estate[*id].secrets())
            .for_each(|secret| self.session.secrets.learn(&secret));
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
        self.packages.borrow_mut().remove(&id);
        self.session.note(&self.estate()[id].name, |report| report.alone = self.alone(id));
    }

    pub fn lock_timeout(&self) -> Duration {
        let estate = self.estate();
        self.selected.iter().map(|id| estate[*id].injected.lock_timeout).fold(self.options.lock_timeout, Duration::max)
    }

    /// A new name for a directory in the run's own.
    pub fn scratch(&self) -> PathBuf {
        self.work.path.join(self.scratch_dirs.replace(self.scratch_dirs.get() + 1).to_string())
    }

    /// The member's own directory, initialised.
    pub async fn stock(&self, id: MemberId) -> anyhow::Result<Rc<Stock>> {
        let _turn = self.installer.lock().await;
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
        let packages = self
            .installer
            .lock()
            .await
            .packages(&self.tool, &self.estate()[id], self.vault.state(id).as_deref())
            .await?;
        self.packages.borrow_mut().insert(id, packages);
        Ok(())
    }

    pub fn has_heavy_provider(&self, mut members: impl Iterator<Item = MemberId>) -> bool {
        members
            .any(|id| self.packages.borrow().get(&id).is_some_and(|own| own.values().any(|package| package.is_heavy())))
    }

    pub async fn schemas(&self, package: &Package) -> anyhow::Result<Rc<Schemas>> {
        let mut known = self.schemas.lock().await;
        if let Some(schemas) = known.get(&package.home) {
            return Ok(schemas.clone());
        }
        let schemas = tokio::time::timeout(Duration::from_secs(60), Schemas::of(package, &self.setting.env)).await??;
        Ok(known.entry(package.home.clone()).or_insert(Rc::new(schemas)).clone())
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
            involved.extend(estate.readers(id).iter().filter(|_| self.options.mode == Mode::Destroy));
        }
        involved
    }

    pub async fn pull(&self, members: &BTreeSet<MemberId>) -> Result<(), Failure> {
        vault::each(members, async |id| self.pull_one(*id).await).await.into_iter().collect()
    }

    /// Reads again each state that may have changed since it was read.
    pub async fn repull(&self) -> Result<(), Failure> {
        self.pull(&self.involved()).await
    }

    async fn pull_one(&self, id: MemberId) -> Result<(), Failure> {
        let member = &self.estate()[id];
        if member.native && self.alone.borrow().get(&id).is_none_or(|reason| reason != DISAGREES) {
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

    /// "No state" makes a plan create everything, so it is believed only when nothing speaks against it.
    pub async fn confirm_missing_states(&self) -> Result<(), Failure> {
        let estate = self.estate();
        let is_stateless =
            |id: &MemberId| self.vault.state(*id).is_none() && estate[*id].problems.is_empty() && !self.is_alone(*id);
        let stateless: Vec<_> = self.selected.iter().copied().filter(is_stateless).collect();
        for member in stateless.iter().map(|id| &estate[*id]) {
            let default = member.dir.join("terraform.tfstate");
            let has_content =
                std::fs::read(&default).is_ok_and(|bytes| State::parse(&bytes).is_ok_and(|state| !state.is_empty()));
            let stray = Some(crate::backend::Location(default.to_string_lossy().into()));
            let stray =
                stray.filter(|stray| has_content && member.workspace() == "default" && estate.owner(stray).is_none());
            if let Some(former) = member.former_location.clone().or(stray) {
                let failure =
                    self.session.failure(format!("its backend holds no state, and it used to keep one at {former}"));
                let hint = format!(
                    "run `{} init -migrate-state` in its directory, or `init -reconfigure` to start afresh",
                    self.tool.flavor.program()
                );
                return Err(failure.of(&member.name).hint(hint));
            }
        }
        let remote = stateless
            .into_iter()
            .filter(|id| estate[*id].backend.kind != "local" && self.options.mode != Mode::Destroy);
        let remote = remote.take_while(|_| !self.session.control.stop.is_cancelled());
        let asked = stream::iter(remote).map(async |id| (id, self.confirm_no_state(id).await));
        for (id, confirmed) in asked.buffered(4 * cores()).collect::<Vec<_>>().await {
            let unconfirmed = |error| {
                self.session
                    .failure(format!("it seems to have no state, and the binary could not confirm that: {error:#}"))
            };
            if !confirmed.map_err(|error| unconfirmed(error).of(&estate[id].name))? {
                // Someone may have written one in the meantime.
                self.pull_one(id).await?;
                if self.vault.state(id).is_none_or(|state| state.is_empty()) {
                    self.send_alone(id, DISAGREES.into());
                    self.pull_one(id).await?;
                }
            }
        }
        Ok(())
    }

    /// On some backends `init` locks a missing state, and so fails while someone else is creating it.
    /// Their lock or their state then shows that we look in the right place.
    async fn confirm_no_state(&self, id: MemberId) -> anyhow::Result<bool> {
        let mut retries = 0..2;
        loop {
            let confirmed = Stock::confirms_no_state(&self.tool, &self.estate()[id], &self.scratch()).await;
            if confirmed.is_ok() {
                return confirmed;
            }
            let is_held = self.vault.is_held_by_another(id).await;
            if is_held || (self.pull_one(id).await.is_ok() && self.vault.state(id).is_some()) {
                return Ok(true);
            }
            if retries.next().is_none() {
                return confirmed;
            }
        }
    }

    /// The other binary, if nobody chose one and the states are that one's.
    pub fn rightful_binary(&self) -> Option<Flavor> {
        let estate = self.estate();
        if !self.setting.follows_lock_files
            || estate.members.iter().any(|member| member.dependency_lock.flavor().is_some())
        {
            return None;
        }
        let signs = self.selected.iter().filter_map(|id| {
            let state = self.vault.state(*id)?;
            // OpenTofu wrote one line before 1.12.
            let could_be_tofu = self.tool.flavor == Flavor::Tofu
                && Version::parse(&state.terraform_version)
                    .is_some_and(|version| (Version(1, 12)..=self.tool.version).contains(&version));
            let by_layout = (self.vault.is_indented(*id) && !could_be_tofu).then_some(Flavor::Terraform);
            written_by(state.providers(self.tool.flavor).iter()).or(by_layout)
        });
        let (ours, theirs): (Vec<_>, Vec<_>) = signs.partition(|flavor| *flavor == self.tool.flavor);
        let is_installed = |flavor: &Flavor| Tool::locate(flavor.program(), &self.setting.env, &estate.dir).is_some();
        theirs.first().copied().filter(|_| theirs.len() > ours.len()).filter(is_installed)
    }

    pub fn check_variables(&self) -> Result<(), Failure> {
        let estate = self.estate();
        let members = self
            .selected
            .iter()
            .map(|id| &estate[*id])
            .filter(|member| member.problems.is_empty() && !member.is_in_cloud());
        let missing: Vec<_> = members
            .flat_map(|member| member.variables.missing(member.tree.root()).map(move |variable| (member, variable)))
            .map(|(member, variable)| MissingVariable {
                member: member.name.clone(),
                name: one_line(variable.label(0)),
                description: one_line(
                    variable.attribute("description").and_then(|text| text.value().as_literal()).unwrap_or_default(),
                ),
                declared_type: variable.attribute("type").map(|wanted| one_line(wanted.text())),
                expression: Typing::of(variable).takes_expression(),
                sensitive: flag(variable, "sensitive") || flag(variable, "ephemeral"),
            })
            .collect();
        let Some(first) = missing.first() else { return Ok(()) };
        let list: String =
            missing.iter().map(|variable| format!("\n  {}: {}", variable.member, variable.name)).collect();
        let failure = self.session.failure(format!("required variables have no value:{list}"));
        let failure = failure.hint(format!(
            "give each with --var, as in `--var {}:{}=VALUE`, or in a variable file",
            first.member, first.name
        ));
        self.session.emit(Event::MissingVariables(missing));
        Err(failure)
    }

    /// A reader that outlives what it reads could no longer be planned, or destroyed.
    pub fn check_destroy(&self) -> Result<(), Failure> {
        let estate = self.estate();
        let has_objects = |id: MemberId| self.vault.state(id).is_some_and(|state| state.objects().next().is_some());
        let doomed = self.selected.iter().filter(|id| {
            self.options.mode == Mode::Destroy && self.vault.state(**id).is_some_and(|state| !state.is_empty())
        });
        for &id in doomed.filter(|_| self.options.targets.is_empty()) {
            if let Some(reader) =
                estate.readers(id).iter().find(|reader| !self.selected.contains(reader) && has_objects(**reader))
            {
                let reader = &estate[*reader].name;
                let failure = self
                    .session
                    .failure(format!("it cannot be destroyed while {reader}, which reads it, still has resources"));
                return Err(failure.of(&estate[id].name).hint(format!("select {reader} too, or destroy it first")));
            }
        }
        Ok(())
    }
}

const DISAGREES: &str = "the binary finds a state where tfcompose finds none";
