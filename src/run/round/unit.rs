//! One run of the binary: a composed root, or a member on its own.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Read,
    path::PathBuf,
    rc::Rc,
};

use anyhow::{Context, bail};
use bytes::Bytes;

use super::shortcut;
use crate::{
    compose::{
        self, ADDRESS_VARIABLE, Composer, MemberMap, PLUGIN_DIR, Package, Recipe, SourceMap, State, Traced,
        WorkingState,
    },
    estate::{MemberId, variable},
    hcl::Origin,
    plan::{self, Mode, Shape, Share, address},
    private,
    run::{Event, MemberAddress, prepare::Run, session::Remark, setup, stock::Stock},
    tool::{Finished, Invocation, Message, RawDiagnostic},
};

/// The stock default, which each member is given a share of.
const PARALLELISM_EACH: usize = 10;
const MAX_PARALLELISM: usize = 64;

pub struct Unit {
    pub dir: PathBuf,
    pub recipe: Recipe,
    pub runner: Runner,
    /// The heavy providers of a composed root, by its source for each.
    heavy: Vec<(String, Package)>,
    shown: OnceCell<(Bytes, BTreeMap<MemberId, Share>)>,
}

pub enum Runner {
    Composed { server: WorkingState, working: Bytes, maps: BTreeMap<MemberId, MemberMap>, source_map: Box<SourceMap> },
    Alone { id: MemberId, stock: Rc<Stock>, dir: PathBuf },
}

/// What the events of a plan said about one member. Enough to decide on links without `show`.
#[derive(Clone, Default)]
pub struct Findings {
    /// Addresses, each with its action in the binary's words. Reads of data sources are not changes.
    pub changes: Vec<(String, String)>,
    pub outputs: BTreeSet<String>,
    /// Counts only when refreshing is the point.
    pub drifted: bool,
    pub remarks: Vec<Remark>,
    /// An error in what we generated, which the stock binary would not meet.
    pub misfit: Option<String>,
}

impl Findings {
    pub fn changes_anything(&self) -> bool {
        !self.changes.is_empty() || !self.outputs.is_empty() || self.drifted
    }

    pub fn error(&self) -> Option<&Remark> {
        self.remarks.iter().find(|remark| remark.raw.is_error())
    }

    pub fn first(&self, actions: &[&str]) -> Option<&str> {
        self.changes.iter().find(|(_, action)| actions.contains(&action.as_str())).map(|(address, _)| address.as_str())
    }
}

impl Unit {
    pub async fn new(run: &Run, recipe: Recipe) -> anyhow::Result<Self> {
        let (dir, estate) = (run.scratch(), run.estate());
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let mut heavy = Vec::new();
        let runner = match recipe.keys().find(|id| run.is_alone(**id)) {
            Some(&id) => {
                let (member, stock) = (&estate[id], run.stock(id).await?);
                let inputs = member.variables.inputs().filter_map(|(name, input)| {
                    let upstream = run.vault.state(estate.id(&input.member).ok()?);
                    Some((
                        name,
                        compose::input_literal(variable(member.tree.root(), name)?, upstream.as_deref(), &input.output),
                    ))
                });
                stock.set_variables(member, &inputs.collect())?;
                Runner::Alone { id, stock, dir: member.dir.clone() }
            }
            None => {
                let server = WorkingState::serve(&dir).await?;
                let (states, packages) = (run.states(), run.packages.borrow());
                let composer = Composer {
                    estate: &estate,
                    tool: &run.tool,
                    states: &states,
                    packages: &packages,
                    secrets: &run.session.secrets,
                };
                let composed = composer.compose(&recipe, &dir)?;
                heavy.extend(composed.packages.into_iter().filter(|(_, package)| package.is_heavy()));
                Runner::Composed {
                    server,
                    working: composed.working_state.into(),
                    maps: composed.maps,
                    source_map: composed.source_map.into(),
                }
            }
        };
        Ok(Self { dir, recipe, runner, heavy, shown: OnceCell::new() })
    }

