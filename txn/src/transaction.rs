//! One transaction's private writes and its locks.
//!
//! It knows nothing of SQL. Its caller locks a relation before changing it, and a row before deleting it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use freshet_storage::{Change, Durability, IndexSpec, Layout, NewestTime, Op, RowId, Slot, Stamp, Status, Storage};
use freshet_types::{BATCH_ROWS, Epoch, Error, Micros, Offset, Oid, Result};

use crate::holds::EVERY_RELATION;
use crate::locks::{Key, Mode, TransactionId, Wait};
use crate::pending::Pending;
use crate::replicas::Term;
use crate::rewrite::Rewrite;
use crate::row_set::RowSet;
use crate::sequencer::{Commit, Sequencer};
use crate::view::{FIRST_OWN_ROW, View};
use crate::world::World;

/// A commit of this many changes to a relation is a bulk load.
const BULK_ROWS: u64 = 1 << 16;

#[derive(Clone, Default)]
struct Writes {
    relations: BTreeMap<Oid, Pending>,
    /// All but the changes to rows, in the order made.
    ops: Vec<(Oid, Op)>,
}

/// Which locks a transaction had at some moment.
#[derive(Clone, Copy)]
pub struct LockMark(usize);

pub struct Savepoint {
    writes: Writes,
    locks: LockMark,
}

/// Dropping it rolls it back.
pub struct Transaction {
    sequencer: Arc<Sequencer>,
    id: TransactionId,
    /// In which it began.
    term: Term,
    start: Option<Micros>,
    writes: Writes,
    locks: Vec<(Key, Mode)>,
    has_holds: bool,
    locate: Option<(Oid, Arc<OnceLock<Offset>>)>,
}

