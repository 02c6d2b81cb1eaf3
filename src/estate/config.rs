//! `tfcompose.toml`.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use toml::Spanned;

use super::Problem;
use crate::hcl::{File, Origin};

pub const CONFIG_FILE: &str = "tfcompose.toml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub binary: Option<String>,
    pub hooks: Hooks,
    /// Without the table, members are discovered.
    pub members: Option<BTreeMap<Spanned<String>, MemberConfig>>,
    #[serde(skip)]
    source: Option<(Arc<Path>, Vec<usize>)>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemberConfig {
    pub dir: Option<PathBuf>,
    pub binary: Option<String>,
    pub workspace: Option<String>,
    pub var_files: Vec<Spanned<PathBuf>>,
    pub vars: BTreeMap<Spanned<String>, toml::Value>,
    pub inputs: BTreeMap<Spanned<String>, String>,
    pub backend_config_files: Vec<Spanned<PathBuf>>,
    pub backend_config: BTreeMap<String, toml::Value>,
    pub env: BTreeMap<Spanned<String>, String>,
    pub after: Vec<Spanned<String>>,
    pub alone: bool,
    pub hooks: Hooks,
}

/// Shell commands.
pub type Hooks = BTreeMap<Moment, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    BeforeInit,
    BeforePlan,
    AfterPlan,
    BeforeApply,
    AfterApply,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BeforeInit => "before_init",
            Self::BeforePlan => "before_plan",
            Self::AfterPlan => "after_plan",
            Self::BeforeApply => "before_apply",
            Self::AfterApply => "after_apply",
        })
    }
}

impl Config {
    pub fn load(estate: &Path) -> Result<Self, Problem> {
        let path = estate.join(CONFIG_FILE);
        let bytes = match File::bytes(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.map_err(|error| Problem::unreadable(&path, error))?,
        };
        let text = String::from_utf8(bytes)
            .map_err(|_| Problem::unreadable(&path, "it is not UTF-8").hint("save it as UTF-8"))?;
        let source = Some((path.into(), text.match_indices('\n').map(|(offset, _)| offset).collect()));
        match toml::from_str::<Self>(&text) {
            Ok(config) => Ok(Self { source, ..config }),
            Err(error) => {
                let problem =
                    Problem::new(error.message()).hint("correct that line; docs/configuration.md lists the keys");
                Err(Self { source, ..Self::default() }.place(error.span().map_or(0, |span| span.start), problem))
            }
        }
    }

    /// Points a problem at the line of a key or value.
    pub fn blame<T>(&self, culprit: &Spanned<T>, problem: Problem) -> Problem {
        self.place(culprit.span().start, problem)
    }

    /// The estate further up that has members in this directory, unless the directory is an estate of its own.
    pub fn listing_from_above(dir: &Path) -> Option<&Path> {
        let outer = dir.ancestors().find(|outer| outer.join(CONFIG_FILE).exists()).filter(|outer| *outer != dir)?;
        let mut members = Self::load(outer).ok()?.members?.into_iter();
        let is_inside = |written: &Path| outer.join(written).canonicalize().is_ok_and(|own| own.starts_with(dir));
        members.any(|(name, own)| is_inside(own.dir.as_deref().unwrap_or(Path::new(name.get_ref())))).then_some(outer)
    }

    /// Points a problem that has no place yet at a member's table, if there is one.
    pub fn blame_member(&self, name: &str, problem: Problem) -> Problem {
        match self.members.as_ref().and_then(|members| members.get_key_value(name)) {
            Some((key, _)) if problem.origin.is_none() => self.blame(key, problem),
            _ => problem,
        }
    }

    fn place(&self, offset: usize, problem: Problem) -> Problem {
        let Some((path, line_ends)) = &self.source else { return problem };
        problem.at(Origin { path: path.clone(), line: line_ends.partition_point(|end| *end < offset) + 1 })
    }
}

pub fn to_json(value: &toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => table.iter().map(|(key, value)| (key.clone(), to_json(value))).collect(),
    }
}
