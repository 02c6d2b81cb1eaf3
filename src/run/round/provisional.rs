//! Which plans may no longer hold once the others of their round have applied.

use std::collections::BTreeSet;

use super::Round;
use crate::{
    compose::State,
    estate::{Estate, MemberId},
    plan::{Action, Share, address},
    run::prepare::Run,
};

/// Resources that exist only in a state, so that they neither change the world nor drift.
fn is_only_stored(kind: &str) -> bool {
    matches!(kind, "terraform_data" | "null_resource")
        || ["random_", "time_", "tls_"].iter().any(|provider| kind.starts_with(provider))
}

pub fn may_drift(state: &State) -> bool {
    state.objects().any(|object| !is_only_stored(&object.resource.kind))
}

/// Whether a change may take the objects of others with it, as a bucket does its contents.
fn is_sweeping(estate: &Estate, id: MemberId, address: &str, action: Action) -> bool {
    let block = address::without_keys(address);
    let has_provisioner = || estate[id].tree.find(&block).is_some_and(|(_, own)| own.provisioners().next().is_some());
    match action.destroys() {
        true => !block.rsplit('.').nth(1).is_some_and(is_only_stored) || has_provisioner(),
        false => action == Action::Invoke || (action == Action::Create && has_provisioner()),
    }
}

/// Without a refresh, no plan would notice.
pub fn sweeps(run: &Run, id: MemberId, share: &Share) -> bool {
    let estate = run.estate();
    run.options.refresh && share.changes().any(|(address, action)| is_sweeping(&estate, id, address, action))
}

/// What a round applies.
pub struct Impact {
    applying: BTreeSet<MemberId>,
    sweeping: BTreeSet<MemberId>,
}

impl Impact {
    pub fn of(round: &Round, run: &Run) -> Self {
        let sweeps = |id: &MemberId| round.entries[id].share(*id).is_some_and(|share| sweeps(run, *id, share));
        Self { applying: round.applying().collect(), sweeping: round.applying().filter(sweeps).collect() }
    }

    /// Why a member must be planned again afterwards. `state` is the one that it was planned from.
    pub fn provisional(&self, run: &Run, id: MemberId, state: Option<&State>) -> Option<String> {
        let estate = &run.estate();
        let (member, relations) = (&estate[id], &estate.relations[id]);
        if self.applying.iter().any(|other| *other != id) && run.may_read_anyone(id) {
            return Some("one of its reads is unresolved".into());
        }
        let last_of = |members: &BTreeSet<MemberId>| {
            let mut upstreams = relations.ancestors.ones().chain(relations.peers.iter().copied());
            upstreams.rfind(|other| members.contains(other)).map(|other| &estate[other].name)
        };
        let upstream = last_of(&self.applying)?;
        if let Some(lookup) = &estate.flow(id).lookup {
            return Some(format!("{lookup} may look different once {upstream} has applied"));
        }
        if member.files.open_ended {
            return Some(format!("it may read a file that {upstream} writes"));
        }
        let upstream = last_of(&self.sweeping)?;
        may_drift(state?).then(|| format!("what {upstream} destroys or runs may affect its objects"))
    }
}
