//! Decides, from the plans so far, who is linked to whom and who waits for a later round.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{budget::Budget, findings::Findings, manifest::edited, packing::size, planner::Attempt};
use crate::{
    compose::{Object, Recipe, Role},
    estate::{Estate, MemberId, Tap},
    plan::{Deferral, Mode, address::without_keys},
    run::prepare::Run,
};

/// After this many passes, links that have not come to rest give way to rounds.
const MAX_PASSES: usize = 24;

pub struct Linking<'a> {
    pub run: &'a Run,
    pub estate: Rc<Estate>,
    pub candidates: BTreeSet<MemberId>,
    pub deferred: BTreeMap<MemberId, Deferral>,
    /// Deferred only for want of room, which another member may yet give up.
    crowded_out: BTreeSet<MemberId>,
    /// Members that cannot be planned yet, each with the upstream whose plan failed.
    pub blocked: BTreeMap<MemberId, MemberId>,
    latest: BTreeMap<MemberId, Rc<Attempt>>,
    /// These sets only grow, so that the passes end.
    linked: BTreeSet<MemberId>,
    /// Those that have changes, or may have.
    moving: BTreeSet<MemberId>,
    /// Those whose linked plan has failed.
    failed_linked: BTreeSet<MemberId>,
    /// Those that create, update or delete something, or are about to.
    building: BTreeSet<MemberId>,
    /// Those whose last whole plan had no changes.
    quiet: BTreeSet<MemberId>,
    /// The outputs that remote state would leave out.
    nulls: BTreeMap<MemberId, BTreeSet<String>>,
    sizes: BTreeMap<MemberId, usize>,
    /// Members whose files differ from when they last had no changes.
    edited: BTreeSet<MemberId>,
    budget: Budget,
    passes: usize,
}

impl<'a> Linking<'a> {
    pub fn new(run: &'a Run, candidates: BTreeSet<MemberId>) -> Self {
        let estate = run.estate();
        let declared = |id: MemberId, kind| estate[id].tree.declarations().any(|(_, block)| block.kind() == kind);
        let is_new = |id: &MemberId| run.vault.state(*id).is_none_or(|state| state.is_empty());
        let building = candidates
            .iter()
            .copied()
            .filter(|id| is_new(id) && declared(*id, "resource") && run.options.mode == Mode::Normal);
        Self {
            building: building.collect(),
            moving: candidates.iter().copied().filter(is_new).collect(),
            sizes: run.selected.iter().map(|id| (*id, size(run, *id))).collect(),
            deferred: BTreeMap::new(),
            crowded_out: BTreeSet::new(),
            blocked: BTreeMap::new(),
            latest: BTreeMap::new(),
            linked: BTreeSet::new(),
            failed_linked: BTreeSet::new(),
            quiet: BTreeSet::new(),
            nulls: BTreeMap::new(),
            edited: edited(run, &candidates),
            budget: Budget::new(run, !run.providers.heavy(candidates.iter().copied()).is_empty()),
            passes: 0,
            candidates,
            estate,
            run,
        }
    }

    pub fn latest(&self, id: MemberId) -> Option<&Attempt> {
        self.latest.get(&id).map(|attempt| &**attempt)
    }

    pub fn findings(&self, id: MemberId) -> Option<&Findings> {
        self.latest(id)?.findings.get(&id)
    }

    /// Known to have changes, by its plan or because it has never been applied.
    pub fn is_changing(&self, id: MemberId) -> bool {
        self.findings(id).map_or_else(
            || self.candidates.contains(&id) && self.run.vault.state(id).is_none(),
            Findings::changes_anything,
        )
    }

    pub fn is_likely_to_change(&self, id: MemberId) -> bool {
        self.moving.contains(&id) || self.edited.contains(&id)
    }

    pub fn is_building(&self, id: MemberId) -> bool {
        self.building.contains(&id)
    }

    pub fn learn(&mut self, attempt: &Rc<Attempt>) {
        for (&id, findings) in &attempt.findings {
            self.latest.insert(id, attempt.clone());
            self.moving.extend(findings.changes_anything().then_some(id));
            self.failed_linked.extend(findings.error().filter(|_| attempt.recipe[&id] != Role::default()).map(|_| id));
            self.building.extend(findings.first(&["create", "update", "replace", "delete", "invoke"]).map(|_| id));
            if attempt.is_sound() {
                _ = if findings.changes_anything() { self.quiet.remove(&id) } else { self.quiet.insert(id) };
                let (state, share) = (self.run.vault.state(id), attempt.unit.as_ref().and_then(|unit| unit.share(id)));
                let present: BTreeSet<String> = match share {
                    Some(share) => share.outputs().filter(|output| !output.null).map(|output| output.name).collect(),
                    None => {
                        state.iter().flat_map(|state| state.outputs.keys()).chain(&findings.outputs).cloned().collect()
                    }
                };
                self.nulls
                    .insert(id, self.outputs(id).filter(|name| !present.contains(*name)).map(str::to_owned).collect());
            }
        }
    }

