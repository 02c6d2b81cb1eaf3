//! The log file, in the estate's `.tfcompose/`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use tracing_appender::{
    non_blocking::{NonBlockingBuilder, WorkerGuard},
    rolling::{RollingFileAppender, Rotation},
};

use crate::run;

const DAYS_KEPT: usize = 14;

/// Logs until the guard is dropped. A log that cannot be written stops no run.
pub fn start(estate: &Path) -> WorkerGuard {
    let file = LazyFile { estate: estate.to_owned(), held: Vec::new(), appender: None };
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(file);
    let _ = tracing_subscriber::fmt().with_writer(writer).with_target(false).log_internal_errors(false).try_init();
    guard
}

pub fn record(report: &run::Report) {
    let failure = report.failure.as_ref().map(ToString::to_string);
    tracing::info!(run = report.run, outcome = ?report.outcome, failure, "ended");
}

/// Holds lines back until a run has made `.tfcompose/`, so that a command in the wrong directory
/// leaves nothing there.
struct LazyFile {
    estate: PathBuf,
    held: Vec<u8>,
    appender: Option<RollingFileAppender>,
}

impl Write for LazyFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.held.extend(line);
        let appender = match self.appender.take() {
            Some(appender) => appender,
            None if !run::has_home(&self.estate) => return Ok(line.len()),
            None => RollingFileAppender::builder()
                .rotation(Rotation::DAILY)
                .filename_prefix("tfcompose")
                .filename_suffix("log")
                .max_log_files(DAYS_KEPT)
                .build(run::log_dir(&self.estate)?)
                .map_err(io::Error::other)?,
        };
        self.appender.insert(appender).write_all(&std::mem::take(&mut self.held))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.appender.as_mut().map_or(Ok(()), Write::flush)
    }
}
