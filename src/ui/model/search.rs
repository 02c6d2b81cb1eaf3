//! Looking for words in attributes. It reads only masked diffs, so what is hidden is never found.
//!
//! Making every diff of a large plan takes far longer than a frame, so the work is done in slices between keys.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::Change;
use crate::{
    plan::{DiffBody, DiffLine, Shown, Unchanged, Values},
    run::StoredView,
};

const SLICE: Duration = Duration::from_millis(2);

/// What is looked through. Its items go by their position.
pub enum Haystack {
    Changes(Arc<[Arc<Change>]>),
    /// Its resources, then its outputs.
    State(Arc<StoredView>),
}

impl Haystack {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Changes(one), Self::Changes(other)) => Arc::ptr_eq(one, other),
            (Self::State(one), Self::State(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Changes(changes) => changes.len(),
            Self::State(state) => state.resources.len() + state.outputs.len(),
        }
    }

    fn item(&self, at: usize) -> (&str, &Values) {
        match self {
            Self::Changes(changes) => (&changes[at].label, changes[at].values()),
            Self::State(state) => match at.checked_sub(state.resources.len()) {
                None => (&state.resources[at].address, &state.resources[at].values),
                Some(at) => (&state.outputs[at].0, &state.outputs[at].1),
            },
        }
    }
}

#[derive(Default)]
pub struct Search {
    haystack: Option<Haystack>,
    /// In lower case.
    words: Vec<String>,
    /// The items read so far, in lower case, kept for the next letter that is typed.
    text: String,
    ends: Vec<usize>,
    /// For each item tried so far, whether it holds every word.
    hits: Vec<bool>,
    /// How many of `hits` count. The list changes only with a frame, never between one and a key.
    revealed: usize,
}

impl Search {
    /// Starts over unless it is looking for just that already. A small haystack is done at once.
    pub fn look_for(&mut self, words: &[String], haystack: Haystack) {
        if !self.haystack.as_ref().is_some_and(|own| own.is(&haystack)) {
            *self = Self { haystack: Some(haystack), ..Self::default() };
        }
        if self.words != words {
            self.words = words.to_vec();
            self.hits.clear();
            self.work();
            self.reveal();
        }
    }

    /// Its key and its values, without what stands in for one. No word has a space, so none is found across two.
    pub fn text_of(line: &DiffLine) -> String {
        let (one, other) = match &line.body {
            DiffBody::Value(value) => (Some(value), None),
            DiffBody::Change { before, after } => (Some(before), Some(after)),
            DiffBody::Frame(_) | DiffBody::Folded(_) => (None, None),
        };
        let [one, other] = [one, other].map(|value| if let Some(Shown::Text(text)) = value { text } else { "" });
        ["", &line.key, one, other].join(" ")
    }

    fn total(&self) -> usize {
        self.haystack.as_ref().map_or(0, Haystack::len)
    }

    pub fn has_work(&self) -> bool {
        self.hits.len() < self.total()
    }

    /// One slice.
    pub fn work(&mut self) {
        let Some(haystack) = &self.haystack else { return };
        let deadline = Instant::now() + SLICE;
        for at in self.hits.len()..haystack.len() {
            if at == self.ends.len() {
                let (label, values) = haystack.item(at);
                let mut text = label.to_owned();
                text.extend(values.diff(Unchanged::Shown).iter().map(Self::text_of));
                self.text += &text.to_lowercase();
                self.ends.push(self.text.len());
            }
            let start = at.checked_sub(1).map_or(0, |before| self.ends[before]);
            self.hits.push(holds_all(&self.text[start..self.ends[at]], &self.words));
            if Instant::now() >= deadline {
                break;
            }
        }
    }

    pub fn reveal(&mut self) {
        self.revealed = self.hits.len();
    }

    pub fn revealed(&self) -> usize {
        self.revealed
    }

    /// How much has been looked through, until all has.
    pub fn percent(&self) -> Option<usize> {
        (self.revealed < self.total()).then(|| 100 * self.revealed / self.total())
    }

    /// An item that has not been reached yet is judged by its label, in lower case.
    pub fn finds(&self, at: usize, label: &str) -> bool {
        if at < self.revealed { self.hits[at] } else { holds_all(label, &self.words) }
    }
}

fn holds_all(text: &str, words: &[String]) -> bool {
    words.iter().all(|word| text.contains(word.as_str()))
}
