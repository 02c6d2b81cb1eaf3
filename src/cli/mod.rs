//! The command line: arguments, and the commands that need no dashboard.

mod args;
mod console;
mod dashboard;
mod exit;
mod graph;
mod habits;
mod headless;
mod init;
mod locks;
mod logging;
mod manual;
mod options;
mod render;
mod runs;

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, error::ErrorKind, parser::ValueSource};

use self::{
    args::{Cli, Command},
    console::Console,
    exit::{Ended, Error, Exit},
};
use crate::compose::{UNDERSTUDY_ARGUMENT, understudy};

pub fn main() -> ExitCode {
    let console = Console::new();
    let mut arguments = std::env::args_os().skip(1);
    if let Some((_, events)) = arguments.next().filter(|first| first == UNDERSTUDY_ARGUMENT).zip(arguments.next()) {
        let served = block_on(async { Ok(understudy(events.as_ref()).await.map(|()| Exit::Done)?) });
        return exit::conclude(&console, served);
    }
    let ended = match parse() {
        Ok(cli) => dispatch(cli, &console),
        Err(usage) => {
            let (stream, exit) =
                if usage.use_stderr() { (&console.err, Exit::Failed) } else { (&console.out, Exit::Done) };
            stream.print(&usage.render().ansi().to_string());
            Ok(exit)
        }
    };
    exit::conclude(&console, ended)
}

fn parse() -> Result<Cli, clap::Error> {
    let mut grammar = Cli::command();
    let matches = grammar.try_get_matches_from_mut(std::env::args_os()).map_err(|error| {
        let arguments = std::env::args_os().map(|argument| argument.to_string_lossy().into_owned());
        match habits::single_dashed(arguments).filter(|_| error.kind() == ErrorKind::UnknownArgument) {
            Some(name) => grammar.error(error.kind(), format!("'-{name}' takes two dashes here: '--{name}'")),
            None => error,
        }
    })?;
    // `tfcompose --destroy plan` would otherwise give the option to a dashboard that never opens.
    if let Some(command) = matches.subcommand_name() {
        let given = |arg: &&clap::Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        let misplaced = grammar.get_arguments().filter(|arg| !arg.is_global_set()).find(given);
        if let Some(misplaced) = misplaced {
            let message = format!("'{misplaced}' must come after '{command}'");
            return Err(grammar.error(ErrorKind::ArgumentConflict, message));
        }
    }
    Cli::from_arg_matches(&matches)
}

fn dispatch(Cli { global, dashboard, command }: Cli, console: &Console) -> Ended {
    let Some(command) = command else { return block_on(dashboard::open(dashboard, &global, console)) };
    let answers_in_json = match &command {
        Command::Graph(args) => args.json,
        Command::Plan(args) => args.json,
        Command::Locks(args) => args.json,
        Command::Runs(args) => args.json,
        _ => false,
    };
    let ended = match command {
        Command::Demo(args) => block_on(dashboard::demo(args, &global, console)),
        Command::Graph(args) => graph::print(args, &global, console),
        Command::Plan(args) => block_on(headless::plan(args, &global, console)),
        Command::Apply(args) => block_on(headless::apply(args, &global, console)),
        Command::Locks(args) => block_on(locks::list(args, &global, console)),
        Command::Unlock(args) => block_on(locks::unlock(args, &global, console)),
        Command::Recover(args) => block_on(headless::recover(args, &global, console)),
        Command::Runs(args) => runs::print(args, &global, console),
        Command::Init => init::write(&global, console),
        Command::Completions { shell } => manual::completions(shell, console),
        Command::Man { out } => manual::man(out, console),
    };
    if let Err(error) = &ended
        && answers_in_json
        && !console.out.was_used()
    {
        console.out.json(error.json());
    }
    ended
}

/// The command stays on this thread, where it may block on a pipe; what it spawns does not.
fn block_on(command: impl Future<Output = Ended>) -> Ended {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime").map_err(Error::from)?;
    let ended = runtime.block_on(command);
    runtime.shutdown_timeout(Duration::from_secs(1));
    ended
}
