//! A stream's rows as the keys and values of Kafka's records, for consumers and sinks alike.

use arrow::array::{Array, AsArray, RecordBatch};
use freshet_catalog::{Catalog, Relation};
use freshet_storage::Part;
use freshet_types::text::Printer;
use freshet_types::{Context, Field, Oid, Result, Type, error};

use crate::row_json::RowJson;

/// The columns that a raw topic's records fill: `value`, and before it `key` if there is one.
pub fn raw_columns(relation: &Relation) -> Vec<&'static str> {
    relation.column("key").map(|_| "key").into_iter().chain(["value"]).collect()
}

#[derive(Clone, PartialEq)]
pub struct Shape {
    /// What must be read: the value's columns, then the key's.
    pub parts: Vec<Part>,
    pub value: Vec<Field>,
    pub key: Vec<Field>,
    is_raw: bool,
}

/// The keys or the values of some rows.
pub struct Half<'a> {
    /// It has a column for each field.
    pub rows: RecordBatch,
    fields: &'a [Field],
    json: Option<RowJson<'a>>,
    context: &'a Context,
}

impl Shape {
    pub fn of(catalog: &Catalog, stream: Oid, is_raw: bool) -> Result<Self> {
        let relation = catalog.relation(stream)?;
        let described =
            |column: &freshet_catalog::Column| (Part::Slot(column.slot), Field::new(&column.name, column.ty));
        let (value, key): (Vec<_>, Vec<_>) = if is_raw {
            let missing = || error!(UNDEFINED_COLUMN, "a raw topic needs a column \"value\"");
            let column = |name| relation.column(name).map(described).ok_or_else(missing);
            let mut columns = raw_columns(relation).into_iter().map(column).collect::<Result<Vec<_>>>()?;
            (columns.pop().into_iter().collect(), columns)
        } else {
            let key = match catalog.unique_key(stream) {
                Some(columns) => columns.into_iter().map(described).collect(),
                None if relation.append_only => Vec::new(),
                None => vec![(Part::RowId, Field::new("row_id", Type::INT8))],
            };
            (relation.columns.iter().map(described).collect(), key)
        };
        let parts = value.iter().chain(&key).map(|column| column.0).collect();
        let fields = |columns: Vec<(Part, Field)>| columns.into_iter().map(|column| column.1).collect();
        Ok(Self { parts, value: fields(value), key: fields(key), is_raw })
    }

    /// The keys, and the values.
    pub fn halves<'a>(&'a self, rows: &RecordBatch, context: &'a Context) -> Result<[Half<'a>; 2]> {
        let half = |first: usize, fields: &'a [Field]| -> Result<Half<'a>> {
            let (rows, json) =
                (rows.project(&Vec::from_iter(first..first + fields.len()))?, RowJson::new(fields, context));
            Ok(Half { rows, fields, json: (!self.is_raw).then_some(json), context })
        };
        Ok([half(self.value.len(), &self.key)?, half(0, &self.value)?])
    }
}

impl Half<'_> {
    /// Puts a row's in `bytes`, unless it is null.
    pub fn print<'b>(&self, row: usize, bytes: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        bytes.clear();
        let ty = self.fields.first()?.ty.ty;
        match (&self.json, self.rows.column(0)) {
            (Some(json), _) => {
                let mut text = String::from_utf8(std::mem::take(bytes)).unwrap_or_default();
                json.object(&self.rows, row, &mut text);
                *bytes = text.into_bytes();
            }
            (None, column) if column.is_null(row) => return None,
            (None, column) if ty == Type::BYTEA => bytes.extend_from_slice(column.as_binary::<i32>().value(row)),
            (None, column) => Printer::new(ty, column.as_ref(), self.context).write(row, bytes),
        }
        Some(bytes)
    }
}
