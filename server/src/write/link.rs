//! A foreign key, as the writers of its two tables go by it.
//!
//! Whoever makes a row refer to a key holds the key's *reference lock* shared, and whoever takes the key from the parent
//! holds it exclusively, each until the commit is visible. With the lock in hand, the latest rows of the other table
//! therefore tell the truth. An update that leaves the key alone takes no such lock, on either side, but `FOR UPDATE`
//! takes it as a deletion would.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use freshet_catalog::{Catalog, ForeignKey, Object, Relation, slot_expr};
use freshet_plan::Expr;
use freshet_plan::eval::Evaluator;
use freshet_txn::{Key, Mode};
use freshet_types::text::{describe_row, quote_ident};
use freshet_types::{Context, Error, Oid, Result, Type, batch_of, error, row};
use hashbrown::HashSet;

use super::keys::{Keys, reader_of};
use crate::duties::{Cause, Duty};
use crate::transaction::SessionTransaction;

pub(super) struct Link {
    catalog: Arc<Catalog>,
    object: Arc<Object>,
    pub key: ForeignKey,
    /// Of the parent's columns. These, and the slots of `key`, are in the order of the parent's index.
    pub types: Vec<Type>,
}

pub(super) fn taken(columns: &[ArrayRef], rows: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from_iter_values(rows.map(|row| row as u32).collect::<Vec<_>>()), None)?)
}

/// A value that the other type cannot hold becomes NULL, and so equals none of that type.
pub(super) fn converted(values: &ArrayRef, from: Type, to: Type, context: &Context) -> Result<ArrayRef> {
    if from == to {
        return Ok(values.clone());
    }
    let input = slot_expr(0, from);
    let (row, cast) = (Vec::from_iter(input.as_column()), Expr::TryCast { input: Box::new(input), to: to.into() });
    Evaluator::new(&cast, &row, &[], context)?.evaluate(&batch_of(vec![values.clone()], values.len())?)
}

/// Some slots of a batch that has the relation's columns.
fn columns_at(relation: &Relation, rows: &RecordBatch, slots: &[usize]) -> Vec<ArrayRef> {
    slots
        .iter()
        .map(|slot| rows.column(relation.columns.partition_point(|column| column.slot < *slot)).clone())
        .collect()
}

/// Each key once, but for those that are the same in `other`.
fn distinct<'a>(keys: &'a Keys, other: Option<&Keys>) -> Vec<(usize, &'a [u8])> {
    let mut all: Vec<_> =
        keys.iter().filter(|&(row, key)| other.is_none_or(|other| other.get(row) != Some(key))).collect();
    if all.len() > 1 {
        let mut seen = HashSet::new();
        all.retain(|(_, key)| seen.insert(*key));
    }
    all
}

impl Link {
    /// `None` if it has been dropped.
    pub fn new(catalog: &Arc<Catalog>, id: Oid) -> Option<Self> {
        let object = catalog.get(id)?.clone();
        let mut key = object.foreign_key()?.clone();
        let (index, parent) = (catalog.get(key.index)?.index()?, catalog.relation(key.parent).ok()?);
        let own = |slot: &usize| Some(key.slots[key.parent_slots.iter().position(|other| other == slot)?]);
        (key.slots, key.parent_slots) = (index.slots.iter().map(own).collect::<Option<_>>()?, index.slots.clone());
        Some(Self {
            catalog: catalog.clone(),
            types: index.slots.iter().map(|slot| parent.slots[*slot]).collect(),
            object,
            key,
        })
    }

    pub fn child(&self) -> Oid {
        self.object.parent
    }

    pub fn keys(&self, columns: Vec<ArrayRef>) -> Result<Keys> {
        Keys::new(self.key.index, &self.types, columns)
    }

