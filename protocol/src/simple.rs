//! The simple query protocol. The statements of one message share an implicit transaction, which commits before the
//! last of them is reported complete.

use std::rc::Rc;

use freshet_types::{Result, bail};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::simplequery::Query;

use crate::connection::Connection;
use crate::copy_out::CopyWriter;
use crate::deliver::{Demand, Sink};
use crate::frontend::Formats;
use crate::portal::Cursor;
use crate::session::{Flow, PushFormat, Session};
use crate::statement::Started;

impl<S: Session> Connection<S> {
    pub async fn query(&mut self, message: Query) -> Result<()> {
        self.session.named().remove("");
        self.portals.remove("");
        let (mut statements, mut is_first) = (self.session.parse(&message.query)?.peekable(), true);
        if statements.peek().is_none() {
            self.finish().await?;
            self.wire.out.send(EmptyQueryResponse::new());
        }
        while let Some(statement) = statements.next() {
            self.set_busy(true);
            let is_last = statements.peek().is_none();
            let tag = self.run_statement(statement?, std::mem::take(&mut is_first) && is_last).await?;
            if is_last {
                self.finish().await?;
            }
            self.complete(&tag);
            self.set_busy(false);
        }
        Ok(())
    }

    /// Gives the command tag.
    async fn run_statement(&mut self, statement: S::Statement, is_alone: bool) -> Result<String> {
        let (prepared, description) = self.session.prepare(statement, &[])?;
        if !description.parameters.is_empty() {
            bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", description.parameters.len());
        }
        match self.start(&Rc::new(prepared), Vec::new(), is_alone).await? {
            Started::Done(tag) => Ok(tag),
            Started::Rows(cursor) => self.send_result(cursor).await,
            Started::Fetch(fetch) if fetch.is_move => self.fetch(&fetch, Sink::Discard).await,
            Started::Fetch(fetch) => {
                self.wire.out.describe(Some(&fetch.fields), &fetch.formats);
                self.fetch(&fetch, Sink::DataRows(&fetch.formats)).await
            }
        }
    }

    async fn send_result(&mut self, mut cursor: Cursor) -> Result<String> {
        if self.shows_live(cursor.flow) {
            let writer = CopyWriter::live(cursor.fields.clone());
            return self.copy_out(&mut cursor, writer).await;
        }
        if cursor.flow == Flow::EndlessPush {
            self.driver.check_reads_endless_results()?;
        }
        self.wire.out.describe(Some(&cursor.fields), &Formats::TEXT);
        let count = self.deliver(&mut cursor, Demand::default(), Sink::DataRows(&Formats::TEXT)).await?;
        Ok(cursor.command_tag(count))
    }

    /// psql prints ordinary rows only when the result ends, but COPY data as it comes, even in answer to a SELECT.
    fn shows_live(&self, flow: Flow) -> bool {
        flow != Flow::Pull
            && match self.session.push_format() {
                PushFormat::Auto => flow == Flow::EndlessPush && self.session.application_name() == "psql",
                PushFormat::Rows => false,
                PushFormat::Copy => true,
            }
    }
}
