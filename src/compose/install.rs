//! Has the binary install and verify each real provider package, once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use sha2::{Digest, Sha256};

use super::{Package, Packages, State};
use crate::{
    estate::{LOCK_FILE, Member, ProviderSource, requirements},
    hcl::quote,
    private,
    tool::{Flavor, Tool},
};

/// Variables that decide where the binary finds providers.
const INSTALL_SETTINGS: [&str; 3] = ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR", "XDG_DATA_HOME"];
const LOCAL_MIRROR: &str = "terraform.d";

pub struct Installer {
    cache: PathBuf,
    ready: HashMap<String, Arc<Package>>,
    /// So that many members do not each wait for the same failure.
    failed: HashMap<String, String>,
}

impl Installer {
    pub fn new(cache: PathBuf) -> Self {
        Self { cache, ready: HashMap::new(), failed: HashMap::new() }
    }

    pub async fn packages(&mut self, tool: &Tool, member: &Member, state: Option<&State>) -> anyhow::Result<Packages> {
        let mut wanted = BTreeMap::<ProviderSource, BTreeSet<String>>::new();
        for node in 0..member.tree.nodes.len() {
            for requirement in requirements(&member.tree, node, tool.flavor).into_values() {
                wanted.entry(requirement.source).or_default().extend(requirement.constraints);
            }
        }
        let mut named = state.map_or_default(|state| state.providers(tool.flavor));
        named.extend(wanted.keys().cloned());
        named.retain(|source| !source.is_built_in());
        let mut packages = Packages::new();
        for named in named {
            let source = if wanted.contains_key(&named) { named.clone() } else { named.as_adopted_by(tool.flavor) };
            let constraints = Vec::from_iter(wanted.get(&source).cloned().unwrap_or_default()).join(", ");
            let package = self.package(tool, member, &source, &constraints).await?;
            packages.extend([(source, package.clone()), (named, package)]);
        }
        Ok(packages)
    }

    async fn package(
        &mut self,
        tool: &Tool,
        member: &Member,
        source: &ProviderSource,
        constraints: &str,
    ) -> anyhow::Result<Arc<Package>> {
        let lock = member.dependency_lock.entries_for(source);
        let mirror = Some(member.dir.join(LOCAL_MIRROR)).filter(|mirror| mirror.is_dir());
        let settings = INSTALL_SETTINGS.map(|name| member.env().get(name));
        let key = format!("{tool} {source} {constraints} {lock} {mirror:?} {settings:?}");
        if let Some(package) = self.ready.get(&key) {
            return Ok(package.clone());
        }
        if let Some(error) = self.failed.get(&key) {
            bail!("{error}");
        }
        let dir = self.cache.join(&hex::encode(Sha256::digest(&key))[..20]);
        if verified(&dir, source).is_none() {
            // One `init` at a time, in other runs too: a shared plugin cache is not safe for more.
            fs::create_dir_all(&self.cache)?;
            let turn = fs::File::create(self.cache.join("lock"))?;
            let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await??;
            if verified(&dir, source).is_none() {
                prepare(&dir, source, constraints, &lock, mirror.as_deref())?;
                let arguments = ["init", "-backend=false", "-input=false", "-no-color"];
                let done = tool.command(&dir, member.env()).args(arguments).output().await?;
                if !done.status.success() {
                    let error = format!("cannot install the provider {source}\n{}", done.stderr.trim());
                    bail!("{}", self.failed.entry(key).or_insert(error));
                }
                let (_, stamp) = inspect(&dir, source).with_context(|| format!("`init` did not install {source}"))?;
                private::write(&dir.join("verified"), stamp)?;
            }
        }
        let package =
            verified(&dir, source).with_context(|| format!("the package of {source} changed as it was installed"))?;
        // Members that lock one version alike, in other words, still share a launcher.
        let is_same = |other: &&Arc<Package>| other.source == package.source && is_same_build(other, &package);
        let package = self.ready.values().find(is_same).cloned().unwrap_or_else(|| Arc::new(package.clone()));
        Ok(self.ready.entry(key).or_insert(package).clone())
    }
}

/// The same file, or two that the binary found to have the same checksum.
fn is_same_build(one: &Package, other: &Package) -> bool {
    let checksums = |package: &Package| {
        let lock = crate::estate::read_values(&package.home.join(LOCK_FILE)).ok()?;
        let hashes = lock.body.blocks.first()?.body.attribute("hashes")?.value.items().iter();
        Some(hashes.filter_map(|hash| hash.as_literal().map(str::to_owned)).collect::<BTreeSet<_>>())
    };
    one.executable.canonicalize().ok() == other.executable.canonicalize().ok()
        || checksums(one).is_some_and(|own| Some(own) == checksums(other))
}

/// A root that needs this one provider, pinned as the member pins it.
fn prepare(
    dir: &Path,
    source: &ProviderSource,
    constraints: &str,
    lock: &str,
    mirror: Option<&Path>,
) -> anyhow::Result<()> {
    let _ = fs::remove_dir_all(dir);
    // Spelt without its default host, as users do, so that OpenTofu adopts a version that Terraform locked.
    let spelling = if source.flavor() == Some(Flavor::Tofu) { source.name().to_owned() } else { source.to_string() };
    let version = if constraints.is_empty() { String::new() } else { format!(", version = {}", quote(constraints)) };
    let requirement = format!("wanted = {{ source = {}{version} }}", quote(&spelling));
    private::write(&dir.join("main.tf"), format!("terraform {{\nrequired_providers {{\n{requirement}\n}}\n}}\n"))?;
    private::write(&dir.join(LOCK_FILE), lock)?;
    if let Some(mirror) = mirror {
        std::os::unix::fs::symlink(mirror, dir.join(LOCAL_MIRROR))?;
    }
    Ok(())
}

/// The package, if no file of it has been touched since the binary checked it against the lock.
fn verified(dir: &Path, source: &ProviderSource) -> Option<Package> {
    let (package, stamp) = inspect(dir, source)?;
    (fs::read_to_string(dir.join("verified")).ok()? == stamp).then_some(package)
}

fn inspect(dir: &Path, source: &ProviderSource) -> Option<(Package, String)> {
    let entries =
        |dir: &Path| Some(fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path()).collect::<BTreeSet<_>>());
    let only_dir = |dir: &Path| entries(dir)?.into_iter().find(|path| path.is_dir());
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let version = only_dir(&dir.join(".terraform/providers").join(source.to_string()))?;
    let platform = only_dir(&version)?;
    let files = entries(&platform)?;
    let stamp = files.iter().map(|path| {
        let file = fs::metadata(path).ok()?;
        Some(format!("{} {} {} {}.{}\n", name(path), file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
    });
    let stamp = stamp.collect::<Option<String>>()?;
    let executable =
        files.into_iter().find(|path| name(path).starts_with(&format!("terraform-provider-{}", source.kind())))?;
    Some((
        Package {
            source: source.clone(),
            version: name(&version),
            platform: name(&platform),
            executable,
            home: dir.into(),
        },
        stamp,
    ))
}
