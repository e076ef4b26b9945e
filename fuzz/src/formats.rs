//! What clients send as data: parameters and COPY.

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_formats::CopyReader;
use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{Context, Field, Notices, Result, binary, text};

use crate::input::{Input, refusal};

/// A parameter of any type, in binary or text, is refused or else can be sent back and read again.
pub fn parameter(data: &[u8]) {
    let (mut input, context) = (Input(data), Context::default());
    let (ty, is_text) = (input.ty(), input.flag());
    let parsed = match str::from_utf8(input.0) {
        Ok(spelled) if is_text && !spelled.contains('\0') => text::parse(ty.into(), spelled, &context),
        _ => binary::parse(ty.into(), input.0),
    };
    let value = match parsed {
        Ok(value) => value,
        Err(error) => return refusal(error),
    };
    let encode = |value: &freshet_types::Value| {
        let (array, mut bytes) = (value.to_array(ty, 1).expect("a value fits its type"), Vec::new());
        binary::Writer::new(ty, &array).write(0, &mut bytes);
        bytes
    };
    text::format(ty, &value, &context);
    let sent = encode(&value);
    assert_eq!(encode(&binary::parse(ty.into(), &sent).expect("what is sent can be read")), sent);
}

/// COPY gives the same rows, or a refusal, however its bytes are cut into messages.
pub fn copy(data: &[u8]) {
    let mut input = Input(data);
    let format = input.pick(&[CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary, CopyFormat::JsonLines]);
    let mut options = CopyOptions { ignore_errors: input.flag(), ..CopyOptions::new(format) };
    if matches!(format, CopyFormat::Text | CopyFormat::Csv) {
        options.header = input.pick(&[CopyHeader::Absent, CopyHeader::Present, CopyHeader::Match]);
        options.delimiter = input.pick(&[options.delimiter, b';', b' ']);
        options.escape = input.pick(b"\"\\");
    }
    options.encoding = input.pick(&[None, None, Some("LATIN1"), Some("UTF16"), Some("GBK")]).map(str::to_owned);
    let names = &["a", "b", "c"][..input.pick(&[1, 2, 3, 0])];
    let fields: Arc<[Field]> = names.iter().map(|&name| Field::new(name, input.ty())).collect();
    let piece = input.pick(&[1, 2, 3, 7]);
    let header: &[u8] =
        if format == CopyFormat::Binary && input.flag() { b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0" } else { b"" };
    let bytes = [header, input.0].concat();
    let read = |piece: usize| -> Result<Vec<(RecordBatch, Vec<u64>)>> {
        let (context, notices) = (Context::default(), Notices::default());
        let mut reader = CopyReader::new("t".into(), fields.clone(), options.clone(), context, notices)?;
        bytes.chunks(piece).try_for_each(|piece| reader.push(piece))?;
        reader.finish()?;
        Ok(std::iter::from_fn(|| reader.next_batch()).map(|rows| (rows.batch, rows.lines)).collect())
    };
    assert_eq!(read(usize::MAX).map_err(refusal), read(piece).map_err(refusal));
}
