//! Files that may hold secrets.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::Context;
use atomic_write_file::unix::OpenOptionsExt as _;

/// Writes a file that only its owner can read, and the directories above it.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(contents.as_ref())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// As `write`, but whole or not at all, and synced.
pub fn write_durably(path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = atomic_write_file::OpenOptions::new().preserve_mode(false).mode(0o600).open(path)?;
        file.write_all(contents.as_ref())?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A directory that only its owner can enter. Not in `.tfcompose/`, since the path of a socket must be short.
pub fn socket_dir() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("tfcompose").permissions(fs::Permissions::from_mode(0o700)).tempdir()
}