    pub fn plan_file(&self) -> PathBuf {
        self.dir.join("plan")
    }

    /// Readies the shortcut for `show`, on the core that a plan leaves idle.
    pub async fn learn_schemas(&self, run: &Run) {
        for (_, package) in &self.heavy {
            let _ = run.schemas(package).await;
        }
    }

    pub fn alone(&self) -> Option<MemberId> {
        if let Runner::Alone { id, .. } = self.runner { Some(id) } else { None }
    }

    pub fn maps(&self) -> BTreeMap<MemberId, MemberMap> {
        if let Runner::Composed { maps, .. } = &self.runner { maps.clone() } else { BTreeMap::new() }
    }

    fn command(&self, run: &Run, verb: &str) -> Invocation {
        match &self.runner {
            Runner::Alone { stock, .. } => stock.command(&[verb]),
            Runner::Composed { server, .. } => {
                let command = run.tool.command(&self.dir, &run.setting.env).env(ADDRESS_VARIABLE, &server.address);
                // Go collects less often with this, which is a tenth quicker where memory is small anyway.
                let is_free = self.heavy.is_empty() && !run.setting.env.contains_key("GOGC");
                if is_free { command.env("GOGC", "400") } else { command }.args([verb])
            }
        }
    }

    fn parallelism(&self, run: &Run) -> String {
        let estate = run.estate();
        let asked = run
            .options
            .parallelism
            .or_else(|| self.recipe.keys().filter_map(|id| estate[*id].injected.parallelism).min());
        format!("-parallelism={}", asked.unwrap_or((PARALLELISM_EACH * self.recipe.len()).min(MAX_PARALLELISM)))
    }

