//! A directory of Terraform files, with its override files merged.

use std::{
    collections::{BTreeMap, HashMap, HashSet, btree_map::Entry},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use indexmap::IndexMap;

use super::Problem;
use crate::{
    hcl::{self, Attribute, Block, Expr, File, Origin, Syntax},
    tool::Flavor,
};

/// Part of a file, and the file.
pub struct In<'a, T> {
    pub file: &'a File,
    pub item: &'a T,
}

impl<T> Clone for In<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<'_, T> {}

impl<'a> In<'a, Attribute> {
    pub fn value(self) -> &'a Expr {
        &self.item.value
    }

    pub fn text(self) -> &'a str {
        self.file.slice(&self.item.value.span)
    }

    pub fn origin(self) -> Origin {
        self.file.origin(self.item.span.start)
    }
}

impl<'a> In<'a, Block> {
    pub fn origin(self) -> Origin {
        self.file.origin(self.item.span.start)
    }

    pub fn attribute(self, name: &str) -> Option<In<'a, Attribute>> {
        Some(In { file: self.file, item: self.item.body.attribute(name)? })
    }

    pub fn attributes(self) -> impl Iterator<Item = In<'a, Attribute>> {
        self.item.body.attributes.iter().map(move |item| In { file: self.file, item })
    }

    pub fn blocks(self) -> impl DoubleEndedIterator<Item = In<'a, Block>> {
        self.item.body.blocks.iter().map(move |item| In { file: self.file, item })
    }
}

/// A named block, and the blocks that override it.
#[derive(Clone, Copy)]
pub struct Declaration<'a> {
    /// The kind, the labels and any alias, joined by dots: `resource.aws_vpc.main`.
    pub key: &'a str,
    module: &'a Module,
    places: &'a Places,
}

/// File and block numbers.
#[derive(Debug)]
struct Places {
    base: (usize, usize),
    overrides: Vec<(usize, usize)>,
}

impl<'a> Declaration<'a> {
    pub fn base(self) -> In<'a, Block> {
        self.module.block_at(self.places.base)
    }

    pub fn parts(self) -> impl DoubleEndedIterator<Item = In<'a, Block>> {
        std::iter::once(&self.places.base).chain(&self.places.overrides).map(move |place| self.module.block_at(*place))
    }

    pub fn kind(self) -> &'a str {
        &self.base().item.kind
    }

    pub fn label(self, index: usize) -> &'a str {
        self.base().item.label(index)
    }

    /// As references and states spell it: `aws_vpc.main`, `data.aws_ami.base`.
    pub fn address(self) -> &'a str {
        self.key.strip_prefix("resource.").unwrap_or(self.key)
    }

    pub fn attribute(self, name: &str) -> Option<In<'a, Attribute>> {
        self.parts().rev().find_map(|part| part.attribute(name))
    }

    pub fn attributes(self) -> impl Iterator<Item = In<'a, Attribute>> {
        let all = self.parts().flat_map(In::attributes).map(|attribute| (&attribute.item.name, attribute));
        all.collect::<IndexMap<_, _>>().into_values()
    }

    /// Visits the arguments at every depth, overridden ones too.
    pub fn each_attribute(self, visit: &mut impl FnMut(&'a Attribute)) {
        self.parts().for_each(|part| part.item.body.each_attribute(visit));
    }

    pub fn is_repeated(self) -> bool {
        self.attribute("for_each").or(self.attribute("count")).is_some()
    }

    /// The blocks directly inside it, overridden ones too.
    pub fn blocks(self) -> impl DoubleEndedIterator<Item = In<'a, Block>> {
        self.parts().flat_map(In::blocks)
    }

    pub fn provisioners(self) -> impl Iterator<Item = In<'a, Block>> {
        self.blocks().filter(|inner| inner.item.kind == "provisioner")
    }

    /// OpenTofu's `enabled` can make it null.
    pub fn may_be_disabled(self) -> bool {
        self.blocks().any(|inner| inner.item.kind == "lifecycle" && inner.attribute("enabled").is_some())
    }

    pub fn is_remote_state(self) -> bool {
        self.key.starts_with("data.terraform_remote_state.")
    }
}

const NAMED_BLOCKS: [&str; 8] = ["resource", "data", "ephemeral", "action", "module", "variable", "output", "provider"];

