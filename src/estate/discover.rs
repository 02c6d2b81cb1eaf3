//! Finds the members of an estate that lists none, and the roots that a list leaves out.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use super::{
    CONFIG_FILE, Estate, MAX_MEMBERS, Member, Problem,
    module::{Module, configuration_files},
    owners::Owners,
};
use crate::tool::Flavor;

/// A directory of Terraform files that is not a member.
#[derive(Clone, Debug, serde::Serialize)]
pub struct PassedOver {
    /// Relative to the estate.
    pub dir: PathBuf,
    pub reason: String,
}

/// The directories that hold Terraform files, hidden and git-ignored ones aside.
pub fn candidates(estate: &Path) -> Result<Vec<PathBuf>, Problem> {
    // Only when it requires a repository does the walk leave out the ignore files above that one.
    let is_in_repository = estate.ancestors().any(|dir| dir.join(".git").exists());
    let walk = ignore::WalkBuilder::new(estate)
        .require_git(is_in_repository)
        .ignore(false)
        .filter_entry(|entry| entry.file_type().is_some_and(|kind| kind.is_dir()))
        .build();
    let holds_files = |dir: &PathBuf| configuration_files(dir, Flavor::Tofu).is_ok_and(|files| !files.is_empty());
    let dirs: Vec<_> =
        walk.flatten().map(ignore::DirEntry::into_path).filter(holds_files).take(MAX_MEMBERS + 1).collect();
    if dirs.len() > MAX_MEMBERS {
        let problem = Problem::new(format!("more than {MAX_MEMBERS} directories hold Terraform files"));
        return Err(problem.hint("point -C at a part of the tree"));
    }
    Ok(dirs)
}

impl Estate {
    /// The roots with a backend that `[members]` leaves out. Apart from loading, since it walks the whole tree.
    pub fn unlisted(&self) -> Vec<PassedOver> {
        let Some(first) = self.members.first().filter(|_| self.lists_members) else { return Vec::new() };
        let nodes = self.members.iter().flat_map(|member| &member.tree.nodes);
        let known: HashSet<&Path> = nodes.map(|node| &*node.module.dir).collect();
        let is_root = |dir: &PathBuf| Module::load(dir, first.backend.flavor).backend().is_some();
        let dirs = candidates(&self.dir).unwrap_or_default().into_iter().filter(|dir| !known.contains(&**dir));
        let reason = || format!("it has a backend, and is not among the members in {CONFIG_FILE}");
        let dirs: BTreeSet<_> = dirs.filter(is_root).collect();
        dirs.iter().map(|dir| PassedOver { dir: self.relative(dir), reason: reason() }).collect()
    }
}

/// Separates the members from the other candidates.
pub fn classify(estate: &Path, candidates: Vec<Member>) -> (Vec<Member>, Vec<PassedOver>) {
    let relative = |member: &Member| member.dir.strip_prefix(estate).unwrap_or(&member.dir).to_owned();
    let has_backend = |member: &Member| member.tree.root().backend().is_some();
    let has_state = |member: &Member| {
        member.dir.join("terraform.tfstate").is_file() || member.dir.join("terraform.tfstate.d").is_dir()
    };
    let any_backend = candidates.iter().any(has_backend);
    let is_sample = |member: &Member| relative(member).iter().any(|part| part == "modules" || part == "examples");
    let callers = candidates.iter().flat_map(|member| member.tree.nodes.iter().skip(1));
    let called: HashSet<&Path> = callers.map(|node| &*node.module.dir).collect();

    let mut reasons: Vec<Option<&str>> = Vec::new();
    const UNCONNECTED: &str = "it has no backend or state, and no read joins it to a member";
    for member in &candidates {
        reasons.push(match () {
            () if has_backend(member) || has_state(member) => None,
            () if called.contains(&*member.dir) => Some("it is called as a module"),
            () if is_sample(member) => Some("it is under modules/ or examples/"),
            // The backend block may be in the part that does not parse.
            () if !any_backend || !member.tree.root().problems.is_empty() => None,
            () => Some(UNCONNECTED),
        });
    }

    let owners = Owners::new(&candidates);
    let mut neighbours = vec![Vec::new(); candidates.len()];
    for (reader, member) in candidates.iter().enumerate() {
        let read = member.reads.iter().flat_map(|read| &read.instances).flat_map(|instance| &instance.location);
        for upstream in read.flat_map(|location| owners.candidates(location)) {
            neighbours[reader].push(upstream);
            neighbours[upstream].push(reader);
        }
    }
    let mut work: Vec<usize> = (0..candidates.len()).filter(|id| reasons[*id].is_none()).collect();
    while let Some(id) = work.pop() {
        work.extend(neighbours[id].iter().filter(|next| reasons[**next].take_if(|why| *why == UNCONNECTED).is_some()));
    }

    let (mut members, mut passed_over) = (Vec::new(), Vec::new());
    for (member, reason) in candidates.into_iter().zip(reasons) {
        match reason {
            None => members.push(member),
            Some(reason) => passed_over.push(PassedOver { dir: relative(&member), reason: reason.into() }),
        }
    }
    (members, passed_over)
}
