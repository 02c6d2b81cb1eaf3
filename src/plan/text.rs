//! Text that cannot act on a terminal.

use std::{borrow::Cow, fmt::Write, ops::Range, sync::LazyLock, time::Duration};

use regex::Regex;

use crate::characters::is_unsafe;

/// The parts of the text that remain without escape sequences and unsafe characters other than
/// newline and tab, or `None` if all of it does.
pub(super) fn visible_parts(text: &str) -> Option<Vec<Range<usize>>> {
    // An unterminated string sequence loses only its introducer, so that it cannot hide what follows.
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~])")
            .expect("the pattern is valid")
    });
    let next_unsafe = |from: usize| {
        let found = text[from..].char_indices().find(|&(_, c)| is_unsafe(c) && !matches!(c, '\n' | '\t'));
        found.map(|(at, c)| (from + at, c))
    };
    let mut parts = Vec::new();
    let mut start = 0;
    while let Some((at, c)) = next_unsafe(start) {
        parts.push(start..at);
        start = at + SEQUENCE.find(&text[at..]).map_or(c.len_utf8(), |sequence| sequence.end());
    }
    if parts.is_empty() {
        return None;
    }
    parts.push(start..text.len());
    Some(parts)
}

/// The text without escape sequences, and with no control character but the newline.
pub fn disarm(text: &str) -> String {
    match visible_parts(text) {
        Some(parts) => parts.into_iter().map(|part| &text[part]).collect::<String>().replace('\t', "    "),
        None => text.replace('\t', "    "),
    }
}

/// `disarm`, on one line.
pub fn one_line(text: &str) -> String {
    disarm(text).replace('\n', " ")
}

/// Spells out unsafe characters, so that a diff still shows a change to one of them.
pub fn spell_out(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' => spelled.push_str("\\n"),
            '\r' => spelled.push_str("\\r"),
            '\t' => spelled.push_str("\\t"),
            c if is_unsafe(c) => drop(write!(spelled, "\\u{:04x}", u32::from(c))),
            c => spelled.push(c),
        }
    }
    spelled.into()
}

/// A string literal on one line, valid in JSON and TOML.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", spell_out(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// Such as "1 member" or "3 members".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as "45s" or "3m 07s".
pub fn elapsed(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disarming_leaves_only_what_is_read() {
        assert_eq!(disarm("\x1b[31mred\x1b[0m\r\n\x1b]52;c;AAAA\x07ok\u{202e}\u{9b}2J\x1bc\0"), "red\nok");
        assert_eq!(disarm("\x1b]never ended"), "never ended");
        assert_eq!(one_line("a\tb\nc"), "a    b c");
    }

    #[test]
    fn quoting_shows_what_disarming_would_drop() {
        assert_eq!(quote("a\"\\\r\x1b[2J\u{202e}"), r#""a\"\\\r\u001b[2J\u202e""#);
    }
}
