//! An entry as rows of a given width.

use std::collections::HashSet;

use ratatui::{style::Style, text::Span};
use unicode_width::UnicodeWidthStr;

use super::{Entry, Naming, Object, ObjectKind};
use crate::{
    plan::{
        Action, Diagnostic, DiffBody, DiffLine, OutputChange, OutputRef, ResourceChange, Shown, Sign, Unchanged,
        Values, text::one_line,
    },
    ui::{
        model::{Change, Item, Part, Run, Search, is_error},
        panes::Scene,
        signs::{self, Mark},
        text::{Styled, gap, join, shorten, some_of, span, spread, styled, wrap},
        theme::{ALARM, CAUTION, DANGER, FAINT, FOCUS, GOOD, KEY, LATER, PLAIN, STRONG},
    },
};

const INDENT: usize = 2;
const MATCHES_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fold {
    #[default]
    Open,
    Closed,
}

impl Fold {
    pub fn flipped(self) -> Self {
        if self == Self::Open { Self::Closed } else { Self::Open }
    }

    fn sign(self) -> Span<'static> {
        span(if self == Self::Open { "▾ " } else { "▸ " }, FAINT)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Look {
    pub width: usize,
    pub unchanged: Unchanged,
    /// The words of a search.
    pub sought: Vec<String>,
}

impl Default for Look {
    fn default() -> Self {
        Self { width: 0, unchanged: Unchanged::Folded, sought: Vec::new() }
    }
}

pub struct Row {
    pub line: Styled,
    pub is_first: bool,
    /// The upstream output that this row's attribute reads.
    pub reads: Option<OutputRef>,
}

/// At least one row.
pub fn of(entry: &Entry, fold: Fold, look: &Look, run: &Run) -> Vec<Row> {
    let mut writer = Writer { rows: Vec::new(), fold, look, run };
    match entry {
        Entry::Gap => writer.row(Styled::default()),
        Entry::Heading(heading) => writer.row(spread(heading.title.clone(), heading.aside.clone(), look.width)),
        Entry::Text(line, hang) => writer.wrapped(Styled::clone(line), *hang),
        Entry::Problem(member, diagnostic) => writer.problem(*member, diagnostic),
        Entry::Change(change, naming) => match change.item() {
            Item::Resource(resource) => writer.resource(change, resource, *naming),
            Item::Output(output) => writer.output(output),
        },
        Entry::Object(object) => writer.object(object),
    }
    match entry {
        _ if fold == Fold::Open || look.sought.is_empty() => {}
        Entry::Change(change, _) => writer.matches(&change.label, change.values()),
        // An output of one line shows its value anyway.
        Entry::Object(object) if !matches!(object.kind, ObjectKind::Output) => {
            writer.matches(&object.address.to_lowercase(), &object.values);
        }
        _ => {}
    }
    writer.rows
}

/// For the clipboard.
pub fn plain_text(entry: &Entry, unchanged: Unchanged) -> Option<String> {
    let (title, values) = match entry {
        Entry::Change(change, _) => (format!("{} {}", change.action.stock_symbol(), change.address()), change.values()),
        Entry::Object(object) => (object.address.clone(), &object.values),
        Entry::Problem(_, diagnostic) => {
            let source = diagnostic.source.as_ref().map_or_default(|source| format!(" ({source})"));
            return Some(format!("{}{source}\n{}\n", diagnostic.summary, diagnostic.detail));
        }
        _ => return None,
    };
    Some(values.diff(unchanged).iter().fold(title + "\n", |text, line| text + &format!("    {line}\n")))
}

/// Shows on a resource's first row what the options say about it.
pub fn with_marks(line: Styled, entry: Option<&Entry>, scene: &Scene, width: usize) -> Styled {
    let Some((member, address)) = entry.and_then(|entry| entry.member().zip(entry.resource())) else { return line };
    let name = &scene.run.members[member].info.name;
    let options = scene.options;
    let lists = [("[target]", &options.targets), ("[exclude]", &options.excludes), ("[replace]", &options.replaces)];
    let marked =
        lists.iter().filter(|(_, list)| list.iter().any(|mark| mark.member == *name && mark.address == address));
    match marked.map(|(word, _)| *word).collect::<String>() {
        marks if marks.is_empty() => line,
        marks => spread(line, styled(marks, KEY), width),
    }
}

struct Writer<'a> {
    rows: Vec<Row>,
    fold: Fold,
    look: &'a Look,
    run: &'a Run,
}

