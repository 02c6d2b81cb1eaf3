//! Two values as masked lines. The plan holds no schema, so sets read as lists and blocks as objects.

mod align;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use self::align::Row;
use super::{
    DiffBody, DiffLine, Secrets, Shown, Sign, Unchanged, json,
    secrets::{self, HIDDEN},
    text::{counted, quote, spell_out},
    tree::Node,
};

/// Unchanged attributes that stay in view because they say which object this is.
const IDENTIFYING: [&str; 2] = ["id", "name"];
/// Unchanged elements and lines kept on each side of a change.
const ELEMENT_CONTEXT: usize = 1;
const LINE_CONTEXT: usize = 3;
/// Bounds the recursion: deeper paths are cut, and deeper JSON strings stay strings.
const MAX_DEPTH: u16 = 32;

/// The attribute paths that force a replacement.
#[derive(Default)]
pub(super) struct Forces {
    here: bool,
    below: HashMap<String, Forces>,
}

impl Forces {
    pub fn new(paths: &Value) -> Self {
        let mut root = Self::default();
        for path in paths.as_array().into_iter().flatten().filter_map(Value::as_array) {
            let steps = path.iter().take(MAX_DEPTH.into()).map(json::step_text);
            steps.fold(&mut root, |node, step| node.below.entry(step).or_default()).here = true;
        }
        root
    }
}

/// Where in the diff a value goes.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    depth: u16,
    key: &'a str,
    forces: Option<&'a Forces>,
    /// In an output or a JSON string, a null was written by someone rather than filled in by a schema.
    shows_nulls: bool,
}

impl<'a> Place<'a> {
    fn inside(self) -> Self {
        Self { depth: self.depth + 1, key: "", ..self }
    }

    fn forces_at(self, step: &str) -> Option<&'a Forces> {
        self.forces?.below.get(step)
    }
}

type Fields = BTreeMap<String, Node>;

pub(super) struct Differ<'a> {
    secrets: &'a Secrets,
    unchanged: Unchanged,
    lines: Vec<DiffLine>,
}

impl<'a> Differ<'a> {
    pub fn new(secrets: &'a Secrets, unchanged: Unchanged) -> Self {
        Self { secrets, unchanged, lines: Vec::new() }
    }

    pub fn resource(mut self, before: &Node, after: &Node, forces: &Forces) -> Vec<DiffLine> {
        let place = Place { forces: Some(forces), ..Place::default() };
        match (before, after) {
            (Node::Map(before), Node::Map(after)) => self.fields(place, Some(before), Some(after)),
            (Node::Map(before), Node::Null) => self.fields(place, Some(before), None),
            (Node::Null, Node::Map(after)) => self.fields(place, None, Some(after)),
            _ => return self.output(before, after),
        }
        self.lines
    }

    pub fn output(mut self, before: &Node, after: &Node) -> Vec<DiffLine> {
        let [before, after] = [before, after].map(|side| Some(side).filter(|side| !side.is_null()));
        self.value(Place { shows_nulls: true, ..Place::default() }, before, after);
        self.lines
    }

    fn push(&mut self, place: Place, sign: Sign, body: DiffBody) {
        let line = DiffLine { depth: place.depth, sign, key: place.key.to_owned(), body, forces_replacement: false };
        self.lines.push(line);
    }

    fn note(&mut self, place: Place, note: String) {
        self.push(Place { key: "", ..place }, Sign::Keep, DiffBody::Folded(note));
    }

    fn fold(&mut self, place: Place, count: usize, noun: &str) {
        if count > 0 {
            self.note(place, counted(count, &format!("unchanged {noun}")));
        }
    }

