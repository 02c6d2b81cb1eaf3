//! Parses strings, heredocs and template files.

use super::{
    Part,
    parser::{Newlines, Parsed, Parser, SyntaxError},
};

#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    Quote,
    Heredoc(&'a str),
    Input,
}

/// What stopped a run of parts.
#[derive(PartialEq, Eq)]
enum Stop {
    End,
    Else,
    EndIf,
    EndFor,
}

/// The state that runs through one template and the directives nested in it.
struct Scan<'a> {
    ending: Ending<'a>,
    start: usize,
    /// The last sequence closed with `~}`.
    strips_next: bool,
}

impl<'a> Parser<'a> {
    pub fn template(&mut self, ending: Ending<'a>) -> Parsed<Vec<Part>> {
        let mut scan = Scan { ending, start: self.at, strips_next: false };
        self.parts_until(&mut scan, Stop::End)
    }

    /// What follows `<<`.
    pub fn heredoc(&mut self) -> Parsed<Vec<Part>> {
        let indented = self.eat("-");
        let marker = self.expect_name()?;
        let Some(line_end) = ["\n", "\r\n"].into_iter().find(|line_end| self.rest().starts_with(line_end)) else {
            return self.expected("a new line");
        };
        self.at += line_end.len();
        let mut parts = self.template(Ending::Heredoc(marker))?;
        if indented {
            dedent(&mut parts);
        }
        Ok(parts)
    }

    fn parts_until(&mut self, scan: &mut Scan<'a>, wanted: Stop) -> Parsed<Vec<Part>> {
        let (parts, stop) = self.parts(scan)?;
        if stop == wanted { Ok(parts) } else { self.error("the `%{ }` directives of this template do not pair up") }
    }

    fn parts(&mut self, scan: &mut Scan<'a>) -> Parsed<(Vec<Part>, Stop)> {
        let mut parts = Vec::new();
        loop {
            let (mut text, opener) = self.literal(scan)?;
            // Outside quotes, `~` reaches no further than the one line beside it.
            let by_line = !matches!(scan.ending, Ending::Quote);
            if std::mem::take(&mut scan.strips_next) {
                let first = text.split_inclusive('\n').next().filter(|_| by_line).unwrap_or(&text);
                text.drain(..first.len() - first.trim_start().len());
            }
            if opener.is_some() && self.rest().starts_with('~') {
                self.at += 1;
                let last = text.split_inclusive('\n').next_back().filter(|_| by_line).unwrap_or(&text);
                text.truncate(text.len() - last.len() + last.trim_end().len());
            }
            if !text.is_empty() {
                parts.push(Part::Literal(text));
            }
            let Some(opener) = opener else { return Ok((parts, Stop::End)) };
            let sequence = self.nested(Some(Newlines::Skip), |parser| parser.sequence(opener, scan))?;
            match sequence {
                Ok(part) => parts.push(part),
                Err(stop) => return Ok((parts, stop)),
            }
        }
    }

    /// What follows `${` or `%{`: a part, or the directive that closes one.
    fn sequence(&mut self, opener: u8, scan: &mut Scan<'a>) -> Parsed<Result<Part, Stop>> {
        if opener == b'$' {
            let expr = self.expression()?;
            self.close(scan)?;
            return Ok(Ok(Part::Interpolation(expr)));
        }
        let stop = match self.expect_name()? {
            "if" => {
                let condition = self.expression()?;
                self.close(scan)?;
                return Ok(Ok(match self.parts(scan)? {
                    (yes, Stop::EndIf) => Part::If(condition, yes, Vec::new()),
                    (yes, Stop::Else) => Part::If(condition, yes, self.parts_until(scan, Stop::EndIf)?),
                    _ => return self.error("expected `%{ endif }`"),
                }));
            }
            "for" => {
                let over = self.loop_header()?;
                self.close(scan)?;
                return Ok(Ok(Part::For(Box::new(over), self.parts_until(scan, Stop::EndFor)?)));
            }
            "else" => Stop::Else,
            "endif" => Stop::EndIf,
            "endfor" => Stop::EndFor,
            _ => return self.error("expected `if`, `else`, `endif`, `for` or `endfor`"),
        };
        self.close(scan)?;
        Ok(Err(stop))
    }

