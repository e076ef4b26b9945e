//! Writes COPY TO in each format, and the readable lines that show a push query in psql.
//!
//! Each row is one CopyData message, and the binary header shares the first: clients rely on both.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::text::Printer;
use freshet_types::{Context, DateOutput, Error, Field, Result, Type};

use crate::backend::Output;
use crate::frontend::Formats;
use crate::row::RowWriter;
use crate::shared_rows::Form;
use freshet_formats::{BINARY_SIGNATURE, END_MARKER, Encoding};

pub(crate) struct CopyWriter {
    fields: Arc<[Field]>,
    options: CopyOptions,
    /// `None` is UTF-8.
    encoding: Option<Encoding>,
    /// The lines are for a person to read, not for COPY FROM.
    is_live: bool,
    /// What goes before the next message's own bytes.
    prefix: Vec<u8>,
}

impl CopyWriter {
    pub fn new(fields: Arc<[Field]>, options: CopyOptions) -> Result<Self> {
        let encoding = Encoding::named(options.encoding.as_deref())?;
        if encoding.is_utf16() {
            return Err(Error::unsupported("COPY TO in UTF-16"));
        }
        let is_binary = options.format == CopyFormat::Binary;
        // The flags and the length of the header's extension are both zero.
        let prefix = if is_binary { [BINARY_SIGNATURE, &[0; 8]].concat() } else { Vec::new() };
        let encoding = (!is_binary && !encoding.is_utf8()).then_some(encoding);
        Ok(Self { fields, options, encoding, is_live: false, prefix })
    }

    pub fn live(fields: Arc<[Field]>) -> Self {
        let text = CopyOptions::new(CopyFormat::Text);
        let options = CopyOptions { delimiter: b'|', null: String::new(), header: CopyHeader::Present, ..text };
        Self { fields, options, encoding: None, is_live: true, prefix: Vec::new() }
    }

    /// `None` while its next row is to carry the binary header, which others have long since sent.
    pub fn form(&self) -> Option<Form> {
        self.prefix.is_empty().then(|| Form::Copy { options: self.options.clone(), is_live: self.is_live })
    }

    pub fn begin(&mut self, out: &mut Output) -> Result<()> {
        out.copy_out_response(self.fields.len(), self.options.format == CopyFormat::Binary);
        if self.options.header == CopyHeader::Absent
            || !matches!(self.options.format, CopyFormat::Text | CopyFormat::Csv)
        {
            return Ok(());
        }
        self.line(out, |out| {
            for (column, field) in self.fields.iter().enumerate() {
                self.separate(column, out);
                let start = out.len();
                out.extend_from_slice(field.name.as_bytes());
                self.protect(out, start, false, &mut Vec::new());
            }
        })
    }

    pub fn end(&mut self, out: &mut Output) -> Result<()> {
        if self.options.format != CopyFormat::Binary {
            return Ok(());
        }
        out.copy_data(|out| {
            out.append(&mut self.prefix);
            out.extend((-1i16).to_be_bytes());
            Ok(())
        })
    }

    /// Writes rows until the output is full, at least one, and says how many.
    pub fn write(&mut self, batch: &RecordBatch, context: &Context, out: &mut Output) -> Result<usize> {
        match self.options.format {
            CopyFormat::Text | CopyFormat::Csv => self.write_delimited(batch, context, out),
            CopyFormat::JsonLines => self.write_json(batch, context, out),
            CopyFormat::Binary => {
                let writer = RowWriter::new(&self.fields, batch, &Formats::All { is_binary: true }, context)?;
                out.rows(batch.num_rows(), |row, out| {
                    out.copy_data(|out| {
                        out.append(&mut self.prefix);
                        writer.write(row, out);
                        Ok(())
                    })
                })
            }
        }
    }

    fn line(&self, out: &mut Output, body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        out.copy_data(|out| {
            let start = out.len();
            body(out);
            out.push(b'\n');
            self.encoding.as_ref().map_or(Ok(()), |encoding| encoding.encode(out, start))
        })
    }

