//! An ordinary session on the upstream, which watches its catalog for what the stream does not tell.

use std::time::Duration;

use freshet_catalog::{FollowedTable, PublishedTable, Upstream};
use freshet_types::Result;

use crate::link::publication::Publications;
use crate::link::slot::{Conversation, Lsn, Sender};
use crate::link::timed_out;

/// A server that takes longer over its catalog is taken to be gone.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Origin<'a> {
    pub upstream: &'a Upstream,
    pub session: Conversation,
    pub publications: Publications,
}

/// How the published tables differ from what they were when they were copied.
pub(super) struct Survey {
    /// Whether one has come or gone, or must be copied again.
    pub is_stale: bool,
    /// Those that differ only in having a new file. A TRUNCATE in the stream may yet explain that.
    pub rewritten: Vec<PublishedTable>,
    /// The stream has all that the survey has seen, once it has got here.
    pub end: Lsn,
}

fn has_same_shape(old: &PublishedTable, now: &PublishedTable) -> bool {
    *old == PublishedTable {
        file: old.file,
        changed_by: old.changed_by,
        column_versions: old.column_versions.clone(),
        ..now.clone()
    }
}

/// An ALTER of a column that rewrites nothing, and leaves its type, has changed no row.
pub(super) fn is_unchanged(old: &PublishedTable, now: &PublishedTable) -> bool {
    old.oid == now.oid && old.file == now.file && has_same_shape(old, now)
}

impl<'a> Origin<'a> {
    pub async fn open(upstream: &'a Upstream) -> Result<Self> {
        let mut session = Conversation::open(&upstream.connection.0, false).await?;
        let check = tokio::time::timeout(ANSWER_TIMEOUT, Publications::check(&mut session, upstream));
        Ok(Self { upstream, publications: check.await.map_err(timed_out)??, session })
    }

    pub async fn sender(&mut self) -> Result<Sender> {
        Sender::open(&self.upstream.connection.0, &mut self.session).await
    }

    pub async fn tables(&mut self) -> Result<Vec<PublishedTable>> {
        tokio::time::timeout(ANSWER_TIMEOUT, self.publications.tables(&mut self.session)).await.map_err(timed_out)?
    }

    pub async fn survey(&mut self, copied: &[FollowedTable]) -> Result<Survey> {
        let tables = self.tables().await?;
        let end = tokio::time::timeout(ANSWER_TIMEOUT, Lsn::current(&mut self.session)).await.map_err(timed_out)??;
        let mut survey = Survey { is_stale: tables.len() != copied.len(), rewritten: Vec::new(), end };
        // Both are in the order of their ids.
        for (FollowedTable { published: old, .. }, now) in copied.iter().zip(tables) {
            if !has_same_shape(old, &now) || (old.file != now.file && old.column_versions != now.column_versions) {
                survey.is_stale = true;
            } else if old.file != now.file {
                survey.rewritten.push(now);
            }
        }
        Ok(survey)
    }
}
