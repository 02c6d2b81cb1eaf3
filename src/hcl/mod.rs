//! HCL as a linker needs it: a syntax tree with byte ranges, and edits that splice the original text.

mod ast;
mod constant;
mod expression;
mod file;
mod json;
mod parser;
mod splice;
mod template;
#[cfg(test)]
mod tests;
mod walk;

pub use ast::*;
pub use constant::{constant, literal, quote};
pub use file::{File, Origin, Syntax};
pub use parser::{SyntaxError, is_name, parse_expression, parse_template};
pub use splice::{Edits, Generated, parenthesised};
pub use walk::{Reference, Site};
