//! Plans and reports as text, Markdown and JSON. Nothing here prints.

pub mod json;
pub mod markdown;
pub mod plan;
pub mod style;
mod summary;

use std::{fmt::Display, path::Path};

use jiff::Timestamp;
use serde::Serialize;
pub use summary::summary;
use unicode_width::UnicodeWidthStr;

use self::style::{BOLD, paint};
pub use crate::plan::text::elapsed;
use crate::plan::text::one_line;

/// Aligned columns. The cells are disarmed.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        [header.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(|cell| one_line(&cell)))).collect();
    let widths: [usize; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let mut text = String::new();
    for (number, row) in rows.iter().enumerate() {
        let padded = row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        let line = padded.collect::<String>().trim_end().to_owned();
        text += &if number == 0 { paint(BOLD, line) } else { line };
        text.push('\n');
    }
    text
}

pub fn names(names: &[impl Display]) -> String {
    one_line(&names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

pub fn path(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

/// The name of an enum's variant in JSON, as words.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().replace('-', " ")
}

pub fn age(since: Timestamp) -> String {
    elapsed(Timestamp::now().duration_since(since).try_into().unwrap_or_default())
}

/// A tfcompose command for this estate that can be pasted into the user's shell.
pub fn command_line(estate: &Path, args: &[&str]) -> String {
    let dir = estate.to_string_lossy();
    let elsewhere = std::env::current_dir().is_ok_and(|here| here != estate);
    let prefix = if elsewhere { &["tfcompose", "-C", &dir][..] } else { &["tfcompose"] };
    one_line(&shell_words::join(prefix.iter().chain(args)))
}
