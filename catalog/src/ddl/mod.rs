//! Plans the statements that define objects. Nothing here does I/O or waits.
//!
//! A statement is checked against one catalog and becomes a [`Plan`]. Whoever runs it takes the plan's locks, plans
//! again if the catalog has moved meanwhile, and then carries out the effects, in order, and stores the edits.

mod alter;
mod alter_column;
mod cluster;
mod connector;
mod default_privileges;
mod draft;
mod drop;
mod foreign_key;
mod function;
mod generated;
mod grant;
mod holders;
mod index;
mod kafka;
mod pin;
mod query;
mod rebind;
mod replace;
mod respell;
mod retype;
mod role;
mod schema;
mod sequence;
mod subscription;
mod table;
#[cfg(test)]
mod tests;
mod user_type;

use std::sync::Arc;

use freshet_plan::{Expr, Query};
use freshet_planner::bound::Start;
use freshet_planner::command::Ddl;
use freshet_types::{Error, Notice, Oid, Result, Type, Value};

use self::draft::Draft;
pub use self::index::{INDEX_METHODS, key_names};
pub use self::rebind::parse_query;
pub use self::respell::query_text;
pub use self::subscription::is_assignable;
pub use self::user_type::spells;
use crate::model::{Catalog, Edit, Namespace, Object, Scope};

pub struct Env<'a> {
    /// With the transaction's own edits.
    pub catalog: &'a Catalog,
    /// The database, the current role and the search path.
    pub scope: &'a Scope,
    /// `session_user`: the role that logged in, or the one that SET SESSION AUTHORIZATION chose.
    pub session_role: Oid,
    /// The same catalog as the binder sees it, system relations and the session's context included.
    pub binder: &'a dyn freshet_planner::catalog::Catalog,
    pub new_oid: &'a dyn Fn() -> Result<Oid>,
    /// Fails if a connection string cannot be used.
    pub check_connection: &'a dyn Fn(&str) -> Result<()>,
    /// Fails if a parameter cannot be set to this.
    pub check_setting: &'a dyn Fn(&str, &str) -> Result<()>,
    /// `check_function_bodies`.
    pub checks_function_bodies: bool,
    /// Whether retention has taken rows from a stream.
    pub has_forgotten: &'a dyn Fn(Oid) -> bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// With [`Effect::FillFrom`] it is `SELECT`, which the number of rows completes.
    pub tag: String,
    pub notices: Vec<Notice>,
    /// Sorted, with one for each object or name. None is on an object that the statement makes.
    pub locks: Vec<Lock>,
    /// One for each object, in the order of their ids.
    pub edits: Vec<Edit>,
    /// They refer to objects as `edits` leaves them.
    pub effects: Vec<Effect>,
    /// The name of the statement, if it may not run inside a transaction block (25001).
    pub outside_transaction: Option<&'static str>,
}

/// Held until the transaction ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lock {
    /// What a writer holds on a relation: it keeps the object from being changed or dropped.
    Shared(Oid),
    Exclusive(Oid),
    /// Exclusive, on a name that is about to be used.
    Name(Namespace, String),
    /// Exclusive, and taken by every edit of an object. Alone it keeps out other edits, and waits for no user.
    Definition(Oid),
}

