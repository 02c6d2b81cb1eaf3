//! The live log. Failures and slow steps stay at its top while fast ones stream past.

use ratatui::{buffer::Buffer, layout::Rect};
use unicode_width::UnicodeWidthStr;

use crate::{
    run::{Progress, Verbs},
    ui::{
        model::{Log, LogLine, Run, Said, Scope, is_error},
        panes::{Scene, draw_lines, inset, members::name_width},
        signs,
        text::{Styled, elapsed, fit, gap, join, shorten, span, spread, styled, wrap},
        theme::{ALARM, CAUTION, FAINT, FOCUS, GOOD, PLAIN, STRONG},
    },
};

#[derive(Default)]
pub struct LogView {
    /// The number of the last line shown, while the log is not followed.
    paused_at: Option<usize>,
}

fn log_of(run: &Run, scope: Scope) -> &Log {
    scope.member().map_or(&run.log, |index| &run.members[index].log)
}

impl LogView {
    pub fn mode(&self) -> &'static str {
        if self.paused_at.is_some() { "paused, G follows" } else { "following" }
    }

    pub fn scroll(&mut self, distance: isize, run: &Run, scope: Scope) {
        let numbers = log_of(run, scope).numbers();
        let newest = numbers.end.saturating_sub(1);
        let wanted = self.paused_at.unwrap_or(newest).saturating_add_signed(distance).max(numbers.start);
        self.paused_at = (wanted < newest).then_some(wanted);
    }

    pub fn draw(&self, scene: &Scene, scope: Scope, area: Rect, buffer: &mut Buffer) {
        let area = inset(area);
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let mut lines = pinned(scene, scope, width, height / 2);
        if !lines.is_empty() {
            lines.push(styled("─".repeat(width), FAINT));
        }
        let room = height.saturating_sub(lines.len());
        let log = log_of(scene.run, scope);
        let numbers = log.numbers();
        let end = self.paused_at.map_or(numbers.end, |last| last.max(numbers.start) + 1);
        let rows = |number| log.get(number).map_or_default(|line| rows(line, scene, scope, width));
        let mut tail: Vec<Styled> =
            (numbers.start..end).rev().flat_map(|at| rows(at).into_iter().rev()).take(room).collect();
        tail.reverse();
        lines.extend(tail.into_iter().chain((end..numbers.end).flat_map(rows)).take(room));
        if lines.is_empty() {
            lines.push(styled("Steps and the output of provisioners and hooks appear here.", FAINT));
        }
        draw_lines(lines, area, buffer);
    }
}

fn pinned(scene: &Scene, scope: Scope, width: usize, room: usize) -> Vec<Styled> {
    let members = scene.run.in_scope(scope);
    let errors = members.clone().filter_map(|(_, member)| Some((member.name(), member.first_error()?)));
    let errors = errors.map(|(name, error)| styled(format!("✗ {name}: {}", error.summary), ALARM));
    let mut lines: Vec<Styled> = errors.take(room / 2).collect();
    let mut flights: Vec<_> =
        members.flat_map(|(at, member)| member.work.flights().map(move |flight| (at, flight))).collect();
    flights.sort_unstable_by_key(|(member, flight)| (flight.since, *member, flight.address));
    let room = room - lines.len();
    let shown = if flights.len() > room { room.saturating_sub(1) } else { room };
    for (member, flight) in flights.iter().take(shown) {
        let lead = join([styled(format!("{} ", signs::spinner(scene.now)), FOCUS), owner(scene.run, scope, *member)]);
        let doing = styled(format!("{} {}", flight.step.verbs().ongoing, elapsed(flight.since, scene.now)), FOCUS);
        let address = shorten(flight.address, width.saturating_sub(lead.width() + doing.width() + 1));
        lines.push(spread(join([lead, styled(address, STRONG)]), doing, width));
    }
    if flights.len() > shown {
        lines.push(styled(format!("  and {} more under way", flights.len() - shown), FAINT));
    }
    lines
}

fn owner(run: &Run, scope: Scope, member: usize) -> Styled {
    if scope != Scope::All {
        return Styled::default();
    }
    let widest = name_width(run).min(20);
    fit(styled(shorten(run.members[member].name(), widest), PLAIN), widest + 2)
}

fn rows(line: &LogLine, scene: &Scene, scope: Scope, width: usize) -> Vec<Styled> {
    let time = styled(scene.zone.to_datetime(line.at).strftime("%H:%M:%S  ").to_string(), FAINT);
    let lead = join([time, owner(scene.run, scope, line.member)]);
    let hang = lead.width() + 2;
    let mut detail = "";
    let said = match &line.said {
        Said::Step { address, step, progress, since } => {
            let Verbs { ongoing: doing, past: done, .. } = step.verbs();
            let took = since.map_or_default(|since| format!(" in {}", elapsed(since, line.at)));
            match progress {
                Progress::Started => vec![span(format!("▸ {address}  {doing}"), FAINT)],
                Progress::Failed => vec![span(format!("✗ {address}  failed while {doing}"), ALARM)],
                Progress::Done { id } => {
                    let mut spans = vec![span("✓ ", GOOD), span(address, PLAIN), span(format!("  {done}{took}"), GOOD)];
                    let room = width.saturating_sub(hang + address.width() + done.len() + took.len() + 2);
                    let id = id.as_ref().map(|id| format!("  id {id}")).filter(|id| id.width() <= room);
                    spans.extend(id.map(|id| span(id, FAINT)));
                    spans
                }
            }
        }
        Said::Output { origin, line } => vec![span(format!("  {origin} │ "), FAINT), span(line, PLAIN)],
        Said::Diagnostic(diagnostic) => {
            detail = &diagnostic.detail;
            match is_error(diagnostic) {
                true => vec![span(format!("✗ {}", diagnostic.summary), ALARM)],
                false => vec![span("! ", CAUTION), span(&diagnostic.summary, PLAIN)],
            }
        }
    };
    let details = detail.lines().take(20).map(|line| vec![gap(hang), span(line, PLAIN)].into());
    [join([lead, said.into()])].into_iter().chain(details).flat_map(|line| wrap(line, width, hang)).collect()
}
