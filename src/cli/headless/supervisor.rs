//! Holds a headless run's command channel on a task of its own, so that signals reach the run even
//! while printing is blocked.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinError,
};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::exit::Exit,
    run::{self, Command, Event, Options, Purpose, Report},
    signals::{Heard, Signals},
};

/// How long a finished run's last lines may take to print once someone wants the process gone.
const GRACE: Duration = Duration::from_secs(10);

/// Dropping it is a hang-up.
pub struct Line {
    pub commands: mpsc::UnboundedSender<Command>,
    pub events: mpsc::Receiver<Event>,
    /// Cancelled by SIGHUP.
    pub hung_up: CancellationToken,
}

pub type Settled = oneshot::Receiver<Result<Arc<Report>, JoinError>>;

pub fn start(options: Options, purpose: Purpose) -> io::Result<(Line, Settled)> {
    // Listening comes first: from here on, no signal may end the process.
    let mut signals = Signals::listen_minding_nohup()?;
    let run::Handle { commands: engine, events, mut task } = run::start(options, purpose);
    let (commands, mut relayed) = mpsc::unbounded_channel();
    let (settle, settled) = oneshot::channel();
    let hung_up = CancellationToken::new();
    let line = Line { commands, events, hung_up: hung_up.clone() };
    tokio::spawn(async move {
        let mut is_attended = true;
        let mut stopping = false;
        let report = loop {
            let command = tokio::select! {
                report = &mut task => break report,
                command = relayed.recv(), if is_attended => command,
                heard = signals.next() => match heard {
                    Heard::Interrupt | Heard::Terminate => {
                        stopping = true;
                        Some(Command::Interrupt)
                    }
                    Heard::HangUp => {
                        hung_up.cancel();
                        None
                    }
                },
            };
            is_attended &= command.is_some();
            let _ = engine.send(command.unwrap_or(Command::HangUp));
        };
        let exit = report.as_ref().map_or(Exit::Failed, |report| report.outcome.into());
        let _ = settle.send(report);
        if !stopping {
            signals.next().await;
        }
        tokio::time::sleep(GRACE).await;
        std::process::exit(if exit == Exit::Done { Exit::Interrupted } else { exit } as i32);
    });
    Ok((line, settled))
}
