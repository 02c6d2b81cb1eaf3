//! The dashboard's state. Events and keys change it, drawing reads it, and neither does I/O.

mod draw;
mod layout;
mod navigate;
mod operate;
mod status;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use crossterm::event::{Event as TerminalEvent, KeyEvent, KeyEventKind};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use ratatui::layout::Rect;

use super::{
    Settings,
    detail::{Detail, Position, Tab, View},
    keys::{self, Action, Pane},
    model::{Filter, Phase, Run, Scope},
    overlay::{Form, Overlay, Reply},
    panes::{Window, graph::Graph, members::Roster},
    signs,
    theme::Palette,
};
use crate::run::{Command, Event, MemberOutcome, NoticeKind, Options, Refusal, Stage};

const NOTICE_LIFE: SignedDuration = SignedDuration::from_secs(5);

/// What the dashboard asks of the world.
#[derive(Debug)]
pub enum Effect {
    Send(Command),
    Bell,
    Copy(String),
    Edit { file: PathBuf, line: usize },
    Mouse(bool),
}

/// Which arrangement the panes are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Screen {
    Review,
    Apply,
}

struct Notice {
    text: String,
    /// None for an error, which stays.
    fades: Option<Timestamp>,
}

pub struct Dashboard {
    run: Run,
    /// Those of the plan on screen.
    planned: Options,
    /// With the marks made since.
    options: Options,
    read_only: bool,
    mouse: bool,
    palette: Palette,
    zone: TimeZone,
    now: Timestamp,
    area: Rect,

    screen: Screen,
    focus: Pane,
    zoomed: bool,
    view: View,
    /// Where each jump came from.
    trail: Vec<(View, Position)>,
    roster: Roster,
    locks: Window,
    detail: Detail,
    graph: Option<Graph>,
    overlay: Option<Overlay>,
    notice: Option<Notice>,

    /// When the plan, and the open dialog, were first drawn. A key read earlier was not meant for them.
    plan_shown: Option<Instant>,
    overlay_shown: Option<Instant>,
    /// The member whose state was last asked for.
    browsing: Option<usize>,
    interrupted: bool,
    quitting: bool,
    effects: Vec<Effect>,
}

