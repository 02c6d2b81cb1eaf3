//! The cursor, and the structure of the native syntax: attributes and blocks.

use std::collections::HashSet;

use super::{Attribute, Block, Body, Expr, Kind, template::Ending};

/// Bounds the recursion of the parser and of everything that walks its trees.
pub(super) const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

pub(super) type Parsed<T> = Result<T, SyntaxError>;

/// Whether a line end finishes an expression, as it does outside parentheses and square brackets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Newlines {
    End,
    Skip,
}

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
    newlines: Newlines,
    depth: usize,
}

/// A file's body. After an error, the top-level items before it.
pub(super) fn parse_body(text: &str) -> (Body, Option<SyntaxError>) {
    let mut parser = Parser::new(text, Newlines::End);
    let mut body = Body::default();
    let error = parser.items(&mut body).and_then(|()| parser.finish("an argument or a block")).err();
    (body, error)
}

pub fn is_name(text: &str) -> bool {
    Parser::new(text, Newlines::End).name() == Some(text)
}

pub fn parse_expression(text: &str) -> Parsed<Expr> {
    let mut parser = Parser::new(text, Newlines::Skip);
    let expr = parser.expression()?;
    parser.finish("the end of the expression")?;
    Ok(expr)
}

/// Text that is a template from end to end: a template file, or a string of the JSON syntax.
pub fn parse_template(text: &str) -> Parsed<Expr> {
    let parts = Parser::new(text, Newlines::Skip).template(Ending::Input)?;
    Ok(Expr { kind: Kind::Template(parts), span: 0..text.len() })
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, newlines: Newlines) -> Self {
        Self { text, at: 0, newlines, depth: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(SyntaxError { offset: self.at, message: message.into() })
    }

    /// Never quotes the source, which may hold a secret.
    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found = match self.rest().chars().next() {
            None => ", found the end of the file",
            Some('\n' | '\r') => ", found the end of the line",
            Some('\u{2018}'..='\u{201f}') => ", found a typographic quote",
            Some(c) if c.is_whitespace() || c.is_control() || c == '\u{feff}' => ", found an invisible character",
            Some(_) => "",
        };
        self.error(format!("expected {what}{found}"))
    }

    pub fn nested<T>(&mut self, newlines: Option<Newlines>, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return self.error(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        let outer = self.newlines;
        self.newlines = newlines.unwrap_or(outer);
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        self.newlines = outer;
        parsed
    }

    fn skip_blanks(&mut self, newlines: Newlines) {
        loop {
            let rest = self.rest();
            self.at += match rest.as_bytes() {
                [b' ' | b'\t', ..] | [b'\r', b'\n', ..] => 1,
                [b'\n', ..] if newlines == Newlines::Skip => 1,
                [b'#', ..] | [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => return,
                },
                _ => return,
            };
        }
    }

    pub fn skip(&mut self) {
        self.skip_blanks(self.newlines);
    }

    pub fn skip_lines(&mut self) {
        self.skip_blanks(Newlines::Skip);
    }

    /// Takes the token if it is next, and otherwise stays put, so that spans end at their last token.
    pub fn eat(&mut self, token: &str) -> bool {
        let before = self.at;
        self.skip();
        let found = self.rest().starts_with(token);
        self.at = if found { self.at + token.len() } else { before };
        found
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        self.skip();
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn name(&mut self) -> Option<&'a str> {
        let before = self.at;
        self.skip();
        let rest = self.rest();
        if !rest.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            self.at = before;
            return None;
        }
        let continues = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '\u{300}'..='\u{36f}');
        let name = &rest[..rest.find(|c| !continues(c)).unwrap_or(rest.len())];
        self.at += name.len();
        Some(name)
    }

    pub fn expect_name(&mut self) -> Parsed<&'a str> {
        self.skip();
        self.name().map_or_else(|| self.expected("a name"), Ok)
    }

    pub fn keyword(&mut self, word: &str) -> bool {
        let before = self.at;
        let found = self.name() == Some(word);
        if !found {
            self.at = before;
        }
        found
    }

    fn finish(&mut self, what: &str) -> Parsed<()> {
        self.skip_lines();
        if self.rest().is_empty() { Ok(()) } else { self.expected(what) }
    }

    fn items(&mut self, body: &mut Body) -> Parsed<()> {
        let mut names = HashSet::new();
        loop {
            self.skip_lines();
            let start = self.at;
            let Some(name) = self.name() else { return Ok(()) };
            if self.eat("=") {
                if !names.insert(name) {
                    return self.error(format!("the argument `{name}` is set twice"));
                }
                body.attributes.push(self.attribute(name, start)?);
            } else {
                body.blocks.push(self.block(name, start)?);
            }
            if !self.eat("\n") {
                self.skip();
                return if self.rest().is_empty() { Ok(()) } else { self.expected("a new line") };
            }
        }
    }

    fn attribute(&mut self, name: &str, start: usize) -> Parsed<Attribute> {
        let value = self.expression()?;
        Ok(Attribute { name: name.to_owned(), span: start..value.span.end, value })
    }

    fn block(&mut self, kind: &str, start: usize) -> Parsed<Block> {
        let mut labels = Vec::new();
        while !self.eat("{") {
            self.skip();
            labels.push(if let Some(name) = self.name() {
                name.to_owned()
            } else if self.rest().starts_with('"') {
                match self.term()?.as_literal() {
                    Some(label) => label.to_owned(),
                    None => return self.error("a block label cannot hold an interpolation"),
                }
            } else {
                return self.expected("`=`, a label or `{`");
            });
        }
        let opening = self.at;
        let mut body = Body::default();
        self.nested(None, |parser| {
            if parser.eat("\n") {
                return parser.items(&mut body);
            }
            parser.skip();
            let start = parser.at;
            if let Some(name) = parser.name() {
                parser.expect("=")?;
                body.attributes.push(parser.attribute(name, start)?);
            }
            Ok(())
        })?;
        self.skip();
        if self.rest().is_empty() {
            return Err(SyntaxError { offset: start, message: format!("this `{kind}` block is never closed") });
        }
        self.expect("}")?;
        Ok(Block { kind: kind.to_owned(), labels, body, span: start..self.at, inside: opening..self.at - 1 })
    }
}
