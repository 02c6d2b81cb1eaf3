//! The dependency graph, coloured by status.

mod layout;

use std::{collections::BTreeMap, ops::Range};

use layout::{Drawing, Edge, Node, Slot};
use ratatui::{buffer::Buffer, layout::Rect, style::Style};
use unicode_width::UnicodeWidthStr;

use super::{Panel, Scene, Window, cells, draw_lines, inset, inside, members::relations, split_off};
use crate::ui::{
    keys::Direction,
    model::{Run, Scope, Standing},
    signs::{self, Mark},
    text::{Styled, fit, gap, join, shorten, styled},
    theme::{DANGER, FAINT, KEY, PLAIN, STRONG},
};

const LEFT: u8 = 1;
const RIGHT: u8 = 2;
const UP: u8 = 4;
const DOWN: u8 = 8;
/// By the sides that a cell connects.
const STROKES: [&str; 16] = [" ", "─", "─", "─", "│", "╯", "╰", "┴", "│", "╮", "╭", "┬", "│", "┤", "├", "┼"];

pub struct Graph {
    drawing: Drawing,
    across: Window,
    down: Window,
}

impl Graph {
    pub fn new(run: &Run) -> Self {
        Self { drawing: Drawing::of(run), across: Window::default(), down: Window::default() }
    }

    /// The member above or below in the same column.
    pub fn beside(&self, member: usize, direction: Direction) -> Option<usize> {
        let from = self.drawing.nodes.get(member)?;
        let ahead = |node: &Node| if direction == Direction::Forward { node.y > from.y } else { node.y < from.y };
        self.nearest(from, self.in_column(from.column).filter(|&at| ahead(&self.drawing.nodes[at])))
    }

    /// The nearest reader or upstream, or else whoever is in that column.
    pub fn along(&self, member: usize, direction: Direction, run: &Run) -> Option<usize> {
        let from = self.drawing.nodes.get(member)?;
        let (linked, column) = match direction {
            Direction::Forward => (&run.members[member].readers, from.column + 1),
            Direction::Backward => (&run.members[member].upstreams, from.column.checked_sub(1)?),
        };
        self.nearest(from, linked.iter().copied()).or_else(|| self.nearest(from, self.in_column(column)))
    }

    fn in_column(&self, column: usize) -> impl Iterator<Item = usize> {
        self.drawing.nodes.iter().enumerate().filter(move |(_, node)| node.column == column).map(|(at, _)| at)
    }

    fn nearest(&self, from: &Node, members: impl Iterator<Item = usize>) -> Option<usize> {
        let distance = |node: &Node| (node.column.abs_diff(from.column), node.y.abs_diff(from.y));
        members.min_by_key(|&at| distance(&self.drawing.nodes[at]))
    }

    fn canvas(&self, inner: Rect) -> Rect {
        let room = split_off(inset(inner), 2).0;
        let (width, height) = (room.width.min(cells(self.drawing.width)), room.height.min(cells(self.drawing.height)));
        Rect::new(room.x + (room.width - width) / 2, room.y + (room.height - height) / 2, width, height)
    }

    pub fn settle(&mut self, scope: Scope, inner: Rect) {
        let Some(node) = scope.member().and_then(|member| self.drawing.nodes.get(member)) else { return };
        let canvas = self.canvas(inner);
        for (x, y) in [(node.x + node.width + 8, node.y + 1), (node.x.saturating_sub(8), node.y - 1)] {
            self.across.follow(x, canvas.width.into(), self.drawing.width);
            self.down.follow(y, canvas.height.into(), self.drawing.height);
        }
    }

    pub fn member_at(&self, inner: Rect, x: u16, y: u16) -> Option<usize> {
        let canvas = self.canvas(inner);
        let x = usize::from(x.checked_sub(canvas.x)?) + self.across.first;
        let y = usize::from(y.checked_sub(canvas.y)?) + self.down.first;
        self.drawing.nodes.iter().position(|node| (node.x..node.x + node.width).contains(&x) && node.y.abs_diff(y) <= 1)
    }

    pub fn draw(&self, panel: Panel, scene: &Scene, buffer: &mut Buffer) {
        let inner = inside(panel.area);
        let Drawing { nodes, edges, width, height } = &self.drawing;
        let area = self.canvas(inner);
        let columns = self.across.first..self.across.first + usize::from(area.width);
        let rows = self.down.first..self.down.first + usize::from(area.height);
        let beyond = [
            (columns.start > 0, "← "),
            (rows.start > 0, "↑ "),
            (rows.end < *height, "↓ "),
            (columns.end < *width, "→ "),
        ];
        let arrows: String = beyond.iter().filter(|(more, _)| *more).map(|(_, arrow)| *arrow).collect();
        let foot = styled(if arrows.is_empty() { arrows } else { arrows + "more" }, PLAIN);
        panel.titled("Graph").aside(styled("upstreams → readers", FAINT)).foot(foot).draw(buffer);
        let mut canvas = Canvas { area, columns, rows, buffer };
        let wires = canvas.wires(edges.iter());
        for (&(x, y), symbol) in &wires {
            canvas.put(x, y, symbol, FAINT);
        }
        if let Scope::Member(selected) = scene.scope {
            let upstreams = &scene.run.members[selected].upstreams;
            let leads_here = |edge: &Edge| match edge.to {
                Slot::Box(reader) => reader == selected,
                Slot::Passing(up) => upstreams.contains(&up) && edge.xs[2] + 1 < nodes[selected].x,
            };
            let lit = canvas.wires(edges.iter().filter(|edge| edge.upstream == selected || leads_here(edge)));
            for (x, y) in lit.into_keys() {
                canvas.put(x, y, wires[&(x, y)], KEY);
            }
        }
        for (member, node) in nodes.iter().enumerate() {
            if canvas.overlaps(node) {
                for (row, line) in boxed(member, node.width, scene).into_iter().enumerate() {
                    canvas.line(line, node.x, node.y + row - 1);
                }
            }
        }
        draw_lines(relations(scene), split_off(inset(inner), 2).1, buffer);
    }
}

