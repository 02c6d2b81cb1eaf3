//! Points `terraform_remote_state` blocks at stored outputs, or feeds them from an upstream's module.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Role,
    expression::{Rewriter, Tilde, linked_read_local},
};
use crate::{
    backend::locating_settings,
    estate::{Declaration, Estate, MemberId, Read, ReadInstance},
    hcl::{Edits, Generated, Site, literal, parenthesised, quote},
    plan::address::module_name,
};

pub const LINKS_VARIABLE: &str = "tfcompose_links";

/// The state that stands in for a member. A linked one has no outputs, so that `defaults` still apply.
pub fn stand_in(upstream: MemberId, role: &Role) -> String {
    let kind = if role.links.contains_key(&upstream) { "linked" } else { "stored" };
    format!("outputs/{}-{kind}.tfstate", module_name(upstream))
}

/// The member that each instance is served from. None for one that the binary reads itself.
pub fn sources<'a>(estate: &'a Estate, read: &'a Read) -> impl Iterator<Item = (&'a ReadInstance, Option<MemberId>)> {
    let resolved = read.is_resolved();
    read.instances.iter().map(move |instance| (instance, estate.served_from(instance).filter(|_| resolved)))
}

pub fn is_linked(estate: &Estate, read: &Read, role: &Role) -> bool {
    sources(estate, read).any(|(_, upstream)| upstream.is_some_and(|upstream| role.links.contains_key(&upstream)))
}

/// Writes the block anew, with its overrides merged in.
pub fn regenerate(
    estate: &Estate,
    read: &Read,
    block: Declaration,
    role: &Role,
    rewriter: &Rewriter,
    out: &mut Generated,
) {
    let given = |name, absent: &str| {
        block
            .attribute(name)
            .map_or(absent.into(), |given| parenthesised(&rewriter.text(&given.file.text, given.value())))
    };
    let (backend, workspace, config) = (given("backend", "null"), given("workspace", "null"), given("config", "{}"));
    let origin = Some(&read.origin);
    out.line(format!("data \"terraform_remote_state\" {} {{", quote(&read.name)), origin);
    for kept in block.attributes().filter(|kept| !matches!(kept.item.name.as_str(), "backend" | "workspace" | "config"))
    {
        let value = if kept.item.name == "depends_on" {
            kept.text().into()
        } else {
            rewriter.text(&kept.file.text, kept.value())
        };
        out.line(format!("{} = {value}", kept.item.name), Some(&kept.origin()));
    }
    for inner in block.base().blocks() {
        let mut edits = Edits::default();
        inner.item.body.each_attribute(&mut |attribute| {
            rewriter.edit(&inner.file.text, &attribute.value, &mut edits);
            attribute.value.each_site(&mut |site| match site {
                Site::Reference(own) if own.root == "self" && is_linked(estate, read, role) => {
                    edits.replace(own.root_span(), with_linked_outputs("self"));
                }
                _ => {}
            });
        });
        out.line(edits.apply(&inner.file.text, &inner.item.span), Some(&inner.origin()));
    }

    let outside = outside_config(read, &backend, &config, rewriter);
    let served = sources(estate, read).filter(|(_, upstream)| upstream.is_some()).count();
    // No origin goes with it: an error there means that we misjudged the address, and the member then runs alone.
    let (path, table) = stand_in_path(estate, read, block, role, [&backend, &workspace, &config]);
    if served == 0 {
        out.line(format!("backend = {backend}\nconfig = {outside}"), origin);
        match read.is_resolved() && !read.instances.is_empty() {
            true => out.line(format!("workspace = [{workspace}, {path}][0]"), None),
            false => out.line(format!("workspace = {workspace}"), origin),
        }
    } else {
        if served == read.instances.len() {
            out.line(format!("backend = \"local\"\nconfig = {{ path = {path} }}"), None);
        } else {
            let pick = |ours: &str, theirs: &str| format!("[{ours}, {theirs}][{path} == null ? 1 : 0]");
            out.line(
                format!("backend = {}\nworkspace = {}", pick("\"local\"", &backend), pick("null", &workspace)),
                None,
            );
            out.line(format!("config = {}", pick(&format!("{{ path = {path} }}"), &outside)), None);
        }
    }
    out.line("}", origin);
    out.line(table, None);
    if is_linked(estate, read, role) {
        out.line(format!("locals {{\n{} = {}\n}}", linked_read_local(&read.name), with_links(block)), origin);
    }
}

