//! Where a paused stream waits, even in the middle of a step.
//!
//! A step passes the gate at each of its checks, and once more when it is done. A pause begins after the last step that
//! was done, so a restart, which knows only that epoch, stops the stream at the same place.

use std::ops::Range;
use std::time::Duration;

use freshet_storage::Pause;
use freshet_types::{Epoch, Error, Interrupt, Result, error};
use parking_lot::{Condvar, Mutex};

const INTERRUPT_POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pause: Option<Pause>,
    /// The turns of a paused query that has been replaced since. They are never computed.
    voided: Vec<Range<Epoch>>,
    /// The epoch of the last step that was done.
    passed: Epoch,
}

fn abandoned() -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the changes missed during a pause or an outage are gone")
        .with_hint("They are kept up to --max-backlog. ALTER STREAM ... REBUILD computes the stream afresh.")
}

impl State {
    /// `None` if the turn of `epoch` must wait.
    fn verdict(&self, epoch: Epoch) -> Option<Result<()>> {
        match self.pause.filter(|pause| epoch > pause.after) {
            _ if self.voided.iter().any(|voided| voided.contains(&epoch)) => Some(Err(abandoned())),
            Some(pause) => pause.is_abandoned.then(|| Err(abandoned())),
            None => Some(Ok(())),
        }
    }
}

impl Gate {
    pub fn is_shut_to(&self, epoch: Epoch) -> bool {
        self.state.lock().verdict(epoch).is_none()
    }

    /// Waits while the stream is paused. Fails if its step of `epoch` must be given up.
    pub fn pass(&self, epoch: Epoch, is_done: bool, interrupt: &Interrupt) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            interrupt.check()?;
            if let Some(verdict) = state.verdict(epoch) {
                state.passed = if is_done { epoch } else { state.passed };
                return verdict;
            }
            self.changed.wait_for(&mut state, INTERRUPT_POLL);
        }
    }

    /// Lets through the turns up to `least`, or up to the last that was done, and gives that epoch.
    pub fn shut(&self, least: Epoch) -> Epoch {
        let mut state = self.state.lock();
        let after = state.passed.max(least);
        state.pause.get_or_insert(Pause { after, is_abandoned: false }).after
    }

    pub fn set(&self, pause: Option<Pause>) {
        self.state.lock().pause = pause;
        self.changed.notify_all();
    }

    /// Opens, for a successor that takes over where `turns` end.
    pub fn void(&self, turns: Range<Epoch>) {
        let mut state = self.state.lock();
        state.voided.push(turns);
        state.pause = None;
        self.changed.notify_all();
    }
}