impl Writer<'_> {
    fn row(&mut self, line: Styled) {
        self.rows.push(Row { line, is_first: self.rows.is_empty(), reads: None });
    }

    fn wrapped(&mut self, line: Styled, hang: usize) {
        for part in wrap(line, self.look.width, hang) {
            self.row(part);
        }
    }

    fn remark(&mut self, text: impl Into<String>, style: Style) {
        self.wrapped(vec![gap(2 * INDENT), span(text, style)].into(), 2 * INDENT);
    }

    /// An address that had to be shortened follows in full once the entry is open, and always if it is destroyed.
    fn title(&mut self, mark: Mark, owner: String, address: &str, aside: Styled) {
        let owner = shorten(&owner, self.look.width / 3);
        let lead: Styled = vec![self.fold.sign(), mark.sign(), gap(1), span(owner, PLAIN)].into();
        let room = self.look.width.saturating_sub(lead.width());
        // A word that only repeats the sign gives way to the address.
        let gives_way = address.width() + aside.width() >= room && aside.to_string() == mark.word;
        let aside = if gives_way { Styled::default() } else { aside };
        let shown = shorten(address, room.saturating_sub(aside.width() + aside.width().min(1)));
        let whole = shown == address;
        let style = if self.fold == Fold::Open { STRONG } else { PLAIN };
        self.row(spread(join([lead, styled(shown, style)]), aside, self.look.width));
        if !whole && (self.fold == Fold::Open || mark.style == ALARM) {
            self.remark(address, FAINT);
        }
    }

    fn problem(&mut self, member: Option<usize>, diagnostic: &Diagnostic) {
        let (sign, style) =
            if is_error(diagnostic) { (span("✗ ", ALARM), ALARM) } else { (span("! ", CAUTION), STRONG) };
        let owner = member.map_or_default(|index| format!("{}: ", self.run.members[index].name()));
        self.wrapped(vec![sign, span(owner + &diagnostic.summary, style)].into(), INDENT);
        let source = diagnostic.source.as_ref().map(ToString::to_string);
        let place = [diagnostic.address.clone(), source].into_iter().flatten().collect::<Vec<_>>().join("  ");
        if !place.is_empty() {
            self.wrapped(vec![gap(INDENT), span(one_line(&place), FAINT)].into(), INDENT);
        }
        if is_error(diagnostic) || self.fold == Fold::Open {
            for line in diagnostic.detail.lines() {
                self.wrapped(vec![gap(INDENT), span(line, PLAIN)].into(), INDENT);
            }
        }
    }

    fn resource(&mut self, change: &Change, resource: &ResourceChange, naming: Naming) {
        let mark = signs::action(resource.action);
        let aside = match change.part {
            Part::Drift if resource.action == Action::Delete => styled("deleted outside", PLAIN),
            Part::Drift => styled("changed outside", PLAIN),
            _ if change.forecast => styled(format!("{} later", mark.word), LATER),
            _ => mark.word().into(),
        };
        let owner = match naming {
            Naming::WithMember => format!("{}: ", self.run.members[change.member].name()),
            Naming::Bare => String::new(),
        };
        self.title(mark, owner, &resource.address, aside);
        if self.fold == Fold::Closed && !change.destroys() {
            return;
        }
        let lines = resource.values.diff(self.look.unchanged);
        if let Some(cause) = cause(resource, &lines) {
            self.remark(cause, if change.destroys() { DANGER } else { FAINT });
        }
        if let Some(key) = &resource.deposed {
            self.remark(format!("deposed object {key}, left over from a replacement"), FAINT);
        }
        if self.fold == Fold::Closed {
            return;
        }
        if resource.action == Action::ReplaceCreateFirst {
            self.remark("the new one is created first", FAINT);
        }
        if matches!(resource.action, Action::Forget | Action::ForgetAndCreate) {
            self.remark("leaves the state and is not destroyed", FAINT);
        }
        if let Some(from) = &resource.moved_from {
            self.remark(format!("moved from {from}"), FOCUS);
        }
        if let Some(id) = &resource.importing {
            self.remark(format!("imports {id}"), FOCUS);
        }
        // The object lives on, so its attributes are not being removed.
        if resource.action != Action::Forget {
            self.diff(&lines, &resource.reads);
        }
        self.row(Styled::default());
    }

    fn output(&mut self, output: &OutputChange) {
        let (mark, name) = (signs::action(output.action), format!("output.{}", output.name));
        let readers = |most| match output.read_by.as_slice() {
            [] => String::new(),
            names => format!("read by {}", some_of(names.iter().map(|name| &**name), most)),
        };
        if self.fold == Fold::Closed {
            let fitting = Some(readers(2)).filter(|text| text.width() + name.width() + 2 * INDENT < self.look.width);
            return self.title(mark, String::new(), &name, styled(fitting.unwrap_or_default(), LATER));
        }
        self.value(mark, &name, &output.values.diff(self.look.unchanged));
        if !output.read_by.is_empty() {
            self.remark(readers(8), LATER);
        }
    }

    /// An output: beside its name where it takes one line.
    fn value(&mut self, mark: Mark, name: &str, lines: &[DiffLine]) {
        if let [line] = lines {
            let lead = vec![gap(INDENT), mark.sign(), gap(1), span(name, PLAIN), span(" = ", FAINT)];
            return self.wrapped(join([lead.into(), body(line)]), 3 * INDENT);
        }
        self.title(mark, String::new(), name, Styled::default());
        if self.fold == Fold::Open {
            self.diff(lines, &[]);
        }
    }

    fn object(&mut self, object: &Object) {
        let stored = Mark { sign: "·", word: "", style: FAINT };
        let lines = || object.values.diff(Unchanged::Shown);
        match &object.kind {
            ObjectKind::Output => return self.value(stored, &object.address, &lines()),
            ObjectKind::Resource { tainted } => {
                self.title(
                    stored,
                    String::new(),
                    &object.address,
                    styled(if *tainted { "tainted" } else { "" }, ALARM),
                );
            }
            ObjectKind::Applied(change) => {
                self.title(signs::action(change.action), String::new(), &object.address, Styled::default());
            }
        }
        match &object.kind {
            _ if self.fold == Fold::Closed => {}
            ObjectKind::Applied(change) if self.look.unchanged == Unchanged::Folded => {
                self.diff(&once_unknown(&change.values().diff(Unchanged::Folded), &lines()), &[]);
            }
            _ => self.diff(&lines(), &[]),
        }
    }

    /// Under a closed entry, the attributes that hold the words of the search that its label lacks.
    fn matches(&mut self, label: &str, values: &Values) {
        let words: Vec<&str> =
            self.look.sought.iter().map(String::as_str).filter(|word| !label.contains(word)).collect();
        if words.is_empty() {
            return;
        }
        let lines = values.diff(Unchanged::Shown);
        let found = with_paths(&lines, |line| {
            let text = Search::text_of(line).to_lowercase();
            words.iter().any(|word| text.contains(word))
        });
        for (path, line) in found.iter().take(MATCHES_SHOWN) {
            self.diff_line(&DiffLine { depth: 0, key: path.clone(), ..DiffLine::clone(line) }, 0);
        }
        if found.len() > MATCHES_SHOWN {
            self.remark(format!("  … {} more", found.len() - MATCHES_SHOWN), FAINT);
        }
    }

    fn diff(&mut self, lines: &[DiffLine], reads: &[(String, OutputRef)]) {
        let widths = key_widths(lines, self.look.width / 3);
        for attribute in attributes(lines) {
            let name = &lines[attribute.start].key;
            let sources: Vec<&OutputRef> = reads.iter().filter(|(key, _)| key == name).map(|(_, read)| read).collect();
            let first_row = self.rows.len();
            for at in attribute.clone() {
                self.diff_line(&lines[at], widths[at]);
            }
            if !sources.is_empty() {
                let from = some_of(sources.iter().map(ToString::to_string), 4);
                self.wrapped(vec![gap(3 * INDENT), span(format!("↑ {name} reads {from}"), LATER)].into(), 4 * INDENT);
            }
            for row in &mut self.rows[first_row..] {
                row.reads = sources.first().copied().cloned();
            }
        }
    }

    fn diff_line(&mut self, line: &DiffLine, key_width: usize) {
        let indent = (INDENT * (2 + usize::from(line.depth))).min(self.look.width / 2);
        let style = match line.sign {
            Sign::Add => GOOD,
            Sign::Remove => DANGER,
            Sign::Change => CAUTION,
            Sign::Keep => FAINT,
        };
        let mut lead = vec![gap(indent), span(format!("{} ", line.printed_sign()), style)];
        if !line.key.is_empty() {
            lead.extend([span(&line.key, PLAIN), gap(key_width.saturating_sub(line.key.width())), span(" = ", FAINT)]);
        }
        let forces = styled(if line.forces_replacement { "  # forces replacement" } else { "" }, ALARM);
        self.wrapped(join([lead.into(), body(line), forces]), indent + 2 * INDENT);
    }
}

