//! Rows as `row_to_json` gives them, which is how they leave over HTTP.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use freshet_functions::write_json;
use freshet_types::json::write_string;
use freshet_types::{Context, Field, Type, Value};

pub struct RowJson<'a> {
    fields: &'a [Field],
    /// `"name":` for each, after a comma but for the first.
    keys: Vec<String>,
    context: &'a Context,
}

impl<'a> RowJson<'a> {
    pub fn new(fields: &'a [Field], context: &'a Context) -> Self {
        let key = |(at, field): (usize, &Field)| {
            let mut key = String::from(if at > 0 { "," } else { "" });
            write_string(&field.name, &mut key);
            key + ":"
        };
        Self { fields, keys: fields.iter().enumerate().map(key).collect(), context }
    }

    /// `rows` has a column for each field, and perhaps others after those.
    pub fn object(&self, rows: &RecordBatch, row: usize, out: &mut String) {
        out.push('{');
        for (at, key) in self.keys.iter().enumerate() {
            out.push_str(key);
            self.value(at, rows.column(at).as_ref(), row, out);
        }
        out.push('}');
    }

    /// `{"state": "+", "row": {...}}`.
    pub fn change(&self, weight: i64, rows: &RecordBatch, row: usize, out: &mut String) {
        out.push_str("{\"state\":\"");
        out.push(state(weight));
        out.push_str("\",\"row\":");
        self.object(rows, row, out);
        out.push('}');
    }

    pub fn array(&self, rows: &RecordBatch, row: usize, out: &mut String) {
        out.push('[');
        for at in 0..self.fields.len() {
            out.extend((at > 0).then_some(','));
            self.value(at, rows.column(at).as_ref(), row, out);
        }
        out.push(']');
    }

    fn value(&self, at: usize, column: &dyn Array, row: usize, out: &mut String) {
        // The commonest types need no `Value`.
        match self.fields[at].ty.ty {
            _ if column.data_type().is_null() || column.is_null(row) => out.push_str("null"),
            Type::INT4 => out.push_str(itoa::Buffer::new().format(column.as_primitive::<Int32Type>().value(row))),
            Type::INT8 => out.push_str(itoa::Buffer::new().format(column.as_primitive::<Int64Type>().value(row))),
            Type::TEXT | Type::VARCHAR => write_string(column.as_string::<i32>().value(row), out),
            ty => write_json(ty, &Value::at(column, row), self.context, out),
        }
    }
}

pub fn state(weight: i64) -> char {
    if weight > 0 { '+' } else { '-' }
}
