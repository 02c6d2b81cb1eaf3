//! A frame: first everything is scrolled into place, then it is drawn.

use std::borrow::Cow;

use jiff::Timestamp;
use ratatui::{buffer::Buffer, layout::Rect};

use super::{Dashboard, layout::SMALLEST};
use crate::{
    plan::text::{one_line, spell_out},
    ui::{
        detail::{Tab, View},
        keys::Pane,
        model::Scope,
        overlay::Overlay,
        panes::{Panel, Scene, draw_lines, header, inset, inside, locks, members, progress},
        signs,
        text::{styled, wrap},
        theme::{KEY, STRONG},
    },
};

impl Dashboard {
    pub fn render(&mut self, buffer: &mut Buffer, now: Timestamp) {
        (self.area, self.now) = (buffer.area, now);
        self.notice.take_if(|notice| notice.fades.is_some_and(|at| at <= now));
        self.detail.search.reveal();
        self.settle();
        if self.is_too_small() {
            self.draw_too_small(buffer);
        } else {
            self.mark_seen();
            self.draw(buffer);
        }
        disarm(buffer);
        self.palette.apply(buffer);
    }

    pub(super) fn settle(&mut self) {
        // The table's height follows its rows, and which rows it has follows its height.
        for _ in 0..2 {
            let height = self.roster_area(&self.layout()).height;
            self.roster.settle(&self.run, self.view.scope, height.into());
        }
        let layout = self.layout();
        let held = || self.run.members.iter().position(|member| member.held_lock().is_some());
        if let Some(index) = self.view.scope.member().or_else(held) {
            self.locks.follow(index, inside(layout.locks).height.into(), self.run.members.len());
        }
        if let Some(graph) = &mut self.graph {
            graph.settle(self.view.scope, inside(layout.body));
        }
        let area = inside(if layout.detail.is_empty() { layout.body } else { layout.detail });
        let tab = if self.focus == Pane::Locks { Tab::Lock } else { self.view.tab };
        self.detail.settle(View { tab, ..self.view.clone() }, &self.run, area, self.now);
    }

    fn mark_seen(&mut self) {
        let whole_plan = self.view.tab == Tab::Plan && self.view.filter.is_empty() && self.focus != Pane::Locks;
        if let Scope::Member(index) = self.view.scope
            && whole_plan
            && !self.layout().detail.is_empty()
        {
            self.run.members[index].seen = true;
        }
    }

    fn draw(&self, buffer: &mut Buffer) {
        let layout = self.layout();
        let scene =
            Scene { run: &self.run, options: &self.options, scope: self.view.scope, now: self.now, zone: &self.zone };
        let panel = |area: Rect, pane| (!area.is_empty()).then(|| Panel::new(area, self.focus == pane));
        header::draw(&scene, &self.planned, self.read_only, layout.header, buffer);
        if let Some(graph) = &self.graph {
            graph.draw(Panel::new(layout.body, true), &scene, buffer);
        }
        match panel(layout.members, Pane::Members) {
            Some(panel) if self.shows_progress() => progress::draw(&self.roster, panel, &scene, buffer),
            Some(panel) => members::draw(&self.roster, panel, &scene, buffer),
            None => {}
        }
        if let Some(panel) = panel(layout.locks, Pane::Locks) {
            locks::draw(self.locks, panel, &scene, buffer);
        }
        if let Some(panel) = panel(layout.detail, Pane::Detail) {
            self.detail.draw(panel, &scene, buffer);
        }
        let message = inset(layout.message);
        if let Some(Overlay::Search(field)) = &self.overlay {
            draw_lines([styled("/", KEY)], message, buffer);
            field.draw(Rect { x: message.x + 1, width: message.width - 1, ..message }, buffer);
        } else {
            draw_lines(self.message(), message, buffer);
        }
        draw_lines([self.footer()], inset(layout.footer), buffer);
        if let Some(overlay) = &self.overlay {
            overlay.draw(&scene, layout.body, buffer);
        }
    }

    fn draw_too_small(&self, buffer: &mut Buffer) {
        let (width, height) = SMALLEST;
        let going_on = self.run.working().map_or_default(|stage| format!(" {}…", signs::activity(stage)));
        let text = styled(format!("Too small: needs {width}x{height}.{going_on}"), STRONG);
        draw_lines(wrap(text, self.area.width.into(), 0), self.area, buffer);
    }
}

/// ratatui drops control characters, but keeps the invisible ones that reorder a line.
fn disarm(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| matches!(spell_out(cell.symbol()), Cow::Owned(_))) {
        let visible = one_line(cell.symbol());
        cell.set_symbol(if visible.is_empty() { " " } else { &visible });
    }
}