    fn framed(&mut self, place: Place, sign: Sign, frame: [&'static str; 2], inner: impl FnOnce(&mut Self, Place)) {
        self.push(place, sign, DiffBody::Frame(frame[0]));
        inner(self, place.inside());
        let closing = if sign == Sign::Change { Sign::Keep } else { sign };
        self.push(Place { key: "", ..place }, closing, DiffBody::Frame(frame[1]));
    }

    /// `None` is a side on which the value does not exist.
    fn value(&mut self, place: Place, before: Option<&Node>, after: Option<&Node>) {
        let first = self.lines.len();
        self.sides(place, before, after);
        // A path that leads to no line of its own is told on the nearest line above it.
        if let Some(forces) = place.forces {
            let lines = &mut self.lines[first..];
            if (forces.here || !lines.iter().any(|line| line.forces_replacement))
                && let Some(line) = lines.first_mut()
            {
                line.forces_replacement = true;
            }
        }
    }

    fn sides(&mut self, place: Place, before: Option<&Node>, after: Option<&Node>) {
        let sign = sign_of(before, after);
        if before.into_iter().chain(after).any(Node::is_secret) {
            return self.secret(place, sign, before, after);
        }
        if self.nested(place, sign, before, after, [["{", "}"], ["[", "]"]]) || self.text(place, sign, before, after) {
            return;
        }
        match (before.map(|node| self.inline(node)), after.map(|node| self.inline(node))) {
            (Some(Some(before)), Some(Some(after))) if sign == Sign::Change => {
                self.push(place, sign, DiffBody::Change { before, after });
            }
            (_, Some(Some(shown))) | (Some(Some(shown)), None) if sign != Sign::Change => {
                self.push(place, sign, DiffBody::Value(shown));
            }
            (Some(_), Some(_)) => {
                self.sides(place, before, None);
                self.sides(place, None, after);
            }
            _ => {}
        }
    }

    /// A value that either side marks.
    fn secret(&mut self, place: Place, sign: Sign, before: Option<&Node>, after: Option<&Node>) {
        let sign = match (before.is_some_and(Node::is_null), after.is_some_and(Node::is_null)) {
            (true, false) if after.is_some() => Sign::Add,
            (false, true) if before.is_some() => Sign::Remove,
            _ => sign,
        };
        let (Sign::Change, Some(before), Some(after)) = (sign, before, after) else {
            return self.push(place, sign, DiffBody::Value(Shown::Sensitive));
        };
        if before.unmarked() == after.unmarked() {
            self.push(place, sign, DiffBody::Value(Shown::Sensitive));
            let mark = if after.is_secret() { "now" } else { "no longer" };
            return self.note(place.inside(), format!("same value, {mark} marked sensitive"));
        }
        let after = if *after.unmarked() == Node::Unknown { Shown::Unknown } else { Shown::Sensitive };
        self.push(place, sign, DiffBody::Change { before: Shown::Sensitive, after });
    }

    /// Renders two objects or two lists, unless they are something else or hold nothing.
    fn nested(
        &mut self,
        place: Place,
        sign: Sign,
        before: Option<&Node>,
        after: Option<&Node>,
        [braces, brackets]: [[&'static str; 2]; 2],
    ) -> bool {
        if let Some((before, after)) = both(before, after, as_fields)
            && before.into_iter().chain(after).any(|fields| !fields.is_empty())
        {
            self.framed(place, sign, braces, |differ, inside| differ.fields(inside, before, after));
        } else if let Some((before, after)) = both(before, after, as_elements)
            && before.into_iter().chain(after).any(|elements| !elements.is_empty())
        {
            let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
            self.framed(place, sign, brackets, |differ, inside| differ.elements(inside, before, after));
        } else {
            return false;
        }
        true
    }

    fn fields(&mut self, place: Place, before: Option<&Fields>, after: Option<&Fields>) {
        let keys: BTreeSet<&String> = before.into_iter().chain(after).flat_map(Fields::keys).collect();
        let mut folded = 0;
        for key in keys {
            let [mut old, mut new] = [before, after].map(|fields| fields.and_then(|fields| fields.get(key)));
            let forces = place.forces_at(key);
            if !place.shows_nulls {
                if old.into_iter().chain(new).all(Node::is_null) {
                    // A null is worth a line only where its key comes to or goes from a map.
                    let key_changes = before.is_some() && after.is_some() && old.is_some() != new.is_some();
                    if !key_changes || place.depth == 0 {
                        continue;
                    }
                } else {
                    // A marked null stays, to hide the other side.
                    [old, new] = [old, new].map(|side| side.filter(|&side| *side != Node::Null));
                }
            }
            if self.unchanged == Unchanged::Folded
                && sign_of(old, new) == Sign::Keep
                && forces.is_none()
                && !(IDENTIFYING.contains(&key.as_str()) && matches!(new, Some(Node::Text(_))))
            {
                folded += 1;
                continue;
            }
            let key = self.key(place, key);
            self.value(Place { key: &key, forces, ..place }, old, new);
        }
        self.fold(place, folded, "attribute");
    }

    fn key(&self, place: Place, key: &str) -> String {
        // A resource's own attributes are named by its schema.
        let key = if place.depth == 0 { key.into() } else { self.secrets.conceal_key(key) };
        let bare = key.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
        if bare || key == HIDDEN { key.into_owned() } else { quote(&key) }
    }

    fn elements(&mut self, place: Place, before: &[Node], after: &[Node]) {
        let sides = |(old, new): Row| (old.map(|at| &before[at]), new.map(|at| &after[at]));
        let is_kept = |row| sign_of(sides(row).0, sides(row).1) == Sign::Keep;
        // A neighbour helps to place a change only if it takes one line.
        let spans_lines = |element: &Node| matches!(element, Node::Map(_) | Node::List(_));
        let context = if after.iter().any(spans_lines) { 0 } else { ELEMENT_CONTEXT };
        self.rows(place, &align::elements(before, after), context, "element", is_kept, |differ, row| {
            let forces = row.1.or(row.0).and_then(|at| place.forces_at(&at.to_string())).filter(|_| !is_kept(row));
            differ.value(Place { forces, ..place }, sides(row).0, sides(row).1);
        });
    }

    /// Shows the rows, folding those that are unchanged and further than `context` from a change.
    fn rows(
        &mut self,
        place: Place,
        rows: &[Row],
        context: usize,
        noun: &str,
        is_kept: impl Fn(Row) -> bool,
        show: impl Fn(&mut Self, Row),
    ) {
        let kept: Vec<bool> = rows.iter().map(|&row| self.unchanged == Unchanged::Folded && is_kept(row)).collect();
        let mut folded = 0;
        for (at, &row) in rows.iter().enumerate() {
            if kept[at.saturating_sub(context)..rows.len().min(at + context + 1)].iter().all(|&kept| kept) {
                folded += 1;
            } else {
                self.fold(place, std::mem::take(&mut folded), noun);
                show(self, row);
            }
        }
        self.fold(place, folded, noun);
    }

    /// Renders two strings by structure or by line, if that is how they read best.
    fn text(&mut self, place: Place, sign: Sign, before: Option<&Node>, after: Option<&Node>) -> bool {
        let Some((before, after)) = both(before, after, as_text) else { return false };
        if place.depth < MAX_DEPTH
            && let Some((old, new)) = both(before, after, |text| self.document(text))
        {
            let place = Place { shows_nulls: true, ..place };
            if sign == Sign::Change && old == new {
                self.framed(place, sign, ["jsonencode(", ")"], |differ, inside| {
                    differ.note(inside, "same document, written differently".to_owned());
                });
                return true;
            }
            let frames = [["jsonencode({", "})"], ["jsonencode([", "])"]];
            if self.nested(place, sign, old.as_ref(), new.as_ref(), frames) {
                return true;
            }
        }
        let texts = || before.into_iter().chain(after);
        if !texts().any(|text| self.has_lines(text)) || texts().any(|text| self.secrets.conceal(text) == HIDDEN) {
            return false;
        }
        // The last newline is shown, as an empty line, only if it comes or goes.
        let ends_alike = texts().all(|text| text.ends_with('\n'));
        let [(old, old_shown), (new, new_shown)] =
            [before, after].map(|text| text.map_or_default(|text| self.lines_of(text, ends_alike)));
        self.framed(place, sign, ["<<-EOT", "EOT"], |differ, inside| {
            let is_kept = |row: Row| row.0.is_some() && row.1.is_some();
            differ.rows(inside, &align::lines(&old, &new), LINE_CONTEXT, "line", is_kept, |differ, row| {
                let (sign, line) = match row {
                    (Some(_), Some(at)) => (Sign::Keep, &new_shown[at]),
                    (None, Some(at)) => (Sign::Add, &new_shown[at]),
                    (Some(at), None) => (Sign::Remove, &old_shown[at]),
                    (None, None) => return,
                };
                differ.push(inside, sign, DiffBody::Value(Shown::Text(line.clone())));
            });
        });
        true
    }

    /// A secret that reaches across the document's structure could not be found in its parts.
    fn document(&self, text: &str) -> Option<Node> {
        let document = json::embedded(text)?;
        let spans_parts =
            |secret: &str| secret.contains([',', ':', '[', '{']) && secret.contains('"') || secret == text;
        (!self.secrets.find(text).into_iter().any(|secret| spans_parts(&text[secret]))).then(|| Node::plain(document))
    }

    fn has_lines(&self, text: &str) -> bool {
        text.trim_end_matches('\n').contains('\n') && self.secrets.conceal(text).trim() != HIDDEN
    }

    /// The lines as they are, to compare, and as they may be shown.
    fn lines_of<'t>(&self, text: &'t str, drop_last: bool) -> (Vec<&'t str>, Vec<String>) {
        let found = self.secrets.find(text);
        let mut lines: Vec<&str> = text.split('\n').collect();
        lines.truncate(lines.len() - usize::from(drop_last));
        let mut start = 0;
        let shown = lines.iter().map(|line| {
            let end = start + line.len();
            let within: Vec<_> = found[found.partition_point(|secret| secret.end <= start)..]
                .iter()
                .take_while(|secret| secret.start < end)
                .map(|secret| secret.start.max(start) - start..secret.end.min(end) - start)
                .collect();
            start = end + 1;
            spell_out(&secrets::replace(line, &within)).into_owned()
        });
        let shown = shown.collect();
        (lines, shown)
    }

    /// The value on one line, unless it needs more.
    fn inline(&self, node: &Node) -> Option<Shown> {
        let literal = |text: &str| Some(Shown::Text(text.to_owned()));
        match node {
            Node::Null => literal("null"),
            Node::Bool(flag) => literal(if *flag { "true" } else { "false" }),
            Node::Number(number) if self.secrets.find(number.as_str()).is_empty() => literal(number.as_str()),
            Node::Number(_) | Node::Secret(_) => Some(Shown::Sensitive),
            Node::Unknown => Some(Shown::Unknown),
            Node::List(elements) => elements.is_empty().then(|| literal("[]"))?,
            Node::Map(fields) => fields.is_empty().then(|| literal("{}"))?,
            Node::Text(text) if self.has_lines(text) => None,
            Node::Text(text) => match self.secrets.conceal(text) {
                concealed if concealed.trim() == HIDDEN => Some(Shown::Sensitive),
                concealed => Some(Shown::Text(quote(&concealed))),
            },
        }
    }
}

fn sign_of(before: Option<&Node>, after: Option<&Node>) -> Sign {
    match (before, after) {
        (None, _) => Sign::Add,
        (_, None) => Sign::Remove,
        _ if before == after => Sign::Keep,
        _ => Sign::Change,
    }
}

/// Both sides converted, if every side that exists converts.
fn both<A, B>(before: Option<A>, after: Option<A>, convert: impl Fn(A) -> Option<B>) -> Option<(Option<B>, Option<B>)> {
    let side = |side: Option<A>| side.map_or(Some(None), |side| convert(side).map(Some));
    Some((side(before)?, side(after)?))
}

fn as_fields(node: &Node) -> Option<&Fields> {
    if let Node::Map(fields) = node { Some(fields) } else { None }
}

fn as_elements(node: &Node) -> Option<&[Node]> {
    if let Node::List(elements) = node { Some(elements) } else { None }
}

fn as_text(node: &Node) -> Option<&str> {
    if let Node::Text(text) = node { Some(text) } else { None }
}
