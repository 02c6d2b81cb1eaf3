//! Everything that a plan was made from, as hashes: the basis of the digest and of every staleness check.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Round, scripts::scripts};
use crate::{
    estate::{Assigned, Estate, LOCK_FILE, MemberId, flag, variable},
    name::MemberName,
    plan::{Digest, text::one_line},
    private,
    run::{
        MemberOutcome, MemberReport,
        home::{self, FORMAT},
        prepare::Run,
    },
};

/// How many manifests stay on disk to explain a digest that no longer matches.
const REMEMBERED: usize = 20;

/// Hashes, by what they are of. No entry holds a path of this checkout.
type Ingredients = BTreeMap<String, String>;

const FILE: &str = "the file";
const INCLUDED: &str = "the included file";
const SCRIPT: &str = "the script";
const REALM: &str = "the cloud of its state";
const PLACE: &str = "the path of its state";
const HOOKS: &str = "its set of hooks";
const STATE: &str = "its state";
const SETTLED: &str = "settled.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub binary: String,
    members: BTreeMap<MemberName, Ingredients>,
}

fn hash(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}

/// None for what is missing, or is a device or a pipe that reading would disturb.
fn hash_file(path: &Path) -> Option<String> {
    let mut file = path.is_file().then(|| fs::File::open(path).ok())??;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut buffer).ok()? {
        hash.update(&buffer[..length]);
    }
    Some(hex::encode(hash.finalize()))
}

fn sources(estate: &Estate, id: MemberId, scripts: &BTreeSet<PathBuf>) -> Ingredients {
    let member = &estate[id];
    let label = |kind: &str, path: &Path| match path.starts_with(&estate.dir) || !member.files.paths.contains(path) {
        true => format!("{kind} {}", estate.relative(path).display()),
        // Outside the estate, the way there depends on where the checkout is.
        false => format!("{kind} {}", path.file_name().unwrap_or_default().display()),
    };
    let mut found = Ingredients::new();
    let mut add = |label: String, value: String| {
        found.entry(label).and_modify(|earlier| *earlier = hash([&*earlier, &value])).or_insert(value);
    };
    let files = member.tree.nodes.iter().flat_map(|node| &node.module.files);
    files.for_each(|file| add(label(FILE, &file.path), hex::encode(file.hash)));
    for path in &member.files.paths {
        let kind = if member.files.named_outright.contains(path) { FILE } else { INCLUDED };
        hash_file(path).into_iter().for_each(|value| add(label(kind, path), value));
    }
    // One that appears must count, though `cut_down_to` leaves its own entry out.
    let mut included = member.files.paths.difference(&member.files.named_outright).peekable();
    if included.peek().is_some() || !member.files.listed.is_empty() {
        let existing = included.filter(|path| path.is_file()).map(|path| label("", path));
        add(format!("{INCLUDED} list"), hash(existing.collect::<BTreeSet<_>>()));
    }
    for path in scripts {
        let label = format!("{SCRIPT} {}", estate.relative(path).display());
        hash_file(path).into_iter().for_each(|value| add(label.clone(), value));
    }
    hash_file(&member.dir.join(LOCK_FILE)).into_iter().for_each(|value| add("its dependency lock".into(), value));
    for (name, assigned) in &member.variables.values {
        let value = match assigned {
            _ if variable(member.tree.root(), name).is_some_and(|declared| flag(declared, "ephemeral")) => continue,
            Assigned::Constant { text, .. } => hash([text]),
            Assigned::Input(input) => hash([input.to_string()]),
        };
        add(format!("the variable {name}"), value);
    }
    if let Some(local) = member.location.as_ref().filter(|_| member.backend.kind == "local") {
        let path = Path::new(&local.object);
        let path = path.strip_prefix(&estate.dir).map_or(path.file_name().unwrap_or_default(), Path::as_os_str);
        add(PLACE.into(), hash([path.as_encoded_bytes()]));
    }
    let hooks = [&estate.hooks, &member.hooks].into_iter().flatten();
    add(HOOKS.into(), hash(hooks.flat_map(|(moment, command)| [moment.to_string(), command.clone()])));
    let location =
        member.location.as_ref().filter(|_| member.backend.kind != "local").map_or("", |location| &location.object);
    member.location.iter().flat_map(|it| it.realm.stated()).for_each(|realm| add(REALM.into(), hash([realm])));
    add("its backend or workspace".into(), hash([location, member.workspace()]));
    add("its environment".into(), hash(member.own_env.iter().flat_map(|(name, value)| [name, value])));
    add("its order".into(), hash(&member.after));
    found
}

/// By member, a hash of its sources from when it last had no changes. Only ever a hint.
fn settled(run: &Run) -> BTreeMap<MemberName, String> {
    serde_json::from_slice(&fs::read(run.session.home.path(SETTLED)).unwrap_or_default()).unwrap_or_default()
}

fn sources_hash(estate: &Estate, id: MemberId) -> String {
    let files = estate[id].tree.nodes.iter().flat_map(|node| &node.module.files).map(|file| &file.hash[..]);
    hash(files.chain(estate[id].variables.constants().map(|(_, text)| text.as_bytes())))
}

