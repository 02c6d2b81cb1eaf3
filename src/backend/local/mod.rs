//! The `local` backend: a file, locked with `fcntl`.

mod fcntl;
mod locked_file;

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{Arc, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};

use self::locked_file::{LockedFile, write_backup};
use super::{
    Backend, Holder, Keeper, LockError, LockRecord, Locking, OpenError, Stored, WriteError, guard, location,
    settings::Settings,
};

const POLL: Duration = Duration::from_millis(20);
/// How long a locked file must stay empty to count as a first apply that has written nothing yet.
const FIRST_WRITE_WAIT: Duration = Duration::from_secs(1);
const REWRITE_WAIT: Duration = Duration::from_secs(10);
const INTERRUPT_WAIT: Duration = Duration::from_secs(60);
/// White space, so that the record stays valid JSON.
const INTERRUPTED_MARK: &[u8] = b"\t\n";

pub struct Local(Arc<StateFile>);

struct StateFile {
    path: PathBuf,
    info_path: PathBuf,
    backup_path: PathBuf,
    held: Mutex<Option<Held>>,
}

struct Held {
    file: LockedFile,
    is_backed_up: bool,
}

pub fn open(settings: &Settings) -> Result<Local, OpenError> {
    let given = location::local_path(settings)?;
    let (Some(dir), Some(name)) = (given.parent(), given.file_name()) else {
        return Err(settings.invalid("path", "does not name a file"));
    };
    // Side files go beside the name as given, even if that is a link.
    let (dir, name) = (location::resolve(dir), name.to_string_lossy());
    Ok(Local(Arc::new(StateFile {
        path: location::resolve(&given),
        info_path: dir.join(format!(".{}.lock.info", name.trim_prefix('.'))),
        backup_path: dir.join(format!("{name}.backup")),
        held: Mutex::default(),
    })))
}

impl Local {
    async fn blocking<T: Send + 'static, E: From<anyhow::Error> + Send + 'static>(
        &self,
        work: impl FnOnce(&StateFile) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let state = self.0.clone();
        tokio::task::spawn_blocking(move || work(&state)).await.map_err(anyhow::Error::from)?
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl StateFile {
    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.path.display())
    }

    fn read(&self) -> anyhow::Result<Vec<u8>> {
        match guard(&self.held).as_ref().filter(|held| held.file.is_in_place()) {
            Some(held) => Ok(held.file.contents()?),
            None => self.read_between_writes(),
        }
    }

    /// A stock binary truncates the file before each write.
    fn read_between_writes(&self) -> anyhow::Result<Vec<u8>> {
        let start = Instant::now();
        let mut previous = None;
        loop {
            let bytes = if_present(fs::read(&self.path))?.unwrap_or_default();
            let is_locked = self.open_if_locked()?.is_some();
            if previous.as_ref() == Some(&bytes) {
                let is_whole = || serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
                let is_first_apply = || bytes.is_empty() && !self.backup_path.exists();
                if !is_locked || is_whole() || (start.elapsed() > FIRST_WRITE_WAIT && is_first_apply()) {
                    return Ok(bytes);
                }
                sleep(POLL);
            }
            if start.elapsed() > REWRITE_WAIT {
                bail!("it is empty or cut off while another process holds its lock");
            }
            previous = Some(bytes);
        }
    }

    fn open_if_locked(&self) -> io::Result<Option<File>> {
        let Some(file) = if_present(File::open(&self.path))? else { return Ok(None) };
        Ok(fcntl::is_locked(&file)?.then_some(file))
    }

