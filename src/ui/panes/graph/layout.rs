//! Where the boxes and lines of the graph go: a column for each wave, upstreams on the left.

use std::collections::{BTreeMap, HashMap};

use unicode_width::UnicodeWidthStr;

use crate::ui::model::Run;

/// A member's box, or a line of its that passes through a later column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Box(usize),
    Passing(usize),
}

impl Slot {
    fn member(self) -> usize {
        let (Self::Box(member) | Self::Passing(member)) = self;
        member
    }

    pub fn is_box(self) -> bool {
        matches!(self, Self::Box(_))
    }
}

/// Each slot, with those of the column before that feed it.
type Column = BTreeMap<Slot, Vec<Slot>>;

/// From one column to the next: along, up or down the upstream's own track, and along again.
pub struct Edge {
    pub upstream: usize,
    pub to: Slot,
    pub xs: [usize; 3],
    pub ys: [usize; 2],
}

/// Three rows high, with `y` the middle one.
#[derive(Clone, Copy, Default)]
pub struct Node {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub column: usize,
}

pub struct Drawing {
    /// By member.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    pub width: usize,
    pub height: usize,
}

impl Drawing {
    pub fn of(run: &Run) -> Self {
        let mut drawing =
            Self { nodes: vec![Node::default(); run.members.len()], edges: Vec::new(), width: 0, height: 0 };
        let (mut previous, mut previous_x) = (BTreeMap::new(), 0);
        for (number, column) in columns(run).iter().enumerate() {
            let rows = place(column, &previous);
            let mut sources: Vec<Slot> = column.values().flatten().copied().collect();
            sources.sort_by_key(|slot| std::cmp::Reverse(previous[slot]));
            sources.dedup();
            let gutter = drawing.width;
            let pitch = if sources.len() <= 3 { 2 } else { 1 };
            let x = if sources.is_empty() { gutter } else { gutter + pitch * sources.len() + 3 };
            for (track, source) in sources.iter().enumerate() {
                let xs = [if source.is_box() { gutter } else { previous_x }, gutter + 1 + pitch * track, x - 1];
                for (&to, _) in column.iter().filter(|(_, feeders)| feeders.contains(source)) {
                    drawing.edges.push(Edge { upstream: source.member(), to, xs, ys: [previous[source], rows[&to]] });
                }
            }
            let boxes = || rows.iter().filter(|(slot, _)| slot.is_box()).map(|(slot, y)| (slot.member(), *y));
            let width = boxes().map(|(at, _)| run.members[at].name().width()).max().unwrap_or(0).clamp(8, 28) + 6;
            for (member, y) in boxes() {
                drawing.nodes[member] = Node { x, y, width, column: number };
            }
            drawing.width = x + width;
            drawing.height = drawing.height.max(rows.values().max().map_or(0, |y| y + 2));
            (previous, previous_x) = (rows, x);
        }
        drawing
    }
}

fn columns(run: &Run) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    let mut column_of: Vec<usize> = Vec::new();
    for (reader, member) in run.members.iter().enumerate() {
        // Members come upstreams first; a read that closes a cycle is listed and not drawn.
        let upstreams = member.upstreams.iter().copied().filter(|up| *up < reader);
        let column = upstreams.clone().map(|up| column_of[up] + 1).max().unwrap_or(0);
        column_of.push(column);
        columns.resize_with(columns.len().max(column + 1), Column::new);
        let before = |up: usize, at| if column_of[up] + 1 == at { Slot::Box(up) } else { Slot::Passing(up) };
        columns[column].insert(Slot::Box(reader), upstreams.clone().map(|up| before(up, column)).collect());
        for up in upstreams {
            for (at, slots) in columns.iter_mut().enumerate().take(column).skip(column_of[up] + 1) {
                slots.entry(Slot::Passing(up)).or_insert_with(|| vec![before(up, at)]);
            }
        }
    }
    columns
}

/// Gives each slot a row near those that feed it, where its line cannot be mistaken for another's.
fn place(column: &Column, previous: &BTreeMap<Slot, usize>) -> BTreeMap<Slot, usize> {
    let mut leaving: HashMap<usize, usize> = HashMap::new();
    for feeder in column.values().flatten() {
        *leaving.entry(previous[feeder]).or_default() += 1;
    }
    let rows_of = |feeders: &[Slot]| feeders.iter().map(|feeder| previous[feeder]).collect::<Vec<_>>();
    let mut slots: Vec<(Slot, Vec<usize>)> = column.iter().map(|(slot, feeders)| (*slot, rows_of(feeders))).collect();
    slots.sort_by_key(|(_, rows)| (rows.iter().sum::<usize>() * 16).checked_div(rows.len()));
    // A crowded column is packed from the top, or it would drift down the page.
    let crowded = slots.len() > 3;
    let mut free = 0;
    let place_one = |(slot, rows): (Slot, Vec<usize>)| {
        let clear = |y: &usize| leaving.get(y).is_none_or(|&lines| rows.contains(y) && (lines == 1 || rows.len() == 1));
        let near = rows.iter().copied().min().filter(|_| !crowded).unwrap_or(0);
        let reach = usize::from(slot.is_box());
        let y = (near.max(free + reach)..).find(clear).unwrap_or(free);
        free = y + reach + 1;
        (slot, y)
    };
    slots.into_iter().map(place_one).collect()
}
