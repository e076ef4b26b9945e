//! COPY FROM on the wire. Memory holds one message and a few batches at a time, however long the COPY is.
//!
//! An error is reported at once. The connection's loop then discards the data that is still on its way.

use std::sync::Arc;
use std::time::Duration;

use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::{Field, Result, bail};
use pgwire::messages::copy::{CopyData, CopyFail};

use crate::connection::Connection;
use crate::frontend::{Frame, decode};
use crate::session::Session;
use freshet_formats::{CopyReader, PIECE_BYTES, ReadAhead};

/// A client that pauses for this long hears of an error in all that it has sent.
const PAUSE: Duration = Duration::from_millis(10);

impl<S: Session> Connection<S> {
    /// Gives the command tag.
    pub async fn copy_in(&mut self, relation: String, fields: Arc<[Field]>, options: CopyOptions) -> Result<String> {
        let (columns, is_binary) = (fields.len(), options.format == CopyFormat::Binary);
        let reader = CopyReader::new(relation, fields, options, self.session.context(), self.notices.clone())?;
        let mut reader = ReadAhead::new(reader);
        self.wire.out.copy_in_response(columns, is_binary);
        self.wire.flush().await?;

        // Clients who send a message for each row then cost no more than others.
        let mut gathered = Vec::new();
        loop {
            let message = match self.wire.buffered()? {
                Some(message) => message,
                None => {
                    self.load(&mut reader, &gathered).await?;
                    gathered.clear();
                    self.await_data(&mut reader).await?
                }
            };
            match message.tag {
                b'd' if gathered.len() + message.body.len() < PIECE_BYTES => gathered.extend_from_slice(&message.body),
                b'd' => {
                    self.load(&mut reader, &gathered).await?;
                    gathered.clear();
                    self.load(&mut reader, &decode::<CopyData>(message.body)?.data).await?;
                }
                b'c' => break,
                b'f' => bail!(QUERY_CANCELED, "COPY from stdin failed: {}", decode::<CopyFail>(message.body)?.message),
                // Clients send these after any Execute, before they know that it is a COPY.
                b'H' | b'S' => {}
                tag => bail!(PROTOCOL_VIOLATION, "unexpected message type 0x{tag:02X} during COPY from stdin"),
            }
        }
        self.load(&mut reader, &gathered).await?;
        let finished = reader.finish();
        self.store(&mut reader).await.and(finished)?;
        Ok(format!("COPY {}", self.wire.attend(self.session.copy_done()).await?))
    }

    async fn await_data(&mut self, reader: &mut ReadAhead) -> Result<Frame> {
        if reader.is_behind() {
            if let Ok(message) = tokio::time::timeout(PAUSE, self.wire.receive()).await {
                return message;
            }
            let caught_up = reader.catch_up();
            self.store(reader).await.and(caught_up)?;
        }
        self.wire.receive().await
    }

    async fn load(&mut self, reader: &mut ReadAhead, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.wire.interrupt.check()?;
            // The rows before a bad line may have an error of their own, which comes first.
            let pushed = reader.push(piece);
            self.store(reader).await.and(pushed)?;
        }
        Ok(())
    }

    async fn store(&mut self, reader: &mut ReadAhead) -> Result<()> {
        while let Some(rows) = reader.next_batch() {
            self.wire.attend(self.session.copy_rows(rows)).await?;
        }
        Ok(())
    }
}
