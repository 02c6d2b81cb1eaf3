//! When sharing a round with its upstreams could differ from following them.

use std::collections::BTreeSet;

use super::{findings::Findings, linking::Linking};
use crate::{
    compose::{Role, create_first},
    estate::{MemberId, Tap},
    plan::{Deferral, PlannedOutput, address},
};

impl Deferral {
    pub(super) fn firm(reason: String) -> Self {
        Self { reason, can_join: false }
    }

    /// One that the operator may overrule.
    pub(super) fn advised(reason: String) -> Self {
        Self { reason, can_join: true }
    }
}

const DESTRUCTIVE: [&str; 2] = ["delete", "replace"];

impl Linking<'_> {
    fn name(&self, id: MemberId) -> &str {
        &self.estate[id].name
    }

    pub fn is_let_in(&self, id: MemberId) -> bool {
        self.run.options.together.includes(&self.estate[id].name)
    }

    pub fn hazard(&self, id: MemberId, role: &Role) -> Option<Deferral> {
        let changing: Vec<_> = self.ancestors(id).filter(|upstream| self.is_changing(*upstream)).collect();
        if !changing.is_empty() {
            let apart = self.needs_upstreams(id).then(|| self.cannot_link(id, &changing)).flatten();
            // A forecast should show the upstream's new values, so a reader is planned linked before it is put off.
            let is_informed = self.latest(id).is_some_and(|last| {
                last.recipe[&id].waits_for == role.waits_for
                    || (last.is_sound() && !self.taps(id).any(|tap| self.is_changed(tap)))
            });
            // A link that was only a guess must not decide anything, or equal plans would have different digests.
            let matters = self.needs_upstreams(id) || !self.estate.flow(id).create_first.is_empty();
            let own = self.findings(id).filter(|_| is_informed && matters && !role.waits_for.is_empty());
            if let Some(hazard) = apart.or_else(|| self.in_plan(id, own?, role, &changing)) {
                return Some(hazard);
            }
        }
        self.among_peers(id, self.findings(id)?)
    }

    fn cannot_link(&self, id: MemberId, changing: &[MemberId]) -> Option<Deferral> {
        let last = self.name(*changing.last()?);
        let is_left_to_binary = |upstream: &&MemberId| {
            let unresolved =
                self.estate[id].reads.iter().filter(|read| !read.is_resolved()).flat_map(|read| &read.instances);
            unresolved.into_iter().any(|instance| self.estate.served_from(instance) == Some(**upstream))
        };
        let reason = if self.run.is_alone(id) {
            format!("it runs alone, after {last}")
        } else if let Some(upstream) = changing.iter().find(|upstream| self.run.is_alone(**upstream)) {
            format!("its upstream {} runs alone", self.name(*upstream))
        } else {
            format!("its read of {} cannot be linked", self.name(*changing.iter().find(is_left_to_binary)?))
        };
        Some(Deferral::firm(reason))
    }

    fn in_plan(&self, id: MemberId, own: &Findings, role: &Role, changing: &[MemberId]) -> Option<Deferral> {
        let last = self.name(*changing.last()?);
        if let Some(error) = own.error() {
            let was_tried = self.latest(id).is_some_and(|tried| tried.recipe[&id] == *role);
            let is_consequence = self
                .ancestors(id)
                .any(|upstream| self.findings(upstream).is_some_and(|theirs| theirs.error().is_some()));
            return (was_tried && !is_consequence && self.estate[id].problems.is_empty()).then(|| {
                Deferral::firm(format!("it cannot be planned until {last} has applied: {}", error.raw.summary))
            });
        }
        let fixed = self
            .flipped_replacement(id, changing)
            .or_else(|| self.unknown_where_it_matters(id))
            .or_else(|| self.early_action(id, own))
            .or_else(|| self.generated_file(id, changing));
        if let Some(reason) = fixed {
            return Some(Deferral::firm(reason));
        }
        if self.is_let_in(id) {
            return None;
        }
        if let Some(address) = own.first(&DESTRUCTIVE) {
            return Some(Deferral::advised(format!("it would destroy {address} before {last} has applied")));
        }
        let deleting = changing
            .iter()
            .find(|upstream| self.findings(**upstream).is_some_and(|theirs| theirs.first(&["delete"]).is_some()));
        let upstream = deleting.filter(|_| !own.changes.is_empty())?;
        Some(Deferral::advised(format!("it must wait for the deletes in {}", self.name(*upstream))))
    }

    fn flipped_replacement(&self, id: MemberId, changing: &[MemberId]) -> Option<String> {
        let own = |id| create_first(&self.estate, id, self.run.vault.state(id).as_deref());
        own(id).first()?;
        changing.iter().find_map(|&upstream| {
            let theirs = own(upstream);
            let mut destroyed =
                self.findings(upstream)?.changes.iter().filter(|(_, action)| DESTRUCTIVE.contains(&action.as_str()));
            let (address, _) = destroyed.find(|(address, _)| !theirs.contains(&address::without_keys(address)))?;
            Some(format!("its create_before_destroy would spread to {address} in {}", self.name(upstream)))
        })
    }

    fn unknown_where_it_matters(&self, id: MemberId) -> Option<String> {
        let flow = self.estate.flow(id);
        let find = |taps: &BTreeSet<Tap>, is_unknown: fn(&PlannedOutput) -> bool| {
            taps.iter().filter(|tap| self.estate.relations[id].ancestors.contains(tap.member)).find_map(|tap| {
                let share = self.latest(tap.member)?.unit.as_ref()?.share(tap.member)?;
                let output = share.outputs().find(|output| tap.covers(&output.name) && is_unknown(output))?;
                Some(format!("{}.{}", self.name(tap.member), output.name))
            })
        };
        if let Some(output) = find(&flow.in_providers, |output| output.unknown) {
            return Some(format!("a provider's configuration needs {output}, which is unknown until apply"));
        }
        if let Some((lookup, upstream)) = flow.lookup_in_provider.as_ref().zip(self.last_building(id)) {
            return Some(format!("a provider's configuration needs {lookup}, which {upstream} may change"));
        }
        if let Some(output) = find(&flow.tested_for_presence, |output| output.wholly_unknown) {
            return Some(format!("it has a fallback for {output}, which may yet turn out null"));
        }
        let tap = flow.in_file_paths.iter().find(|tap| self.is_changing(tap.member))?;
        Some(format!("it reads a file by a path from {}", self.name(tap.member)))
    }

    fn last_building(&self, id: MemberId) -> Option<&str> {
        self.ancestors(id).filter(|upstream| self.is_building(*upstream)).last().map(|upstream| self.name(upstream))
    }

    /// An action that comes before its resource waits for nothing that the resource waits for.
    fn early_action(&self, id: MemberId, own: &Findings) -> Option<String> {
        let (action, upstream) = own.first(&["invoke"]).zip(self.last_building(id))?;
        let mut sources = self.estate[id].tree.nodes.iter().flat_map(|node| &node.module.files);
        let is_early =
            sources.any(|file| ["before_create", "before_update"].iter().any(|event| file.text.contains(event)));
        is_early.then(|| format!("{action} could run before {upstream} has applied"))
    }

    /// Functions read files at plan and again at apply, and the binary fails if the two differ.
    fn generated_file(&self, id: MemberId, changing: &[MemberId]) -> Option<String> {
        let names = |id: MemberId| self.estate[id].files.paths.iter().filter_map(|path| path.file_name()?.to_str());
        names(id).find_map(|name| {
            let writes = |upstream: &&MemberId| {
                let mut sources = self.estate[**upstream].tree.nodes.iter().flat_map(|node| &node.module.files);
                let share = self.latest(**upstream).and_then(|last| last.unit.as_ref()?.share(**upstream));
                self.is_building(**upstream)
                    && !names(**upstream).any(|read| read == name)
                    && (sources.any(|file| file.text.contains(name)) || share.is_some_and(|share| share.mentions(name)))
            };
            Some(format!("it reads {name}, which {} may write", self.name(*changing.iter().find(writes)?)))
        })
    }

    /// Peers in a cycle, and whatever an unresolved read may name, are never linked. Where stale
    /// outputs would do harm, one goes first.
    fn among_peers(&self, id: MemberId, own: &Findings) -> Option<Deferral> {
        let relations = &self.estate.relations;
        let others = if self.run.may_read_anyone(id) { &self.candidates } else { &relations[id].peers };
        let goes_ahead = |other: &&MemberId| {
            **other != id
                && !self.deferred.contains_key(other)
                && !relations[**other].ancestors.contains(id)
                && self.latest(**other).is_some_and(|last| last.is_sound())
                && self.is_changing(**other)
        };
        let ahead: Vec<_> = others.iter().filter(goes_ahead).copied().collect();
        let first = self.name(*ahead.first()?);
        if let Some(error) = own.error().filter(|_| self.estate[id].problems.is_empty()) {
            return Some(Deferral::firm(format!(
                "it cannot be planned until {first} has applied: {}",
                error.raw.summary
            )));
        }
        if let Some(address) = own.first(&DESTRUCTIVE).filter(|_| !self.is_let_in(id)) {
            return Some(Deferral::advised(format!("it would destroy {address} before {first} has applied")));
        }
        let tap = self.taps(id).find(|tap| {
            relations[id].peers.contains(&tap.member) && ahead.contains(&tap.member) && self.is_changed(tap)
        })?;
        Some(Deferral::firm(format!("it and {} read each other, and that one's outputs change", self.name(tap.member))))
    }
}
