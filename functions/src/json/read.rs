//! Takes values out of JSON, and tests what it contains.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::ArrayRef;
use freshet_types::json::Json;
use freshet_types::{Interrupt, Result, Type, bail};

use super::outline::Outline;
use super::scan::{
    as_text, element, elements, field, follow, is_scalar, is_string, members, only_field, string_end, type_name,
};
use crate::kernel::{List, strict_rows, strict1, strict2};
use crate::params::*;
use crate::{Call, Function};

macro_rules! readers {
    ($table:ident, $json:ident, $prefix:literal) => {
        pub(super) static $table: &[Function] = &[
            Function::new("->", &[$json, TEXT], $json, by_key),
            Function::new("->>", &[$json, TEXT], TEXT, by_key),
            Function::new("->", &[$json, INT4], $json, by_index),
            Function::new("->>", &[$json, INT4], TEXT, by_index),
            Function::new("#>", &[$json, TEXT_ARRAY], $json, by_path),
            Function::new("#>>", &[$json, TEXT_ARRAY], TEXT, by_path),
            Function::new(concat!($prefix, "_extract_path"), &[$json, TEXT], $json, by_steps).variadic(),
            Function::new(concat!($prefix, "_extract_path_text"), &[$json, TEXT], TEXT, by_steps).variadic(),
            Function::new(concat!($prefix, "_array_length"), &[$json], INT4, |c| strict1(c, array_length)),
            Function::new(concat!($prefix, "_typeof"), &[$json], TEXT, |c| {
                strict1(c, |json: &str| Ok(type_name(json)))
            }),
        ];
    };
}

readers!(OF_JSON, JSON, "json");
readers!(OF_JSONB, JSONB, "jsonb");

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("@>", &[JSONB, JSONB], BOOL, |c| strict2(c, |whole: &str, part: &str| contains(c, whole, part))),
    Function::new("<@", &[JSONB, JSONB], BOOL, |c| strict2(c, |part: &str, whole: &str| contains(c, whole, part))),
    Function::new("jsonb_contains", &[JSONB, JSONB], BOOL, |c| {
        strict2(c, |whole: &str, part: &str| contains(c, whole, part))
    }),
    Function::new("?", &[JSONB, TEXT], BOOL, |c| strict2(c, |json: &str, key: &str| Ok(has(json, key)))),
    Function::new("jsonb_exists", &[JSONB, TEXT], BOOL, |c| strict2(c, |json: &str, key: &str| Ok(has(json, key)))),
    Function::new("?|", &[JSONB, TEXT_ARRAY], BOOL, |c| has_some(c, true)),
    Function::new("jsonb_exists_any", &[JSONB, TEXT_ARRAY], BOOL, |c| has_some(c, true)),
    Function::new("?&", &[JSONB, TEXT_ARRAY], BOOL, |c| has_some(c, false)),
    Function::new("jsonb_exists_all", &[JSONB, TEXT_ARRAY], BOOL, |c| has_some(c, false)),
    Function::new("jsonb_pretty", &[JSONB], TEXT, |c| strict1(c, pretty)),
];

/// As text or as JSON, whichever the call is to give.
fn found<'a>(call: &Call, json: Option<&'a str>) -> Result<Option<Cow<'a, str>>> {
    match json {
        Some(json) if call.result == Type::TEXT => as_text(json),
        _ => Ok(json.map(Cow::from)),
    }
}

/// Looks into the objects that are a call's first argument, by their outline if they have one.
struct FirstStep {
    outline: Option<Arc<Outline>>,
    /// `None` for `json`, whose keys may repeat.
    hint: Option<usize>,
}

impl FirstStep {
    fn new(call: &Call) -> Self {
        Self { outline: Outline::of(&call.args[0].array), hint: (call.args[0].ty == Type::JSONB).then_some(0) }
    }

    #[inline]
    fn field<'a>(&mut self, row: usize, json: &'a str, name: &str) -> Option<&'a str> {
        match &self.outline {
            Some(outline) => outline.field(row, json, name, self.hint.as_mut()),
            None if self.hint.is_some() => only_field(json, name),
            None => field(json, name),
        }
    }

    fn follow<'a, 'p>(
        &mut self,
        row: usize,
        json: &'a str,
        path: impl Iterator<Item = Option<&'p str>>,
    ) -> Option<&'a str> {
        let mut path = path.peekable();
        match path.next_if(|_| json.starts_with('{')) {
            Some(name) => follow(self.field(row, json, name?)?, path),
            None => follow(json, path),
        }
    }
}

