//! A saved plan: a zip of the binary's plans, and of all that it takes to apply them in another checkout.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Read, Write},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::{Entry, Manifest, Round, Unit};
use crate::{
    compose::Recipe,
    estate::{Assigned, MemberId, flag, variable},
    hcl::Origin,
    name::MemberName,
    plan::{Deferral, Digest, Mode},
    private,
    run::{
        MemberAddress, Options, Selection, Together, Variable,
        home::{self, FORMAT},
        prepare::Run,
        session::Remark,
    },
    tool::{Env, Flavor, RawDiagnostic},
};

const INDEX: &str = "tfcompose.json";

/// What one entry may unpack to.
const MAX_ENTRY_BYTES: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    digest: Digest,
    manifest: Manifest,
    flavor: Flavor,
    /// Every member of the estate, by its number.
    names: Vec<MemberName>,
    selected: Vec<MemberName>,
    mode: Mode,
    refresh: bool,
    targets: Vec<MemberAddress>,
    excludes: Vec<MemberAddress>,
    replaces: Vec<MemberAddress>,
    together: Together,
    /// From the command line, with files relative to the estate. Never ephemeral ones.
    variables: Vec<Variable>,
    /// `TF_VAR_*`, for an apply whose environment lacks them.
    env: Env,
    alone: BTreeMap<MemberId, String>,
    units: Vec<Recipe>,
    entries: BTreeMap<MemberId, SavedEntry>,
}

#[derive(Serialize, Deserialize)]
struct SavedEntry {
    unit: Option<usize>,
    changes: bool,
    deferred: Option<Deferral>,
    warnings: Vec<crate::plan::Diagnostic>,
}

pub struct Saved {
    index: Index,
    archive: ZipArchive<fs::File>,
}

pub fn write(path: &Path, run: &Run, round: &Round, manifest: &Manifest, digest: &Digest) -> anyhow::Result<()> {
    let (estate, options) = (run.estate(), &run.options);
    let units = round.units(|_, _| true);
    let positions: BTreeMap<_, _> = units
        .iter()
        .enumerate()
        .flat_map(|(position, (_, members))| members.iter().map(move |id| (*id, position)))
        .collect();
    let declared = |name: &str| {
        run.selected
            .iter()
            .filter_map(|id| variable(estate[*id].tree.root(), name))
            .map(|own| flag(own, "ephemeral"))
            .max()
    };
    let variables = options.variables.iter().flat_map(|given| match given {
        Variable::Value { name, .. } | Variable::Piped { name, .. } => {
            Vec::from_iter((declared(name) == Some(false)).then(|| given.clone()))
        }
        Variable::File { path, .. } if !path.is_file() => piped(run, path),
        Variable::File { member, path } => {
            vec![Variable::File { member: member.clone(), path: path.strip_prefix(&estate.dir).unwrap_or(path).into() }]
        }
    });
    let env = run.setting.env.iter().filter(|(name, _)| name.strip_prefix("TF_VAR_").and_then(declared) == Some(false));
    let entry = |(id, entry): (&MemberId, &Entry)| {
        let warnings = entry.remarks.iter().map(|remark| run.session.diagnostic(remark)).collect();
        (
            *id,
            SavedEntry {
                unit: positions.get(id).copied(),
                changes: entry.changes,
                deferred: entry.deferred.clone(),
                warnings,
            },
        )
    };
    let index = Index {
        format: FORMAT,
        digest: digest.clone(),
        manifest: manifest.clone(),
        flavor: run.tool.flavor,
        names: estate.members.iter().map(|member| member.name.clone()).collect(),
        selected: run.selected.iter().map(|id| estate[*id].name.clone()).collect(),
        mode: options.mode,
        refresh: options.refresh,
        targets: options.targets.clone(),
        excludes: options.excludes.clone(),
        replaces: options.replaces.clone(),
        together: options.together.clone(),
        variables: variables.collect(),
        env: env.map(|(name, value)| (name.clone(), value.clone())).collect(),
        alone: run.selected.iter().filter_map(|id| Some((*id, run.alone(*id)?))).collect(),
        units: units.iter().map(|(unit, _)| unit.recipe.clone()).collect(),
        entries: round.entries.iter().map(entry).collect(),
    };
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: String, bytes: &[u8]| {
        archive.start_file(name, SimpleFileOptions::default().compression_level(Some(1)).large_file(true))?;
        anyhow::Ok(archive.write_all(bytes)?)
    };
    add(INDEX.into(), &serde_json::to_vec(&index)?)?;
    for (position, (unit, _)) in units.iter().enumerate() {
        add(format!("{position}/plan"), &fs::read(unit.plan_file()).unwrap_or_default())?;
        add(format!("{position}/show.json"), unit.json().map_or(&[], |json| json))?;
    }
    private::write_durably(path, archive.finish()?.into_inner())
}

/// The values that came from a pipe, which no later run can read again.
fn piped(run: &Run, pipe: &Path) -> Vec<Variable> {
    let (estate, mut found) = (run.estate(), Vec::new());
    for member in run.selected.iter().map(|id| &estate[*id]) {
        for (name, assigned) in &member.variables.values {
            if let Assigned::Constant { text, origin: Some(origin) } = assigned
                && *origin.path == *pipe
                && variable(member.tree.root(), name).is_some_and(|own| !flag(own, "ephemeral"))
            {
                // Each reading adds a pair of brackets.
                let text = text.strip_circumfix('(', ')').unwrap_or(text).into();
                found.push(Variable::Piped { member: member.name.clone(), name: name.clone(), text });
            }
        }
    }
    found
}

