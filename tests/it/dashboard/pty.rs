//! The real executable in a pseudo-terminal, seen through a terminal emulator. The benchmark uses it too.

use std::{
    io::{Read, Write},
    num::NonZeroU16,
    process::Command,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};

/// Only keeps a broken test from hanging.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Seen {
    pub emulator: vt100::Parser,
    pub bytes: Vec<u8>,
    /// The other end has closed, or this end is about to.
    pub closed: bool,
}

pub struct Pty {
    pub child: Box<dyn Child + Send + Sync>,
    pub master: Option<Box<dyn MasterPty + Send>>,
    pub keyboard: Option<Box<dyn Write + Send>>,
    pub seen: Arc<(Mutex<Seen>, Condvar)>,
}

impl Pty {
    /// Runs the command with exactly the environment that was set on it.
    pub fn spawn(command: &Command, columns: u16, rows: u16) -> Self {
        let pair =
            portable_pty::native_pty_system().openpty(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.cwd(command.get_current_dir().unwrap());
        builder.env_clear();
        builder.env("TERM", "xterm-256color");
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));

        let emulator = vt100::Parser::new(NonZeroU16::new(rows).unwrap(), NonZeroU16::new(columns).unwrap(), 0);
        let seen = Arc::new((Mutex::new(Seen { emulator, bytes: Vec::new(), closed: false }), Condvar::new()));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        std::thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            loop {
                let length = reader.read(&mut chunk).unwrap_or(0);
                let Ok(mut seen) = shared.0.lock() else { break };
                seen.emulator.process(&chunk[..length]);
                seen.bytes.extend(&chunk[..length]);
                seen.closed |= length == 0;
                shared.1.notify_all();
                if seen.closed {
                    break;
                }
            }
        });
        let child = pair.slave.spawn_command(builder).unwrap();
        Self { child, keyboard: Some(pair.master.take_writer().unwrap()), master: Some(pair.master), seen }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, holds: impl Fn(&Seen) -> bool) -> &mut Self {
        let (seen, changed) = &*self.seen;
        let waiting = |seen: &mut Seen| !holds(seen) && !seen.closed;
        let seen = changed.wait_timeout_while(seen.lock().unwrap(), PATIENCE, waiting).unwrap().0;
        assert!(holds(&seen), "no {what} on:\n{}", seen.emulator.screen().contents());
        drop(seen);
        self
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        self.wait_until(&format!("{text:?}"), |seen| seen.emulator.screen().contents().contains(text))
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
        }
    }
}
