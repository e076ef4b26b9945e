//! COPY FROM on the wire. Memory holds one message and one batch at a time, however long the COPY is.
//!
//! An error is reported at once. The connection's loop then discards the data that is still on its way.

use std::sync::Arc;

use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::{Field, Result, bail};
use pgwire::messages::copy::{CopyData, CopyFail};

use crate::connection::Connection;
use crate::frontend::decode;
use crate::session::Session;
use freshet_formats::CopyReader;

/// Bytes are parsed in pieces of about this size: small enough to stay in cache, and large enough that clients who
/// send a message for each row cost no more than others.
const PIECE_BYTES: usize = 64 << 10;

impl<S: Session> Connection<S> {
    /// Gives the command tag.
    pub async fn copy_in(&mut self, relation: String, fields: Arc<[Field]>, options: CopyOptions) -> Result<String> {
        let (columns, is_binary) = (fields.len(), options.format == CopyFormat::Binary);
        let mut reader = CopyReader::new(relation, fields, options, self.session.context(), self.notices.clone())?;
        self.wire.out.copy_in_response(columns, is_binary);
        self.wire.flush().await?;

        let mut gathered = Vec::new();
        loop {
            let message = match self.wire.buffered()? {
                Some(message) => message,
                None => {
                    self.load(&mut reader, &gathered).await?;
                    gathered.clear();
                    self.wire.receive().await?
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
        reader.finish()?;
        self.store(&mut reader).await?;
        Ok(format!("COPY {}", self.wire.attend(self.session.copy_done()).await?))
    }

    async fn load(&mut self, reader: &mut CopyReader, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.wire.interrupt.check()?;
            reader.push(piece)?;
            self.store(reader).await?;
        }
        Ok(())
    }

    async fn store(&mut self, reader: &mut CopyReader) -> Result<()> {
        while let Some(rows) = reader.next_batch() {
            self.wire.attend(self.session.copy_rows(rows)).await?;
        }
        Ok(())
    }
}
