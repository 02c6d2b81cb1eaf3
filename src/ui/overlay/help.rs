//! Every key, from the table that handles them.

use ratatui::layout::Rect;

use super::{Frame, Reply, text_height, text_width};
use crate::ui::{
    keys::{Group, Motion},
    panes::draw_lines,
    text::{Styled, span, styled, wrap},
    theme::{FOCUS, KEY, PLAIN, STRONG},
};

const KEY_COLUMN: usize = 14;

pub struct Help {
    lines: Vec<Styled>,
    first: usize,
}

impl Help {
    pub fn new(first: Group, read_only: bool) -> Self {
        let mut lines = Vec::new();
        for group in [first].into_iter().chain(Group::ALL.into_iter().filter(|group| *group != first)) {
            lines.push(styled(group.title(), STRONG));
            for binding in group.bindings().iter().filter(|binding| !(read_only && binding.action.changes_something()))
            {
                let keys = binding.keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
                lines.push(vec![span(format!(" {keys:<0$}", KEY_COLUMN - 1), KEY), span(binding.help, PLAIN)].into());
            }
            lines.push(Styled::default());
        }
        lines.pop();
        Self { lines, first: 0 }
    }

    fn rows(&self, screen: Rect) -> Vec<Styled> {
        self.lines.iter().flat_map(|line| wrap(line.clone(), text_width(screen), KEY_COLUMN)).collect()
    }

    pub(super) fn scroll(&mut self, motion: Motion, screen: Rect) -> Reply {
        let height = text_height(screen);
        self.first = motion.applied(self.first, height, self.rows(screen).len().saturating_sub(height) + 1);
        Reply::Stay
    }

    pub(super) fn draw(&self, frame: Frame) {
        let rows = self.rows(frame.screen);
        let (area, buffer) = frame.open("Keys", FOCUS, rows.len());
        let first = self.first.min(rows.len().saturating_sub(area.height.into()));
        draw_lines(rows.into_iter().skip(first), area, buffer);
    }
}
