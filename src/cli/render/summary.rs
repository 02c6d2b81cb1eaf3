//! How a run ended, member by member. The failure itself is printed with the exit status.

use std::path::Path;

use super::{
    command_line, elapsed, names, path,
    style::{BOLD, GREEN, RED, paint},
    table, word,
};
use crate::{
    plan::text::{counted, one_line},
    run::{MemberOutcome, MemberReport, Outcome, Report, StateFate, Tally},
};

const IMPORT: &str = "Import or delete the objects above before the next apply.";

pub fn summary(report: &Report, estate: &Path) -> String {
    let approved = !report.approvals.is_empty();
    let took_part = |member: &&MemberReport| {
        member.state != StateFate::Unchanged
            || member.lock_held
            || !member.to_import.is_empty()
            || (approved && member.status != MemberOutcome::NoChanges)
    };
    let members: Vec<_> = report.members.iter().filter(took_part).collect();
    let mut text = String::new();
    if !members.is_empty() {
        let header = ["MEMBER", "RESULT", "ADDED", "CHANGED", "DESTROYED", "STATE"];
        text = format!("\n{}\n", table(header, members.iter().map(|member| row(member))));
    }
    for member in &members {
        text.extend(follow_ups(member).iter().map(|line| one_line(&format!("{}: {line}", member.name)) + "\n"));
    }
    text + &conclusion(report, estate, !members.is_empty())
}

fn row(member: &MemberReport) -> [String; 6] {
    let count = |of: fn(&Tally) -> usize| match (of(&member.done), of(&member.planned)) {
        (done, planned) if done == planned => done.to_string(),
        (done, planned) => format!("{done} of {planned}"),
    };
    let serial =
        member.serial.filter(|_| member.state == StateFate::Written).map(|serial| format!(", serial {serial}"));
    let lock = if member.lock_held { ", lock held" } else { "" };
    [
        member.name.to_string(),
        word(member.status),
        count(|tally| tally.add),
        count(|tally| tally.change),
        count(|tally| tally.destroy),
        format!("{}{}{lock}", word(member.state), serial.unwrap_or_default()),
    ]
}

/// What the operator has to see to.
fn follow_ups(member: &MemberReport) -> Vec<String> {
    let mut lines: Vec<_> = member.error.iter().filter_map(|error| error.lines().next()).map(str::to_owned).collect();
    lines.extend(member.kept.iter().map(|kept| format!("its state is kept in {}", path(kept))));
    if !member.tainted.is_empty() {
        lines.push(format!("tainted, so the next apply replaces it: {}", names(&member.tainted)));
    }
    lines.extend(member.to_import.iter().map(|orphan| match &orphan.id {
        Some(id) => format!("created and in no state: import {}", shell_words::join([&orphan.address, id])),
        None => format!("may have been created, and is in no state: {}", orphan.address),
    }));
    lines
}

fn conclusion(report: &Report, estate: &Path, touched: bool) -> String {
    let sum = |of: fn(&Tally) -> usize| report.members.iter().map(|member| of(&member.done)).sum::<usize>();
    let done = format!(
        "{} added, {} changed, {} destroyed",
        sum(|tally| tally.add),
        sum(|tally| tally.change),
        sum(|tally| tally.destroy)
    );
    let start = report.approvals.first().map_or(report.started, |approval| approval.at);
    let took = elapsed(report.finished.duration_since(start).unsigned_abs());
    let has_orphans = report.members.iter().any(|member| !member.to_import.is_empty());
    let (style, sentence) = match report.outcome {
        Outcome::Done if !touched && !report.releases.is_empty() => return String::new(),
        Outcome::Done if !touched => (BOLD, "Nothing to apply.".to_owned()),
        Outcome::Done if has_orphans => (BOLD, format!("Recovered. {IMPORT}")),
        Outcome::Done if report.approvals.is_empty() && report.members.iter().any(|member| member.round.is_some()) => {
            (BOLD, "Nothing to apply. What the refresh found is written.".to_owned())
        }
        Outcome::Done if report.approvals.is_empty() => (GREEN, "Recovered: every state is written.".to_owned()),
        Outcome::Done => (GREEN, format!("Applied in {took}: {done}.")),
        Outcome::Declined => (BOLD, "Not approved. Nothing was applied.".to_owned()),
        Outcome::Failed if !touched => return String::new(),
        Outcome::Failed => (RED, format!("Failed after {took}: {done}.")),
        Outcome::ChangesRemain => {
            (BOLD, format!("Applied in {took}: {done}. Changes remain: another round needs its own plan and approval."))
        }
        Outcome::Unwritten => {
            let unwritten = report.members.iter().filter(|member| member.state == StateFate::NotWritten).count();
            let recover = command_line(estate, &["recover"]);
            (RED, format!("{} not written. Run `{recover}`.", counted(unwritten, "state")))
        }
        Outcome::Interrupted if !touched => (BOLD, "Interrupted. Nothing was applied.".to_owned()),
        Outcome::Interrupted if has_orphans => (RED, format!("Interrupted after {took}: {done}. {IMPORT}")),
        Outcome::Interrupted => (BOLD, format!("Interrupted after {took}: {done}. Every state is written.")),
    };
    paint(style.bold(), sentence) + "\n"
}
