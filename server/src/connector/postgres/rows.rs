//! Collects rows that come as text into columns of a copy's types.

use arrow::array::RecordBatch;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, ColumnBuilder, Context, Field, Result, bail, batch_of, text};

use super::pgoutput::Cell;

pub(super) struct Rows {
    fields: Vec<Field>,
    builders: Vec<ColumnBuilder>,
    context: Context,
    len: usize,
    bytes: usize,
}

/// A row for an error to name it by.
pub(super) fn describe<'a>(table: &str, cells: impl Iterator<Item = Cell<'a>>) -> String {
    let shown = |cell| match cell {
        Cell::Null => "null".to_owned(),
        Cell::Unchanged => "...".to_owned(),
        Cell::Text(text) => String::from_utf8_lossy(&text[..text.len().min(100)]).into_owned(),
    };
    format!("row ({}) of table \"{table}\"", cells.map(shown).collect::<Vec<_>>().join(", "))
}

impl Rows {
    pub fn new(fields: Vec<Field>) -> Self {
        let builders = fields.iter().map(|field| ColumnBuilder::new(field.ty.ty, 0)).collect();
        Self { fields, builders, context: Context::default(), len: 0, bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.len >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Adds a whole row or nothing. An unchanged value is NULL for now.
    pub fn push<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>) -> Result<()> {
        let outcome = self.push_cells(cells);
        match outcome {
            Ok(()) => self.len += 1,
            Err(_) => self.builders.iter_mut().for_each(|builder| builder.truncate(self.len)),
        }
        outcome
    }

    fn push_cells<'a>(&mut self, mut cells: impl Iterator<Item = Cell<'a>>) -> Result<()> {
        for (builder, field) in self.builders.iter_mut().zip(&self.fields) {
            match cells.next() {
                Some(Cell::Text(bytes)) => {
                    self.bytes += bytes.len();
                    let parsed = freshet_formats::utf8(&bytes)
                        .and_then(|value| text::parse_into(builder, field.ty, value, &self.context));
                    if let Err(mut error) = parsed {
                        error.message = format!("column \"{}\": {error}", field.name);
                        return Err(error);
                    }
                }
                Some(_) => builder.push_null(),
                None => bail!(PROTOCOL_VIOLATION, "the publisher has sent a row without column \"{}\"", field.name),
            }
        }
        Ok(())
    }

    pub fn take(&mut self) -> Result<RecordBatch> {
        let finish = if self.is_full() { ColumnBuilder::finish_and_reserve } else { ColumnBuilder::finish };
        self.bytes = 0;
        batch_of(self.builders.iter_mut().map(finish).collect(), std::mem::take(&mut self.len))
    }
}
