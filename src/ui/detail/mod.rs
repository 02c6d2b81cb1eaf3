//! The second pane: the plan, log, result, stored state or lock of the selected member, or of all.

mod lock;
mod log;
mod outline;
mod plan;
mod result;
mod rows;

use std::{path::Path, sync::Arc};

use jiff::Timestamp;
pub use lock::holder_fields;
use log::LogView;
pub use outline::{Outline, Position};
use ratatui::{buffer::Buffer, layout::Rect, style::Style};
pub use rows::plain_text;
use rows::{Fold, Look};

use super::{
    keys::{Direction, Motion},
    model::{Change, Filter, Haystack, Part, Run, Scope, Search},
    panes::{Panel, Scene, pointed},
    text::{Styled, gap, join, spaced, span, styled},
    theme::{ALARM, FAINT, LATER, PLAIN, STRONG},
};
use crate::{
    plan::{Diagnostic, SourceLine, Unchanged, Values, text::one_line},
    run::Failure,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Plan,
    Log,
    Result,
    State,
    /// Shown in place of the others while the locks pane has the focus.
    Lock,
}

impl Tab {
    const CHOICES: [Self; 4] = [Self::Plan, Self::Log, Self::Result, Self::State];

    pub fn next(self, direction: Direction) -> Self {
        let at = Self::CHOICES.iter().position(|tab| *tab == self).unwrap_or(0);
        let step = if direction == Direction::Forward { 1 } else { Self::CHOICES.len() - 1 };
        Self::CHOICES[(at + step) % Self::CHOICES.len()]
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Log => "log",
            Self::Result => "result",
            Self::State => "state",
            Self::Lock => "lock",
        }
    }
}

/// What the pane is asked to show.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub scope: Scope,
    pub tab: Tab,
    pub filter: Filter,
}

impl View {
    /// What it looks through, if it has words to look for.
    fn haystack(&self, run: &Run) -> Option<Haystack> {
        match self.tab {
            _ if self.filter.words().is_empty() => None,
            Tab::Plan => Some(Haystack::Changes(run.changes.clone())),
            Tab::State => run.members[self.scope.member()?].stored.clone().map(Haystack::State),
            Tab::Log | Tab::Result | Tab::Lock => None,
        }
    }
}

/// Whether a row names its member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Bare,
    WithMember,
}

pub enum Entry {
    Gap,
    Heading(Box<Heading>),
    /// Wrapped, with the lines after the first indented this far.
    Text(Box<Styled>, usize),
    Problem(Option<usize>, Box<Diagnostic>),
    Change(Arc<Change>, Naming),
    Object(Box<Object>),
}

pub struct Heading {
    title: Styled,
    aside: Styled,
    member: Option<usize>,
}

/// A resource or an output in a state.
pub struct Object {
    member: usize,
    address: String,
    kind: ObjectKind,
    values: Values,
}

enum ObjectKind {
    Output,
    Resource { tainted: bool },
    Applied(Arc<Change>),
}

impl Entry {
    pub fn is_item(&self) -> bool {
        matches!(self, Self::Problem(..) | Self::Change(..) | Self::Object(_))
    }

    pub fn change(&self) -> Option<&Arc<Change>> {
        match self {
            Self::Change(change, _) => Some(change),
            _ => None,
        }
    }

    pub fn member(&self) -> Option<usize> {
        match self {
            Self::Heading(heading) => heading.member,
            Self::Problem(member, _) => *member,
            Self::Change(change, _) => Some(change.member),
            Self::Object(object) => Some(object.member),
            Self::Gap | Self::Text(..) => None,
        }
    }

    pub fn address(&self) -> Option<&str> {
        match self {
            Self::Problem(_, diagnostic) => diagnostic.address.as_deref(),
            Self::Change(change, _) => Some(change.address()),
            Self::Object(object) => Some(&object.address),
            Self::Gap | Self::Heading(_) | Self::Text(..) => None,
        }
    }

    /// The address, if it can be targeted, excluded or replaced.
    pub fn resource(&self) -> Option<&str> {
        match self {
            Self::Change(change, _) if matches!(change.part, Part::Output | Part::Invocation) => None,
            Self::Object(object) if matches!(object.kind, ObjectKind::Output) => None,
            _ => self.address(),
        }
    }