    fn write_delimited(&self, batch: &RecordBatch, context: &Context, out: &mut Output) -> Result<usize> {
        let columns = self.fields.iter().zip(batch.columns()).enumerate().map(|(column, (field, array))| {
            let is_forced = self.options.force_quote.contains(&column);
            (Printer::new(field.ty.ty, array.as_ref(), context), array.nulls(), is_forced)
        });
        let columns: Vec<_> = columns.collect();
        let mut scratch = Vec::new();
        out.rows(batch.num_rows(), |row, out| {
            self.line(out, |out| {
                for (column, (printer, nulls, is_forced)) in columns.iter().enumerate() {
                    self.separate(column, out);
                    if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                        out.extend_from_slice(self.options.null.as_bytes());
                    } else {
                        let start = out.len();
                        printer.write(row, out);
                        self.protect(out, start, *is_forced, &mut scratch);
                    }
                }
            })
        })
    }

    fn separate(&self, column: usize, out: &mut Vec<u8>) {
        if column > 0 {
            out.push(self.options.delimiter);
        }
    }

    /// Quotes or escapes the value in `out[start..]`, if it needs that.
    fn protect(&self, out: &mut Vec<u8>, start: usize, is_forced: bool, scratch: &mut Vec<u8>) {
        let CopyOptions { delimiter, quote, escape, ref null, .. } = self.options;
        let is_csv = self.options.format == CopyFormat::Csv;
        let value = &out[start..];
        let is_plain = if is_csv {
            let is_special = |&byte: &u8| byte == delimiter || byte == quote || byte == b'\n' || byte == b'\r';
            let is_marker = self.fields.len() == 1 && value == END_MARKER.as_bytes();
            !(is_forced || is_marker || value == null.as_bytes() || value.iter().any(is_special))
        } else {
            !self.is_live && !value.iter().any(|&byte| byte < b' ' || byte == delimiter || byte == b'\\')
        };
        if is_plain {
            return;
        }
        scratch.clear();
        scratch.extend(out.drain(start..));
        if self.is_live {
            escape_for_terminal(&String::from_utf8_lossy(scratch), out);
        } else if is_csv {
            out.push(quote);
            for &byte in scratch.iter() {
                if byte == quote || byte == escape {
                    out.push(escape);
                }
                out.push(byte);
            }
            out.push(quote);
        } else {
            for &byte in scratch.iter() {
                match byte {
                    8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                    _ if byte == delimiter || byte == b'\\' => out.extend([b'\\', byte]),
                    _ => out.push(byte),
                }
            }
        }
    }

    fn write_json(&self, batch: &RecordBatch, context: &Context, out: &mut Output) -> Result<usize> {
        let mut context = context.clone();
        context.date_style.output = DateOutput::Iso;
        let columns = self.fields.iter().zip(batch.columns()).map(|(field, array)| {
            let mut key = Vec::new();
            json_string(field.name.as_bytes(), &mut key);
            key.push(b':');
            (key, JsonColumn::new(field.ty.ty, array, &context))
        });
        let columns: Vec<_> = columns.collect();
        let mut scratch = Vec::new();
        out.rows(batch.num_rows(), |row, out| {
            self.line(out, |out| {
                out.push(b'{');
                for (position, (key, column)) in columns.iter().enumerate() {
                    out.extend((position > 0).then_some(b','));
                    out.extend_from_slice(key);
                    column.write(row, out, &mut scratch);
                }
                out.push(b'}');
            })
        })
    }
}

/// psql passes these bytes to the terminal as they are, where a control character could rewrite the screen.
fn escape_for_terminal(text: &str, out: &mut Vec<u8>) {
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => out.extend(character.escape_default().map(|ascii| ascii as u8)),
            '|' => out.extend_from_slice(b"\\|"),
            _ if character.is_control() => out.extend(format!("\\x{:02X}", u32::from(character)).bytes()),
            _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
}

/// Prints values as `to_json` does.
struct JsonColumn<'a> {
    array: &'a ArrayRef,
    form: JsonForm<'a>,
}

enum JsonForm<'a> {
    Scalar(Type, Printer<'a>),
    List(&'a [i32], Box<JsonColumn<'a>>),
}

impl<'a> JsonColumn<'a> {
    fn new(ty: Type, array: &'a ArrayRef, context: &'a Context) -> Self {
        let form = match ty.element().zip(array.as_list_opt::<i32>()) {
            Some((ty, list)) => JsonForm::List(list.value_offsets(), Box::new(Self::new(ty, list.values(), context))),
            None => JsonForm::Scalar(ty, Printer::new(ty, array.as_ref(), context)),
        };
        Self { array, form }
    }