/// The wanted lines, each with the keys that lead to it, such as `tags.team`.
fn with_paths(lines: &[DiffLine], wanted: impl Fn(&DiffLine) -> bool) -> Vec<(String, &DiffLine)> {
    let mut path: Vec<&str> = Vec::new();
    let mut found = Vec::new();
    for line in lines {
        path.truncate(line.depth.into());
        path.push(&line.key);
        if wanted(line) {
            found.push((path.iter().copied().filter(|key| !key.is_empty()).collect::<Vec<_>>().join("."), line));
        }
    }
    found
}

/// Names the attributes that force a replacement, which say more than the binary's reason does.
fn cause(resource: &ResourceChange, lines: &[DiffLine]) -> Option<String> {
    let mut forcing: Vec<_> =
        with_paths(lines, |line| line.forces_replacement).into_iter().map(|(path, _)| path).collect();
    forcing.dedup();
    if forcing.is_empty() { resource.cause.clone() } else { Some(format!("forced by {}", some_of(forcing, 4))) }
}

fn body(line: &DiffLine) -> Styled {
    let value = |shown: &Shown, style| match shown {
        Shown::Text(text) => span(text, style),
        Shown::Unknown => span(shown.to_string(), LATER),
        Shown::Sensitive => span(shown.to_string(), FAINT),
    };
    match (&line.body, line.sign) {
        (DiffBody::Value(shown), Sign::Add) => value(shown, GOOD).into(),
        (DiffBody::Value(shown), Sign::Remove) => value(shown, DANGER).into(),
        (DiffBody::Value(shown), _) => value(shown, PLAIN).into(),
        (DiffBody::Change { before, after }, _) => vec![value(before, DANGER), " → ".into(), value(after, GOOD)].into(),
        (DiffBody::Frame(frame), _) => styled(*frame, FAINT),
        (DiffBody::Folded(what), _) => styled(format!("… {what}"), FAINT),
    }
}

