//! Set-returning functions that take an array or a string apart.

use freshet_types::{Context, Result, Type, Value};

use super::{SetFunction, SetRows, column, mistyped};
use crate::array::{first_subscript, split_string};
use crate::params::*;
use crate::pattern::Pattern;
use crate::string::regexp::{groups, split};

pub(super) static FUNCTIONS: &[SetFunction] = &[
    SetFunction::new("unnest", &[ARRAY], &[("", ELEMENT)], |args, _, _| Ok(column(elements(args)?.to_vec()))),
    SetFunction::new("_pg_expandarray", &[ARRAY], &[("x", ELEMENT), ("n", INT4)], numbered),
    SetFunction::new("generate_subscripts", &[ARRAY, INT4], &[("", INT4)], subscripts),
    SetFunction::new("generate_subscripts", &[ARRAY, INT4, BOOL], &[("", INT4)], subscripts),
    SetFunction::new("string_to_table", &[TEXT, TEXT], &[("", TEXT)], fields).taking_nulls(),
    SetFunction::new("string_to_table", &[TEXT, TEXT, TEXT], &[("", TEXT)], fields).taking_nulls(),
    SetFunction::new("regexp_matches", &[TEXT, TEXT], &[("", TEXT_ARRAY)], matches),
    SetFunction::new("regexp_matches", &[TEXT, TEXT, TEXT], &[("", TEXT_ARRAY)], matches),
    SetFunction::new("regexp_split_to_table", &[TEXT, TEXT], &[("", TEXT)], pieces),
    SetFunction::new("regexp_split_to_table", &[TEXT, TEXT, TEXT], &[("", TEXT)], pieces),
    SetFunction::new("pg_options_to_table", &[TEXT_ARRAY], &[("option_name", TEXT), ("option_value", TEXT)], options),
    // No table is a partition, but psql asks this of each that it describes.
    SetFunction::new("pg_partition_ancestors", &[REGCLASS], &[("relid", REGCLASS)], |_, _, _| Ok(column([]))),
    SetFunction::new("pg_available_extensions", &[], EXTENSION, |_, _, _| Ok(column([]))),
];

const EXTENSION: &[(&str, crate::Param)] = &[("name", NAME), ("default_version", TEXT), ("comment", TEXT)];

fn elements(args: &[Value]) -> Result<&[Value]> {
    args[0].as_array().ok_or_else(mistyped)
}

fn text(args: &[Value], position: usize) -> &str {
    args.get(position).and_then(Value::as_str).unwrap_or_default()
}

fn numbered(args: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    let elements = elements(args)?.to_vec();
    Ok(Box::new(elements.into_iter().zip(1..).map(|(element, n)| Ok(vec![element, Value::Int(n)]))))
}

fn subscripts(args: &[Value], types: &[Type], _: &Context) -> Result<SetRows> {
    let first = i64::from(first_subscript(types[0]));
    let count = if args[1] == Value::Int(1) { elements(args)?.len() as i64 } else { 0 };
    let all = (first..first + count).map(Value::Int);
    Ok(if args.get(2) == Some(&Value::Bool(true)) { column(all.rev()) } else { column(all) })
}

fn fields(args: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    Ok(column(split_string(args)?.unwrap_or_default()))
}

fn matches(args: &[Value], _: &[Type], context: &Context) -> Result<SetRows> {
    let pattern = Pattern::get(text(args, 1), text(args, 2))?;
    let found =
        pattern.matches(text(args, 0), 0, &context.interrupt).take(if pattern.is_global { usize::MAX } else { 1 });
    let mut bytes = 0;
    let rows = found.map(|captures| {
        let row = groups(&captures?)?;
        bytes += crate::kernel::size_of_value(&row);
        crate::kernel::check_length(bytes).map(|()| row)
    });
    Ok(column(rows.collect::<Result<Vec<_>>>()?))
}

fn pieces(args: &[Value], _: &[Type], context: &Context) -> Result<SetRows> {
    let pattern = Pattern::get(text(args, 1), text(args, 2))?;
    pattern.refuse_global("regexp_split_to_table")?;
    Ok(column(split(&pattern, text(args, 0), &context.interrupt)?))
}

fn options(args: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    let row = |option: &str| match option.split_once('=') {
        Some((name, value)) => Ok(vec![name.into(), value.into()]),
        None => Ok(vec![option.into(), Value::Null]),
    };
    let rows: Vec<_> = elements(args)?.iter().filter_map(Value::as_str).map(row).collect();
    Ok(Box::new(rows.into_iter()))
}
