//! A plan as a readable diff, grouped by member.

use std::fmt::Display;

use super::{
    names,
    style::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint},
};
use crate::{
    plan::{
        Action, Diagnostic, DiffBody, DiffLine, MemberPlan, Mode, OutputChange, Plan, ResourceChange, Severity, Sign,
        Slice, Unchanged, Values,
        text::{counted, disarm, one_line},
    },
    run::{Step, Tally},
};

/// One thing in a slice that has a heading and a diff.
pub enum Item<'a> {
    Resource(&'a ResourceChange),
    Drift(&'a ResourceChange),
    Output(&'a OutputChange),
}

impl<'a> Item<'a> {
    /// Deletes and replacements first.
    pub fn all(slice: &'a Slice) -> impl Iterator<Item = Self> {
        let (destroys, others): (Vec<_>, Vec<_>) = slice.resources.iter().partition(|change| change.action.destroys());
        let resources = destroys.into_iter().chain(others).chain(&slice.invocations).map(Self::Resource);
        resources.chain(slice.drift.iter().map(Self::Drift)).chain(slice.outputs.iter().map(Self::Output))
    }

    pub fn action(&self) -> Action {
        match self {
            Self::Resource(change) | Self::Drift(change) => change.action,
            Self::Output(output) => output.action,
        }
    }

    pub fn heading(&self) -> String {
        let symbol = self.action().stock_symbol();
        match self {
            Self::Resource(change) => {
                let notes = [
                    (!matches!(change.action, Action::Import | Action::Move)).then(|| change.action.to_string()),
                    change.cause.clone(),
                    change.moved_from.as_ref().map(|from| format!("moved from {from}")),
                    change.importing.as_ref().map(|id| format!("imported from {id}")),
                ];
                format!(
                    "{symbol} {}  # {}",
                    change.object(),
                    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
                )
            }
            Self::Drift(change) => {
                let what = match (change.action, &change.moved_from) {
                    (Action::Move, Some(from)) => format!("moved from {from}"),
                    (Action::Delete, _) => "deleted outside the configuration".to_owned(),
                    _ => "changed outside the configuration".to_owned(),
                };
                format!("{symbol} {}  # {what}", change.object())
            }
            Self::Output(output) if output.read_by.is_empty() => format!("{symbol} output.{}", output.name),
            Self::Output(output) => format!("{symbol} output.{}  # read by {}", output.name, names(&output.read_by)),
        }
    }

    /// Each line with its plain text.
    pub fn diff(&self) -> Vec<(DiffLine, String)> {
        let (values, reads): (&Values, &[_]) = match self {
            // The object lives on, so its attributes are not being removed.
            Self::Resource(change) if change.action == Action::Forget => return Vec::new(),
            Self::Resource(change) | Self::Drift(change) => (&change.values, &change.reads),
            Self::Output(output) => (&output.values, &[]),
        };
        let unchanged = if self.action() == Action::Import { Unchanged::Shown } else { Unchanged::Folded };
        let annotated = values.diff(unchanged).into_iter().map(|line| {
            let changed = line.depth == 0 && line.sign != Sign::Keep;
            let from: Vec<_> =
                reads.iter().filter(|(key, _)| changed && *key == line.key).map(|(_, read)| read).collect();
            let text = if from.is_empty() { line.to_string() } else { format!("{line} # from {}", names(&from)) };
            (line, text)
        });
        annotated.collect()
    }
}

/// Counted as the stock binary does.
pub fn tally<'a>(changes: impl IntoIterator<Item = &'a ResourceChange>) -> Tally {
    let mut tally = Tally::default();
    changes.into_iter().flat_map(|change| Step::of(change.action)).for_each(|step| tally.record(*step));
    tally
}

/// Such as "1 to add, 0 to change, 2 to destroy, 1 to import".
pub fn totals(slices: &[&Slice], mode: Mode) -> String {
    let sum = |count: fn(&Slice) -> usize| slices.iter().map(|slice| count(slice)).sum::<usize>();
    let Tally { add, change, destroy } = tally(slices.iter().flat_map(|slice| &slice.resources));
    let mut text = match mode {
        Mode::RefreshOnly => format!("{} changed outside the configuration", sum(|slice| slice.drift.len())),
        Mode::Normal | Mode::Destroy => format!("{add} to add, {change} to change, {destroy} to destroy"),
    };
    let others = [
        (sum(|slice| slice.counts().import), "import"),
        (sum(|slice| slice.counts().moved), "move"),
        (sum(|slice| slice.counts().forget), "forget"),
        (sum(|slice| slice.invocations.len()), "invoke"),
    ];
    text.extend(others.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!(", {count} to {verb}")));
    match sum(|slice| slice.outputs.len()) {
        0 => text,
        outputs => format!("{text}, {}", counted(outputs, "changed output")),
    }
}

/// What the approval of this plan would do, in a sentence or two.
pub fn verdict(plan: &Plan) -> String {
    let count = |is: fn(&MemberPlan) -> bool| plan.members.iter().filter(|member| is(member)).count();
    let changing =
        plan.members.iter().filter(|member| member.deferred.is_none() && member.slice.has_changes(plan.mode));
    let slices: Vec<&Slice> = changing.map(|member| &*member.slice).collect();
    let all = counted(plan.members.len(), "member");
    let round = if plan.round > 1 { format!(" for round {}", plan.round) } else { String::new() };
    let verdict = match count(MemberPlan::failed) {
        0 if slices.is_empty() && count(|member| member.deferred.is_some()) > 0 => {
            "No changes in this round.".to_owned()
        }
        0 if slices.is_empty() => format!("No changes in {all}."),
        0 => format!("Plan{round}: {}, in {} of {all}.", totals(&slices, plan.mode), slices.len()),
        failed => return format!("{failed} of {all} failed to plan."),
    };
    match count(|member| member.deferred.is_some()) {
        0 => verdict,
        deferred => format!("{verdict} Deferred to a later round: {}.", counted(deferred, "member")),
    }
}

