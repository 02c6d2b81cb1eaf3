//! A cursor over a list of entries, each turned into rows only when it comes near the screen.

use std::collections::{HashMap, HashSet};

use super::{
    Entry,
    rows::{self, Fold, Look, Row},
};
use crate::ui::{
    keys::{Direction, Motion},
    model::Run,
};

const ENTRIES_CACHED: usize = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub entry: usize,
    row: usize,
}

#[derive(Default)]
pub struct Outline {
    entries: Vec<Entry>,
    cursor: Position,
    top: Position,
    fold: Fold,
    /// Entries whose fold is the opposite of `fold`.
    flipped: HashSet<usize>,
    look: Look,
    height: usize,
    rows: HashMap<usize, Vec<Row>>,
}

impl Outline {
    pub fn reset(&mut self, entries: Vec<Entry>, fold: Fold) {
        let first = entries.iter().take(self.height / 2).position(Entry::is_item).unwrap_or(0);
        let cursor = Position { entry: first, row: 0 };
        *self = Self { entries, fold, cursor, look: self.look.clone(), height: self.height, ..Self::default() };
    }

    /// Newer entries for the same view, which stays where it is.
    pub fn refresh(&mut self, entries: Vec<Entry>) {
        if entries.len() != self.entries.len() {
            self.flipped.clear();
        }
        self.entries = entries;
        self.rows.clear();
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn cursor(&self) -> Position {
        self.cursor
    }

    pub fn current(&self) -> Option<&Entry> {
        self.entries.get(self.cursor.entry)
    }

    pub fn current_row(&self) -> Option<&Row> {
        self.rows.get(&self.cursor.entry)?.get(self.cursor.row)
    }

    fn fold_of(&self, entry: usize) -> Fold {
        if self.flipped.contains(&entry) { self.fold.flipped() } else { self.fold }
    }

    fn length(&mut self, entry: usize, run: &Run) -> usize {
        let fold = self.fold_of(entry);
        let Some(source) = self.entries.get(entry) else { return 0 };
        self.rows.entry(entry).or_insert_with(|| rows::of(source, fold, &self.look, run)).len()
    }

    /// Answers where it got to, and how many rows it fell short by.
    fn walk(&mut self, mut at: Position, distance: isize, run: &Run) -> (Position, usize) {
        for step in 0..distance.unsigned_abs() {
            at = match distance > 0 {
                true if at.row + 1 < self.length(at.entry, run) => Position { row: at.row + 1, ..at },
                true if at.entry + 1 < self.entries.len() => Position { entry: at.entry + 1, row: 0 },
                false if at.row > 0 => Position { row: at.row - 1, ..at },
                false if at.entry > 0 => self.clamped(Position { entry: at.entry - 1, row: usize::MAX }, run),
                _ => return (at, distance.unsigned_abs() - step),
            };
        }
        (at, 0)
    }

    fn clamped(&mut self, at: Position, run: &Run) -> Position {
        let entry = at.entry.min(self.entries.len().saturating_sub(1));
        Position { entry, row: at.row.min(self.length(entry, run).saturating_sub(1)) }
    }

    /// Scrolls the cursor into view and makes the rows that are on screen.
    pub fn settle(&mut self, look: Look, height: usize, run: &Run) {
        if look != self.look || self.rows.len() > ENTRIES_CACHED {
            self.rows.clear();
        }
        (self.look, self.height) = (look, height);
        let span = height.saturating_sub(1).cast_signed();
        self.cursor = self.clamped(self.cursor, run);
        let highest = self.walk(self.cursor, -span, run).0;
        self.top = self.clamped(self.top, run).clamp(highest, self.cursor);
        let (bottom, spare) = self.walk(self.top, span, run);
        self.top = self.walk(self.top, -spare.cast_signed(), run).0;
        self.length(bottom.entry, run);
    }

    pub fn visible(&self) -> impl Iterator<Item = (Position, &Row)> {
        let entries = (self.top.entry..).map_while(|entry| Some((entry, self.rows.get(&entry)?)));
        let rows = entries
            .flat_map(|(entry, rows)| rows.iter().enumerate().map(move |(row, text)| (Position { entry, row }, text)));
        rows.skip(self.top.row).take(self.height)
    }

    pub fn has_more_below(&self) -> bool {
        self.visible().last().is_some_and(|(at, _)| {
            at.entry + 1 < self.entries.len() || self.rows.get(&at.entry).is_some_and(|rows| at.row + 1 < rows.len())
        })
    }

    pub fn travel(&mut self, motion: Motion, run: &Run) {
        let distance = motion.distance(self.height);
        match motion {
            Motion::First => self.cursor = Position::default(),
            Motion::Last => self.cursor = Position { entry: usize::MAX, row: usize::MAX },
            Motion::PageDown | Motion::PageUp => self.scroll(distance, run),
            Motion::Down | Motion::Up => {
                self.cursor = self.walk(self.cursor, distance, run).0;
                self.length(self.cursor.entry, run);
                if self.current_row().is_some_and(|row| row.line.width() == 0) {
                    self.cursor = self.walk(self.cursor, distance, run).0;
                }
            }
        }
    }

    pub fn scroll(&mut self, distance: isize, run: &Run) {
        self.top = self.walk(self.top, distance, run).0;
        self.cursor = self.walk(self.cursor, distance, run).0;
    }

    pub fn skip(&mut self, direction: Direction) {
        let Position { entry, row } = self.cursor;
        let is_item = |at: &usize| self.entries.get(*at).is_some_and(Entry::is_item);
        let next = match direction {
            Direction::Forward => (entry + 1..self.entries.len()).find(is_item),
            Direction::Backward => (0..entry + row.min(1)).rfind(is_item),
        };
        if let Some(entry) = next {
            self.reveal(Position { entry, row: 0 });
        }
    }

    pub fn seek(&mut self, wanted: impl Fn(&Entry) -> bool) {
        if let Some(entry) = self.entries.iter().position(wanted) {
            self.reveal(Position { entry, row: 0 });
        }
    }

    /// Brings it near the top, so that what follows it shows.
    pub fn reveal(&mut self, at: Position) {
        if !(self.top.entry..self.top.entry + 4).contains(&at.entry) {
            self.top = Position { entry: at.entry.saturating_sub(1), row: usize::MAX };
        }
        self.cursor = at;
    }

    pub fn point_at(&mut self, screen_row: usize) {
        let found = self.visible().nth(screen_row).map(|(at, _)| at);
        self.cursor = found.unwrap_or(self.cursor);
    }

    pub fn flip(&mut self) {
        if !self.flipped.remove(&self.cursor.entry) {
            self.flipped.insert(self.cursor.entry);
        }
        self.rows.remove(&self.cursor.entry);
        self.cursor.row = 0;
    }

    pub fn flip_all(&mut self) {
        self.fold = self.fold.flipped();
        self.flipped.clear();
        self.rows.clear();
        self.cursor.row = 0;
    }
}