/// An expression for the stand-in of the instance at hand, or null. It looks up the address that
/// the binary computes among those that we did, and fails if it is not there. With it comes the
/// local that holds those, so that they are not worked out for each instance.
fn stand_in_path(
    estate: &Estate,
    read: &Read,
    block: Declaration,
    role: &Role,
    arguments: [&str; 3],
) -> (String, String) {
    let path = |upstream: Option<MemberId>| upstream.map_or("null".into(), |id| quote(&stand_in(id, role)));
    let is_constant = |name| block.attribute(name).is_none_or(|given| given.value().is_constant());
    if ["backend", "workspace", "config"].into_iter().all(is_constant) {
        return (path(sources(estate, read).find_map(|(_, upstream)| upstream)), String::new());
    }
    let kinds = read.instances.iter().filter_map(|instance| instance.backend.as_str());
    let settings: BTreeSet<&str> = kinds.flat_map(locating_settings).copied().collect();
    let entries: BTreeSet<String> = sources(estate, read)
        .map(|(instance, upstream)| {
            let values: Value =
                settings.iter().map(|name| instance.config.get(*name).cloned().unwrap_or_default()).collect();
            format!(
                "(jsonencode({})) = {}",
                literal(&json!([instance.backend, instance.workspace, values])),
                path(upstream)
            )
        })
        .collect();
    let [backend, workspace, config] = arguments;
    let values = format!("[for tfcompose_name in {} : try({config}[tfcompose_name], null)]", literal(&json!(settings)));
    let table = format!("tfcompose_places_{}", read.name);
    (
        format!("local.{table}[nonsensitive(sensitive(jsonencode([{backend}, {workspace}, {values}])))]"),
        format!("locals {{\n{table} = {{{}}}\n}}", Vec::from_iter(entries).join(", ")),
    )
}

/// The configuration for a read that the binary makes itself, from the composed root's directory.
fn outside_config(read: &Read, backend: &str, config: &str, rewriter: &Rewriter) -> String {
    if !read.instances.iter().any(|instance| instance.backend == "local") {
        return config.into();
    }
    let resolved = |name, default| {
        rewriter.way.resolve(&format!("try(coalesce({config}[\"{name}\"]), \"{default}\")"), Tilde::Plain)
    };
    let (path, workspaces) = (resolved("path", "terraform.tfstate"), resolved("workspace_dir", "terraform.tfstate.d"));
    format!("[{{ path = {path}, workspace_dir = {workspaces} }}, {config}][{backend} == \"local\" ? 0 : 1]")
}

/// The data source's value with the linked outputs in it.
fn with_links(block: Declaration) -> String {
    let data = format!("data.terraform_remote_state.{}", block.label(1));
    match (block.attribute("for_each"), block.attribute("count")) {
        (Some(_), _) => format!("{{ for key, read in {data} : key => {} }}", with_linked_outputs("read")),
        (_, Some(_)) => format!("[for read in {data} : {}]", with_linked_outputs("read")),
        _ if block.may_be_disabled() => format!("{data} == null ? null : {}", with_linked_outputs(&data)),
        _ => with_linked_outputs(&data),
    }
}

/// `lookup` and `try` would make all of the read unknown as soon as one output is.
fn with_linked_outputs(read: &str) -> String {
    let path = format!("try({read}.config.path, \"\")");
    let linked = format!("merge({{ ({path}) = {{}} }}, var.{LINKS_VARIABLE})[{path}]");
    format!("merge({read}, {{ outputs = merge({read}.outputs, {linked}) }})")
}
