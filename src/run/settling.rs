//! Who must be planned again after a round has applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Failure, NoticeKind,
    prepare::Run,
    round::{Impact, Manifest, Round},
};
use crate::{compose::State, estate::MemberId, plan::Mode};

/// How often a member may apply in one run, beyond once for each member that it reads.
const SPARE_APPLIES: usize = 2;

#[derive(Default)]
pub struct Settling {
    applies: BTreeMap<MemberId, usize>,
    /// The last round changed nothing.
    stalled: bool,
}

impl Settling {
    /// `manifest` and `before` are from when the round was planned.
    pub fn next(
        &mut self,
        run: &Run,
        round: &Round,
        manifest: &Manifest,
        before: &[Option<Arc<State>>],
    ) -> Result<BTreeSet<MemberId>, Failure> {
        let applied: BTreeSet<_> = round.applying().collect();
        let mut next: BTreeSet<_> =
            round.entries.iter().filter(|(_, entry)| entry.deferred.is_some()).map(|(id, _)| *id).collect();
        if std::mem::replace(&mut self.stalled, applied.is_empty()) && applied.is_empty() && !next.is_empty() {
            return Err(run
                .session
                .failure("members are deferred, and no round makes progress")
                .hint("apply them one at a time with --only"));
        }
        if applied.is_empty() || run.options.mode == Mode::Destroy || run.selected.len() == 1 {
            return Ok(next);
        }
        applied.iter().for_each(|id| *self.applies.entry(*id).or_default() += 1);

        // An apply can write another member's files. If the estate no longer loads, what is applied stands.
        match run.reload() {
            Err(failure) if !next.is_empty() => return Err(failure),
            _ => {}
        }
        let (estate, after) = (run.estate(), run.states());
        let (now, impact) = (Manifest::take(run, &estate), Impact::of(round, run));
        for &id in &run.selected {
            let relations = &estate.relations[id];
            let links = round.entries.get(&id).and_then(|entry| entry.role(id)).map(|role| &role.links);
            let saw_stale_output = relations.reads.intersection(&applied).any(|&upstream| {
                let [old, new] =
                    [&before[upstream], &after[upstream]].map(|state| state.as_ref().map(|state| &state.outputs));
                let is_used =
                    |name: &str| estate.flow(id).used.iter().any(|tap| tap.member == upstream && tap.covers(name));
                match links.and_then(|links| links.get(&upstream)) {
                    // Through a link it saw null, where remote state has nothing.
                    Some(linked) => linked.iter().any(|name| new.is_none_or(|new| !new.contains_key(name))),
                    None => {
                        old.into_iter().chain(new).flat_map(BTreeMap::keys).filter(|name| is_used(name)).any(|name| {
                            let [old, new] = [old, new].map(|outputs| outputs.and_then(|outputs| outputs.get(name)));
                            old.zip(new).is_none_or(|(old, new)| !old.means_the_same(new))
                        })
                    }
                }
            });
            let follows_an_apply = relations.ancestors.ones().any(|upstream| applied.contains(&upstream));
            let has_new_files = follows_an_apply && manifest.has_other_sources(&now, &estate[id].name);
            let is_provisional = impact.provisional(run, id, before[id].as_deref()).is_some();
            if !(saw_stale_output || has_new_files || is_provisional) {
                continue;
            }
            if self.applies.get(&id).is_some_and(|count| *count >= relations.reads.len() + SPARE_APPLIES) {
                run.session.notice(
                    NoticeKind::Info,
                    format!("{} changes on every plan, and is left as last applied", estate[id].name),
                );
            } else {
                next.insert(id);
            }
        }
        Ok(next)
    }
}
