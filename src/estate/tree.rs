//! A member's root module and everything it calls.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use serde::Deserialize;

use super::{Declaration, Module, Modules, Problem};
use crate::{
    hcl::Origin,
    paths::{clean, follow_links},
    tool::Flavor,
};

const MAX_CALLS: usize = 20_000;
const MAX_CALL_DEPTH: usize = 64;

/// A position in `Tree::nodes`. The root is 0, and a parent comes before its children.
pub type NodeId = usize;

/// One module call, however many instances it has.
#[derive(Debug)]
pub struct Node {
    pub module: Arc<Module>,
    /// The caller, and the name of the call.
    pub parent: Option<(NodeId, String)>,
    pub children: BTreeMap<String, NodeId>,
    /// The value of `path.module` when the member runs alone.
    pub path: String,
    /// Such as `module.a.module.b.`; empty for the root.
    pub prefix: String,
}

#[derive(Debug, Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    /// Some module comes from outside the checkout, so the binary must fetch it or find it current.
    pub downloads: bool,
    /// Calls whose module is not on disk.
    pub absent: Vec<Origin>,
    /// Calls whose source only the binary works out.
    pub computed: Vec<Origin>,
    pub problems: Vec<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Installed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Installed {
    key: String,
    dir: String,
}

fn is_local_source(source: &str) -> bool {
    ["./", "../", ".\\", "..\\"].iter().any(|prefix| source.starts_with(prefix))
}

impl Tree {
    pub fn load(dir: &Path, data_dir: &Path, flavor: Flavor, modules: &Modules) -> Self {
        let manifest = fs::read(dir.join(data_dir).join("modules/modules.json")).unwrap_or_default();
        let manifest: Manifest = serde_json::from_slice(&manifest).unwrap_or_default();
        let installed: BTreeMap<_, _> = manifest.modules.into_iter().map(|module| (module.key, module.dir)).collect();
        let mut tree = Self::of_root(modules.load(dir, flavor));
        let mut next = 0;
        while let Some(node) = tree.nodes.get(next) {
            let (module, caller_path, caller_prefix) = (node.module.clone(), node.path.clone(), node.prefix.clone());
            tree.problems.extend(module.problems.iter().cloned());
            for call in module.declared("module") {
                let (name, origin) = (call.label(0), call.base().origin());
                let prefix = format!("{caller_prefix}module.{name}.");
                let calls: Vec<&str> = prefix.split('.').skip(1).step_by(2).collect();
                if tree.nodes.len() >= MAX_CALLS || calls.len() > MAX_CALL_DEPTH {
                    let limits =
                        format!("more than {MAX_CALLS} module calls, or calls more than {MAX_CALL_DEPTH} deep");
                    tree.problems.push(Problem::new(limits).at(origin).hint("does a module call itself?"));
                    return tree;
                }
                let path = match call.attribute("source").and_then(|source| source.value().as_literal()) {
                    Some(source) if is_local_source(source) => Some(local_path(dir, &caller_path, source)),
                    Some(_) => {
                        tree.downloads = true;
                        installed.get(&calls.join(".")).filter(|path| dir.join(path).is_dir()).cloned()
                    }
                    None if call.attribute("source").is_some() => {
                        tree.computed.push(origin);
                        continue;
                    }
                    None => None,
                };
                let Some(path) = path else {
                    tree.absent.push(origin);
                    continue;
                };
                match dir.join(&path).canonicalize() {
                    Ok(found) => {
                        let id = tree.nodes.len();
                        tree.nodes[next].children.insert(name.to_owned(), id);
                        let (module, parent) = (modules.load(&found, flavor), Some((next, name.to_owned())));
                        tree.nodes.push(Node { module, parent, children: BTreeMap::new(), path, prefix });
                    }
                    Err(error) => {
                        let problem =
                            Problem::unreadable(Path::new(&path), error).hint("correct the module's `source`");
                        tree.problems.push(problem.at(origin));
                    }
                }
            }
            next += 1;
        }
        tree
    }

    pub fn of_root(module: Arc<Module>) -> Self {
        let root = Node { module, parent: None, children: BTreeMap::new(), path: ".".into(), prefix: String::new() };
        Self { nodes: vec![root], ..Self::default() }
    }

    pub fn root(&self) -> &Module {
        &self.nodes[0].module
    }

    /// The `module` block that calls a node, and the node it stands in.
    pub fn call(&self, node: NodeId) -> Option<(NodeId, Declaration<'_>)> {
        let (parent, name) = self.nodes[node].parent.as_ref()?;
        Some((*parent, self.nodes[*parent].module.get(&format!("module.{name}"))?))
    }

    pub fn declarations(&self) -> impl Iterator<Item = (NodeId, Declaration<'_>)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(id, node)| node.module.declarations().map(move |declaration| (id, declaration)))
    }

    /// The block behind an address without instance keys: a resource, a data source or a module call.
    pub fn find(&self, address: &str) -> Option<(NodeId, Declaration<'_>)> {
        let (mut node, mut rest) = (0, address);
        while let Some((name, inner)) = rest.strip_prefix("module.").and_then(|rest| rest.split_once('.')) {
            (node, rest) = (*self.nodes[node].children.get(name)?, inner);
        }
        let module = &self.nodes[node].module;
        Some((node, module.get(&format!("resource.{rest}")).or_else(|| module.get(rest))?))
    }
}

/// Where the binaries find a local module, as `path.module` spells it.
fn local_path(root: &Path, caller: &str, source: &str) -> String {
    let path = follow_links(root, &clean(&Path::new(caller).join(source.replace('\\', "/"))));
    if path.is_empty() { ".".into() } else { path.to_string_lossy().into_owned() }
}