    fn outputs(&self, id: MemberId) -> impl Iterator<Item = &str> {
        self.estate[id].tree.root().declared("output").map(|output| output.label(0))
    }

    pub fn ancestors(&self, id: MemberId) -> impl Iterator<Item = MemberId> {
        self.estate.relations[id].ancestors.ones().filter(|ancestor| self.candidates.contains(ancestor))
    }

    pub fn taps(&self, id: MemberId) -> impl Iterator<Item = &Tap> {
        (!self.estate.relations[id].reads.is_empty()).then(|| &self.estate.flow(id).used).into_iter().flatten()
    }

    /// Whether the upstream's plan changes an output behind this tap.
    pub fn is_changed(&self, tap: &Tap) -> bool {
        match self.findings(tap.member) {
            Some(findings) => findings.outputs.iter().any(|name| tap.covers(name)),
            None => self.is_changing(tap.member),
        }
    }

    /// Whether it names an output that is declared and not stored, so that an unlinked plan may well fail.
    fn is_new(&self, tap: &Tap) -> bool {
        let state = self.run.vault.state(tap.member);
        let is_stored = |name: &str| state.as_ref().is_some_and(|state| state.outputs.contains_key(name));
        let is_unplanned = self.candidates.contains(&tap.member) && self.latest(tap.member).is_none();
        is_unplanned && self.outputs(tap.member).any(|name| tap.covers(name) && !is_stored(name))
    }

    /// Whether a plan that is still to come has a fair chance of changing it.
    fn may_change(&self, tap: &Tap) -> bool {
        let (upstream, last) = (tap.member, self.latest(tap.member));
        let awaits_link =
            self.linked.contains(&upstream) && last.is_none_or(|last| last.recipe[&upstream].links.is_empty());
        let passes_on =
            |output| self.estate.flow(upstream).reaching(0, output).any(|tap| self.moving.contains(&tap.member));
        let mut outputs =
            self.estate[upstream].tree.root().declared("output").filter(|output| tap.covers(output.label(0)));
        (last.is_none() && self.edited.contains(&upstream)) || (awaits_link && outputs.any(passes_on))
    }

    fn defer(&mut self, id: MemberId, deferral: Deferral) {
        self.deferred.entry(id).or_insert(deferral);
    }

    /// The members that should have a plan now, each with its role.
    pub fn decide(&mut self) -> Recipe {
        self.passes += 1;
        self.blocked.clear();
        if self.run.options.mode == Mode::Destroy {
            return self.decide_destroy();
        }
        for id in std::mem::take(&mut self.crowded_out) {
            self.deferred.remove(&id);
        }
        let (mut roles, mut held, mut budget) = (Recipe::new(), BTreeSet::new(), self.budget.clone());
        for &id in &self.run.selected {
            if !self.candidates.contains(&id)
                && !self
                    .taps(id)
                    .any(|tap| self.is_changed(tap) && !self.estate.relations[id].peers.contains(&tap.member))
            {
                continue;
            }
            self.candidates.insert(id);
            let waiting = self.ancestors(id).filter(|ancestor| self.deferred.contains_key(ancestor)).last();
            if let Some(upstream) = waiting.filter(|_| !self.deferred.contains_key(&id)) {
                if self.crowded_out.contains(&upstream) {
                    self.crowded_out.insert(id);
                }
                self.defer(id, Deferral::firm(format!("its upstream {} is deferred", self.estate[upstream].name)));
            }
            let broken = self.ancestors(id).find(|ancestor| held.contains(ancestor));
            self.blocked.extend(broken.map(|upstream| (id, upstream)));
            if self.deferred.contains_key(&id) || broken.is_some() {
                continue;
            }
            let role = self.role(id, &budget);
            if let Some(deferral) = self.hazard(id, &role).or_else(|| self.overspent(id, &role, &mut budget)) {
                // An upstream that has never been applied may yet turn out to have nothing to do.
                if self.ancestors(id).any(|upstream| self.is_changing(upstream) && self.findings(upstream).is_none()) {
                    held.insert(id);
                } else {
                    self.defer(id, deferral);
                }
            } else if self.has_failed(id, &role) {
                held.insert(id);
            } else {
                roles.insert(id, if self.run.is_alone(id) { Role::default() } else { role });
            }
        }
        roles
    }

