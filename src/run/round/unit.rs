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
use tokio::sync::SemaphorePermit;

use super::findings::{Findings, PlanReader, Verbosity};
use crate::{
    compose::{
        self, ADDRESS_VARIABLE, Composer, Launch, MemberMap, PLUGIN_DIR, Recipe, Relays, SourceMap, State, Traced,
        WorkingState,
    },
    estate::{MemberId, variable},
    hcl::Origin,
    plan::{self, Mode, Shape, Share, address},
    private,
    run::{
        prepare::Run,
        providers::{MAX_HEAVY_PROCESSES, SPARING_HEAVY_PROCESSES},
        setup,
        stock::Stock,
    },
    tool::{Finished, Invocation, RawDiagnostic},
};

/// The stock default, which each member is given a share of.
const PARALLELISM_EACH: usize = 10;
const MAX_PARALLELISM: usize = 64;

const MAX_CHECKPOINTS: usize = 8;

pub struct Unit {
    pub dir: PathBuf,
    pub recipe: Recipe,
    pub runner: Runner,
    launches: Vec<Launch>,
    /// Set once a plan has gone through them.
    relays: OnceCell<Relays>,
    shown: OnceCell<(Bytes, BTreeMap<MemberId, Share>)>,
}

pub enum Runner {
    Composed { server: WorkingState, working: Bytes, maps: BTreeMap<MemberId, MemberMap>, source_map: Box<SourceMap> },
    Alone { id: MemberId, stock: Rc<Stock>, dir: PathBuf },
}

/// The member that an address of a unit's belongs to, and its own spelling.
pub fn locate(alone: Option<MemberId>, address: &str) -> Option<(MemberId, &str)> {
    alone.map(|id| (id, address)).or_else(|| address::split(address))
}

fn passthrough(run: &Run, id: MemberId) -> &[String] {
    if setup::passthrough_member(&run.estate(), &run.options) == Some(id) { &run.options.passthrough } else { &[] }
}

/// Each `-var` and `-var-file` with its value, which an apply must be given as the plan was.
fn variables_among(arguments: &[String]) -> impl Iterator<Item = String> {
    let is_flag = |word: &str| matches!(word.trim_start_matches('-'), "var" | "var-file");
    let before = [""].into_iter().chain(arguments.iter().map(String::as_str));
    let wanted = arguments.iter().zip(before).filter(move |(word, before)| {
        is_flag(before) || (word.starts_with('-') && word.split('=').next().is_some_and(is_flag))
    });
    wanted.map(|(word, _)| word.clone())
}

