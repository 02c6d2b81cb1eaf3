//! The members during and after an apply: a bar each, what is in flight, and then a timeline.

use ratatui::{buffer::Buffer, layout::Rect, style::Style};

use super::{
    Panel, Scene, draw_lines, inset,
    members::{Roster, name_width},
    pointed, split_off,
};
use crate::{
    run::{LockView, StateView, Status},
    ui::{
        model::{Member, Run, Scope, Standing},
        signs,
        text::{Styled, elapsed, fit, gap, join, shorten, span, spread, styled},
        theme::{DANGER, FAINT, FOCUS, GOOD, PLAIN, STRONG},
    },
};

const STATUS: usize = 14;
const TIME: usize = 7;

/// The column titles, and the rows under them.
pub fn areas(inner: Rect) -> (Rect, Rect) {
    split_off(inner, inner.height.saturating_sub(1))
}

struct Columns {
    name: usize,
    bar: usize,
    count: usize,
    now: usize,
    state: usize,
}

impl Columns {
    fn new(run: &Run, width: usize) -> Self {
        let name = name_width(run).max(6).min(width / 4) + 2;
        let bar = if width >= 94 { 10 } else { 5 };
        let count = 2 * run.progress().1.to_string().len() + 2;
        let state = match width {
            94.. => 20,
            70.. => 13,
            _ => 0,
        };
        Self { name, bar, count, state, now: width.saturating_sub(name + STATUS + bar + count + TIME + 4 + state) }
    }

    fn line(&self, [name, status, progress, time, now, state]: [Styled; 6]) -> Styled {
        let time = join([gap((TIME + 1).saturating_sub(time.width())).into(), time, gap(2).into()]);
        let (progress, now) = (fit(progress, self.bar + self.count), fit(now, self.now));
        join([fit(name, self.name), fit(status, STATUS), progress, time, now, gap(1).into(), fit(state, self.state)])
    }

    fn progress(&self, done: usize, total: usize, style: Style) -> Styled {
        let filled = (self.bar * done).checked_div(total).unwrap_or(self.bar).min(self.bar);
        let count = if total > 0 { format!("{done}/{total}") } else { String::new() };
        let count = span(format!("{count:>width$}", width = self.count), PLAIN);
        vec![span("━".repeat(filled), style), span("─".repeat(self.bar - filled), FAINT), count].into()
    }
}

pub fn draw(roster: &Roster, panel: Panel, scene: &Scene, buffer: &mut Buffer) {
    let focused = panel.focused;
    let inner = panel.titled("1 Members").foot(roster.foot(scene.scope)).draw(buffer);
    let columns = Columns::new(scene.run, inset(inner).width.into());
    let now = if scene.run.finished_at.is_some() { "TIMELINE" } else { "NOW" };
    let state = if columns.state >= 20 { "LOCK AND STATE" } else { "STATE" };
    let titles = ["MEMBER", "STATUS", "PROGRESS", "TIME", now, state].map(|title| styled(title, FAINT));
    let (top, list) = areas(inner);
    draw_lines([columns.line(titles)], inset(top), buffer);
    for (scope, area) in roster.visible().zip(list.rows()) {
        let cells = match scope {
            Scope::All => all(&columns, scene),
            Scope::Member(index) => row(&scene.run.members[index], &columns, scene),
        };
        pointed(columns.line(cells), scope == scene.scope, focused, area, buffer);
    }
}

fn all(columns: &Columns, scene: &Scene) -> [Styled; 6] {
    let run = scene.run;
    let (done, total) = run.progress();
    let time = run.applying_since.map(|since| elapsed(since, run.finished_at.unwrap_or(scene.now)));
    let progress = columns.progress(done, total, if done == total { GOOD } else { FOCUS });
    [styled("All", STRONG), "".into(), progress, time.unwrap_or_default().into(), "".into(), "".into()]
}

fn row(member: &Member, columns: &Columns, scene: &Scene) -> [Styled; 6] {
    let standing = member.standing();
    let style = match standing {
        Standing::Applied => GOOD,
        Standing::Failed | Standing::Partial => DANGER,
        _ => FOCUS,
    };
    let name = shorten(member.name(), columns.name - 2);
    let has_work = member.work.total > 0 || standing == Standing::Applied;
    [
        styled(name, if standing == Standing::Unchanged { FAINT } else { PLAIN }),
        signs::standing(standing, scene.now).both(),
        if has_work { columns.progress(member.work.done, member.work.total, style) } else { Styled::default() },
        member.span(scene.now).map_or_default(|(from, to)| elapsed(from, to)).into(),
        happening(member, columns.now, style, scene),
        lock_and_state(member, columns.state),
    ]
}

fn happening(member: &Member, width: usize, style: Style, scene: &Scene) -> Styled {
    if let Some(error) = member.first_error() {
        return styled(&error.summary, DANGER);
    }
    if let Some((oldest, others)) = member.work.oldest() {
        let others = match others {
            0 => String::new(),
            more => format!("+{more}"),
        };
        let address = shorten(oldest.address, width.saturating_sub(others.len() + usize::from(!others.is_empty())));
        return spread(address.into(), styled(others, FAINT), width);
    }
    match (&member.status, member.deferral()) {
        (_, Some(deferral)) => styled(&deferral.reason, FAINT),
        (Some(Status::NotStarted { because }), _) => styled(because, PLAIN),
        (Some(Status::Waiting), _) => {
            let upstreams = member.upstreams.iter().map(|&index| &scene.run.members[index]);
            let busy =
                upstreams.filter(|upstream| matches!(upstream.standing(), Standing::Waiting | Standing::Applying));
            let names = busy.map(Member::name).collect::<Vec<_>>().join(", ");
            styled(if names.is_empty() { names } else { format!("for {names}") }, FAINT)
        }
        _ => timeline(member, width, style, scene).unwrap_or_default(),
    }
}

fn timeline(member: &Member, width: usize, style: Style, scene: &Scene) -> Option<Styled> {
    let (start, end) = scene.run.applying_since.zip(scene.run.finished_at)?;
    let (from, to) = member.span(end)?;
    let whole = end.duration_since(start).as_secs_f64().max(f64::EPSILON);
    let column = |at: jiff::Timestamp| (at.duration_since(start).as_secs_f64() / whole * width as f64) as usize;
    let first = column(from).min(width.checked_sub(1)?);
    let last = column(to).clamp(first + 1, width);
    let idle = |length| span("·".repeat(length), FAINT);
    Some(vec![idle(first), span("■".repeat(last - first), style), idle(width - last)].into())
}

fn lock_and_state(member: &Member, width: usize) -> Styled {
    let state = match member.state {
        Some(StateView::Pulled { .. }) if member.active.is_some() => styled("write pending", PLAIN),
        _ => signs::state(member.state.as_ref()),
    };
    match member.lock {
        Some(LockView::Ours { .. } | LockView::Held(_)) if width >= 20 => {
            join([signs::lock(member.lock.as_ref()), styled(", ", FAINT), state])
        }
        _ => state,
    }
}
