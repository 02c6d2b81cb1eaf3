//! When to answer an apply's checkpoints: one when a finished member is unsaved, and all when nothing else is left.

use std::time::{Duration, Instant};

use crate::{run::Step, tool::Phase};

/// The binaries send no snapshot within 20 seconds of the last, or of the first operation's end.
const INTERVAL: Duration = Duration::from_secs(21);

/// With nothing in flight for this long, the binary is taken to be waiting for us. Some failures send no event.
const IDLE: Duration = Duration::from_secs(5);
const IDLE_AFTER_FAILURE: Duration = Duration::from_millis(200);

/// In case the end of an operation was never reported.
const SILENCE: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct Pacing {
    answered: usize,
    /// Planned operations that have not succeeded yet.
    left: usize,
    in_flight: usize,
    has_failed: bool,
    has_unsaved_member: bool,
    last_event: Option<Instant>,
    interval_start: Option<Instant>,
}

impl Pacing {
    pub fn new(operations: usize) -> Self {
        Self { left: operations, ..Self::default() }
    }

    pub fn operation(&mut self, step: Step, phase: Phase, now: Instant) {
        self.last_event = Some(now);
        // A read that fails reports no end.
        if matches!(step, Step::Read | Step::Invoke) {
            return;
        }
        if phase == Phase::Start {
            self.in_flight += 1;
            return;
        }
        self.in_flight = self.in_flight.saturating_sub(1);
        self.interval_start.get_or_insert(now);
        self.left = self.left.saturating_sub(usize::from(phase == Phase::Complete));
        self.has_failed |= phase == Phase::Errored;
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
            () if self.in_flight > 0 => SILENCE,
            () if self.has_failed => IDLE_AFTER_FAILURE,
            () => IDLE,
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
    use super::*;

    #[test]
    fn a_finished_member_gets_one_checkpoint_and_the_end_gets_the_rest() {
        let (start, mut pacing) = (Instant::now(), Pacing::new(2));
        let at = |seconds| start + Duration::from_secs(seconds);
        for phase in [Phase::Start, Phase::Start, Phase::Complete] {
            pacing.operation(Step::Create, phase, at(0));
        }
        pacing.member_finished();
        assert_eq!([20, 21, 22].map(|second| pacing.due(at(second))), [0, 1, 1]);
        pacing.snapshot(at(22));
        assert_eq!(pacing.due(at(600)), 1);
        pacing.operation(Step::Create, Phase::Complete, at(601));
        assert_eq!(pacing.due(at(601)), usize::MAX);
    }

    #[test]
    fn an_apply_that_cannot_go_on_is_never_held_for_good() {
        let cases =
            [(&[][..], IDLE), (&[Phase::Start, Phase::Errored], IDLE_AFTER_FAILURE), (&[Phase::Start], SILENCE)];
        for (phases, wait) in cases {
            let (start, mut pacing) = (Instant::now(), Pacing::new(2));
            pacing.operation(Step::Read, Phase::Start, start);
            phases.iter().for_each(|phase| pacing.operation(Step::Create, *phase, start));
            assert_eq!([wait / 2, wait].map(|passed| pacing.due(start + passed)), [0, usize::MAX]);
        }
    }
}
