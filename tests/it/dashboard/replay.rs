//! A dashboard with no engine and no terminal, on a clock of our own. The benchmark uses it too.

use std::{sync::Arc, time::Instant};

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use ratatui::{buffer::Buffer, layout::Rect};
use serde_json::Value;
use tfcompose::{
    plan::{Action, Digest, MemberPlan, Mode, Plan, ResourceChange, Secrets, Slice, Values},
    run::{Event, MemberInfo, Options, Overview, Stage},
    ui::{Dashboard, Palette, Settings},
};

pub struct Replay {
    pub dashboard: Dashboard,
    pub buffer: Buffer,
    pub now: Timestamp,
}

impl Replay {
    pub fn new(width: u16, height: u16) -> Self {
        Self::with(width, height, false, Palette::Ansi)
    }

    pub fn with(width: u16, height: u16, read_only: bool, palette: Palette) -> Self {
        let now = "2026-03-02T14:02:00Z".parse().unwrap();
        let settings = Settings { read_only, saved: None, mouse: true };
        let dashboard = Dashboard::new(Options::new("/shop".into()), &settings, palette, TimeZone::UTC, now);
        let mut replay = Self { dashboard, buffer: Buffer::empty(Rect::new(0, 0, width, height)), now };
        replay.frame();
        replay
    }

    pub fn frame(&mut self) {
        self.buffer.reset();
        self.dashboard.render(&mut self.buffer, self.now);
        self.dashboard.shown(Instant::now());
    }

    pub fn hear(&mut self, events: impl IntoIterator<Item = Event>) -> &mut Self {
        events.into_iter().for_each(|event| self.dashboard.on_event(event, self.now));
        self.frame();
        self
    }

    pub fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    /// With a frame after each key, and time for a search to end.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for c in keys.chars() {
            self.tap(c);
            while self.dashboard.has_work() {
                self.dashboard.work();
            }
            self.frame();
        }
        self
    }

    pub fn tap(&mut self, c: char) {
        self.dashboard.on_input(key(c), Instant::now(), self.now);
        self.frame();
    }
}

/// A control character stands for the key that sends it.
pub fn key(c: char) -> Input {
    Input::Key(match c {
        '\r' => KeyCode::Enter.into(),
        '\t' => KeyCode::Tab.into(),
        '\x1b' => KeyCode::Esc.into(),
        '\x7f' => KeyCode::Backspace.into(),
        '\x01'..='\x1a' => KeyEvent::new(KeyCode::Char((b'a' + c as u8 - 1).into()), KeyModifiers::CONTROL),
        _ => KeyCode::Char(c).into(),
    })
}

pub fn member(name: &str, wave: usize, reads: &[&str]) -> MemberInfo {
    MemberInfo {
        name: name.into(),
        dir: name.into(),
        workspace: "default".to_owned(),
        location: format!("s3://states/{name}.tfstate"),
        unlocated: None,
        reads: reads.iter().map(|&name| name.into()).collect(),
        after: Vec::new(),
        wave,
        alone: None,
        unresolved: Vec::new(),
        outside: Vec::new(),
        selected: true,
    }
}

pub fn estate(members: Vec<MemberInfo>) -> Event {
    let binary = "tofu 1.11.5".to_owned();
    Event::Estate(Arc::new(Overview { dir: "/shop".into(), binary, members, passed_over: Vec::new() }))
}

/// `values` is shaped like a plan's `change`.
pub fn change(action: Action, address: &str, values: &Value) -> ResourceChange {
    ResourceChange {
        address: address.to_owned(),
        deposed: None,
        action,
        cause: None,
        moved_from: None,
        importing: None,
        source: None,
        reads: Vec::new(),
        values: Values::from_change(values, &Secrets::default()),
    }
}

pub fn share(name: &str, slice: Slice) -> MemberPlan {
    MemberPlan {
        name: name.into(),
        slice: Arc::new(slice),
        deferred: None,
        alone: None,
        provisional: None,
        unknown_reads: Vec::new(),
        diagnostics: Vec::new(),
    }
}

pub fn planned(round: u32, members: Vec<MemberPlan>) -> Event {
    let digest = Digest(format!("9f3c2a1{round}").repeat(8));
    Event::Planned(Arc::new(Plan { round, mode: Mode::Normal, digest, members }))
}

pub fn stage(stage: Stage) -> Event {
    Event::Stage { round: 1, stage }
}
