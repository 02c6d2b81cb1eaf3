//! Which element of one sequence became which of another.

use std::{
    hash::Hash,
    ops::Range,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::plan::tree::Node;

/// Past this the alignment gets coarser, and stays correct.
const PATIENCE: Duration = Duration::from_millis(500);
/// How far ahead an edited element's counterpart is looked for.
const LOOKAHEAD: usize = 16;

/// An index on each side; a removal lacks the second and an addition the first.
pub(super) type Row = (Option<usize>, Option<usize>);

pub(super) fn lines(before: &[&str], after: &[&str]) -> Vec<Row> {
    align(before, after, unpaired)
}

/// Also pairs the elements that were edited in place.
pub(super) fn elements(before: &[Node], after: &[Node]) -> Vec<Row> {
    align(before, after, |old, new, rows| {
        let (mut old_from, mut new_from) = (old.start, new.start);
        for (old_at, new_at) in edited(&before[old.clone()], &after[new.clone()]) {
            let (old_at, new_at) = (old.start + old_at, new.start + new_at);
            unpaired(old_from..old_at, new_from..new_at, rows);
            rows.push((Some(old_at), Some(new_at)));
            (old_from, new_from) = (old_at + 1, new_at + 1);
        }
        unpaired(old_from..old.end, new_from..new.end, rows);
    })
}

fn align<T: Eq + Hash>(
    before: &[T],
    after: &[T],
    differing: impl Fn(Range<usize>, Range<usize>, &mut Vec<Row>),
) -> Vec<Row> {
    let mut rows = Vec::with_capacity(before.len().max(after.len()));
    for operation in capture_diff_slices_deadline(Algorithm::Myers, before, after, Some(Instant::now() + PATIENCE)) {
        match operation.as_tag_tuple() {
            (DiffTag::Equal, old, new) => rows.extend(old.map(Some).zip(new.map(Some))),
            (_, old, new) => differing(old, new, &mut rows),
        }
    }
    rows
}

fn unpaired(old: Range<usize>, new: Range<usize>, rows: &mut Vec<Row>) {
    rows.extend(old.map(|at| (Some(at), None)).chain(new.map(|at| (None, Some(at)))));
}

/// Gives each element of the shorter side the most similar one that leaves room for the rest.
fn edited(before: &[Node], after: &[Node]) -> Vec<(usize, usize)> {
    if before.len() > after.len() {
        return edited(after, before).into_iter().map(|(new, old)| (old, new)).collect();
    }
    let mut pairs = Vec::new();
    let mut from = 0;
    for (at, element) in before.iter().enumerate() {
        let last = (after.len() - (before.len() - at)).min(from + LOOKAHEAD);
        let candidates = (from..=last).rev().filter_map(|other| Some((likeness(element, &after[other])?, other)));
        if let Some((_, other)) = candidates.max_by_key(|&(likeness, _)| likeness) {
            pairs.push((at, other));
            from = other + 1;
        }
    }
    pairs
}

/// `None` for two elements that read better as one removed and one added.
fn likeness(one: &Node, other: &Node) -> Option<usize> {
    match (one, other) {
        (Node::Map(ones), Node::Map(others)) => {
            Some(ones.iter().filter(|&(key, field)| others.get(key) == Some(field)).count())
        }
        (Node::List(_), Node::List(_)) => Some(0),
        (Node::Text(one), Node::Text(other)) => {
            [one, other].iter().all(|text| text.starts_with(['{', '[']) || text.contains('\n')).then_some(0)
        }
        _ if one.unmarked() == other.unmarked() => Some(usize::MAX),
        _ => (one.is_secret() && other.is_secret()).then_some(0),
    }
}
