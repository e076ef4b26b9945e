//! Checks calls against the answers that PostgreSQL 15 gives.
//!
//! A line of `answers.txt` is `name ; argument ; .. => <answer>`. An argument is `text::type`, or an unknown literal.
//! An answer is a SQLSTATE, or the result's type and rows, with `¶` for a newline.

use arrow::array::ArrayRef;
use freshet_types::{ColumnType, Context, Result, Type, Value, text};

use crate::{Arg, Call, cast, coercion, resolve, resolve_set};

fn type_named(name: &str) -> Type {
    match name.strip_suffix("[]") {
        Some(element) => type_named(element).array(),
        None => Type::bases().find(|ty| ty.catalog_name() == name).unwrap(),
    }
}

fn literal(argument: &str) -> Result<(ArrayRef, Type)> {
    let (text, ty) = argument.split_once("::").map_or((argument, Type::UNKNOWN), |(text, ty)| (text, type_named(ty)));
    let unknown = if text == "NULL" { Value::Null } else { text.into() }.to_array(Type::UNKNOWN, 1)?;
    Ok((cast(&unknown, Type::UNKNOWN, ty.into(), true, &Context::default())?, ty))
}

fn print(ty: Type, value: &Value) -> String {
    if value.is_null() { "NULL".into() } else { text::format(ty, value, &Context::default()).replace('\n', "¶") }
}

fn answer(name: &str, arguments: &[&str]) -> Result<String> {
    let context = &Context::default();
    if name == "cast" {
        let ((array, from), to) = (literal(arguments[0])?, type_named(arguments[1]));
        return Ok(format!("{to} {}", print(to, &Value::at(&cast(&array, from, to.into(), true, context)?, 0))));
    }
    let (arrays, types): (Vec<_>, Vec<_>) = arguments.iter().map(|text| literal(text)).collect::<Result<_>>()?;
    let coerce = |wanted: &[Type]| {
        let arg = |at: usize| {
            let array = cast(&arrays[at], types[at], wanted[at].into(), false, context)?;
            Ok(Arg { array, ty: wanted[at], is_constant: true })
        };
        (0..wanted.len()).map(arg).collect::<Result<Vec<_>>>()
    };
    if let Some(set) = resolve_set(name, &types).transpose()? {
        let values: Vec<_> = coerce(&set.args)?.iter().map(|arg| arg.value(0)).collect();
        let line =
            |row: Vec<Value>| row.iter().zip(&set.columns).map(|(v, c)| print(c.1, v)).collect::<Vec<_>>().join(",");
        let rows = set.function.rows(&values, &set.args, context)?.map(|row| row.map(line));
        return Ok(format!("{} {}", set.columns[0].1, rows.collect::<Result<Vec<_>>>()?.join(" / ")));
    }
    let resolved = resolve(name, &types)?;
    let result = resolved.result;
    let array = (resolved.function.kernel)(&Call { args: &coerce(&resolved.args)?, rows: 2, result, context })?;
    assert_eq!((array.len(), array.data_type()), (2, &result.arrow()), "{name}");
    Ok(format!("{result} {}", print(result, &Value::at(&array, 1))))
}

#[test]
fn answers_match_postgresql() {
    let wrong = include_str!("answers.txt").lines().filter_map(|line| {
        let (call, expected) = line.split_once(" => ").unwrap();
        let fields: Vec<_> = call.split(" ; ").collect();
        let found =
            format!("<{}>", answer(fields[0], &fields[1..]).unwrap_or_else(|error| error.state.as_str().into()));
        (found != expected).then(|| format!("{line}, not {found}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn every_allowed_cast_gives_its_type() {
    let types = || Type::bases().flat_map(|ty| [ty, ty.array()]).filter(|ty| ty.oid() != 0);
    for (from, to) in types().flat_map(|from| types().map(move |to| (from, to))) {
        if coercion(from, to).is_some() {
            let nulls = Value::Null.to_array(from, 2).unwrap();
            let array = cast(&nulls, from, to.into(), true, &Context::default()).unwrap();
            assert_eq!((array.null_count(), array.data_type()), (2, &to.arrow()), "{from} to {to}");
        }
    }
}

#[test]
fn every_kernel_reads_and_gives_its_declared_types() {
    let context = &Context::default();
    // Those of enums take no other type.
    for function in crate::all_functions().into_iter().filter(|function| !function.name.starts_with("enum_")) {
        let arg = |param: &crate::Param| {
            let ty = param.instantiate(Type::INT4);
            Arg { array: Value::Null.to_array(ty, 0).unwrap(), ty, is_constant: false }
        };
        let (args, result): (Vec<_>, _) =
            (function.params.iter().map(arg).collect(), function.result.instantiate(Type::INT4));
        let array = (function.kernel)(&Call { args: &args, rows: 0, result, context });
        assert_eq!(array.map(|array| array.data_type().clone()), Ok(result.arrow()), "{function:?}");
    }
}

#[test]
fn only_an_explicit_cast_cuts_a_string() {
    let fit = |text: &str, ty, is_explicit| {
        let (array, from) = literal(text)?;
        let fitted = cast(&array, from, ColumnType::with_length(ty, 2), is_explicit, &Context::default())?;
        Result::<_>::Ok(Value::at(&fitted, 0))
    };
    assert_eq!(fit("ébc", Type::VARCHAR, true), Ok("éb".into()));
    assert_eq!(fit("ab  ", Type::VARCHAR, false), Ok("ab".into()));
    assert_eq!(fit("é", Type::BPCHAR, false), Ok("é ".into()));
    assert_eq!(fit("abc", Type::BPCHAR, false).unwrap_err().state.as_str(), "22001");
}
