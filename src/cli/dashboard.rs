//! Opens the dashboard, and leaves a plain summary when it closes.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::Context;
use futures::FutureExt;

use super::{
    args::{self, Global, Screen},
    console::Console,
    exit::{self, Ended, Error, Exit},
    habits, logging,
    options::absolute,
    render,
};
use crate::{
    demo,
    run::{self, Options, Outcome},
    signals::Signals,
    ui::{self, Runs, Settings},
};

pub async fn open(args: args::Dashboard, global: &Global, console: &Console) -> Ended {
    let saved = args.plan.as_deref().map(absolute).transpose()?;
    let options = if saved.is_some() { args.run.options_for_saved_plan(global) } else { args.run.options(global) }?;
    refuse_mistaken_command(&options)?;
    require_terminal(console)?;
    show(options, &args.screen, saved, console).await
}

/// Any word but a command opens the dashboard on the member of that name.
fn refuse_mistaken_command(options: &Options) -> Result<(), Error> {
    let Some(word) = options.selection.patterns.first() else { return Ok(()) };
    let is_member = || options.dir.join(word).is_dir() || run::survey(options).is_ok();
    match habits::command_hint(word).filter(|_| !is_member()) {
        Some(hint) => Err(Error::new(format!("`{word}` is neither a command nor a member")).hint(hint)),
        None => Ok(()),
    }
}

pub async fn demo(args: args::Demo, global: &Global, console: &Console) -> Ended {
    require_terminal(console)?;
    console.err.line("Setting up the demo estate...");
    // Listening keeps a signal from ending the process before the scratch directory is removed.
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let demo = demo::prepare(global.binary()?, args.s3_endpoint).await;
    if signals.next().now_or_never().is_some() {
        return Ok(Exit::Interrupted);
    }
    let demo = demo?;
    show(demo.options(), &args.screen, None, console).await
}

fn require_terminal(console: &Console) -> Result<(), Error> {
    if std::io::stdin().is_terminal() && console.out.is_terminal() {
        return Ok(());
    }
    Err(Error::new("the dashboard needs a terminal")
        .hint("use `tfcompose plan` and `tfcompose apply` here; `tfcompose --help` lists every command"))
}

async fn show(options: Options, screen: &Screen, saved: Option<PathBuf>, console: &Console) -> Ended {
    let _log = logging::start(&options.dir);
    let estate = options.dir.clone();
    let Runs { earlier, last: report } =
        ui::run(options, Settings { read_only: screen.read_only, saved, mouse: !screen.no_mouse }).await?;
    logging::record(&report);
    for applied in &earlier {
        console.err.print(&format!("Run {}:\n{}\n", applied.run, render::summary(applied, &estate)));
    }
    let summary = render::summary(&report, &estate);
    if !earlier.is_empty() && !summary.is_empty() {
        console.err.line("The last run:");
    }
    console.err.print(&summary);
    // Looking at a plan and leaving is what the dashboard is for.
    if report.outcome == Outcome::Declined && report.failure.is_none() { Ok(Exit::Done) } else { exit::of_run(&report) }
}
