//! Emits the rewritten copy of a member's module tree.

use std::collections::BTreeSet;

use anyhow::anyhow;
use serde_json::Value;

use super::{
    ADDRESS_VARIABLE, Role,
    expression::{ModuleScope, Rewriter, Tilde, Way, template_copy},
    imports,
    provider_blocks::MemberProviders,
    remote_state::{self, LINKS_VARIABLE},
};
use crate::{
    estate::{Declaration, Estate, In, Member, MemberId, NodeId, Symbol, is_lookup},
    hcl::{self, Block, Body, Edits, Expr, File, Generated, Kind, literal, parenthesised, quote},
};

pub const ORDER_VARIABLE: &str = "tfcompose_after";

pub struct Linker<'a> {
    pub estate: &'a Estate,
    pub id: MemberId,
    pub role: &'a Role,
    pub providers: &'a MemberProviders,
    /// The member's module name in the composed root, and so its directory.
    pub module: &'a str,
    pub way: &'a Way,
    /// What a new resource would keep for good, so that no later round could mend a stale lookup in it.
    pub kept: &'a BTreeSet<Symbol>,
}

/// Files by their path in the composed root.
pub type Emitted = Vec<(String, Generated)>;

impl Linker<'_> {
    fn member(&self) -> &Member {
        &self.estate[self.id]
    }

    fn rewriter<'r>(&'r self, scope: Option<ModuleScope<'r>>) -> Rewriter<'r> {
        let lists_estate = self.member().files.listed.iter().any(|dir| self.estate.dir.starts_with(dir));
        Rewriter { member: self.member(), module: self.module, way: self.way, lists_estate, scope }
    }

    fn dir(&self, node: NodeId) -> String {
        if node == 0 { self.module.into() } else { format!("{}-{node}", self.module) }
    }

    /// The variables that carry links down the tree.
    fn link_variables(&self) -> impl Iterator<Item = &'static str> {
        let wanted = [(ORDER_VARIABLE, !self.role.waits_for.is_empty()), (LINKS_VARIABLE, !self.role.links.is_empty())];
        wanted.into_iter().filter_map(|(name, wanted)| wanted.then_some(name))
    }

    /// `root` receives the blocks that must stand in the composed root itself.
    pub fn emit(&self, root: &mut Generated) -> anyhow::Result<Emitted> {
        let mut files = Vec::new();
        for node in 0..self.member().tree.nodes.len() {
            self.emit_module(node, root, &mut files)?;
        }
        let rewriter = self.rewriter(None);
        for (index, text) in self.member().files.templates.values().enumerate() {
            let mut edits = Edits::default();
            rewriter.edit(text, &hcl::parse_template(text)?, &mut edits);
            let mut copy = Generated::default();
            copy.push(&edits.apply(text, &(0..text.len())), None);
            files.push((template_copy(self.module, index), copy));
        }
        Ok(files)
    }

    fn emit_module(&self, node: NodeId, root: &mut Generated, files: &mut Emitted) -> anyhow::Result<()> {
        let member = self.member();
        let (module, path) = (&member.tree.nodes[node].module, &member.tree.nodes[node].path);
        let reads = || member.reads.iter().filter(|read| read.node == node);
        let linked = reads().filter(|read| remote_state::is_linked(self.estate, read, self.role));
        let linked_reads: &BTreeSet<_> = &linked.map(|read| read.name.as_str()).collect();
        let rewriter = self.rewriter(Some(ModuleScope { path, linked_reads }));

        let mut added = Generated::default();
        added.line(self.providers.required(node), None);
        self.link_variables().for_each(|name| added.line(format!("variable \"{name}\" {{}}"), None));
        for (read, block) in reads().filter_map(|read| Some((read, read.block(&member.tree)?))) {
            remote_state::regenerate(self.estate, read, block, self.role, &rewriter, &mut added);
        }
        for (number, block) in module.blocks().filter(|block| block.item.kind == "import").enumerate() {
            imports::lift(block, number, &rewriter, &mut added, root);
        }
        files.push((format!("{}/tfcompose_generated.tf", self.dir(node)), added));

        for file in &module.files {
            let mut edits = Edits::default();
            for item in &file.body.blocks {
                self.edit_block(node, In { file, item }, &rewriter, &mut edits);
            }
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            let edited = edits.apply_to(file).map_err(|error| anyhow!("{name} could not be rewritten: {error}"))?;
            files.push((format!("{}/{name}", self.dir(node)), edited));
        }
        Ok(())
    }

    fn edit_block(&self, node: NodeId, block: In<Block>, rewriter: &Rewriter, edits: &mut Edits) {
        let In { file, item } = block;
        let declaration = self.member().tree.nodes[node].module.declaration_of(item);
        let base = declaration.filter(|declaration| std::ptr::eq(declaration.base().item, item));
        match item.kind.as_str() {
            "import" => return edits.cut(&item.span),
            "data" if item.label(0) == "terraform_remote_state" => return edits.cut(&item.span),
            "provider" if node == 0 && declaration.is_some_and(|own| self.providers.is_moved(own)) => {
                return edits.cut(&item.span);
            }
            "terraform" => {
                let replaced =
                    |inner: &&Block| matches!(inner.kind.as_str(), "backend" | "cloud" | "required_providers");
                return item.body.blocks.iter().filter(replaced).for_each(|inner| edits.cut(&inner.span));
            }
            "module" => self.edit_call(node, item, base.is_some(), edits),
            "resource" | "ephemeral" if base.is_some() && !self.role.waits_for.is_empty() => {
                wait_for_upstreams(item, edits)
            }
            "data" if base.is_some_and(|own| self.is_late_lookup(node, own)) => {
                wait_for_upstreams(item, edits);
                // An argument that is unknown at plan is what moves a read to the apply.
                if let Some(leaf) = first_leaf(&item.body) {
                    let value = parenthesised(&rewriter.text(&file.text, leaf));
                    edits.replace(leaf.span.clone(), format!("(timestamp() == \"\" ? null : {value})"));
                }
            }
            _ => {}
        }
        for provisioner in item.body.blocks_of("provisioner") {
            self.edit_provisioner(file, provisioner, rewriter, edits);
        }
        let is_meta = |name: &str| item.kind != "locals" && name == "depends_on";
        let own = item.body.attributes.iter().filter(|attribute| !is_meta(&attribute.name));
        own.for_each(|attribute| rewriter.edit(&file.text, &attribute.value, edits));
        for inner in &item.body.blocks {
            inner.body.each_attribute(&mut |attribute| {
                if !(inner.kind == "lifecycle" && attribute.name == "ignore_changes") {
                    rewriter.edit(&file.text, &attribute.value, edits);
                }
            });
        }
    }

    fn edit_call(&self, node: NodeId, call: &Block, is_base: bool, edits: &mut Edits) {
        let Some(child) = self.member().tree.nodes[node].children.get(call.label(0)) else { return };
        if let Some(source) = call.body.attribute("source") {
            edits.replace(source.value.span.clone(), quote(&format!("../{}", self.dir(*child))));
        }
        if let Some(version) = call.body.attribute("version") {
            edits.cut(&version.span);
        }
        for name in self.link_variables().filter(|_| is_base) {
            edits.add_argument(call, name, &format!("var.{name}"));
        }
    }

    fn is_late_lookup(&self, node: NodeId, block: Declaration) -> bool {
        let is_fed = || self.estate.flow(self.id).reaching(node, block).next().is_some();
        self.role.late_lookups && is_lookup(block) && (is_fed() || self.kept.contains(&(node, block.key.to_owned())))
    }

    /// Provisioners run inside the binary, so they have the composed root's directory and environment.
    fn edit_provisioner(&self, file: &File, provisioner: &Block, rewriter: &Rewriter, edits: &mut Edits) {
        let mut wrap = |name: &str, wrapped: &dyn Fn(&str) -> String, absent: Option<String>| match (
            provisioner.body.attribute(name),
            absent,
        ) {
            (Some(given), _) => {
                let value = parenthesised(&rewriter.text(&file.text, &given.value));
                edits.replace(given.value.span.clone(), wrapped(&value));
            }
            (None, Some(value)) => edits.add_argument(provisioner, name, &value),
            (None, None) => {}
        };
        let way = self.way;
        let optional = |path: &str, tilde| format!("({path} == null ? null : {})", way.resolve(path, tilde));
        match provisioner.label(0) {
            "local-exec" => {
                let mut env = self.member().child_env();
                env.insert(
                    ADDRESS_VARIABLE.into(),
                    self.member().env().get(ADDRESS_VARIABLE).cloned().unwrap_or_default(),
                );
                let env = format!("{{ PWD = abspath({}) }}, {}", way.literal(), literal(&Value::from_iter(env)));
                wrap(
                    "working_dir",
                    &|dir| way.resolve(&format!("coalesce({dir}, \".\")"), Tilde::Plain),
                    Some(way.literal()),
                );
                wrap("environment", &|own| format!("merge({env}, {own})"), Some(format!("merge({env})")));
            }
            "file" => wrap("source", &|path| optional(path, Tilde::Home), None),
            "remote-exec" => {
                wrap("script", &|path| optional(path, Tilde::Plain), None);
                let each = way.resolve("tfcompose_path", Tilde::Plain);
                wrap(
                    "scripts",
                    &|all| format!("({all} == null ? null : [for tfcompose_path in {all} : {each}])"),
                    None,
                );
            }
            _ => {}
        }
    }
}

