//! The latest lines of an apply, in bounded memory. Diagnostics are also kept in full elsewhere.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use jiff::Timestamp;

use crate::{
    plan::Diagnostic,
    run::{Progress, Step},
};

const BYTES_PER_LINE: usize = 2_000;

pub struct LogLine {
    pub at: Timestamp,
    pub member: usize,
    pub said: Said,
}

pub enum Said {
    Step { address: String, step: Step, progress: Progress, since: Option<Timestamp> },
    Output { origin: String, line: String },
    Diagnostic(Box<Diagnostic>),
}

impl Said {
    pub(super) fn output(origin: String, mut line: String) -> Self {
        if line.len() > BYTES_PER_LINE {
            line = format!("{}…", &line[..line.floor_char_boundary(BYTES_PER_LINE)]);
        }
        Self::Output { origin, line }
    }
}

/// Lines keep their number when older ones are dropped.
pub struct Log {
    lines: VecDeque<Arc<LogLine>>,
    dropped: usize,
    capacity: usize,
}

impl Log {
    pub(super) fn new(capacity: usize) -> Self {
        Self { lines: VecDeque::new(), dropped: 0, capacity }
    }

    pub(super) fn push(&mut self, line: Arc<LogLine>) {
        if self.lines.len() == self.capacity {
            self.lines.pop_front();
            self.dropped += 1;
        }
        self.lines.push_back(line);
    }

    pub fn numbers(&self) -> Range<usize> {
        self.dropped..self.dropped + self.lines.len()
    }

    pub fn get(&self, number: usize) -> Option<&LogLine> {
        self.lines.get(number.checked_sub(self.dropped)?).map(Arc::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_lines_go_and_numbers_stay() {
        let mut log = Log::new(3);
        for member in 0..10 {
            let said = Said::output(String::new(), "é".repeat(BYTES_PER_LINE));
            log.push(Arc::new(LogLine { at: Timestamp::UNIX_EPOCH, member, said }));
        }
        assert_eq!(log.numbers(), 7..10);
        assert!(log.get(6).is_none());
        let line = log.get(8).unwrap();
        assert_eq!(line.member, 8);
        assert!(matches!(&line.said, Said::Output { line, .. } if line.len() < BYTES_PER_LINE + 4));
    }
}
