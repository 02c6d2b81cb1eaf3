//! The syntax tree.

pub type Span = std::ops::Range<usize>;

#[derive(Debug, Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

impl Body {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn blocks_of<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    /// Visits the attributes here and in nested blocks.
    pub fn each_attribute<'a>(&'a self, visit: &mut impl FnMut(&'a Attribute)) {
        self.attributes.iter().for_each(&mut *visit);
        for block in &self.blocks {
            block.body.each_attribute(visit);
        }
    }
}

#[derive(Debug)]
pub struct Attribute {
    pub name: String,
    pub value: Expr,
    pub span: Span,
}

#[derive(Debug)]
pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub body: Body,
    pub span: Span,
    /// Between the braces.
    pub inside: Span,
}

impl Block {
    pub fn label(&self, index: usize) -> &str {
        self.labels.get(index).map_or("", String::as_str)
    }
}

#[derive(Debug)]
pub struct Expr {
    pub kind: Kind,
    pub span: Span,
}

impl Expr {
    /// The text of a string with no interpolation.
    pub fn as_literal(&self) -> Option<&str> {
        match &self.kind {
            Kind::Template(parts) => match parts.as_slice() {
                [] => Some(""),
                [Part::Literal(text)] => Some(text),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn items(&self) -> &[Expr] {
        match &self.kind {
            Kind::Tuple(items) => items,
            _ => &[],
        }
    }

    pub fn entries(&self) -> &[(Expr, Expr)] {
        match &self.kind {
            Kind::Object(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Expr> {
        self.entries().iter().rfind(|(name, _)| name.as_literal() == Some(key)).map(|(_, value)| value)
    }
}

#[derive(Debug)]
pub enum Kind {
    Null,
    Bool(bool),
    Number(String),
    /// A quoted string, a heredoc, or a bare object key.
    Template(Vec<Part>),
    Tuple(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    Variable(String),
    Traversal(Box<Expr>, Vec<Step>),
    Call(Call),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    /// Operators of one precedence, applied left to right. Flat, so that a long sum is not a deep tree.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Conditional(Box<[Expr; 3]>),
    For(Box<For>),
    Parenthesised(Box<Expr>),
}

#[derive(Debug)]
pub struct Step {
    pub access: Access,
    pub end: usize,
}

#[derive(Debug)]
pub enum Access {
    Attribute(String),
    Index(Expr),
    Splat,
}

#[derive(Debug)]
pub struct Call {
    /// Without the `core::` prefix.
    pub name: String,
    pub arguments: Vec<Expr>,
    /// The last argument is followed by `...`.
    pub expands: bool,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The `for key, value in collection` that loops begin with.
#[derive(Debug)]
pub struct Loop {
    pub key: Option<String>,
    pub value: String,
    pub collection: Expr,
}

#[derive(Debug)]
pub struct For {
    pub over: Loop,
    /// Present when the result is an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub grouped: bool,
    pub condition: Option<Expr>,
}

#[derive(Debug)]
pub enum Part {
    Literal(String),
    Interpolation(Expr),
    If(Expr, Vec<Part>, Vec<Part>),
    For(Box<Loop>, Vec<Part>),
}
