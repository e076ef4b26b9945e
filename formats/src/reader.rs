//! Turns the bytes of a COPY FROM into batches. The rows do not depend on how the bytes are cut into pieces.

use std::sync::Arc;

use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::{ColumnBuilder, Context, Field, Notices, Result, Type, Value, text};

use crate::binary::Binary;
use crate::delimited::Delimited;
use crate::json::JsonLines;
use crate::json_document::JsonDocument;
use crate::lines::Lines;
use crate::loader::{CopiedRows, Loader};

enum Format {
    Delimited(Box<Lines<Delimited>>),
    JsonLines(Box<Lines<JsonLines>>),
    JsonDocument(Box<Lines<JsonDocument>>),
    Binary(Binary),
}

/// Call [`push`](Self::push) for each piece and then [`finish`](Self::finish), and take the batches that are ready after
/// each call. After an error the reader is of no more use.
pub struct CopyReader {
    format: Format,
    loader: Loader,
}

impl CopyReader {
    /// `relation` is for error messages. What is skipped or looks wrong is reported to `notices`.
    pub fn new(
        relation: String,
        fields: Arc<[Field]>,
        options: CopyOptions,
        context: Context,
        notices: Notices,
    ) -> Result<Self> {
        let encoding = options.encoding.clone();
        let loader = Loader::new(relation, fields, options.ignore_errors, context, notices);
        let format = match options.format {
            CopyFormat::Binary => Format::Binary(Binary::new(crate::MAX_ROW_BYTES)),
            CopyFormat::JsonLines => {
                Format::JsonLines(Box::new(Lines::new(JsonLines::new(&loader.fields), encoding.as_deref())?))
            }
            CopyFormat::Text | CopyFormat::Csv => {
                let records = Delimited::new(options, loader.fields.len())?;
                Format::Delimited(Box::new(Lines::new(records, encoding.as_deref())?))
            }
        };
        Ok(Self { format, loader })
    }

    /// As [`new`](Self::new), for JSON objects that need not be one to a line. All must be given before any is read.
    pub fn of_json_document(
        relation: String,
        fields: Arc<[Field]>,
        options: CopyOptions,
        context: Context,
        notices: Notices,
    ) -> Result<Self> {
        let records = Lines::new(JsonDocument(JsonLines::new(&fields)), options.encoding.as_deref())?;
        let loader = Loader::new(relation, fields, options.ignore_errors, context, notices);
        Ok(Self { format: Format::JsonDocument(Box::new(records)), loader })
    }

    /// Reads binary data from another Freshet, whose rows may be as long as any that it can send.
    pub fn of_publisher(fields: Arc<[Field]>) -> Self {
        let loader = Loader::new("publisher".to_owned(), fields, false, Context::default(), Notices::default());
        Self { format: Format::Binary(Binary::new(crate::MAX_SENT_ROW_BYTES)), loader }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.read(bytes, false)
    }

    /// Takes one whole JSON object, in place of bytes. Errors call it line `number`.
    pub fn push_object(&mut self, object: &[u8], number: u64) -> Result<()> {
        let Format::JsonLines(lines) = &mut self.format else {
            return Err(freshet_types::Error::internal("not a reader of JSON"));
        };
        let text = crate::utf8(object).map_err(|error| self.loader.locate(error, number, None, None))?;
        lines.records.load(text.trim_start_matches('\u{feff}'), number, &mut self.loader)
    }

    /// Takes one row, as the bytes of each `bytea` and the text of each other value. Errors call it line `number`.
    pub fn push_raw(&mut self, values: &[Option<&[u8]>], number: u64) -> Result<()> {
        let push = |column: usize, field: &Field, builder: &mut ColumnBuilder, context: &Context| match values[column] {
            Some(bytes) if field.ty.ty == Type::BYTEA => builder.push_bytes(bytes),
            Some(bytes) => text::parse_into(builder, field.ty, crate::utf8(bytes)?, context),
            None => builder.push(&Value::Null),
        };
        let bytes = values.iter().flatten().map(|value| value.len()).sum();
        self.loader.row(number, bytes, push, |loader, column, error| loader.locate(error, number, Some(column), None))
    }

    /// Says how many rows are to come, which spares growing their columns.
    pub fn expect(&mut self, rows: usize) {
        self.loader.expected_rows = Some(rows);
    }

    /// There are no more bytes.
    pub fn finish(&mut self) -> Result<()> {
        self.read(&[], true)?;
        self.loader.finish()
    }

    /// Makes a batch of the rows that are complete, however few.
    pub fn flush(&mut self) -> Result<()> {
        self.loader.flush()
    }

    pub fn next_batch(&mut self) -> Option<CopiedRows> {
        self.loader.batches.pop_front()
    }

    fn read(&mut self, bytes: &[u8], is_last: bool) -> Result<()> {
        match &mut self.format {
            Format::Delimited(lines) => lines.read(bytes, is_last, &mut self.loader),
            Format::JsonLines(lines) => lines.read(bytes, is_last, &mut self.loader),
            Format::JsonDocument(lines) => lines.read(bytes, is_last, &mut self.loader),
            Format::Binary(binary) => binary.read(bytes, is_last, &mut self.loader),
        }
    }
}
