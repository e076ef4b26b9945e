//! Writes binary values for a client.

use arrow::array::Array;
use smallvec::SmallVec;

use super::{EPOCH_MICROS, IPV4_FAMILY, JSONB_VERSION, sign};
use crate::inet::Network;
use crate::text::char_byte;
use crate::time::{self, Interval};
use crate::value::view::{Cells, View, span};
use crate::{Numeric, Type};

/// Writes the values of one array.
pub struct Writer<'a> {
    ty: Type,
    view: View<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(ty: Type, array: &'a dyn Array) -> Self {
        Self { ty, view: View::new(array) }
    }

    /// Appends a row that is not NULL, without its length.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        write_cell(self.ty, &self.view, row, out);
    }
}

fn write_cell(ty: Type, view: &View, row: usize, out: &mut Vec<u8>) {
    match &view.cells {
        Cells::Null => {}
        Cells::Bool(values) => out.push(values.value(row).into()),
        Cells::I16(values) => out.extend(values[row].to_be_bytes()),
        Cells::I32(values) if ty == Type::DATE && time::is_finite_date(values[row]) => {
            out.extend(values[row].saturating_sub(time::POSTGRES_EPOCH_DAYS).to_be_bytes());
        }
        Cells::I32(values) => out.extend(values[row].to_be_bytes()),
        Cells::I64(values) if ty.is_timestamp() && time::is_finite(values[row]) => {
            out.extend(values[row].saturating_sub(EPOCH_MICROS).to_be_bytes());
        }
        Cells::I64(values) if ty == Type::INT8 || ty.is_timestamp() => out.extend(values[row].to_be_bytes()),
        Cells::I64(values) if let Some(id) = ty.enum_id() => out.extend(id.labels().label(values[row]).as_bytes()),
        Cells::I64(values) if ty == Type::TID => out.extend(&values[row].to_be_bytes()[2..]),
        Cells::I64(values) if ty.length() == 4 => out.extend((values[row] as u32).to_be_bytes()),
        Cells::I64(values) => out.extend(values[row].to_be_bytes()),
        Cells::F32(values) => out.extend(values[row].to_be_bytes()),
        Cells::F64(values) => out.extend(values[row].to_be_bytes()),
        Cells::Numeric(values) => write_numeric(Numeric::from_bytes(&values[row]), out),
        Cells::Uuid(values) => out.extend(values[row]),
        Cells::Interval(values) => {
            let Interval { months, days, micros } = values[row].into();
            out.extend(micros.to_be_bytes());
            out.extend(days.to_be_bytes());
            out.extend(months.to_be_bytes());
        }
        Cells::Text(values) if ty == Type::CHAR => out.push(char_byte(&String::from_utf8_lossy(values.get(row)))),
        Cells::Text(values)
            if matches!(ty, Type::INET | Type::CIDR)
                && let Ok(network) = Network::parse(&String::from_utf8_lossy(values.get(row)), ty) =>
        {
            let family = IPV4_FAMILY + u8::from(network.is_v6);
            out.extend([family, network.prefix, (ty == Type::CIDR).into(), network.width() / 8]);
            out.extend(network.octets());
        }
        Cells::Text(values) | Cells::Bytes(values) => {
            out.extend(matches!(ty, Type::JSONB | Type::JSONPATH).then_some(JSONB_VERSION));
            out.extend_from_slice(values.get(row));
        }
        Cells::List(offsets, elements) => write_array(ty, elements, span(offsets, row), out),
    }
}

fn write_array(ty: Type, elements: &View, rows: std::ops::Range<usize>, out: &mut Vec<u8>) {
    let element = ty.element().unwrap_or(ty);
    let has_nulls = rows.clone().any(|row| elements.is_null(row));
    let header = [(!rows.is_empty()).into(), has_nulls.into(), element.oid(), rows.len() as u32, ty.is_array.into()];
    out.extend(header[..if rows.is_empty() { 3 } else { 5 }].iter().flat_map(|word| word.to_be_bytes()));
    for row in rows {
        out.extend((-1i32).to_be_bytes());
        if !elements.is_null(row) {
            let start = out.len();
            write_cell(element, elements, row, out);
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// Digits in base 10000, aligned to the decimal point, without zeros at either end.
fn write_numeric(value: Numeric, out: &mut Vec<u8>) {
    let sign = match (value.is_finite(), value.is_negative()) {
        _ if value.is_nan() => sign::NAN,
        (true, false) => sign::POSITIVE,
        (true, true) => sign::NEGATIVE,
        (false, false) => sign::INFINITY,
        (false, true) => sign::NEG_INFINITY,
    };
    let (mantissa, scale) = value.parts().unwrap_or_default();
    let mut rest = mantissa.unsigned_abs();
    let mut padding = 10u128.pow(u32::from(scale).wrapping_neg() % 4);
    let mut groups = SmallVec::<[u16; 12]>::new();
    while rest > 0 {
        let unit = 10_000 / padding;
        groups.push((rest % unit * padding) as u16);
        (rest, padding) = (rest / unit, 1);
    }
    let weight = if groups.is_empty() { 0 } else { groups.len() as i16 - 1 - i16::from(scale.div_ceil(4)) };
    let groups = &groups[groups.iter().take_while(|&&group| group == 0).count()..];
    let header = [groups.len() as u16, weight as u16, sign, scale.into()];
    out.extend(header.iter().chain(groups.iter().rev()).flat_map(|word| word.to_be_bytes()));
}