    /// Whether planning it so has been tried, and failed. A failure of our own making sends it alone instead.
    fn has_failed(&mut self, id: MemberId, role: &Role) -> bool {
        let Some(findings) = self.findings(id).filter(|findings| findings.error().is_some()) else { return false };
        if self.latest(id).is_some_and(|last| last.recipe[&id] != *role) {
            return false;
        }
        let Some(misfit) = findings.misfit.clone() else { return true };
        self.run.give_up_composing(id, &misfit);
        self.latest.remove(&id);
        false
    }

    /// Whether a reader's plan may not stand unless it follows its upstreams.
    pub fn needs_upstreams(&self, id: MemberId) -> bool {
        self.is_changing(id)
            || self.findings(id).is_some_and(|own| own.error().is_some())
            || self.taps(id).any(|tap| self.is_changed(tap) && self.estate.relations[id].ancestors.contains(tap.member))
    }

    fn role(&mut self, id: MemberId, budget: &Budget) -> Role {
        if self.run.is_alone(id) || self.estate.relations[id].upstreams.is_empty() {
            return Role::default();
        }
        // The link was a wrong guess, and may be the only cause of the error.
        if self.failed_linked.contains(&id) && self.ancestors(id).all(|upstream| self.quiet.contains(&upstream)) {
            return Role::default();
        }
        // A late lookup or a spread flag could turn a link made on a guess into a change.
        let flow = || self.estate.flow(id);
        let may_guess = || budget.allows_guesses() && flow().lookup.is_none() && flow().create_first.is_empty();
        let is_upstream = |tap: &&Tap| self.estate.relations[id].ancestors.contains(tap.member);
        let guessed: Vec<_> = self
            .taps(id)
            .filter(is_upstream)
            .filter(|tap| self.is_new(tap) || (self.may_change(tap) && may_guess()))
            .map(|tap| tap.member)
            .collect();
        let is_needed = self.linked.contains(&id) || !guessed.is_empty() || self.needs_upstreams(id);
        self.moving.extend(guessed);
        let waits_for: BTreeSet<_> =
            self.ancestors(id).filter(|other| self.moving.contains(other) && !self.run.is_alone(*other)).collect();
        if !is_needed || waits_for.is_empty() {
            return Role::default();
        }
        self.linked.insert(id);
        self.moving.insert(id);
        let mut links: BTreeMap<_, _> = (&waits_for & &self.estate.relations[id].reads)
            .into_iter()
            .map(|upstream| (upstream, BTreeSet::new()))
            .collect();
        for tap in self.taps(id) {
            let is_null = |name: &str| self.nulls.get(&tap.member).is_some_and(|nulls| nulls.contains(name));
            if let Some(outputs) = links.get_mut(&tap.member) {
                outputs.extend(
                    self.outputs(tap.member).filter(|name| tap.covers(name) && !is_null(name)).map(str::to_owned),
                );
            }
        }
        let destroys = self.findings(id).is_some_and(|own| own.first(&["delete", "replace"]).is_some());
        Role {
            late_lookups: self.estate.flow(id).lookup.is_some()
                && waits_for.iter().any(|upstream| self.is_building(*upstream)),
            deletes_before: if destroys && self.is_let_in(id) { waits_for.clone() } else { BTreeSet::new() },
            waits_for,
            links,
        }
    }

