//! Which members a run is about.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::{CONFIG_FILE, Estate, Member, MemberId, Problem};
use crate::{name::MemberName, paths::clean, plan::Mode};

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    /// Names and globs; none means every member.
    pub patterns: Vec<String>,
    /// Leaves out what the named members read.
    pub only: bool,
    pub changed_since: Option<String>,
    /// Left out, along with their readers.
    pub dropped: BTreeSet<MemberName>,
}

impl Estate {
    pub fn select(&self, selection: &Selection, mode: Mode) -> Result<BTreeSet<MemberId>, Problem> {
        let mut selected: BTreeSet<_> = self.ids().filter(|_| selection.patterns.is_empty()).collect();
        for pattern in &selection.patterns {
            selected.extend(self.matching(pattern)?);
        }
        if !selection.only && mode != Mode::Destroy {
            selected = self.with_upstreams(selected);
        }
        if let Some(reference) = &selection.changed_since {
            let changed = self.changed_since(reference)?;
            let affected = if selection.only { changed } else { self.with_readers(changed) };
            selected = &selected & &affected;
        }
        let dropped = selection.dropped.iter().filter_map(|name| self.id(name).ok()).collect();
        Ok(&selected - &closure(dropped, |id| self.followers(id).to_vec()))
    }

    /// A name wins over a glob, so that odd names can be selected too.
    pub fn matching(&self, pattern: &str) -> Result<Vec<MemberId>, Problem> {
        let name = pattern.trim_start_matches("./").trim_end_matches('/');
        let unknown = match self.id(pattern).or_else(|_| self.id(name)) {
            Ok(id) => return Ok(vec![id]),
            Err(problem) => problem,
        };
        let Ok(glob) = globset::Glob::new(name).map(|glob| glob.compile_matcher()) else { return Err(unknown) };
        let matches: Vec<_> = self.ids().filter(|id| glob.is_match(&*self.members[*id].name)).collect();
        if matches.is_empty() { Err(unknown) } else { Ok(matches) }
    }

    fn changed_since(&self, reference: &str) -> Result<BTreeSet<MemberId>, Problem> {
        let top = git(&self.dir, &["rev-parse", "--show-toplevel"])?;
        let top = Path::new(OsStr::from_bytes(top.trim_ascii_end()));
        let differing = git(top, &["diff", "--name-only", "--no-renames", "-z", "--end-of-options", reference, "--"])?;
        let untracked = git(top, &["ls-files", "--others", "--exclude-standard", "-z"])?;
        let names = differing.split(|byte| *byte == 0).chain(untracked.split(|byte| *byte == 0));
        let changed: BTreeSet<PathBuf> = names
            .filter(|name| !name.is_empty())
            .map(|name| top.join(OsStr::from_bytes(name)))
            .filter(|path| !is_made_by_the_binary(path.strip_prefix(top).unwrap_or(path)))
            .collect();

        // A file belongs to the nearest directory above it that is a root or a module.
        let homes: BTreeSet<&Path> =
            self.members.iter().flat_map(|member| &member.tree.nodes).map(|node| &*node.module.dir).collect();
        let touched: BTreeSet<&Path> =
            changed.iter().filter_map(|path| path.ancestors().find(|dir| homes.contains(dir))).collect();
        let gone = changed.iter().filter(|path| !path.exists());
        let emptier: BTreeSet<&Path> = gone.flat_map(|path| path.ancestors()).collect();
        let holders: BTreeSet<&Path> = changed.iter().flat_map(|path| path.ancestors()).collect();
        let reconfigured = self.reconfigured_since(reference, &changed);
        let is_changed = |member: &Member| {
            let module_paths = member.tree.declarations().filter_map(|(node, call)| {
                let source = call.attribute("source").filter(|_| call.kind() == "module")?.value().as_literal()?;
                Some(member.tree.nodes[node].module.dir.join(source))
            });
            let files = member.source_files().map(Path::to_owned).chain(member.files.paths.iter().cloned());
            reconfigured(&member.name)
                || member.tree.nodes.iter().any(|node| touched.contains(&*node.module.dir))
                || member.files.listed.iter().any(|dir| emptier.contains(&**dir))
                || named_outside(member).iter().any(|named| holders.contains(&**named))
                || files.chain(module_paths).any(|path| {
                    let spellings = [Some(clean(&path)), path.canonicalize().ok()];
                    spellings.iter().flatten().any(|path| path.ancestors().any(|part| changed.contains(part)))
                })
        };
        Ok(self.ids().filter(|id| is_changed(&self.members[*id])).collect())
    }

