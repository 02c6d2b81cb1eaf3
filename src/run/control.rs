//! What the operator has asked of the run in hand.

use std::cell::{Cell, RefCell};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::plan::Digest;

#[derive(Default)]
pub struct Control {
    /// Nothing new may start. An apply that is under way goes on.
    pub stop: CancellationToken,
    /// Also stops an apply, once.
    pub interrupt: CancellationToken,
    pub force: CancellationToken,
    pub retry_writes: Notify,
    pub recover: Notify,
    /// Stopped by a wish to leave or to plan again, rather than by a signal or a hang-up.
    pub declined: Cell<bool>,
    /// From approval until the round's states are written.
    pub applying: Cell<bool>,
    awaited: RefCell<Option<Digest>>,
    approved: Notify,
}

impl Control {
    /// False if the run was stopped instead.
    pub async fn approval_of(&self, digest: &Digest) -> bool {
        self.awaited.replace(Some(digest.clone()));
        let approved = tokio::select! {
            biased;
            () = self.approved.notified() => !self.interrupt.is_cancelled(),
            () = self.stop.cancelled() => false,
        };
        self.awaited.take();
        approved
    }

    /// False unless that very plan is waiting.
    pub fn approve(&self, digest: &Digest) -> bool {
        let is_awaited = self.awaited.borrow_mut().take_if(|awaited| awaited == digest).is_some();
        if is_awaited {
            self.applying.set(true);
            self.approved.notify_one();
        }
        is_awaited
    }
}
