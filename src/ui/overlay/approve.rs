//! The last look before an apply: totals, everything that is destroyed, and what calls for care.

use ratatui::layout::Rect;

use super::{Frame, Reply, text_height, text_width};
use crate::{
    plan::{
        Action, Counts, Digest, MemberPlan, Mode, Plan,
        text::{counted, one_line},
    },
    run::{LockView, MemberAddress, Options},
    ui::{
        keys::Motion,
        model::{Change, Item, Member, Part, Run},
        panes::draw_lines,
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
    destroyed: Vec<Doomed>,
    first: usize,
}

struct Doomed {
    action: Action,
    name: String,
}

impl Doomed {
    fn new(change: &Change, run: &Run) -> Self {
        let object = match change.item() {
            Item::Resource(resource) => resource.object(),
            Item::Output(output) => output.name.clone(),
        };
        Self { action: change.action, name: format!("{}: {object}", run.members[change.member].name()) }
    }

    /// In full, since two addresses can differ anywhere, unless it would take more than `most` rows.
    fn rows(&self, width: usize, most: usize) -> Vec<Styled> {
        let mark = signs::action(self.action);
        let room = width.saturating_sub(mark.word.len() + 4);
        let mut parts = wrap(styled(&self.name, STRONG), room, 0);
        if parts.len() > most {
            parts = vec![styled(shorten(&self.name, room), STRONG)];
        }
        let last = parts.len() - 1;
        let row = |(at, part)| {
            let lead = if at == 0 { vec![gap(1), mark.sign(), gap(1)].into() } else { gap(3).into() };
            spread(join([lead, part]), if at == last { mark.word().into() } else { Styled::default() }, width)
        };
        parts.into_iter().enumerate().map(row).collect()
    }
}

/// How many of them fit in `room` rows.
fn fitting<'a>(destroyed: impl Iterator<Item = &'a Doomed>, width: usize, room: usize) -> usize {
    let mut used = 0;
    let fits = |doomed: &&Doomed| {
        used += doomed.rows(width, room).len();
        used <= room
    };
    destroyed.take_while(fits).count()
}

fn totals(run: &Run, mode: Mode) -> Styled {
    let invoked = run.changes.iter().filter(|change| change.part == Part::Invocation && !change.forecast).count();
    let totals = match run.totals {
        _ if mode == Mode::RefreshOnly => "Updates the states to match what exists".into(),
        totals if totals != Counts::default() => signs::counts_in_words(totals),
        _ if invoked > 0 => "Changes no resource".into(),
        _ => "Changes no resource, only outputs".into(),
    };
    let invoked = if invoked > 0 { format!(", {} to invoke", counted(invoked, "action")) } else { String::new() };
    let changing = run.members.iter().filter(|member| member.changing).count();
    join([totals, styled(invoked, LATER), format!(", in {}.", counted(changing, "member")).into()])
}

/// All that makes this plan less complete, or less safe, than it looks.
fn cautions(run: &Run, mode: Mode, options: &Options) -> Vec<Styled> {
    let members = |wanted: &dyn Fn(&Member) -> bool| {
        some_of(run.members.iter().filter(|member| wanted(member)).map(Member::name), 8)
    };
    let plans = |wanted: fn(&MemberPlan) -> bool| members(&|member| member.plan.as_ref().is_some_and(wanted));
    let marks = |marks: &[MemberAddress]| {
        some_of(marks.iter().map(|mark| one_line(&format!("{}:{}", mark.member, mark.address))), 8)
    };
    let is_let_in = |member: &Member| {
        mode == Mode::Normal
            && options.together.includes(&member.info.name)
            && member.changing
            && member.destroys()
            && member.upstreams.iter().any(|&upstream| run.members[upstream].changing)
    };
    let forecast = run.destructive.iter().map(|&at| &run.changes[at]).filter(|change| change.forecast);
    let (caution, later) = (("!", CAUTION), ("»", LATER));
    let notes = [
        (caution, "Not looked at:", members(&|member| member.changing && !member.seen)),
        (later, "Left for a later round:", plans(|plan| plan.deferred.is_some())),
        (caution, "Forecast to be destroyed then:", some_of(forecast.map(|change| Doomed::new(change, run).name), 3)),
        (later, "Will be planned again:", plans(|plan| plan.provisional.is_some())),
        (caution, "A check fails in:", plans(|plan| !plan.slice.failed_checks.is_empty())),
        (
            caution,
            "No lock is configured for:",
            members(&|member| member.changing && member.lock == Some(LockView::NotConfigured)),
        ),
        (
            caution,
            "Not refreshed:",
            if options.refresh { "" } else { "changes made elsewhere are not seen" }.to_owned(),
        ),
        (caution, "Only these targets:", marks(&options.targets)),
        (caution, "Excluded:", marks(&options.excludes)),
        (caution, "Dropped, with their readers:", some_of(options.selection.dropped.iter().map(|name| &**name), 8)),
        (caution, "May destroy before its upstream has succeeded:", members(&is_let_in)),
    ];
    let given = notes.into_iter().filter(|(_, _, what)| !what.is_empty());
    given
        .map(|((sign, style), lead, what)| vec![span(sign, style), span(format!(" {lead} {what}"), PLAIN)].into())
        .collect()
}

