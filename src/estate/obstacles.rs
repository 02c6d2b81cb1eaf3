//! What the linker cannot compose exactly, so that the member must run alone.

use std::cell::LazyCell;

use super::{
    In, Member, NodeId, environment,
    files::{calls_file_functions, takes_path},
    variables,
};
use crate::{
    hcl::{Attribute, Block, Call, Expr, Origin, Reference, Site, Step},
    tool::Flavor,
};

const KNOWN_BLOCKS: [&str; 14] = [
    "terraform",
    "provider",
    "variable",
    "locals",
    "output",
    "module",
    "resource",
    "data",
    "ephemeral",
    "action",
    "moved",
    "removed",
    "import",
    "check",
];
const KNOWN_SETTINGS: [&str; 4] = ["backend", "cloud", "required_providers", "provider_meta"];

/// The binary itself reads these, so they cannot differ between composed members.
const PROCESS_WIDE: [&str; 2] = ["HOME", "TZ"];

pub fn is_encrypted(member: &Member) -> bool {
    environment::non_empty(member.env(), "TF_ENCRYPTION").is_some()
        || member.tree.root().settings().any(|block| matches!(block.item.kind.as_str(), "encryption" | "state_store"))
}

fn place(origin: &Origin, member: &Member) -> String {
    let path = pathdiff::diff_paths(&origin.path, &member.dir).unwrap_or_default();
    format!("{}:{}", path.display(), origin.line)
}

pub fn find(member: &Member) -> Option<String> {
    if let Some(binary) = &member.binary {
        return Some(format!("it belongs to another binary, {binary}"));
    }
    if is_encrypted(member) {
        return Some("its state is encrypted or in a provider's store".into());
    }
    if let Some(reason) = environment::obstacle(member.env()) {
        return Some(reason.into());
    }
    if let Some(name) = PROCESS_WIDE.iter().find(|name| member.own_env.contains_key(**name)) {
        return Some(format!("it sets {name}, which the binary itself reads"));
    }
    let is_plain = |name: &str| {
        !name.starts_with(char::is_numeric) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
    };
    if let Some(name) = member.own_env.keys().find(|name| !is_plain(name) && !name.starts_with("TF_VAR_")) {
        return Some(format!("a provider's launcher cannot set {name:?}"));
    }
    let mut files = member.tree.nodes.iter().flat_map(|node| &node.module.files);
    if member.variables.lossy || member.dir.to_str().is_none() || files.any(|file| file.lossy) {
        return Some("one of its files or paths is not UTF-8".into());
    }
    if let Some(read) =
        member.reads.iter().find(|read| read.instances.iter().any(|instance| instance.backend.is_null()))
    {
        return Some(format!("the backend of the read at {} is computed", place(&read.origin, member)));
    }
    // The binary matches the way to the directory as part of the pattern.
    let mut listed = member.files.listed.iter().chain(member.files.open_ended.then_some(&member.dir));
    if listed.any(|dir| dir.to_string_lossy().contains(['*', '?', '[', '{', '\\'])) {
        return Some("`fileset` would take its directory's name for a pattern".into());
    }
    let templates_may_read = LazyCell::new(|| may_hold_file_calls(member));
    member.tree.nodes.iter().enumerate().find_map(|(id, node)| {
        node.module.blocks().find_map(|block| {
            let what = in_block(member, id, block)
                .or_else(|| in_expressions(block, member.backend.flavor, || *templates_may_read).map(Into::into))?;
            Some(format!("{what} at {}", place(&block.origin(), member)))
        })
    })
}

fn in_block(member: &Member, node: NodeId, block: In<Block>) -> Option<String> {
    let kind = block.item.kind.as_str();
    let inner = || block.item.body.blocks.iter();
    let has_expression = |name| block.attribute(name).is_some_and(|given| given.value().as_literal().is_none());
    let what = match kind {
        _ if !KNOWN_BLOCKS.contains(&kind) => return Some(format!("an unfamiliar `{kind}` block")),
        "terraform" if inner().any(|setting| !KNOWN_SETTINGS.contains(&setting.kind.as_str())) => {
            "an unfamiliar setting"
        }
        "terraform" if member.backend.flavor == Flavor::Terraform && !has_constant_backend(block) => {
            "a computed backend"
        }
        // Terraform ignores it in a module.
        "removed" if node == 0 && member.backend.flavor == Flavor::Terraform && inner().any(is_provisioner) => {
            "a provisioner in a `removed` block"
        }
        "import" if node != 0 => "an import in a child module",
        "import" if block.attribute("to").is_none_or(|to| to.value().as_reference().is_none()) => "an unusual import",
        _ if block.attribute("depends_on").is_some_and(|all| kind != "locals" && !all.text().starts_with('[')) => {
            "a `depends_on` that is not a list"
        }
        _ if inner().any(|inner| needs_own_process(member, inner)) => "a provisioner that needs its own environment",
        "module" if has_expression("source") || has_expression("version") => "a computed module source",
        "output" if node == 0 && block.attribute("ephemeral").is_some_and(variables::is_true) => "an ephemeral output",
        "check" if inner().any(|data| data.label(0) == "terraform_remote_state") => "a read inside a check",
        _ => return None,
    };
    Some(what.into())
}