/// What a reviewer must know about a member besides its changes, one line each.
pub fn notes(member: &MemberPlan) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(deferral) = &member.deferred {
        let join = if deferral.can_join { " (--together lets it in)" } else { "" };
        notes.push(format!("deferred, so this is a forecast: {}{join}", deferral.reason));
    }
    notes.extend(member.alone.iter().map(|reason| format!("runs alone: {reason}")));
    notes.extend(member.provisional.iter().map(|reason| format!("will be planned again: {reason}")));
    if !member.unknown_reads.is_empty() {
        notes.push(format!("unknown until apply: {}", names(&member.unknown_reads)));
    }
    for check in &member.slice.failed_checks {
        notes.push(format!("check failed: {}: {}", check.address, check.messages.join(" ")));
    }
    notes.iter().map(|note| one_line(note)).collect()
}

/// Whether there is more to say about the member than "no changes".
pub fn is_noteworthy(member: &MemberPlan, mode: Mode) -> bool {
    member.slice.has_changes(mode)
        || member.deferred.is_some()
        || member.provisional.is_some()
        || !member.slice.failed_checks.is_empty()
}

/// The plan in pieces, so that a huge one is never whole in memory. Diagnostics are not part of it.
pub fn text(plan: &Plan, mut print: impl FnMut(&str)) {
    let planned = plan.members.iter().filter(|member| !member.failed());
    let (shown, unchanged): (Vec<_>, Vec<_>) = planned.partition(|member| is_noteworthy(member, plan.mode));
    for member in &shown {
        print(&format!("{}: {}\n", paint(BOLD, one_line(&member.name)), totals(&[&member.slice], plan.mode)));
        notes(member).iter().for_each(|note| print(&format!("  {} {note}\n", paint(YELLOW, "!"))));
        Item::all(&member.slice).for_each(|item| print(&item_text(&item)));
        print("\n");
    }
    if !unchanged.is_empty() && unchanged.len() < plan.members.len() {
        print(&format!("No changes: {}\n\n", names(&unchanged.iter().map(|member| &member.name).collect::<Vec<_>>())));
    }
    // Repeated last, where a long plan cannot scroll them out of sight.
    let (now, later): (Vec<&MemberPlan>, Vec<_>) = shown.iter().partition(|member| member.deferred.is_none());
    for (heading, members) in
        [("Destroys or replaces:", now), ("A later round is forecast to destroy or replace:", later)]
    {
        let destroys: String = (members.iter())
            .flat_map(|member| member.slice.resources.iter().map(|change| (one_line(&member.name), change)))
            .filter(|(_, change)| change.action.destroys())
            .map(|(name, change)| {
                format!(
                    "  {} {name}: {}\n",
                    paint(RED, format!("{:>3}", change.action.stock_symbol())),
                    change.object()
                )
            })
            .collect();
        if !destroys.is_empty() {
            print(&format!("{}\n{destroys}\n", paint(RED.bold(), heading)));
        }
    }
    print(&format!("{}\n", paint(BOLD, verdict(plan))));
}

/// The line that names a plan for approval.
pub fn digest(plan: &Plan) -> String {
    if plan.has_changes() && !plan.has_errors() { format!("Digest: {}\n", plan.digest) } else { String::new() }
}

fn item_text(item: &Item) -> String {
    let style = match item.action() {
        Action::Create => GREEN.bold(),
        action if action.destroys() => RED.bold(),
        _ => BOLD,
    };
    let mut text = format!("\n  {}\n", paint(style, item.heading()));
    for (line, plain) in item.diff() {
        let painted = match line.sign {
            _ if line.forces_replacement => paint(RED, plain),
            _ if matches!(line.body, DiffBody::Folded(_)) => paint(DIM, plain),
            sign => {
                let style = match sign {
                    Sign::Add => GREEN,
                    Sign::Remove => RED,
                    Sign::Change => YELLOW,
                    Sign::Keep => PLAIN,
                };
                plain.replacen(&sign.to_string(), &paint(style, sign), 1)
            }
        };
        text += &format!("      {painted}\n");
    }
    text
}

pub fn diagnostic(member: Option<&impl Display>, diagnostic: &Diagnostic) -> String {
    let label = match diagnostic.severity {
        Severity::Error => paint(RED.bold(), "error:"),
        Severity::Warning => paint(BOLD, "warning:"),
    };
    let member = member.map_or_default(|member| format!("{member}: "));
    let mut text = format!("{label} {}\n", one_line(&format!("{member}{}", diagnostic.summary)));
    let place = [diagnostic.source.as_ref().map(ToString::to_string), diagnostic.address.clone()];
    if let place @ [_, ..] = place.into_iter().flatten().collect::<Vec<_>>().as_slice() {
        text += &format!("  at {}\n", names(place));
    }
    text.extend(disarm(diagnostic.detail.trim()).lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n"));
    text
}
