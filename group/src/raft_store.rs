//! openraft's storage: its log is in the file `GROUP`, and its state machine is the charter.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{
    EntryResponder, IOFlushed, LogState, RaftLogReader, RaftLogStorage, RaftSnapshotBuilder, RaftStateMachine,
    Snapshot, SnapshotMeta,
};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, StoredMembership};

use crate::charter::Charter;
use crate::home::{Home, Papers, Types};
use crate::node::{Node, TICK};

pub type Data = Option<Charter>;

#[derive(Clone)]
pub struct Store(pub Arc<Home>);

impl Store {
    /// Raft would stop for good at an error, so this waits for the disk to work again. Until then the server does not vote.
    async fn write(&self, change: impl Fn(&mut Papers) + Send + Sync + 'static) -> io::Result<()> {
        let home = self.0.clone();
        let write = move || {
            while let Err(error) = home.update(&change) {
                tracing::error!(%error, "this server cannot vote");
                std::thread::sleep(10 * TICK);
            }
        };
        tokio::task::spawn_blocking(write).await.map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.read(|own| own.entries.iter().filter(|entry| range.contains(&entry.log_id.index)).cloned().collect()))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.read(|own| own.vote))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last = |own: &Papers| own.entries.last().map(|entry| entry.log_id).or(own.purged);
        Ok(self.0.read(|own| LogState { last_purged_log_id: own.purged, last_log_id: last(own) }))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, &vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(move |own| own.vote = Some(vote)).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let append = move |own: &mut Papers| {
            own.entries.retain(|kept| entries.first().is_none_or(|first| kept.log_id.index < first.log_id.index));
            own.entries.extend_from_slice(&entries);
        };
        self.write(append).await.map(|()| callback.io_completed(Ok(())))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(move |own| own.entries.retain(|entry| last.is_some_and(|last| entry.log_id.index <= last.index)))
            .await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(move |own| {
            own.entries.retain(|entry| entry.log_id.index > last.index);
            own.purged = Some(last);
        })
        .await
    }
}

/// The charter, and how far the log has been applied to it. After a restart it is applied again from the snapshot.
#[derive(Clone)]
pub struct Machine {
    node: Arc<Node>,
    meta: SnapshotMetaOf<Types>,
    charter: Data,
}

impl Machine {
    pub fn open(node: Arc<Node>) -> Self {
        let blank = SnapshotMeta { last_log_id: None, last_membership: StoredMembership::default() };
        let (meta, charter) = node.home.read(|own| own.snapshot.clone()).unwrap_or((blank, None));
        Self { node, meta, charter }
    }

    fn announce(&self) {
        self.charter.iter().for_each(|charter| self.node.observe(charter));
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Data;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Data>> {
        let (meta, charter) = (self.meta.clone(), self.charter.clone());
        let keep = move |own: &mut Papers| {
            if own.snapshot.as_ref().is_none_or(|kept| kept.0.last_log_id < meta.last_log_id) {
                own.snapshot = Some((meta.clone(), charter.clone()));
            }
        };
        Store(self.node.home.clone()).write(keep).await?;
        Ok(Snapshot { meta: self.meta.clone(), snapshot: self.charter.clone() })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Data;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Normal(proposal)
                    if proposal.version == self.charter.as_ref().map_or(1, |own| own.version + 1) =>
                {
                    self.charter = Some(proposal);
                }
                EntryPayload::Membership(voters) => {
                    self.meta.last_membership = StoredMembership::new(Some(entry.log_id), voters)
                }
                _ => {}
            }
            if let Some(responder) = responder {
                responder.send(self.charter.clone());
            }
        }
        self.announce();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, charter: Data) -> io::Result<()> {
        (self.meta, self.charter) = (meta.clone(), charter);
        self.build_snapshot().await.map(|_| self.announce())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Data>>> {
        Ok(self.node.home.read(|own| own.snapshot.clone()).map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}
