//! The files that a member's configuration reads through functions.

mod calls;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    rc::Rc,
};

use calls::{Repetition, file_calls, file_calls_in, names_in_paths, read_template};
pub use calls::{calls_file_functions, takes_path};

use super::{
    NodeId, Tree,
    eval::{Bindings, Evaluator, ScopeId, Value},
};
use crate::{
    hcl::{Call, Expr, Kind, Part},
    paths::{HOME_NAME, clean},
};

/// Deeper than this, as in a template that calls itself, arguments are taken for unknown.
const MAX_FOLLOWED_TEMPLATES: usize = 8;
const MAX_SEARCHED_FILES: usize = 5_000;

#[derive(Debug, Default)]
pub struct FileUse {
    /// Absolute, whether or not they exist.
    pub paths: BTreeSet<PathBuf>,
    /// Those of them that are named by way of no loop variable and no template's argument.
    pub named_outright: BTreeSet<PathBuf>,
    /// The directories in which `fileset` looks.
    pub listed: BTreeSet<PathBuf>,
    /// Some path is not known before a plan.
    pub open_ended: bool,
    /// The text of each template that itself calls a file function, by its clean absolute path.
    pub templates: BTreeMap<PathBuf, String>,
}

fn is_the_binarys(path: &Path) -> bool {
    let name = path.to_string_lossy();
    [".tf", ".tofu", ".tf.json", ".tfstate", ".backup"].iter().any(|ending| name.ends_with(ending))
}

/// Where a call is evaluated.
#[derive(Clone)]
struct Place {
    node: NodeId,
    scope: ScopeId,
    bindings: Bindings,
    is_outright: bool,
    /// How many templates deep it is.
    templates: usize,
}

impl Place {
    fn with(&self, more: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self { bindings: self.bindings.iter().cloned().chain(more).collect(), is_outright: false, ..*self }
    }
}

struct Search<'a> {
    evaluator: &'a Evaluator<'a>,
    tree: &'a Tree,
    found: FileUse,
    /// Where a template whose path is unknown might be.
    haystacks: BTreeSet<PathBuf>,
    /// None for a template that calls no file function.
    parsed: HashMap<PathBuf, Option<Rc<Expr>>>,
    /// Templates, with their arguments.
    examined: BTreeSet<(PathBuf, Value)>,
    globbed: BTreeSet<(PathBuf, String, bool)>,
}

impl FileUse {
    pub fn find(tree: &Tree, evaluator: &Evaluator) -> Self {
        let mut search = Search {
            evaluator,
            tree,
            found: Self::default(),
            haystacks: BTreeSet::new(),
            parsed: HashMap::new(),
            examined: BTreeSet::new(),
            globbed: BTreeSet::new(),
        };
        for (id, node) in tree.nodes.iter().enumerate() {
            for block in node.module.blocks() {
                let calls = file_calls_in(block.item, &[]);
                if calls.is_empty() {
                    continue;
                }
                let declaration = node.module.declaration_of(block.item);
                for scope in evaluator.scopes_of(id) {
                    let instances = declaration.map(|declaration| evaluator.instances(declaration, scope));
                    let bindings = instances.map(|all| all.into_iter().map(|instance| instance.bindings).collect());
                    for bindings in bindings.unwrap_or_else(|| vec![Vec::new()]) {
                        let place = Place { node: id, scope, bindings, is_outright: true, templates: 0 };
                        calls.iter().for_each(|(call, within)| search.repeat(call, within, &place));
                    }
                }
            }
        }
        let mut searched = BTreeSet::new();
        while let Some(dir) = search.haystacks.pop_first() {
            if searched.insert(dir.clone()) {
                let files =
                    ignore::WalkBuilder::new(dir).standard_filters(false).hidden(true).follow_links(true).build();
                let files = files.flatten().take(MAX_SEARCHED_FILES).filter(|file| !is_the_binarys(file.path()));
                let root = Place { node: 0, scope: 0, bindings: Vec::new(), is_outright: true, templates: 0 };
                files.for_each(|file| search.template(file.path(), None, &root));
            }
        }
        search.found
    }
}

