//! Every style. Only the terminal's own foreground and named colours, so that light and dark themes both work.

use ratatui::{
    buffer::Buffer,
    style::{Color, Modifier, Style},
};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const DANGER: Style = Style::new().fg(Color::Red);
pub const ALARM: Style = DANGER.add_modifier(Modifier::BOLD);
/// For signs only: yellow words wash out on a light theme.
pub const CAUTION: Style = Style::new().fg(Color::Yellow);
pub const FOCUS: Style = Style::new().fg(Color::Cyan);
pub const KEY: Style = FOCUS.add_modifier(Modifier::BOLD);
/// What is not known, or not due, until later.
pub const LATER: Style = Style::new().fg(Color::Magenta);
pub const SELECTED: Style =
    Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM);
/// Laid over the panes behind a dialog.
pub const BEHIND: Style = FAINT.fg(Color::Reset).remove_modifier(Modifier::BOLD.union(Modifier::REVERSED));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Palette {
    Ansi,
    Colourless,
}

impl Palette {
    pub fn from_environment() -> Self {
        match std::env::var_os("NO_COLOR") {
            Some(value) if !value.is_empty() => Self::Colourless,
            _ => Self::Ansi,
        }
    }

    /// Left to itself crossterm would send an empty colour code, which also clears bold and reverse.
    pub(super) fn apply(self, buffer: &mut Buffer) {
        if self == Self::Colourless {
            for cell in &mut buffer.content {
                cell.set_fg(Color::Reset);
            }
        }
    }
}
