//! Shares members out among composed roots.
//!
//! One root starts each provider once. Several use more cores, and the binaries slow down more
//! than in proportion as a root grows. Linked members must stay together either way.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use crate::{
    compose::Recipe,
    estate::MemberId,
    run::{
        prepare::{Run, cores},
        providers::SPARING_HEAVY_PROCESSES,
    },
};

/// In resources. Below the first, a second process costs more than it saves.
const WORTH_A_PROCESS: usize = 100;
const WORTH_A_HEAVY_PROCESS: usize = 1_500;
const COMFORTABLE: usize = 600;

/// Members that must stay together, and their size.
type Group = (usize, Recipe);

/// Roughly how many resources a member has.
pub fn size(run: &Run, id: MemberId) -> usize {
    let declared = run.estate()[id].tree.declarations().filter(|(_, block)| block.kind() == "resource").count();
    declared.max(run.vault.state(id).map_or(0, |state| state.objects().count())).max(1)
}

pub fn pack(run: &Run, members: Recipe, is_likely_to_change: impl Fn(MemberId) -> bool) -> Vec<Recipe> {
    let mut sets = UnionFind::new(run.estate().members.len());
    for (id, role) in &members {
        role.waits_for.iter().chain(&role.deletes_before).for_each(|other| _ = sets.union(*id, *other));
    }
    let (mut alone, mut groups) = (Vec::new(), BTreeMap::<MemberId, Group>::new());
    for (id, role) in members {
        if run.is_alone(id) {
            alone.push(Recipe::from([(id, role)]));
        } else {
            let (weight, group) = groups.entry(sets.find(id)).or_default();
            *weight += size(run, id);
            group.insert(id, role);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_cached_key(|(_, group)| run.providers.heavy(group.keys().copied()));
    let composed = batches(run, groups).into_iter().flat_map(|batch| share_out(run, batch, &is_likely_to_change));
    composed.chain(alone).collect()
}

/// Runs of groups whose heavy providers leave room for another run beside them.
fn batches(run: &Run, groups: Vec<Group>) -> Vec<Vec<Group>> {
    let (mut batches, mut batch, mut processes) = (Vec::new(), Vec::new(), BTreeSet::new());
    for group in groups {
        let own = run.providers.heavy(group.1.keys().copied());
        if !batch.is_empty() && processes.union(&own).count() > processes.len().max(SPARING_HEAVY_PROCESSES) {
            batches.push(std::mem::take(&mut batch));
            processes.clear();
        }
        processes.extend(own);
        batch.push(group);
    }
    batches.push(batch);
    batches
}

fn share_out(run: &Run, mut groups: Vec<Group>, is_likely_to_change: impl Fn(MemberId) -> bool) -> Vec<Recipe> {
    groups.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
    if bin_count(run, &groups) < 2 {
        return fill(run, groups);
    }
    // `show` and `apply` go through a whole root, so what is likely to change is kept from the rest.
    let (hot, cold) = groups.into_iter().partition(|(_, group)| group.keys().any(|id| is_likely_to_change(*id)));
    [fill(run, hot), fill(run, cold)].concat()
}

/// Takes the groups heaviest first.
fn fill(run: &Run, groups: Vec<Group>) -> Vec<Recipe> {
    let mut bins = vec![(0, Recipe::new()); bin_count(run, &groups)];
    for (weight, group) in groups {
        if let Some((load, bin)) = bins.iter_mut().min_by_key(|(load, _)| *load) {
            *load += weight;
            bin.extend(group);
        }
    }
    bins.into_iter().map(|(_, bin)| bin).collect()
}

fn bin_count(run: &Run, groups: &[Group]) -> usize {
    let members = || groups.iter().flat_map(|(_, group)| group.keys().copied());
    let is_heavy = !run.providers.heavy(members()).is_empty();
    let total: usize = groups.iter().map(|(weight, _)| weight).sum();
    let wanted = match is_heavy {
        // A limit on operations is a limit for the whole run.
        _ if run.parallelism(members()).is_some() => 1,
        true => total / WORTH_A_HEAVY_PROCESS,
        false if total <= COMFORTABLE * cores() => (total / WORTH_A_PROCESS).min(cores()),
        false => total.div_ceil(COMFORTABLE).next_multiple_of(cores()),
    };
    wanted.max(1).min(groups.len())
}