/// The members that are likely to have changes, so that their readers can be linked in the first pass.
pub fn edited(run: &Run, members: &BTreeSet<MemberId>) -> BTreeSet<MemberId> {
    let (estate, settled) = (run.estate(), settled(run));
    let is_edited =
        |id: &MemberId| settled.get(&estate[*id].name).is_some_and(|known| *known != sources_hash(&estate, *id));
    members.iter().copied().filter(is_edited).collect()
}

pub fn remember_settled(run: &Run) {
    let (estate, ledger, mut settled) = (run.estate(), run.session.ledger.borrow(), settled(run));
    let is_done = |report: &&MemberReport| matches!(report.status, MemberOutcome::Applied | MemberOutcome::NoChanges);
    let done = ledger.members.values().filter(is_done).flat_map(|report| estate.id(&report.name));
    settled.extend(done.map(|id| (estate[id].name.clone(), sources_hash(&estate, id))));
    let _ = private::write(&run.session.home.path(SETTLED), serde_json::to_vec(&settled).unwrap_or_default());
}

impl Manifest {
    /// Of the files as `estate` has them and the states as they were last pulled.
    pub fn take(run: &Run, estate: &Estate) -> Self {
        let scripts = scripts(estate, &run.selected);
        let ingredients = |id: MemberId| {
            let mut found = scripts.get(&id).map_or_default(|own| sources(estate, id, own));
            found.insert(STATE.into(), run.vault.content_hash(id));
            let packages = run.providers.packages();
            let packages = packages.get(&id).into_iter().flat_map(|own| own.values());
            found.extend(packages.map(|package| {
                (format!("the version of the provider {}", package.source.name()), package.version.clone())
            }));
            (estate[id].name.clone(), found)
        };
        Self {
            format: FORMAT,
            binary: run.tool.to_string(),
            members: run.involved().into_iter().map(ingredients).collect(),
        }
    }

    /// What differs in `now`, one line each.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        if self.binary != now.binary {
            return vec![format!("the binary changed from {} to {}", self.binary, now.binary)];
        }
        let mut lines = Vec::new();
        for name in self.members.keys().chain(now.members.keys()).collect::<BTreeSet<_>>() {
            let Some((old, new)) = self.members.get(name).zip(now.members.get(name)) else {
                lines.push(format!(
                    "{name}: it is {} part of the run",
                    if now.members.contains_key(name) { "now" } else { "no longer" }
                ));
                continue;
            };
            for what in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let how = match (old.get(what), new.get(what)) {
                    (old, new) if old == new => continue,
                    (None, _) => "is new",
                    (_, None) => "is gone",
                    _ => "changed",
                };
                lines.push(one_line(&format!("{name}: {what} {how}")));
            }
        }
        lines
    }

    /// Leaves out what an earlier manifest may rightly lack: a script that was built since, and all that 0.1.0 did
    /// not list.
    pub fn cut_down_to(mut self, earlier: &Self) -> Self {
        for (name, own) in &mut self.members {
            own.retain(|what, _| {
                ![SCRIPT, INCLUDED, REALM, PLACE, HOOKS].iter().any(|kind| what.starts_with(kind))
                    || earlier.members.get(name).is_some_and(|old| old.contains_key(what))
            });
        }
        self
    }

    /// The first file of these that has other content in `now`.
    pub fn changed_file(&self, now: &Self) -> Option<String> {
        self.members.iter().find_map(|(name, old)| {
            let new = now.members.get(name)?;
            let is_file = |what: &str| what.starts_with(FILE) || what.starts_with(INCLUDED);
            let (what, _) = old.iter().find(|(what, hash)| is_file(what) && new.get(*what) != Some(hash))?;
            Some(one_line(&format!("{name}: {what} changed")))
        })
    }

    /// Whether a member's files or variables differ in `now`, as when an upstream's apply wrote one.
    pub fn has_other_sources(&self, now: &Self, member: &MemberName) -> bool {
        // No plan looks inside a script.
        let counts = |what: &str| what != STATE && !what.starts_with(SCRIPT);
        let [old, new] = [self, now]
            .map(|manifest| manifest.members.get(member).into_iter().flatten().filter(|(what, _)| counts(what)));
        old.ne(new)
    }

    pub fn digest(&self, run: &Run, round: &Round) -> Digest {
        let estate = run.estate();
        let changes: BTreeMap<_, _> = (round.entries.iter())
            .map(|(id, entry)| {
                let share = entry.share(*id).filter(|_| entry.applies());
                (
                    &estate[*id].name,
                    (entry.deferred.is_some(), share.map(|share| hex::encode(share.fingerprint(run.options.mode)))),
                )
            })
            .collect();
        Digest(hash([serde_json::to_vec(&(self, run.options.mode, changes)).unwrap_or_default()]))
    }

    pub fn remember(&self, run: &Run, digest: &Digest) {
        let home = &run.session.home;
        let mut old = home.list("digests");
        old.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        old.iter().rev().skip(REMEMBERED).for_each(|path| drop(fs::remove_file(path)));
        let _ = private::write(&home.path("digests").join(&digest.0), serde_json::to_vec(self).unwrap_or_default());
    }

    /// The manifest of a plan that was made in this checkout not long ago.
    pub fn recall(run: &Run, digest: &Digest) -> Option<Self> {
        home::read(run.session.home.list("digests").iter().find(|path| path.ends_with(&digest.0))?).ok()
    }
}
