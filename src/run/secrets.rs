//! Learns the secrets that a run may meet, beyond those that its own states and plans mark.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{NoticeKind, prepare::Run, session::Session, vault};
use crate::{
    estate::{Estate, MemberId, flag},
    plan::Secrets,
};

pub fn learn_given(session: &Session, estate: &Estate, members: &BTreeSet<MemberId>) {
    members.iter().flat_map(|id| estate[*id].secrets()).for_each(|secret| session.secrets.learn(&secret));
}

/// A secret loses its mark in the first member that reads it, so only the state that it comes from tells.
pub async fn learn_upstream(run: &Run) {
    let (estate, involved) = (run.estate(), run.involved());
    let ancestors: BTreeSet<_> = run.selected.iter().flat_map(|id| estate.relations[*id].ancestors.ones()).collect();
    let has_secret = |id: &MemberId| estate[*id].tree.root().declared("output").any(|output| flag(output, "sensitive"));
    let owners = ancestors.difference(&involved).copied().filter(has_secret);
    for failure in vault::each(owners, async |id| run.pull_one(id).await.err()).await.into_iter().flatten() {
        let cause = failure.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        run.session
            .notice(NoticeKind::Error, format!("{cause}; its secrets cannot be masked where they are passed on"));
    }
    run.selected.iter().for_each(|id| learn_replaced(run, &estate, *id));
}

/// After a rotation, a reader that has not applied yet holds the old secret, which no state marks any more.
fn learn_replaced(run: &Run, estate: &Estate, reader: MemberId) {
    let (secrets, Some(state)) = (&run.session.secrets, run.vault.state(reader)) else { return };
    let upstreams: Vec<_> = estate.relations[reader].reads.iter().filter_map(|id| run.vault.state(*id)).collect();
    for (name, old) in state.outputs_read().filter(|_| !upstreams.is_empty()) {
        for new in upstreams.iter().filter_map(|upstream| upstream.outputs.get(&name)?.get::<Value>("value")) {
            learn_where_secret(secrets, &old, &new);
        }
    }
}

fn learn_where_secret(secrets: &Secrets, old: &Value, new: &Value) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(_)) => {
            old.iter().for_each(|(key, old)| learn_where_secret(secrets, old, &new[key]));
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).for_each(|(old, new)| learn_where_secret(secrets, old, new));
        }
        (_, Value::String(text)) if secrets.is_in(text) => secrets.learn(old),
        _ => {}
    }
}
