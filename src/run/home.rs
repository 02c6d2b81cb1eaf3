//! The `.tfcompose/` directory.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde::{Deserialize, de::DeserializeOwned};

use super::Report;
use crate::{paths::HOME_NAME, private};

/// Of the journal, kept states, saved plans and reports.
pub const FORMAT: u32 = 1;

const LIVE: &str = "live";

#[derive(Clone)]
pub struct Home(PathBuf);

/// A run's own directory. Its lock tells other runs that this one is alive.
pub struct WorkDir {
    pub path: PathBuf,
    live: File,
}

/// Parses one of our own documents, and refuses one from a later release.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    // Serde's own message can quote a secret.
    let damaged =
        |error: serde_json::Error| anyhow::anyhow!("it is damaged at line {}, column {}", error.line(), error.column());
    let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        bail!("it is in format {format}, from a later tfcompose; upgrade to open it");
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    fs::read(path)
        .map_err(Into::into)
        .and_then(|bytes| parse(&bytes))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// None while another process, or another handle, holds it.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).write(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Home {
    pub fn of(estate: &Path) -> Self {
        Self(estate.join(HOME_NAME))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A directory in it. Never creates the estate itself.
    pub fn create(&self, name: &str) -> io::Result<PathBuf> {
        match fs::DirBuilder::new().mode(0o700).create(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if !self.path(".gitignore").exists() {
            fs::write(self.path(".gitignore"), "*\n")?;
        }
        fs::create_dir_all(self.path(name))?;
        self.path(name).canonicalize()
    }

    /// Sorted.
    pub fn list(&self, name: &str) -> Vec<PathBuf> {
        let mut paths: Vec<_> =
            fs::read_dir(self.path(name)).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }

    /// The right to change states from this estate, or else who has it.
    pub fn try_exclusive(&self, claimant: &str) -> io::Result<Result<File, String>> {
        let path = self.create("")?.join("apply.lock");
        let Some(lock) = try_lock(&path)? else { return Ok(Err(fs::read_to_string(path)?)) };
        // On a full disk, recovery matters more than the name.
        let _ = fs::write(path, claimant);
        Ok(Ok(lock))
    }

    /// Keeps a directory that is being set up from being taken for an abandoned one.
    fn turn(&self) -> io::Result<File> {
        let turn = File::create(self.create("")?.join("work.lock"))?;
        turn.lock().map(|()| turn)
    }

    pub fn work_dir(&self, run: &str) -> io::Result<WorkDir> {
        let _turn = self.turn()?;
        let path = self.create(&format!("work/{run}"))?;
        let live = try_lock(&path.join(LIVE))?.ok_or_else(|| io::Error::other("another run has this id"))?;
        Ok(WorkDir { path, live })
    }

    /// Claims the directories of runs that are no longer alive, oldest first.
    pub fn abandoned(&self) -> io::Result<Vec<WorkDir>> {
        let _turn = self.turn()?;
        let claim =
            |path: PathBuf| Some(WorkDir { live: try_lock(&path.join(LIVE)).ok()??, path: path.canonicalize().ok()? });
        Ok(self.list("work").into_iter().filter_map(claim).collect())
    }

    pub fn record(&self, report: &Report) -> anyhow::Result<()> {
        private::write_durably(&self.create("runs")?.join(format!("{}.json", report.run)), serde_json::to_vec(report)?)
    }

    pub fn report(&self, run: &str) -> Option<Report> {
        read(&self.path("runs").join(format!("{run}.json"))).ok()
    }

    pub fn history(&self) -> anyhow::Result<Vec<Report>> {
        let is_report = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "json");
        let mut reports = self
            .list("runs")
            .iter()
            .filter(is_report)
            .map(|path| read(path))
            .collect::<anyhow::Result<Vec<Report>>>()?;
        reports.sort_by_key(|report| std::cmp::Reverse(report.started));
        Ok(reports)
    }
}

impl WorkDir {
    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.json")
    }

    /// Removes the copies of states and plans, unless the journal says that something is left to do,
    /// in which case the directory is left for recovery to claim.
    pub fn sweep(&self) {
        if self.journal().exists() {
            let _ = self.live.unlock();
        } else {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        self.sweep();
    }
}