    /// The member that an address of this unit's belongs to, and its own spelling.
    pub fn locate<'a>(&self, address: &'a str) -> Option<(MemberId, &'a str)> {
        self.alone().map(|id| (id, address)).or_else(|| address::split(address))
    }

    pub fn trace(&self, mut diagnostic: RawDiagnostic) -> Traced {
        match &self.runner {
            Runner::Composed { source_map, .. } => source_map.trace(diagnostic),
            Runner::Alone { id, dir, .. } => {
                let range = diagnostic.range.take().filter(|range| !range.filename.starts_with('<'));
                let origin = range.map(|range| Origin {
                    path: crate::paths::clean(&dir.join(range.filename)).into(),
                    line: range.start.line,
                });
                Traced { members: vec![*id], origin, is_ours: false, diagnostic }
            }
        }
    }

    /// Installs the launchers and finds the modules. The user's plugin cache and mirrors have no part in that.
    pub async fn init(&self, run: &Run, each: impl FnMut(&[u8])) -> anyhow::Result<Option<Finished>> {
        let Runner::Composed { server, working, .. } = &self.runner else { return Ok(None) };
        let no_configuration = self.dir.join("empty.tfrc");
        private::write(&no_configuration, "")?;
        let init = self.command(run, "init").env("TF_CLI_CONFIG_FILE", no_configuration).env("TF_PLUGIN_CACHE_DIR", "");
        let done = init
            .args(["-json", "-input=false", "-lock=false", &format!("-plugin-dir={PLUGIN_DIR}")])
            .lines(each)
            .await?;
        server.set(working.clone());
        Ok(Some(done).filter(|done| !done.status.success()))
    }

    fn plan_arguments(&self, run: &Run) -> Vec<String> {
        let (options, estate) = (&run.options, run.estate());
        let mut arguments = ["-json", "-input=false", "-lock=false"].map(String::from).to_vec();
        arguments.extend([self.parallelism(run), format!("-out={}", self.plan_file().display())]);
        arguments.extend((options.mode == Mode::Destroy).then(|| "-destroy".into()));
        arguments.extend((options.mode == Mode::RefreshOnly).then(|| "-refresh-only".into()));
        arguments.extend((!options.refresh).then(|| "-refresh=false".into()));
        // A member that is planned again to settle has had its replacement.
        let is_pending = |given: &&MemberAddress| {
            run.session.ledger.borrow().members.get(&given.member).is_none_or(|done| done.done.total() == 0)
        };
        let replaces = options.replaces.iter().filter(is_pending).map(|given| ("replace", given));
        let addressed = options
            .targets
            .iter()
            .map(|given| ("target", given))
            .chain(options.excludes.iter().map(|given| ("exclude", given)));
        for (flag, given) in addressed.chain(replaces) {
            if let Some(id) = estate.id(&given.member).ok().filter(|id| self.recipe.contains_key(id)) {
                let module = if self.alone().is_some() {
                    String::new()
                } else {
                    format!("module.{}.", address::module_name(id))
                };
                arguments.push(format!("-{flag}={module}{}", given.address));
            }
        }
        if let Runner::Alone { id, stock, .. } = &self.runner {
            arguments.push(stock.variables_argument());
            arguments.extend(
                options
                    .passthrough
                    .iter()
                    .filter(|_| setup::passthrough_member(&estate, options) == Some(*id))
                    .cloned(),
            );
        }
        arguments
    }

    pub async fn plan(&self, run: &Run) -> anyhow::Result<BTreeMap<MemberId, Findings>> {
        let mut reader = PlanReader { unit: self, run, findings: BTreeMap::new(), refreshed: BTreeMap::new() };
        reader.findings.extend(self.recipe.keys().map(|id| (*id, Findings::default())));
        let done = match self.init(run, |line| reader.read(line, Verbosity::Errors)).await? {
            Some(failed) => failed,
            None => {
                self.command(run, "plan")
                    .args(self.plan_arguments(run))
                    .lines(|line| reader.read(line, Verbosity::All))
                    .await?
            }
        };
        if !done.status.success() && reader.findings.values().all(|findings| findings.error().is_none()) {
            reader.diagnose(RawDiagnostic::error(format!("the binary failed ({})", done.status), done.stderr.trim()));
        }
        Ok(reader.findings)
    }

    pub fn apply_command(&self, run: &Run) -> Invocation {
        let apply = self.command(run, "apply").args(["-json", "-input=false", &self.parallelism(run)]);
        match &self.runner {
            Runner::Composed { .. } => apply.args(["-lock=false"]),
            Runner::Alone { stock, .. } => apply
                .args([format!("-lock-timeout={}ms", run.lock_timeout().as_millis())])
                .args(stock.tool.takes_variables_at_apply().then(|| stock.variables_argument())),
        }
        .args([self.plan_file()])
    }

    pub async fn show(&self, run: &Run) -> anyhow::Result<()> {
        if self.shown.get().is_some() {
            return Ok(());
        }
        let show = || self.command(run, "show").args(["-json", "-no-color"]).args([self.plan_file()]);
        if !self.heavy.is_empty() {
            match shortcut::show(run, show(), &self.recipe, &self.heavy).await {
                Ok(json) => return self.set_shown(json, run),
                Err(error) => tracing::warn!("showing with the real providers: {}", run.session.mask(error)),
            }
        }
        let done = show().output().await?;
        if !done.status.success() {
            bail!(
                "the plan cannot be shown: {}",
                self.trace(RawDiagnostic::error("", done.stderr.trim())).diagnostic.detail
            );
        }
        self.set_shown(done.stdout, run)
    }

    pub fn set_shown(&self, json: Bytes, run: &Run) -> anyhow::Result<()> {
        let shares =
            plan::shares(json.clone(), self.alone().map_or(Shape::Composed, Shape::Alone), &run.session.secrets)?;
        let _ = self.shown.set((json, shares));
        Ok(())
    }

    pub fn json(&self) -> Option<&Bytes> {
        self.shown.get().map(|(json, _)| json)
    }

    pub fn share(&self, id: MemberId) -> Option<&Share> {
        self.shown.get()?.1.get(&id)
    }

    /// Each member's state as the plan refreshed it, which is all that applying no change would write.
    pub fn refreshed(&self) -> anyhow::Result<BTreeMap<MemberId, State>> {
        let mut bytes = Vec::new();
        zip::ZipArchive::new(fs::File::open(self.plan_file())?)?.by_name("tfstate")?.read_to_end(&mut bytes)?;
        let state = State::parse(&bytes)?;
        Ok(match &self.runner {
            Runner::Composed { maps, .. } => compose::split(state, maps),
            Runner::Alone { id, .. } => [(*id, state)].into(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verbosity {
    /// The plan repeats the warnings of `init` that matter.
    Errors,
    All,
}

struct PlanReader<'a> {
    unit: &'a Unit,
    run: &'a Run,
    findings: BTreeMap<MemberId, Findings>,
    /// Done, and in all.
    refreshed: BTreeMap<MemberId, (usize, usize)>,
}

impl PlanReader<'_> {
    fn of<'a>(&mut self, address: &'a str) -> Option<(&mut Findings, &'a str)> {
        let (id, own) = self.unit.locate(address)?;
        Some((self.findings.get_mut(&id)?, own))
    }

    fn read(&mut self, line: &[u8], verbosity: Verbosity) {
        match Message::parse(line) {
            Some(Message::Diagnostic(diagnostic)) if diagnostic.is_error() || verbosity == Verbosity::All => {
                self.diagnose(diagnostic)
            }
            Some(Message::Planned { address, action }) if !matches!(action.as_str(), "read" | "open") => {
                self.of(&address)
                    .into_iter()
                    .for_each(|(findings, own)| findings.changes.push((own.into(), action.clone())));
            }
            Some(Message::Drifted { address }) if self.run.options.mode == Mode::RefreshOnly => {
                self.of(&address).into_iter().for_each(|(findings, _)| findings.drifted = true);
            }
            Some(Message::ChangedOutputs(names)) => {
                for name in &names {
                    let own = self.unit.alone().map(|id| (id, name.as_str())).or_else(|| address::split_output(name));
                    if let Some((findings, own)) = own.and_then(|(id, own)| Some((self.findings.get_mut(&id)?, own))) {
                        findings.outputs.insert(own.into());
                    }
                }
            }
            Some(Message::Refreshed { address }) => {
                let Some((id, _)) = self.unit.locate(&address).filter(|(id, _)| self.findings.contains_key(id)) else {
                    return;
                };
                let count = || (0, self.run.vault.state(id).map_or(0, |state| state.objects().count()));
                let (done, total) = self.refreshed.entry(id).or_insert_with(count);
                *done += 1;
                let member = self.run.estate()[id].name.clone();
                self.run.session.emit(Event::Refreshed { member, done: *done, total: (*total).max(*done) });
            }
            _ => {}
        }
    }

    fn diagnose(&mut self, diagnostic: RawDiagnostic) {
        let Traced { mut members, origin, is_ours, diagnostic } = self.unit.trace(diagnostic);
        members.retain(|id| self.findings.contains_key(id));
        let is_error = diagnostic.is_error();
        if !is_error && is_ours {
            return;
        }
        // An error that names nobody may be our doing as well.
        let is_misfit = is_error && self.unit.alone().is_none() && (is_ours || members.is_empty());
        if members.is_empty() {
            members.extend(self.findings.keys().take(if is_error { usize::MAX } else { 1 }));
        }
        for id in members {
            let Some(findings) = self.findings.get_mut(&id) else { continue };
            if is_misfit {
                tracing::warn!(
                    "{}",
                    self.run.session.mask(format!("not composed: {}: {}", diagnostic.summary, diagnostic.detail))
                );
                findings.misfit.get_or_insert_with(|| diagnostic.summary.clone());
            }
            findings.remarks.push(Remark { raw: diagnostic.clone(), origin: origin.clone() });
        }
    }
}
