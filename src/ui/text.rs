//! Fitting text to a width, counted in terminal cells.

use jiff::Timestamp;
use ratatui::{
    style::Style,
    text::{Line, Span},
};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub type Styled = Line<'static>;

pub fn span(text: impl Into<String>, style: Style) -> Span<'static> {
    Span::styled(text.into(), style)
}

pub fn styled(text: impl Into<String>, style: Style) -> Styled {
    span(text, style).into()
}

pub fn gap(width: usize) -> Span<'static> {
    Span::raw(" ".repeat(width))
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

fn cells(c: char) -> usize {
    c.width().unwrap_or(0)
}

fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> impl Iterator<Item = char> {
    chars.map_while(move |c| {
        room = room.checked_sub(cells(c))?;
        Some(c)
    })
}

/// Cuts out the middle, since both ends of an address tell it from its neighbours.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let Some(room) = width.checked_sub(1) else { return String::new() };
    let tail: Vec<char> = fitting(text.chars().rev(), room - room / 3).collect();
    fitting(text.chars(), room / 3).chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Exactly `width` cells: padded, or cut at the end.
pub fn fit(line: Styled, width: usize) -> Styled {
    let mut line = if line.width() <= width || width == 0 { line } else { cut(line, width) };
    match width.checked_sub(line.width()) {
        Some(spare) => line.spans.push(gap(spare)),
        None if width == 0 => line.spans.clear(),
        None => {}
    }
    line
}

fn cut(line: Styled, width: usize) -> Styled {
    let mut room = width - 1;
    let mut spans = Vec::new();
    for piece in line.spans {
        if piece.width() > room {
            spans.push(span(fitting(piece.content.chars(), room).chain(['…']).collect::<String>(), piece.style));
            break;
        }
        room -= piece.width();
        spans.push(piece);
    }
    spans.into()
}

pub fn join(parts: impl IntoIterator<Item = Styled>) -> Styled {
    parts.into_iter().flat_map(|part| part.spans).collect::<Vec<_>>().into()
}

pub fn spaced(parts: impl IntoIterator<Item = Styled>) -> Styled {
    join(parts.into_iter().flat_map(|part| [gap(2).into(), part]).skip(1))
}

/// `right` goes to the right edge, and `left` gives way to it.
pub fn spread(left: Styled, right: Styled, width: usize) -> Styled {
    match width.checked_sub(right.width() + 1) {
        Some(room) if right.width() > 0 => join([fit(left, room), gap(1).into(), right]),
        _ => fit(left, width),
    }
}

/// Stands for a space that `wrap` does not break at. A noncharacter, so no text has it.
const GLUE: char = '\u{fdd0}';

/// A short span, such as `(known after apply)`, stays on one line.
fn glued<'a>(piece: &'a Span) -> impl Iterator<Item = (char, Style)> + 'a {
    let text = &*piece.content;
    let inner = if text.len() <= 24 { text.len() - text.trim_start().len()..text.trim_end().len() } else { 0..0 };
    text.char_indices().map(move |(at, c)| (if c == ' ' && inner.contains(&at) { GLUE } else { c }, piece.style))
}

/// Breaks at spaces where it can, and indents the lines after the first by `hang`. Loses no text.
pub fn wrap(line: Styled, width: usize, hang: usize) -> Vec<Styled> {
    if line.width() <= width {
        return vec![line];
    }
    let hang = hang.min(width / 2);
    let chars: Vec<(char, Style)> = line.spans.iter().flat_map(glued).collect();
    let mut rest = chars.as_slice();
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let indent = if lines.is_empty() { 0 } else { hang };
        let most = fitting(rest.iter().map(|(c, _)| *c), width - indent).count().max(1);
        let space = rest.get(..=most).and_then(|head| head.iter().rposition(|(c, _)| *c == ' '));
        let (end, next) = match space {
            Some(at) if at > most / 3 && rest[..at].iter().any(|(c, _)| *c != ' ') => (at, at + 1),
            _ => (most, most),
        };
        let runs = rest[..end].chunk_by(|a, b| a.1 == b.1);
        let spans = runs
            .map(|run| span(run.iter().map(|&(c, _)| if c == GLUE { ' ' } else { c }).collect::<String>(), run[0].1));
        lines.push([gap(indent)].into_iter().chain(spans).collect::<Vec<_>>().into());
        rest = &rest[next..];
    }
    lines
}

/// Such as `a, b, c and 4 more`.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(most).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn elapsed(from: Timestamp, to: Timestamp) -> String {
    crate::plan::text::elapsed(to.duration_since(from).try_into().unwrap_or_default())
}

/// To the minute, so that an idle screen need not tick.
pub fn age(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_mins() {
        ..1 => "<1m".to_owned(),
        minutes @ ..60 => format!("{minutes}m"),
        _ => elapsed(from, to),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDE: &str = "module.数据库.aws_db_instance.main[\"東京 east\"]";

    #[test]
    fn nothing_overflows_its_width() {
        for width in 0..60 {
            assert!(shorten(WIDE, width).width() <= width);
            assert_eq!(fit(WIDE.into(), width).width(), width);
            assert_eq!(spread(WIDE.into(), "replace".into(), width).width(), width);
        }
    }

    #[test]
    fn wrapping_loses_nothing() {
        for width in 0..60 {
            let lines = wrap(WIDE.into(), width, 4);
            assert!(width < 4 || lines.iter().all(|line| line.width() <= width));
            assert_eq!(join(lines).to_string().replace(' ', ""), WIDE.replace(' ', ""));
        }
    }

    #[test]
    fn an_address_keeps_both_ends() {
        assert_eq!(shorten("module.network.aws_subnet.private[2]", 19), "module…t.private[2]");
    }
}
