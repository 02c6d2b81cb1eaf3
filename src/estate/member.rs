//! One member, as its files and settings describe it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Assigned, CONFIG_FILE, Config, DependencyLock, FileUse, Hooks, InjectedArguments, Modules, Partial, Problem, Read,
    Setting, Tree, Typing, Variables,
    backend_spec::{self, without_nulls},
    config::{MemberConfig, to_json},
    environment::{self, non_empty},
    eval::Evaluator,
    initialised::{Change, Initialised},
    obstacles, reads,
    variables::{Assigner, flag},
};
use crate::{
    backend::{self, Location, OpenError, Spec},
    hcl::Site,
    name::MemberName,
    plan::OutputRef,
    tool::{Env, Flavor},
};

pub struct Member {
    pub name: MemberName,
    /// Canonical.
    pub dir: PathBuf,
    /// The binary's own directory, relative to `dir` unless the user made it absolute.
    pub data_dir: PathBuf,
    /// What `env` in the configuration adds to our environment.
    pub own_env: Env,
    /// Set where it differs from the estate's.
    pub binary: Option<String>,
    /// Other members live there too.
    pub shares_dir: bool,
    pub hooks: Hooks,
    pub after: Vec<String>,
    pub injected: InjectedArguments,
    pub tree: Tree,
    pub variables: Variables,
    pub dependency_lock: DependencyLock,
    /// Also holds its workspace, whole environment and flavor.
    pub backend: Spec,
    pub partial_backend: Vec<Partial>,
    pub location: Option<Location>,
    /// Why its settings name no state. A run says so only if it needs that state.
    pub unlocated: Option<Problem>,
    /// Where the last `init` in its directory pointed, if that is elsewhere.
    pub former_location: Option<Location>,
    /// Whether we can read and lock its state without the binary.
    pub native: bool,
    pub reads: Vec<Read>,
    pub files: FileUse,
    pub alone: Option<String>,
    /// With any of these, the rest is only as much as could be made out.
    pub problems: Vec<Problem>,
}

/// What all members are loaded with.
pub(super) struct Loader<'a> {
    pub setting: &'a Setting,
    pub config: &'a Config,
    pub modules: &'a Modules,
    pub names: &'a [MemberName],
}

