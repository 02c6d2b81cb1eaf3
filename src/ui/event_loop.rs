//! The one loop that connects the dashboard to the terminal, the engine, signals and the clock.

use std::{
    future::pending,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use crossterm::event::{Event as TerminalEvent, KeyCode};
use jiff::Timestamp;
use tokio::{process::Child, sync::mpsc, task::yield_now, time::sleep_until};

use super::{
    dashboard::{Dashboard, Effect},
    editor,
    terminal::{Input, Terminal},
};
use crate::{
    run::{Command, Event, Report},
    signals::{Heard, Signals},
};

/// Between frames that only the engine asked for. A key is answered at once.
const FRAME_GAP: Duration = Duration::from_millis(33);
const EVENTS_PER_BATCH: usize = 1_024;

/// Who has the terminal.
enum Owner {
    Dashboard(Box<Terminal>),
    Editor(Child),
    Nobody,
}

impl Owner {
    /// Keys, or None once the editor has ended.
    async fn next(&mut self) -> io::Result<Option<Input>> {
        match self {
            Self::Dashboard(terminal) => terminal.input().await.map(Some),
            Self::Editor(editor) => editor.wait().await.map(|_| None),
            Self::Nobody => Ok(None),
        }
    }
}

pub struct EventLoop<'a> {
    pub dashboard: Dashboard,
    pub commands: &'a mpsc::UnboundedSender<Command>,
    pub events: mpsc::Receiver<Event>,
    pub signals: &'a mut Signals,
    pub mouse: bool,
    /// Gathers the reports of the runs in which something was approved.
    pub applies: &'a mut Vec<Arc<Report>>,
}

impl EventLoop<'_> {
    /// Until the engine ends or the terminal goes away. Returning, or unwinding, restores the terminal.
    pub async fn run(mut self) -> io::Result<()> {
        let mut owner = Owner::Dashboard(Box::new(Terminal::enter(self.mouse)?));
        let mut batch = Vec::new();
        let mut last_frame = Instant::now();
        let mut next_frame = Some(last_frame);
        loop {
            if let Owner::Dashboard(terminal) = &mut owner
                && next_frame.is_some_and(|due| due <= Instant::now())
            {
                terminal.draw(|buffer| {
                    self.dashboard.render(buffer, Timestamp::now());
                    self.dashboard.shown(Instant::now());
                })?;
                last_frame = Instant::now();
                next_frame = self.dashboard.next_change().map(|wait| last_frame + wait);
            }
            let editing = matches!(owner, Owner::Editor(_));
            let frame_due = async {
                match next_frame.filter(|_| !editing) {
                    Some(due) => sleep_until(due.into()).await,
                    None => pending().await,
                }
            };
            let wait = tokio::select! {
                biased;
                heard = self.signals.next() => match heard {
                    Heard::HangUp => return Ok(()),
                    // Ctrl-C in the editor reaches us too, and is the editor's.
                    Heard::Interrupt if editing => continue,
                    Heard::Interrupt | Heard::Terminate => {
                        self.dashboard.interrupt_and_quit();
                        Duration::ZERO
                    }
                },
                input = owner.next() => {
                    match input? {
                        Some(input) => self.press(input),
                        None => {
                            self.signals.forget_interrupt();
                            owner = Owner::Dashboard(Box::new(Terminal::enter(self.mouse)?));
                        }
                    }
                    Duration::ZERO
                }
                count = self.events.recv_many(&mut batch, EVENTS_PER_BATCH) => {
                    if count == 0 {
                        return Ok(());
                    }
                    let now = Timestamp::now();
                    batch.drain(..).for_each(|event| self.hear(event, now));
                    FRAME_GAP
                }
                () = frame_due => continue,
                () = yield_now(), if self.dashboard.has_work() => {
                    self.dashboard.work();
                    FRAME_GAP
                }
            };
            next_frame = Some(next_frame.map_or(last_frame + wait, |due| due.min(last_frame + wait)));
            for effect in self.dashboard.take_effects() {
                self.carry_out(effect, &mut owner)?;
            }
        }
    }

    fn hear(&mut self, event: Event, now: Timestamp) {
        if let Event::Finished(report) = &event
            && !report.approvals.is_empty()
        {
            self.applies.push(report.clone());
        }
        self.dashboard.on_event(event, now);
    }

    fn press(&mut self, input: Input) {
        for event in input.events {
            // Lets a test show that a broken dashboard costs no state.
            if cfg!(debug_assertions) && matches!(event, TerminalEvent::Key(key) if key.code == KeyCode::F(12)) {
                assert!(std::env::var_os("TFCOMPOSE_PANIC_ON_F12").is_none(), "F12 was pressed");
            }
            self.dashboard.on_input(event, input.read_at, Timestamp::now());
        }
    }

    fn carry_out(&mut self, effect: Effect, owner: &mut Owner) -> io::Result<()> {
        match (effect, &mut *owner) {
            // An engine that has ended closes the events too, which ends the loop.
            (Effect::Send(command), _) => drop(self.commands.send(command)),
            (Effect::Bell, Owner::Dashboard(terminal)) => terminal.ring()?,
            (Effect::Copy(text), Owner::Dashboard(terminal)) => terminal.copy(&text)?,
            (Effect::Mouse(on), Owner::Dashboard(terminal)) => {
                self.mouse = on;
                terminal.set_mouse(on)?;
            }
            (Effect::Edit { file, line }, Owner::Dashboard(_)) => {
                *owner = Owner::Nobody;
                match editor::start(&file, line) {
                    Ok(editor) => *owner = Owner::Editor(editor),
                    Err(error) => self.dashboard.complain(format!("{error:#}")),
                }
            }
            (_, Owner::Editor(_) | Owner::Nobody) => {}
        }
        Ok(())
    }
}
