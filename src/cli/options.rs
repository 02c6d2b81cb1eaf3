//! The options that several commands share, and what they ask of a run.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, ValueHint};
use jiff::SignedDuration;

use super::args::Global;
use crate::{
    plan::Mode,
    run::{MemberAddress, Options, Selection, Together, Variable},
};

// Doc comments on these structs would replace the help of the commands that flatten them.

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Choice {
    /// Members by name or glob, along with what they read [default: all]
    #[arg(value_name = "MEMBER")]
    pub members: Vec<String>,
    /// Leave out what the named members read
    #[arg(long)]
    only: bool,
    /// Select the members whose files or local modules differ from this commit, and their readers
    #[arg(long, value_name = "GIT_REF")]
    changed: Option<String>,
    #[command(flatten)]
    variables: Variables,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    planning: Planning,
    #[command(flatten)]
    ending: Ending,
}

#[derive(Args)]
#[command(next_help_heading = "Planning")]
struct Planning {
    /// Destroy the selected members, readers first
    #[arg(long, conflicts_with_all = ["refresh_only", "replace"])]
    destroy: bool,
    /// Only record in the states what changed outside the configuration
    #[arg(long, conflicts_with_all = ["no_refresh", "replace"])]
    refresh_only: bool,
    /// Trust the states instead of asking the providers
    #[arg(long)]
    no_refresh: bool,
    /// Plan only this resource or module, and what it depends on
    #[arg(long, value_name = "MEMBER:ADDRESS", value_parser = member_address, conflicts_with = "exclude")]
    target: Vec<MemberAddress>,
    /// Leave out this resource or module, and what depends on it (OpenTofu only)
    #[arg(long, value_name = "MEMBER:ADDRESS", value_parser = member_address)]
    exclude: Vec<MemberAddress>,
    /// Replace this resource instance
    #[arg(long, value_name = "MEMBER:ADDRESS", value_parser = member_address)]
    replace: Vec<MemberAddress>,
    /// Let readers that delete or replace something share a round with their upstreams
    #[arg(long)]
    together: bool,
    /// Arguments for the plan of the one named member, which then runs alone
    #[arg(last = true, value_name = "ARG")]
    passthrough: Vec<String>,
    /// How many operations may run at once [default: grows with the members]
    #[arg(long, value_name = "N")]
    parallelism: Option<NonZeroUsize>,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Ending {
    /// How long to wait for a lock, such as 30s or 5m
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0s")]
    lock_timeout: Duration,
    /// How long to retry a failed write before the state is kept for `recover`
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "4m")]
    write_timeout: Duration,
    /// Write how the run ended to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Global {
    pub fn options(&self) -> anyhow::Result<Options> {
        let dir = self.dir.as_deref().unwrap_or(Path::new("."));
        let estate = dir.canonicalize().with_context(|| format!("cannot open {}", dir.display()))?;
        ensure!(estate.is_dir(), "{} is not a directory", dir.display());
        Ok(Options { binary: self.binary()?, ..Options::new(estate) })
    }

    /// A bare name is looked up on PATH.
    pub fn binary(&self) -> anyhow::Result<Option<String>> {
        Ok(match &self.binary {
            Some(path) if path.contains('/') => Some(absolute(Path::new(path))?.to_string_lossy().into_owned()),
            name => name.clone(),
        })
    }
}

impl Choice {
    pub fn options(self, global: &Global) -> anyhow::Result<Options> {
        // Shells complete a directory's name with a slash.
        let tidy = |name: &String| match name.trim_prefix("./").trim_end_matches('/') {
            "" if !name.is_empty() => ".".to_owned(),
            name => name.to_owned(),
        };
        let selection = Selection {
            patterns: self.members.iter().map(tidy).collect(),
            only: self.only,
            changed_since: self.changed,
            ..Selection::default()
        };
        Ok(Options { selection, variables: self.variables.0, ..global.options()? })
    }
}

impl Run {
    pub fn options(self, global: &Global) -> anyhow::Result<Options> {
        let Self { choice, planning, ending } = self;
        ensure!(
            planning.passthrough.is_empty() || choice.members.len() == 1,
            "arguments after `--` go to the plan of one member: name exactly one"
        );
        let is_destroy = |argument: &String| matches!(argument.split('=').next(), Some("-destroy" | "--destroy"));
        ensure!(
            !planning.passthrough.iter().any(is_destroy),
            "a destroy after `--` would not check who reads the member: put `--destroy` before `--`"
        );
        ending.apply_to(Options {
            mode: match (planning.destroy, planning.refresh_only) {
                (true, _) => Mode::Destroy,
                (_, true) => Mode::RefreshOnly,
                _ => Mode::Normal,
            },
            refresh: !planning.no_refresh,
            targets: planning.target,
            excludes: planning.exclude,
            replaces: planning.replace,
            together: if planning.together { Together::All } else { Together::default() },
            passthrough: planning.passthrough,
            parallelism: planning.parallelism.map(NonZeroUsize::get),
            ..choice.options(global)?
        })
    }

    /// Refuses what a saved plan has already decided, which would otherwise be ignored.
    pub fn options_for_saved_plan(self, global: &Global) -> anyhow::Result<Options> {
        let Self { choice, planning, .. } = &self;
        let given = [
            ("naming members", !choice.members.is_empty()),
            ("--only", choice.only),
            ("--changed", choice.changed.is_some()),
            ("--destroy", planning.destroy),
            ("--refresh-only", planning.refresh_only),
            ("--no-refresh", planning.no_refresh),
            ("--target", !planning.target.is_empty()),
            ("--exclude", !planning.exclude.is_empty()),
            ("--replace", !planning.replace.is_empty()),
            ("--together", planning.together),
            ("an argument after `--`", !planning.passthrough.is_empty()),
        ];
        match given.into_iter().find(|&(_, given)| given) {
            Some((option, _)) => anyhow::bail!("{option} cannot change a saved plan: give it to `tfcompose plan`"),
            None => self.options(global),
        }
    }
}