impl Approval {
    pub fn new(run: &Run, plan: &Plan, options: &Options) -> Self {
        let destructive = run.destructive.iter().map(|&at| &run.changes[at]).filter(|change| !change.forecast);
        let destroyed: Vec<_> = destructive.map(|change| Doomed::new(change, run)).collect();
        let mut summary = vec![totals(run, plan.mode), styled(format!("digest {}", plan.digest), FAINT)];
        summary.extend(cautions(run, plan.mode, options));
        summary.push(Styled::default());
        summary.push(match destroyed.len() {
            0 if run.destructive.is_empty() => styled("Nothing is destroyed.", PLAIN),
            0 => styled("Nothing is destroyed in this round.", PLAIN),
            count => styled(format!("Destroys {}:", counted(count, "object")), ALARM),
        });
        let title = match (plan.mode, plan.round) {
            (Mode::Destroy, _) => "Apply this DESTROY plan?".to_owned(),
            (_, 1) => "Apply this plan?".to_owned(),
            (_, round) => format!("Apply round {round}?"),
        };
        Self { digest: plan.digest.clone(), title, summary, destroyed, first: 0 }
    }

    /// The summary as it fits, the rows left for the destroyed, and how far their list scrolls.
    fn layout(&self, screen: Rect) -> (Vec<Styled>, usize, usize) {
        let (width, height) = (text_width(screen), text_height(screen));
        let mut summary: Vec<_> = self.summary.iter().flat_map(|line| wrap(line.clone(), width, 2)).collect();
        if summary.len() + 2 > height {
            // One row each, and no digest. The totals stay first and the list's heading last.
            summary = self.summary.iter().filter(|line| line.width() > 0).cloned().collect();
            summary.remove(1);
            let (cautions, room) = (summary.len() - 2, height.saturating_sub(4));
            if cautions > room.max(1) {
                let kept = room.saturating_sub(1);
                let more = format!(" {} more: enlarge the screen", cautions - kept);
                summary.splice(1 + kept..=cautions, [vec![span("!", CAUTION), span(more, PLAIN)].into()]);
            }
        }
        let beyond = |room| self.destroyed.len() - fitting(self.destroyed.iter().rev(), width, room);
        let room = height.saturating_sub(summary.len());
        // One row then says where in the list this is.
        let room = if beyond(room) > 0 { room.saturating_sub(1) } else { room };
        (summary, room, beyond(room))
    }

    pub(super) fn scroll(&mut self, motion: Motion, screen: Rect) -> Reply {
        let (_, room, furthest) = self.layout(screen);
        let (above, below) = self.destroyed.split_at(self.first.min(furthest));
        let page = match motion {
            Motion::PageUp => fitting(above.iter().rev(), text_width(screen), room),
            _ => fitting(below.iter(), text_width(screen), room),
        };
        self.first = motion.applied(above.len(), page, furthest + 1);
        Reply::Stay
    }

    pub(super) fn draw(&self, frame: Frame) {
        let width = text_width(frame.screen);
        let (mut lines, room, furthest) = self.layout(frame.screen);
        let first = self.first.min(furthest);
        let page = fitting(self.destroyed[first..].iter(), width, room);
        lines.extend(self.destroyed[first..first + page].iter().flat_map(|doomed| doomed.rows(width, room)));
        if furthest > 0 {
            let place = format!(" {} to {} of {}; j and k scroll", first + 1, first + page, self.destroyed.len());
            lines.push(styled(place, DANGER));
        }
        let accent = if self.destroyed.is_empty() { FOCUS } else { DANGER };
        let (area, buffer) = frame.open(&self.title, accent, lines.len());
        draw_lines(lines, area, buffer);
    }
}
