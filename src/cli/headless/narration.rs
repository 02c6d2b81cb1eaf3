//! Events as plain lines that name their member.

use std::time::Duration;

use super::activity::{Activity, since};
use crate::{
    cli::{
        locks::holder,
        render::{
            self, elapsed, names,
            style::{GREEN, PLAIN, RED, paint},
        },
    },
    plan::text::{counted, one_line},
    run::{Event, Flight, LockView, NoticeKind, Progress, Stage, StateView, Status, Verbs},
};

/// An operation is worth a reminder after this long.
const SLOW: Duration = Duration::from_secs(10);
const MOST_REMINDERS: usize = 20;

/// Whether progress bars already tell what this event would.
pub fn is_routine(event: &Event) -> bool {
    matches!(
        event,
        Event::Operation { progress: Progress::Started | Progress::Done { .. }, .. }
            | Event::State { state: StateView::Written { .. }, .. }
    ) || matches!(event, Event::Stage { stage, .. } if *stage != Stage::Stopping)
}

/// Whole lines, or nothing. `took` is the time of the operation that the event ends.
pub fn narrate(event: &Event, took: Option<Duration>) -> Option<String> {
    let (member, style, text) = match event {
        Event::Estate(overview) => {
            let selected = overview.members.iter().filter(|member| member.selected).count();
            let (dir, members) = (render::path(&overview.dir), counted(selected, "member"));
            let binary = if overview.binary.is_empty() { String::new() } else { format!(", with {}", overview.binary) };
            (None, PLAIN, format!("{members} in {dir}{binary}"))
        }
        Event::Unfinished(runs) => {
            let lines = runs.iter().map(|run| {
                format!("Run {} by {} did not finish ({}): {}", run.run, run.who, names(&run.members), run.what)
            });
            return Some(lines.map(|line| one_line(&line) + "\n").collect());
        }
        Event::Stage { stage: Stage::Discover | Stage::Review, .. } => return None,
        Event::Stage { stage: Stage::Stopping, .. } => {
            (None, PLAIN, "Stopping: what is in flight finishes first, then the states are written.".to_owned())
        }
        Event::Stage { round: round @ 2.., stage } => (None, PLAIN, format!("Round {round}: {}...", doing(*stage))),
        Event::Stage { stage, .. } => {
            let (first, rest) = doing(*stage).split_at(1);
            (None, PLAIN, format!("{}{rest}...", first.to_uppercase()))
        }
        Event::Status { member, status } => match status {
            Status::Applied => (Some(member), GREEN, "applied".to_owned()),
            Status::Failed => (Some(member), RED, "failed".to_owned()),
            Status::Partial => (Some(member), RED, "stopped part way".to_owned()),
            Status::NotStarted { because } => (Some(member), PLAIN, format!("not started: {because}")),
            _ => return None,
        },
        Event::Operation { member, address, step, progress } => {
            let Verbs { plain, ongoing, past } = step.verbs();
            let took = elapsed(took.unwrap_or_default());
            let (style, what) = match progress {
                Progress::Started => (PLAIN, format!("{ongoing}...")),
                Progress::Done { id: Some(id) } => (PLAIN, format!("{past} in {took} [id={id}]")),
                Progress::Done { id: None } => (PLAIN, format!("{past} in {took}")),
                Progress::Failed => (RED, format!("failed to {plain} after {took}")),
            };
            (Some(member), style, format!("{address}: {what}"))
        }
        Event::Log { member, origin, line } => (Some(member), PLAIN, format!("{origin}: {line}")),
        Event::Diagnostic { member, diagnostic } => return Some(render::plan::diagnostic(member.as_ref(), diagnostic)),
        Event::Lock { member, lock: LockView::Held(held) } => {
            (Some(member), PLAIN, format!("locked {}", holder(&held.holder.record)))
        }
        Event::State { member, state } => match state {
            StateView::Written { serial } => (Some(member), PLAIN, format!("state written, serial {serial}")),
            StateView::Retrying { error, attempt, gives_up, .. } => {
                (Some(member), RED, format!("write {attempt} failed, retrying until {gives_up:.0}: {error}"))
            }
            StateView::NotWritten { error, .. } => (Some(member), RED, format!("state not written: {error}")),
            _ => return None,
        },
        Event::Notice { kind, text } => (None, if *kind == NoticeKind::Error { RED } else { PLAIN }, text.clone()),
        _ => return None,
    };
    let member = member.map_or_default(|member| format!("{member}: "));
    Some(paint(style, one_line(&(member + &text))) + "\n")
}

/// What is taking long. Never empty, so that a pipeline sees that the run is alive.
pub fn reminder(activity: &Activity) -> String {
    let flights = activity.members.iter().flat_map(|(name, member)| member.work.flights().map(move |one| (name, one)));
    let mut slow: Vec<_> = flights.filter(|(_, flight)| since(flight.since) >= SLOW).collect();
    slow.sort_by_key(|(_, flight)| flight.since);
    let slow = slow.into_iter().map(|(member, Flight { since: start, address, step })| {
        one_line(&format!("{member}: {address}: still {}, {}", step.verbs().ongoing, elapsed(since(start)))) + "\n"
    });
    let progress = match activity.progress() {
        (_, 0) => String::new(),
        (done, total) => format!(", {done} of {total}"),
    };
    let overall = format!("Still {}, {}{progress}\n", doing(activity.stage), elapsed(activity.in_stage()));
    slow.take(MOST_REMINDERS).chain([overall]).collect()
}

pub fn doing(stage: Stage) -> &'static str {
    match stage {
        Stage::Discover => "discovering",
        Stage::Recover => "recovering",
        Stage::Init => "initialising",
        Stage::Lock => "locking",
        Stage::Pull => "reading states",
        Stage::Plan => "planning",
        Stage::Review => "waiting for approval",
        Stage::Apply => "applying",
        Stage::Stopping => "stopping",
        Stage::Write => "writing states",
    }
}