impl Loader<'_> {
    /// `shares_dir`: other members live there too, so its last `init` says nothing about this one.
    pub fn load(&self, name: MemberName, dir: PathBuf, declared: &MemberConfig, shares_dir: bool) -> Member {
        let mut problems = Vec::new();
        let mut own_env = Env::new();
        for (key, value) in &declared.env {
            if key.get_ref().is_empty() || key.get_ref().contains(['=', '\0']) || value.contains('\0') {
                problems.push(self.config.blame(key, Problem::new("this cannot be an environment variable")));
            }
            own_env.insert(key.get_ref().clone(), value.clone());
        }
        let env = match own_env.is_empty() {
            true => self.setting.env.clone(),
            false => Arc::new((*self.setting.env).clone().into_iter().chain(own_env.clone()).collect()),
        };
        let data_dir = PathBuf::from(non_empty(&env, "TF_DATA_DIR").unwrap_or(".terraform"));
        if data_dir.is_absolute() && !own_env.contains_key("TF_DATA_DIR") && self.names.len() > 1 {
            let problem = Problem::new("TF_DATA_DIR is an absolute path, which members cannot share");
            problems.push(problem.hint("make it relative, or set it under each member's `env`"));
        }
        let workspace = declared.workspace.clone().unwrap_or_else(|| {
            environment::selected_workspace(&env, (!shares_dir).then(|| dir.join(&data_dir)).as_deref())
        });
        if workspace.is_empty() || workspace.contains(['/', '\\']) || workspace.starts_with("..") {
            let problem = Problem::new(format!("{workspace:?} cannot be the name of a workspace"));
            problems.push(match declared.workspace {
                Some(_) => self.config.blame_member(&name, problem.hint("correct its `workspace`")),
                None => problem.hint("correct TF_WORKSPACE, or select another in its directory"),
            });
        }
        let injected =
            InjectedArguments::read(&env, &dir).map_err(|problem| problems.push(problem)).unwrap_or_default();
        let dependency_lock = DependencyLock::read(&dir).map_err(|problem| problems.push(problem)).unwrap_or_default();
        let locked_by = dependency_lock.flavor().filter(|_| self.setting.follows_lock_files);
        let binary = declared.binary.clone().filter(|binary| *binary != self.setting.binary);
        let binary =
            binary.or(locked_by.filter(|flavor| *flavor != self.setting.flavor).map(|other| other.program().into()));
        let flavor = binary.as_deref().map_or(self.setting.flavor, Flavor::guess);

        let mut tree = Tree::load(&dir, &data_dir, flavor, self.modules);
        problems.append(&mut tree.problems);
        if tree.root().files.is_empty() {
            let problem = Problem::new(format!("{} holds no Terraform files", dir.display()));
            problems.push(self.config.blame_member(&name, problem.hint("correct its `dir`")));
        }
        let mut assigner = Assigner { root: tree.root(), variables: Variables::default() };
        problems.extend(self.assign(&mut assigner, &name, declared, &env, &injected).err());
        let variables = assigner.variables;
        problems.extend(variables.unreadable.iter().cloned());

        let files = declared.backend_config_files.iter().map(|path| Partial::File(dir.join(path.get_ref())));
        let pairs = declared.backend_config.iter().map(|(name, value)| Partial::pair(name, to_json(value)));
        let partial_backend = injected.backend_config.iter().map(|argument| Partial::parse(argument, &dir));
        let mut member = Member {
            backend: Spec {
                kind: backend_spec::kind(tree.root()).into(),
                settings: Default::default(),
                workspace,
                dir: dir.clone(),
                env,
                flavor,
            },
            partial_backend: partial_backend.chain(files).chain(pairs).collect(),
            hooks: declared.hooks.clone(),
            after: declared.after.iter().map(|name| MemberName::from(name.get_ref().as_str()).to_string()).collect(),
            alone: declared.alone.then(|| "tfcompose.toml says so".into()),
            location: None,
            unlocated: None,
            former_location: None,
            native: false,
            reads: Vec::new(),
            files: FileUse::default(),
            name,
            dir,
            data_dir,
            own_env,
            shares_dir,
            binary,
            injected,
            tree,
            variables,
            dependency_lock,
            problems,
        };
        member.analyse(self.config);
        member
    }

    fn assign(
        &self,
        assigner: &mut Assigner,
        name: &MemberName,
        declared: &MemberConfig,
        env: &Env,
        injected: &InjectedArguments,
    ) -> Result<(), Problem> {
        assigner.automatic(env);
        injected.variables.iter().try_for_each(|variable| assigner.given(name, variable))?;
        for path in &declared.var_files {
            let blame =
                |problem: Problem| if problem.origin.is_some() { problem } else { self.config.blame(path, problem) };
            assigner.file(&assigner.root.dir.join(path.get_ref())).map_err(blame)?;
        }
        for (key, value) in &declared.vars {
            let variable = assigner.declared(key.get_ref()).map_err(|problem| self.config.blame(key, problem))?;
            match value {
                toml::Value::String(text) if Typing::of(variable) != Typing::Open => assigner.text(variable, text),
                _ => {
                    let text = Typing::of(variable).literal(&to_json(value));
                    assigner.set(key.get_ref(), Assigned::Constant { text, origin: None });
                }
            }
        }
        for (key, source) in &declared.inputs {
            let input = assigner.declared(key.get_ref()).and_then(|_| self.output(source));
            assigner.set(key.get_ref(), Assigned::Input(input.map_err(|problem| self.config.blame(key, problem))?));
        }
        self.setting.variables.iter().try_for_each(|variable| assigner.given(name, variable))?;
        assigner.check()
    }

    fn output(&self, source: &str) -> Result<OutputRef, Problem> {
        let malformed = || Problem::new(format!("`{source}` names no output")).hint("write `member.output`");
        let (member, output) = source.rsplit_once('.').ok_or_else(malformed)?;
        Ok(OutputRef { member: self.member(member)?, output: output.into() })
    }

    pub fn member(&self, name: &str) -> Result<MemberName, Problem> {
        let found = self.names.binary_search(&name.into()).map(|index| self.names[index].clone());
        found.map_err(|_| Problem::unknown("member", name, self.names.iter().map(|name| &**name)))
    }
}

