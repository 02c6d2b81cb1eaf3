//! The last look before an apply: totals, everything that is destroyed, and what was not looked at.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::{Frame, Reply, text_height, text_width};
use crate::{
    plan::{Counts, Digest, Mode, Plan, text::counted},
    run::Options,
    ui::{
        keys::Motion,
        model::{Change, Member, Run},
        panes::{Scene, draw_lines},
        signs,
        text::{Styled, gap, join, shorten, some_of, span, spread, styled, wrap},
        theme::{ALARM, CAUTION, DANGER, FAINT, FOCUS, LATER, PLAIN, STRONG},
    },
};

pub struct Approval {
    pub digest: Digest,
    title: String,
    /// Stays put while the list under it scrolls.
    summary: Vec<Styled>,
    destroyed: Vec<Arc<Change>>,
    first: usize,
}

impl Approval {
    pub fn new(run: &Run, plan: &Plan, options: &Options) -> Self {
        let destructive = run.destructive.iter().map(|&at| &run.changes[at]);
        let destroyed: Vec<_> = destructive.filter(|change| !change.forecast).cloned().collect();
        let changing = run.members.iter().filter(|member| member.changing);
        let totals = match run.totals {
            _ if plan.mode == Mode::RefreshOnly => "Updates the states to match what exists".into(),
            totals if totals == Counts::default() => "Changes no resource, only outputs or actions".into(),
            totals => signs::counts_in_words(totals),
        };
        let mut summary = vec![
            join([totals, format!(", in {}.", counted(changing.clone().count(), "member")).into()]),
            styled(format!("digest {}", plan.digest), FAINT),
        ];
        let mut note = |sign, style, lead: &str, names: Vec<&str>| {
            if !names.is_empty() {
                summary.push(vec![span(sign, style), span(format!(" {lead} {}", some_of(names, 8)), PLAIN)].into());
            }
        };
        note("!", CAUTION, "Not looked at:", changing.filter(|member| !member.seen).map(Member::name).collect());
        let deferred = run.members.iter().filter(|member| member.deferral().is_some());
        note("»", LATER, "Left for a later round:", deferred.map(Member::name).collect());
        note("!", CAUTION, "Only these targets:", options.targets.iter().map(|mark| &*mark.address).collect());
        note("!", CAUTION, "Excluded:", options.excludes.iter().map(|mark| &*mark.address).collect());
        note(
            "!",
            CAUTION,
            "Dropped, with their readers:",
            options.selection.dropped.iter().map(|name| &**name).collect(),
        );
        summary.push(Styled::default());
        summary.push(match destroyed.len() {
            0 => styled("Nothing is destroyed.", PLAIN),
            count => styled(format!("Destroys {}:", counted(count, "object")), ALARM),
        });
        let title = match (plan.mode, plan.round) {
            (Mode::Destroy, _) => "Apply this DESTROY plan?".to_owned(),
            (_, 1) => "Apply this plan?".to_owned(),
            (_, round) => format!("Apply round {round}?"),
        };
        Self { digest: plan.digest.clone(), title, summary, destroyed, first: 0 }
    }

    /// The summary as it fits, and how many of the destroyed fit under it.
    fn layout(&self, screen: Rect) -> (Vec<Styled>, usize) {
        let mut summary: Vec<_> =
            self.summary.iter().flat_map(|line| wrap(line.clone(), text_width(screen), 2)).collect();
        if summary.len() + 2 > text_height(screen) {
            summary = self.summary.iter().filter(|line| line.width() > 0).cloned().collect();
            let surplus = (summary.len() + 2).saturating_sub(text_height(screen)).min(summary.len() - 2);
            summary.drain(1..=surplus);
        }
        let room = text_height(screen).saturating_sub(summary.len());
        (summary, if self.destroyed.len() > room { room.saturating_sub(1) } else { self.destroyed.len() })
    }

    pub(super) fn scroll(&mut self, motion: Motion, screen: Rect) -> Reply {
        let page = self.layout(screen).1;
        self.first = motion.applied(self.first, page, self.destroyed.len() - page + 1);
        Reply::Stay
    }

    pub(super) fn draw(&self, frame: Frame, scene: &Scene) {
        let width = text_width(frame.screen);
        let (mut lines, page) = self.layout(frame.screen);
        let first = self.first.min(self.destroyed.len() - page);
        for change in self.destroyed.iter().skip(first).take(page) {
            let mark = signs::action(change.action);
            let whole = format!("{}: {}", scene.run.members[change.member].name(), change.address());
            let address = span(shorten(&whole, width.saturating_sub(mark.word.len() + 4)), STRONG);
            lines.push(spread(vec![gap(1), mark.sign(), gap(1), address].into(), mark.word().into(), width));
        }
        if page < self.destroyed.len() {
            let place = format!(" {} to {} of {}; j and k scroll", first + 1, first + page, self.destroyed.len());
            lines.push(styled(place, DANGER));
        }
        let accent = if self.destroyed.is_empty() { FOCUS } else { DANGER };
        let (area, buffer) = frame.open(&self.title, accent, lines.len());
        draw_lines(lines, area, buffer);
    }
}