    /// Cuts a large linked group into rounds, between waves.
    fn overspent(&mut self, id: MemberId, role: &Role, budget: &mut Budget) -> Option<Deferral> {
        let joined = || role.waits_for.union(&role.deletes_before);
        joined().next()?;
        let wave = self.estate.relations[id].wave;
        let pairs = |id: MemberId, others: &mut dyn Iterator<Item = MemberId>| {
            self.sizes[&id] * others.map(|other| self.sizes[&other]).sum::<usize>()
        };
        let expected = || {
            let in_wave = self.candidates.iter().copied().filter(|other| self.estate.relations[*other].wave == wave);
            let needy = in_wave.filter(|other| self.run.options.mode != Mode::Destroy && self.needs_upstreams(*other));
            needy
                .map(|reader| pairs(reader, &mut self.ancestors(reader).filter(|other| self.is_changing(*other))))
                .sum()
        };
        let (is_let_in, is_destroy) = (self.is_let_in(id), self.run.options.mode == Mode::Destroy);
        let is_affordable = budget.affords(wave, expected) || is_let_in;
        // Only a real change upstream is worth waiting for.
        let awaited: Vec<_> = joined().copied().filter(|other| is_destroy || self.is_changing(*other)).collect();
        let processes = |others: Vec<MemberId>| self.run.providers.heavy(others.into_iter().chain([id]));
        if !awaited.is_empty() {
            if self.passes > MAX_PASSES {
                return Some(Deferral::firm("its links did not come to rest".into()));
            }
            if !is_affordable {
                return Some(Deferral::advised("linking it too would make this round slower than two".into()));
            }
            if (is_destroy || self.needs_upstreams(id)) && !budget.houses(processes(awaited)) && !is_let_in {
                self.crowded_out.insert(id);
                return Some(Deferral::advised("linking it too would run too many large providers at once".into()));
            }
        }
        budget.spend(pairs(id, &mut joined().copied()), processes(joined().copied().collect()));
        None
    }

    /// Whether it has objects that have left its configuration.
    fn has_strays(&self, id: MemberId) -> bool {
        let is_declared =
            |object: Object| self.estate[id].tree.find(&without_keys(&object.resource.address())).is_some();
        self.run.vault.state(id).is_some_and(|state| !state.objects().all(is_declared))
    }

    /// The order is reversed, so it is the upstream that waits. Readers take stored outputs throughout.
    fn decide_destroy(&mut self) -> Recipe {
        let state = |id: MemberId| self.run.vault.state(id);
        let doomed: Vec<_> =
            self.candidates.iter().copied().filter(|id| state(*id).is_some_and(|state| !state.is_empty())).collect();
        let solid: BTreeSet<_> = doomed
            .iter()
            .copied()
            .filter(|id| state(*id).is_some_and(|state| state.objects().next().is_some()))
            .collect();
        let (estate, mut budget) = (self.estate.clone(), self.budget.clone());
        let is_above = |upstream: MemberId, reader: MemberId| estate.relations[reader].ancestors.contains(upstream);
        let unsure: Vec<_> = solid.iter().copied().filter(|id| self.run.may_read_anyone(*id)).collect();
        for (position, &id) in doomed.iter().enumerate().rev() {
            let readers: Vec<_> = doomed[position..].iter().copied().filter(|reader| is_above(id, *reader)).collect();
            // Nothing in a configuration can wait for an object that has left it.
            let has_strays = self.has_strays(id);
            let is_apart = |reader: &&MemberId| {
                has_strays || self.deferred.contains_key(reader) || self.run.is_alone(**reader) || self.run.is_alone(id)
            };
            let followed = Role {
                deletes_before: readers.iter().copied().filter(|reader| solid.contains(reader)).collect(),
                ..Role::default()
            };
            if let Some(reader) = readers.iter().find(is_apart) {
                self.defer(id, Deferral::firm(format!("its reader {} must be destroyed first", estate[*reader].name)));
            } else if let Some(other) =
                unsure.first().filter(|_| !unsure.iter().any(|it| *it == id || is_above(*it, id)))
            {
                self.defer(id, Deferral::firm(format!("{} may read it, and is destroyed first", estate[*other].name)));
            } else if let Some(deferral) = self.overspent(id, &followed, &mut budget) {
                self.defer(id, deferral);
            }
        }
        let mut roles = Recipe::new();
        for id in doomed.into_iter().filter(|id| !self.deferred.contains_key(id)).collect::<Vec<_>>() {
            let above: Vec<_> = self
                .ancestors(id)
                .filter(|other| solid.contains(&id) && solid.contains(other) && roles.contains_key(other))
                .collect();
            let nearest =
                above.iter().copied().filter(|upstream| !above.iter().any(|between| is_above(*upstream, *between)));
            // A refresh replaces the stored dependencies with those of the configuration, so both must say it.
            let nearest: BTreeSet<_> = nearest.collect();
            // What has left the configuration has only stored dependencies, and a member between may have vanished.
            let deletes_before = if self.has_strays(id) { above.iter().copied().collect() } else { nearest.clone() };
            let role = Role { waits_for: nearest, deletes_before, ..Role::default() };
            let was_alone = self.run.is_alone(id);
            if !self.has_failed(id, &role) {
                if self.run.is_alone(id) != was_alone {
                    return self.decide_destroy();
                }
                roles.insert(id, role);
            }
        }
        roles
    }
}
