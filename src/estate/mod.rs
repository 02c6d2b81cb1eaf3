//! The estate as its files describe it: members, what they read, and their order. Starts no binary.

mod backend_spec;
mod config;
mod discover;
mod environment;
mod eval;
mod files;
mod flow;
mod graph;
mod initialised;
mod member;
mod module;
mod obstacles;
mod owners;
mod problem;
mod providers;
mod reads;
mod select;
mod tree;
mod variables;

use std::{
    collections::HashMap,
    ops::{Index, Range},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

pub use backend_spec::Partial;
pub use config::{CONFIG_FILE, Config, Hooks, Moment};
pub use discover::PassedOver;
pub use environment::InjectedArguments;
pub use eval::key_text;
pub use files::{FileUse, takes_path};
pub use flow::{Flow, Symbol, Tap, Through, is_lookup};
pub use graph::Relations;
use member::Loader;
pub use member::Member;
pub use module::{Declaration, In, Module, Modules, read_values};
use owners::Owners;
pub use problem::Problem;
pub use providers::{
    DependencyLock, LOCK_FILE, ProviderSource, Requirement, hands_on, requirements, served_by, written_by,
};
use rayon::prelude::*;
pub use reads::{Read, ReadInstance};
pub use select::Selection;
pub use tree::{NodeId, Tree};
pub use variables::{Assigned, Typing, Variable, Variables, declaration as variable, flag};

use crate::{
    backend::Location,
    name::MemberName,
    tool::{Env, Flavor},
};

pub const MAX_MEMBERS: usize = 20_000;

/// Room for the deepest expressions that the parser and the evaluator accept, in an unoptimised build.
pub const STACK_BYTES: usize = 64 << 20;

/// A position in `Estate::members`, where upstreams come first.
pub type MemberId = usize;

/// What an estate is read with, besides its files.
#[derive(Clone)]
pub struct Setting {
    /// Canonical.
    pub dir: PathBuf,
    pub env: Arc<Env>,
    pub variables: Vec<Variable>,
    pub binary: String,
    pub flavor: Flavor,
    /// Nobody chose the binary, so a member whose lock file is the other one's runs with that.
    pub follows_lock_files: bool,
}

pub struct Estate {
    pub dir: PathBuf,
    /// For every member.
    pub hooks: Hooks,
    pub members: Vec<Member>,
    pub relations: Vec<Relations>,
    pub passed_over: Vec<PassedOver>,
    lists_members: bool,
    ids: HashMap<MemberName, MemberId>,
    owners: Owners,
    readers: Vec<Vec<MemberId>>,
    followers: Vec<Vec<MemberId>>,
    flows: Vec<OnceLock<Flow>>,
}

impl Index<MemberId> for Estate {
    type Output = Member;

    fn index(&self, id: MemberId) -> &Member {
        &self.members[id]
    }
}

impl Estate {
    /// What is wrong with one member is left in its `problems`, since a run may not select it.
    pub fn load(setting: &Setting, config: &Config) -> Result<Self, Problem> {
        let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
        let pool = pool.map_err(|error| Problem::new(format!("cannot start threads: {error}")))?;
        let (mut members, passed_over) = pool.install(|| load_members(setting, config))?;
        if members.is_empty() {
            let problem = Problem::new(format!("no members were found in {}", setting.dir.display()));
            return Err(problem.hint("point -C at a directory of Terraform roots, or list them in tfcompose.toml"));
        }
        owners::unresolve_ambiguous_reads(&mut members);
        let mut waves = graph::relate(&members, config)?.into_iter().map(|own| own.wave);
        let mut ranked: Vec<_> = members.drain(..).map(|member| (waves.next(), member)).collect();
        ranked.sort_by_key(|(wave, _)| *wave);
        members.extend(ranked.into_iter().map(|(_, member)| member));

        let relations = graph::relate(&members, config)?;
        let (mut readers, mut followers) = (vec![Vec::new(); members.len()], vec![Vec::new(); members.len()]);
        for (id, own) in relations.iter().enumerate() {
            own.reads.iter().for_each(|upstream| readers[*upstream].push(id));
            own.upstreams.union(&own.peers).for_each(|upstream| followers[*upstream].push(id));
        }
        let mut estate = Self {
            dir: setting.dir.clone(),
            hooks: config.hooks.clone(),
            ids: members.iter().enumerate().map(|(id, member)| (member.name.clone(), id)).collect(),
            owners: Owners::new(&members),
            flows: members.iter().map(|_| OnceLock::new()).collect(),
            members,
            relations,
            passed_over,
            lists_members: config.members.is_some(),
            readers,
            followers,
        };
        estate.ids().for_each(|id| estate.check_against_others(id, config));
        Ok(estate)
    }

    fn check_against_others(&mut self, id: MemberId, config: &Config) {
        let member = &self.members[id];
        let twin =
            member.location.iter().flat_map(|location| self.owners.candidates(location)).find(|twin| *twin != id);
        if let Some(twin) = twin {
            let problem = Problem::new(format!("it has the same state as {}", self.members[twin].name));
            let problem = member.at_backend(problem.hint("give each member its own backend key or workspace"));
            self.members[id].problems.push(problem);
        }
        let member = &self.members[id];
        let undeclared = member.variables.inputs().find_map(|(name, input)| {
            let root = self[self.id(&input.member).ok()?].tree.root();
            let known = root.declared("output").map(|output| output.label(0));
            let missing = root.problems.is_empty() && root.get(&format!("output.{}", input.output)).is_none();
            missing.then(|| {
                let problem = Problem::unknown("output", &input.output, known);
                let message = format!("its input `{name}`: {problem} in {}", input.member);
                config.blame_member(&member.name, Problem { message, ..problem })
            })
        });
        // The binary makes such a read itself, and a composed one has only our environment and directory.
        let instances =
            member.reads.iter().flat_map(|read| read.instances.iter().map(move |instance| (read, instance)));
        let mut left_to_binary = instances.filter(|(read, instance)| {
            instance.backend != "local" && (!read.is_resolved() || self.served_from(instance).is_none())
        });
        let has_own_env = member.own_env.keys().any(|name| !name.starts_with("TF_VAR_"));
        let is_bound = left_to_binary.any(|(_, instance)| has_own_env || instance.names_a_file_in(&member.dir));
        self.members[id].problems.extend(undeclared);
        if is_bound {
            self.members[id].send_alone("it reads an outside state with an environment or a file of its own");
        }
    }

    pub fn ids(&self) -> Range<MemberId> {
        0..self.members.len()
    }

    pub fn id(&self, name: &str) -> Result<MemberId, Problem> {
        let names = || self.members.iter().map(|member| &*member.name);
        self.ids.get(&MemberName::from(name)).copied().ok_or_else(|| Problem::unknown("member", name, names()))
    }

    pub fn owner(&self, location: &Location) -> Option<MemberId> {
        self.owners.of(location)
    }

    /// The member that a read names, if we can hand it that member's outputs ourselves.
    pub fn served_from(&self, read: &ReadInstance) -> Option<MemberId> {
        self.owner(read.location.as_ref().ok()?).filter(|id| self[*id].native)
    }

    pub fn readers(&self, id: MemberId) -> &[MemberId] {
        &self.readers[id]
    }

    /// Its readers, and those that come `after` it.
    pub fn followers(&self, id: MemberId) -> &[MemberId] {
        &self.followers[id]
    }

    pub fn flow(&self, id: MemberId) -> &Flow {
        self.flows[id].get_or_init(|| {
            let member = &self[id];
            let blocks = member.reads.iter().map(|read| {
                let locations = read.instances.iter().flat_map(|instance| &instance.location);
                let upstreams = locations.filter_map(|location| self.owner(location)).filter(|other| *other != id);
                ((read.node, format!("data.terraform_remote_state.{}", read.name)), upstreams.collect())
            });
            let inputs = member.variables.inputs().filter_map(|(name, input)| {
                let (member, output) = (self.id(&input.member).ok()?, Some(input.output.clone()));
                Some((name.to_owned(), Tap { member, output, through: Through::Values }))
            });
            Flow::trace(&member.tree, blocks.collect(), inputs.collect())
        })
    }

    /// A path as we show it: relative to the estate.
    pub fn relative(&self, path: &Path) -> PathBuf {
        relative(&self.dir, path)
    }
}

pub fn relative(estate: &Path, path: &Path) -> PathBuf {
    pathdiff::diff_paths(path, estate).filter(|path| !path.is_empty()).unwrap_or_else(|| ".".into())
}

/// Sorted by name.
fn load_members(setting: &Setting, config: &Config) -> Result<(Vec<Member>, Vec<PassedOver>), Problem> {
    let undeclared = Default::default();
    let mut listed = Vec::new();
    match &config.members {
        Some(members) if members.len() > MAX_MEMBERS => {
            return Err(Problem::new(format!("more than {MAX_MEMBERS} members")));
        }
        Some(members) => {
            for (name, declared) in members {
                let written = declared.dir.as_deref().unwrap_or(Path::new(name.get_ref()));
                let dir = setting.dir.join(written).canonicalize().map_err(|error| {
                    let problem =
                        Problem::new(format!("{}: cannot open {}: {error}", name.get_ref(), written.display()));
                    config.blame(name, problem.hint("set `dir` to the root's directory, relative to tfcompose.toml"))
                })?;
                listed.push((MemberName::from(name.get_ref().as_str()), dir, declared));
            }
        }
        None => {
            for dir in discover::candidates(&setting.dir)? {
                listed.push((MemberName::from(&*relative(&setting.dir, &dir).to_string_lossy()), dir, &undeclared));
            }
        }
    }
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some([(name, one, _), (_, other, _)]) = listed.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let [one, other] = [one, other].map(|dir| relative(&setting.dir, dir));
        let problem = Problem::new(format!("the members in {one:?} and {other:?} would both be called {name}"));
        return Err(problem.hint("give them names that differ in a visible character"));
    }
    let names: Vec<_> = listed.iter().map(|(name, ..)| name.clone()).collect();
    let loader = Loader { setting, config, modules: &Modules::default(), names: &names };
    let mut tenants = HashMap::<PathBuf, usize>::new();
    for (_, dir, declared) in &listed {
        *tenants.entry(dir.clone()).or_default() += 1;
        for name in &declared.after {
            loader.member(name.get_ref()).map_err(|problem| config.blame(name, problem))?;
        }
    }
    let load =
        |(name, dir, declared): (MemberName, PathBuf, _)| loader.load(name, dir.clone(), declared, tenants[&dir] > 1);
    let members = listed.into_par_iter().map(load).collect();
    Ok(if config.members.is_some() { (members, Vec::new()) } else { discover::classify(&setting.dir, members) })
}
