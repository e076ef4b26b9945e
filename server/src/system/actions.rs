//! The SQL functions that act on the server: sequences, settings, sleeping, signals and advisory locks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array};
use freshet_functions::params::{BOOL, FLOAT8, INT4, INT8, TEXT, TIMESTAMPTZ};
use freshet_functions::{Call, Function, Kernel, Param, Volatility, map_values};
use freshet_types::{Oid, Result, Severity, Type, Value, bail, error};

use crate::advisory::AdvisoryKey;
use crate::backend::Backend;
use crate::caller::Caller;
use crate::channels::Signal;
use freshet_catalog::{Privilege, Sequence};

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
    volatile("pg_notify", &[TEXT, TEXT], VOID, |call| {
        map_values(call, false, |args| {
            let signal = Signal::notify(args[0].as_str().unwrap_or_default(), args[1].as_str().unwrap_or_default())?;
            let caller = Caller::of(call.context)?;
            if !caller.database.is_primary() {
                bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute NOTIFY on a standby");
            }
            caller.backend.channels.add(signal).map(|()| "".into())
        })
    }),
    volatile("pg_sleep", &[FLOAT8], VOID, |call| each(call, sleep)),
    volatile("pg_cancel_backend", &[INT4], BOOL, |call| {
        each(call, |caller, args| signal(caller, args, Backend::cancel))
    }),
    volatile("pg_terminate_backend", &[INT4], BOOL, |call| {
        each(call, |caller, args| signal(caller, args, Backend::terminate))
    }),
    of_session("pg_backend_pid", INT4, |call| each(call, |caller, _| Ok(caller.backend.pid.into()))),
    of_session("txid_current", INT8, |call| each(call, |caller, _| Ok(Value::Int(caller.transaction as i64)))),
    of_session("pg_postmaster_start_time", TIMESTAMPTZ, |call| {
        each(call, |caller, _| Ok(caller.database.started.into()))
    }),
    volatile("pg_advisory_lock", &[INT8], VOID, |call| each(call, |caller, args| lock(caller, args, false))),
    volatile("pg_advisory_lock", &[INT4, INT4], VOID, |call| each(call, |caller, args| lock(caller, args, false))),
    volatile("pg_advisory_xact_lock", &[INT8], VOID, |call| each(call, |caller, args| lock(caller, args, true))),
    volatile("pg_advisory_xact_lock", &[INT4, INT4], VOID, |call| each(call, |caller, args| lock(caller, args, true))),
    volatile("pg_try_advisory_lock", &[INT8], BOOL, |call| {
        each(call, |caller, args| Ok(try_lock(caller, args, false).into()))
    }),
    volatile("pg_try_advisory_lock", &[INT4, INT4], BOOL, |call| {
        each(call, |caller, args| Ok(try_lock(caller, args, false).into()))
    }),
    volatile("pg_try_advisory_xact_lock", &[INT8], BOOL, |call| {
        each(call, |caller, args| Ok(try_lock(caller, args, true).into()))
    }),
    volatile("pg_advisory_unlock", &[INT8], BOOL, |call| each(call, unlock)),
    volatile("pg_advisory_unlock", &[INT4, INT4], BOOL, |call| each(call, unlock)),
    volatile("pg_advisory_unlock_all", &[], VOID, |call| each(call, unlock_all)),
];

/// A strict function of the session, called for each row.
fn each(call: &Call, function: impl Fn(&Caller, &[Value]) -> Result<Value>) -> Result<ArrayRef> {
    let caller = Caller::of(call.context)?;
    map_values(call, true, |args| function(caller, args))
}

fn void() -> Value {
    Value::Text(String::new())
}

