//! Who reads whom, and the order that follows.

use std::collections::{BTreeSet, HashMap};

use fixedbitset::FixedBitSet;
use petgraph::{algo::kosaraju_scc, graphmap::DiGraphMap};

use super::{Config, Member, MemberId, Problem, owners::Owners};

/// One member's place in the estate.
#[derive(Clone, Debug, Default)]
pub struct Relations {
    /// By remote state or by `inputs`.
    pub reads: BTreeSet<MemberId>,
    /// The members that must finish first: those it reads or comes `after`, apart from `peers`.
    pub upstreams: BTreeSet<MemberId>,
    /// Members that it reads and that read it back, however indirectly. It takes their stored outputs.
    pub peers: BTreeSet<MemberId>,
    /// Upstreams, their upstreams, and so on.
    pub ancestors: FixedBitSet,
    /// From 1.
    pub wave: usize,
}

/// Groups of members that reach each other, upstream groups first.
fn components(count: usize, edges: impl Iterator<Item = (MemberId, MemberId)>) -> Vec<Vec<MemberId>> {
    let mut graph = DiGraphMap::<_, ()>::from_edges(edges);
    (0..count).for_each(|id| _ = graph.add_node(id));
    kosaraju_scc(&graph)
}

fn edges(sets: &[BTreeSet<MemberId>]) -> impl Iterator<Item = (MemberId, MemberId)> {
    sets.iter().enumerate().flat_map(|(reader, upstreams)| upstreams.iter().map(move |upstream| (reader, *upstream)))
}

pub fn relate(members: &[Member], config: &Config) -> Result<Vec<Relations>, Problem> {
    let owners = Owners::new(members);
    let ids: HashMap<&str, MemberId> = members.iter().enumerate().map(|(id, member)| (&*member.name, id)).collect();
    let mut relations = vec![Relations::default(); members.len()];
    let mut declared = Vec::new();
    for (id, member) in members.iter().enumerate() {
        let named = |name: &str| ids.get(name).copied();
        let inputs: BTreeSet<_> = member.variables.inputs().filter_map(|(_, output)| named(&output.member)).collect();
        let locations = member.reads.iter().flat_map(|read| &read.instances).flat_map(|instance| &instance.location);
        let remote = locations.filter_map(|location| owners.of(location)).filter(|upstream| *upstream != id);
        relations[id].reads = remote.chain(inputs.iter().copied()).collect();
        declared.push(member.after.iter().filter_map(|name| named(name)).chain(inputs).collect::<BTreeSet<_>>());
    }

    let is_cycle = |group: &Vec<MemberId>| group.len() > 1 || declared[group[0]].contains(&group[0]);
    if let Some(group) = components(members.len(), edges(&declared)).into_iter().find(is_cycle) {
        let names: Vec<&str> = walk_cycle(&group, &declared).into_iter().map(|id| &*members[id].name).collect();
        let problem = Problem::new(format!("`after` and `inputs` form a cycle: {}", names.join(" → ")));
        let first = names.first().copied().unwrap_or_default();
        return Err(config.blame_member(first, problem.hint("remove one of these from tfcompose.toml")));
    }

    let all: Vec<_> = relations.iter().zip(&declared).map(|(own, declared)| &own.reads | declared).collect();
    for group in components(members.len(), edges(&all)) {
        let group: BTreeSet<_> = group.into_iter().collect();
        for &id in &group {
            (relations[id].peers, relations[id].upstreams) =
                all[id].iter().partition(|other| group.contains(other) && !declared[id].contains(other));
        }
    }
    let upstreams: Vec<_> = relations.iter().map(|own| own.upstreams.clone()).collect();
    for id in components(members.len(), edges(&upstreams)).into_iter().flatten() {
        let mut ancestors = FixedBitSet::with_capacity(members.len());
        for &upstream in &upstreams[id] {
            ancestors.union_with(&relations[upstream].ancestors);
            ancestors.insert(upstream);
        }
        relations[id].wave = 1 + upstreams[id].iter().map(|upstream| relations[*upstream].wave).max().unwrap_or(0);
        relations[id].ancestors = ancestors;
    }
    Ok(relations)
}

/// A path through a group that ends where it began.
fn walk_cycle(group: &[MemberId], upstreams: &[BTreeSet<MemberId>]) -> Vec<MemberId> {
    let mut path: Vec<_> = group.iter().min().copied().into_iter().collect();
    while let Some(&next) = path.last().and_then(|last| upstreams[*last].iter().find(|next| group.contains(next))) {
        let seen = path.iter().position(|id| *id == next);
        path.push(next);
        if let Some(start) = seen {
            return path.split_off(start);
        }
    }
    path
}
