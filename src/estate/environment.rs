//! What the `TF_*` variables of an environment mean for one member.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Problem, Variable};
use crate::tool::Env;

/// Flags that change only how the stock binary talks, or that restate what we do anyway.
const HARMLESS: [&str; 11] = [
    "no-color",
    "input",
    "compact-warnings",
    "concise",
    "consolidate-warnings",
    "consolidate-errors",
    "auto-approve",
    "detailed-exitcode",
    "reconfigure",
    "lockfile",
    "json",
];

/// The arguments that `TF_CLI_ARGS*` would give the stock binary.
#[derive(Clone, Debug, Default)]
pub struct InjectedArguments {
    pub variables: Vec<Variable>,
    /// Files and `name=value` pairs.
    pub backend_config: Vec<String>,
    pub parallelism: Option<usize>,
    pub lock_timeout: Duration,
}

impl InjectedArguments {
    pub fn read(env: &Env, dir: &Path) -> Result<Self, Problem> {
        let mut arguments = Self::default();
        for name in ["TF_CLI_ARGS_init", "TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply", "TF_CLI_ARGS"] {
            let refuse = |what: String| {
                Problem::new(format!("{name} {what}"))
                    .hint("take it out of the environment, and use tfcompose's own option")
            };
            let words = shell_words::split(env.get(name).map_or("", String::as_str));
            let mut words = words.map_err(|error| refuse(format!("cannot be read: {error}")))?.into_iter();
            while let Some(word) = words.next() {
                let word = word.trim_start_matches('-');
                let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
                if !HARMLESS.contains(&flag) {
                    let value = attached.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
                    let unsupported =
                        || refuse(format!("holds `-{flag}`, which cannot be passed on to a composed run"));
                    arguments.add(flag, value, dir).ok_or_else(unsupported)?;
                }
            }
        }
        Ok(arguments)
    }

    fn add(&mut self, flag: &str, value: String, dir: &Path) -> Option<()> {
        match flag {
            "var" => {
                let (name, text) = value.split_once('=')?;
                self.variables.push(Variable::Value { member: None, name: name.into(), text: text.into() });
            }
            "var-file" => self.variables.push(Variable::File { member: None, path: dir.join(value) }),
            "backend-config" => self.backend_config.push(value),
            "parallelism" => self.parallelism = Some(value.parse().ok()?),
            "lock-timeout" => self.lock_timeout = value.parse::<jiff::SignedDuration>().ok()?.try_into().ok()?,
            "lock" | "refresh" if value == "true" => {}
            _ => return None,
        }
        Some(())
    }
}

pub fn non_empty<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

/// The workspace that the stock binary would use in a directory with this data directory.
pub fn selected_workspace(env: &Env, data_dir: Option<&Path>) -> String {
    let saved = || fs::read_to_string(data_dir?.join("environment")).ok().filter(|name| !name.trim().is_empty());
    non_empty(env, "TF_WORKSPACE").map(str::to_owned).or_else(saved).map_or("default".into(), |name| name.trim().into())
}

/// Why nothing in this environment can be composed.
pub fn obstacle(env: &Env) -> Option<&'static str> {
    if non_empty(env, "TF_ENCRYPTION").is_some() {
        return Some("TF_ENCRYPTION encrypts its state");
    }
    if non_empty(env, "TF_REATTACH_PROVIDERS").is_some() {
        return Some("TF_REATTACH_PROVIDERS supplies its providers");
    }
    let overrides = |text: String| text.lines().any(|line| line.trim_start().starts_with("dev_overrides"));
    let overridden = cli_configurations(env).iter().any(|path| fs::read_to_string(path).is_ok_and(overrides));
    overridden.then_some("the CLI configuration has dev_overrides")
}

/// Every file that either binary may take its CLI configuration from.
fn cli_configurations(env: &Env) -> Vec<PathBuf> {
    if let Some(path) = non_empty(env, "TF_CLI_CONFIG_FILE").or(non_empty(env, "TERRAFORM_CONFIG")) {
        return vec![path.into()];
    }
    let home = Path::new(non_empty(env, "HOME").unwrap_or_default());
    let tofu = non_empty(env, "XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("opentofu");
    let files = [home.join(".tofurc"), home.join(".terraformrc"), tofu.join("tofurc")];
    let entries = [home.join(".terraform.d"), tofu].into_iter().flat_map(fs::read_dir).flatten().flatten();
    let fragments = entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "tfrc"));
    files.into_iter().chain(fragments).collect()
}
