//! `pg_locks`. As in PostgreSQL, a lock on a row is listed only while somebody waits for it.

use std::sync::atomic::Ordering::Relaxed;

use freshet_functions::Function;
use freshet_functions::params::{INT4, INT4_ARRAY};
use freshet_txn::{Key, ListedLock, Mode};
use freshet_types::Oid;

use super::SystemView;
use crate::caller::Caller;

/// A session's own lock, or what it waits for.
#[derive(Default)]
struct Shown {
    kind: &'static str,
    database: Option<u32>,
    relation: Option<u32>,
    /// `classid`, `objid` and `objsubid`.
    object: Option<(u32, u32, i16)>,
    pid: i32,
    mode: &'static str,
    is_granted: bool,
}

pub(super) static VIEWS: &[SystemView] = &[view! { PG_CATALOG.pg_locks = 12073, |caller| for own in shown(caller) => {
    locktype: TEXT = own.kind, database: OID = own.database, relation: OID = own.relation, page: INT4, tuple: INT2,
    virtualxid: TEXT, transactionid: OID, classid: OID = own.object.map(|own| own.0), objid: OID = own.object.map(|own| own.1),
    objsubid: INT2 = own.object.map(|own| own.2), virtualtransaction: TEXT = format!("{}/1", own.pid), pid: INT4 = own.pid,
    mode: TEXT = own.mode, granted: BOOL = own.is_granted, fastpath: BOOL = false, waitstart: TIMESTAMPTZ,
}}];

pub(super) static FUNCTIONS: &[Function] =
    &[function!("pg_blocking_pids"(INT4) -> INT4_ARRAY, |caller, args| blockers(caller, args.int(0) as i32))];

/// Each with the process id of its session.
fn listed(caller: &Caller) -> Vec<(ListedLock, i32)> {
    let backends = caller.database.backends.all();
    let pid = |lock: &ListedLock| {
        backends.iter().find(|own| own.transaction.load(Relaxed) == lock.transaction).map(|own| own.pid)
    };
    caller.database.sequencer.listed_locks().into_iter().filter_map(|lock| pid(&lock).map(|pid| (lock, pid))).collect()
}

fn shown(caller: &Caller) -> Vec<Shown> {
    let of_transaction = |(lock, pid): (ListedLock, i32)| {
        let (id, is_exclusive) = (lock.key.within(), lock.mode == Mode::Exclusive);
        let object = caller.catalog.get(id);
        let is_relation =
            object.is_some_and(|own| own.relation().is_some() || own.index().is_some() || own.sequence().is_some());
        let (kind, mode) = match (lock.key == Key::object(id), is_exclusive) {
            (true, true) => ("relation", "AccessExclusiveLock"),
            (true, false) => ("relation", "RowExclusiveLock"),
            (false, true) => ("tuple", "ExclusiveLock"),
            (false, false) => ("tuple", "ShareLock"),
        };
        Shown {
            kind: if is_relation { kind } else { "object" },
            database: object.and_then(|own| caller.catalog.database_of(own)).map(|database| database.0),
            relation: is_relation.then(|| object.and_then(|own| own.index()).map_or(id, |index| index.relation).0),
            object: (!is_relation).then_some((0, id.0, 0)),
            pid,
            mode,
            is_granted: lock.is_granted,
        }
    };
    let advisory = |((Oid(database), numbers), pid): ((Oid, Vec<i64>), i32)| {
        let object = match numbers[..] {
            [number] => Some(((number >> 32) as u32, number as u32, 1)),
            [first, second] => Some((first as u32, second as u32, 2)),
            _ => None,
        };
        Shown {
            kind: "advisory",
            database: Some(database),
            object,
            pid,
            mode: "ExclusiveLock",
            is_granted: true,
            ..Shown::default()
        }
    };
    listed(caller)
        .into_iter()
        .map(of_transaction)
        .chain(caller.database.advisory_locks.all().into_iter().map(advisory))
        .collect()
}

fn blockers(caller: &Caller, pid: i32) -> Vec<i32> {
    let all = listed(caller);
    let Some((wanted, _)) = all.iter().find(|(lock, own)| *own == pid && !lock.is_granted) else { return Vec::new() };
    let blocks =
        |lock: &ListedLock| lock.is_granted && lock.key == wanted.key && lock.mode.max(wanted.mode) == Mode::Exclusive;
    all.iter().filter(|(lock, own)| *own != pid && blocks(lock)).map(|found| found.1).collect()
}
