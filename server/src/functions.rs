//! The SQL functions that act on the server: sequences, settings, sleeping, signals and advisory locks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array};
use freshet_functions::params::{BOOL, FLOAT8, INT4, INT8, TEXT, TIMESTAMPTZ};
use freshet_functions::{Call, Function, Kernel, Param, Volatility, map_values};
use freshet_types::{Oid, Result, Severity, Type, Value, bail, error};
use parking_lot::Mutex;

use crate::backend::Backend;
use crate::catalog::{Privilege, Sequence};
use crate::host::SessionHost;

const REGCLASS: Param = Param::Exact(Type::REGCLASS);
const VOID: Param = Param::Exact(Type::VOID);

/// How often a sleeping function looks for a cancellation.
const POLL: Duration = Duration::from_millis(10);

const fn volatile(name: &'static str, params: &'static [Param], result: Param, kernel: Kernel) -> Function {
    Function::new(name, params, result, kernel).with_volatility(Volatility::Volatile)
}

const fn of_session(name: &'static str, result: Param, kernel: Kernel) -> Function {
    Function::new(name, &[], result, kernel).with_volatility(Volatility::Session)
}

pub static FUNCTIONS: &[Function] = &[
    volatile("nextval", &[REGCLASS], INT8, nextval),
    volatile("currval", &[REGCLASS], INT8, |call| each(call, currval)),
    volatile("lastval", &[], INT8, |call| each(call, currval)),
    volatile("setval", &[REGCLASS, INT8], INT8, |call| each(call, setval)),
    volatile("setval", &[REGCLASS, INT8, BOOL], INT8, |call| each(call, setval)),
    volatile("set_config", &[TEXT, TEXT, BOOL], TEXT, set_config),
    volatile("pg_sleep", &[FLOAT8], VOID, |call| each(call, sleep)),
    volatile("pg_cancel_backend", &[INT4], BOOL, |call| each(call, |host, args| signal(host, args, Backend::cancel))),
    volatile("pg_terminate_backend", &[INT4], BOOL, |call| {
        each(call, |host, args| signal(host, args, Backend::terminate))
    }),
    of_session("pg_backend_pid", INT4, |call| each(call, |host, _| Ok(host.backend.pid.into()))),
    of_session("txid_current", INT8, |call| each(call, |host, _| Ok(Value::Int(host.transaction as i64)))),
    of_session("pg_postmaster_start_time", TIMESTAMPTZ, |call| each(call, |host, _| Ok(host.database.started.into()))),
    volatile("pg_advisory_lock", &[INT8], VOID, |call| each(call, |host, args| lock(host, args, false))),
    volatile("pg_advisory_lock", &[INT4, INT4], VOID, |call| each(call, |host, args| lock(host, args, false))),
    volatile("pg_advisory_xact_lock", &[INT8], VOID, |call| each(call, |host, args| lock(host, args, true))),
    volatile("pg_advisory_xact_lock", &[INT4, INT4], VOID, |call| each(call, |host, args| lock(host, args, true))),
    volatile("pg_try_advisory_lock", &[INT8], BOOL, |call| {
        each(call, |host, args| Ok(try_lock(host, args, false).into()))
    }),
    volatile("pg_try_advisory_lock", &[INT4, INT4], BOOL, |call| {
        each(call, |host, args| Ok(try_lock(host, args, false).into()))
    }),
    volatile("pg_try_advisory_xact_lock", &[INT8], BOOL, |call| {
        each(call, |host, args| Ok(try_lock(host, args, true).into()))
    }),
    volatile("pg_advisory_unlock", &[INT8], BOOL, |call| each(call, unlock)),
    volatile("pg_advisory_unlock", &[INT4, INT4], BOOL, |call| each(call, unlock)),
    volatile("pg_advisory_unlock_all", &[], VOID, |call| each(call, unlock_all)),
];

