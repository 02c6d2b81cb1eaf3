//! Edited copies of HCL that remember where each line came from.

use super::{Block, File, Origin, Span, Syntax, SyntaxError, json, parser::parse_body};

/// Makes an expression safe to put anywhere. A heredoc needs its line end.
pub fn parenthesised(expression: &str) -> String {
    format!("({expression}{})", if expression.contains("<<") { "\n" } else { "" })
}

/// Replacements of byte ranges. One that starts inside another is dropped with it; of two that
/// start together, the first stands.
#[derive(Default)]
pub struct Edits(Vec<(Span, String)>);

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.0.push((span, text.into()));
    }

    /// Insertions at one offset keep their order.
    pub fn insert(&mut self, offset: usize, text: impl Into<String>) {
        self.replace(offset..offset, text);
    }

    pub fn cut(&mut self, span: &Span) {
        self.replace(span.clone(), "");
    }

    /// Adds an argument, also to a block that is written on one line.
    pub fn add_argument(&mut self, block: &Block, name: &str, value: &str) {
        self.insert(block.inside.start, format!("\n{name} = {value}\n"));
        self.insert(block.inside.end, "\n");
    }

    /// The pieces of the edited range, each with the offset that it stands for and whether it is original.
    fn pieces(mut self, text: &str, range: &Span, mut piece: impl FnMut(&str, usize, bool)) {
        self.0.sort_by_key(|(span, _)| (span.start, !span.is_empty()));
        let mut at = range.start;
        for (span, replacement) in &self.0 {
            if span.start >= at && span.end <= range.end {
                piece(&text[at..span.start], at, true);
                piece(replacement, span.start, !span.is_empty());
                at = span.end;
            }
        }
        piece(&text[at..range.end], at, true);
    }

    pub fn apply(self, text: &str, range: &Span) -> String {
        let mut edited = String::with_capacity(range.len());
        self.pieces(text, range, |piece, _, _| edited.push_str(piece));
        edited
    }

    /// The edited file, in the syntax of the original.
    pub fn apply_to(self, file: &File) -> Result<Generated, SyntaxError> {
        let mut native = Generated::default();
        self.pieces(&file.text, &(0..file.text.len()), |piece, mut offset, advances| {
            for line in piece.split_inclusive('\n') {
                native.push(line, Some(&file.origin(offset)));
                offset += if advances { line.len() } else { 0 };
            }
        });
        if file.syntax == Syntax::Native {
            return Ok(native);
        }
        match parse_body(&native.text) {
            (body, None) => Ok(json::from_native(&body, &native)),
            (_, Some(error)) => Err(error),
        }
    }
}

/// Text that we wrote, with the user's line behind each of its own.
#[derive(Debug, Default)]
pub struct Generated {
    pub text: String,
    pub origins: Vec<Option<Origin>>,
    pub(super) line_starts: Vec<usize>,
}

impl Generated {
    /// A line keeps the origin of its first piece.
    pub fn push(&mut self, text: &str, origin: Option<&Origin>) {
        for piece in text.split_inclusive('\n') {
            if self.text.is_empty() || self.text.ends_with('\n') {
                self.origins.push(origin.cloned());
                self.line_starts.push(self.text.len());
            }
            self.text.push_str(piece);
        }
    }

    pub fn line(&mut self, text: impl AsRef<str>, origin: Option<&Origin>) {
        self.push(text.as_ref(), origin);
        self.push("\n", origin);
    }
}
