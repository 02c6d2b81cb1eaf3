//! The name of a member.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::characters::mark_unsafe;

/// A member's name: its key in `tfcompose.toml`, or its path. Cheap to clone, and safe to show.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct MemberName(Arc<str>);

impl From<&str> for MemberName {
    fn from(name: &str) -> Self {
        Self(mark_unsafe(name).into())
    }
}

impl From<String> for MemberName {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl Deref for MemberName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for MemberName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