/// Work on data. In an expression over a row, the column in slot `n` has the id `n`.
#[derive(Clone, Debug)]
pub enum Effect {
    /// A table, stream or derived stream with no rows. Each of its indexes follows as a [`Effect::BuildIndex`].
    CreateRelation(Oid),
    /// Its indexes go with it, with no effect of their own.
    DropRelation(Oid),
    /// In the rows that exist, the new slot holds `fill`.
    AddSlot {
        relation: Oid,
        ty: Type,
        fill: Value,
    },
    /// Gives every row new values. `from` is the type of each slot as the rows are now, and `values` has one
    /// expression over such a row for each slot that they will have: perhaps more, and perhaps of other types. They may
    /// be volatile. The indexes on a slot that changes are dropped before and built again after, by their own effects.
    RewriteRows {
        relation: Oid,
        from: Vec<Type>,
        values: Vec<Expr>,
    },
    /// Fails with 23505 if it is unique and the rows are not.
    BuildIndex {
        relation: Oid,
        index: Oid,
    },
    DropIndex {
        relation: Oid,
        index: Oid,
    },
    /// Fails with `error` if `condition` is false, not just NULL, for a row.
    Validate {
        relation: Oid,
        condition: Expr,
        error: freshet_types::Error,
    },
    /// Fails with 23503 if a row has no parent.
    ValidateForeignKey(Oid),
    Truncate(Oid),
    /// Gives a slot another type, whose values are stored in the same way.
    Relabel {
        relation: Oid,
        slot: usize,
        ty: Type,
    },
    /// `time` is a `timestamptz`.
    Advance {
        relation: Oid,
        time: freshet_types::Micros,
    },
    /// `nextval` will give `next`. A new sequence gets one too.
    SetSequence {
        sequence: Oid,
        next: i64,
    },
    /// It goes on from its last value, which must be within its new bounds.
    AlterSequence {
        sequence: Oid,
        was: crate::model::Sequence,
    },
    DropSequence(Oid),
    /// Sets a counter to the time of the commit.
    Mark(Oid),
    /// Inserts the rows of an optimised pull query, which gives every slot of the new table.
    FillFrom {
        relation: Oid,
        query: Box<Query>,
    },
    /// Follows the derived stream's [`Effect::CreateRelation`] and its index.
    StartDerived(Oid),
    /// Gives a derived stream a new dataflow at the commit.
    ReplaceDerived {
        stream: Oid,
        keeps_history: bool,
    },
    /// PAUSE, or RESUME.
    SetPaused {
        stream: Oid,
        is_paused: bool,
    },
    /// Fails with `refusal` if retention or TRUNCATE has made the stream, or an input of its old or new query, forget rows.
    CheckNothingForgotten {
        stream: Oid,
        inputs: Vec<Oid>,
        refusal: Error,
    },
    /// Makes sure that a connector can reach the other side, and for a publication makes the tables.
    Connect(Oid),
    /// Fails, since a source's target does not exist, with a hint that is made from the topic's first records.
    ProposeTarget {
        name: String,
        topic: Box<crate::model::Topic>,
        refusal: Error,
    },
    /// Moves a source on to where its `start` says, in each partition in which that is further.
    SkipToStart(Oid),
    /// If this is a source, time in its target is to stand still from the commit on.
    HoldTarget(Oid),
    /// For CREATE and RESTART.
    StartSubscription {
        subscription: Oid,
        start: Start,
    },
    DropSubscription(Arc<Object>),
    /// Fails with 55006 if another session is connected to it, or with `force` ends that session.
    VacateDatabase {
        database: Oid,
        force: bool,
    },
}

pub fn plan(ddl: &Ddl, env: &Env<'_>) -> Result<Plan> {
    let mut draft = Draft::new(env);
    let tag = match ddl {
        Ddl::CreateDatabase { name, owner } => draft.create_database(name, owner.as_ref()),
        Ddl::CreateSchema { name, owner, if_not_exists } => {
            draft.create_schema(name.as_deref(), owner.as_ref(), *if_not_exists)
        }
        Ddl::CreateTable(table) => draft.create_table(table),
        Ddl::CreateAs(create) => draft.create_as(create),
        Ddl::CreateIndex(index) => draft.create_index(index),
        Ddl::CreateSequence { name, if_not_exists, options } => draft.create_sequence(name, *if_not_exists, options),
        Ddl::CreateRole { name, options } => draft.create_role(name, options),
        Ddl::CreateSubscription(subscription) => draft.create_subscription(subscription),
        Ddl::FollowPublication { name, connection, publications, options } => {
            draft.follow_publication(name, connection, publications, options)
        }
        Ddl::CreateSource(source) => draft.create_source(source),
        Ddl::CreateSink(sink) => draft.create_sink(sink),
        Ddl::Alter { kind, name, if_exists, actions } => draft.alter(*kind, name, *if_exists, actions),
        Ddl::AlterRole { role, options } => draft.alter_role(role, options),
        Ddl::Drop { kind, names, if_exists, cascade } => draft.drop_objects(*kind, names, *if_exists, *cascade),
        Ddl::Truncate { names, restart_identity, cascade } => draft.truncate(names, *restart_identity, *cascade),
        Ddl::CreateEnum { name, labels } => draft.create_enum(name, labels),
        Ddl::CreateDomain { name, column, constraints } => draft.create_domain(name, column, constraints),
        Ddl::CreateFunction(function) => draft.create_function(function),
        Ddl::CreateCluster { name, if_not_exists, options } => draft.create_cluster(name, *if_not_exists, options),
        Ddl::CreateExtension { name, schema, if_not_exists } => {
            draft.create_extension(name, schema.as_deref(), *if_not_exists)
        }
        Ddl::AlterDefaults { roles, schemas, grant } => draft.alter_default_privileges(roles, schemas, grant),
        Ddl::AlterSettings { role, database, name, value } => {
            draft.alter_settings(role.as_ref(), database.as_deref(), name.as_deref(), value.as_deref())
        }
        Ddl::Comment { target, text } => draft.comment(target, text.as_deref()),
        Ddl::Grant(grant) => draft.grant(grant),
        Ddl::GrantRole { is_revoke, roles, members, admin_option } => {
            draft.grant_roles(*is_revoke, roles, members, *admin_option)
        }
    }?;
    draft.check_record_keys()?;
    Ok(draft.finish(tag))
}
