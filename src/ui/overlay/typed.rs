//! The gravest actions, which take a typed word.

use jiff::Timestamp;
use ratatui::layout::Rect;

use super::{Field, Frame, Reply, text_height, text_width};
use crate::{
    backend::Keeper,
    name::MemberName,
    run::{Command, HeldLock},
    ui::{
        detail::holder_fields,
        panes::{draw_lines, split_off},
        text::{Styled, span, styled, wrap},
        theme::{ALARM, DANGER, FAINT, KEY, PLAIN, STRONG},
    },
};

pub struct TypedConfirmation {
    title: String,
    pub(super) verb: &'static str,
    explanation: Vec<Styled>,
    word: String,
    pub(super) field: Field,
    mistyped: bool,
    pub command: Command,
}

impl TypedConfirmation {
    fn new(title: String, verb: &'static str, explanation: Vec<Styled>, word: &str, command: Command) -> Self {
        Self { title, verb, explanation, word: word.to_owned(), field: Field::line(), mistyped: false, command }
    }

    /// Names the lock that it shows, so that no other is released.
    pub fn release(member: &MemberName, held: &HeldLock, now: Timestamp) -> Self {
        let warnings = [
            held.alive_here.then_some("! Its holder is still running on this machine."),
            held.guards_kept_state.then_some("! It guards a state that is not written yet. Recover instead."),
        ];
        let mut lines: Vec<Styled> = warnings.into_iter().flatten().map(|warning| styled(warning, ALARM)).collect();
        let fields = holder_fields(&held.holder, now).into_iter();
        lines.extend(fields.map(|(name, value)| vec![span(format!("{name:<10}"), FAINT), span(value, PLAIN)].into()));
        let effect = match held.holder.keeper {
            Keeper::Record => "If its holder is still at work, two runs may write this state.",
            Keeper::Process { .. } => "Releasing interrupts that process and waits for it to let go.",
            Keeper::Connection { .. } => "Releasing ends that database connection.",
        };
        lines.extend([Styled::default(), effect.into()]);
        let command = Command::Release { member: member.clone(), lock: held.holder.id.clone() };
        Self::new(format!("Release the lock of {member}?"), "release", lines, member, command)
    }

    pub fn force() -> Self {
        let explanation = "The binary is killed, and the last state that it saved is written. Objects that were created \
                           since then, or are being created, may end up in no state; they are listed for import.";
        Self::new("Kill the apply?".to_owned(), "kill", vec![explanation.into()], "force", Command::Force)
    }

    pub(super) fn accept(&mut self) -> Reply {
        self.mistyped = self.field.text().trim() != self.word;
        if self.mistyped { Reply::Stay } else { Reply::Send(self.command.clone()) }
    }

    pub(super) fn draw(&self, frame: Frame) {
        let wrapped = |line: &Styled| wrap(line.clone(), text_width(frame.screen), 0);
        let lead = if self.mistyped { span("That does not match. Type ", DANGER) } else { span("Type ", PLAIN) };
        let prompt =
            wrapped(&vec![lead, span(&self.word, STRONG), span(format!(" to {} it:", self.verb), PLAIN)].into());
        let room = text_height(frame.screen).saturating_sub(prompt.len() + 1);
        let lines: Vec<Styled> = self.explanation.iter().flat_map(wrapped).take(room).chain(prompt).collect();
        let (area, buffer) = frame.open(&self.title, DANGER, lines.len() + 1);
        let (text, entry) = split_off(area, 1);
        draw_lines(lines, text, buffer);
        draw_lines([styled(">", KEY)], entry, buffer);
        self.field.draw(Rect { x: entry.x + 2, width: entry.width.saturating_sub(2), ..entry }, buffer);
    }
}