#[derive(Debug, Default)]
pub struct Module {
    pub dir: PathBuf,
    /// Override files last.
    pub files: Vec<File>,
    pub problems: Vec<Problem>,
    declarations: IndexMap<String, Places>,
    /// File, block and attribute numbers.
    locals: HashMap<String, (usize, usize, usize)>,
}

fn is_override(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".json").unwrap_or(&name).rsplit_once('.').map_or("", |(stem, _)| stem);
    stem == "override" || stem.ends_with("_override")
}

/// The files of a directory that this binary loads, in its order.
pub fn configuration_files(dir: &Path, flavor: Flavor) -> io::Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if !entry.file_type()?.is_dir() {
            entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
        }
    }
    let names: HashSet<&str> = entries.iter().map(|(name, _)| name.as_str()).collect();
    let loaded = |name: &str| {
        let (stem, json) = name.strip_suffix(".json").map_or((name, ""), |stem| (stem, ".json"));
        match stem.rsplit_once('.') {
            _ if name.starts_with('.') => false,
            Some((stem, "tf")) => flavor == Flavor::Terraform || !names.contains(format!("{stem}.tofu{json}").as_str()),
            Some((_, "tofu")) => flavor == Flavor::Tofu,
            _ => false,
        }
    };
    let mut files: Vec<_> = entries.iter().filter(|(name, _)| loaded(name)).map(|(_, path)| path.clone()).collect();
    files.sort_by_cached_key(|path| (is_override(path), path.clone()));
    Ok(files)
}

/// A file that is not part of a module: variables, backend settings or the dependency lock.
pub fn read_values(path: &Path) -> Result<File, Problem> {
    let bytes = repeatable_bytes(path).map_err(|error| Problem::unreadable(path, error))?;
    // OpenTofu also goes by the content, since a pipe has no telling name.
    let is_json = bytes.trim_ascii_start().starts_with(b"{");
    let syntax = if is_json { Syntax::JsonValues } else { Syntax::by_name(path, Syntax::JsonValues) };
    let file = File::parse(path, &bytes, syntax);
    syntax_problem(&file).map_or(Ok(file), Err)
}

/// A pipe, as in `--var-file <(decrypt)`, gives its bytes once. Every member needs them, in every round.
fn repeatable_bytes(path: &Path) -> io::Result<Vec<u8>> {
    static PIPES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if fs::metadata(path)?.is_file() {
        return File::bytes(path);
    }
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(match pipes.entry(path.into()) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => new.insert(File::bytes(path)?).clone(),
    })
}

fn syntax_problem(file: &File) -> Option<Problem> {
    let (origin, message) = file.error.clone()?;
    Some(Problem::new(format!("invalid HCL: {message}")).at(origin).hint("correct that line and run again"))
}

fn key_of(block: &Block) -> String {
    let alias = block.body.attribute("alias").filter(|_| block.kind == "provider");
    let names = [&block.kind].into_iter().chain(&block.labels).map(String::as_str);
    names.chain(alias.and_then(|alias| alias.value.as_literal())).collect::<Vec<_>>().join(".")
}

impl Module {
    pub fn load(dir: &Path, flavor: Flavor) -> Self {
        let mut module = Self { dir: dir.into(), ..Self::default() };
        let json = if flavor == Flavor::Tofu { Syntax::TofuJsonModule } else { Syntax::JsonModule };
        match configuration_files(dir, flavor) {
            Ok(paths) => paths.iter().for_each(|path| match File::read(path, json) {
                Ok(file) => module.add(file),
                Err(error) => module.problems.push(Problem::unreadable(path, error)),
            }),
            Err(error) => module.problems.push(Problem::unreadable(dir, error)),
        }
        module.problems.extend(module.second_backend());
        module
    }

    /// The linker cuts these blocks, so the binary would never see that there are two.
    fn second_backend(&self) -> Option<Problem> {
        let mut blocks = self.backends().filter(|block| !is_override(&block.file.path));
        let (first, second) = (blocks.next()?, blocks.next()?);
        let name = first.file.path.file_name().unwrap_or_default().display();
        let problem = Problem::new(format!("a backend is already configured in {name}"));
        Some(problem.at(second.origin()).hint("keep one `backend` or `cloud` block"))
    }

