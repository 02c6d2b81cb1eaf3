//! Reads the estate, picks the binary and selects the members.

use std::{collections::BTreeSet, sync::Arc};

use super::{Failure, Options, Variable, session::Session};
use crate::{
    estate::{CONFIG_FILE, Config, Estate, MemberId, Problem, Setting, variable},
    tool::{Env, Flavor, Tool},
};

/// Paths that the binary would resolve in a directory that the user never sees.
const PATH_VARIABLES: [&str; 2] = ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR"];

pub struct Setup {
    pub setting: Setting,
    pub estate: Estate,
}

fn environment() -> Env {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let mut env: Env = std::env::vars_os().filter_map(text).collect();
    for (_, path) in env.iter_mut().filter(|(name, path)| PATH_VARIABLES.contains(&name.as_str()) && !path.is_empty()) {
        *path = std::path::absolute(&path).map_or(path.clone(), |path| path.to_string_lossy().into());
    }
    env
}

impl Setup {
    /// Settles all but the estate itself. `sign` is the binary that the states were found to belong to.
    pub fn setting(options: &Options, session: &Session, sign: Option<Flavor>) -> Result<Setting, Failure> {
        if !session.dir.is_dir() {
            return Err(session.failure(format!("{} is not a directory", session.dir.display())).hint("correct -C"));
        }
        let env: Env = options.saved_env.clone().into_iter().chain(environment()).collect();
        let config = Config::load(&session.dir).map_err(|problem| session.refusal(&problem))?;
        if let Some(outer) = Config::listing_from_above(&session.dir) {
            let failure = session.failure(format!(
                "{} lists this directory, and its settings would be left out",
                outer.join(CONFIG_FILE).display()
            ));
            return Err(failure
                .hint(format!("run in {} and name the members, or put an empty {CONFIG_FILE} here", outer.display())));
        }
        let chosen = options.binary.clone().or(config.binary);
        let is_installed = |flavor: &Flavor| Tool::locate(flavor.program(), &env, &session.dir).is_some();
        let default = sign.or_else(|| Flavor::ALL.into_iter().find(is_installed)).unwrap_or(Flavor::Tofu);
        let binary = chosen.clone().unwrap_or_else(|| default.program().into());
        Ok(Setting {
            dir: session.dir.clone(),
            env: Arc::new(env),
            variables: options.variables.clone(),
            flavor: Flavor::guess(&binary),
            binary,
            follows_lock_files: chosen.is_none(),
        })
    }

    /// Starts no binary. Where nobody chose one, most of the lock files do.
    pub fn read(mut setting: Setting, session: &Session) -> Result<Self, Failure> {
        let estate = load(&setting, session)?;
        let votes =
            |flavor| estate.members.iter().filter(|member| member.dependency_lock.flavor() == Some(flavor)).count();
        match Flavor::ALL.into_iter().find(|other| setting.follows_lock_files && votes(*other) > votes(setting.flavor))
        {
            None => Ok(Self { setting, estate }),
            Some(other) => {
                (setting.flavor, setting.binary) = (other, other.program().into());
                Ok(Self { estate: load(&setting, session)?, setting })
            }
        }
    }

    /// Asks the binary what it is while the files are read.
    pub async fn with_tool(setting: Setting, session: &Session) -> Result<(Self, Tool), Failure> {
        let ask = |setting: &Setting| {
            let setting = setting.clone();
            tokio::spawn(async move { Tool::find(&setting.binary, &setting.env, &setting.dir).await })
        };
        let (guess, mut asked) = (setting.binary.clone(), ask(&setting));
        let mut setup = Self::read(setting, session)?;
        if setup.setting.binary != guess {
            asked = ask(&setup.setting);
        }
        let tool = asked.await.map_err(Into::into).flatten().map_err(|error| {
            let failure = match setup.setting.follows_lock_files && setup.setting.flavor == Flavor::Tofu {
                true => session.failure(format!("no usable tofu or terraform is on PATH: {error:#}")),
                false => session.failure(error),
            };
            failure.hint("install OpenTofu or Terraform, or name one with --binary")
        })?;
        if tool.flavor != setup.setting.flavor {
            setup.setting.flavor = tool.flavor;
            setup.estate = load(&setup.setting, session)?;
        }
        Ok((setup, tool))
    }
}

pub fn load(setting: &Setting, session: &Session) -> Result<Estate, Failure> {
    Config::load(&setting.dir)
        .and_then(|config| Estate::load(setting, &config))
        .map_err(|problem| session.refusal(&problem))
}

pub fn select(estate: &Estate, options: &Options, session: &Session) -> Result<BTreeSet<MemberId>, Failure> {
    select_checked(estate, options).map_err(|problem| session.refusal(&problem))
}

fn select_checked(estate: &Estate, options: &Options) -> Result<BTreeSet<MemberId>, Problem> {
    let mut selected = estate.select(&options.selection, options.mode)?;
    // As with the stock binary, what is not targeted is left alone.
    if !options.targets.is_empty() {
        let targeted = options.targets.iter().map(|target| estate.id(&target.member)).collect::<Result<_, _>>()?;
        selected = &selected & &targeted;
    }
    let addressed = options.targets.iter().chain(&options.excludes).chain(&options.replaces).map(|given| &given.member);
    let with_variables = options.variables.iter().filter_map(|given| match given {
        Variable::Value { member, .. } | Variable::File { member, .. } => member.as_ref(),
        Variable::Piped { member, .. } => Some(member),
    });
    with_variables.into_iter().try_for_each(|name| estate.id(name).map(drop))?;
    for name in addressed {
        if !selected.contains(&estate.id(name)?) {
            return Err(Problem::new(format!("an address names {name}, which is not selected")).hint("select it too"));
        }
    }
    for given in &options.variables {
        let roots = || estate.members.iter().map(|member| member.tree.root());
        if let Variable::Value { member: None, name, .. } = given
            && roots().all(|root| variable(root, name).is_none() && root.problems.is_empty())
        {
            return Err(Problem::unknown(
                "variable",
                name,
                roots().flat_map(|root| root.declared("variable")).map(|known| known.label(0)),
            ));
        }
    }
    if !options.passthrough.is_empty() && passthrough_member(estate, options).is_none() {
        return Err(Problem::new("arguments after `--` need exactly one member, by name"));
    }
    Ok(selected)
}

pub fn passthrough_member(estate: &Estate, options: &Options) -> Option<MemberId> {
    let [pattern] = options.selection.patterns.as_slice() else { return None };
    let [only] = estate.matching(pattern).ok()?[..] else { return None };
    (!options.passthrough.is_empty()).then_some(only)
}

/// The first thing wrong with these members' files.
pub fn check(estate: &Estate, members: &BTreeSet<MemberId>, session: &Session) -> Result<(), Failure> {
    let broken = members.iter().find_map(|id| Some((&estate[*id].name, estate[*id].problems.first()?)));
    broken.map_or(Ok(()), |(name, problem)| Err(session.refusal(problem).of(name)))
}
