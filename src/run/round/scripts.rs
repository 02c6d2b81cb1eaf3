//! The files that a member's provisioners would run or upload, as far as their text names them.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{
    estate::{Estate, Member, MemberId},
    paths::clean,
};

/// A command names its logs and results too, so of its words only these and executables count.
const PROGRAM_ENDINGS: [&str; 12] = ["sh", "bash", "py", "rb", "js", "mjs", "ts", "pl", "ps1", "sql", "yml", "yaml"];

fn is_program(path: &Path) -> bool {
    path.extension().is_some_and(|ending| PROGRAM_ENDINGS.iter().any(|known| ending == *known))
        || path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
}

/// Those inside the estate that git does not ignore, since another checkout would lack the others.
pub fn scripts(estate: &Estate, members: &BTreeSet<MemberId>) -> BTreeMap<MemberId, BTreeSet<PathBuf>> {
    let mut found: BTreeMap<_, _> = members.iter().map(|id| (*id, named(&estate[*id], &estate.dir))).collect();
    let on_the_way: HashSet<PathBuf> =
        found.values().flatten().flat_map(|path| path.ancestors()).map(Path::to_owned).collect();
    if !on_the_way.is_empty() {
        let mut walk = ignore::WalkBuilder::new(&estate.dir);
        walk.hidden(false).ignore(false).git_global(false).git_exclude(false).follow_links(true);
        let walk = walk.filter_entry(move |entry| on_the_way.contains(entry.path())).build();
        let kept: HashSet<_> = walk.flatten().map(ignore::DirEntry::into_path).collect();
        found.values_mut().for_each(|own| own.retain(|path| kept.contains(path)));
    }
    found
}

fn named(member: &Member, estate: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for node in &member.tree.nodes {
        let provisioners = node.module.blocks().flat_map(|block| block.blocks());
        for provisioner in provisioners.filter(|inner| inner.item.kind == "provisioner") {
            let mut text: String = provisioner.attributes().flat_map(|given| [given.text(), "\n"]).collect();
            for (name, path) in [("module", node.path.as_str()), ("root", "."), ("cwd", ".")] {
                text = text.replace(&format!("${{path.{name}}}"), path).replace(&format!("path.{name}"), path);
            }
            let quoted = text.split(['"', '\'']).map(|part| part.trim_end_matches('\\'));
            let bare = text.split(|character: char| character.is_whitespace() || "\"'\\;&|<>()=,@".contains(character));
            let words: BTreeSet<_> = quoted.chain(bare).collect();
            // Any directory that it names may be where it runs.
            let dirs = words.iter().chain(&[""]).map(|word| clean(&member.dir.join(word))).filter(|dir| dir.is_dir());
            for dir in dirs.collect::<BTreeSet<_>>() {
                let paths = words.iter().map(|word| clean(&dir.join(word)));
                let files = paths.filter(|path| path.starts_with(estate) && path.is_file());
                found.extend(files.filter(|path| provisioner.item.label(0) != "local-exec" || is_program(path)));
            }
        }
    }
    found
}
