//! The last two lines: how things stand, and the keys that work now.

use super::{Dashboard, navigate::Lead};
use crate::{
    plan::text::{counted, one_line},
    run::{Outcome, Report, Stage, StateFate},
    ui::{
        detail::Entry,
        keys::{Action, Direction, Motion, Pane},
        model::{Member, Phase, Standing},
        overlay::{Hint, Overlay},
        signs,
        text::{Styled, first_line, gap, join, shorten, some_of, spaced, span, spread, styled, wrap},
        theme::{ALARM, CAUTION, DANGER, FAINT, FOCUS, GOOD, PLAIN},
    },
};

const MESSAGE_ROWS: usize = 3;

fn trouble(text: impl Into<String>) -> Styled {
    vec![span("✗ ", ALARM), span(text, DANGER)].into()
}

fn warning(text: impl Into<String>) -> Styled {
    vec![span("! ", CAUTION), span(text, PLAIN)].into()
}

fn success(text: impl Into<String>) -> Styled {
    vec![span("✓ ", GOOD), span(text, PLAIN)].into()
}

impl Dashboard {
    fn line_width(&self) -> usize {
        usize::from(self.area.width).saturating_sub(2)
    }

    pub(super) fn message(&self) -> Vec<Styled> {
        let line = match &self.notice {
            _ if matches!(self.overlay, Some(Overlay::Search(_))) => Styled::default(),
            Some(notice) if notice.fades.is_some() => styled(one_line(&notice.text), FOCUS),
            Some(notice) => trouble(one_line(&notice.text)),
            None => self.standing(),
        };
        wrap(line, self.line_width(), 2).into_iter().take(MESSAGE_ROWS).collect()
    }

    fn named(&self, wanted: impl Fn(&Member) -> bool) -> Option<String> {
        Some(some_of(self.run.members.iter().filter(|member| wanted(member)).map(Member::name), 3))
            .filter(|names| !names.is_empty())
    }

    fn standing(&self) -> Styled {
        let busy = |text: String| vec![span(signs::spinner(self.now), FOCUS), gap(1), span(text, PLAIN)].into();
        match &self.run.phase {
            Phase::Applying(_) if self.quitting => {
                busy("Quitting once this apply has ended and its states are written.".into())
            }
            _ if self.quitting => busy("Quitting.".into()),
            _ if !self.run.unfinished.is_empty() => {
                warning("An earlier run did not finish, and has to be recovered first.")
            }
            Phase::Applying(Stage::Stopping) => {
                busy("Stopping: what is under way finishes, then the states are written.".into())
            }
            Phase::Applying(_) if let Some(names) = self.named(Member::has_write_trouble) => {
                trouble(format!("Cannot write the state of {names} yet. Press 3 to see why."))
            }
            Phase::Applying(_) if let Some(names) = self.named(|member| member.standing() == Standing::Failed) => {
                trouble(format!("{names} failed. What does not depend on it goes on."))
            }
            Phase::Planning(stage) | Phase::Applying(stage) => busy(format!("{}…", signs::activity(*stage))),
            Phase::Review => self.review_standing(),
            Phase::Finished(_) if self.options != self.planned => warning("Press p to plan with the marks."),
            Phase::Finished(report) => self.final_standing(report),
        }
    }

    fn review_standing(&self) -> Styled {
        if self.read_only {
            return styled("Read-only: nothing can be applied from here.", FAINT);
        }
        if let Some(reason) = self.obstacle(Action::Approve) {
            return warning(reason);
        }
        let destroyed = self.run.totals.delete + self.run.totals.replace;
        let changing = self.run.members.iter().filter(|member| member.changing);
        let seen = changing.clone().filter(|member| member.seen).count();
        let seen = styled(format!(" Looked at {seen} of {} with changes.", counted(changing.count(), "member")), FAINT);
        let round = self.run.round;
        let lead = match (destroyed, self.run.has_rounds()) {
            (0, false) => success("Nothing is destroyed."),
            (0, true) => success(format!("Round {round} destroys nothing.")),
            (_, false) => warning(format!("Destroys {}.", counted(destroyed, "object"))),
            (_, true) => warning(format!("Round {round} destroys {}.", counted(destroyed, "object"))),
        };
        join([lead, seen])
    }