impl Dashboard {
    pub fn new(options: Options, settings: &Settings, palette: Palette, zone: TimeZone, now: Timestamp) -> Self {
        Self {
            run: Run::new(now),
            planned: options.clone(),
            options,
            read_only: settings.read_only,
            mouse: settings.mouse,
            palette,
            zone,
            now,
            area: Rect::default(),
            screen: Screen::Review,
            focus: Pane::Members,
            zoomed: false,
            view: View { scope: Scope::All, tab: Tab::Plan, filter: Filter::default() },
            trail: Vec::new(),
            roster: Roster::default(),
            locks: Window::default(),
            detail: Detail::new(),
            graph: None,
            overlay: None,
            notice: None,
            plan_shown: None,
            overlay_shown: None,
            browsing: None,
            interrupted: false,
            quitting: false,
            effects: Vec::new(),
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// How soon the screen changes by itself. None while it is idle.
    pub fn next_change(&self) -> Option<Duration> {
        let busy = self.run.working().is_some() && self.run.unfinished.is_empty();
        let aging = self.run.members.iter().any(|member| member.held_lock().is_some());
        let fades = self.notice.as_ref().and_then(|notice| notice.fades);
        let waits = [
            busy.then_some(Duration::from_millis(250)),
            aging.then_some(Duration::from_secs(60)),
            fades.map(|at| at.duration_since(self.now).try_into().unwrap_or_default()),
        ];
        waits.into_iter().flatten().min()
    }

    /// Whether `work` has something to do.
    pub fn has_work(&self) -> bool {
        self.detail.is_searching()
    }

    /// Goes on with a search, for too short a time to delay a key. The next frame shows what it found.
    pub fn work(&mut self) {
        self.detail.search.work();
    }

    pub fn on_event(&mut self, event: Event, now: Timestamp) {
        self.now = now;
        let revision = self.run.revision;
        let restarts = matches!(event, Event::Started(_) | Event::Estate(_));
        self.anticipate(&event);
        self.run.take(event, now);
        if restarts {
            self.start_over();
        }
        if self.run.revision != revision {
            self.close_outdated_dialog();
            self.ask_for_state();
        }
    }

    /// What an event means for the screen, beyond what the run records.
    fn anticipate(&mut self, event: &Event) {
        match event {
            Event::Started(options) => (self.planned, self.options) = (*options.clone(), *options.clone()),
            Event::Unfinished(_) if !self.read_only => self.open(Overlay::Recover),
            Event::MissingVariables(variables) => self.open(Overlay::Variables(Form::new(variables.clone()))),
            Event::Planned(plan) if plan.round == 1 || plan.has_changes() || plan.has_errors() => {
                self.plan_shown = None;
                if plan.round > 1 {
                    self.show(Screen::Review, Tab::Plan);
                }
                self.trail.clear();
                self.detail.forget();
            }
            Event::Stage { stage: Stage::Review, .. } => self.effects.push(Effect::Bell),
            Event::Stage { stage: Stage::Apply, .. } if self.screen == Screen::Review => {
                self.notice = None;
                self.show(Screen::Apply, Tab::Log);
            }
            Event::Refused(Refusal::Locked { member, holder }) => {
                self.inform(format!("Nothing was applied: {member} is locked by {}.", signs::holder(holder, self.now)));
            }
            Event::Refused(Refusal::Stale(_)) => self.show(Screen::Review, Tab::Plan),
            Event::Applied { .. } => self.browsing = None,
            Event::Notice { kind: NoticeKind::Info, text } => self.inform(text),
            Event::Notice { kind: NoticeKind::Error, text } => self.complain(text),
            Event::Finished(report) => {
                if !self.quitting || self.run.applying_since.is_some() {
                    self.effects.push(Effect::Bell);
                }
                if self.screen == Screen::Apply && self.view.tab == Tab::Log {
                    self.view.tab = Tab::Result;
                }
                // Or planning again would replace them again.
                let applied = report.members.iter().filter(|member| member.status == MemberOutcome::Applied);
                for member in applied {
                    self.options.replaces.retain(|mark| mark.member != member.name);
                    self.planned.replaces.retain(|mark| mark.member != member.name);
                }
            }
            _ => {}
        }
    }

    /// After the run has forgotten its members, so must everything that points at one.
    fn start_over(&mut self) {
        self.show(Screen::Review, Tab::Plan);
        self.locks = Window::default();
        self.graph = self.graph.take().map(|_| Graph::new(&self.run));
        self.overlay.take_if(|overlay| matches!(overlay, Overlay::Approve(_)));
        self.plan_shown = None;
        self.browsing = None;
        self.interrupted = false;
    }

    fn show(&mut self, screen: Screen, tab: Tab) {
        let scope = if self.run.members.len() == 1 { Scope::Member(0) } else { Scope::All };
        self.view = View { scope, tab, filter: Filter::default() };
        (self.screen, self.focus, self.zoomed) = (screen, Pane::Members, false);
        self.trail.clear();
        self.detail.forget();
    }

    fn close_outdated_dialog(&mut self) {
        let outdated = match &self.overlay {
            Some(Overlay::Approve(dialog)) => {
                self.obstacle(Action::Approve).is_some()
                    || self.run.plan.as_ref().is_none_or(|plan| plan.digest != dialog.digest)
            }
            Some(Overlay::Typed(dialog)) => {
                matches!(dialog.command, Command::Force) && !matches!(self.run.phase, Phase::Applying(Stage::Stopping))
            }
            Some(Overlay::Recover) => !self.needs_recovery(),
            _ => false,
        };
        self.overlay.take_if(|_| outdated);
    }

    fn ask_for_state(&mut self) {
        let Some(index) = self.view.scope.member().filter(|_| self.view.tab == Tab::State) else { return };
        if self.run.members[index].stored.is_none() && self.browsing.replace(index) != Some(index) {
            self.send(Command::Browse(self.run.members[index].info.name.clone()));
        }
    }

    /// `read_at` is when it was read from the terminal.
    pub fn on_input(&mut self, input: TerminalEvent, read_at: Instant, now: Timestamp) {
        self.now = now;
        self.settle();
        match input {
            TerminalEvent::Key(key) if key.kind == KeyEventKind::Press => self.on_key(key, read_at),
            TerminalEvent::Paste(text) => self.overlay.iter_mut().for_each(|overlay| overlay.paste(&text)),
            TerminalEvent::Mouse(mouse) => self.on_mouse(mouse),
            _ => {}
        }
        if let Some(Overlay::Search(field)) = &self.overlay {
            self.view.filter.search(&field.text());
        }
        self.ask_for_state();
    }

    fn on_key(&mut self, key: KeyEvent, read_at: Instant) {
        let predates = |shown: Option<Instant>| shown.is_none_or(|shown| read_at < shown);
        let body = self.layout().body;
        let Some(overlay) = &mut self.overlay else {
            self.notice.take_if(|notice| notice.fades.is_some());
            let Some(action) = keys::lookup(key, |_| true) else { return };
            match self.obstacle(action) {
                Some(reason) => self.inform(reason),
                None if action == Action::Approve && predates(self.plan_shown) => {}
                None => self.perform(action),
            }
            return;
        };
        let reply = match keys::lookup(key, |action| overlay.wants(action)) {
            None => return overlay.type_key(key),
            Some(Action::Confirm) if predates(self.overlay_shown) => return,
            Some(Action::Quit) if matches!(overlay, Overlay::Help(_)) => Reply::Close,
            Some(action @ (Action::Quit | Action::Interrupt)) => return self.perform(action),
            Some(action) => {
                if matches!((&*overlay, action), (Overlay::Search(_), Action::Cancel)) {
                    self.view.filter.search("");
                }
                overlay.act(action, &self.options, body)
            }
        };
        match reply {
            Reply::Stay => return,
            Reply::Close => {}
            Reply::Approve(digest) => {
                self.run.phase = Phase::Applying(Stage::Lock);
                self.send(Command::Approve(digest));
            }
            Reply::Send(command) => {
                if matches!(command, Command::Recover) {
                    self.run.unfinished.clear();
                }
                self.send(command);
            }
            Reply::Plan(options) => self.plan(*options),
        }
        self.overlay = None;
    }

    /// To be called once a frame is drawn and before it is sent, so that no answer to it can seem early.
    pub fn shown(&mut self, at: Instant) {
        if self.is_too_small() {
            (self.plan_shown, self.overlay_shown) = (None, None);
            return;
        }
        if matches!(self.run.phase, Phase::Review) {
            self.plan_shown.get_or_insert(at);
        }
        if self.overlay.is_some() {
            self.overlay_shown.get_or_insert(at);
        }
    }

    fn open(&mut self, overlay: Overlay) {
        self.overlay = Some(overlay);
        self.overlay_shown = None;
    }

    fn send(&mut self, command: Command) {
        self.effects.push(Effect::Send(command));
    }

    fn inform(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), fades: Some(self.now + NOTICE_LIFE) });
    }

    pub fn complain(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), fades: None });
    }
}