    fn lock(&self, record: &LockRecord) -> Result<(), LockError> {
        let mut held = guard(&self.held);
        if held.as_ref().is_some_and(|held| held.file.is_in_place()) {
            return Ok(());
        }
        let mut tries = 0..100;
        let file = loop {
            tries.next().context("the lock keeps changing hands")?;
            if let Some(file) = LockedFile::acquire(&self.path).with_context(|| self.cannot("lock"))? {
                break file;
            }
            if let Some(holder) = self.holder()? {
                return Err(holder.into());
            }
        };
        // The record only informs, so a full disk need not cost us the lock.
        let info = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&self.info_path);
        _ = info.and_then(|mut info| info.write_all(record.encode(&self.path.to_string_lossy()).as_bytes()));
        *held = Some(Held { file, is_backed_up: false });
        Ok(())
    }

    fn unlock(&self) -> anyhow::Result<()> {
        let Some(held) = guard(&self.held).take() else { return Ok(()) };
        _ = fs::remove_file(&self.info_path);
        held.file.release().with_context(|| self.cannot("unlock"))
    }

    fn holder(&self) -> anyhow::Result<Option<Holder>> {
        let Some(file) = self.open_if_locked().with_context(|| self.cannot("read the lock of"))? else {
            return Ok(None);
        };
        let pid = fcntl::holding_process(&file);
        let record = fs::read(&self.info_path).ok().and_then(|json| LockRecord::decode(&json));
        let record = record.unwrap_or_else(|| LockRecord::anonymous(format!("pid-{}", pid.unwrap_or_default())));
        let keeper = Keeper::Process { pid, command: pid.and_then(fcntl::command_of).unwrap_or_default() };
        Ok(Some(Holder { id: record.id.clone(), record, keeper }))
    }

    fn release(&self, shown: &Holder) -> Result<(), LockError> {
        let Some(holder) = self.holder()? else { return Ok(()) };
        if holder != *shown {
            return Err(holder.into());
        }
        let Keeper::Process { pid: Some(pid), .. } = holder.keeper else {
            return Err(
                anyhow!("the process that holds the lock is not visible from here; end it where it runs").into()
            );
        };
        let other = i32::try_from(pid).ok().and_then(Pid::from_raw).filter(|_| pid != std::process::id());
        let process = other.context("this very process holds the lock")?;
        self.interrupt_once(process).with_context(|| format!("cannot interrupt process {pid}"))?;
        let start = Instant::now();
        while self.holder()?.is_some_and(|holder| holder.keeper == shown.keeper) {
            if start.elapsed() > INTERRUPT_WAIT {
                let risk = "a second interrupt would make it exit without saving its state";
                return Err(anyhow!("process {pid} was interrupted and is still finishing; {risk}").into());
            }
            sleep(POLL);
        }
        Ok(())
    }

    /// A second interrupt would make a stock binary exit without saving. The first is noted in the
    /// lock's record, where any later attempt sees it and which the holder removes.
    fn interrupt_once(&self, holder: Pid) -> io::Result<()> {
        if fs::read(&self.info_path).is_ok_and(|info| info.ends_with(INTERRUPTED_MARK)) {
            return Ok(());
        }
        kill_process(holder, Signal::INT)?;
        _ = OpenOptions::new().append(true).open(&self.info_path).and_then(|mut info| info.write_all(INTERRUPTED_MARK));
        Ok(())
    }

    fn write(&self, bytes: &[u8], base: &[u8]) -> Result<(), WriteError> {
        let mut held = guard(&self.held);
        let held = held.as_mut().ok_or_else(WriteError::lock_lost)?;
        if !held.file.is_in_place() {
            return Err(WriteError::Conflict(format!("{} was replaced or removed", self.path.display())));
        }
        let current = held.file.contents().with_context(|| self.cannot("read"))?;
        if current == bytes {
            return Ok(());
        }
        // A write that was killed half-way leaves trailing spaces.
        if ![base, bytes].iter().any(|known| known.trim_ascii_end() == current.trim_ascii_end()) {
            return Err(WriteError::changed());
        }
        if !held.is_backed_up && !base.is_empty() {
            write_backup(&self.backup_path, base).with_context(|| self.cannot("back up"))?;
            held.is_backed_up = true;
        }
        Ok(held.file.replace(&current, bytes).with_context(|| self.cannot("write"))?)
    }
}

#[async_trait]
impl Backend for Local {
    fn locking(&self) -> Locking {
        Locking::Visible
    }

    async fn read(&self) -> anyhow::Result<Stored> {
        let bytes = self.blocking(|state| state.read().with_context(|| state.cannot("read"))).await?;
        Ok(Stored { bytes: bytes.into(), version: None })
    }

    async fn lock(&self, record: &LockRecord) -> Result<(), LockError> {
        let record = record.clone();
        self.blocking(move |state| state.lock(&record)).await
    }

    async fn unlock(&self) -> anyhow::Result<()> {
        self.blocking(StateFile::unlock).await
    }

    async fn holder(&self) -> anyhow::Result<Option<Holder>> {
        self.blocking(StateFile::holder).await
    }

    async fn release(&self, shown: &Holder) -> Result<(), LockError> {
        let shown = shown.clone();
        self.blocking(move |state| state.release(&shown)).await
    }

    async fn write(&self, bytes: Bytes, base: &Stored) -> Result<Stored, WriteError> {
        let base = base.bytes.clone();
        self.blocking(move |state| state.write(&bytes, &base).map(|()| Stored { bytes, version: None })).await
    }
}
