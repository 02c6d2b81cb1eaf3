//! Opens the dashboard, and leaves a plain summary when it closes.

use std::{io::IsTerminal, path::PathBuf};

use futures::FutureExt;

use super::{
    args::{self, Global, Screen},
    console::Console,
    exit::{self, Ended, Error, Exit},
    logging,
    options::absolute,
    render,
};
use crate::{
    demo,
    run::{Options, Outcome},
    ui::{self, Settings},
};

pub async fn open(args: args::Dashboard, global: &Global, console: &Console) -> Ended {
    require_terminal(console)?;
    let saved = args.plan.as_deref().map(absolute).transpose()?;
    let options = if saved.is_some() { args.run.options_for_saved_plan(global) } else { args.run.options(global) }?;
    show(options, &args.screen, saved, console).await
}

pub async fn demo(args: args::Demo, global: &Global, console: &Console) -> Ended {
    require_terminal(console)?;
    console.err.line("Setting up the demo estate...");
    // Listening keeps Ctrl-C from ending the process before the scratch directory is removed.
    let mut interrupt = Box::pin(tokio::signal::ctrl_c());
    let _ = interrupt.as_mut().now_or_never();
    let demo = demo::prepare(global.binary()?, args.s3_endpoint).await;
    if interrupt.now_or_never().is_some() {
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
    let report = ui::run(options, Settings { read_only: screen.read_only, saved, mouse: !screen.no_mouse }).await?;
    logging::record(&report);
    console.err.print(&render::summary(&report, &estate));
    // Looking at a plan and leaving is what the dashboard is for.
    if report.outcome == Outcome::Declined && report.failure.is_none() { Ok(Exit::Done) } else { exit::of_run(&report) }
}
