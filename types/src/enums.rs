//! The labels of enum types.
//!
//! A value is stored as a code that sorts as its label does and never changes, so comparing needs no catalog. Reading
//! and printing need the labels, also where there is no session. So the catalog publishes them here, for the process.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};

use serde::{Deserialize, Serialize};

use crate::{Oid, Result, error};

/// The type's oid, in a form that leaves a [`Type`](crate::Type) small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Oid", into = "Oid")]
pub struct EnumId([u8; 4]);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Labels {
    /// Of the type.
    pub name: String,
    /// Raised by each change.
    pub version: u64,
    /// In the order of their codes.
    pub members: Vec<(i64, String)>,
}

static PUBLISHED: RwLock<BTreeMap<EnumId, Arc<Labels>>> = RwLock::new(BTreeMap::new());

/// Raised by each publication.
static EDITION: AtomicU64 = AtomicU64::new(0);

/// All labels, for another process, unless it has this `edition` of them.
pub fn published_since(edition: &mut u64) -> Option<Vec<(EnumId, Arc<Labels>)>> {
    let latest = EDITION.load(SeqCst);
    let all = || PUBLISHED.read().unwrap_or_else(PoisonError::into_inner).clone().into_iter().collect();
    (std::mem::replace(edition, latest) != latest).then(all)
}

pub fn withdraw_all() {
    PUBLISHED.write().unwrap_or_else(PoisonError::into_inner).clear();
}

impl From<Oid> for EnumId {
    fn from(id: Oid) -> Self {
        Self(id.0.to_be_bytes())
    }
}

impl From<EnumId> for Oid {
    fn from(id: EnumId) -> Self {
        Self(u32::from_be_bytes(id.0))
    }
}

impl EnumId {
    /// Leaves a later version alone, unless this one `is_rolled_back` to.
    pub fn publish(self, labels: Labels, is_rolled_back: bool) {
        let mut published = PUBLISHED.write().unwrap_or_else(PoisonError::into_inner);
        if is_rolled_back || published.get(&self).is_none_or(|known| known.version <= labels.version) {
            published.insert(self, Arc::new(labels));
            EDITION.fetch_add(1, SeqCst);
        }
    }

    fn published(self) -> Option<Arc<Labels>> {
        PUBLISHED.read().unwrap_or_else(PoisonError::into_inner).get(&self).cloned()
    }

    pub fn is_published(self) -> bool {
        self.published().is_some()
    }

    pub fn labels(self) -> Arc<Labels> {
        self.published().unwrap_or_default()
    }
}

impl Labels {
    pub fn label(&self, code: i64) -> &str {
        self.members.binary_search_by_key(&code, |member| member.0).map_or("", |at| &self.members[at].1)
    }

    pub fn code(&self, label: &str) -> Result<i64> {
        let found = self.members.iter().find(|member| member.1 == label).map(|member| member.0);
        found.ok_or_else(|| {
            error!(INVALID_TEXT_REPRESENTATION, "invalid input value for enum {}: \"{label}\"", self.name)
        })
    }
}