    /// The slots of the key in rows of the child.
    pub fn slots_of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(columns_at(self.catalog.relation(self.child())?, rows, &self.key.slots))
    }

    fn slot_types(&self) -> Result<Vec<Type>> {
        let child = self.catalog.relation(self.child())?;
        Ok(self.key.slots.iter().map(|&slot| child.slots[slot]).collect())
    }

    /// What these slots of the child refer to.
    pub fn keys_of_slots(&self, slots: &[ArrayRef], context: &Context) -> Result<Keys> {
        let own = self.slot_types()?;
        let convert = |at: usize| converted(&slots[at], own[at], self.types[at], context);
        self.keys((0..slots.len()).map(convert).collect::<Result<_>>()?)
    }

    /// The same for rows that are to be stored. Fails for a key that no parent could ever have.
    pub fn checked_keys(&self, slots: &[ArrayRef], context: &Context) -> Result<Keys> {
        let keys = self.keys_of_slots(slots, context)?;
        for row in (0..slots[0].len()).filter(|&row| keys.get(row).is_none()) {
            match slots.iter().filter(|slot| slot.is_null(row)).count() {
                0 => return Err(self.orphan_as(&self.slot_types()?, &Cause::Added, slots, row, context)),
                nulls if self.key.rules.is_match_full && nulls < slots.len() => {
                    return Err(self
                        .violation(&Cause::Added)
                        .with_detail("MATCH FULL does not allow mixing of null and nonnull key values."));
                }
                _ => {}
            }
        }
        Ok(keys)
    }

    /// The keys that rows of the parent have.
    pub fn parent_keys(&self, rows: &RecordBatch) -> Result<Keys> {
        self.keys(columns_at(self.catalog.relation(self.key.parent)?, rows, &self.key.parent_slots))
    }

    pub fn reference_lock(&self, key: &[u8]) -> Key {
        Key::value(self.key.parent, &[&self.key.index.0.to_be_bytes(), key].concat())
    }

    /// Comes before any reference lock. A transaction with too many takes this one exclusively in their place.
    pub async fn enter(&self, work: &mut SessionTransaction) -> Result<()> {
        work.lock(&[Key::object(self.key.index)], Mode::Shared, "relation").await
    }

    async fn lock(&self, work: &mut SessionTransaction, keys: &[(usize, &[u8])], mode: Mode) -> Result<()> {
        self.enter(work).await?;
        if keys.len() == 1 || !work.transaction.is_alone_in(self.key.index) {
            let locks: Vec<_> = keys.iter().map(|(_, key)| self.reference_lock(key)).collect();
            work.lock(&locks, mode, "tuple").await?;
            work.transaction.escalate(self.key.index);
        }
        Ok(())
    }

    /// The rows of those keys that the parent lacks now.
    pub fn missing<'a>(
        &self,
        work: &SessionTransaction,
        keys: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> Result<Vec<usize>> {
        let (mut parent, mut missing) = (work.latest(self.key.parent)?, Vec::new());
        for (row, key) in keys {
            loop {
                match parent.has_key(self.key.index, key)? {
                    Some(is_there) => break missing.extend((!is_there).then_some(row)),
                    None => parent = work.backend.interrupt.check().and_then(|()| work.latest(self.key.parent))?,
                }
            }
        }
        Ok(missing)
    }

    fn owe(&self, work: &mut SessionTransaction, keys: Vec<ArrayRef>, cause: Cause) {
        work.duties.due.push_back(Duty { foreign_key: self.object.id, keys, cause });
    }

    /// For rows of the child that have been stored, perhaps in the place of rows with the keys `before`.
    pub async fn refer(&self, work: &mut SessionTransaction, keys: &Keys, before: Option<&Keys>) -> Result<()> {
        let wanted = distinct(keys, before);
        if wanted.is_empty() {
            return Ok(());
        }
        self.lock(work, &wanted, Mode::Shared).await?;
        let missing = self.missing(work, wanted.into_iter())?;
        if !missing.is_empty() {
            self.owe(work, taken(&keys.columns, missing.into_iter())?, Cause::Added);
        }
        Ok(())
    }

    /// For rows of the parent that have been deleted, or have become `new`.
    pub async fn release(
        &self,
        work: &mut SessionTransaction,
        old: &RecordBatch,
        new: Option<&RecordBatch>,
    ) -> Result<()> {
        let (old, new) = (self.parent_keys(old)?, new.map(|rows| self.parent_keys(rows)).transpose()?);
        let mut gone = distinct(&old, new.as_ref());
        if let Some(new) = new.as_ref().filter(|_| !self.types.iter().all(|ty| ty.compares_natively())) {
            // As in PostgreSQL, 1.0 has changed when it has become 1.00.
            let [was, now] = [&old, new].map(|keys| row::encode(&keys.columns, keys.columns[0].len()));
            gone.extend(old.iter().filter(|&(at, key)| new.get(at) == Some(key) && was.get(at) != now.get(at)));
        }
        if gone.is_empty() {
            return Ok(());
        }
        self.lock(work, &gone, Mode::Exclusive).await?;
        let of = |keys: &Keys| taken(&keys.columns, gone.iter().map(|key| key.0));
        self.owe(work, of(&old)?, new.as_ref().map(of).transpose()?.map_or(Cause::Deleted, Cause::Changed));
        Ok(())
    }

    fn violation(&self, cause: &Cause) -> Error {
        let (name, child, parent) =
            (&self.object.name, self.catalog.name_of(self.child()), self.catalog.name_of(self.key.parent));
        let mut error = match cause {
            Cause::Added => error!(
                FOREIGN_KEY_VIOLATION,
                "insert or update on table \"{child}\" violates foreign key constraint \"{name}\""
            ),
            _ => error!(
                FOREIGN_KEY_VIOLATION,
                "update or delete on table \"{parent}\" violates foreign key constraint \"{name}\" on table \"{child}\""
            ),
        };
        (error.table, error.constraint) = (Some(child.to_owned()), Some(name.clone()));
        error
    }

    /// 23503, for the key in `row` of `keys`.
    pub fn orphan(&self, cause: &Cause, keys: &[ArrayRef], row: usize, context: &Context) -> Error {
        self.orphan_as(&self.types, cause, keys, row, context)
    }

    fn orphan_as(&self, types: &[Type], cause: &Cause, keys: &[ArrayRef], row: usize, context: &Context) -> Error {
        let (changed, slots, state, other) = match cause {
            Cause::Added => (self.child(), &self.key.slots, "is not present in", self.key.parent),
            _ => (self.key.parent, &self.key.parent_slots, "is still referenced from", self.child()),
        };
        let table =
            self.catalog.relation(changed).ok().filter(|_| reader_of(&self.catalog, changed, context).is_some());
        let key = table.map_or_else(String::new, |table| {
            let names: Vec<_> = slots
                .iter()
                .filter_map(|slot| table.column_at(*slot))
                .map(|column| quote_ident(&column.name))
                .collect();
            format!(" ({})={}", names.join(", "), describe_row(types, keys, row, context))
        });
        self.violation(cause).with_detail(format!("Key{key} {state} table \"{}\".", self.catalog.name_of(other)))
    }
}
