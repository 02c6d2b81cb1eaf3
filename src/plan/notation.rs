//! How changes are written down, the same on every screen and in every file.

use std::fmt;

use super::{
    Action, DiffBody, DiffLine, ResourceChange, Shown, Sign,
    secrets::{HIDDEN, UNKNOWN},
};

impl Action {
    /// As the stock binary prints it.
    pub fn stock_symbol(self) -> &'static str {
        match self {
            Self::Create => "+",
            Self::Update => "~",
            Self::Delete => "-",
            Self::Replace => "-/+",
            Self::ReplaceCreateFirst => "+/-",
            Self::Read => "<=",
            Self::Forget => ".",
            Self::ForgetAndCreate => "./+",
            Self::Import => "<-",
            Self::Move => "->",
            Self::Invoke => ">",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "destroy",
            Self::Replace => "replace",
            Self::ReplaceCreateFirst => "replace, creating first",
            Self::Read => "read during apply",
            Self::Forget => "forget",
            Self::ForgetAndCreate => "forget and create",
            Self::Import => "import",
            Self::Move => "move",
            Self::Invoke => "invoke",
        })
    }
}

impl ResourceChange {
    /// The address, which a deposed object shares with the live one, and what tells them apart.
    pub fn object(&self) -> String {
        match &self.deposed {
            Some(key) => format!("{} (deposed {key})", self.address),
            None => self.address.clone(),
        }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Add => "+",
            Self::Remove => "-",
            Self::Change => "~",
            Self::Keep => " ",
        })
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text(text) => text,
            Self::Unknown => UNKNOWN,
            Self::Sensitive => HIDDEN,
        })
    }
}

impl fmt::Display for DiffBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(shown) => shown.fmt(f),
            Self::Change { before, after } => write!(f, "{before} -> {after}"),
            Self::Frame(frame) => f.write_str(frame),
            Self::Folded(what) => write!(f, "# ({what})"),
        }
    }
}

impl DiffLine {
    /// A closing bracket is printed without a sign.
    pub fn printed_sign(&self) -> Sign {
        let closes = matches!(self.body, DiffBody::Frame("}" | "]" | ")" | "})" | "])" | "EOT"));
        if closes { Sign::Keep } else { self.sign }
    }
}

/// In plain text, indented by its depth.
impl fmt::Display for DiffLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:indent$}{} ", "", self.printed_sign(), indent = 4 * usize::from(self.depth))?;
        if !self.key.is_empty() {
            write!(f, "{} = ", self.key)?;
        }
        write!(f, "{}{}", self.body, if self.forces_replacement { " # forces replacement" } else { "" })
    }
}