/// A strict function of the session, called for each row.
fn each(call: &Call, function: impl Fn(&SessionHost, &[Value]) -> Result<Value>) -> Result<ArrayRef> {
    let host = SessionHost::of(call.context)?;
    map_values(call, true, |args| function(host, args))
}

fn void() -> Value {
    Value::Text(String::new())
}

/// The sequence that `id` names, if the role has one of `privileges` on it.
fn sequence<'a>(host: &'a SessionHost, id: &Value, privileges: &[Privilege]) -> Result<(Oid, &'a str, &'a Sequence)> {
    let object = host.catalog.object(Oid(id.as_int().unwrap_or(0) as u32))?;
    let Some(sequence) = object.sequence() else { bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", object.name) };
    // As in PostgreSQL, filling an identity column takes no privilege on its sequence.
    let is_for_identity = sequence.owned_by.is_some_and(|(table, slot)| {
        let column = host.catalog.relation(table).ok().and_then(|relation| relation.column_at(slot));
        column.is_some_and(|column| column.identity.is_some())
            && privileges.contains(&Privilege::Usage)
            && host.written.get() == Some(&table)
    });
    if !is_for_identity
        && !privileges.iter().any(|privilege| host.catalog.has_privilege(host.scope.role, object, *privilege))
    {
        return Err(object.permission_denied());
    }
    Ok((object.id, &object.name, sequence))
}

fn refuse_if_read_only(host: &SessionHost, function: &str) -> Result<()> {
    if host.backend.variables.lock().current.settings.is_read_only() {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {function}() in a read-only transaction");
    }
    Ok(())
}

fn nextval(call: &Call) -> Result<ArrayRef> {
    let host = SessionHost::of(call.context)?;
    refuse_if_read_only(host, "nextval")?;
    let take = |id: &Value, count: usize| {
        let (id, name, sequence) = sequence(host, id, &[Privilege::Usage, Privilege::Update])?;
        let values = host.database.sequences.take(id, name, sequence, count)?;
        host.backend
            .sequence_values
            .lock()
            .extend(values.last().into_iter().flat_map(|&last| [(id, last), (Oid(0), last)]));
        Ok(values)
    };
    match call.args {
        [id] if id.is_constant && !id.is_null(0) => Ok(Arc::new(Int64Array::from(take(&id.value(0), call.rows)?))),
        _ => map_values(call, true, |args| take(&args[0], 1).map(|values: Vec<i64>| values[0].into())),
    }
}

fn currval(host: &SessionHost, args: &[Value]) -> Result<Value> {
    let named = args.first().map(|id| sequence(host, id, &[Privilege::Usage, Privilege::Select])).transpose()?;
    let value = host.backend.sequence_values.lock().get(&named.map_or(Oid(0), |named| named.0)).copied();
    value.map(Value::Int).ok_or_else(|| {
        let what = named.map_or("lastval".to_owned(), |named| format!("currval of sequence \"{}\"", named.1));
        error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{what} is not yet defined in this session")
    })
}

fn setval(host: &SessionHost, args: &[Value]) -> Result<Value> {
    refuse_if_read_only(host, "setval")?;
    let (id, name, &Sequence { min, max, increment, .. }) = sequence(host, &args[0], &[Privilege::Update])?;
    let (value, is_called) = (args[1].as_int().unwrap_or(0), args.get(2).and_then(Value::as_bool).unwrap_or(true));
    if !(min..=max).contains(&value) {
        bail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
        );
    }
    host.database.sequences.set(id, i128::from(value) + if is_called { increment.into() } else { 0 })?;
    host.backend.sequence_values.lock().extend(is_called.then_some((id, value)));
    Ok(value.into())
}

fn set_config(call: &Call) -> Result<ArrayRef> {
    let host = SessionHost::of(call.context)?;
    map_values(call, false, |args| {
        let name = args[0].as_str().ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
        let mut variables = host.backend.variables.lock();
        variables.change(args[2].as_bool() == Some(true), |profile| profile.settings.set(name, args[1].as_str()))?;
        Ok(variables.current.settings.show(name)?.1.into())
    })
}

