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
    let file = LazyFile { estate: estate.to_owned(), appender: None };
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(8192).finish(file);
    let _ = tracing_subscriber::fmt().with_writer(writer).with_target(false).log_internal_errors(false).try_init();
    guard
}

/// Opened by the first line, so that a command run in the wrong directory leaves nothing there.
struct LazyFile {
    estate: PathBuf,
    appender: Option<RollingFileAppender>,
}

impl Write for LazyFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let appender = match self.appender.take() {
            Some(appender) => appender,
            None => RollingFileAppender::builder()
                .rotation(Rotation::DAILY)
                .filename_prefix("tfcompose")
                .filename_suffix("log")
                .max_log_files(DAYS_KEPT)
                .build(run::log_dir(&self.estate)?)
                .map_err(io::Error::other)?,
        };
        self.appender.insert(appender).write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.appender.as_mut().map_or(Ok(()), Write::flush)
    }
}
