//! Portals and cursors, which share one namespace and last no longer than their transaction unless held.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_types::{Error, Field, Result, Value, bail, error};

use crate::frontend::Formats;
use crate::session::{Flow, RowSource, Rows};

/// A result that is being read. It holds at most one batch, so a slow reader costs no more memory than a fast one.
pub(crate) struct Cursor {
    pub fields: Arc<[Field]>,
    pub flow: Flow,
    tag: &'static str,
    /// `None` once it has ended, so that what it holds is freed before the cursor is closed.
    pub source: Option<Box<dyn RowSource>>,
    /// Rows that left the source but are not delivered yet.
    pub rest: Option<RecordBatch>,
    pub has_moved: bool,
}

impl Cursor {
    pub fn new(Rows { fields, source, flow, tag }: Rows) -> Self {
        Self { fields, flow, tag, source: Some(source), rest: None, has_moved: false }
    }

    /// The rows that a FETCH took, for a client that reads them a few at a time.
    pub fn of_fetched(fields: Arc<[Field]>, batches: VecDeque<RecordBatch>) -> Self {
        Self::new(Rows { fields, source: Box::new(Fetched(batches)), flow: Flow::Pull, tag: "FETCH" })
    }

    pub fn command_tag(&self, rows: u64) -> String {
        match self.tag {
            "SHOW" | "EXPLAIN" => self.tag.to_owned(),
            tag => format!("{tag} {rows}"),
        }
    }
}

struct Fetched(VecDeque<RecordBatch>);

#[async_trait(?Send)]
impl RowSource for Fetched {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.0.pop_front())
    }
}

pub(crate) enum State<P> {
    /// Its text held no statement.
    Empty,
    Bound(Rc<P>, Vec<Value>),
    Open(Cursor),
    /// It is running, has failed, or has run and gave no rows.
    Spent,
}

pub(crate) struct Portal<P> {
    pub state: State<P>,
    pub fields: Option<Arc<[Field]>>,
    pub formats: Formats,
    /// The transaction that made it; `None` once it has outlived that.
    pub transaction: Option<u64>,
    /// How many savepoints the session had made by then.
    pub savepoints: u64,
    pub with_hold: bool,
}

pub(crate) struct Portals<P>(HashMap<String, Portal<P>>);

impl<P> Portals<P> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn get(&self, name: &str) -> Option<&Portal<P>> {
        self.0.get(name)
    }

    /// Only the unnamed portal may be replaced.
    pub fn insert(&mut self, name: &str, portal: Portal<P>) -> Result<()> {
        if !name.is_empty() && self.0.contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        self.0.insert(name.to_owned(), portal);
        Ok(())
    }

    /// Takes its state in order to run it. It stays spent, as after an error, unless that is put back.
    pub fn take(&mut self, name: &str) -> State<P> {
        self.0.get_mut(name).map_or(State::Spent, |portal| std::mem::replace(&mut portal.state, State::Spent))
    }

    pub fn put_back(&mut self, name: &str, state: State<P>) {
        if let Some(portal) = self.0.get_mut(name) {
            portal.state = state;
        }
    }

    /// Whether it existed.
    pub fn remove(&mut self, name: &str) -> bool {
        self.0.remove(name).is_some()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Drops those that have been made since the session's savepoint of this number.
    pub fn roll_back_to(&mut self, savepoint: u64) {
        self.0.retain(|_, portal| portal.savepoints < savepoint);
    }

    /// Drops those of every transaction but the `running` one, save the held cursors of one that committed.
    pub fn sweep(&mut self, running: Option<u64>, has_committed: bool) {
        self.0.retain(|_, portal| {
            let has_ended = portal.transaction.take_if(|number| Some(*number) != running).is_some();
            !has_ended || (portal.with_hold && has_committed)
        });
    }
}

/// `noun` is what the client called it: a portal or a cursor.
pub(crate) fn missing(noun: &str, name: &str) -> Error {
    error!(INVALID_CURSOR_NAME, "{noun} \"{name}\" does not exist")
}

pub(crate) fn cannot_run(name: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")
}