fn boxed(index: usize, width: usize, scene: &Scene) -> [Styled; 3] {
    let member = &scene.run.members[index];
    let standing = member.standing();
    let mark = match standing {
        Standing::Changing if member.destroys() => Mark { sign: "!", word: "", style: DANGER },
        _ => signs::standing(standing, scene.now),
    };
    let (border, [top_left, top_right, bottom_left, bottom_right, flat, upright]) = match scene.scope {
        Scope::Member(selected) if selected == index => (KEY, ["┏", "┓", "┗", "┛", "━", "┃"]),
        _ => (mark.style, ["╭", "╮", "╰", "╯", "─", "│"]),
    };
    let name = styled(shorten(member.name(), width - 6), if standing == Standing::Unchanged { FAINT } else { STRONG });
    let foot = if standing == Standing::Changing { signs::changes(member) } else { mark.word().into() };
    let padding = usize::from(foot.width() + 4 <= width);
    let foot = join([gap(padding).into(), fit(foot.clone(), foot.width().min(width - 2)), gap(padding).into()]);
    let spare = width - 2 - foot.width();
    let rule = |text: String| styled(text, border);
    let label = join([vec![gap(1), mark.sign(), gap(1)].into(), fit(name, width - 5)]);
    [
        rule([top_left, &flat.repeat(width - 2), top_right].concat()),
        join([rule(upright.into()), label, rule(upright.into())]),
        join([
            rule(bottom_left.to_owned() + &flat.repeat(spare / 2)),
            foot,
            rule(flat.repeat(spare - spare / 2) + bottom_right),
        ]),
    ]
}

/// The part of the drawing that is on screen.
struct Canvas<'a> {
    area: Rect,
    columns: Range<usize>,
    rows: Range<usize>,
    buffer: &'a mut Buffer,
}

impl Canvas<'_> {
    fn overlaps(&self, node: &Node) -> bool {
        let Self { columns, rows, .. } = self;
        node.x < columns.end && node.x + node.width > columns.start && node.y <= rows.end && node.y + 1 >= rows.start
    }

    fn put(&mut self, x: usize, y: usize, symbol: &str, style: Style) {
        if self.columns.contains(&x) && self.rows.contains(&y) && x + symbol.width() <= self.columns.end {
            let (x, y) = (self.area.x + cells(x - self.columns.start), self.area.y + cells(y - self.rows.start));
            self.buffer.set_string(x, y, symbol, Style::reset().patch(style));
        }
    }

    fn line(&mut self, line: Styled, mut x: usize, y: usize) {
        for grapheme in line.styled_graphemes(PLAIN) {
            self.put(x, y, grapheme.symbol, grapheme.style);
            x += grapheme.symbol.width();
        }
    }

    /// Lines join only at the corners of a track; elsewhere the track passes over them.
    fn wires<'e>(&self, edges: impl Iterator<Item = &'e Edge>) -> BTreeMap<(usize, usize), &'static str> {
        let Self { columns, rows, .. } = self;
        let mut strokes: BTreeMap<(usize, usize), u8> = BTreeMap::new();
        let mut tracks: BTreeMap<(usize, usize), u8> = BTreeMap::new();
        let mut arrows = Vec::new();
        for edge in edges.filter(|edge| edge.xs[0] < columns.end && edge.xs[2] >= columns.start) {
            let ([start, track, end], [from, to]) = (edge.xs, edge.ys);
            for (y, xs) in
                [(from, start..track), (to, track + 1..end + 1)].into_iter().filter(|(y, _)| rows.contains(y))
            {
                strokes.extend((xs.start.max(columns.start)..xs.end.min(columns.end)).map(|x| ((x, y), LEFT | RIGHT)));
            }
            let (top, bottom) = (from.min(to), from.max(to));
            for y in (top.max(rows.start)..(bottom + 1).min(rows.end)).filter(|_| columns.contains(&track)) {
                let sides = [(y == from, LEFT), (y == to, RIGHT), (y > top, UP), (y < bottom, DOWN)];
                let connected: u8 = sides.iter().filter(|(connects, _)| *connects).map(|(_, side)| side).sum();
                *tracks.entry((track, y)).or_default() |= connected;
            }
            arrows.extend(edge.to.is_box().then_some((end, to)));
        }
        for (cell, sides) in tracks {
            let below = strokes.entry(cell).or_default();
            *below = if sides & (LEFT | RIGHT) == 0 { sides } else { sides | *below };
        }
        let strokes = strokes.into_iter().map(|(cell, sides)| (cell, STROKES[usize::from(sides)]));
        strokes.chain(arrows.into_iter().map(|cell| (cell, "▸"))).collect()
    }
}