impl Unit {
    pub async fn new(run: &Run, recipe: Recipe) -> anyhow::Result<Self> {
        let (dir, estate) = (run.scratch(), run.estate());
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let mut launches = Vec::new();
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
                let (states, packages) = (run.states(), run.providers.packages());
                let composer = Composer {
                    estate: &estate,
                    tool: &run.tool,
                    states: &states,
                    packages: &packages,
                    secrets: &run.session.secrets,
                };
                // Only a normal apply makes objects, and the last member to finish needs no checkpoint.
                let checkpoints = if run.options.mode == Mode::Normal {
                    recipe.len().saturating_sub(1).min(MAX_CHECKPOINTS)
                } else {
                    0
                };
                let composed = composer.compose(&recipe, checkpoints, &dir)?;
                launches = composed.launches;
                Runner::Composed {
                    server,
                    working: composed.working_state.into(),
                    maps: composed.maps,
                    source_map: composed.source_map.into(),
                }
            }
        };
        Ok(Self { dir, recipe, runner, launches, relays: OnceCell::new(), shown: OnceCell::new() })
    }

    pub fn plan_file(&self) -> PathBuf {
        self.dir.join("plan")
    }

    pub fn heavy_processes(&self, run: &Run) -> usize {
        run.providers.heavy(self.recipe.keys().copied()).len()
    }

    /// Waits until there is memory for its providers.
    pub async fn take_room<'r>(&self, run: &'r Run) -> Option<SemaphorePermit<'r>> {
        let processes = self.heavy_processes(run);
        // What was split for memory alone takes turns, so that a limit on operations still holds for all.
        let is_limited = processes > 0 && run.parallelism(self.recipe.keys().copied()).is_some();
        run.providers.room_for(if is_limited { MAX_HEAVY_PROCESSES } else { processes }).await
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
                let is_free = !self.launches.iter().any(|launch| launch.package.is_heavy())
                    && !run.setting.env.contains_key("GOGC");
                if is_free { command.env("GOGC", "400") } else { command }.args([verb])
            }
        }
    }

    fn parallelism(&self, run: &Run) -> String {
        let asked = run.parallelism(self.recipe.keys().copied());
        format!("-parallelism={}", asked.unwrap_or((PARALLELISM_EACH * self.recipe.len()).min(MAX_PARALLELISM)))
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
        let replaces = options.replaces.iter().filter(|given| !run.has_applied(&given.member));
        let replaces = replaces.map(|given| ("replace", given));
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
            arguments.extend_from_slice(passthrough(run, *id));
        }
        arguments
    }

    pub async fn plan(&self, run: &Run) -> anyhow::Result<BTreeMap<MemberId, Findings>> {
        let _room = self.take_room(run).await;
        let (mut reader, types) = (PlanReader::new(self, run), self.types(run));
        // A destroy configures each provider twice, and a relay cannot tell when the first is done with.
        let is_crowded = run.options.mode == Mode::Destroy && self.heavy_processes(run) > SPARING_HEAVY_PROCESSES;
        let (failed, relays) = tokio::join!(
            self.init(run, |line| reader.read(line, Verbosity::Errors)),
            Relays::prepare(if is_crowded { &[] } else { &self.launches }, &run.setting.env, &types),
        );
        if let Some(failed) = failed? {
            return Ok(reader.conclude(&failed));
        }
        let plan = || self.command(run, "plan").args(self.plan_arguments(run));
        if !relays.is_empty() {
            match relays.run(plan(), async |plan| plan.lines(|line| reader.read(line, Verbosity::All)).await).await {
                // With the whole schema, the binary suggests what was meant.
                Ok(_) if reader.errors().any(RawDiagnostic::is_about_unknown_type) => {}
                Ok(done) => {
                    let _ = self.relays.set(relays);
                    return Ok(reader.conclude(&done));
                }
                Err(error) => tracing::warn!("planning again without a relay: {}", run.session.mask(error)),
            }
            reader = PlanReader::new(self, run);
        }
        let done = plan().lines(|line| reader.read(line, Verbosity::All)).await?;
        Ok(reader.conclude(&done))
    }

    /// Every word that could name a resource or data source type in a plan of these members.
    fn types(&self, run: &Run) -> BTreeSet<String> {
        let (estate, mut types) = (run.estate(), BTreeSet::new());
        for &id in self.recipe.keys() {
            for block in estate[id].tree.nodes.iter().flat_map(|node| node.module.blocks()) {
                let with_checks = block.item.body.blocks_of("data").chain([block.item]);
                types.extend(with_checks.map(|block| block.label(0).to_owned()));
                let addresses = ["from", "to"].into_iter().filter(|_| block.item.labels.is_empty());
                let addresses = addresses.filter_map(|name| block.attribute(name));
                types
                    .extend(addresses.flat_map(|address| address.text().split('.')).map(|word| word.trim().to_owned()));
            }
            let state = run.vault.state(id);
            types.extend(state.iter().flat_map(|state| &state.resources).map(|resource| resource.kind.clone()));
        }
        types
    }

    pub fn apply_command(&self, run: &Run) -> Invocation {
        let apply = self.command(run, "apply").args(["-json", "-input=false", &self.parallelism(run)]);
        match &self.runner {
            Runner::Composed { .. } => apply.args(["-lock=false"]),
            Runner::Alone { id, stock, .. } => {
                let variables = [stock.variables_argument()].into_iter().chain(variables_among(passthrough(run, *id)));
                apply
                    .args([format!("-lock-timeout={}ms", run.lock_timeout().as_millis())])
                    .args(variables.filter(|_| stock.tool.takes_variables_at_apply()))
            }
        }
        .args([self.plan_file()])
    }

    pub async fn show(&self, run: &Run) -> anyhow::Result<()> {
        if self.shown.get().is_some() {
            return Ok(());
        }
        let show = || self.command(run, "show").args(["-json", "-no-color"]).args([self.plan_file()]);
        if let Some(relays) = self.relays.get() {
            match relays.run(show(), Invocation::output).await {
                Ok(done) if done.status.success() => return self.set_shown(done.stdout, run),
                _ => tracing::warn!("showing again without a relay"),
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
