//! Dialogs. One is open at a time; it holds what it will do, and takes every key.

mod approve;
mod checklist;
mod field;
mod help;
mod recover;
mod typed;
mod variables;

pub use approve::Approval;
pub use checklist::Checklist;
use crossterm::event::KeyEvent;
pub use field::Field;
pub use help::Help;
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    widgets::{Clear, Widget},
};
pub use typed::TypedConfirmation;
pub use variables::Form;

use super::{
    keys::{Action, Direction, Motion},
    panes::{Panel, Scene, cells, inset},
    text::{Styled, spaced, span},
    theme::{BEHIND, KEY, PLAIN},
};
use crate::{
    plan::Digest,
    run::{Command, Options},
};

pub enum Overlay {
    Help(Help),
    Approve(Approval),
    Typed(Box<TypedConfirmation>),
    Recover,
    Variables(Form),
    Checklist(Checklist),
    /// Typed in the message line, while the list behind it narrows.
    Search(Box<Field>),
}

/// What a key in a dialog comes to.
pub enum Reply {
    Stay,
    Close,
    Approve(Digest),
    Send(Command),
    Plan(Box<Options>),
}

/// A key and what it does here.
pub struct Hint(pub Action, pub &'static str);

impl Hint {
    pub fn of(action: Action) -> Self {
        Self(action, action.label())
    }

    pub fn line(&self) -> Styled {
        let key = match self.0 {
            Action::Move(Motion::Down) => format!("{}/{}", self.0.key(), Action::Move(Motion::Up).key()),
            _ => self.0.key(),
        };
        vec![span(key, KEY), span(format!(" {}", self.1), PLAIN)].into()
    }
}

impl Overlay {
    /// The keys that it answers, besides those that move.
    pub fn hints(&self) -> Vec<Hint> {
        let cancel = Hint::of(Action::Cancel);
        match self {
            Self::Help(_) => vec![Hint(Action::Move(Motion::Down), "scroll"), Hint(Action::Cancel, "close")],
            Self::Approve(_) => vec![Hint(Action::Confirm, "apply"), cancel],
            Self::Typed(typed) => vec![Hint(Action::Accept, typed.verb), cancel],
            Self::Recover => {
                vec![Hint(Action::Confirm, "recover"), Hint(Action::Cancel, "not now"), Hint::of(Action::Quit)]
            }
            Self::Variables(_) => vec![Hint::of(Action::Submit), Hint::of(Action::Field(Direction::Forward)), cancel],
            Self::Checklist(list) => {
                let all = list.is_members().then(|| Hint::of(Action::ToggleAll));
                [Hint::of(Action::Toggle)]
                    .into_iter()
                    .chain(all)
                    .chain([Hint(Action::Accept, "plan"), cancel])
                    .collect()
            }
            Self::Search(_) => vec![Hint(Action::Accept, "keep"), Hint(Action::Cancel, "clear")],
        }
    }

    /// Any other key is text for its field, or is ignored.
    pub fn wants(&self, action: Action) -> bool {
        let is_typing = matches!(self, Self::Typed(_) | Self::Variables(_) | Self::Search(_));
        match action {
            Action::Interrupt => true,
            Action::Move(_) | Action::Quit => !is_typing,
            Action::Help => matches!(self, Self::Help(_)),
            Action::Accept | Action::Field(_) if matches!(self, Self::Variables(_)) => true,
            _ => self.hints().iter().any(|hint| hint.0 == action),
        }
    }

    pub fn act(&mut self, action: Action, options: &Options, screen: Rect) -> Reply {
        match (self, action) {
            (_, Action::Cancel | Action::Help) | (Self::Search(_), _) => Reply::Close,
            (Self::Approve(approval), Action::Confirm) => Reply::Approve(approval.digest.clone()),
            (Self::Approve(approval), Action::Move(motion)) => approval.scroll(motion, screen),
            (Self::Help(help), Action::Move(motion)) => help.scroll(motion, screen),
            (Self::Recover, Action::Confirm) => Reply::Send(Command::Recover),
            (Self::Typed(typed), Action::Accept) => typed.accept(),
            (Self::Variables(form), _) => form.act(action, options),
            (Self::Checklist(list), _) => list.act(action, options, screen),
            _ => Reply::Stay,
        }
    }

    fn field(&mut self) -> Option<&mut Field> {
        match self {
            Self::Typed(typed) => Some(&mut typed.field),
            Self::Variables(form) => form.field(),
            Self::Search(field) => Some(field),
            _ => None,
        }
    }

    pub fn type_key(&mut self, key: KeyEvent) {
        if let Some(field) = self.field() {
            field.press(key);
        }
    }

    pub fn paste(&mut self, text: &str) {
        if let Some(field) = self.field() {
            field.paste(text);
        }
    }

    /// `screen` is the area of the panes.
    pub fn draw(&self, scene: &Scene, screen: Rect, buffer: &mut Buffer) {
        let frame = Frame { screen, hints: spaced(self.hints().iter().map(Hint::line)), buffer };
        match self {
            Self::Help(help) => help.draw(frame),
            Self::Approve(approval) => approval.draw(frame),
            Self::Typed(typed) => typed.draw(frame),
            Self::Recover => recover::draw(frame, scene),
            Self::Variables(form) => form.draw(frame),
            Self::Checklist(list) => list.draw(frame),
            Self::Search(_) => {}
        }
    }
}

const WIDTH: u16 = 76;

/// The width of a dialog's text.
fn text_width(screen: Rect) -> usize {
    WIDTH.min(screen.width).saturating_sub(4).into()
}

/// The most rows of text that a dialog can have.
fn text_height(screen: Rect) -> usize {
    screen.height.saturating_sub(2).into()
}

/// A dialog's box, yet to be drawn.
struct Frame<'a> {
    screen: Rect,
    hints: Styled,
    buffer: &'a mut Buffer,
}

impl<'a> Frame<'a> {
    /// Answers the area for its text.
    fn open(self, title: impl Into<String>, accent: Style, rows: usize) -> (Rect, &'a mut Buffer) {
        let Self { screen, hints, buffer } = self;
        let (width, height) = (WIDTH.min(screen.width), cells(rows + 2).min(screen.height));
        let area =
            Rect::new(screen.x + (screen.width - width) / 2, screen.y + (screen.height - height) / 2, width, height);
        buffer.set_style(screen, BEHIND);
        Clear.render(area, buffer);
        (inset(Panel::new(area, true).accent(accent).titled(title).foot(hints).draw(buffer)), buffer)
    }
}
