//! Each type's output function. What it prints reads back as the same value.

use arrow::array::{Array, ArrayRef};

use super::array;
use crate::value::view::{Cells, View, span};
use crate::{Base, Context, Numeric, Type, Value, time};

/// Prints the values of one array.
pub struct Printer<'a> {
    ty: Type,
    view: View<'a>,
    context: &'a Context,
}

impl<'a> Printer<'a> {
    pub fn new(ty: Type, array: &'a dyn Array, context: &'a Context) -> Self {
        Self { ty, view: View::new(array), context }
    }

    /// Appends a row that is not NULL, in UTF-8.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        self.write_cell(self.ty, &self.view, row, out);
    }

    fn write_cell(&self, ty: Type, view: &View, row: usize, out: &mut Vec<u8>) {
        match &view.cells {
            Cells::Null => {}
            Cells::Bool(values) => out.push(if values.value(row) { b't' } else { b'f' }),
            Cells::I16(values) => self.write_int(ty, values[row].into(), out),
            Cells::I32(values) => self.write_int(ty, values[row].into(), out),
            Cells::I64(values) => self.write_int(ty, values[row], out),
            Cells::F32(values) => write_float4(values[row], out),
            Cells::F64(values) => write_float8(values[row], out),
            Cells::Numeric(values) => Numeric::from_bytes(&values[row]).write(out),
            Cells::Interval(values) => time::write_interval(values[row].into(), out),
            Cells::Text(values) => out.extend_from_slice(values.get(row)),
            Cells::Uuid(values) => {
                out.extend_from_slice(
                    uuid::Uuid::from_bytes(values[row]).hyphenated().encode_lower(&mut [0; 36]).as_bytes(),
                );
            }
            Cells::Bytes(values) => {
                let digits = |byte: &u8| [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]);
                out.extend_from_slice(b"\\x");
                out.extend(values.get(row).iter().flat_map(digits));
            }
            Cells::List(offsets, elements) => {
                out.extend(ty.is_array.then_some(b'{'));
                for (n, row) in span(offsets, row).enumerate() {
                    out.extend((n > 0).then_some(if ty.is_array { b',' } else { b' ' }));
                    if elements.is_null(row) {
                        out.extend_from_slice(b"NULL");
                    } else {
                        let start = out.len();
                        self.write_cell(ty.element().unwrap_or(ty), elements, row, out);
                        array::quote_element(start, out);
                    }
                }
                out.extend(ty.is_array.then_some(b'}'));
            }
        }
    }

    #[inline]
    fn write_int(&self, ty: Type, value: i64, out: &mut Vec<u8>) {
        let Context { zone, date_style, host, .. } = self.context;
        match ty.base {
            Base::Date => time::write_date(value as i32, *date_style, out),
            Base::Enum(id) => out.extend_from_slice(id.labels().label(value).as_bytes()),
            Base::Tid => out.extend_from_slice(format!("({},{})", value >> 16, value & 0xffff).as_bytes()),
            Base::Time => time::write_time(value, out),
            Base::Timestamp => time::write_timestamp(value, None, *date_style, out),
            Base::TimestampTz => time::write_timestamp(value, Some(zone), *date_style, out),
            Base::RegClass | Base::RegType | Base::RegProc | Base::RegNamespace | Base::RegRole => {
                let name = if value == 0 {
                    Some("-".into())
                } else {
                    host.as_ref().and_then(|h| h.object_name(ty, value as u32))
                };
                out.extend_from_slice(name.unwrap_or_else(|| value.to_string()).as_bytes());
            }
            _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
        }
    }
}

fn cell(ty: Type, array: &dyn Array, row: usize, context: &Context) -> String {
    let printer = Printer::new(ty, array, context);
    if printer.view.is_null(row) {
        return "null".to_owned();
    }
    let mut text = Vec::new();
    printer.write(row, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// One value's text; `null` for a NULL.
pub fn format(ty: Type, value: &Value, context: &Context) -> String {
    match value {
        Value::Text(text) => text.clone(),
        Value::Int(number) if matches!(ty, Type::INT2 | Type::INT4 | Type::INT8) => number.to_string(),
        _ => value.to_array(ty, 1).map_or_else(|_| format!("{value:?}"), |array| cell(ty, array.as_ref(), 0, context)),
    }
}

/// A row as error messages show it: `(1, a, null)`.
pub fn describe_row(types: &[Type], columns: &[ArrayRef], row: usize, context: &Context) -> String {
    let cells: Vec<_> =
        types.iter().zip(columns).map(|(ty, column)| cell(*ty, column.as_ref(), row, context)).collect();
    format!("({})", cells.join(", "))
}

fn write_float4(value: f32, out: &mut Vec<u8>) {
    write_float(ryu::Buffer::new().format(value), 6, out);
}

fn write_float8(value: f64, out: &mut Vec<u8>) {
    write_float(ryu::Buffer::new().format(value), 15, out);
}

/// Lays out the shortest digits that identify a float: with an exponent if that is below -4 or at least `precision`.
fn write_float(shortest: &str, precision: i32, out: &mut Vec<u8>) {
    let unsigned = shortest.trim_start_matches('-');
    out.extend((unsigned.len() < shortest.len()).then_some(b'-'));
    match unsigned {
        "NaN" => return out.extend_from_slice(b"NaN"),
        "inf" => return out.extend_from_slice(b"Infinity"),
        "0.0" => return out.push(b'0'),
        _ => {}
    }
    let (number, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: smallvec::SmallVec<[u8; 32]> =
        whole.bytes().chain(fraction.bytes()).skip_while(|&d| d == b'0').collect();
    let exponent = exponent.parse().unwrap_or(0) + digits.len() as i32 - fraction.len() as i32 - 1;
    digits.truncate(digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1));
    let is_plain = (-4..precision).contains(&exponent);
    if is_plain && exponent < 0 {
        out.extend_from_slice(&b"0.000"[..(1 - exponent) as usize]);
        return out.extend_from_slice(&digits);
    }
    let point = if is_plain { exponent as usize + 1 } else { 1 };
    digits.resize(digits.len().max(point), b'0');
    out.extend_from_slice(&digits[..point]);
    out.extend((digits.len() > point).then_some(b'.'));
    out.extend_from_slice(&digits[point..]);
    if !is_plain {
        out.extend_from_slice(format!("e{exponent:+03}").as_bytes());
    }
}
