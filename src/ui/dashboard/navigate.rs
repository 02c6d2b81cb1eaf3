//! Moving about: keys and clicks that change what is shown and nothing else.

use std::sync::Arc;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::Dashboard;
use crate::{
    plan::OutputRef,
    ui::{
        detail::{Entry, Tab, View},
        keys::{Action, Direction, Motion, Pane},
        model::{Filter, Item, Member, Part, Scope, Search, Standing},
        overlay::{Field, Overlay},
        panes::{graph::Graph, inside},
    },
};

const WHEEL_ROWS: isize = 3;

/// Where the trace key leads.
pub(super) enum Lead {
    Upstream(OutputRef),
    Readers(OutputRef),
}

impl Dashboard {
    /// The entry under the cursor, when the cursor is on screen.
    pub(super) fn entry(&self) -> Option<&Entry> {
        self.detail.outline.current().filter(|_| self.focus == Pane::Detail && self.graph.is_none())
    }

    /// The member that is selected, or that the cursor is on.
    pub(super) fn subject(&self) -> Option<usize> {
        self.view.scope.member().or_else(|| self.entry()?.member())
    }

    /// The subject if it is such a member, or else the first that is.
    pub(super) fn subject_or_first(&self, wanted: impl Fn(&Member) -> bool) -> Option<usize> {
        let subject = self.subject().filter(|&index| wanted(&self.run.members[index]));
        subject.or_else(|| self.run.members.iter().position(wanted))
    }

    pub(super) fn travel(&mut self, motion: Motion) {
        let direction = if motion.distance(1) > 0 { Direction::Forward } else { Direction::Backward };
        if let Some(graph) = &self.graph {
            return self.select_or_first(self.view.scope.member().and_then(|member| graph.beside(member, direction)));
        }
        match self.focus {
            Pane::Detail => self.detail.travel(motion, &self.run),
            pane => self.travel_list(pane, motion),
        }
    }

    fn travel_list(&mut self, pane: Pane, motion: Motion) {
        let layout = self.layout();
        if pane == Pane::Members {
            let page = self.roster_area(&layout).height.into();
            let row = motion.applied(self.roster.position(self.view.scope), page, self.roster.rows.len());
            self.view.scope = self.roster.rows.get(row).copied().unwrap_or(Scope::All);
        } else if !self.run.members.is_empty() {
            let from = self.view.scope.member().unwrap_or(0);
            self.view.scope =
                Scope::Member(motion.applied(from, inside(layout.locks).height.into(), self.run.members.len()));
        }
    }

    fn select_or_first(&mut self, member: Option<usize>) {
        let first = (!self.run.members.is_empty()).then_some(0);
        self.view.scope = member.or(self.view.scope.member()).or(first).map_or(Scope::All, Scope::Member);
    }

    pub(super) fn sideways(&mut self, direction: Direction) {
        match (&self.graph, direction) {
            (Some(graph), _) => {
                self.select_or_first(self.view.scope.member().and_then(|at| graph.along(at, direction, &self.run)));
            }
            (None, Direction::Forward) => self.focus_on(Pane::Detail),
            (None, Direction::Backward) => self.focus_on(Pane::Members),
        }
    }

    pub(super) fn skip(&mut self, direction: Direction) {
        if self.focus == Pane::Detail && self.graph.is_none() {
            self.detail.outline.skip(direction);
        } else if let Some(next) = self.next_member(direction, |member| member.standing() != Standing::Unchanged) {
            self.view.scope = Scope::Member(next);
        }
    }

    /// Goes round at the ends.
    fn next_member(&self, direction: Direction, wanted: impl Fn(&Member) -> bool) -> Option<usize> {
        let mut candidates = self.run.in_scope(Scope::All).filter(|(_, member)| wanted(member)).map(|(at, _)| at);
        let current = self.view.scope.member();
        match direction {
            Direction::Forward => candidates.clone().find(|at| Some(*at) > current).or_else(|| candidates.next()),
            Direction::Backward => {
                candidates.clone().filter(|at| Some(*at) < current).last().or_else(|| candidates.last())
            }
        }
    }

    pub(super) fn focus_on(&mut self, pane: Pane) {
        self.graph = None;
        if pane == Pane::Locks && self.focus != Pane::Locks {
            let troubled = self.subject_or_first(|member| member.held_lock().is_some() || member.has_write_trouble());
            self.select_or_first(troubled);
        }
        self.focus = pane;
    }

