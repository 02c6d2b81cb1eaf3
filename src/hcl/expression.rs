//! Parses expressions.

use super::{
    Access, Call, Expr, For, Kind, Loop, Operator, Part, Step,
    parser::{Newlines, Parsed, Parser},
    template::Ending,
};

/// Loosest first; within a level, longer tokens first.
const PRECEDENCE: [&[(&str, Operator)]; 6] = [
    &[("||", Operator::Or)],
    &[("&&", Operator::And)],
    &[("==", Operator::Equal), ("!=", Operator::NotEqual)],
    &[("<=", Operator::LessOrEqual), (">=", Operator::GreaterOrEqual), ("<", Operator::Less), (">", Operator::Greater)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)],
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Parsed<Expr> {
        let condition = self.chain(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        self.nested(None, |parser| {
            let yes = parser.expression()?;
            parser.expect(":")?;
            let no = parser.expression()?;
            Ok(Expr {
                span: condition.span.start..no.span.end,
                kind: Kind::Conditional(Box::new([condition, yes, no])),
            })
        })
    }

    /// Parses operators at `lowest` and tighter levels.
    fn chain(&mut self, lowest: usize) -> Parsed<Expr> {
        let mut left = self.unary()?;
        let mut chained_at = None;
        while let Some((level, operator)) = self.operator(lowest) {
            let right = self.chain(level + 1)?;
            let span = left.span.start..right.span.end;
            let kind = match left.kind {
                Kind::Chain(first, mut rest) if chained_at == Some(level) => {
                    rest.push((operator, right));
                    Kind::Chain(first, rest)
                }
                _ => Kind::Chain(Box::new(left), vec![(operator, right)]),
            };
            (left, chained_at) = (Expr { kind, span }, Some(level));
        }
        Ok(left)
    }

    fn operator(&mut self, lowest: usize) -> Option<(usize, Operator)> {
        let before = self.at;
        self.skip();
        for (level, operators) in PRECEDENCE.iter().enumerate().skip(lowest) {
            if let Some((token, operator)) = operators.iter().find(|(token, _)| self.rest().starts_with(token)) {
                self.at += token.len();
                return Some((level, *operator));
            }
        }
        self.at = before;
        None
    }

    fn unary(&mut self) -> Parsed<Expr> {
        self.skip();
        let start = self.at;
        let wrap = match self.rest().as_bytes().first() {
            Some(b'!') => Kind::Not,
            Some(b'-') => Kind::Negate,
            _ => return self.traversal(),
        };
        self.at += 1;
        let operand = self.nested(None, Self::unary)?;
        Ok(Expr { span: start..operand.span.end, kind: wrap(Box::new(operand)) })
    }

    fn traversal(&mut self) -> Parsed<Expr> {
        let base = self.term()?;
        let mut steps = Vec::new();
        while let Some(access) = self.access()? {
            steps.push(Step { access, end: self.at });
        }
        if steps.is_empty() {
            return Ok(base);
        }
        Ok(Expr { span: base.span.start..self.at, kind: Kind::Traversal(Box::new(base), steps) })
    }

    fn access(&mut self) -> Parsed<Option<Access>> {
        let before = self.at;
        self.skip();
        match self.rest().as_bytes() {
            [b'[', ..] => {
                self.at += 1;
                self.enclosed("]", |parser| {
                    Ok(Some(if parser.eat("*") { Access::Splat } else { Access::Index(parser.expression()?) }))
                })
            }
            [b'.', next, ..] if *next != b'.' => {
                self.at += 1;
                if self.eat("*") {
                    return Ok(Some(Access::Splat));
                }
                self.skip();
                let start = self.at;
                Ok(Some(if self.digits() {
                    let kind = Kind::Number(self.text[start..self.at].to_owned());
                    Access::Index(Expr { kind, span: start..self.at })
                } else {
                    Access::Attribute(self.expect_name()?.to_owned())
                }))
            }
            _ => {
                self.at = before;
                Ok(None)
            }
        }
    }

    fn enclosed<T>(&mut self, closer: &str, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.nested(Some(Newlines::Skip), |parser| {
            let inner = parse(parser)?;
            parser.expect(closer)?;
            Ok(inner)
        })
    }

    pub fn term(&mut self) -> Parsed<Expr> {
        let start = self.at;
        let kind = if self.rest().starts_with(|c: char| c.is_ascii_digit()) {
            self.number()
        } else if self.eat("\"") {
            Kind::Template(self.template(Ending::Quote)?)
        } else if self.eat("<<") {
            Kind::Template(self.heredoc()?)
        } else if self.eat("(") {
            Kind::Parenthesised(Box::new(self.enclosed(")", Self::expression)?))
        } else if self.eat("[") {
            self.enclosed("]", Self::tuple)?
        } else if self.eat("{") {
            self.skip_lines();
            if self.keyword("for") {
                self.enclosed("}", |parser| parser.for_expression("}"))?
            } else {
                self.nested(Some(Newlines::End), Self::object)?
            }
        } else if let Some(name) = self.name() {
            self.named(name)?
        } else {
            return self.expected("an expression");
        };
        Ok(Expr { kind, span: start..self.at })
    }

    fn digits(&mut self) -> bool {
        let count = self.rest().bytes().take_while(u8::is_ascii_digit).count();
        self.at += count;
        count > 0
    }

    fn number(&mut self) -> Kind {
        let start = self.at;
        self.digits();
        loop {
            self.at += match self.rest().as_bytes() {
                [b'.' | b'e' | b'E', b'0'..=b'9', ..] => 1,
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] | [b'.', b'e' | b'E', b'0'..=b'9', ..] => 2,
                _ => return Kind::Number(self.text[start..self.at].to_owned()),
            };
            self.digits();
        }
    }

    fn named(&mut self, first: &str) -> Parsed<Kind> {
        let (start, mut name) = (self.at - first.len(), first.to_owned());
        while self.eat("::") {
            name.push_str("::");
            name.push_str(self.expect_name()?);
        }
        if self.eat("(") {
            let name = name.trim_prefix("core::").to_owned();
            let (arguments, expands) = self.enclosed(")", |parser| Ok((parser.list(')')?, parser.eat("..."))))?;
            return Ok(Kind::Call(Call { name, arguments, expands, span: start..self.at }));
        }
        Ok(match name.as_str() {
            "null" => Kind::Null,
            "true" => Kind::Bool(true),
            "false" => Kind::Bool(false),
            _ if name != first => return self.expected("`(`"),
            _ => Kind::Variable(name),
        })
    }

    fn list(&mut self, closer: char) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        loop {
            self.skip();
            if self.rest().starts_with(closer) {
                return Ok(items);
            }
            items.push(self.expression()?);
            if !self.eat(",") {
                return Ok(items);
            }
        }
    }

    fn tuple(&mut self) -> Parsed<Kind> {
        if self.keyword("for") { self.for_expression("]") } else { Ok(Kind::Tuple(self.list(']')?)) }
    }

    fn object(&mut self) -> Parsed<Kind> {
        let mut entries = Vec::new();
        loop {
            self.skip_lines();
            if self.eat("}") {
                return Ok(Kind::Object(entries));
            }
            let mut key = self.expression()?;
            if matches!(key.kind, Kind::Variable(_) | Kind::Null | Kind::Bool(_)) {
                key.kind = Kind::Template(vec![Part::Literal(self.text[key.span.clone()].to_owned())]);
            }
            if !self.eat(":") {
                self.expect("=")?;
            }
            entries.push((key, self.expression()?));
            self.skip();
            if !self.eat(",") && !self.rest().starts_with(['\n', '}']) {
                return self.expected("`,`, a new line or `}`");
            }
        }
    }

    /// What follows the keyword `for`.
    pub fn loop_header(&mut self) -> Parsed<Loop> {
        let first = self.expect_name()?.to_owned();
        let (key, value) = if self.eat(",") { (Some(first), self.expect_name()?.to_owned()) } else { (None, first) };
        if !self.keyword("in") {
            return self.expected("`in`");
        }
        Ok(Loop { key, value, collection: self.expression()? })
    }

    fn for_expression(&mut self, closer: &str) -> Parsed<Kind> {
        let over = self.loop_header()?;
        self.expect(":")?;
        let mut key = None;
        if closer == "}" {
            key = Some(self.expression()?);
            self.expect("=>")?;
        }
        let value = self.expression()?;
        let grouped = self.eat("...");
        let condition = self.keyword("if").then(|| self.expression()).transpose()?;
        Ok(Kind::For(Box::new(For { over, key, value, grouped, condition })))
    }
}
