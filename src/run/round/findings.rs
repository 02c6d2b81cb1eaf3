//! Reads the events of a plan.

use std::collections::{BTreeMap, BTreeSet};

use super::{Unit, locate};
use crate::{
    compose::Traced,
    estate::MemberId,
    plan::{Mode, address},
    run::{Event, prepare::Run, session::Remark},
    tool::{Finished, Message, RawDiagnostic},
};

/// What the events of a plan said about one member. Enough to decide on links without `show`.
#[derive(Clone, Default)]
pub struct Findings {
    /// Addresses, each with its action in the binary's words. Reads of data sources are not changes.
    pub changes: Vec<(String, String)>,
    pub outputs: BTreeSet<String>,
    /// Counts only when refreshing is the point.
    pub drifted: bool,
    pub remarks: Vec<Remark>,
    /// An error in what we generated, which the stock binary would not meet.
    pub misfit: Option<String>,
}

impl Findings {
    pub fn changes_anything(&self) -> bool {
        !self.changes.is_empty() || !self.outputs.is_empty() || self.drifted
    }

    pub fn error(&self) -> Option<&Remark> {
        self.remarks.iter().find(|remark| remark.raw.is_error())
    }

    pub fn first(&self, actions: &[&str]) -> Option<&str> {
        self.changes.iter().find(|(_, action)| actions.contains(&action.as_str())).map(|(address, _)| address.as_str())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    /// The plan repeats the warnings of `init` that matter.
    Errors,
    All,
}

pub struct PlanReader<'a> {
    unit: &'a Unit,
    run: &'a Run,
    findings: BTreeMap<MemberId, Findings>,
    /// Done, and in all.
    refreshed: BTreeMap<MemberId, (usize, usize)>,
}

impl<'r> PlanReader<'r> {
    pub fn new(unit: &'r Unit, run: &'r Run) -> Self {
        let findings = unit.recipe.keys().map(|id| (*id, Findings::default())).collect();
        Self { unit, run, findings, refreshed: BTreeMap::new() }
    }

    pub fn errors(&self) -> impl Iterator<Item = &RawDiagnostic> {
        self.findings
            .values()
            .flat_map(|findings| &findings.remarks)
            .map(|remark| &remark.raw)
            .filter(|raw| raw.is_error())
    }

    pub fn conclude(mut self, done: &Finished) -> BTreeMap<MemberId, Findings> {
        if !done.status.success() && self.errors().next().is_none() {
            self.diagnose(RawDiagnostic::error(format!("the binary failed ({})", done.status), done.stderr.trim()));
        }
        self.findings
    }

    fn of<'a>(&mut self, address: &'a str) -> Option<(&mut Findings, &'a str)> {
        let (id, own) = locate(self.unit.alone(), address)?;
        Some((self.findings.get_mut(&id)?, own))
    }

    pub fn read(&mut self, line: &[u8], verbosity: Verbosity) {
        match Message::parse(line) {
            Some(Message::Diagnostic(diagnostic)) if diagnostic.is_error() || verbosity == Verbosity::All => {
                self.diagnose(diagnostic)
            }
            Some(Message::Planned { address, action }) if !matches!(action.as_str(), "read" | "open") => {
                self.of(&address)
                    .into_iter()
                    .for_each(|(findings, own)| findings.changes.push((own.into(), action.clone())));
            }
            Some(Message::Drifted { address }) if self.run.options.mode == Mode::RefreshOnly => {
                self.of(&address).into_iter().for_each(|(findings, _)| findings.drifted = true);
            }
            Some(Message::ChangedOutputs(names)) => {
                for name in &names {
                    let own = self.unit.alone().map(|id| (id, name.as_str())).or_else(|| address::split_output(name));
                    if let Some((findings, own)) = own.and_then(|(id, own)| Some((self.findings.get_mut(&id)?, own))) {
                        findings.outputs.insert(own.into());
                    }
                }
            }
            Some(Message::Refreshed { address }) => {
                let Some((id, _)) =
                    locate(self.unit.alone(), &address).filter(|(id, _)| self.findings.contains_key(id))
                else {
                    return;
                };
                let count = || (0, self.run.vault.state(id).map_or(0, |state| state.objects().count()));
                let (done, total) = self.refreshed.entry(id).or_insert_with(count);
                *done += 1;
                let member = self.run.estate()[id].name.clone();
                self.run.session.emit(Event::Refreshed { member, done: *done, total: (*total).max(*done) });
            }
            _ => {}
        }
    }

    fn diagnose(&mut self, diagnostic: RawDiagnostic) {
        let Traced { mut members, origin, is_ours, diagnostic } = self.unit.trace(diagnostic);
        members.retain(|id| self.findings.contains_key(id));
        let is_error = diagnostic.is_error();
        if !is_error && is_ours {
            return;
        }
        // An error that names nobody may be our doing as well.
        let is_misfit = is_error && self.unit.alone().is_none() && (is_ours || members.is_empty());
        if members.is_empty() {
            members.extend(self.findings.keys().take(if is_error { usize::MAX } else { 1 }));
        }
        for id in members {
            let Some(findings) = self.findings.get_mut(&id) else { continue };
            if is_misfit {
                tracing::warn!(
                    "{}",
                    self.run.session.mask(format!("not composed: {}: {}", diagnostic.summary, diagnostic.detail))
                );
                findings.misfit.get_or_insert_with(|| diagnostic.summary.clone());
            }
            // Each instance of a module reports the same.
            let is_same = |Remark { raw, origin: other }: &Remark| {
                (other, &raw.address, &raw.summary, &raw.detail)
                    == (&origin, &diagnostic.address, &diagnostic.summary, &diagnostic.detail)
            };
            if !findings.remarks.last().is_some_and(is_same) {
                findings.remarks.push(Remark { raw: diagnostic.clone(), origin: origin.clone() });
            }
        }
    }
}
