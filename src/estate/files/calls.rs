//! Finds the calls of file functions, in configuration and in templates.

use std::{collections::BTreeSet, fs, path::Path};

use crate::hcl::{self, Block, Call, Expr, Loop, Site};

const MAX_TEMPLATE_BYTES: u64 = 4 << 20;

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

/// A loop or a `dynamic` block.
#[derive(Clone, Copy)]
pub enum Repetition<'a> {
    Loop(&'a Loop),
    Dynamic(&'a Block),
}

impl<'a> Repetition<'a> {
    pub fn collection(self) -> Option<&'a Expr> {
        match self {
            Self::Loop(over) => Some(&over.collection),
            Self::Dynamic(block) => Some(&block.body.attribute("for_each")?.value),
        }
    }
}

/// A call of a file function, and what repeats it, outermost first.
pub type FileCall<'a> = (&'a Call, Vec<Repetition<'a>>);

pub fn file_calls<'a>(expr: &'a Expr, within: &[Repetition<'a>]) -> Vec<FileCall<'a>> {
    let mut calls = Vec::new();
    expr.each_site_in_loops(&mut |site, loops| match site {
        Site::Call(call) if takes_path(call) => {
            calls.push((call, within.iter().copied().chain(loops.iter().copied().map(Repetition::Loop)).collect()));
        }
        _ => {}
    });
    calls
}

pub fn file_calls_in<'a>(block: &'a Block, within: &[Repetition<'a>]) -> Vec<FileCall<'a>> {
    let inner: Vec<_> =
        within.iter().copied().chain((block.kind == "dynamic").then_some(Repetition::Dynamic(block))).collect();
    let own = block.body.attributes.iter().flat_map(|attribute| file_calls(&attribute.value, within));
    own.chain(block.body.blocks.iter().flat_map(|nested| file_calls_in(nested, &inner))).collect()
}

/// The arguments of a template that decide which files it reads.
pub fn names_in_paths(template: &Expr) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for (call, within) in file_calls(template, &[]) {
        let collections = within.into_iter().filter_map(Repetition::collection);
        for expr in call.arguments.iter().chain(collections) {
            expr.each_site(&mut |site| {
                if let Site::Reference(reference) = site {
                    names.insert(reference.root);
                }
            });
        }
    }
    names
}

pub fn read_template(path: &Path) -> Option<(String, Expr)> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MAX_TEMPLATE_BYTES)?;
    let text = fs::read_to_string(path).ok()?;
    hcl::parse_template(&text).ok().map(|template| (text, template))
}

pub fn calls_file_functions(path: &Path) -> bool {
    read_template(path).is_some_and(|(_, template)| !file_calls(&template, &[]).is_empty())
}
