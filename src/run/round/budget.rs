//! The price of links.
//!
//! Every resource of a linked reader records every resource upstream as a dependency, and the
//! binaries sort those lists for each graph that they build. So the price is counted in such pairs.
//! Linked members also share a binary, which keeps all their providers running at once.

use std::collections::BTreeSet;

use crate::{
    estate::Moment,
    run::{
        hooks,
        prepare::Run,
        providers::{MAX_HEAVY_PROCESSES, SPARING_HEAVY_PROCESSES},
    },
};

#[derive(Clone)]
pub struct Budget {
    /// Past this, a further round is quicker than a larger one.
    limit: usize,
    /// Up to this, linking a reader on the chance that it needs it is cheaper than another pass.
    for_guesses: usize,
    spent: usize,
    wave: Option<usize>,
    is_over: bool,
    /// Of heavy providers: for the links that are known to be needed, and for all.
    needed_processes: BTreeSet<usize>,
    processes: BTreeSet<usize>,
}

impl Budget {
    /// `is_heavy`: some provider takes seconds to start, which each further pass or round pays again.
    pub fn new(run: &Run, is_heavy: bool) -> Self {
        let estate = run.estate();
        let is_gated = |id: &usize| {
            [Moment::AfterPlan, Moment::BeforeApply].iter().any(|moment| hooks::exist(&estate, *id, *moment))
        };
        let (limit, for_guesses) = match () {
            () if is_heavy => (250_000, 60_000),
            // A round costs only time when nobody, and no hook, has to approve it.
            () if run.is_unattended && !run.selected.iter().any(is_gated) => (20_000, 3_000),
            () => (150_000, 3_000),
        };
        let (needed_processes, processes) = Default::default();
        Self { limit, for_guesses, spent: 0, wave: None, is_over: false, needed_processes, processes }
    }

    /// Rounds are cut between waves: `expected` is what linking all of this one would add.
    pub fn affords(&mut self, wave: usize, expected: impl FnOnce() -> usize) -> bool {
        if self.wave.replace(wave) != Some(wave) {
            self.is_over |= self.spent + expected() > self.limit;
        }
        !self.is_over
    }

    /// Takes the processes that a link needs, if they fit.
    pub fn houses(&mut self, processes: BTreeSet<usize>) -> bool {
        let all = &self.needed_processes | &processes;
        let fits = all.len() <= MAX_HEAVY_PROCESSES;
        if fits {
            self.needed_processes = all;
        }
        fits
    }

    pub fn spend(&mut self, pairs: usize, processes: BTreeSet<usize>) {
        self.processes.extend(processes);
        self.spent += pairs;
    }

    pub fn allows_guesses(&self) -> bool {
        self.spent < self.for_guesses && self.processes.len() < SPARING_HEAVY_PROCESSES
    }
}
