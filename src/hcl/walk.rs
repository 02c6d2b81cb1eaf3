//! Finds the references and calls in an expression.

use super::{Access, Call, Expr, Kind, Loop, Part, Span, Step};

#[derive(Clone, Copy)]
pub enum Site<'a> {
    /// Not to a loop variable.
    Reference(Reference<'a>),
    /// To one.
    Bound(Reference<'a>),
    Call(&'a Call),
    /// The collection that a loop goes through.
    Loop(&'a Expr),
}

/// A name and the steps after it, such as `var.zones[0]`.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub root: &'a str,
    pub steps: &'a [Step],
    start: usize,
}

impl<'a> Reference<'a> {
    /// The name that a step spells, as `.name` or `["name"]`.
    pub fn name(&self, step: usize) -> Option<&'a str> {
        self.steps.get(step)?.name()
    }

    pub fn root_span(&self) -> Span {
        self.start..self.start + self.root.len()
    }

    /// From the root through the given step.
    pub fn span_through(&self, step: usize) -> Span {
        self.steps.get(step).map_or(self.root_span(), |step| self.start..step.end)
    }
}

impl Step {
    pub fn name(&self) -> Option<&str> {
        match &self.access {
            Access::Attribute(name) => Some(name),
            Access::Index(key) => key.as_literal(),
            Access::Splat => None,
        }
    }
}

impl Expr {
    /// The reference that this expression consists of.
    pub fn as_reference(&self) -> Option<Reference<'_>> {
        let (base, steps) = match &self.kind {
            Kind::Traversal(base, steps) => (&**base, steps.as_slice()),
            _ => (self, &[][..]),
        };
        match &base.kind {
            Kind::Variable(root) => Some(Reference { root, steps, start: base.span.start }),
            _ => None,
        }
    }

    /// Visits sites in source order, a call before its arguments.
    pub fn each_site<'a>(&'a self, visit: &mut dyn FnMut(Site<'a>)) {
        self.each_site_in_loops(&mut |site, _| visit(site));
    }

    /// The same, with the loops that each stands in, outermost first.
    pub fn each_site_in_loops<'a>(&'a self, visit: &mut dyn FnMut(Site<'a>, &[&'a Loop])) {
        Walk { loops: Vec::new(), visit }.expr(self);
    }

    /// Whether it refers to nothing and calls nothing.
    pub fn is_constant(&self) -> bool {
        let mut constant = true;
        self.each_site(&mut |site| constant &= matches!(site, Site::Loop(_) | Site::Bound(_)));
        constant
    }
}

struct Walk<'a, 'v> {
    loops: Vec<&'a Loop>,
    visit: &'v mut dyn FnMut(Site<'a>, &[&'a Loop]),
}

impl<'a> Walk<'a, '_> {
    fn is_bound(&self, name: &str) -> bool {
        self.loops.iter().any(|over| over.value == name || over.key.as_deref() == Some(name))
    }

    fn expr(&mut self, expr: &'a Expr) {
        if let Some(reference) = expr.as_reference() {
            let site = if self.is_bound(reference.root) { Site::Bound } else { Site::Reference };
            (self.visit)(site(reference), &self.loops);
            return self.steps(reference.steps);
        }
        match &expr.kind {
            Kind::Null | Kind::Bool(_) | Kind::Number(_) | Kind::Variable(_) => {}
            Kind::Template(parts) => self.parts(parts),
            Kind::Tuple(items) => self.all(items),
            Kind::Object(entries) => self.all(entries.iter().flat_map(|(key, value)| [key, value])),
            Kind::Traversal(base, steps) => {
                self.expr(base);
                self.steps(steps);
            }
            Kind::Call(call) => {
                (self.visit)(Site::Call(call), &self.loops);
                self.all(&call.arguments);
            }
            Kind::Not(inner) | Kind::Negate(inner) | Kind::Parenthesised(inner) => self.expr(inner),
            Kind::Chain(first, rest) => self.all([&**first].into_iter().chain(rest.iter().map(|(_, operand)| operand))),
            Kind::Conditional(branches) => self.all(&**branches),
            Kind::For(each) => {
                self.within(&each.over, |walk| walk.all(each.key.iter().chain([&each.value]).chain(&each.condition)));
            }
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn steps(&mut self, steps: &'a [Step]) {
        for step in steps {
            if let Access::Index(key) = &step.access {
                self.expr(key);
            }
        }
    }

    fn parts(&mut self, parts: &'a [Part]) {
        for part in parts {
            match part {
                Part::Literal(_) => {}
                Part::Interpolation(expr) => self.expr(expr),
                Part::If(condition, yes, no) => {
                    self.expr(condition);
                    self.parts(yes);
                    self.parts(no);
                }
                Part::For(over, body) => self.within(over, |walk| walk.parts(body)),
            }
        }
    }

    fn within(&mut self, over: &'a Loop, body: impl FnOnce(&mut Self)) {
        if over.collection.as_reference().is_none_or(|reference| !self.is_bound(reference.root)) {
            (self.visit)(Site::Loop(&over.collection), &self.loops);
        }
        self.expr(&over.collection);
        self.loops.push(over);
        body(self);
        self.loops.pop();
    }
}
