//! A place to type.

use crossterm::event::KeyEvent;
use ratatui::{buffer::Buffer, layout::Rect, widgets::Widget};
use ratatui_textarea::TextArea;

use crate::ui::theme::PLAIN;

pub struct Field {
    area: TextArea<'static>,
    many_lines: bool,
}

impl Field {
    pub fn line() -> Self {
        let mut area = TextArea::default();
        area.set_cursor_line_style(PLAIN);
        Self { area, many_lines: false }
    }

    pub fn lines() -> Self {
        Self { many_lines: true, ..Self::line() }
    }

    pub fn hidden(mut self) -> Self {
        self.area.set_mask_char('•');
        self
    }

    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn new_line(&mut self) {
        self.area.insert_newline();
    }

    pub fn press(&mut self, key: KeyEvent) {
        let before = self.area.lines().len();
        self.area.input(key);
        if !self.many_lines && self.area.lines().len() > before {
            self.area.undo();
        }
    }

    /// A value pasted with line breaks keeps them, as a certificate must, but not one at its end.
    pub fn paste(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        self.area
            .insert_str(text.trim_end_matches('\n').replace(|c: char| c.is_control() && c != '\n' && c != '\t', ""));
    }

    pub fn draw(&self, area: Rect, buffer: &mut Buffer) {
        if !area.is_empty() {
            self.area.render(area, buffer);
        }
    }
}