fn by_key(call: &Call) -> Result<ArrayRef> {
    let (json, key, mut first) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?, FirstStep::new(call));
    strict_rows(call, |row| found(call, first.field(row, json.get(row), key.get(row))))
}

fn by_index(call: &Call) -> Result<ArrayRef> {
    // To this operator a jsonb scalar is an array of itself.
    let is_itself = |json, index| call.args[0].ty == Type::JSONB && matches!(index, 0 | -1) && is_scalar(json);
    strict2(call, |json: &str, at: i32| found(call, if is_itself(json, at) { Some(json) } else { element(json, at) }))
}

fn by_path(call: &Call) -> Result<ArrayRef> {
    let (json, path, mut first) = (call.reader::<&str>(0)?, call.reader::<List>(1)?, FirstStep::new(call));
    strict_rows(call, |row| found(call, first.follow(row, json.get(row), path.get(row).strings())))
}

fn by_steps(call: &Call) -> Result<ArrayRef> {
    let json = call.reader::<&str>(0)?;
    let steps = (1..call.args.len()).map(|at| call.reader::<&str>(at)).collect::<Result<Vec<_>>>()?;
    let mut first = FirstStep::new(call);
    strict_rows(call, |row| found(call, first.follow(row, json.get(row), steps.iter().map(|step| step.nullable(row)))))
}

fn array_length(json: &str) -> Result<i32> {
    match elements(json) {
        Some(items) => Ok(items.count() as i32),
        None if is_scalar(json) => bail!(INVALID_PARAMETER_VALUE, "cannot get array length of a scalar"),
        None => bail!(INVALID_PARAMETER_VALUE, "cannot get array length of a non-array"),
    }
}

fn has(json: &str, key: &str) -> bool {
    match elements(json) {
        Some(mut items) => items.any(|item| is_string(item, key)),
        None => only_field(json, key).is_some() || is_string(json, key),
    }
}

/// Whether a value has any of some keys, or else all of them. Each takes a pass over the value.
fn has_some(call: &Call, is_any: bool) -> Result<ArrayRef> {
    strict2(call, |json: &str, keys: List| {
        for key in keys.strings().flatten() {
            call.context.interrupt.check()?;
            if has(json, key) == is_any {
                return Ok(is_any);
            }
        }
        Ok(!is_any)
    })
}

fn contains(call: &Call, whole: &str, part: &str) -> Result<bool> {
    let interrupt = &call.context.interrupt;
    // Only at the top does an array contain a bare scalar.
    let is_included = match elements(whole) {
        Some(mut items) if is_scalar(part) => items.any(|item| includes(item, part, interrupt)),
        _ => includes(whole, part, interrupt),
    };
    interrupt.check().map(|()| is_included)
}

/// Once interrupted it gives up, and its answer means nothing.
fn includes(whole: &str, part: &str, interrupt: &Interrupt) -> bool {
    let is_live = || interrupt.check().is_ok();
    if let (Some(all), Some(mut wanted)) = (members(whole), members(part)) {
        wanted.all(|(key, part)| {
            is_live()
                && all
                    .clone()
                    .find(|(other, _)| key == *other)
                    .is_some_and(|(_, whole)| includes(whole, part, interrupt))
        })
    } else if let (Some(all), Some(mut wanted)) = (elements(whole), elements(part)) {
        wanted.all(|part| is_live() && all.clone().any(|whole| includes(whole, part, interrupt)))
    } else if (type_name(whole), type_name(part)) == ("number", "number") && whole != part {
        Json::parse(whole).is_ok_and(|whole| Json::parse(part).is_ok_and(|part| whole.cmp(&part).is_eq()))
    } else {
        whole == part
    }
}

fn pretty(json: &str) -> Result<String> {
    let bytes = json.as_bytes();
    let (mut out, mut at, mut depth) = (String::new(), 0, 0_usize);
    while let Some(&byte) = bytes.get(at) {
        let end = if byte == b'"' { string_end(bytes, at) } else { at + 1 };
        let is_closing = matches!(byte, b'}' | b']');
        depth = depth.saturating_sub(is_closing.into());
        if is_closing || (at > 0 && matches!(bytes[at - 1], b'{' | b'[' | b',')) {
            crate::kernel::check_length(out.len())?;
            out.push('\n');
            out.extend(std::iter::repeat_n("    ", depth));
        }
        depth += usize::from(matches!(byte, b'{' | b'['));
        if byte != b' ' || out.ends_with(':') {
            out += &json[at..end];
        }
        at = end;
    }
    Ok(out)
}