    pub(super) fn cycle_pane(&mut self, direction: Direction) {
        self.focus_on(match (self.focus, direction) {
            (Pane::Members, Direction::Forward) | (Pane::Locks, Direction::Backward) => Pane::Detail,
            (Pane::Detail, Direction::Forward) | (Pane::Members, Direction::Backward) => Pane::Locks,
            (Pane::Locks, Direction::Forward) | (Pane::Detail, Direction::Backward) => Pane::Members,
        });
    }

    pub(super) fn show_tab(&mut self, tab: Tab) {
        self.view.tab = tab;
        self.graph = None;
        if self.focus == Pane::Locks || self.layout().detail.is_empty() {
            self.focus = Pane::Detail;
        }
    }

    pub(super) fn toggle_graph(&mut self) {
        if self.graph.take().is_none() {
            self.graph = Some(Graph::new(&self.run));
        }
    }

    pub(super) fn open_selected(&mut self) {
        match self.entry() {
            None => self.focus_on(Pane::Detail),
            Some(entry) if entry.is_item() => self.detail.outline.flip(),
            Some(entry) => {
                if let Some(member) = entry.member().filter(|_| self.view.scope == Scope::All) {
                    self.jump(Scope::Member(member), self.view.tab, Filter::default());
                }
            }
        }
    }

    /// One step, of whatever was entered last.
    pub(super) fn back(&mut self) {
        if self.notice.take().is_some() || self.graph.take().is_some() {
            return;
        }
        if let Some((view, position)) = self.trail.pop() {
            self.view = view;
            self.settle();
            self.detail.outline.reveal(position);
        } else if !self.view.filter.is_empty() {
            self.view.filter = Filter::default();
        } else if self.zoomed {
            self.zoomed = false;
        } else if self.view.tab == Tab::State {
            self.view.tab = if self.shows_progress() { Tab::Result } else { Tab::Plan };
        } else if self.focus != Pane::Members {
            self.focus = Pane::Members;
        } else {
            self.view.scope = Scope::All;
        }
    }

    fn go_to(&mut self, scope: Scope, tab: Tab, filter: Filter) {
        self.view = View { scope, tab, filter };
        self.focus_on(Pane::Detail);
        self.settle();
    }

    fn jump(&mut self, scope: Scope, tab: Tab, filter: Filter) {
        self.trail.push((self.view.clone(), self.detail.outline.cursor()));
        self.go_to(scope, tab, filter);
    }

    pub(super) fn search(&mut self) {
        let mut filter = self.view.filter.clone();
        filter.search("");
        // What it read may hold a value that has since turned out to be a secret.
        self.detail.search = Search::default();
        match self.view.tab {
            Tab::State => self.go_to(self.view.scope, Tab::State, filter),
            _ if self.run.members.len() == 1 => self.go_to(Scope::Member(0), Tab::Plan, filter),
            _ => self.go_to(Scope::All, Tab::Plan, filter),
        }
        self.open(Overlay::Search(Box::new(Field::line())));
    }

    pub(super) fn cycle_filter(&mut self) {
        self.view.filter.cycle(self.run.changes_in(self.view.scope));
        self.show_tab(Tab::Plan);
    }

    pub(super) fn step_to_destructive(&mut self, direction: Direction) {
        let (changes, destructive) = (&self.run.changes, &self.run.destructive);
        let member = self.view.scope.member();
        let first_here = destructive.partition_point(|&at| Some(changes[at].member) < member);
        let mut here =
            (first_here..destructive.len()).take_while(|&nth| Some(changes[destructive[nth]].member) == member);
        let cursor = self.entry().and_then(Entry::change);
        let on = cursor.and_then(|cursor| here.clone().find(|&nth| Arc::ptr_eq(&changes[destructive[nth]], cursor)));
        // A member's deletes come first, so a cursor on any other change is past them.
        let next = if cursor.is_some() { here.by_ref().last().map_or(first_here, |last| last + 1) } else { first_here };
        let count = destructive.len().max(1);
        let nth = match direction {
            Direction::Forward => on.map_or(next, |nth| nth + 1) % count,
            Direction::Backward => (on.unwrap_or(next) + count - 1) % count,
        };
        let Some(change) = destructive.get(nth).map(|&at| changes[at].clone()) else { return };
        self.go_to(Scope::Member(change.member), Tab::Plan, Filter::default());
        self.detail.outline.seek(|entry| entry.change().is_some_and(|other| Arc::ptr_eq(other, &change)));
        self.inform(format!("{} of {count} destroyed or replaced", nth + 1));
    }