fn wait_for_upstreams(block: &Block, edits: &mut Edits) {
    match block.body.attribute("depends_on") {
        Some(own) => edits.insert(own.value.span.start + 1, format!("var.{ORDER_VARIABLE}, ")),
        None => edits.add_argument(block, "depends_on", &format!("[var.{ORDER_VARIABLE}]")),
    }
}

/// An expression that is surely a value: in JSON syntax, an object or a list may be a nested block.
fn first_leaf(body: &Body) -> Option<&Expr> {
    const META: [&str; 7] = ["count", "for_each", "depends_on", "provider", "lifecycle", "dynamic", "//"];
    fn leaf(expr: &Expr) -> Option<&Expr> {
        match &expr.kind {
            Kind::Tuple(items) => items.iter().find_map(leaf),
            Kind::Object(entries) => {
                let is_meta = |key: &Expr| key.as_literal().is_some_and(|key| META.contains(&key));
                entries.iter().filter(|(key, _)| !is_meta(key)).find_map(|(_, value)| leaf(value))
            }
            Kind::Null => None,
            _ => Some(expr),
        }
    }
    let mut own = body.attributes.iter().filter(|attribute| !META.contains(&attribute.name.as_str()));
    let mut inner = body.blocks.iter().filter(|block| !META.contains(&block.kind.as_str()));
    own.find_map(|attribute| leaf(&attribute.value)).or_else(|| inner.find_map(|block| first_leaf(&block.body)))
}
