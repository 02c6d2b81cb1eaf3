//! The signals that would end the process. Once they are listened for, none of them does.

use std::io;

use futures::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    Interrupt,
    Terminate,
    HangUp,
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Option<Signal>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Self::with(Some(signal(SignalKind::hangup())?))
    }

    /// Deaf to a hang-up under `nohup`, which asks for the run to go on as if nothing had happened.
    pub fn listen_minding_nohup() -> io::Result<Self> {
        if is_ignored(libc::SIGHUP) { Self::with(None) } else { Self::listen() }
    }

    fn with(hang_up: Option<Signal>) -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())?, hang_up })
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        let hang_up = async { self.hang_up.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => Heard::Interrupt,
            _ = self.terminate.recv() => Heard::Terminate,
            Some(()) = hang_up => Heard::HangUp,
        }
    }

    pub fn forget_interrupt(&mut self) {
        self.interrupt.recv().now_or_never();
    }
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
