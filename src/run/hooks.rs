//! Runs the user's hooks.

use std::path::Path;

use super::{Event, Failure, NoticeKind, session::Session};
use crate::{
    estate::{Estate, MemberId, Moment},
    tool::Invocation,
};

/// How much of a failed hook's output its error repeats.
const LAST_LINES: usize = 10;

/// The estate's hook, then the member's.
pub fn commands(estate: &Estate, id: MemberId, moment: Moment) -> impl Iterator<Item = &String> {
    [&estate.hooks, &estate[id].hooks].into_iter().filter_map(move |hooks| hooks.get(&moment))
}

pub fn exist(estate: &Estate, id: MemberId, moment: Moment) -> bool {
    commands(estate, id, moment).next().is_some()
}

pub async fn run(
    session: &Session,
    estate: &Estate,
    id: MemberId,
    moment: Moment,
    plan_json: Option<&Path>,
) -> Result<(), Failure> {
    let member = &estate[id];
    for command in commands(estate, id, moment) {
        let mut shell = Invocation::new("/bin/sh", &member.dir, member.env())
            .args(["-c", &format!("exec 2>&1\n{command}")])
            .env("TFCOMPOSE_MEMBER", &*member.name)
            .env("TFCOMPOSE_ESTATE", &estate.dir)
            .env("TF_WORKSPACE", member.workspace());
        if let Some(path) = plan_json {
            shell = shell.env("TFCOMPOSE_PLAN_JSON", path);
        }
        let mut last = std::collections::VecDeque::new();
        let ended = shell.lines(|line| {
            let line = session.mask(String::from_utf8_lossy(line));
            last.drain(..last.len().saturating_sub(LAST_LINES - 1));
            last.push_back(format!("\n{line}"));
            session.emit(Event::Log { member: member.name.clone(), origin: moment.to_string(), line });
        });
        let why = match ended.await {
            Ok(done) if done.status.success() => continue,
            Ok(done) => done.status.to_string(),
            Err(error) => format!("{error:#}"),
        };
        let hint = if moment == Moment::AfterApply {
            "its changes are applied and its state is written"
        } else {
            "nothing was applied in this round"
        };
        return Err(session
            .failure(format!("its {moment} hook failed ({why}){}", String::from_iter(last)))
            .of(&member.name)
            .hint(hint));
    }
    Ok(())
}

/// In order, stopping at the first that fails. True if any ran.
pub async fn run_all(
    session: &Session,
    estate: &Estate,
    members: impl IntoIterator<Item = MemberId>,
    moment: Moment,
) -> Result<bool, Failure> {
    let mut ran = false;
    for id in members.into_iter().filter(|id| exist(estate, *id, moment)) {
        run(session, estate, id, moment, None).await?;
        ran = true;
    }
    Ok(ran)
}

/// Every one, also after another has failed, since no later run would make up for it.
pub async fn run_after_apply(
    session: &Session,
    estate: &Estate,
    members: impl IntoIterator<Item = MemberId>,
) -> Result<(), Failure> {
    let mut first = None;
    for id in members {
        if let Err(failure) = run(session, estate, id, Moment::AfterApply, None).await {
            session.note(&estate[id].name, |report| _ = report.error.get_or_insert(failure.message.clone()));
            match first {
                Some(_) => session.notice(NoticeKind::Error, failure),
                None => first = Some(failure),
            }
        }
    }
    first.map_or(Ok(()), Err)
}