impl Transaction {
    pub fn begin(sequencer: &Arc<Sequencer>) -> Self {
        let (id, sequencer) = (sequencer.next_transaction(), sequencer.clone());
        Self {
            term: sequencer.open_term(),
            sequencer,
            id,
            start: None,
            writes: Writes::default(),
            locks: Vec::new(),
            has_holds: false,
            locate: None,
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether the server has been the primary ever since it began.
    pub fn may_write(&self) -> bool {
        self.sequencer.takes_writes() && self.term == self.sequencer.open_term()
    }

    /// `now()`, which is fixed by the first call of this or of [`hold`](Self::hold).
    pub fn start(&mut self) -> Micros {
        *self.start.get_or_insert_with(|| self.sequencer.holds.now())
    }

    /// Keeps the clock of `relation` from passing the transaction's start until it ends.
    pub fn hold(&mut self, relation: Oid) {
        (self.start, self.has_holds) = (Some(self.sequencer.holds.hold(self.id, relation, self.start)), true);
    }

    /// As [`start`](Self::start), for a transaction that may yet write anywhere. While it is young it holds every clock.
    pub fn hold_all(&mut self) -> Micros {
        self.hold(EVERY_RELATION);
        self.start()
    }

    pub fn has_written(&self, relation: Oid) -> bool {
        self.writes.relations.contains_key(&relation)
    }

    /// Takes keys in order while they are free, and gives how many it went through.
    pub fn try_lock(&mut self, keys: &[Key], mode: Mode) -> usize {
        self.sequencer.locks.try_all(self.id, keys, mode, &mut self.locks)
    }

    /// Takes every key if all are free. Otherwise it gives up all since `before`, and tells of one that is busy.
    pub fn try_lock_all(&mut self, locks: &[(&[Key], Mode)], before: LockMark) -> Option<(Key, Mode)> {
        let busy = locks.iter().find_map(|&(keys, mode)| Some((*keys.get(self.try_lock(keys, mode))?, mode)));
        busy.inspect(|_| self.unlock_since(before))
    }

    pub fn lock_mark(&self) -> LockMark {
        LockMark(self.locks.len())
    }

    pub fn unlock_since(&mut self, LockMark(held): LockMark) {
        let released = self.locks.split_off(held.min(self.locks.len()));
        self.sequencer.locks.release(self.id, &released);
    }

    /// Waits for a key that [`try_lock`](Self::try_lock) found busy. Dropping the future gives up.
    pub async fn wait_for(&mut self, key: Key, mode: Mode) -> Result<()> {
        self.sequencer.locks.wait(self.id, key, mode).await?;
        self.locks.push((key, mode));
        Ok(())
    }

    /// Tells deadlock detection that the transaction waits for whoever holds `key` exclusively.
    pub fn depend_on(&self, key: Key) -> Result<Wait> {
        self.sequencer.locks.depend(self.id, key)
    }

    /// Locks all of `relation` if the transaction's locks have outgrown their share of memory and it need not wait.
    pub fn escalate(&mut self, relation: Oid) {
        if self.locks.len() > self.sequencer.most_locks {
            self.try_lock(&[Key::object(relation)], Mode::Exclusive);
        }
    }

    /// Whether nobody else can be writing to `relation`, so that its rows and keys need no locks.
    pub fn is_alone_in(&self, relation: Oid) -> bool {
        self.sequencer.locks.is_exclusive(self.id, Key::object(relation))
    }

    fn storage(&self) -> &Storage {
        &self.sequencer.storage
    }

    /// A table or base stream as of `world`, with this transaction's writes.
    pub fn view(&self, world: &World, relation: Oid) -> Result<View> {
        let pending = self.writes.relations.get(&relation);
        // An older snapshot is read through the newest layout, as the catalog describes it.
        let newest = || self.sequencer.world().version(relation).or(world.version(relation)).map(|v| v.layout.clone());
        let layout = pending.map(|pending| pending.layout.clone()).or_else(newest).ok_or_else(|| missing(relation))?;
        let mut committed =
            world.version(relation).cloned().unwrap_or_else(|| self.storage().relation(relation, Vec::new()).into());
        if !Arc::ptr_eq(&committed.layout, &layout) {
            Arc::make_mut(&mut committed).layout = layout;
        }
        Ok(match pending {
            // The rows that others have replaced since that snapshot are not among the deleted.
            Some(pending) if pending.cleared_at > Some(world.epoch) => {
                View { own: Some(pending.own.clone()), ..View::of(Arc::new(committed.without_rows())) }
            }
            Some(pending) => View {
                committed: if pending.is_emptied { Arc::new(committed.without_rows()) } else { committed },
                own: Some(pending.own.clone()),
                deleted: pending.deleted.clone(),
            },
            None => View::of(committed),
        })
    }

    fn start_writing(&mut self, layout: Arc<Layout>) -> Result<()> {
        let own = Arc::new(self.storage().private_relation(&layout, FIRST_OWN_ROW)?);
        let (deleted, times, durability) = (RowSet::default(), Status::default(), Durability::Memory);
        let pending =
            Pending { layout, own, deleted, is_emptied: false, cleared_at: None, rewrite: None, times, durability };
        self.writes.relations.insert(pending.layout.relation, pending);
        Ok(())
    }

    fn pending(&mut self, relation: Oid, durability: Durability) -> Result<&mut Pending> {
        if !self.has_written(relation) {
            let layout = self.sequencer.world().version(relation).map(|version| version.layout.clone());
            self.start_writing(layout.ok_or_else(|| missing(relation))?)?;
        }
        let pending = self.writes.relations.get_mut(&relation).ok_or_else(|| missing(relation))?;
        pending.durability = pending.durability.max(durability);
        Ok(pending)
    }

    /// Adds rows, given every slot.
    pub fn insert(&mut self, relation: Oid, slots: Vec<ArrayRef>, rows: usize, durability: Durability) -> Result<()> {
        let stamp = Stamp { time: self.start(), ..Stamp::default() };
        let pending = self.pending(relation, durability)?;
        let own = Arc::make_mut(&mut pending.own);
        own.append(own.layout.insertions(slots, rows)?, stamp)?;
        own.drop_history()
    }

    /// Stops indexing the rows that it adds to a relation, for a caller that will look none of them up by key. The commit
    /// indexes them as ever.
    pub fn forgo_indexes(&mut self, relation: Oid) -> Result<()> {
        Arc::make_mut(&mut self.pending(relation, Durability::Memory)?.own).layout_mut().indexes.clear();
        Ok(())
    }

    pub fn saw_time(&mut self, relation: Oid, time: NewestTime) {
        self.writes.relations.entry(relation).and_modify(|pending| pending.times.see(time));
    }

    pub fn delete(&mut self, relation: Oid, ids: &[RowId], durability: Durability) -> Result<()> {
        let pending = self.pending(relation, durability)?;
        let (own_ids, committed): (Vec<RowId>, Vec<RowId>) = ids.iter().partition(|&&id| View::is_own(id));
        committed.into_iter().for_each(|id| pending.deleted.insert(id));
        pending.delete_own(&own_ids)
    }

    /// Runs `replace`, which deletes every row and adds it again, in the same order, with new values in `slots`. The
    /// committed rows that the transaction does nothing else to keep their ids. The caller holds the relation exclusively.
    pub fn rewrite(
        &mut self,
        relation: Oid,
        slots: &[usize],
        replace: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        assert!(!slots.is_empty(), "a commit tells a rewrite by its slots");
        let before = self.pending(relation, Durability::Memory)?.clone();
        replace(self)?;
        let after = self.pending(relation, Durability::Memory)?;
        after.rewrite = Rewrite::between(
            before.rewrite.as_ref(),
            (&before.own, &before.deleted),
            (&after.own, &after.deleted),
            slots,
        )?;
        Ok(())
    }

    /// Says that it has deleted every row as of `epoch`, so that it sees none in an older snapshot either.
    pub fn note_cleared(&mut self, relation: Oid, epoch: Epoch) -> Result<()> {
        self.pending(relation, Durability::Memory).map(|pending| pending.cleared_at = Some(epoch))
    }

    /// Forgets every row, with no retractions. The caller holds the relation exclusively.
    pub fn forget_all(&mut self, relation: Oid) -> Result<()> {
        let end = self.sequencer.world().version(relation).map_or(0, |version| version.next_offset());
        let (layout, durability) =
            self.pending(relation, Durability::Memory).map(|old| (old.layout.clone(), old.durability))?;
        self.start_writing(layout)?;
        self.pending(relation, durability)?.is_emptied = true;
        self.push(relation, Op::Forget(end));
        Ok(())
    }

    pub fn create(&mut self, relation: Oid, slots: Vec<Slot>) -> Result<()> {
        self.start_writing(self.storage().relation(relation, slots.clone()).layout)?;
        self.push(relation, Op::Create(slots));
        Ok(())
    }

    /// Builds an index over the committed rows and the transaction's own. The caller holds the relation exclusively.
    pub fn add_index(&mut self, relation: Oid, spec: IndexSpec, check: impl Fn() -> Result<()>) -> Result<()> {
        let mut committed = self.view(&self.sequencer.world(), relation)?.committed;
        let storage = self.sequencer.storage.clone();
        let built = storage.index(&committed.layout, spec.clone())?;
        Arc::make_mut(&mut committed).add_index(built.clone(), &check)?;
        let pending = self.pending(relation, Durability::Memory)?;
        pending.layout = committed.layout.clone();
        Arc::make_mut(&mut pending.own).add_index(storage.private_index(&pending.layout, spec.clone())?, &check)?;
        self.push(relation, Op::AddIndex { spec, built: Some(built) });
        Ok(())
    }

    /// Adds an op to the commit, and makes its effect on the relation's layout visible to the transaction.
    pub fn push(&mut self, id: Oid, op: Op) {
        let reshape = |layout: &mut Layout| match &op {
            Op::AddSlot(slot) => layout.slots.push(slot.clone()),
            Op::Retype(slot, ty) => layout.slots[*slot].retype(*ty),
            Op::DropIndex(dropped) => layout.indexes.retain(|index| index.id() != *dropped),
            Op::Compress(compression) => layout.compression = *compression,
            _ => {}
        };
        let is_base = || !self.sequencer.world().derivations.contains_key(&id);
        if matches!(op, Op::AddSlot(_) | Op::Retype(..) | Op::DropIndex(_) | Op::Compress(_))
            && is_base()
            && let Ok(pending) = self.pending(id, Durability::Memory)
        {
            reshape(Arc::make_mut(&mut pending.layout));
            reshape(Arc::make_mut(&mut pending.own).layout_mut());
        }
        if matches!(op, Op::Drop) {
            self.writes.relations.remove(&id);
        }
        self.writes.ops.push((id, op));
    }

    /// Makes the changes so far to a relation at least this durable.
    pub fn raise_durability(&mut self, relation: Oid, durability: Durability) {
        self.writes
            .relations
            .entry(relation)
            .and_modify(|pending| pending.durability = pending.durability.max(durability));
    }

    /// Fails if the transaction has changed the slots of one of these relations. Others cannot read those yet.
    pub fn check_settled(&self, relations: &[Oid]) -> Result<()> {
        let world = self.sequencer.world();
        let is_reshaped = |(id, op): &(Oid, Op)| {
            matches!(op, Op::AddSlot(_) | Op::Retype(..)) && relations.contains(id) && world.cell(*id).is_some()
        };
        if self.writes.ops.iter().any(is_reshaped) {
            let error =
                Error::unsupported("deriving a stream from a relation whose columns this transaction has changed");
            return Err(error.with_hint("Commit the change first."));
        }
        Ok(())
    }

    /// Whether its commit will replace or rebuild this derived stream.
    pub fn replaces(&self, stream: Oid) -> bool {
        self.writes.ops.iter().any(|(id, op)| *id == stream && matches!(op, Op::Follow(_)))
    }

    /// Whether its commit will have this relation forget its rows.
    pub fn forgets(&self, relation: Oid) -> bool {
        self.writes.relations.get(&relation).is_some_and(|pending| pending.is_emptied)
    }

    /// Whether its commit will say where this source is.
    pub fn places(&self, source: Oid) -> bool {
        self.writes.ops.iter().any(|(_, op)| matches!(op, Op::Intake(id, _) if *id == source))
    }

    /// A counter as this transaction would leave it.
    pub fn register(&self, id: Oid) -> Option<i64> {
        let own = self.writes.ops.iter().rev().find_map(|(of, op)| match op {
            Op::Register(value) if *of == id => Some(*value),
            _ => None,
        });
        own.unwrap_or_else(|| self.sequencer.world().registers.get(&id).copied())
    }

    /// Whether the last that it does to a counter is to remove it.
    pub fn drops_register(&self, id: Oid) -> bool {
        let last = self.writes.ops.iter().rfind(|(of, op)| *of == id && matches!(op, Op::Register(_)));
        matches!(last, Some((_, Op::Register(None))))
    }

    /// What the commit fills with the offset of its first change to a relation.
    pub fn first_offset(&mut self, relation: Oid) -> Arc<OnceLock<Offset>> {
        self.locate.insert((relation, Arc::default())).1.clone()
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { writes: self.writes.clone(), locks: self.lock_mark() }
    }

    pub fn roll_back_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        self.unlock_since(savepoint.locks);
        self.undo_to(savepoint)
    }

    /// Undoes the writes since a savepoint, and keeps the locks.
    pub fn undo_to(&mut self, savepoint: &Savepoint) -> Result<()> {
        let mut undone = std::mem::replace(&mut self.writes, savepoint.writes.clone());
        let storage = &self.sequencer.storage;
        self.writes
            .relations
            .iter_mut()
            .try_for_each(|(id, pending)| pending.take_back(undone.relations.remove(id), storage))
    }

    /// A relation's net changes: what it retracts, then what it adds in the order written.
    fn change(&self, relation: Oid, pending: &Pending) -> Result<Change> {
        let mut change = Change { times: pending.times.newest.clone(), ..Change::default() };
        if pending.deleted.is_empty() {
            change.blocks = pending.own.insertions().collect::<Result<_>>()?;
            return Ok(change);
        }
        let committed = self.view(&self.sequencer.world(), relation)?.committed;
        let retract = |ids: &mut dyn Iterator<Item = RowId>, blocks: &mut Vec<_>| {
            let mut ids = ids.peekable();
            while ids.peek().is_some() {
                for block in committed.retractions(&ids.by_ref().take(BATCH_ROWS).collect::<Vec<_>>()) {
                    blocks.push(block.and_then(|block| pending.layout.persisted(block))?);
                }
            }
            Ok::<_, Error>(())
        };
        let kept = pending.rewrite.as_ref().map(|rewrite| rewrite.kept(&pending.own)).transpose()?.unwrap_or_default();
        retract(&mut pending.deleted.iter().filter(|id| !kept.contains(*id)), &mut change.blocks)?;
        let Some(rewrite) = pending.rewrite.as_ref().filter(|_| !kept.is_empty()) else {
            change.blocks.extend(pending.own.insertions().collect::<Result<Vec<_>>>()?);
            return Ok(change);
        };
        (change.deletions, change.rewritten) = (change.blocks.len(), rewrite.slots.clone());
        retract(&mut kept.iter(), &mut change.blocks)?;
        let mut ids = kept.iter();
        for rows in pending.own.scan(pending.layout.all_slots()) {
            let rows = rows?;
            let ids: Vec<_> = ids.by_ref().take(rows.num_rows()).collect();
            let added = rows.slice(ids.len(), rows.num_rows() - ids.len());
            if !ids.is_empty() {
                change.blocks.push(committed.replacements(&ids, &rows.slice(0, ids.len()))?);
            }
            if added.num_rows() > 0 {
                change.blocks.push(
                    pending.layout.persisted(pending.layout.insertions(added.columns().to_vec(), added.num_rows())?)?,
                );
            }
        }
        Ok(change)
    }

    /// Once this returns, the writes are as durable as they asked to be, and every later world has them. Whether
    /// it succeeds or not, the transaction is over and should be dropped, which frees its locks.
    pub fn commit(&mut self) -> Result<()> {
        let mut commit = Commit {
            must_sync: !self.writes.ops.is_empty(),
            term: Some(self.term),
            locate: self.locate.take(),
            ..Commit::default()
        };
        let (mut changes, mut loaded) = (Vec::new(), Vec::new());
        for (&id, pending) in &self.writes.relations {
            let change = self.change(id, pending)?;
            if change.rows() == 0 {
                continue;
            }
            commit.must_sync |= pending.durability == Durability::Sync;
            if pending.durability == Durability::Memory && !self.sequencer.is_replicated() {
                commit.unlogged.push(id);
            } else if change.blocks.iter().any(|block| block.is_large()) {
                // Last first: the persist workers are coming from the other end.
                let large = change.blocks.iter().rev().filter(|block| block.is_large());
                self.storage().blocks().make_durable(large).inspect_err(|error| self.sequencer.report(error))?;
            }
            loaded.extend((change.rows() >= BULK_ROWS).then_some(id));
            changes.push((id, Op::Change(change)));
        }
        commit.ops = std::mem::take(&mut self.writes.ops);
        commit.ops.extend(changes);
        if !commit.ops.is_empty() {
            self.sequencer.commit(commit)?;
        }
        loaded.into_iter().for_each(|id| self.store_indexes(id));
        Ok(())
    }

    /// A read in an index's order first writes out its cached changes. A bulk load should not leave that to the next page.
    fn store_indexes(&self, relation: Oid) {
        let world = self.sequencer.world();
        for index in world.version(relation).iter().flat_map(|version| version.layout.indexes.iter()) {
            // The entries stay cached if this fails, and the next checkpoint reports why.
            let _ = index.flush_some(&mut { usize::MAX });
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.has_holds {
            self.sequencer.holds.release(self.id);
        }
        self.sequencer.locks.release(self.id, &self.locks);
    }
}

fn missing(relation: Oid) -> Error {
    freshet_types::error!(UNDEFINED_TABLE, "relation with OID {relation} does not exist")
}
