//! The panes around the detail, and the frame that they share.

pub mod graph;
pub mod header;
pub mod locks;
pub mod members;
pub mod progress;

use jiff::{Timestamp, tz::TimeZone};
use ratatui::{
    buffer::Buffer,
    layout::{Margin, Rect},
    style::Style,
    widgets::{Block, BorderType, Widget},
};
use unicode_width::UnicodeWidthStr;

use super::{
    model::{Run, Scope},
    text::{Styled, fit, gap, join, shorten, styled},
    theme::{FAINT, FOCUS, KEY, PLAIN, SELECTED, STRONG},
};
use crate::run::Options;

/// What every pane draws from.
pub struct Scene<'a> {
    pub run: &'a Run,
    /// As edited for the next plan.
    pub options: &'a Options,
    pub scope: Scope,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
}

/// A border with a title, and room for a word at its top and bottom right.
pub struct Panel {
    area: Rect,
    pub focused: bool,
    accent: Style,
    title: String,
    aside: Styled,
    foot: Styled,
}

impl Panel {
    pub fn new(area: Rect, focused: bool) -> Self {
        Self { area, focused, accent: FOCUS, title: String::new(), aside: Styled::default(), foot: Styled::default() }
    }

    pub fn accent(self, accent: Style) -> Self {
        Self { accent, ..self }
    }

    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    pub fn aside(self, aside: Styled) -> Self {
        Self { aside, ..self }
    }

    pub fn foot(self, foot: Styled) -> Self {
        Self { foot, ..self }
    }

    /// Answers the area inside.
    pub fn draw(self, buffer: &mut Buffer) -> Rect {
        let (kind, border, title_style) = match self.focused {
            true => (BorderType::Thick, self.accent, STRONG.patch(self.accent)),
            false => (BorderType::Rounded, FAINT, STRONG),
        };
        Block::bordered().border_type(kind).border_style(border).render(self.area, buffer);
        let room = usize::from(self.area.width).saturating_sub(4);
        let title = shorten(&self.title, room);
        let mut label = |text: Styled, x: u16, y: u16| {
            let text = join([gap(1).into(), text, gap(1).into()]);
            let area = Rect::new(x, y, cells(text.width()), 1).intersection(self.area);
            buffer.set_style(area, Style::reset());
            text.render(area, buffer);
        };
        let at_right = |text: &Styled| self.area.right().saturating_sub(cells(text.width() + 3));
        if self.aside.width() > 0 && title.width() + self.aside.width() + 3 <= room {
            label(self.aside.clone(), at_right(&self.aside), self.area.y);
        }
        label(styled(title, title_style), self.area.x + 1, self.area.y);
        if self.foot.width() > 0 {
            let foot = fit(self.foot.clone(), self.foot.width().min(room));
            label(foot.clone(), at_right(&foot), self.area.bottom().saturating_sub(1));
        }
        inside(self.area)
    }
}

pub fn cells(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

pub fn inside(area: Rect) -> Rect {
    area.inner(Margin::new(1, 1))
}

/// Without the margins that `pointed` leaves.
pub fn inset(area: Rect) -> Rect {
    area.inner(Margin::new(1, 0))
}

/// One to a row, for as many as fit.
pub fn draw_lines(lines: impl IntoIterator<Item = Styled>, area: Rect, buffer: &mut Buffer) {
    for (row, line) in area.rows().zip(lines) {
        fit(line, area.width.into()).render(row, buffer);
    }
}

/// The area's upper part, and its last `rows`.
pub fn split_off(area: Rect, rows: u16) -> (Rect, Rect) {
    let upper = Rect { height: area.height.saturating_sub(rows), ..area };
    (upper, Rect { y: upper.bottom(), height: area.height - upper.height, ..area })
}

/// A row of a list. The cursor is a sign, and reverse video too where the keys go.
pub fn pointed(line: Styled, at_cursor: bool, focused: bool, area: Rect, buffer: &mut Buffer) {
    join([if at_cursor { styled(">", KEY) } else { styled(" ", PLAIN) }, line]).render(area, buffer);
    if at_cursor && focused {
        buffer.set_style(area, SELECTED);
    }
}

/// The part of a list that is on screen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub first: usize,
}

impl Window {
    /// Moves as little as shows the selected row and its neighbours.
    pub fn follow(&mut self, selected: usize, height: usize, length: usize) {
        let margin = usize::from(height > 2);
        let lowest = (selected + margin + 1).saturating_sub(height);
        self.first = self.first.max(lowest).min(selected.saturating_sub(margin)).min(length.saturating_sub(height));
    }
}