fn is_provisioner(block: &Block) -> bool {
    block.kind == "provisioner"
}

/// The binary itself looks for a provisioner's interpreter and for the SSH agent.
fn needs_own_process(member: &Member, block: &Block) -> bool {
    is_provisioner(block)
        && match block.label(0) {
            "local-exec" => member.own_env.contains_key("PATH") && block.body.attribute("interpreter").is_some(),
            _ => member.own_env.contains_key("SSH_AUTH_SOCK"),
        }
}

fn has_constant_backend(block: In<Block>) -> bool {
    let mut settings = block.item.body.blocks_of("backend").flat_map(|backend| &backend.body.attributes);
    settings.all(|setting| setting.value.is_constant())
}

/// The text that `templatestring` is given cannot be rewritten, wherever it comes from.
fn may_hold_file_calls(member: &Member) -> bool {
    let mut sources = member.tree.nodes.iter().flat_map(|node| &node.module.files);
    let may_call = |line: &str| {
        let mut sequences = ["$${", "%%{"].into_iter().filter_map(|opener| line.split_once(opener));
        sequences.any(|(_, rest)| rest.contains("file") || rest.contains("abspath"))
    };
    member.files.paths.iter().any(|path| calls_file_functions(path))
        || sources.any(|file| file.text.lines().any(may_call))
}

fn in_expressions(block: In<Block>, flavor: Flavor, templates_may_read: impl Fn() -> bool) -> Option<&'static str> {
    let mut found = None;
    // Terraform gives a template string no file functions.
    let is_fetched = |call: &Call| {
        let source = call.arguments.first().and_then(Expr::as_reference);
        flavor == Flavor::Tofu && source.is_some_and(|source| source.root == "data")
    };
    block.item.body.each_attribute(&mut |attribute| {
        attribute.value.each_site(&mut |site| match site {
            Site::Call(call) if takes_path(call) && call.expands && call.arguments.len() == 1 => {
                found = Some("a file function with expanded arguments");
            }
            Site::Call(call) if call.name == "templatestring" && (templates_may_read() || is_fetched(call)) => {
                found = Some("a template string that may read files");
            }
            Site::Reference(name)
                if name.root == "data"
                    && name.name(0) == Some("terraform_remote_state")
                    && may_use_own_arguments(block, attribute, name) =>
            {
                found = Some("a use of a read's own arguments");
            }
            _ => {}
        });
    });
    found
}

/// In a composed root, a read's `backend`, `workspace` and `config` name a stand-in.
fn may_use_own_arguments(block: In<Block>, attribute: &Attribute, read: Reference) -> bool {
    let names_one = |steps: &[Step]| {
        let mut steps = steps.iter().filter_map(Step::name).take_while(|step| *step != "outputs");
        steps.any(|step| matches!(step, "backend" | "workspace" | "config"))
    };
    if (2..4).any(|step| read.name(step) == Some("outputs")) || attribute.name == "depends_on" {
        return false;
    }
    let is_exported = block.item.kind == "output" && attribute.value.as_reference().is_some();
    let mut is_used = is_exported || names_one(read.steps.get(2..).unwrap_or_default());
    attribute.value.each_site(&mut |site| is_used |= matches!(site, Site::Bound(item) if names_one(item.steps)));
    if attribute.name == "for_each" {
        block.item.body.each_attribute(&mut |user| {
            user.value.each_site(&mut |site| {
                is_used |=
                    matches!(site, Site::Reference(item) if item.name(0) == Some("value") && names_one(item.steps));
            });
        });
    }
    is_used
}
