//! When a linked reader would act on a view of its upstreams that is unknown or out of date.

use std::collections::BTreeSet;

use super::{
    findings::Findings,
    linking::Linking,
    provisional::{may_drift, sweeps},
};
use crate::{
    estate::{MemberId, Tap},
    plan::{PlannedOutput, Share, address},
};

impl Linking<'_> {
    /// A reason that the operator cannot overrule.
    pub fn blind_spot(&self, id: MemberId, own: &Findings, changing: &[MemberId]) -> Option<String> {
        self.unknown_where_it_matters(id)
            .or_else(|| self.early_action(id, own))
            .or_else(|| self.path_from_upstream(id))
            .or_else(|| self.generated_file(id, changing))
    }

    /// One that they can, since it may well not come true.
    pub fn risky_view(&self, id: MemberId, own: &Findings, last: &str) -> Option<String> {
        let reason = self.late_guard(id, own);
        if reason.is_some() || own.changes.is_empty() {
            return reason;
        }
        let (member, flow) = (&self.estate[id], self.estate.flow(id));
        if flow.reads_states {
            return Some(format!("a provisioner may read the state of {last}, which is written after the apply"));
        }
        if flow.never_settles && (flow.lookup.is_some() || member.files.open_ended || self.may_be_swept(id)) {
            return Some(format!("it changes on every plan, and would apply both with {last} and after it"));
        }
        own.first(&["create"]).and_then(|_| self.stale_output(id).or_else(|| self.stale_lookup(id, own)))
    }

    fn may_be_swept(&self, id: MemberId) -> bool {
        let is_sweeping =
            |upstream: MemberId| self.share(upstream).is_some_and(|share| sweeps(self.run, upstream, share));
        self.run.vault.state(id).is_some_and(|state| may_drift(&state)) && self.ancestors(id).any(is_sweeping)
    }

    fn share(&self, id: MemberId) -> Option<&Share> {
        self.latest(id)?.unit.as_ref()?.share(id)
    }

    fn stale_lookup(&self, id: MemberId, own: &Findings) -> Option<String> {
        let flow = self.estate.flow(id);
        let upstream = self.last_building(id).filter(|_| flow.lookup.is_some())?;
        let created = own.changes.iter().filter(|(_, action)| action == "create");
        let created = created.map(|(created, _)| address::without_keys(created)).collect();
        let stored = self.run.vault.state(id).map_or_default(|state| state.blocks());
        let lookup = flow.kept_early_lookup(&self.estate[id].tree, &created, &stored)?;
        Some(format!("it would keep what {lookup} finds before {upstream} has applied"))
    }

    /// The first of these outputs of its upstreams that the test picks, as `member.output`.
    fn planned_output(&self, id: MemberId, taps: &BTreeSet<Tap>, test: fn(&PlannedOutput) -> bool) -> Option<String> {
        let mut taps = taps.iter().filter(|tap| self.estate.relations[id].ancestors.contains(tap.member));
        taps.find_map(|tap| {
            let output = self.share(tap.member)?.outputs().find(|output| tap.covers(&output.name) && test(output))?;
            Some(format!("{}.{}", self.name(tap.member), output.name))
        })
    }

    fn unknown_where_it_matters(&self, id: MemberId) -> Option<String> {
        let flow = self.estate.flow(id);
        if let Some(output) = self.planned_output(id, &flow.sinks.in_providers, |output| output.unknown) {
            return Some(format!("a provider's configuration needs {output}, which is unknown until apply"));
        }
        if let Some((lookup, upstream)) = flow.lookup_in_provider.as_ref().zip(self.last_building(id)) {
            return Some(format!("a provider's configuration needs {lookup}, which {upstream} may change"));
        }
        let output = self.planned_output(id, &flow.sinks.tested_for_presence, |output| output.wholly_unknown)?;
        Some(format!("it has a fallback for {output}, which may yet turn out null"))
    }

    /// A condition that is checked only at apply holds back just what depends on its block.
    fn late_guard(&self, id: MemberId, own: &Findings) -> Option<String> {
        let (tree, flow) = (&self.estate[id].tree, self.estate.flow(id));
        let changed: BTreeSet<_> = own.changes.iter().map(|(changed, _)| address::without_keys(changed)).collect();
        flow.sinks.guards.iter().find_map(|(guard, taps)| {
            let output = self.planned_output(id, taps, |output| output.unknown)?;
            let is_enough = match changed.is_empty() {
                true => self.estate.followers(id).is_empty(),
                false => flow.holds_back(tree, guard, &changed),
            };
            (!is_enough).then(|| format!("a condition needs {output}, which is unknown until apply"))
        })
    }

    /// An upstream passes on what it looked up before its own upstream had applied, and no later round would mend that.
    fn stale_output(&self, id: MemberId) -> Option<String> {
        self.estate.flow(id).sinks.kept.iter().find_map(|tap| {
            let cause = self.last_building(tap.member).filter(|_| !self.is_changed(tap))?;
            self.estate.flow(tap.member).looked_up_outputs.iter().find(|output| tap.covers(output)).map(|output| {
                format!("it would keep {}.{output}, which may change once {cause} has applied", self.name(tap.member))
            })
        })
    }

    fn last_building(&self, id: MemberId) -> Option<&str> {
        self.ancestors(id).filter(|upstream| self.is_building(*upstream)).last().map(|upstream| self.name(upstream))
    }

    fn path_from_upstream(&self, id: MemberId) -> Option<String> {
        let mut taps = self.estate.flow(id).sinks.in_file_paths.iter();
        let tap = taps.find(|tap| self.is_changing(tap.member) || self.last_building(tap.member).is_some())?;
        Some(format!("it reads a file by a path from {}", self.name(tap.member)))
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
                let share = self.share(**upstream);
                self.is_building(**upstream)
                    && !names(**upstream).any(|read| read == name)
                    && (sources.any(|file| file.text.contains(name)) || share.is_some_and(|share| share.mentions(name)))
            };
            Some(format!("it reads {name}, which {} may write", self.name(*changing.iter().find(writes)?)))
        })
    }
}
