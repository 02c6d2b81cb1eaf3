//! The files that a member's configuration reads through functions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::{
    NodeId, Tree,
    eval::{Bindings, Evaluator, ScopeId, Value},
};
use crate::{
    hcl::{self, Call, Expr, Kind, Part, Site},
    paths::{HOME_NAME, clean},
};

const MAX_TEMPLATE_BYTES: u64 = 4 << 20;
const MAX_SEARCHED_FILES: usize = 5_000;

/// Whether a function resolves its first argument against the working directory.
pub fn takes_path(call: &Call) -> bool {
    const FUNCTIONS: [&str; 12] = [
        "file",
        "fileexists",
        "fileset",
        "filebase64",
        "filebase64sha256",
        "filebase64sha512",
        "filemd5",
        "filesha1",
        "filesha256",
        "filesha512",
        "templatefile",
        "abspath",
    ];
    FUNCTIONS.contains(&call.name.as_str()) && !call.arguments.is_empty()
}

#[derive(Debug, Default)]
pub struct FileUse {
    /// Absolute, whether or not they exist.
    pub paths: BTreeSet<PathBuf>,
    /// The directories in which `fileset` looks.
    pub listed: BTreeSet<PathBuf>,
    /// Some path is not known before a plan.
    pub open_ended: bool,
    /// The text of each template that itself calls a file function, by its clean absolute path.
    pub templates: BTreeMap<PathBuf, String>,
}

fn file_calls<'a>(expr: &'a Expr, calls: &mut Vec<&'a Call>) {
    expr.each_site(&mut |site| match site {
        Site::Call(call) if takes_path(call) => calls.push(call),
        _ => {}
    });
}

fn read_template(path: &Path) -> Option<(String, Expr)> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_TEMPLATE_BYTES)?;
    let text = fs::read_to_string(path).ok()?;
    hcl::parse_template(&text).ok().map(|template| (text, template))
}

pub fn calls_file_functions(path: &Path) -> bool {
    read_template(path).is_some_and(|(_, template)| {
        let mut calls = Vec::new();
        file_calls(&template, &mut calls);
        !calls.is_empty()
    })
}

fn is_the_binarys(path: &Path) -> bool {
    let name = path.to_string_lossy();
    [".tf", ".tofu", ".tf.json", ".tfstate", ".backup"].iter().any(|ending| name.ends_with(ending))
}

struct Search<'a> {
    evaluator: &'a Evaluator<'a>,
    tree: &'a Tree,
    found: FileUse,
    /// Where a template whose path is unknown might be.
    haystacks: BTreeSet<PathBuf>,
    examined: BTreeSet<PathBuf>,
    globbed: BTreeSet<(PathBuf, String)>,
}

impl FileUse {
    pub fn find(tree: &Tree, evaluator: &Evaluator) -> Self {
        let mut search = Search {
            evaluator,
            tree,
            found: Self::default(),
            haystacks: BTreeSet::new(),
            examined: BTreeSet::new(),
            globbed: BTreeSet::new(),
        };
        for (id, node) in tree.nodes.iter().enumerate() {
            for block in node.module.blocks() {
                let mut calls = Vec::new();
                block.item.body.each_attribute(&mut |attribute| file_calls(&attribute.value, &mut calls));
                if calls.is_empty() {
                    continue;
                }
                let declaration = node.module.declaration_of(block.item);
                for scope in evaluator.scopes_of(id) {
                    let instances = declaration.map(|declaration| evaluator.instances(declaration, scope));
                    let bindings = instances.map(|all| all.into_iter().map(|instance| instance.bindings).collect());
                    for bindings in &bindings.unwrap_or_else(|| vec![Vec::new()]) {
                        calls.iter().for_each(|call| search.call(call, id, scope, bindings));
                    }
                }
            }
        }
        if !search.haystacks.is_empty() {
            search.named_outside();
        }
        let mut searched = BTreeSet::new();
        while let Some(dir) = search.haystacks.pop_first() {
            if searched.insert(dir.clone()) {
                let files =
                    ignore::WalkBuilder::new(dir).standard_filters(false).hidden(true).follow_links(true).build();
                let files = files.flatten().take(MAX_SEARCHED_FILES).filter(|file| !is_the_binarys(file.path()));
                files.for_each(|file| search.template(file.path(), 0));
            }
        }
        search.found
    }
}

impl Search<'_> {
    fn call(&mut self, call: &Call, node: NodeId, scope: ScopeId, bindings: &Bindings) {
        let dir = &self.tree.root().dir;
        let text = |expr| self.evaluator.evaluate(expr, scope, bindings).text().ok();
        let Some(path) = text(&call.arguments[0]).map(|path| clean(&dir.join(&*path))) else {
            self.found.open_ended |= call.name != "abspath";
            if call.name == "templatefile" {
                self.haystacks.extend([dir, &self.tree.nodes[node].module.dir].map(PathBuf::clone));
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
                    Some(pattern) => self.list(&path, &pattern),
                    None => self.found.open_ended = true,
                }
                self.found.listed.insert(path);
            }
            name => {
                if name == "templatefile" {
                    self.template(&path, node);
                }
                self.found.paths.insert(path);
            }
        }
    }

    /// A template outside the haystacks can be found only if some string names it.
    fn named_outside(&mut self) {
        let tree = self.tree;
        for (id, node) in tree.nodes.iter().enumerate() {
            let strings = node.module.files.iter().flat_map(|file| file.text.split('"'));
            for string in strings.filter(|string| string.contains("../")) {
                let path = string.replace("${path.module}", &node.path).replace("${path.root}", ".");
                self.template(&clean(&tree.root().dir.join(path)), id);
            }
        }
    }

    /// Once, though a call in `for_each` is met again for each instance that it makes.
    fn list(&mut self, dir: &Path, pattern: &str) {
        if self.globbed.insert((dir.into(), pattern.into())) {
            match glob(dir, pattern) {
                Some(names) => self.found.paths.extend(names.iter().map(|name| dir.join(name))),
                None => self.found.open_ended = true,
            }
        }
    }

    fn template(&mut self, path: &Path, node: NodeId) {
        if !self.examined.insert(path.into()) {
            return;
        }
        let Some((text, template)) = read_template(path) else { return };
        let mut calls = Vec::new();
        file_calls(&template, &mut calls);
        // A template sees only its own arguments, whatever they are called.
        let hidden =
            ["var", "local", "path", "module", "terraform"].map(|name| (name.to_owned(), Value::Unknown)).into();
        calls.iter().for_each(|call| self.call(call, node, 0, &hidden));
        if !calls.is_empty() {
            self.found.templates.insert(path.into(), text);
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
