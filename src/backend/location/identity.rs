//! What names a stored state, and how that is compared, shown and stored.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Names one stored state. Holds no credential, so it can be shown. Locks are taken in its order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Location {
    /// A path or a URL, which is unique only within a realm.
    pub object: String,
    pub realm: Realm,
}

/// One of several stores in which the same names can be given out, such as an AWS partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Realm {
    /// The backend has only one, or the settings or an earlier release's record do not say which.
    Unstated,
    /// The one that goes without saying.
    Usual,
    Named(String),
}

impl Realm {
    /// Empty for the usual one.
    pub fn stated(&self) -> Option<&str> {
        match self {
            Self::Unstated => None,
            Self::Usual => Some(""),
            Self::Named(name) => Some(name),
        }
    }
}

impl Location {
    /// Whether nothing tells the two apart. Unlike equality, this is not transitive.
    pub fn may_be(&self, other: &Self) -> bool {
        let realms = self.realm.stated().zip(other.realm.stated());
        self.object == other.object && realms.is_none_or(|(one, other)| one == other)
    }

    /// `[realm] object`, or the bare object, which never starts with a bracket.
    pub fn stored(&self) -> String {
        self.realm.stated().map_or_else(|| self.object.clone(), |realm| format!("[{realm}] {}", self.object))
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.stored()
    }
}

impl From<String> for Location {
    fn from(stored: String) -> Self {
        match stored.strip_prefix('[').and_then(|rest| rest.split_once("] ")) {
            Some(("", object)) => Self { object: object.into(), realm: Realm::Usual },
            Some((name, object)) => Self { object: object.into(), realm: Realm::Named(name.into()) },
            None => Self { object: stored, realm: Realm::Unstated },
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.realm {
            Realm::Named(name) => f.pad(&format!("{} in {name}", self.object)),
            Realm::Unstated | Realm::Usual => f.pad(&self.object),
        }
    }
}