    pub fn add(&mut self, file: File) {
        let number = self.files.len();
        let overrides = is_override(&file.path);
        self.problems.extend(syntax_problem(&file));
        for (index, block) in file.body.blocks.iter().enumerate() {
            if block.kind == "locals" {
                let locals = block.body.attributes.iter().enumerate();
                self.locals.extend(locals.map(|(position, local)| (local.name.clone(), (number, index, position))));
            }
            if !NAMED_BLOCKS.contains(&block.kind.as_str()) {
                continue;
            }
            let key = key_of(block);
            // The linker writes these names into references of its own.
            let wanted =
                if matches!(block.kind.as_str(), "resource" | "data" | "ephemeral" | "action") { 2 } else { 1 };
            if block.labels.len() != wanted
                || !key.split('.').all(hcl::is_name)
                || block.labels.iter().any(|label| label.contains('.'))
            {
                let problem = Problem::new(format!(
                    "this `{}` block needs {}",
                    block.kind,
                    if wanted == 2 { "a type and a name" } else { "one name" }
                ));
                let hint = "a name starts with a letter, and holds only letters, digits, `_` and `-`";
                self.problems.push(problem.at(file.origin(block.span.start)).hint(hint));
                continue;
            }
            let complaint = match (self.declarations.get_mut(&key), overrides) {
                (Some(places), true) => {
                    places.overrides.push((number, index));
                    continue;
                }
                (Some(_), false) => "is declared twice",
                (None, true) if block.kind != "provider" => "overrides nothing",
                (None, _) => {
                    self.declarations.insert(key, Places { base: (number, index), overrides: Vec::new() });
                    continue;
                }
            };
            let problem = Problem::new(format!("`{key}` {complaint}")).hint("rename or remove this block");
            self.problems.push(problem.at(file.origin(block.span.start)));
        }
        self.files.push(file);
    }

    fn block_at(&self, (file, block): (usize, usize)) -> In<'_, Block> {
        In { file: &self.files[file], item: &self.files[file].body.blocks[block] }
    }

    pub fn get(&self, key: &str) -> Option<Declaration<'_>> {
        self.declarations.get_key_value(key).map(|(key, places)| Declaration { key, module: self, places })
    }

    /// What a block declares or overrides.
    pub fn declaration_of(&self, block: &Block) -> Option<Declaration<'_>> {
        self.get(&key_of(block))
    }

    pub fn declarations(&self) -> impl Iterator<Item = Declaration<'_>> {
        self.declarations.iter().map(|(key, places)| Declaration { key, module: self, places })
    }

    pub fn declared<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = Declaration<'a>> {
        self.declarations().filter(move |declaration| declaration.kind() == kind)
    }

    pub fn local(&self, name: &str) -> Option<In<'_, Attribute>> {
        let (file, block, position) = *self.locals.get(name)?;
        let block = self.block_at((file, block));
        Some(In { file: block.file, item: &block.item.body.attributes[position] })
    }

    pub fn local_names(&self) -> impl Iterator<Item = &str> {
        self.locals.keys().map(String::as_str)
    }

    pub fn blocks(&self) -> impl Iterator<Item = In<'_, Block>> {
        self.files.iter().flat_map(|file| file.body.blocks.iter().map(move |item| In { file, item }))
    }

    /// The blocks inside `terraform` blocks.
    pub fn settings(&self) -> impl Iterator<Item = In<'_, Block>> {
        self.blocks().filter(|block| block.item.kind == "terraform").flat_map(In::blocks)
    }

    fn backends(&self) -> impl Iterator<Item = In<'_, Block>> {
        self.settings().filter(|block| matches!(block.item.kind.as_str(), "backend" | "cloud"))
    }

    pub fn backend(&self) -> Option<In<'_, Block>> {
        self.backends().last()
    }
}

/// Parses each directory once, however many members call it.
#[derive(Default)]
pub struct Modules(Mutex<HashMap<(PathBuf, Flavor), Slot>>);

type Slot = Arc<OnceLock<Arc<Module>>>;

impl Modules {
    pub fn load(&self, dir: &Path, flavor: Flavor) -> Arc<Module> {
        let slot =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry((dir.into(), flavor)).or_default().clone();
        slot.get_or_init(|| Arc::new(Module::load(dir, flavor))).clone()
    }
}
