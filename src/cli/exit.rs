//! The one place that prints an error and picks the exit status.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{
    console::Console,
    render::style::{BOLD, RED, paint},
};
use crate::{
    plan::text::disarm,
    run::{Failure, Outcome, Report, Stage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    ChangesRemain = 2,
    Unwritten = 3,
    Interrupted = 130,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Declined | Outcome::Failed => Self::Failed,
            Outcome::ChangesRemain => Self::ChangesRemain,
            Outcome::Unwritten => Self::Unwritten,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

/// How a command ends.
pub type Ended = Result<Exit, Error>;

#[derive(Debug)]
pub struct Error {
    exit: Exit,
    message: String,
    hint: Option<String>,
    failure: Option<Box<Failure>>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, message: message.into(), hint: None, failure: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Leaves out a closing explanation that is on the screen already.
    pub fn without_repeating(mut self, printed: &[String]) -> Self {
        if let Some((first_line, rest)) = self.message.split_once('\n')
            && printed.iter().any(|text| text == rest)
        {
            self.message.truncate(first_line.len());
        }
        self
    }

    /// What a command that was asked for JSON prints in place of its document.
    pub fn json(&self) -> Value {
        let failure = self.failure.as_deref();
        json!({
            "error": failure.map_or(&self.message, |failure| &failure.message),
            "stage": failure.map_or(Stage::Discover, |failure| failure.stage),
            "member": failure.and_then(|failure| failure.member.as_ref()),
            "hint": self.hint,
        })
    }

    pub fn text(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!("{} {}\n", paint(BOLD, "hint:"), disarm(hint)));
        format!("{} {}\n{}", paint(RED.bold(), "error:"), disarm(self.message.trim_end()), hint.unwrap_or_default())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self { hint: failure.hint.clone(), failure: Some(Box::new(failure.clone())), ..Self::new(failure.to_string()) }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<Failure>() {
            Some(failure) => Self { message: format!("{error:#}"), ..failure.clone().into() },
            None => Self::new(format!("{error:#}")),
        }
    }
}

/// How the command that made this run ends.
pub fn of_run(report: &Report) -> Ended {
    let exit = report.outcome.into();
    match &report.failure {
        Some(failure) => {
            Err(Error { exit: if exit == Exit::Done { Exit::Failed } else { exit }, ..failure.clone().into() })
        }
        None => Ok(exit),
    }
}

pub fn conclude(console: &Console, ended: Ended) -> ExitCode {
    let ended = match (ended, console.out.fault()) {
        (Ok(Exit::Done | Exit::ChangesRemain), Some(fault)) => {
            Err(Error::new(format!("cannot write to standard output: {fault}")))
        }
        (ended, _) => ended,
    };
    let exit = ended.unwrap_or_else(|error| {
        console.err.print(&error.text());
        error.exit
    });
    ExitCode::from(exit as u8)
}
