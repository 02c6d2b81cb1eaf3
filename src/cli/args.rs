//! The command line's grammar. Help, completions, the man page and docs/commands.md come from it.

use std::path::PathBuf;

use clap::{Arg, Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

use super::options::{Choice, Ending, Run, Variables};
use crate::plan::Digest;

const EXIT_STATUSES: &str = "\
Exit status:
  0    Done
  1    Failed or misused
  2    Changes remain: --detailed-exitcode, or a later round that was not approved
  3    A state is unwritten: run `tfcompose recover`
  130  Interrupted, with every state written";

/// Plan, review and apply many Terraform or OpenTofu roots as one.
///
/// Without a command, opens the dashboard.
#[derive(Parser)]
#[command(name = "tfcompose", version, after_long_help = EXIT_STATUSES, max_term_width = 110)]
#[command(override_usage = "tfcompose [OPTIONS] [MEMBER]... [-- <ARG>...]\n       tfcompose <COMMAND>")]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(flatten)]
    pub dashboard: Dashboard,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Args)]
pub struct Global {
    /// The estate [default: the current directory]
    #[arg(short = 'C', value_name = "DIR", global = true, value_hint = ValueHint::DirPath)]
    pub dir: Option<PathBuf>,
    /// The binary to run [default: the one that the estate belongs to, else tofu, else terraform]
    #[arg(long, value_name = "NAME|PATH", global = true, value_hint = ValueHint::CommandName)]
    pub binary: Option<String>,
}

#[derive(Args)]
pub struct Dashboard {
    /// Review a saved plan instead of planning
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    #[command(flatten)]
    pub screen: Screen,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Screen {
    /// Remove every key that changes something
    #[arg(long)]
    pub read_only: bool,
    /// Leave the mouse to the terminal
    #[arg(long)]
    pub no_mouse: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Open the dashboard on a built-in estate in a scratch directory
    Demo(Demo),
    /// List the members in order, what they read, and who runs alone and why
    Graph(Graph),
    /// Plan the members as one and print each one's share
    Plan(Plan),
    /// Plan, ask, apply and write each state back
    Apply(Apply),
    /// Show who holds each member's lock and since when, without planning
    Locks(Locks),
    /// Release a member's lock, after showing its holder
    Unlock(Unlock),
    /// Finish an interrupted run and write kept states
    Recover(Recover),
    /// List past runs, or show the report of one
    Runs(Runs),
    /// Write a tfcompose.toml from what discovery finds
    Init,
    /// Print a completion script
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Print the man page
    Man {
        /// Write it, and a page for each command, to this directory
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Demo {
    /// Keep the states in the bucket `demo` of this S3 server
    #[arg(long, value_name = "URL")]
    pub s3_endpoint: Option<String>,
    #[command(flatten)]
    pub screen: Screen,
}

#[derive(Args)]
pub struct Graph {
    /// Print JSON, with the groups of members that can run apart from each other
    #[arg(long, group = "format")]
    pub json: bool,
    /// Print a Graphviz graph
    #[arg(long, group = "format")]
    pub dot: bool,
    /// Print a Mermaid flowchart
    #[arg(long, group = "format")]
    pub mermaid: bool,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Plan {
    /// Print the digest and each member's changes as JSON
    #[arg(long, group = "format")]
    pub json: bool,
    /// Print a pull-request comment that fits GitHub's size limit
    #[arg(long, group = "format")]
    pub markdown: bool,
    /// Save the plan for `apply FILE` or `--plan FILE`; it holds secrets in clear
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write each member's standard plan JSON to this directory; it holds secrets in clear
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub plan_json: Option<PathBuf>,
    /// Exit with 2 if there are changes
    #[arg(long)]
    pub detailed_exitcode: bool,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
#[command(mut_args(also_a_saved_plan))]
pub struct Apply {
    /// Approve every round without asking
    #[arg(long)]
    pub auto_approve: bool,
    /// Approve one round, if it has the digest that `plan` printed
    #[arg(long, value_name = "DIGEST", value_parser = digest, conflicts_with = "auto_approve")]
    pub digest: Option<Digest>,
    /// Print one JSON event a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Locks {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub choice: Choice,
}

#[derive(Args)]
pub struct Unlock {
    /// The member's name
    pub member: String,
    /// Release without asking, if this is the id of the lock
    #[arg(long, value_name = "LOCK_ID")]
    pub id: Option<String>,
    #[command(flatten)]
    pub variables: Variables,
}

#[derive(Args)]
pub struct Recover {
    /// Give up this member's kept state, and keep the stored one
    #[arg(long, value_name = "MEMBER")]
    pub discard: Vec<String>,
    /// Print one JSON event a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub variables: Variables,
    #[command(flatten)]
    pub ending: Ending,
}

#[derive(Args)]
pub struct Runs {
    /// A run's id, or the start of it
    pub id: Option<String>,
    /// Print the reports as JSON
    #[arg(long)]
    pub json: bool,
}

fn also_a_saved_plan(arg: Arg) -> Arg {
    if arg.get_id() != "members" {
        return arg;
    }
    let help = "One saved plan, or members by name or glob, along with what they read [default: all]";
    arg.value_name("FILE|MEMBER").value_hint(ValueHint::FilePath).help(help)
}

fn digest(text: &str) -> Result<Digest, &'static str> {
    let whole = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    whole.then(|| Digest(text.to_ascii_lowercase())).ok_or("expected all 64 hexadecimal digits that `plan` printed")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
    }
}
