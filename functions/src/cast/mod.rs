//! Converts a column from one type to another, for every pair that [`coercion`](crate::coercion) allows.

mod modifier;
mod number;
mod time;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use freshet_types::inet::Network;
use freshet_types::text::{self, NAME_BYTES, Printer};
use freshet_types::{ColumnBuilder, ColumnType, Context, Error, Result, Type, bail, error};

use crate::coercion::{Category, category};
use crate::kernel::{strict1, write_rows};
use crate::{Arg, Call, coercion};

/// An explicit cast cuts a string that is too long for `to`; any other refuses it.
pub fn cast(array: &ArrayRef, from: Type, to: ColumnType, is_explicit: bool, context: &Context) -> Result<ArrayRef> {
    if from == to.ty && to.modifier < 0 {
        return Ok(array.clone());
    }
    if coercion(from, to.ty).is_none() {
        return Err(cannot_cast(from, to.ty));
    }
    if let (Some(from), true) = (from.element(), to.ty.is_array) {
        let to = ColumnType { ty: Type::of(to.ty.base), ..to };
        return map_elements(array, |elements| cast(elements, from, to, is_explicit, context));
    }
    let args = [Arg { array: array.clone(), ty: from, is_constant: false }];
    let call = Call { args: &args, rows: array.len(), result: to.ty, context };
    let converted = if from == to.ty { array.clone() } else { convert(&call, from, to.ty)? };
    if to.modifier < 0 {
        Ok(converted)
    } else if to.ty.is_array {
        cast(&converted, to.ty, to, is_explicit, context)
    } else {
        let args = [Arg { array: converted, ty: to.ty, is_constant: false }];
        modifier::apply(&Call { args: &args, ..call }, to, is_explicit)
    }
}

fn cannot_cast(from: Type, to: Type) -> Error {
    error!(CANNOT_COERCE, "cannot cast type {from} to {to}")
}

/// Hands `f` only the elements that belong to some row, since any other might fail to convert.
fn map_elements(array: &ArrayRef, f: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let lists = array.as_list_opt::<i32>().ok_or_else(|| Error::internal("an array is not a list"))?;
    let ranges = lists.value_offsets().windows(2).enumerate();
    let ranges = ranges.map(|(row, ends)| if lists.is_valid(row) { ends[0]..ends[1] } else { 0..0 });
    let indices = arrow::array::Int32Array::from_iter_values(ranges.clone().flatten().collect::<Vec<_>>());
    let elements = f(&arrow::compute::take(lists.values(), &indices, None)?)?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(ranges.map(|range| range.len()));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, lists.nulls().cloned())?))
}

fn convert(call: &Call, from: Type, to: Type) -> Result<ArrayRef> {
    let array = &call.args[0].array;
    let is_string = |ty| category(ty) == Category::String;
    let is_textual = is_string(from) || from == Type::UNKNOWN;
    match (from, to) {
        (Type::BPCHAR, Type::TEXT | Type::VARCHAR) => strict1(call, |text: &str| Ok(text.trim_end_matches(' '))),
        (_, Type::NAME) if is_textual => strict1(call, |text: &str| {
            let text = if from == Type::BPCHAR { text.trim_end_matches(' ') } else { text };
            Ok(&text[..text.floor_char_boundary(NAME_BYTES)])
        }),
        (Type::BOOL, Type::TEXT | Type::VARCHAR | Type::BPCHAR) => {
            strict1(call, |value: bool| Ok(if value { "true" } else { "false" }))
        }
        (Type::INET | Type::CIDR, Type::INET | Type::CIDR | Type::TEXT | Type::VARCHAR) => {
            strict1(call, |text: &str| {
                let address = Network::parse(text, from)?;
                Ok(if to == Type::CIDR { address.network() } else { address }.text(to))
            })
        }
        (Type::JSONB, Type::JSON) => Ok(array.clone()),
        (Type::JSON | Type::JSONB | Type::CHAR, Type::TEXT | Type::VARCHAR) => Ok(array.clone()),
        (_, to) if is_textual && is_string(to) => Ok(array.clone()),
        (_, ty) if is_string(ty) => {
            let printer = Printer::new(from, array.as_ref(), call.context);
            let printed = write_rows(call, true, |row, out| {
                printer.write(row, out);
                Ok(())
            })?;
            cast(&printed, Type::TEXT, ty.into(), true, call.context)
        }
        _ if is_textual || from == Type::JSON => parse(call, to),
        (Type::JSONB, _) => from_jsonb(call, to),
        _ if matches!(category(from), Category::DateTime | Category::Timespan) => time::convert(call, from, to),
        _ => number::convert(call, from, to),
    }
}

fn parse(call: &Call, to: Type) -> Result<ArrayRef> {
    let texts = call.reader::<&str>(0)?;
    let mut builder = ColumnBuilder::new(to, call.rows);
    for row in 0..call.rows {
        match texts.nullable(row) {
            Some(text) => text::parse_into(&mut builder, to.into(), text, call.context)?,
            None => builder.push_null(),
        }
    }
    Ok(builder.finish())
}

fn from_jsonb(call: &Call, to: Type) -> Result<ArrayRef> {
    let (wanted, through) = if to == Type::BOOL { ("boolean", to) } else { ("number", Type::NUMERIC) };
    let texts = call.reader::<&str>(0)?;
    let mut kinds = (0..call.rows).filter_map(|row| texts.nullable(row)).map(crate::json::type_name);
    if let Some(kind) = kinds.find(|&kind| kind != wanted) {
        let kind = if kind == "number" { "numeric" } else { kind };
        bail!(INVALID_PARAMETER_VALUE, "cannot cast jsonb {kind} to type {to}");
    }
    cast(&parse(call, through)?, through, to.into(), true, call.context)
}
