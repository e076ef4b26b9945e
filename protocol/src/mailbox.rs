//! The notifications that wait for a client. They are sent between its transactions.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::Notify;

pub struct Notification {
    /// Of the session that sent it.
    pub pid: i32,
    pub channel: String,
    pub payload: String,
}

#[derive(Default)]
pub struct Mailbox {
    /// With their size.
    waiting: Mutex<(Vec<Arc<Notification>>, usize)>,
    arrival: Notify,
}

impl Mailbox {
    /// Gives the size of all that now wait.
    pub fn post(&self, notification: Arc<Notification>, bytes: usize) -> usize {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.0.push(notification);
        waiting.1 += bytes;
        self.arrival.notify_one();
        waiting.1
    }

    pub(crate) fn take(&self) -> Vec<Arc<Notification>> {
        std::mem::take(&mut *self.waiting.lock().unwrap_or_else(PoisonError::into_inner)).0
    }

    pub(crate) async fn arrival(&self) {
        self.arrival.notified().await;
    }
}