impl Search<'_> {
    fn evaluate(&self, expr: &Expr, place: &Place) -> Value {
        self.evaluator.evaluate(expr, place.scope, &place.bindings)
    }

    fn is_known(&self, call: &Call, place: &Place) -> bool {
        self.evaluate(&call.arguments[0], place).text().is_ok()
    }

    /// Goes through the repetitions for as long as what it reads depends on them.
    fn repeat(&mut self, call: &Call, within: &[Repetition], place: &Place) {
        let is_known = self.is_known(call, place);
        if is_known {
            self.call(call, place);
        }
        let is_settled = is_known && !self.needs_second_argument(call, place);
        match within.first().filter(|_| !is_settled).and_then(|outermost| self.turns(*outermost, place)) {
            Some(turns) => turns.iter().for_each(|turn| self.repeat(call, &within[1..], turn)),
            None if !is_known => self.call(call, place),
            None => {}
        }
    }

    /// Whether a pattern is unknown, or a template's paths may come from its arguments.
    fn needs_second_argument(&self, call: &Call, place: &Place) -> bool {
        let text = |index: usize| self.evaluate(call.arguments.get(index)?, place).text().ok();
        let template = || self.parsed.get(&clean(&self.tree.root().dir.join(&*text(0)?)))?.as_ref();
        match call.name.as_str() {
            "fileset" => text(1).is_none(),
            "templatefile" => template().is_some_and(|template| !names_in_paths(template).is_empty()),
            _ => false,
        }
    }

    fn turns(&self, repetition: Repetition, place: &Place) -> Option<Vec<Place>> {
        let turn = |(key, value): (Value, Value)| match repetition {
            Repetition::Loop(over) => {
                place.with(over.key.clone().map(|name| (name, key)).into_iter().chain([(over.value.clone(), value)]))
            }
            Repetition::Dynamic(block) => {
                let named = block.body.attribute("iterator").and_then(|name| name.value.as_reference());
                let iterator = Value::map([("key".into(), key), ("value".into(), value)]);
                place.with([(named.map_or(block.label(0), |name| name.root).into(), iterator)])
            }
        };
        Some(self.evaluate(repetition.collection()?, place).pairs().ok()?.into_iter().map(turn).collect())
    }

    fn add(&mut self, path: PathBuf, place: &Place) {
        self.found.named_outright.extend(place.is_outright.then(|| path.clone()));
        self.found.paths.insert(path);
    }

    fn call(&mut self, call: &Call, place: &Place) {
        let (dir, evaluator) = (&self.tree.root().dir, self.evaluator);
        let text = |expr| evaluator.evaluate(expr, place.scope, &place.bindings).text().ok();
        let Some(path) = text(&call.arguments[0]).map(|path| clean(&dir.join(&*path))) else {
            self.found.open_ended |= call.name != "abspath";
            if call.name == "templatefile" {
                self.haystacks.extend([dir, &self.tree.nodes[place.node].module.dir].map(PathBuf::clone));
                let parts = if let Kind::Template(parts) = &call.arguments[0].kind { &parts[..] } else { &[] };
                let known = parts.iter().map_while(|part| match part {
                    Part::Literal(literal) => Some(literal.clone()),
                    Part::Interpolation(expr) => text(expr).map(|value| value.to_string()),
                    Part::If(..) | Part::For(..) => None,
                });
                let start: String = known.collect();
                self.haystacks.extend(start.rsplit_once('/').map(|(parent, _)| clean(&dir.join(parent))));
            }
            return;
        };
        match call.name.as_str() {
            "abspath" => {}
            "fileset" => {
                match call.arguments.get(1).and_then(text) {
                    Some(pattern) => self.list(&path, &pattern, place),
                    None => self.found.open_ended = true,
                }
                self.found.listed.insert(path);
            }
            name => {
                if name == "templatefile" {
                    self.template(&path, call.arguments.get(1), place);
                }
                self.add(path, place);
            }
        }
    }

    /// Once, though a call in `for_each` is met again for each instance that it makes.
    fn list(&mut self, dir: &Path, pattern: &str, place: &Place) {
        if self.globbed.insert((dir.into(), pattern.into(), place.is_outright)) {
            match glob(dir, pattern) {
                Some(names) => names.iter().for_each(|name| self.add(dir.join(name), place)),
                None => self.found.open_ended = true,
            }
        }
    }

    /// Those that the template's paths need, since another may be large and differ for each caller.
    fn arguments(&self, given: &Expr, template: &Expr, caller: &Place) -> Value {
        let value = |name: &str| match given.entry(name) {
            Some(written) => Some(self.evaluate(written, caller)),
            None => self.evaluate(given, caller).index(&name.into()).ok(),
        };
        Value::map(names_in_paths(template).into_iter().filter_map(|name| Some((name.to_owned(), value(name)?))))
    }

    fn template(&mut self, path: &Path, arguments: Option<&Expr>, caller: &Place) {
        let parsed = self.parsed.entry(path.into()).or_insert_with(|| {
            let (text, template) = read_template(path).filter(|(_, it)| !file_calls(it, &[]).is_empty())?;
            self.found.templates.insert(path.into(), text);
            Some(Rc::new(template))
        });
        let Some(template) = parsed.clone() else { return };
        let arguments = arguments.filter(|_| caller.templates < MAX_FOLLOWED_TEMPLATES);
        let arguments = arguments.map_or(Value::Unknown, |given| self.arguments(given, &template, caller));
        if !self.examined.insert((path.into(), arguments.clone())) {
            return;
        }
        // A template sees only its own arguments, whatever they are called.
        let hidden = ["var", "local", "path", "module", "terraform"].map(|name| (name.to_owned(), Value::Unknown));
        let bare =
            Place { scope: 0, bindings: hidden.into(), is_outright: true, templates: caller.templates + 1, ..*caller };
        let given = bare.with(arguments.entries().cloned().unwrap_or_default());
        for (call, within) in file_calls(&template, &[]) {
            self.repeat(call, &within, if self.is_known(call, &bare) { &bare } else { &given });
        }
    }
}

/// What `fileset` answers. None where we might answer differently, or it is too much.
pub fn glob(dir: &Path, pattern: &str) -> Option<Vec<String>> {
    if pattern.starts_with(['/', '.']) || pattern.contains("/.") || dir.to_string_lossy().contains("/~") {
        return None;
    }
    let matcher = globset::GlobBuilder::new(pattern).literal_separator(true).build().ok()?.compile_matcher();
    let depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
    let mut walk = ignore::WalkBuilder::new(dir);
    walk.standard_filters(false).follow_links(true).max_depth(depth);
    let walk = walk.filter_entry(|entry| entry.file_name() != HOME_NAME).build();
    let entries: Vec<_> = walk.flatten().take(MAX_SEARCHED_FILES).collect();
    let files = entries.iter().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let names =
        files.filter_map(|file| file.path().strip_prefix(dir).ok()?.to_str()).filter(|name| matcher.is_match(name));
    (entries.len() < MAX_SEARCHED_FILES).then(|| names.map(str::to_owned).collect())
}