    fn close(&mut self, scan: &mut Scan) -> Parsed<()> {
        scan.strips_next = self.eat("~");
        self.expect("}")
    }

    /// Text up to the template's end, or up to and including the opener of a sequence.
    fn literal(&mut self, scan: &Scan) -> Parsed<(String, Option<u8>)> {
        let mut text = String::new();
        loop {
            if let Ending::Heredoc(marker) = scan.ending
                && self.text[..self.at].ends_with('\n')
            {
                let line = self.rest().split('\n').next().unwrap_or_default().trim_end();
                if line.trim_start() == marker {
                    self.at += line.len();
                    return Ok((text, None));
                }
            }
            let rest = self.rest();
            let plain = rest.bytes().position(|byte| matches!(byte, b'$' | b'%' | b'"' | b'\\' | b'\n'));
            let (plain, rest) = rest.split_at(plain.unwrap_or(rest.len()));
            text.push_str(plain);
            self.at += plain.len();
            match (rest.as_bytes(), scan.ending) {
                ([], Ending::Input) => return Ok((text, None)),
                ([], _) | ([b'\n', ..], Ending::Quote) => {
                    return Err(SyntaxError { offset: scan.start, message: "this string is never closed".into() });
                }
                ([b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..], _) => {
                    text.push_str(&rest[1..3]);
                    self.at += 3;
                }
                ([opener @ (b'$' | b'%'), b'{', ..], _) => {
                    self.at += 2;
                    return Ok((text, Some(*opener)));
                }
                ([b'"', ..], Ending::Quote) => {
                    self.at += 1;
                    return Ok((text, None));
                }
                ([b'\\', ..], Ending::Quote) => text.push(self.escape()?),
                ([byte, ..], _) => {
                    text.push(char::from(*byte));
                    self.at += 1;
                }
            }
        }
    }

    fn escape(&mut self) -> Parsed<char> {
        let rest = self.rest();
        let code = |end| rest.get(2..end).and_then(|hex| u32::from_str_radix(hex, 16).ok()).and_then(char::from_u32);
        let (escaped, length) = match rest.as_bytes().get(1) {
            Some(b'n') => (Some('\n'), 2),
            Some(b'r') => (Some('\r'), 2),
            Some(b't') => (Some('\t'), 2),
            Some(b'"') => (Some('"'), 2),
            Some(b'\\') => (Some('\\'), 2),
            Some(b'u') => (code(6), 6),
            Some(b'U') => (code(10), 10),
            _ => (None, 0),
        };
        let Some(escaped) = escaped else { return self.error("invalid escape sequence; write a backslash as `\\\\`") };
        self.at += length;
        Ok(escaped)
    }
}

/// Removes the indentation that the lines of a `<<-` heredoc share. Blank lines do not count.
fn dedent(parts: &mut [Part]) {
    let mut shared = usize::MAX;
    each_line_start(parts, &mut true, &mut |line| {
        shared = shared.min(line.chars().take_while(|c| c.is_whitespace()).count());
        0
    });
    each_line_start(parts, &mut true, &mut |line| line.chars().take(shared).map(char::len_utf8).sum());
}

/// Drops as many bytes from the start of each line as `cut` answers.
fn each_line_start(parts: &mut [Part], at_start: &mut bool, cut: &mut impl FnMut(&str) -> usize) {
    for part in parts {
        let bodies = match part {
            Part::Literal(text) => {
                let mut kept = String::new();
                for line in text.split_inclusive('\n') {
                    let blank = line.ends_with('\n') && line.trim().is_empty();
                    kept.push_str(if *at_start && !blank { &line[cut(line)..] } else { line });
                    *at_start = line.ends_with('\n');
                }
                *text = kept;
                continue;
            }
            Part::Interpolation(_) => Vec::new(),
            Part::If(_, yes, no) => vec![yes, no],
            Part::For(_, body) => vec![body],
        };
        // A sequence comes before each body and after the last. One that starts a line leaves it no indentation.
        for body in bodies.into_iter().chain([&mut Vec::new()]) {
            if std::mem::take(at_start) {
                cut("");
            }
            each_line_start(body, at_start, cut);
        }
    }
}