fn entry(archive: &mut ZipArchive<fs::File>, name: &str) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    archive.by_name(name)?.take(MAX_ENTRY_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Saved {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let mut archive = ZipArchive::new(fs::File::open(path)?).context("it is not a saved plan of tfcompose")?;
            let index = entry(&mut archive, INDEX).context("it is not a saved plan of tfcompose")?;
            anyhow::Ok(Self { index: home::parse(&index)?, archive })
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn flavor(&self) -> Flavor {
        self.index.flavor
    }

    pub fn manifest(&self) -> &Manifest {
        &self.index.manifest
    }

    pub fn digest(&self) -> &Digest {
        &self.index.digest
    }

    /// The options that the plan was made with. Variables that are given again are then checked against it.
    pub fn options(&self, given: Options, estate: &Path) -> Options {
        let index = &self.index;
        let variables = index.variables.iter().cloned().map(|saved| match saved {
            Variable::File { member, path } => Variable::File { member, path: estate.join(path) },
            value => value,
        });
        // If a file is gone and not given again, the plan is stale for want of its values.
        let variables = variables.filter(|saved| !matches!(saved, Variable::File { path, .. } if !path.exists()));
        Options {
            selection: Selection {
                patterns: index.selected.iter().map(MemberName::to_string).collect(),
                only: true,
                ..Selection::default()
            },
            mode: index.mode,
            refresh: index.refresh,
            targets: index.targets.clone(),
            excludes: index.excludes.clone(),
            replaces: index.replaces.clone(),
            together: index.together.clone(),
            variables: variables.chain(given.variables.iter().cloned()).collect(),
            saved_env: index.env.clone(),
            ..given
        }
    }

    pub fn selects_nothing(&self) -> bool {
        self.index.selected.is_empty()
    }

    /// Installs what the plan ran with, so that a manifest can be taken to compare.
    pub async fn prepare(&self, run: &Run) -> anyhow::Result<()> {
        let estate = run.estate();
        if !self.index.names.iter().eq(estate.members.iter().map(|member| &member.name)) {
            bail!("the plan is stale: the estate's members, or who reads whom, changed since it was made");
        }
        let mut mentioned = self.index.units.iter().flat_map(|recipe| recipe.iter()).flat_map(|(id, role)| {
            role.waits_for.iter().chain(role.links.keys()).chain(&role.deletes_before).chain([id])
        });
        if mentioned.any(|id| !run.selected.contains(id))
            || self.index.entries.keys().chain(self.index.alone.keys()).any(|id| !run.selected.contains(id))
        {
            bail!("the saved plan is damaged");
        }
        if let Some(id) = run.selected.iter().find(|id| run.is_alone(**id) && !self.index.alone.contains_key(id)) {
            bail!("the plan is stale: {} was composed, and now runs alone", estate[*id].name);
        }
        self.index.alone.iter().for_each(|(id, reason)| run.send_alone(*id, reason.clone()));
        for &id in self.index.units.iter().flat_map(Recipe::keys) {
            let ready = if run.is_alone(id) { run.stock(id).await.map(drop) } else { run.install(id).await };
            ready.with_context(|| estate[id].name.to_string())?;
        }
        Ok(())
    }

    /// Composes the roots again as they were, which the unchanged manifest vouches for.
    pub async fn restore(&mut self, run: &Run) -> anyhow::Result<Round> {
        let mut units = Vec::new();
        for (position, recipe) in self.index.units.iter().enumerate() {
            let unit = Unit::new(run, recipe.clone()).await?;
            private::write(&unit.plan_file(), entry(&mut self.archive, &format!("{position}/plan"))?)?;
            let json = entry(&mut self.archive, &format!("{position}/show.json"))?;
            if !json.is_empty() {
                unit.set_shown(json.into(), run)?;
            }
            let applies =
                |entry: &SavedEntry| entry.unit == Some(position) && entry.changes && entry.deferred.is_none();
            if self.index.entries.values().any(applies)
                && let Some(failed) = unit.init(run, |_| {}).await?
            {
                bail!("the saved plan cannot be initialised: {}", failed.stderr.trim());
            }
            units.push(Rc::new(unit));
        }
        let entry = |(id, saved): (&MemberId, &SavedEntry)| {
            let remarks = saved.warnings.iter().map(|warning| Remark {
                raw: RawDiagnostic {
                    summary: warning.summary.clone(),
                    detail: warning.detail.clone(),
                    address: warning.address.clone(),
                    ..RawDiagnostic::default()
                },
                origin: warning.source.as_ref().map(|source| Origin {
                    path: PathBuf::from(&run.session.dir).join(&source.file).into(),
                    line: source.line,
                }),
            });
            let unit = saved.unit.and_then(|position| units.get(position).cloned());
            (*id, Entry { unit, changes: saved.changes, deferred: saved.deferred.clone(), remarks: remarks.collect() })
        };
        Ok(Round { entries: self.index.entries.iter().map(entry).collect() })
    }
}