    pub fn source(&self) -> Option<&SourceLine> {
        match self {
            Self::Problem(_, diagnostic) => diagnostic.source.as_ref(),
            Self::Change(change, _) => change.source(),
            Self::Object(object) => match &object.kind {
                ObjectKind::Applied(change) => change.source(),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Entries under construction.
#[derive(Default)]
struct Page(Vec<Entry>);

impl Page {
    fn gap(&mut self) {
        if !matches!(self.0.last(), None | Some(Entry::Gap)) {
            self.0.push(Entry::Gap);
        }
    }

    fn heading(&mut self, title: Styled, aside: Styled, member: Option<usize>) {
        self.gap();
        self.0.push(Entry::Heading(Box::new(Heading { title, aside, member })));
    }

    fn section(&mut self, title: impl Into<String>, style: Style) {
        self.heading(styled(title, style), Styled::default(), None);
    }

    fn text(&mut self, text: impl Into<String>, style: Style) {
        self.hanging(styled(text, style), 0);
    }

    fn hanging(&mut self, line: Styled, hang: usize) {
        self.0.push(Entry::Text(Box::new(line), hang));
    }

    fn note(&mut self, sign: &str, style: Style, text: impl Into<String>) {
        self.hanging(vec![span(sign, style), gap(1), span(text, PLAIN)].into(), 2);
    }

    fn field(&mut self, name: &str, value: impl Into<Styled>) {
        self.hanging(join([styled(format!("{name:<10}"), FAINT), value.into()]), 10);
    }

    fn problems<'a>(&mut self, member: Option<usize>, diagnostics: impl IntoIterator<Item = &'a Diagnostic>) {
        for diagnostic in diagnostics {
            self.gap();
            self.0.push(Entry::Problem(member, Box::new(diagnostic.clone())));
        }
    }

    /// What ended the run, unless the member's own errors say it better.
    fn failure(&mut self, run: &Run, scope: Scope) {
        let Some(Failure { member, message, hint, .. }) = run.failure() else { return };
        let blamed = member.as_ref().and_then(|name| run.find(name));
        if blamed.is_some_and(|index| !scope.covers(index) || run.members[index].first_error().is_some()) {
            return;
        }
        let title = member.as_ref().map_or("✗ Failed".to_owned(), |name| format!("✗ {name} failed"));
        self.heading(styled(title, ALARM), Styled::default(), blamed);
        for line in message.lines() {
            self.hanging(format!("  {}", one_line(line)).into(), 2);
        }
        if let Some(hint) = hint {
            self.note("  →", LATER, one_line(hint));
        }
        self.gap();
    }
}

fn path_text(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

pub struct Detail {
    pub outline: Outline,
    pub unchanged: Unchanged,
    pub search: Search,
    log: LogView,
    built: Option<(View, u64)>,
    /// How far the search had come when the entries were built. None if they do not depend on it.
    searched: Option<usize>,
    height: usize,
}

impl Detail {
    pub fn new() -> Self {
        Self {
            outline: Outline::default(),
            unchanged: Unchanged::Folded,
            log: LogView::default(),
            search: Search::default(),
            built: None,
            searched: None,
            height: 0,
        }
    }

    /// Brings the entries up to date with the run, for a pane of this inner size.
    pub fn settle(&mut self, view: View, run: &Run, area: Rect, now: Timestamp) {
        let same_view = self.built.as_ref().is_some_and(|(built, _)| *built == view);
        let same_run = self.built.as_ref().is_some_and(|(_, revision)| *revision == run.revision);
        let ticking = view.tab == Tab::Lock || run.plan.is_none();
        let searched = view.haystack(run).map(|haystack| {
            self.search.look_for(view.filter.words(), haystack);
            self.search.revealed()
        });
        let sought = if searched.is_some() { view.filter.words().to_vec() } else { Vec::new() };
        let found_more = std::mem::replace(&mut self.searched, searched) != searched;
        if !same_view || !same_run || ticking || found_more {
            let (page, fold) = match view.tab {
                Tab::Plan if view.scope == Scope::All || searched.is_some() => {
                    (plan::page(run, &view, &self.search, now), Fold::Closed)
                }
                Tab::Plan => (plan::page(run, &view, &self.search, now), Fold::Open),
                Tab::Log => (Page::default(), Fold::Open),
                Tab::Result => (result::page(run, view.scope), Fold::Open),
                Tab::State => (result::stored_page(run, &view, &self.search), Fold::Closed),
                Tab::Lock => (lock::page(run, view.scope, now), Fold::Open),
            };
            let is_first_find = found_more && !self.outline.entries().iter().any(Entry::is_item);
            if same_view && !is_first_find {
                self.outline.refresh(page.0);
            } else {
                self.outline.reset(page.0, fold);
                self.log = LogView::default();
            }
            self.built = Some((view, run.revision));
        }
        self.height = area.height.into();
        let look = Look { width: usize::from(area.width).saturating_sub(2), unchanged: self.unchanged, sought };
        self.outline.settle(look, self.height, run);
    }

    pub fn is_searching(&self) -> bool {
        self.searched.is_some() && self.search.has_work()
    }

    /// The next `settle` starts from the top.
    pub fn forget(&mut self) {
        self.built = None;
    }

    fn log_scope(&self) -> Option<Scope> {
        self.built.as_ref().filter(|(view, _)| view.tab == Tab::Log).map(|(view, _)| view.scope)
    }

    pub fn travel(&mut self, motion: Motion, run: &Run) {
        match self.log_scope() {
            Some(_) => self.scroll(motion.distance(self.height / 2), run),
            None => self.outline.travel(motion, run),
        }
    }

    pub fn scroll(&mut self, distance: isize, run: &Run) {
        match self.log_scope() {
            Some(scope) => self.log.scroll(distance, run, scope),
            None => self.outline.scroll(distance, run),
        }
    }

    pub fn draw(&self, panel: Panel, scene: &Scene, buffer: &mut Buffer) {
        let Some((view, _)) = &self.built else { return };
        let name = view.scope.member().map_or("all members", |index| scene.run.members[index].name());
        let (initial, rest) = view.tab.word().split_at(1);
        let panel = panel.titled(format!("2 {}{rest}: {name}", initial.to_uppercase())).aside(tabs(view.tab));
        if view.tab == Tab::Log {
            let inner = panel.foot(styled(self.log.mode(), FAINT)).draw(buffer);
            return self.log.draw(scene, view.scope, inner, buffer);
        }
        let focused = panel.focused;
        let inner = panel.foot(self.foot(view)).draw(buffer);
        for ((at, row), area) in self.outline.visible().zip(inner.rows()) {
            let marked = self.outline.entries().get(at.entry).filter(|_| row.is_first);
            let line = rows::with_marks(row.line.clone(), marked, scene, usize::from(area.width).saturating_sub(2));
            pointed(line, focused && at == self.outline.cursor(), focused, area, buffer);
        }
    }

    fn foot(&self, view: &View) -> Styled {
        let entries = self.outline.entries();
        let items = |entries: &[Entry]| entries.iter().filter(|entry| entry.is_item()).count();
        let reached = items(entries.get(..=self.outline.cursor().entry).unwrap_or(entries));
        let filtered = matches!(view.tab, Tab::Plan | Tab::State) && !view.filter.is_empty();
        let parts = [
            filtered.then(|| styled(format!("only {}", view.filter.describe()), STRONG)),
            self.searched.and(self.search.percent()).map(|percent| styled(format!("searching {percent}%"), LATER)),
            self.outline.has_more_below().then(|| styled("↓ more", PLAIN)),
            Some(items(entries)).filter(|all| *all > 0).map(|all| styled(format!("{}/{all}", reached.max(1)), FAINT)),
        ];
        spaced(parts.into_iter().flatten())
    }
}

fn tabs(current: Tab) -> Styled {
    let name = |tab: Tab| span(tab.word(), if tab == current { STRONG } else { FAINT });
    Tab::CHOICES.into_iter().flat_map(|tab| [gap(1), name(tab)]).skip(1).collect::<Vec<_>>().into()
}
