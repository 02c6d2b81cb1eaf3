//! The dashboard.
//!
//! `event_loop` feeds engine events and keys to a [`Dashboard`], draws it, and carries out its [`Effect`]s.
//! `model` is what the engine has said; `panes`, `detail` and `overlay` show it; `keys` is the key table.

mod dashboard;
mod detail;
mod editor;
mod event_loop;
mod keys;
mod model;
mod overlay;
mod panes;
mod signs;
mod terminal;
mod text;
mod theme;

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, bail};
pub use dashboard::{Dashboard, Effect};
use event_loop::EventLoop;
use futures::FutureExt;
use jiff::{Timestamp, tz::TimeZone};
pub use theme::Palette;

use crate::{
    run::{self, Command, Handle, Options, Outcome, Purpose, Report},
    signals::{Heard, Signals},
};

pub struct Settings {
    pub read_only: bool,
    pub saved: Option<PathBuf>,
    pub mouse: bool,
}

/// Each new plan begins another run.
pub struct Runs {
    /// Those before the last in which something was approved.
    pub earlier: Vec<Arc<Report>>,
    pub last: Arc<Report>,
}

/// Runs the dashboard until the operator quits, the terminal goes away or it panics, restores the
/// terminal, waits for the run to settle, and answers the reports. Handles signals itself.
pub async fn run(options: Options, settings: Settings) -> anyhow::Result<Runs> {
    let mut signals = Signals::listen().context("cannot listen for signals")?;
    let palette = Palette::from_environment();
    let dashboard = Dashboard::new(options.clone(), &settings, palette, TimeZone::system(), Timestamp::now());
    let purpose = Purpose::Review { read_only: settings.read_only, saved: settings.saved };
    let Handle { commands, events, mut task } = run::start(options, purpose);

    // The usual hook would print onto the dashboard's screen, which is about to vanish.
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    let mut earlier = Vec::new();
    let event_loop = EventLoop {
        dashboard,
        commands: &commands,
        events,
        signals: &mut signals,
        mouse: settings.mouse,
        applies: &mut earlier,
    };
    let ending = AssertUnwindSafe(event_loop.run()).catch_unwind().await;
    panic::set_hook(usual_hook);
    let _ = commands.send(Command::HangUp);

    let fault = match ending {
        Ok(result) => result.err().map(|error| format!("the terminal failed: {error}")),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Some(format!("the dashboard crashed: {}", message.unwrap_or("see the log")))
        }
    };
    if let Some(fault) = &fault {
        // There may be nobody to tell.
        let outlook = "An apply that was approved goes on, and ctrl-c stops it. Either way its states are written.";
        let _ = writeln!(io::stderr(), "{fault}\n{outlook}");
    }
    let ended = loop {
        tokio::select! {
            ended = &mut task => break ended,
            heard = signals.next() => {
                if heard != Heard::HangUp {
                    let _ = commands.send(Command::Interrupt);
                }
            }
        }
    };
    let report = ended.context("the run crashed; `tfcompose recover` finishes what it left")?;
    earlier.retain(|other| other.run != report.run);
    if fault.is_some() && report.outcome == Outcome::Declined && earlier.is_empty() {
        bail!("nothing was applied");
    }
    Ok(Runs { earlier, last: report })
}