    /// These, and whoever reads them by any way.
    pub fn with_readers(&self, members: BTreeSet<MemberId>) -> BTreeSet<MemberId> {
        closure(members, |id| self.readers(id).to_vec())
    }

    /// These, and all that they read by any way.
    pub fn with_upstreams(&self, members: BTreeSet<MemberId>) -> BTreeSet<MemberId> {
        closure(members, |id| self.relations[id].reads.iter().copied().collect())
    }

    /// Whether `tfcompose.toml` says something else about a member than it did.
    fn reconfigured_since(&self, reference: &str, changed: &BTreeSet<PathBuf>) -> impl Fn(&str) -> bool + use<> {
        let parse =
            |bytes: Option<Vec<u8>>| toml::from_slice::<toml::Table>(&bytes.unwrap_or_default()).unwrap_or_default();
        let path = self.dir.join(CONFIG_FILE);
        let versions = changed.contains(&path).then(|| {
            let old = git(&self.dir, &["show", "--end-of-options", &format!("{reference}:./{CONFIG_FILE}")]);
            [parse(old.ok()), parse(std::fs::read(&path).ok())]
        });
        move |name| {
            versions.as_ref().is_some_and(|versions| {
                let [old, new] = versions.each_ref().map(|table| {
                    let mut members = table.get("members").and_then(toml::Value::as_table).into_iter().flatten();
                    let own = members.find(|(key, _)| *MemberName::from(key.as_str()) == *name);
                    [table.get("binary"), table.get("hooks"), own.map(|(_, own)| own)]
                });
                old != new
            })
        }
    }
}

/// The places outside its directory that a member's strings name, as for a provider's `source_dir`.
fn named_outside(member: &Member) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for node in &member.tree.nodes {
        for block in node.module.blocks().filter(|block| block.item.label(0) != "terraform_remote_state") {
            block.item.body.each_attribute(&mut |given| {
                let is_source = block.item.kind == "module" && given.name == "source";
                let strings = block.file.slice(&given.value.span).split('"');
                for string in strings.filter(|string| !is_source && string.contains("../")) {
                    let path = string.replace("${path.module}", &node.path).replace("${path.root}", ".");
                    let known = match path.split_once("${") {
                        Some((start, _)) => start.rsplit_once('/').map_or("", |(dir, _)| dir),
                        None => &path,
                    };
                    found.insert(clean(&member.dir.join(known)));
                }
            });
        }
    }
    found.retain(|path| !member.dir.starts_with(path));
    found
}

fn is_made_by_the_binary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_side_file = name.contains(".tfstate.") && (name.ends_with(".backup") || name.ends_with(".lock.info"));
    name.ends_with(".tfstate") || is_side_file || path.iter().any(|part| part == ".terraform")
}

fn closure(mut found: BTreeSet<MemberId>, next: impl Fn(MemberId) -> Vec<MemberId>) -> BTreeSet<MemberId> {
    let mut work: Vec<_> = found.iter().copied().collect();
    while let Some(id) = work.pop() {
        work.extend(next(id).into_iter().filter(|other| found.insert(*other)));
    }
    found
}

fn git(dir: &Path, arguments: &[&str]) -> Result<Vec<u8>, Problem> {
    let failed = |why: String| {
        let problem = Problem::new(format!("--changed: git {} failed: {}", arguments[0], why.trim()));
        problem.hint("it needs a git checkout that has fetched that commit")
    };
    let output =
        Command::new("git").args(arguments).current_dir(dir).output().map_err(|error| failed(error.to_string()))?;
    if output.status.success() { Ok(output.stdout) } else { Err(failed(String::from_utf8_lossy_owned(output.stderr))) }
}
