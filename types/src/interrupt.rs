//! How one thread tells another to stop its statement.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};

use crate::{Error, Result};

/// Computation calls [`check`](Self::check) between batches; waits race against [`raised`](Self::raised).
#[derive(Debug, Default)]
pub struct Interrupt {
    is_raised: AtomicBool,
    inner: Mutex<Inner>,
    leader: OnceLock<Arc<Interrupt>>,
}

#[derive(Debug, Default)]
struct Inner {
    reason: Option<Error>,
    is_fatal: bool,
    waiters: Vec<Waker>,
}

impl Interrupt {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the running statement with `reason`.
    pub fn cancel(&self, reason: Error) {
        self.raise(reason, false);
    }

    /// Ends the running statement and then the connection. It cannot be cleared.
    pub fn terminate(&self, reason: Error) {
        self.raise(reason, true);
    }

    fn raise(&self, reason: Error, is_fatal: bool) {
        let mut inner = self.lock();
        if !inner.is_fatal {
            (inner.reason, inner.is_fatal) = (Some(reason), is_fatal);
            self.is_raised.store(true, Ordering::Release);
            inner.waiters.drain(..).for_each(Waker::wake);
        }
    }

    /// Forgets a cancellation, before the next statement starts.
    pub fn clear(&self) {
        if self.is_raised.load(Ordering::Acquire) {
            let mut inner = self.lock();
            if !inner.is_fatal {
                inner.reason = None;
                self.is_raised.store(false, Ordering::Release);
            }
        }
    }

    pub fn is_fatal(&self) -> bool {
        self.is_raised.load(Ordering::Acquire) && self.lock().is_fatal
    }

    /// Makes [`check`](Self::check) fail whenever the leader's does.
    pub fn follow(&self, leader: Arc<Self>) {
        self.leader.get_or_init(|| leader);
    }

    pub fn check(&self) -> Result<()> {
        if !self.is_raised.load(Ordering::Acquire) {
            return self.leader.get().map_or(Ok(()), |leader| leader.check());
        }
        self.lock().reason.clone().map_or(Ok(()), Err)
    }

    /// Waits until it is raised, and gives the reason.
    pub async fn raised(&self) -> Error {
        std::future::poll_fn(|task| {
            let mut inner = self.lock();
            if let Some(reason) = &inner.reason {
                return Poll::Ready(reason.clone());
            }
            if !inner.waiters.iter().any(|waiter| waiter.will_wake(task.waker())) {
                inner.waiters.push(task.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}