impl Member {
    /// What a provider or a provisioner must be given, on top of what a composed run hands down.
    pub fn child_env(&self) -> Env {
        let withheld = ["TF_WORKSPACE", "TF_DATA_DIR"].into_iter().filter_map(|name| self.env().get_key_value(name));
        self.own_env.iter().chain(withheld).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn workspace(&self) -> &str {
        &self.backend.workspace
    }

    /// Its variables and its runs may be on the backend's side.
    pub fn is_in_cloud(&self) -> bool {
        matches!(self.backend.kind.as_str(), "cloud" | "remote")
    }

    pub fn env(&self) -> &Env {
        &self.backend.env
    }

    pub fn evaluator(&self) -> Evaluator<'_> {
        Evaluator::new(&self.tree, &self.variables, self.workspace())
    }

    /// Whether an output is null whatever a plan finds.
    pub fn is_null(&self, output: &str) -> bool {
        let value = self.tree.root().get(&format!("output.{output}")).and_then(|declared| declared.attribute("value"));
        value.is_some_and(|value| self.evaluator().evaluate(value.value(), 0, &Vec::new()) == super::eval::Value::Null)
    }

    /// Points a problem at its backend block, if it has one.
    pub fn at_backend(&self, problem: Problem) -> Problem {
        Problem { origin: self.tree.root().backend().map(|block| block.origin()), ..problem }
    }

    /// The first reason stands.
    pub fn send_alone(&mut self, reason: impl Into<String>) {
        self.alone.get_or_insert_with(|| reason.into());
    }

    fn analyse(&mut self, config: &Config) {
        let initialised = Initialised::read(&self.dir.join(&self.data_dir));
        let initialised = initialised.filter(|_| !self.shares_dir && self.partial_backend.is_empty());
        match self.resolve_backend(initialised.as_ref()) {
            Ok(Some(spec)) => {
                self.backend = spec;
                self.locate(initialised);
            }
            Ok(None) => self.send_alone("its backend settings are computed"),
            Err(problem) => self.problems.push(config.blame_member(&self.name, problem)),
        }
        let evaluator = self.evaluator();
        let found = (reads::find(&self.tree, &evaluator, &self.backend), FileUse::find(&self.tree, &evaluator));
        (self.reads, self.files) = found;
        self.native &= !obstacles::is_encrypted(self);
        if let Some(reason) = obstacles::find(self) {
            self.send_alone(reason);
        }
    }

