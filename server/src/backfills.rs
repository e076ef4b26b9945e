//! The backfills that are running, for those who watch. The catalog has a new stream only once its CREATE has committed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use freshet_catalog::Object;
use freshet_engine::Progress;
use parking_lot::Mutex;

pub struct Filling {
    pub stream: Arc<Object>,
    pub progress: Arc<Progress>,
}

impl Filling {
    /// How many of its inputs' rows it has read, and how many there are.
    pub fn rows(&self) -> (u64, u64) {
        let total = self.progress.total.load(Relaxed);
        (self.progress.read.load(Relaxed).min(total), total)
    }

    pub fn fraction(&self) -> f64 {
        let (read, total) = self.rows();
        read as f64 / total.max(1) as f64
    }
}

#[derive(Default)]
pub struct Backfills(Mutex<Vec<Weak<Filling>>>);

impl Backfills {
    /// Lists one for as long as it lives.
    pub fn add(&self, stream: Arc<Object>) -> Arc<Filling> {
        let (filling, mut listed) = (Arc::new(Filling { stream, progress: Arc::default() }), self.0.lock());
        listed.retain(|other| other.strong_count() > 0);
        listed.push(Arc::downgrade(&filling));
        filling
    }

    pub fn all(&self) -> Vec<Arc<Filling>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
