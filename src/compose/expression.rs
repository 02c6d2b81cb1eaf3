//! Rewrites an expression so that inside a module it means what it meant in its own root.

use std::{collections::BTreeSet, path::Path};

use crate::{
    estate::{Member, takes_path},
    hcl::{Edits, Expr, Reference, Site, parenthesised, quote},
    paths::HOME_NAME,
};

/// The way from the composed root to a member's directory. Relative, so that a saved plan can travel.
#[derive(Clone, Debug)]
pub struct Way(pub String);

/// What a `~` at the start of a path stands for.
#[derive(Clone, Copy)]
pub enum Tilde {
    Home,
    Plain,
}

impl Way {
    pub fn new(from: &Path, to: &Path) -> Self {
        Self(crate::estate::relative(from, to).to_string_lossy().into_owned())
    }

    pub fn literal(&self) -> String {
        quote(&self.0)
    }

    /// What goes before and after a path to resolve it there. One call, so that the path is
    /// evaluated once and keeps its marks.
    fn brackets(&self, tilde: Tilde) -> (&'static str, String) {
        let replacement = quote(&format!("{}/${{1}}", self.0.replace('$', "$$")));
        let absolute = match tilde {
            Tilde::Home => "/~",
            Tilde::Plain => "/",
        };
        ("replace(", format!(", \"/^([^{absolute}]|$)/\", {replacement})"))
    }

    pub fn resolve(&self, path: &str, tilde: Tilde) -> String {
        let (before, after) = self.brackets(tilde);
        format!("{before}{}{after}", parenthesised(path))
    }
}

/// Where the rewritten copy of a member's template number `index` goes.
pub fn template_copy(module: &str, index: usize) -> String {
    format!("{module}/templates/{index}")
}

pub fn linked_read_local(name: &str) -> String {
    format!("tfcompose_read_{name}")
}

#[derive(Clone, Copy)]
pub struct Rewriter<'a> {
    pub member: &'a Member,
    /// The member's module name in the composed root.
    pub module: &'a str,
    pub way: &'a Way,
    /// Some `fileset` looks where our own files are.
    pub lists_estate: bool,
    /// None inside a template, which has no `path`, `terraform` or `data`.
    pub scope: Option<ModuleScope<'a>>,
}

#[derive(Clone, Copy)]
pub struct ModuleScope<'a> {
    /// The value of `path.module`.
    pub path: &'a str,
    /// The remote-state blocks that are fed by a link.
    pub linked_reads: &'a BTreeSet<&'a str>,
}

impl Rewriter<'_> {
    pub fn text(&self, source: &str, expr: &Expr) -> String {
        let mut edits = Edits::default();
        self.edit(source, expr, &mut edits);
        edits.apply(source, &expr.span)
    }

    pub fn edit(&self, source: &str, expr: &Expr, edits: &mut Edits) {
        expr.each_site(&mut |site| match site {
            Site::Reference(reference) => {
                if let Some((last_step, replacement)) = self.replacement(reference) {
                    edits.replace(reference.span_through(last_step), replacement);
                }
            }
            Site::Call(call) if takes_path(call) => {
                let path = &call.arguments[0].span;
                let tilde =
                    if matches!(call.name.as_str(), "abspath" | "fileset") { Tilde::Plain } else { Tilde::Home };
                let (before, after) = self.way.brackets(tilde);
                let (open, close) =
                    if call.name == "templatefile" { self.template_redirection() } else { Default::default() };
                let line_end = if source[path.clone()].contains("<<") { "\n" } else { "" };
                if call.name == "fileset" && self.lists_estate {
                    edits.insert(call.span.start, "toset(compact([for tfcompose_path in ");
                    let is_ours = format!("strcontains(tfcompose_path, \"{HOME_NAME}/\")");
                    edits.insert(call.span.end, format!(" : {is_ours} ? \"\" : tfcompose_path]))"));
                }
                edits.insert(path.start, format!("{open}{before}"));
                edits.insert(path.end, format!("{line_end}{after}{close}"));
            }
            _ => {}
        });
    }

    /// The last step of a reference that is replaced, and the text for it.
    fn replacement(&self, reference: Reference) -> Option<(usize, String)> {
        let scope = self.scope?;
        let name = reference.name(0)?;
        // The reference stays, since a condition must hold one.
        let instead = |value: String| (0, format!("([{value}, {}.{name}][0])", reference.root));
        Some(match (reference.root, name) {
            ("path", "module") => instead(quote(scope.path)),
            ("path", "root") => instead(quote(".")),
            ("path", "cwd") => instead(format!("abspath({})", self.way.literal())),
            ("terraform" | "tofu", "workspace") => instead(quote(self.member.workspace())),
            ("data", "terraform_remote_state") => {
                (1, format!("local.{}", linked_read_local(scope.linked_reads.get(reference.name(1)?)?)))
            }
            _ => return None,
        })
    }

    /// What goes around a resolved path to swap a template for its rewritten copy.
    fn template_redirection(&self) -> (String, String) {
        let copies = self.member.files.templates.keys().enumerate().map(|(index, path)| {
            let original = format!("{}/{}", self.way.0, Way::new(&self.member.dir, path).0);
            format!("(abspath({})) = {}", quote(&original), quote(&template_copy(self.module, index)))
        });
        match copies.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => Default::default(),
            copies => (
                "[for tfcompose_path in [".into(),
                format!("] : lookup({{{copies}}}, abspath(tfcompose_path), tfcompose_path)][0]"),
            ),
        }
    }
}