    fn write(&self, row: usize, out: &mut Vec<u8>, scratch: &mut Vec<u8>) {
        if self.array.is_null(row) {
            return out.extend_from_slice(b"null");
        }
        match &self.form {
            JsonForm::List(offsets, elements) => {
                out.push(b'[');
                for element in offsets[row]..offsets[row + 1] {
                    out.extend((element > offsets[row]).then_some(b','));
                    elements.write(element as usize, out, scratch);
                }
                out.push(b']');
            }
            JsonForm::Scalar(ty, printer) => {
                scratch.clear();
                printer.write(row, scratch);
                json_scalar(*ty, scratch, out);
            }
        }
    }
}

fn json_scalar(ty: Type, text: &mut Vec<u8>, out: &mut Vec<u8>) {
    let ends_with_digit = text.last().is_some_and(u8::is_ascii_digit);
    match ty {
        Type::BOOL => out.extend_from_slice(if text == b"t" { b"true" } else { b"false" }),
        // NaN and the infinities are not JSON numbers.
        Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC if ends_with_digit => {
            out.extend_from_slice(text);
        }
        // A raw line break in JSON can only be white space.
        Type::JSON | Type::JSONB => {
            out.extend(text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        }
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            if let Some(space) = text.iter_mut().find(|byte| **byte == b' ') {
                *space = b'T';
            }
            if matches!(text[..], [.., b'+' | b'-', _, _]) {
                text.extend_from_slice(b":00");
            }
            json_string(text, out);
        }
        _ => json_string(text, out),
    }
}

fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b'\n' | b'\r' | b'\t' => out.extend(byte.escape_ascii()),
            ..b' ' => out.extend(format!("\\u{byte:04x}").bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use freshet_formats::CopyReader;
    use freshet_types::{Notices, Value, batch_of};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        let mut random = StdRng::seed_from_u64(2);
        let parts = ["", "plain text", ",", "\t", "\"", "\\", "\n", "\r", "\\.", "\\N", "é", "\u{1}", " "];
        let types = [Type::INT8, Type::TEXT, Type::TEXT.array(), Type::TIMESTAMPTZ];
        let mut text = || match random.random_range(0..5) {
            0 => Value::Null,
            count => Value::Text((0..count).map(|_| parts[random.random_range(0..parts.len())]).collect()),
        };
        let row =
            |n: i64| vec![Value::Int(n), text(), Value::Array(vec![text(), text()]), Value::Int(n * 1_234_567_891)];
        let rows: Vec<_> = (0..200).map(row).collect();
        let column = |(at, &ty): (usize, &Type)| {
            Value::array_of(ty, &rows.iter().map(|row| row[at].clone()).collect::<Vec<_>>()).unwrap()
        };
        let batch = batch_of(types.iter().enumerate().map(column).collect(), rows.len()).unwrap();

        let fields: Arc<[Field]> =
            types.iter().zip(["n", "t", "u", "v"]).map(|(&ty, name)| Field::new(name, ty)).collect();
        let formats = [CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary, CopyFormat::JsonLines];
        let encoded = |name: &str| CopyOptions { encoding: Some(name.to_owned()), ..CopyOptions::new(CopyFormat::Csv) };
        for options in formats.map(CopyOptions::new).into_iter().chain([encoded("LATIN1"), encoded("GB18030")]) {
            let mut out = Output::default();
            let mut writer = CopyWriter::new(fields.clone(), options.clone()).unwrap();
            assert_eq!(writer.write(&batch, &Context::default(), &mut out).unwrap(), rows.len());
            writer.end(&mut out).unwrap();
            let data: Vec<u8> = crate::tests::messages(out.unsent()).flat_map(|(_, body)| body.to_vec()).collect();
            for size in [1, 7, data.len()] {
                let mut reader = CopyReader::new(
                    "s".into(),
                    fields.clone(),
                    options.clone(),
                    Context::default(),
                    Notices::default(),
                )
                .unwrap();
                data.chunks(size).for_each(|piece| reader.push(piece).unwrap());
                reader.finish().unwrap();
                assert_eq!(reader.next_batch().unwrap().batch.columns(), batch.columns(), "{options:?}");
            }
        }
    }
}
