//! When sharing a round with its upstreams could differ from following them.

use std::collections::BTreeSet;

use super::{findings::Findings, linking::Linking};
use crate::{
    compose::{Role, create_first},
    estate::MemberId,
    plan::{Deferral, address},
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
    pub fn name(&self, id: MemberId) -> &str {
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
        } else if self.run.postponed.borrow().contains(&id) {
            format!("its provider needs the values of {last} at the plan")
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
                Deferral::firm(match self.missing_output(id) {
                    Some(output) => format!("it reads {output}, which this round removes"),
                    None => format!("it cannot be planned until {last} has applied: {}", error.raw.summary),
                })
            });
        }
        if let Some(reason) = self.flipped_replacement(id, changing).or_else(|| self.blind_spot(id, own, changing)) {
            return Some(Deferral::firm(reason));
        }
        if self.is_let_in(id) {
            return None;
        }
        if let Some(address) = own.first(&DESTRUCTIVE) {
            return Some(Deferral::advised(format!("it would destroy {address} before {last} has applied")));
        }
        if let Some(upstream) = changing.iter().find(|upstream| self.deletes_too_late_for(**upstream, own)) {
            return Some(Deferral::advised(format!("it must wait for the deletes in {}", self.name(*upstream))));
        }
        self.risky_view(id, own, last).map(Deferral::advised)
    }

    fn create_first(&self, id: MemberId) -> BTreeSet<String> {
        create_first(&self.estate, id, self.run.vault.state(id).as_deref())
    }

    /// Nothing waits for a plain delete. The old half of a replacement that creates first goes last of all,
    /// which suits a reader's updates, but would take with it a new object of the same name.
    fn deletes_too_late_for(&self, upstream: MemberId, reader: &Findings) -> bool {
        let Some(theirs) = self.findings(upstream).filter(|_| !reader.changes.is_empty()) else { return false };
        let creates_first = || {
            let flagged = self.create_first(upstream);
            let mut replaced = theirs.changes.iter().filter(|(_, action)| action == "replace");
            replaced.any(|(address, _)| flagged.contains(&address::without_keys(address)))
        };
        theirs.first(&["delete"]).is_some()
            || (reader.first(&["create"]).and(theirs.first(&["replace"])).is_some() && creates_first())
    }

    /// An output that it uses and that its upstream no longer declares, as `member.output`.
    pub fn missing_output(&self, id: MemberId) -> Option<String> {
        let flow = self.estate.flow(id);
        flow.used.difference(&flow.sinks.tested_for_presence).find_map(|tap| {
            let (upstream, output) = (&self.estate[tap.member], tap.output.as_ref()?);
            let is_gone = self.is_changed(tap) && upstream.tree.root().get(&format!("output.{output}")).is_none();
            is_gone.then(|| format!("{}.{output}", upstream.name))
        })
    }

    fn flipped_replacement(&self, id: MemberId, changing: &[MemberId]) -> Option<String> {
        self.create_first(id).first()?;
        changing.iter().find_map(|&upstream| {
            let theirs = self.create_first(upstream);
            let mut destroyed =
                self.findings(upstream)?.changes.iter().filter(|(_, action)| DESTRUCTIVE.contains(&action.as_str()));
            let (address, _) = destroyed.find(|(address, _)| !theirs.contains(&address::without_keys(address)))?;
            Some(format!("its create_before_destroy would spread to {address} in {}", self.name(upstream)))
        })
    }

    /// Peers in a cycle, and whatever an unresolved read may name, are never linked. Where stale
    /// outputs would do harm, one goes first.
    fn among_peers(&self, id: MemberId, own: &Findings) -> Option<Deferral> {
        let relations = &self.estate.relations;
        let could_be_any = relations[id].ancestors.ones().chain([id]).any(|member| self.run.may_read_anyone(member));
        let others = if could_be_any { &self.candidates } else { &relations[id].peers };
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
