//! Something wrong with the user's files or settings.

use std::{fmt::Display, path::Path};

use crate::hcl::Origin;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub message: String,
    pub origin: Option<Origin>,
    /// What to do next.
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), origin: None, hint: None }
    }

    pub fn unreadable(path: &Path, error: impl Display) -> Self {
        Self::new(format!("cannot read {}: {error}", path.display()))
    }

    pub fn at(self, origin: Origin) -> Self {
        Self { origin: Some(origin), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// An unknown name, with the nearest known one as the hint.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let problem = Self::new(format!("there is no {what} `{name}`"));
        match known.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(candidate, name)) {
            Some(nearest) => problem.hint(format!("did you mean `{nearest}`?")),
            None => problem,
        }
    }
}
