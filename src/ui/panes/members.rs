//! The members in dependency order, beside the plan.

use ratatui::{buffer::Buffer, layout::Rect};
use unicode_width::UnicodeWidthStr;

use super::{Panel, Scene, Window, draw_lines, inset, pointed, split_off};
use crate::{
    plan::text::one_line,
    ui::{
        model::{Member, Run, Scope, Standing},
        signs,
        text::{Styled, fit, gap, join, shorten, span, spread, styled},
        theme::{ALARM, FAINT, GOOD, PLAIN, STRONG},
    },
};

/// The rows of the first pane, in either of its forms.
#[derive(Default)]
pub struct Roster {
    pub rows: Vec<Scope>,
    pub window: Window,
    /// The operator's choice. Without one, unchanged members give way when the list does not fit.
    pub hide_unchanged: Option<bool>,
    pub hidden: usize,
}

impl Roster {
    pub fn settle(&mut self, run: &Run, scope: Scope, height: usize) {
        let hide = run.plan.is_some() && self.hide_unchanged.unwrap_or(run.members.len() >= height);
        let recedes =
            |member: &Member| hide && member.standing() == Standing::Unchanged && member.held_lock().is_none();
        let listed = run.in_scope(Scope::All).filter(|(at, member)| scope == Scope::Member(*at) || !recedes(member));
        self.rows = [Scope::All].into_iter().chain(listed.map(|(at, _)| Scope::Member(at))).collect();
        self.hidden = run.members.len() + 1 - self.rows.len();
        self.window.follow(self.position(scope), height, self.rows.len());
    }

    pub fn position(&self, scope: Scope) -> usize {
        self.rows.binary_search(&scope).unwrap_or(0)
    }

    pub fn visible(&self) -> impl Iterator<Item = Scope> {
        self.rows.iter().copied().skip(self.window.first)
    }

    pub fn foot(&self, scope: Scope) -> Styled {
        let hidden = if self.hidden > 0 { format!("H shows {} unchanged  ", self.hidden) } else { String::new() };
        let place = match scope {
            Scope::All => String::new(),
            Scope::Member(_) => format!("{}/{}", self.position(scope), self.rows.len().saturating_sub(1)),
        };
        styled((hidden + &place).trim_end(), FAINT)
    }
}

pub fn name_width(run: &Run) -> usize {
    run.members.iter().map(|member| member.name().width()).max().unwrap_or(0).max(3)
}

/// The list, and under it the rows that say what the selected member needs and feeds.
pub fn areas(inner: Rect) -> (Rect, Rect) {
    split_off(inner, if inner.height > 5 { 2 } else { 0 })
}

pub fn draw(roster: &Roster, panel: Panel, scene: &Scene, buffer: &mut Buffer) {
    let focused = panel.focused;
    let inner = panel.titled("1 Members").aside(styled("by wave", FAINT)).foot(roster.foot(scene.scope)).draw(buffer);
    let (list, below) = areas(inner);
    let width = usize::from(inset(inner).width);
    let names = name_width(scene.run).min(width.saturating_sub(17).max(6));
    let mut previous_wave = 0;
    for (scope, area) in roster.visible().zip(list.rows()) {
        let line = match scope {
            Scope::All => join([fit(styled("All", STRONG), names + 4), signs::counts(scene.run.totals)]),
            Scope::Member(index) => {
                let member = &scene.run.members[index];
                let starts_wave = std::mem::replace(&mut previous_wave, member.info.wave) != member.info.wave;
                row(member, starts_wave, names, width, scene)
            }
        };
        pointed(fit(line, width), scope == scene.scope, focused, area, buffer);
    }
    draw_lines(relations(scene), inset(below), buffer);
}

fn row(member: &Member, starts_wave: bool, names: usize, width: usize, scene: &Scene) -> Styled {
    let standing = member.standing();
    let mark = signs::standing(standing, scene.now);
    let wave = if starts_wave { member.info.wave.to_string() } else { String::new() };
    let style = if matches!(standing, Standing::Unchanged | Standing::Unplanned) { FAINT } else { PLAIN };
    let name = fit(styled(shorten(member.name(), names), style), names);
    let lead = join([styled(format!("{wave:<2}"), FAINT), name, gap(2).into()]);
    let (summary, flag) = match standing {
        Standing::Unplanned if scene.run.working().is_some() => Default::default(),
        Standing::Planning => {
            let refreshed = member.refreshed.map(|(done, total)| format!("{done}/{total}"));
            (mark.both(), styled(refreshed.unwrap_or_default(), FAINT))
        }
        Standing::Unplanned | Standing::Planned | Standing::Unchanged => (mark.word().into(), Styled::default()),
        Standing::Changing if member.seen => {
            (signs::changes(member), vec![span("✓", GOOD), span(" seen", FAINT)].into())
        }
        Standing::Changing if member.counts.delete > 0 => (signs::changes(member), styled("! destroy", ALARM)),
        Standing::Changing if member.destroys() => (signs::changes(member), styled("! replace", ALARM)),
        Standing::Changing => (signs::changes(member), Styled::default()),
        _ => (signs::changes(member), mark.both()),
    };
    let left = join([lead, summary]);
    // Short of room, the flag keeps only its sign rather than cut the counts.
    let flag = if left.width() + flag.width() < width { flag } else { initial(flag) };
    spread(left, flag, width)
}

fn initial(flag: Styled) -> Styled {
    let sign = flag.spans.first().and_then(|first| Some((first.content.split(' ').next()?, first.style)));
    sign.map_or_default(|(sign, style)| styled(sign, style))
}

pub fn relations(scene: &Scene) -> [Styled; 2] {
    let run = scene.run;
    let line = |label: &str, text: String| vec![span(format!("{label:<7}"), FAINT), span(text, PLAIN)].into();
    let list = |members: &[usize]| match members {
        [] => "nothing".to_owned(),
        _ => run.names(members).take(40).collect::<Vec<_>>().join(", "),
    };
    match (scene.scope, &run.overview) {
        (Scope::Member(index), _) => {
            let member = &run.members[index];
            [line("needs", list(&member.upstreams)), line("feeds", list(&member.readers))]
        }
        (Scope::All, Some(overview)) => [Styled::default(), styled(one_line(&overview.binary), FAINT)],
        (Scope::All, None) => Default::default(),
    }
}
