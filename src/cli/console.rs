//! Standard output for data and standard error for all else. A failed print never panics.

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    os::fd::BorrowedFd,
    time::Duration,
};

use anstream::{AutoStream, ColorChoice, adapter::strip_str};
use rustix::{io::Errno, termios};
use serde_json::Value;

use crate::plan::text::spell_out;

/// Writes block, so use it on the main thread only: the run lives on the runtime's workers.
pub struct Console {
    pub out: Stream,
    pub err: Stream,
}

pub struct Stream {
    fd: BorrowedFd<'static>,
    colour: bool,
    used: Cell<bool>,
    failed: Cell<Option<Errno>>,
}

impl Console {
    pub fn new() -> Self {
        let stream = |fd, choice| Stream {
            fd,
            colour: choice != ColorChoice::Never,
            used: Cell::new(false),
            failed: Cell::new(None),
        };
        Self {
            out: stream(rustix::stdio::stdout(), AutoStream::choice(&io::stdout())),
            err: stream(rustix::stdio::stderr(), AutoStream::choice(&io::stderr())),
        }
    }

    /// Whether someone can read a question and answer it.
    pub fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && self.err.is_terminal()
    }

    /// Whether one of the readers has gone away.
    pub fn is_lost(&self) -> bool {
        self.out.failed.get().or(self.err.failed.get()).is_some()
    }

    /// Asks for a line, discarding what was typed ahead. The answer is `None` at the end of input.
    pub fn ask(&self, question: &str) -> impl Future<Output = Option<String>> + use<> {
        let _ = termios::tcflush(io::stdin(), termios::QueueSelector::IFlush);
        self.err.print(question);
        let (sender, answer) = tokio::sync::oneshot::channel();
        // Not the runtime's thread: a read that is never answered must not hold up the exit.
        std::thread::spawn(move || sender.send(io::stdin().lines().next().and_then(Result::ok)));
        async { Some(answer.await.ok()??.trim().to_owned()) }
    }
}

/// Reading from the terminal would stop a background job, and its run with it.
pub fn in_foreground() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp())
}

impl Stream {
    pub fn is_terminal(&self) -> bool {
        self.fd.is_terminal()
    }

    pub fn was_used(&self) -> bool {
        self.used.get()
    }

    /// Why data was lost, unless its reader merely stopped reading.
    pub fn fault(&self) -> Option<io::Error> {
        self.failed.get().filter(|&error| error != Errno::PIPE && error != Errno::IO).map(Into::into)
    }

    /// Users' text must be disarmed already: escape sequences here are taken for our own colours.
    pub fn print(&self, text: &str) {
        if self.colour { self.write(text.as_bytes()) } else { self.write(strip_str(text).to_string().as_bytes()) }
    }

    pub fn line(&self, text: &str) {
        self.print(&format!("{text}\n"));
    }

    /// An indented document.
    pub fn json(&self, document: Value) {
        let text: String =
            format!("{:#}", versioned(document)).lines().map(|line| format!("{}\n", spell_out(line))).collect();
        self.write(text.as_bytes());
    }

    pub fn json_line(&self, document: Value) {
        self.write(format!("{}\n", spell_out(&versioned(document).to_string())).as_bytes());
    }

    pub fn write(&self, mut bytes: &[u8]) {
        self.used.set(true);
        while !bytes.is_empty() && self.failed.get().is_none() {
            match rustix::io::write(self.fd, bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::INTR) => {}
                // Some CI runners hand over a non-blocking pipe.
                Err(Errno::AGAIN) => std::thread::sleep(Duration::from_millis(10)),
                Err(error) => self.failed.set(Some(error)),
            }
        }
    }
}

fn versioned(mut document: Value) -> Value {
    if let Some(fields) = document.as_object_mut() {
        fields.entry("format").or_insert(1.into());
    }
    document
}
