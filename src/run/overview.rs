//! The estate as `graph` and the dashboard show it.

use std::collections::BTreeSet;

use super::{
    Failure, MemberInfo, Options, Overview,
    session::{Outlet, Session},
    setup::{self, Setup},
};
use crate::{
    backend::Location,
    estate::{Estate, MemberId},
    plan::text::one_line,
};

/// The members and their reads. Needs no binary, network or credentials, and writes nothing.
pub fn survey(options: &Options) -> Result<Overview, Failure> {
    let session = Session::new(&options.dir, Outlet::unheard());
    let Setup { estate, .. } = Setup::read(Setup::setting(options, &session, None)?, &session)?;
    let selected = setup::select(&estate, options, &session)?;
    // An outline needs no secrets, so a variable file that cannot be read only leaves things unresolved.
    for member in selected.iter().map(|id| &estate[*id]) {
        if let Some(problem) = member.problems.iter().find(|problem| !member.variables.unreadable.contains(problem)) {
            return Err(session.refusal(problem).of(&member.name));
        }
    }
    let mut overview = overview(&estate, &selected, String::new(), &session, |id| estate[id].alone.clone());
    overview.passed_over.extend(estate.unlisted());
    Ok(overview)
}

pub fn overview(
    estate: &Estate,
    selected: &BTreeSet<MemberId>,
    binary: String,
    session: &Session,
    alone: impl Fn(MemberId) -> Option<String>,
) -> Overview {
    let inside = format!("{}/", estate.dir.display());
    let shown = |location: &Location| one_line(location.object.strip_prefix(&inside).unwrap_or(&location.to_string()));
    let names = |ids: BTreeSet<MemberId>| ids.into_iter().map(|id| estate[id].name.clone()).collect();
    let members = estate.ids().map(|id| {
        let (member, relations) = (&estate[id], &estate.relations[id]);
        let (mut unresolved, mut outside) = (BTreeSet::new(), BTreeSet::new());
        for (read, instance) in
            member.reads.iter().flat_map(|read| read.instances.iter().map(move |instance| (read, instance)))
        {
            match &instance.location {
                Ok(location) if estate.owner(location).is_some() => {}
                Ok(location) => drop(outside.insert(shown(location))),
                Err(why) => drop(unresolved.insert(one_line(&format!(
                    "{} at {}: {why}",
                    instance.address,
                    session.source_line(&read.origin)
                )))),
            }
        }
        unresolved.extend(member.tree.computed.iter().map(|origin| {
            one_line(&format!("any read in the module at {}: its source is computed", session.source_line(origin)))
        }));
        unresolved
            .extend(member.variables.unreadable.iter().map(|problem| one_line(&session.refusal(problem).to_string())));
        MemberInfo {
            name: member.name.clone(),
            dir: estate.relative(&member.dir),
            workspace: one_line(member.workspace()),
            location: member.location.as_ref().map_or_else(|| one_line(&member.backend.kind), shown),
            unlocated: (member.unlocated.as_ref().map(|problem| session.refusal(problem)))
                .map(|why| one_line(&format!("{}; {}", why.message, why.hint.unwrap_or_default()))),
            reads: names(relations.reads.clone()),
            after: names(&relations.upstreams - &relations.reads),
            wave: relations.wave,
            alone: alone(id).map(|reason| one_line(&reason)),
            unresolved: unresolved.into_iter().collect(),
            outside: outside.into_iter().collect(),
            selected: selected.contains(&id),
        }
    });
    Overview { dir: estate.dir.clone(), binary, members: members.collect(), passed_over: estate.passed_over.clone() }
}
