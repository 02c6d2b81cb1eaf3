//! Whole-file write locks that exclude the stock binaries', and the processes that hold them.
//!
//! They belong to the open file description: a classic `fcntl` lock would end as soon as this
//! process closed any other descriptor of the file.

use std::{
    fs::{self, File, Metadata},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
};

fn control(file: &File, command: libc::c_int, kind: libc::c_short) -> io::Result<libc::flock> {
    // SAFETY: `flock` is plain integers, and zeros select the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind;
    // SAFETY: the descriptor is open, and these commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

/// False if someone else holds it.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match control(file, libc::F_OFD_SETLK, libc::F_WRLCK as _) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Closing is not enough: a child between fork and exec shares the description.
pub fn unlock(file: &File) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_UNLCK as _).map(drop)
}

fn conflicting_lock(file: &File) -> io::Result<Option<libc::flock>> {
    let lock = control(file, libc::F_OFD_GETLK, libc::F_WRLCK as _)?;
    Ok((lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock))
}

pub fn is_locked(file: &File) -> io::Result<bool> {
    Ok(conflicting_lock(file)?.is_some())
}

/// None if it is free, or the holder is hidden from us.
pub fn holding_process(file: &File) -> Option<u32> {
    let lock = conflicting_lock(file).ok()??;
    u32::try_from(lock.l_pid).ok().filter(|pid| *pid > 0).or_else(|| search_proc(&file.metadata().ok()?))
}

/// The kernel names no process for a lock like ours.
fn search_proc(locked: &Metadata) -> Option<u32> {
    let holds_it = |pid: &u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
        descriptors.any(|entry| {
            let target = format!("/proc/{pid}/fd/{}", entry.file_name().to_string_lossy());
            fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("OFDLCK"))
                && fs::metadata(target).is_ok_and(|open| is_same_file(&open, locked))
        })
    };
    fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(holds_it)
}

pub fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// The program and its subcommand. Other arguments may hold secrets.
pub fn command_of(pid: u32) -> Option<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = line.split('\0');
    let program = words.next()?.rsplit('/').next()?;
    let subcommand = words.next().filter(|word| word.chars().all(|letter| letter.is_ascii_lowercase()));
    Some(format!("{program} {}", subcommand.unwrap_or_default()).trim_end().to_owned())
}