/// The sequence that `id` names, if the role has one of `privileges` on it.
fn sequence<'a>(caller: &'a Caller, id: &Value, privileges: &[Privilege]) -> Result<(Oid, &'a str, &'a Sequence)> {
    let object = caller.catalog.object(Oid(id.as_int().unwrap_or(0) as u32))?;
    let Some(sequence) = object.sequence() else { bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", object.name) };
    // As in PostgreSQL, filling an identity column takes no privilege on its sequence.
    let is_for_identity = sequence.owned_by.is_some_and(|(table, slot)| {
        let column = caller.catalog.relation(table).ok().and_then(|relation| relation.column_at(slot));
        column.is_some_and(|column| column.identity.is_some())
            && privileges.contains(&Privilege::Usage)
            && caller.written.lock().contains(&table)
    });
    if !is_for_identity
        && !privileges.iter().any(|privilege| caller.catalog.has_privilege(caller.scope.role, object, *privilege))
    {
        return Err(object.permission_denied());
    }
    Ok((object.id, &object.name, sequence))
}

fn refuse_if_read_only(caller: &Caller, function: &str) -> Result<()> {
    if caller.backend.variables.lock().current.settings.is_read_only() {
        bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {function}() in a read-only transaction");
    }
    Ok(())
}

fn nextval(call: &Call) -> Result<ArrayRef> {
    let caller = Caller::of(call.context)?;
    refuse_if_read_only(caller, "nextval")?;
    let take = |id: &Value, count: usize| {
        let (id, name, sequence) = sequence(caller, id, &[Privilege::Usage, Privilege::Update])?;
        let values = caller.database.sequences.take(&caller.backend.restarts, id, name, sequence, count)?;
        caller
            .backend
            .sequence_values
            .lock()
            .extend(values.last().into_iter().flat_map(|&last| [(id, last), (Oid(0), id.0.into())]));
        Ok(values)
    };
    match call.args {
        [id] if id.is_constant && !id.is_null(0) => Ok(Arc::new(Int64Array::from(take(&id.value(0), call.rows)?))),
        _ => map_values(call, true, |args| take(&args[0], 1).map(|values: Vec<i64>| values[0].into())),
    }
}

fn currval(caller: &Caller, args: &[Value]) -> Result<Value> {
    let named = args.first().map(|id| sequence(caller, id, &[Privilege::Usage, Privilege::Select])).transpose()?;
    let values = caller.backend.sequence_values.lock();
    let last_used = || Some(Oid(*values.get(&Oid(0))? as u32)).filter(|&id| caller.catalog.get(id).is_some());
    let value = named.map(|named| named.0).or_else(last_used).and_then(|id| values.get(&id).copied());
    value.map(Value::Int).ok_or_else(|| {
        let what = named.map_or("lastval".to_owned(), |named| format!("currval of sequence \"{}\"", named.1));
        error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{what} is not yet defined in this session")
    })
}

fn setval(caller: &Caller, args: &[Value]) -> Result<Value> {
    refuse_if_read_only(caller, "setval")?;
    let (id, name, &Sequence { min, max, increment, .. }) = sequence(caller, &args[0], &[Privilege::Update])?;
    let (value, is_called) = (args[1].as_int().unwrap_or(0), args.get(2).and_then(Value::as_bool).unwrap_or(true));
    if !(min..=max).contains(&value) {
        bail!(
            NUMERIC_VALUE_OUT_OF_RANGE,
            "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
        );
    }
    caller.database.sequences.set(&caller.backend.restarts, id, value, is_called.then_some(increment))?;
    if is_called {
        caller.backend.sequence_values.lock().insert(id, value);
    }
    Ok(value.into())
}

fn set_config(call: &Call) -> Result<ArrayRef> {
    let caller = Caller::of(call.context)?;
    map_values(call, false, |args| {
        let name = args[0].as_str().ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
        let mut variables = caller.backend.variables.lock();
        variables.change(args[2].as_bool() == Some(true), |profile| profile.settings.set(name, args[1].as_str()))?;
        Ok(variables.current.settings.show(name)?.1.into())
    })
}

fn sleep(caller: &Caller, args: &[Value]) -> Result<Value> {
    let length = Duration::try_from_secs_f64(args[0].as_float().unwrap_or(0.0).max(0.0)).unwrap_or(Duration::MAX);
    let (started, _shown) = (Instant::now(), caller.backend.show_wait(("Timeout", "PgSleep")));
    while let Some(left) = length.checked_sub(started.elapsed()) {
        caller.backend.interrupt.check()?;
        std::thread::sleep(left.min(POLL));
    }
    Ok(void())
}

fn signal(caller: &Caller, args: &[Value], send: fn(&Backend)) -> Result<Value> {
    let pid = args[0].as_int().unwrap_or(0) as i32;
    let Some(backend) = caller.database.backends.get(pid) else {
        caller.backend.notices.push(Severity::Warning, error!(WARNING, "PID {pid} is not a Freshet backend process"));
        return Ok(false.into());
    };
    caller.catalog.check_signal(caller.scope.role, backend.user)?;
    send(&backend);
    Ok(true.into())
}

fn advisory_key(caller: &Caller, args: &[Value]) -> AdvisoryKey {
    (caller.scope.database, args.iter().filter_map(Value::as_int).collect())
}

fn try_lock(caller: &Caller, args: &[Value], is_for_transaction: bool) -> bool {
    caller.database.advisory_locks.try_lock(advisory_key(caller, args), caller.backend.pid, is_for_transaction)
}

fn unlock(caller: &Caller, args: &[Value]) -> Result<Value> {
    let was_held = caller.database.advisory_locks.unlock(&advisory_key(caller, args), caller.backend.pid);
    if !was_held {
        caller.backend.notices.push(Severity::Warning, error!(WARNING, "you don't own a lock of type ExclusiveLock"));
    }
    Ok(was_held.into())
}

fn lock(caller: &Caller, args: &[Value], is_for_transaction: bool) -> Result<Value> {
    let _shown = caller.backend.show_wait(("Lock", "advisory"));
    while !try_lock(caller, args, is_for_transaction) {
        caller.backend.interrupt.check()?;
        std::thread::sleep(POLL);
    }
    Ok(void())
}

fn unlock_all(caller: &Caller, _: &[Value]) -> Result<Value> {
    caller.database.advisory_locks.end_session(caller.backend.pid);
    Ok(void())
}
