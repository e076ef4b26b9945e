//! A row as DataRow and binary COPY both carry it: the number of values, then each after its length.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use freshet_types::{Context, Error, Field, Result, Type, binary, text};

use crate::frontend::Formats;

enum Form<'a> {
    Text(text::Printer<'a>),
    Binary(binary::Writer<'a>),
}

pub(crate) struct RowWriter<'a>(Vec<(Form<'a>, Option<&'a NullBuffer>)>);

impl<'a> RowWriter<'a> {
    pub fn new(fields: &[Field], batch: &'a RecordBatch, formats: &Formats, context: &'a Context) -> Result<Self> {
        if fields.len() != batch.num_columns() {
            return Err(Error::internal("a result does not have the columns that were described"));
        }
        if fields.iter().enumerate().any(|(at, field)| field.ty.ty == Type::RECORD && formats.is_binary(at)) {
            return Err(
                Error::unsupported("a row value in binary format").with_hint("Cast it to text, or use to_json.")
            );
        }
        let columns = fields.iter().zip(batch.columns()).enumerate().map(|(position, (field, array))| {
            let form = if formats.is_binary(position) {
                Form::Binary(binary::Writer::new(field.ty.ty, array.as_ref()))
            } else {
                Form::Text(text::Printer::new(field.ty.ty, array.as_ref(), context))
            };
            (form, array.nulls())
        });
        Ok(Self(columns.collect()))
    }

    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u16).to_be_bytes());
        for (form, nulls) in &self.0 {
            out.extend_from_slice(&(-1i32).to_be_bytes());
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            let start = out.len();
            match form {
                Form::Text(printer) => printer.write(row, out),
                Form::Binary(writer) => writer.write(row, out),
            }
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}
