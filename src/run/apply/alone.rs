//! After the stock binary has applied a member by itself: what became of its state and its lock.

use std::fs;

use super::harvest::{self, ERRORED_STATE, Harvest, Remains};
use crate::{
    compose::State,
    estate::MemberId,
    run::{Event, Failure, NoticeKind, StateFate, StateView, prepare::Run},
};

/// The state that the stock binary could not write, if one lies in the member's directory and is ahead of the stored one.
fn errored_state(run: &Run, id: MemberId) -> Option<State> {
    let member = &run.estate()[id];
    let errored = State::parse(&fs::read(member.dir.join(ERRORED_STATE)).ok()?).ok()?;
    let is_ahead = match run.vault.state(id).filter(|stored| !stored.is_empty()) {
        Some(stored) => {
            stored.lineage == errored.lineage && stored.serial <= errored.serial && !stored.means_the_same(&errored)
        }
        None => !member.shares_dir && !errored.is_empty() && run.vault.content_hash(id).is_empty(),
    };
    is_ahead.then_some(errored)
}

fn push_hint(run: &Run, id: MemberId) -> String {
    format!(
        "run `{} state push {ERRORED_STATE}` in its directory, or remove that file",
        run.estate()[id].backend.flavor.program()
    )
}

/// Planning from the stored state would create those objects again.
pub fn refuse_errored_states(run: &Run) -> Result<(), Failure> {
    let Some(&id) = run.selected.iter().find(|id| errored_state(run, **id).is_some()) else { return Ok(()) };
    let failure = run.session.failure(format!("its {ERRORED_STATE} holds changes that the stored state lacks"));
    Err(failure.of(&run.estate()[id].name).hint(push_hint(run, id)))
}

pub async fn read_back(run: &Run, id: MemberId, harvest: &mut Harvest, remains: &Remains<'_>) -> Result<(), Failure> {
    let (session, vault, member) = (&run.session, &run.vault, &run.estate()[id]);
    let (last_good, before) = (vault.state(id), vault.content_hash(id));
    let pulled = run.pull_one(id).await;
    if !remains.ended_cleanly && member.native && vault.is_held_by_another(id).await {
        session.note(&member.name, |report| report.lock_held = true);
        session.notice(
            NoticeKind::Error,
            format!("{0}: the binary left its lock; release it with `tfcompose unlock {0}`", member.name),
        );
    }
    let errored = errored_state(run, id).filter(|_| !remains.activity.succeeded);
    // Killed as it wrote, the binary leaves a local state empty or cut off.
    let is_wrecked =
        !remains.ended_cleanly && member.backend.kind == "local" && (pulled.is_err() || vault.state(id).is_none());
    let rescued = errored.clone().or(last_good.filter(|_| is_wrecked).as_deref().cloned());
    if let Some(own) = remains.activity.members.get(&id).filter(|_| pulled.is_ok() || rescued.is_some()) {
        harvest.orphans = harvest::orphans(own, rescued.as_ref().or(vault.state(id).as_deref()));
    }
    match rescued {
        Some(state) if member.native => drop(vault.set_aside(id, state, "the binary could not write it").await),
        Some(_) => {
            let why = format!("the binary could not write its state; {}", push_hint(run, id));
            vault.mark_unwritten(id, &why, Some(member.dir.join(ERRORED_STATE)));
        }
        None => {
            pulled?;
            if let Some(state) = vault.state(id).filter(|_| vault.content_hash(id) != before) {
                session.note(&member.name, |report| report.state = StateFate::Written);
                session.emit(Event::State {
                    member: member.name.clone(),
                    state: StateView::Written { serial: state.serial },
                });
            }
        }
    }
    Ok(())
}
