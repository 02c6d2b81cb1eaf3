//! When to answer an apply's checkpoints: one when a finished member is unsaved, and all when nothing else is left.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::{run::Step, tool::Phase};

/// The binaries send no snapshot within 20 seconds of the last, or of the first operation's end.
const INTERVAL: Duration = Duration::from_secs(21);

/// With nothing in flight for this long, the binary is taken to be waiting for us. Some failures send no event.
const IDLE: Duration = Duration::from_secs(5);
const IDLE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// A read or an action that fails may report no end.
const READING: Duration = Duration::from_secs(30);

/// In case the end of an operation was never reported.
const SILENCE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Pacing {
    answered: usize,
    /// Planned operations that have not succeeded yet.
    left: usize,
    /// By address, since OpenTofu reports one end for operations that overlap at one.
    changing: HashSet<String>,
    reading: HashSet<String>,
    /// What providers may need on top of `IDLE`.
    startup: Duration,
    has_failed: bool,
    has_unsaved_member: bool,
    last_event: Option<Instant>,
    interval_start: Option<Instant>,
}

impl Pacing {
    pub fn new(operations: usize, heavy_processes: usize) -> Self {
        Self { left: operations, startup: Duration::from_secs(2 * heavy_processes as u64), ..Self::default() }
    }

    /// The binary has reached a checkpoint.
    pub fn waiting(&mut self, now: Instant) {
        self.last_event = Some(now);
    }

    pub fn operation(&mut self, address: &str, step: Step, phase: Phase, now: Instant) {
        self.last_event = Some(now);
        let is_change = !matches!(step, Step::Read | Step::Invoke);
        let in_flight = if is_change { &mut self.changing } else { &mut self.reading };
        if phase == Phase::Start {
            in_flight.insert(address.into());
            return;
        }
        in_flight.remove(address);
        self.has_failed |= phase == Phase::Errored;
        if is_change {
            self.interval_start.get_or_insert(now);
            self.left = self.left.saturating_sub(usize::from(phase == Phase::Complete));
        }
    }

    pub fn member_finished(&mut self) {
        self.has_unsaved_member = true;
    }

    pub fn snapshot(&mut self, now: Instant) {
        (self.has_unsaved_member, self.interval_start) = (false, Some(now));
    }

    pub fn give_up(&mut self) {
        self.answered = usize::MAX;
    }

    /// How many checkpoints should have been answered by now.
    pub fn due(&mut self, now: Instant) -> usize {
        let patience = match () {
            () if !self.changing.is_empty() => SILENCE,
            () if !self.reading.is_empty() => READING,
            () if self.has_failed => IDLE_AFTER_FAILURE,
            () => IDLE + self.startup,
        };
        if self.left == 0 || self.last_event.is_some_and(|last| now - last >= patience) {
            self.give_up();
        } else if self.has_unsaved_member && self.interval_start.is_some_and(|start| now - start >= INTERVAL) {
            (self.answered, self.interval_start) = (self.answered.saturating_add(1), Some(now));
        }
        self.answered
    }
}

#[cfg(test)]
mod tests {
    use Phase::{Complete, Errored, Start};
    use Step::{Create, Delete, Read};

    use super::*;

    #[test]
    fn a_finished_member_gets_one_checkpoint_and_the_end_gets_the_rest() {
        let (start, mut pacing) = (Instant::now(), Pacing::new(2, 0));
        let at = |seconds| start + Duration::from_secs(seconds);
        for (address, phase) in [("quick", Start), ("slow", Start), ("quick", Complete)] {
            pacing.operation(address, Create, phase, at(0));
        }
        pacing.member_finished();
        assert_eq!([20, 21, 22].map(|second| pacing.due(at(second))), [0, 1, 1]);
        pacing.snapshot(at(22));
        assert_eq!(pacing.due(at(600)), 1);
        pacing.operation("slow", Create, Complete, at(601));
        assert_eq!(pacing.due(at(601)), usize::MAX);
    }

    #[test]
    fn an_apply_that_cannot_go_on_is_never_held_for_good() {
        let cases = [
            (&[][..], IDLE),
            (&[(Create, Start), (Create, Errored)], IDLE_AFTER_FAILURE),
            (&[(Delete, Start), (Delete, Start), (Delete, Complete)], IDLE),
            (&[(Read, Start)], READING),
            (&[(Create, Start)], SILENCE),
        ];
        for (events, wait) in cases {
            let (start, mut pacing) = (Instant::now(), Pacing::new(2, 0));
            pacing.waiting(start);
            events.iter().for_each(|(step, phase)| pacing.operation("one", *step, *phase, start));
            assert_eq!([wait / 2, wait].map(|passed| pacing.due(start + passed)), [0, usize::MAX]);
        }
    }
}