    pub(super) fn step_to_error(&mut self) {
        let Some(index) = self.next_member(Direction::Forward, |member| member.standing() == Standing::Failed) else {
            return;
        };
        let in_apply = self.shows_progress() && self.run.members[index].plan.as_ref().is_none_or(|plan| !plan.failed());
        self.go_to(Scope::Member(index), if in_apply { Tab::Result } else { Tab::Plan }, Filter::default());
    }

    pub(super) fn lead(&self) -> Option<Lead> {
        let change = self.entry()?.change()?;
        if let Item::Output(output) = change.item() {
            let read =
                OutputRef { member: self.run.members[change.member].info.name.clone(), output: output.name.clone() };
            return (!output.read_by.is_empty()).then_some(Lead::Readers(read));
        }
        let on_row = self.detail.outline.current_row().and_then(|row| row.reads.as_ref());
        let any_unknown = self.run.members[change.member].plan.as_ref().and_then(|plan| plan.unknown_reads.first());
        on_row.or(change.reads().first().map(|(_, read)| read)).or(any_unknown).cloned().map(Lead::Upstream)
    }

    pub(super) fn trace(&mut self) {
        match self.lead() {
            Some(Lead::Upstream(read)) => {
                let Some(upstream) = self.run.find(&read.member) else { return };
                self.jump(Scope::Member(upstream), Tab::Plan, Filter::default());
                self.detail.outline.seek(|entry| {
                    entry.change().is_some_and(|change| change.part == Part::Output && change.address() == read.output)
                });
            }
            Some(Lead::Readers(output)) => self.jump(Scope::All, Tab::Plan, Filter::reading(output)),
            None => {}
        }
    }

    pub(super) fn on_mouse(&mut self, mouse: MouseEvent) {
        let layout = self.layout();
        let at = Position::new(mouse.column, mouse.row);
        let panes = [(layout.members, Pane::Members), (layout.detail, Pane::Detail), (layout.locks, Pane::Locks)];
        let pane = panes.into_iter().find(|(area, _)| area.contains(at)).map(|(_, pane)| pane);
        let wheel = match mouse.kind {
            MouseEventKind::ScrollDown => Some(Motion::Down),
            MouseEventKind::ScrollUp => Some(Motion::Up),
            MouseEventKind::Down(MouseButton::Left) => None,
            _ => return,
        };
        match (&mut self.overlay, wheel, pane) {
            (Some(overlay), Some(motion), _) => _ = overlay.act(Action::Move(motion), &self.options, layout.body),
            (Some(_), None, _) => {}
            (None, Some(motion), Some(Pane::Detail)) => self.detail.scroll(WHEEL_ROWS * motion.distance(1), &self.run),
            (None, Some(motion), Some(pane)) => self.travel_list(pane, motion),
            (None, Some(motion), None) => self.travel(motion),
            (None, None, Some(pane)) => self.click(pane, at),
            (None, None, None) => {
                let clicked = self.graph.as_ref().and_then(|graph| graph.member_at(inside(layout.body), at.x, at.y));
                self.view.scope = clicked.map_or(self.view.scope, Scope::Member);
            }
        }
    }

    fn click(&mut self, pane: Pane, at: Position) {
        let layout = self.layout();
        let list = match pane {
            Pane::Members => self.roster_area(&layout),
            Pane::Detail => inside(layout.detail),
            Pane::Locks => inside(layout.locks),
        };
        self.focus_on(pane);
        let Some(row) = list.contains(at).then(|| usize::from(at.y - list.y)) else { return };
        let clicked = match pane {
            Pane::Members => self.roster.visible().nth(row),
            Pane::Locks => {
                Some(self.locks.first + row).filter(|index| *index < self.run.members.len()).map(Scope::Member)
            }
            Pane::Detail => return self.detail.outline.point_at(row),
        };
        self.view.scope = clicked.unwrap_or(self.view.scope);
    }
}