    fn final_standing(&self, report: &Report) -> Styled {
        let written = report.members.iter().filter(|member| member.state == StateFate::Written).count();
        let written = format!("{} written", counted(written, "state"));
        let orphans: usize = report.members.iter().map(|member| member.to_import.len()).sum();
        let applied = self.run.applying_since.is_some();
        let failed = self.named(|member| member.standing() == Standing::Failed);
        let cause = report.failure.as_ref().map_or_default(|failure| one_line(first_line(&failure.message)));
        match (report.outcome, failed) {
            _ if !self.run.stale.is_empty() => trouble("The plan is out of date, and nothing was applied."),
            (Outcome::Unwritten, _) => {
                let names = self.named(Member::has_write_trouble).unwrap_or_else(|| "a member".to_owned());
                trouble(format!("The state of {names} is not written. It is kept until it is recovered."))
            }
            _ if orphans > 0 => trouble(format!(
                "{} may be in no state. Import or delete what the result lists before the next apply.",
                counted(orphans, "object")
            )),
            (Outcome::Interrupted, _) if applied => {
                warning(format!("Interrupted. What had applied is saved: {written}."))
            }
            (Outcome::Interrupted, _) => warning("Interrupted. Nothing was applied."),
            (Outcome::Failed, Some(names)) if applied => {
                let left = self.named(|member| member.standing() == Standing::NotStarted);
                let left = left.map_or_default(|left| format!(", so {left} did not start"));
                trouble(format!("{names} failed{left}. {written}."))
            }
            (Outcome::Failed, Some(names)) if self.run.plan.is_some() => {
                trouble(format!("{names} failed, so nothing can be applied."))
            }
            (Outcome::Failed, _) => trouble(shorten(&cause, self.line_width() * 3 / 2)),
            (Outcome::ChangesRemain, _) => warning(format!("{written}, and changes remain for another round.")),
            _ if applied => success(format!("Applied {}. {written}.", counted(self.run.progress().0, "change"))),
            _ if self.run.plan.as_ref().is_some_and(|plan| plan.has_changes()) => styled("Nothing was applied.", FAINT),
            _ => success("No changes."),
        }
    }

    /// The most useful first, since the last give way on a narrow screen.
    fn hints(&self) -> Vec<Hint> {
        use Action::*;
        let run = &self.run;
        let mut hints = Vec::new();
        let mut offer =
            |when: bool, hint: Hint| hints.extend((when && self.obstacle(hint.0).is_none()).then_some(hint));
        let finished = run.finished_at.is_some();
        let has_failure = run.members.iter().any(|member| member.standing() == Standing::Failed);
        let on_change = self.entry().is_some_and(Entry::is_item);
        let reviewing = !self.shows_progress() && self.graph.is_none() && self.focus != Pane::Locks;
        let can_go_back = !self.trail.is_empty() || !self.view.filter.is_empty() || self.zoomed || self.graph.is_some();
        for action in [Approve, Recover, RetryWrites, Force, Release] {
            offer(true, Hint::of(action));
        }
        offer(run.is_applying() && !self.interrupted, Hint::of(Interrupt));
        offer(finished || self.options != self.planned, Hint::of(Plan));
        offer(true, Hint::of(NextError));
        let droppable = self.subject().is_none_or(|at| run.members[at].standing() == Standing::Failed);
        offer(has_failure && droppable && reviewing, Hint::of(Drop));
        offer(reviewing, Hint::of(LetIn));
        offer(can_go_back, Hint::of(Back));
        offer(reviewing, Hint::of(Destructive(Direction::Forward)));
        offer(true, Hint(Trace, if matches!(self.lead(), Some(Lead::Readers(_))) { "readers" } else { "upstream" }));
        offer(true, Hint(Move(Motion::Down), "move"));
        offer(self.graph.is_some(), Hint::of(Sideways(Direction::Backward)));
        offer(self.graph.is_some(), Hint::of(Sideways(Direction::Forward)));
        offer(self.focus == Pane::Members || self.graph.is_some(), Hint::of(Open));
        offer(on_change, Hint(Open, "fold"));
        offer(self.focus == Pane::Locks, Hint::of(RefreshLocks));
        offer(self.shows_progress(), Hint(CycleTab(Direction::Forward), self.view.tab.next(Direction::Forward).word()));
        offer(reviewing, Hint::of(Search));
        offer(self.graph.is_none() && !on_change, Hint::of(Graph));
        for action in [CopyAddress, Edit, Target, Replace] {
            offer(true, Hint::of(action));
        }
        for action in [CyclePane(Direction::Forward), Filter, Browse, Zoom, PlanOptions] {
            offer(self.graph.is_none(), Hint::of(action));
        }
        hints
    }

    pub(super) fn footer(&self) -> Styled {
        let (hints, fixed) = match &self.overlay {
            Some(overlay) => (overlay.hints(), Styled::default()),
            None => (self.hints(), spaced([Action::Help, Action::Quit].map(|action| Hint::of(action).line()))),
        };
        let mut room = self.line_width().saturating_sub(fixed.width());
        let fitting = hints.iter().map(Hint::line).map_while(|hint| {
            room = room.checked_sub(hint.width() + 2)?;
            Some(hint)
        });
        spread(spaced(fitting), fixed, self.line_width())
    }
}