    fn resolve_backend(&self, initialised: Option<&Initialised>) -> Result<Option<Spec>, Problem> {
        let Some(block) = self.tree.root().backend() else {
            if self.partial_backend.len() > self.injected.backend_config.len() {
                let problem = Problem::new("it has backend settings in tfcompose.toml but no backend block");
                return Err(problem.hint("add a block such as `terraform { backend \"local\" {} }`"));
            }
            return Ok(Some(self.backend.clone()));
        };
        let kind = self.backend.kind.as_str();
        let evaluator = self.evaluator();
        let Some(written) = backend_spec::settings(&block.item.body, &evaluator) else { return Ok(None) };
        let spec = |settings: &_| Spec { settings: without_nulls(settings), ..self.backend.clone() };
        let Some(saved) = initialised.filter(|saved| saved.kind == kind) else {
            let partial = backend_spec::merged(&self.partial_backend, &evaluator)?;
            return Ok(Some(spec(&written.into_iter().chain(partial).collect())));
        };
        // Settings that were once given to `init` by hand still hold, as they do for the stock binary.
        let change = saved.change_to(&written);
        if change == Change::Replaced {
            return Ok(Some(spec(&written)));
        }
        let (then, now) = (spec(&saved.settings()), spec(&saved.settings().into_iter().chain(written).collect()));
        match (change, backend::locate(&then), backend::locate(&now)) {
            (Change::None, ..) => Ok(Some(then)),
            (Change::Unclear, Ok(then), Ok(now)) if !then.may_be(&now) => {
                let problem = Problem::new(format!("its backend block names {now}, but its last `init` named {then}"));
                let program = self.backend.flavor.program();
                let hint = format!("run `{program} init -reconfigure` in its directory, or `init -migrate-state`");
                Err(problem.at(block.origin()).hint(hint))
            }
            _ => Ok(Some(now)),
        }
    }

    fn locate(&mut self, initialised: Option<Initialised>) {
        match backend::locate(&self.backend) {
            Ok(location) => self.location = Some(location),
            Err(why) => {
                let program = self.backend.flavor.program();
                let hint = format!(
                    "correct it in that block, under `backend_config` in {CONFIG_FILE}, or with `{program} init -backend-config`"
                );
                self.unlocated = Some(self.at_backend(Problem::new(why).hint(hint)));
            }
        }
        let former =
            initialised.map(|saved| Spec { settings: saved.settings(), kind: saved.kind, ..self.backend.clone() });
        self.former_location = former.and_then(|spec| backend::locate(&spec).ok());
        self.former_location.take_if(|former| self.location.as_ref().is_some_and(|now| now.may_be(former)));
        match backend::open(&self.backend) {
            Ok(_) => self.native = self.location.is_some(),
            Err(OpenError::Unsupported(reason)) => self.send_alone(reason),
            // Not a problem yet: `graph` needs no working backend, and a run says so when it opens this one.
            Err(OpenError::Invalid(_)) => self.native = true,
        }
    }

    /// The values of its sensitive and ephemeral variables, and of its calls to `sensitive`, as far as they are known.
    pub fn secrets(&self) -> Vec<serde_json::Value> {
        let (evaluator, mut secrets) = (self.evaluator(), Vec::new());
        for (node, variable) in self.tree.declarations().filter(|(_, block)| block.kind() == "variable") {
            if flag(variable, "sensitive") || flag(variable, "ephemeral") {
                secrets.extend(
                    evaluator
                        .scopes_of(node)
                        .into_iter()
                        .map(|scope| evaluator.variable(scope, variable.label(0)).known_parts()),
                );
            }
        }
        for (id, node) in self.tree.nodes.iter().enumerate() {
            let mut hidden = Vec::new();
            for block in node.module.blocks() {
                block.item.body.each_attribute(&mut |attribute| {
                    attribute.value.each_site(&mut |site| match site {
                        Site::Call(call) if call.name == "sensitive" => hidden.extend(&call.arguments),
                        _ => {}
                    });
                });
            }
            for value in hidden {
                secrets.extend(
                    evaluator
                        .scopes_of(id)
                        .into_iter()
                        .map(|scope| evaluator.evaluate(value, scope, &Vec::new()).known_parts()),
                );
            }
        }
        secrets
    }

    /// Every file that its plan depends on, apart from those that functions read.
    pub fn source_files(&self) -> impl Iterator<Item = &Path> {
        let configuration = self.tree.nodes.iter().flat_map(|node| &node.module.files).map(|file| &*file.path);
        let backend = self.partial_backend.iter().filter_map(|partial| match partial {
            Partial::File(path) => Some(path),
            Partial::Pair(..) => None,
        });
        configuration.chain(self.variables.files.iter().chain(backend).map(PathBuf::as_path))
    }
}