impl Ending {
    pub fn apply_to(self, options: Options) -> anyhow::Result<Options> {
        let report = self.report.as_deref().map(file_to_write).transpose()?;
        Ok(Options { lock_timeout: self.lock_timeout, write_timeout: self.write_timeout, report, ..options })
    }
}

/// Paths on the command line start from the user's directory, whatever `-C` says.
pub fn absolute(path: &Path) -> anyhow::Result<PathBuf> {
    std::path::absolute(path).with_context(|| format!("cannot resolve the path {path:?}"))
}

/// A mistyped path should stop the run before it starts, not when it is over.
pub fn file_to_write(path: &Path) -> anyhow::Result<PathBuf> {
    let file = absolute(path)?;
    ensure!(!file.is_dir(), "cannot write {}: it is a directory", path.display());
    ensure!(file.parent().is_some_and(Path::is_dir), "cannot write {}: its directory does not exist", path.display());
    Ok(file)
}

/// `--var` and `--var-file` in the order given, which decides their precedence.
pub struct Variables(pub Vec<Variable>);

impl Args for Variables {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name: &'static str| Arg::new(name).long(name).action(ArgAction::Append).help_heading("Variables");
        command
            .arg(
                option("var")
                    .value_name("[MEMBER:]NAME=VALUE")
                    .value_parser(variable_value)
                    .help("Set a variable of one member, or of each that declares it"),
            )
            .arg(
                option("var-file")
                    .value_name("[MEMBER:]FILE")
                    .value_parser(variable_file)
                    .value_hint(ValueHint::FilePath)
                    .help("Read variables from a file, for one member or for all"),
            )
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Variables {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| {
            matches.indices_of(name).into_iter().flatten().zip(matches.get_many::<Variable>(name).into_iter().flatten())
        };
        let mut variables: Vec<_> = given("var").chain(given("var-file")).collect();
        variables.sort_by_key(|&(position, _)| position);
        Ok(Self(variables.into_iter().map(|(_, variable)| variable.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn variable_value(text: &str) -> Result<Variable, &'static str> {
    let (target, text) = text.split_once('=').ok_or("expected NAME=VALUE or MEMBER:NAME=VALUE")?;
    let (member, name) = target.rsplit_once(':').map_or((None, target), |(member, name)| (Some(member.into()), name));
    if name.is_empty() {
        return Err("the variable has no name");
    }
    Ok(Variable::Value { member, name: name.to_owned(), text: text.to_owned() })
}

fn variable_file(text: &str) -> Result<Variable, String> {
    let (member, file) = match text.split_once(':') {
        Some((member, file)) if !Path::new(text).exists() => (Some(member.into()), file),
        _ => (None, text),
    };
    let path = std::path::absolute(file).and_then(|path| path.metadata().map(|_| path));
    Ok(Variable::File { member, path: path.map_err(|error| error.to_string())? })
}

fn member_address(text: &str) -> Result<MemberAddress, &'static str> {
    // An instance key may hold a colon, and so may a member's name.
    let colon = text[..text.find("[\"").unwrap_or(text.len())].rfind(':');
    match colon.map(|at| (&text[..at], &text[at + 1..])) {
        Some((member, address)) if !member.is_empty() && !address.is_empty() => {
            Ok(MemberAddress { member: member.into(), address: address.to_owned() })
        }
        _ => Err("expected MEMBER:ADDRESS, such as network:aws_vpc.main"),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    // The cap keeps a deadline from overflowing the clock.
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let parsed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
    let duration = parsed.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.map(|duration| duration.min(LONGEST)).ok_or("expected a duration such as 30s, 5m or 1h30m")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::args::Cli;

    fn options(args: &[&str]) -> Options {
        let cli = Cli::try_parse_from(["tfcompose"].iter().chain(args)).unwrap();
        cli.dashboard.run.options(&cli.global).unwrap()
    }

    #[test]
    fn defaults_are_the_engine_s() {
        assert_eq!(options(&[]), Options::new(Path::new(".").canonicalize().unwrap()));
    }

    #[test]
    fn variables_keep_their_order_across_both_options() {
        let value = |member: Option<&str>, text: &str| Variable::Value {
            member: member.map(Into::into),
            name: "a".into(),
            text: text.into(),
        };
        let file = Variable::File { member: Some("app".into()), path: std::path::absolute("Cargo.toml").unwrap() };
        assert_eq!(
            options(&["--var", "a=x:y=z", "--var-file", "app:Cargo.toml", "--var", "eu:app:a="]).variables,
            [value(None, "x:y=z"), file, value(Some("eu:app"), "")]
        );
    }

    #[test]
    fn a_colon_in_an_instance_key_is_no_separator() {
        let target = &options(&["--target", r#"app:a.b["arn:aws"]"#]).targets[0];
        assert_eq!((&*target.member, target.address.as_str()), ("app", r#"a.b["arn:aws"]"#));
    }

    #[test]
    fn a_completed_directory_names_its_member() {
        assert_eq!(options(&["./envs/prod/", "./", "app"]).selection.patterns, ["envs/prod", ".", "app"]);
    }
}
