//! Where each pane goes.

use ratatui::layout::Rect;

use super::{Dashboard, Screen};
use crate::ui::{
    keys::Pane,
    panes::{cells, inside, members, progress, split_off},
};

pub const SMALLEST: (u16, u16) = (40, 12);
/// Below this width, one pane at a time.
const SIDE_BY_SIDE: u16 = 72;

#[derive(Default)]
pub struct Layout {
    pub header: Rect,
    pub body: Rect,
    pub message: Rect,
    pub footer: Rect,
    /// Empty when the pane is not on screen.
    pub members: Rect,
    pub detail: Rect,
    pub locks: Rect,
}

impl Dashboard {
    pub(super) fn is_too_small(&self) -> bool {
        self.area.width < SMALLEST.0 || self.area.height < SMALLEST.1
    }

    /// The locks pane exists only beside the list, so focusing it brings the list back.
    pub(super) fn shows_progress(&self) -> bool {
        self.screen == Screen::Apply && self.focus != Pane::Locks
    }

    pub(super) fn layout(&self) -> Layout {
        let (header, rest) = split_off(self.area, self.area.height.saturating_sub(1));
        let (rest, footer) = split_off(rest, 1);
        let (body, message) = split_off(rest, cells(self.message().len().max(1)));
        let frame = Layout { header, body, message, footer, ..Layout::default() };
        let count = cells(self.run.members.len());
        if self.graph.is_some() {
            frame
        } else if self.zoomed || (body.width < SIDE_BY_SIDE && !self.shows_progress()) {
            match self.focus {
                Pane::Members => Layout { members: body, ..frame },
                Pane::Detail => Layout { detail: body, ..frame },
                Pane::Locks => Layout { locks: body, ..frame },
            }
        } else if self.shows_progress() {
            let most = (body.height * 11 / 20).max(5);
            let listed = if count.saturating_add(4) <= most { count } else { cells(self.roster.rows.len()).max(2) - 1 };
            let (members, detail) = split_off(body, body.height.saturating_sub(listed.saturating_add(4).min(most)));
            Layout { members, detail, ..frame }
        } else {
            let width = cells(members::name_width(&self.run) + 27).clamp(30, (body.width / 5 * 2).max(30));
            let for_locks = match count.saturating_add(2).max(3) {
                all if all <= body.height / 5 * 2 + 1 => all,
                all if self.focus == Pane::Locks => all.min(body.height / 5 * 3),
                _ => (body.height / 4).max(4),
            };
            let (members, locks) = split_off(Rect { width, ..body }, for_locks);
            Layout { members, locks, detail: Rect { x: body.x + width, width: body.width - width, ..body }, ..frame }
        }
    }

    /// The rows of the first pane that list members.
    pub(super) fn roster_area(&self, layout: &Layout) -> Rect {
        let inner = inside(if layout.members.is_empty() { layout.body } else { layout.members });
        if self.shows_progress() { progress::areas(inner).1 } else { members::areas(inner).0 }
    }
}
