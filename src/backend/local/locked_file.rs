//! A state file while we hold its lock.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::fcntl;

pub struct LockedFile {
    file: File,
    path: PathBuf,
    is_new: bool,
    /// Innermost first.
    new_dirs: Vec<PathBuf>,
}

impl LockedFile {
    /// None if someone else holds the lock.
    pub fn acquire(path: &Path) -> io::Result<Option<Self>> {
        // Whoever created the file removes it on unlock, perhaps just after we opened it.
        for _ in 0..100 {
            let new_dirs = path.ancestors().skip(1).take_while(|dir| !dir.exists()).map(Path::to_owned).collect();
            let (file, is_new) = match open_or_create(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if !fcntl::try_lock(&file)? {
                return Ok(None);
            }
            let locked = Self { file, path: path.to_owned(), is_new, new_dirs };
            if locked.is_in_place() {
                return Ok(Some(locked));
            }
        }
        Err(io::Error::other("the file keeps disappearing"))
    }

    /// False once the file was removed or replaced, which leaves the lock guarding nothing.
    pub fn is_in_place(&self) -> bool {
        matches!((self.file.metadata(), fs::metadata(&self.path)), (Ok(a), Ok(b)) if fcntl::is_same_file(&a, &b))
    }

    pub fn contents(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(self.file.metadata()?.len()).map_err(io::Error::other)?];
        self.file.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// In place, since a rename would leave the lock behind. Puts `old` back on failure.
    pub fn replace(&self, old: &[u8], new: &[u8]) -> io::Result<()> {
        self.overwrite(old, new).inspect_err(|_| {
            _ = self.file.write_all_at(old, 0);
            _ = self.file.set_len(old.len() as u64);
            _ = self.file.sync_all();
        })
    }

    /// Pads with spaces, so that a full disk shows before the old state is touched and the file is
    /// valid JSON between any two steps.
    fn overwrite(&self, old: &[u8], new: &[u8]) -> io::Result<()> {
        if !old.is_empty() && new.len() > old.len() {
            self.file.write_all_at(&vec![b' '; new.len() - old.len()], old.len() as u64)?;
            self.file.sync_data()?;
        }
        let mut padded = new.to_vec();
        padded.resize(old.len().max(new.len()), b' ');
        self.file.write_all_at(&padded, 0)?;
        self.file.set_len(new.len() as u64)?;
        self.file.sync_all()?;
        if self.is_new { sync_parent(&self.path) } else { Ok(()) }
    }

    pub fn release(self) -> io::Result<()> {
        if self.is_new && self.is_in_place() && self.file.metadata()?.len() == 0 {
            fs::remove_file(&self.path)?;
            _ = self.new_dirs.iter().try_for_each(fs::remove_dir);
        }
        fcntl::unlock(&self.file)
    }
}

fn open_or_create(path: &Path) -> io::Result<(File, bool)> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    match options.clone().create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok((options.open(path)?, false)),
        created => Ok((created?, true)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}

/// Whole or not at all, synced, and readable by the owner alone.
pub fn write_backup(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = atomic_write_file::OpenOptions::new().mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.commit()
}
