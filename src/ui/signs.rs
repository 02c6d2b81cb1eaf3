//! The sign, word and style of each state. Colour never carries a meaning alone.

use jiff::Timestamp;
use ratatui::{style::Style, text::Span};

use super::{
    model::{Member, Standing},
    text::{Styled, age, gap, span, styled},
    theme::{ALARM, CAUTION, DANGER, FAINT, FOCUS, GOOD, LATER, PLAIN},
};
use crate::{
    backend::Holder,
    plan::{Action, Counts, text::one_line},
    run::{LockView, Stage, StateView},
};

#[derive(Clone, Copy)]
pub struct Mark {
    pub sign: &'static str,
    pub word: &'static str,
    pub style: Style,
}

const fn mark(sign: &'static str, word: &'static str, style: Style) -> Mark {
    Mark { sign, word, style }
}

impl Mark {
    pub fn sign(self) -> Span<'static> {
        Span::styled(self.sign, self.style)
    }

    pub fn word(self) -> Span<'static> {
        Span::styled(self.word, if self.style == CAUTION { PLAIN } else { self.style })
    }

    pub fn both(self) -> Styled {
        vec![self.sign(), gap(1), self.word()].into()
    }
}

pub fn action(action: Action) -> Mark {
    match action {
        Action::Create => mark("+", "create", GOOD),
        Action::Update => mark("~", "update", CAUTION),
        Action::Delete => mark("-", "destroy", ALARM),
        Action::Replace | Action::ReplaceCreateFirst => mark("±", "replace", ALARM),
        Action::Read => mark("«", "read", LATER),
        Action::Forget => mark("ø", "forget", CAUTION),
        Action::ForgetAndCreate => mark("ø", "forget, create", CAUTION),
        Action::Import => mark("↓", "import", FOCUS),
        Action::Move => mark("→", "move", FOCUS),
        Action::Invoke => mark("»", "invoke", LATER),
    }
}

fn tallies(counts: Counts) -> impl Iterator<Item = (Mark, usize)> {
    let all = [
        (Action::Create, counts.create),
        (Action::Update, counts.update),
        (Action::Delete, counts.delete),
        (Action::Replace, counts.replace),
        (Action::Import, counts.import),
        (Action::Move, counts.moved),
        (Action::Forget, counts.forget),
        (Action::Read, counts.read),
    ];
    all.into_iter().filter(|(_, number)| *number > 0).map(|(kind, number)| (action(kind), number))
}

/// Such as `+2 ~1`.
pub fn counts(counts: Counts) -> Styled {
    let spans = tallies(counts).flat_map(|(mark, n)| [gap(1), mark.sign(), span(n.to_string(), mark.word().style)]);
    spans.skip(1).collect::<Vec<_>>().into()
}

/// Such as `2 to create, 1 to update`.
pub fn counts_in_words(counts: Counts) -> Styled {
    let words = |(mark, n): (Mark, usize)| [Span::raw(", "), span(format!("{n} to {}", mark.word), mark.word().style)];
    tallies(counts).flat_map(words).skip(1).collect::<Vec<_>>().into()
}

/// A member's counts, or what changes where no resource does.
pub fn changes(member: &Member) -> Styled {
    match &member.plan {
        _ if member.counts != Counts::default() => counts(member.counts),
        Some(plan) if !plan.slice.invocations.is_empty() => "actions".into(),
        Some(plan) if !plan.slice.outputs.is_empty() => "outputs".into(),
        Some(plan) if !plan.slice.drift.is_empty() => "drift".into(),
        _ => Styled::default(),
    }
}

pub fn spinner(now: Timestamp) -> &'static str {
    ["◐", "◓", "◑", "◒"][(now.as_millisecond() / 250).rem_euclid(4) as usize]
}

pub fn standing(standing: Standing, now: Timestamp) -> Mark {
    match standing {
        Standing::Unplanned => mark("·", "not planned", FAINT),
        Standing::Planning => mark(spinner(now), "planning", FOCUS),
        Standing::Planned => mark("✓", "planned", FAINT),
        Standing::Unchanged => mark("·", "no changes", FAINT),
        Standing::Changing => mark("~", "changes", CAUTION),
        Standing::Deferred => mark("»", "deferred", LATER),
        Standing::Waiting => mark("○", "waiting", PLAIN),
        Standing::Applying => mark(spinner(now), "applying", FOCUS),
        Standing::Applied => mark("✓", "applied", GOOD),
        Standing::Failed => mark("✗", "failed", ALARM),
        Standing::Partial => mark("!", "partial", CAUTION),
        Standing::NotStarted => mark("-", "not started", PLAIN),
    }
}

pub fn lock(lock: Option<&LockView>) -> Styled {
    match lock {
        None => styled("…", FAINT),
        Some(LockView::Free) => styled("free", FAINT),
        Some(LockView::NotConfigured) => mark("!", "no lock", CAUTION).both(),
        Some(LockView::Ours { guards_kept_state: false }) => styled("ours", FOCUS),
        Some(LockView::Ours { guards_kept_state: true }) => styled("! ours", ALARM),
        Some(LockView::Held(_)) => styled("! held", ALARM),
        Some(LockView::Unknown(_)) => mark("?", "unknown", CAUTION).both(),
    }
}

/// Such as `ci@runner-4 for 3h 12m`.
pub fn holder(holder: &Holder, now: Timestamp) -> String {
    let who = if holder.record.who.is_empty() { "someone".to_owned() } else { one_line(&holder.record.who) };
    match holder.record.created {
        Some(created) => format!("{who} for {}", age(created, now)),
        None => who,
    }
}

pub fn state(state: Option<&StateView>) -> Styled {
    match state {
        None => Styled::default(),
        Some(StateView::Pulled { serial: None }) => styled("no state", FAINT),
        Some(StateView::Pulled { serial: Some(serial) }) => styled(format!("serial {serial}"), FAINT),
        Some(StateView::Writing) => styled("writing", FOCUS),
        Some(StateView::Retrying { attempt, .. }) => styled(format!("! retry {attempt}"), DANGER),
        Some(StateView::Written { serial }) => styled(format!("written #{serial}"), GOOD),
        Some(StateView::Unchanged { .. }) => styled("unchanged", FAINT),
        Some(StateView::NotWritten { .. }) => styled("✗ not written", ALARM),
    }
}

pub fn activity(stage: Stage) -> &'static str {
    match stage {
        Stage::Discover => "Finding the members",
        Stage::Recover => "Recovering an earlier run",
        Stage::Init => "Installing providers and modules",
        Stage::Lock => "Taking the locks",
        Stage::Pull => "Reading the states",
        Stage::Plan => "Planning",
        Stage::Review => "Waiting for approval",
        Stage::Apply => "Applying",
        Stage::Stopping => "Stopping",
        Stage::Write => "Writing the states",
    }
}
