//! Which member a state belongs to.

use std::collections::HashMap;

use super::{Member, MemberId};
use crate::backend::Location;

/// By object, which can be a state in each of several realms.
pub struct Owners(HashMap<String, Vec<(Location, MemberId)>>);

impl Owners {
    pub fn new(members: &[Member]) -> Self {
        let mut owners = HashMap::<_, Vec<_>>::new();
        for (id, location) in members.iter().enumerate().filter_map(|(id, it)| Some((id, it.location.clone()?))) {
            owners.entry(location.object.clone()).or_default().push((location, id));
        }
        Self(owners)
    }

    /// Every member whose state this may be.
    pub fn candidates(&self, location: &Location) -> impl Iterator<Item = MemberId> {
        let namesakes = self.0.get(&location.object).into_iter().flatten();
        namesakes.filter(|(own, _)| own.may_be(location)).map(|(_, id)| *id)
    }

    /// None rather than a guess between members in different realms.
    pub fn of(&self, location: &Location) -> Option<MemberId> {
        let mut fitting = self.0.get(&location.object)?.iter().filter(|(own, _)| own.may_be(location));
        let (first, id) = fitting.next()?;
        fitting.all(|(other, _)| other == first).then_some(*id)
    }
}

/// Makes a read unresolved if it fits members in several realms.
pub fn unresolve_ambiguous_reads(members: &mut [Member]) {
    let owners = Owners::new(members);
    let names: Vec<_> = members.iter().map(|member| member.name.clone()).collect();
    for instance in members.iter_mut().flat_map(|member| &mut member.reads).flat_map(|read| &mut read.instances) {
        let ownerless = instance.location.iter().filter(|location| owners.of(location).is_none());
        let fitting: Vec<_> =
            ownerless.flat_map(|location| owners.candidates(location)).map(|id| &*names[id]).collect();
        if !fitting.is_empty() {
            let fitting = fitting.join(" or ");
            instance.location =
                Err(format!("it may read {fitting}, as its cloud or region is not known before a plan"));
        }
    }
}