fn sleep(host: &SessionHost, args: &[Value]) -> Result<Value> {
    let length = Duration::try_from_secs_f64(args[0].as_float().unwrap_or(0.0).max(0.0)).unwrap_or(Duration::MAX);
    let (started, _shown) = (Instant::now(), host.backend.show_wait(("Timeout", "PgSleep")));
    while let Some(left) = length.checked_sub(started.elapsed()) {
        host.backend.interrupt.check()?;
        std::thread::sleep(left.min(POLL));
    }
    Ok(void())
}

fn signal(host: &SessionHost, args: &[Value], send: fn(&Backend)) -> Result<Value> {
    let pid = args[0].as_int().unwrap_or(0) as i32;
    let Some(backend) = host.database.backends.get(pid) else {
        host.backend.notices.push(Severity::Warning, error!(WARNING, "PID {pid} is not a Freshet backend process"));
        return Ok(false.into());
    };
    host.catalog.check_signal(host.scope.role, backend.user)?;
    send(&backend);
    Ok(true.into())
}

/// Exclusive locks on numbers that applications choose. Waits for them are not checked for deadlocks.
#[derive(Default)]
pub struct AdvisoryLocks(Mutex<HashMap<AdvisoryKey, AdvisoryLock>>);

/// The database, and one or two numbers.
type AdvisoryKey = (Oid, Vec<i64>);

struct AdvisoryLock {
    pid: i32,
    /// How often the session has taken it for itself.
    count: u64,
    is_held_by_transaction: bool,
}

impl AdvisoryLocks {
    fn release(&self, pid: i32, change: impl Fn(&mut AdvisoryLock)) {
        self.0.lock().retain(|_, lock| {
            if lock.pid == pid {
                change(lock);
            }
            lock.count > 0 || lock.is_held_by_transaction
        });
    }

    pub fn end_transaction(&self, pid: i32) {
        self.release(pid, |lock| lock.is_held_by_transaction = false);
    }

    pub fn end_session(&self, pid: i32) {
        self.release(pid, |lock| lock.count = 0);
    }
}

fn advisory_key(host: &SessionHost, args: &[Value]) -> AdvisoryKey {
    (host.scope.database, args.iter().filter_map(Value::as_int).collect())
}

fn try_lock(host: &SessionHost, args: &[Value], is_for_transaction: bool) -> bool {
    let (pid, mut locks) = (host.backend.pid, host.database.advisory_locks.0.lock());
    let lock =
        locks.entry(advisory_key(host, args)).or_insert(AdvisoryLock { pid, count: 0, is_held_by_transaction: false });
    if lock.pid == pid {
        lock.is_held_by_transaction |= is_for_transaction;
        lock.count += u64::from(!is_for_transaction);
    }
    lock.pid == pid
}

fn lock(host: &SessionHost, args: &[Value], is_for_transaction: bool) -> Result<Value> {
    let _shown = host.backend.show_wait(("Lock", "advisory"));
    while !try_lock(host, args, is_for_transaction) {
        host.backend.interrupt.check()?;
        std::thread::sleep(POLL);
    }
    Ok(void())
}

fn unlock(host: &SessionHost, args: &[Value]) -> Result<Value> {
    let (pid, locks) = (host.backend.pid, &host.database.advisory_locks);
    let held = locks
        .0
        .lock()
        .get_mut(&advisory_key(host, args))
        .filter(|lock| lock.pid == pid && lock.count > 0)
        .map(|lock| lock.count -= 1);
    match held {
        Some(()) => locks.release(pid, |_| ()),
        None => {
            host.backend.notices.push(Severity::Warning, error!(WARNING, "you don't own a lock of type ExclusiveLock"))
        }
    }
    Ok(held.is_some().into())
}

fn unlock_all(host: &SessionHost, _: &[Value]) -> Result<Value> {
    host.database.advisory_locks.end_session(host.backend.pid);
    Ok(void())
}