/// The lines of each top-level attribute.
fn attributes(lines: &[DiffLine]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut end = 0;
    lines.chunk_by(|_, next| next.depth > 0 || next.key.is_empty()).map(move |attribute| {
        end += attribute.len();
        end - attribute.len()..end
    })
}

/// Of the applied attributes, those that held an unknown at plan.
fn once_unknown(planned: &[DiffLine], applied: &[DiffLine]) -> Vec<DiffLine> {
    let is_unknown = |line: &DiffLine| {
        matches!(line.body, DiffBody::Value(Shown::Unknown) | DiffBody::Change { after: Shown::Unknown, .. })
    };
    let unknown = attributes(planned).filter(|range| planned[range.clone()].iter().any(is_unknown));
    let names: HashSet<&str> = unknown.map(|range| planned[range.start].key.as_str()).collect();
    let kept = attributes(applied).filter(|range| names.contains(applied[range.start].key.as_str()));
    kept.flat_map(|range| &applied[range]).cloned().collect()
}

/// For each line, the width that lines up the values of its run of neighbours.
fn key_widths(lines: &[DiffLine], most: usize) -> Vec<usize> {
    let opens = |line: &DiffLine| matches!(line.body, DiffBody::Frame(_));
    let runs = lines.chunk_by(|one, next| one.depth == next.depth && !opens(one) && !opens(next));
    let widest = |run: &[DiffLine]| run.iter().map(|line| line.key.width()).filter(|width| *width <= most).max();
    runs.flat_map(|run| std::iter::repeat_n(widest(run).unwrap_or(0), run.len())).collect()
}
