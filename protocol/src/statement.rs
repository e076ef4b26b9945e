//! Runs one statement, for either protocol, and carries out those that act on the connection's cursors.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Field, Result, Value, bail};
use tokio::time::Instant;

use crate::connection::Connection;
use crate::copy_out::CopyWriter;
use crate::deliver::{Demand, Sink};
use crate::frontend::Formats;
use crate::portal::{Cursor, Portal, State, cannot_run, missing};
use crate::session::{Flow, Response, Session};

/// What is left to do, which differs between the simple and the extended protocol.
pub(crate) enum Started {
    /// The command tag.
    Done(String),
    Rows(Cursor),
    Fetch(Fetch),
}

pub(crate) struct Fetch {
    name: String,
    count: Option<u64>,
    timeout: Option<Duration>,
    pub fields: Arc<[Field]>,
    /// As the cursor was declared.
    pub formats: Formats,
    pub is_move: bool,
}

impl<S: Session> Connection<S> {
    pub async fn start(&mut self, prepared: &Rc<S::Prepared>, values: Vec<Value>, is_alone: bool) -> Result<Started> {
        let response = self.wire.attend(self.session.execute(prepared, values, is_alone)).await?;
        self.wire.out.notices(&self.notices);
        let tag = match response {
            Response::Done(tag) => {
                self.portals.sweep(Some(self.session.transaction_number()), tag != "ROLLBACK");
                self.session.take_rollback().into_iter().for_each(|savepoint| self.portals.roll_back_to(savepoint));
                tag
            }
            Response::Rows(rows) => return Ok(Started::Rows(Cursor::new(rows))),
            Response::CopyIn { relation, fields, options } => self.copy_in(relation, fields, options).await?,
            Response::CopyOut { rows, options } => {
                let writer = CopyWriter::new(rows.fields.clone(), options)?;
                self.copy_out(&mut Cursor::new(rows), writer).await?
            }
            Response::Declare { name, rows, is_binary, with_hold } => {
                let portal = Portal {
                    fields: Some(rows.fields.clone()),
                    state: State::Open(Cursor::new(rows)),
                    formats: Formats::All { is_binary },
                    transaction: Some(self.session.transaction_number()),
                    savepoints: self.session.savepoint_count(),
                    with_hold,
                };
                self.portals.insert(&name, portal)?;
                "DECLARE CURSOR".to_owned()
            }
            Response::Fetch { name, count, timeout, is_move } => {
                let portal = self.portals.get(&name).ok_or_else(|| missing("cursor", &name))?;
                let fields = portal.fields.clone().ok_or_else(|| cannot_run(&name))?;
                let fetch = Fetch { name, count, timeout, fields, formats: portal.formats.clone(), is_move };
                return Ok(Started::Fetch(fetch));
            }
            Response::Close(Some(name)) => {
                if !self.portals.remove(&name) {
                    return Err(missing("cursor", &name));
                }
                "CLOSE CURSOR".to_owned()
            }
            Response::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL".to_owned()
            }
            Response::DiscardAll => {
                self.portals.clear();
                "DISCARD ALL".to_owned()
            }
        };
        Ok(Started::Done(tag))
    }

    /// Waits for as many rows as were asked for, or for the timeout: clients take a short FETCH for the last one.
    /// Gives the command tag.
    pub async fn fetch(&mut self, fetch: &Fetch, sink: Sink<'_>) -> Result<String> {
        let mut cursor = match self.portals.take(&fetch.name) {
            State::Open(cursor) => cursor,
            State::Bound(prepared, values) => match self.start(&prepared, values, true).await? {
                Started::Rows(cursor) => cursor,
                _ => return Err(cannot_run(&fetch.name)),
            },
            State::Empty | State::Spent => return Err(cannot_run(&fetch.name)),
        };
        if cursor.flow == Flow::EndlessPush && fetch.count.is_none() && fetch.timeout.is_none() {
            self.driver.check_reads_endless_results()?;
        }
        let count = if fetch.count == Some(0) && cursor.has_moved && cursor.source.is_some() {
            // A count of zero means the current row again.
            if !fetch.is_move {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward");
            }
            1
        } else {
            let deadline = fetch.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
            let demand = Demand { limit: fetch.count, deadline, takes_what_is_ready: false };
            self.deliver(&mut cursor, demand, sink).await?
        };
        self.portals.put_back(&fetch.name, State::Open(cursor));
        Ok(format!("{} {count}", if fetch.is_move { "MOVE" } else { "FETCH" }))
    }
}
