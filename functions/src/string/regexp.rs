//! The operators and functions that take a regular expression, and SIMILAR TO, which is rewritten into one.

use std::borrow::Cow;
use std::rc::Rc;

use arrow::array::ArrayRef;
use fancy_regex::Captures;
use freshet_types::{Error, Interrupt, Result, Type, Value, bail, error};

use super::like::escape_character;
use super::{char_offset, char_position};
use crate::kernel::{Output, check_length, strict_rows, strict1, strict2, strict3};
use crate::params::*;
use crate::pattern::Pattern;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("~", &[TEXT, TEXT], BOOL, |c| test(c, "", true)),
    Function::new("!~", &[TEXT, TEXT], BOOL, |c| test(c, "", false)),
    Function::new("~*", &[TEXT, TEXT], BOOL, |c| test(c, "i", true)),
    Function::new("!~*", &[TEXT, TEXT], BOOL, |c| test(c, "i", false)),
    Function::new("~", &[BPCHAR, TEXT], BOOL, |c| test(c, "", true)),
    Function::new("!~", &[BPCHAR, TEXT], BOOL, |c| test(c, "", false)),
    Function::new("~*", &[BPCHAR, TEXT], BOOL, |c| test(c, "i", true)),
    Function::new("!~*", &[BPCHAR, TEXT], BOOL, |c| test(c, "i", false)),
    Function::new("similar_to_escape", &[TEXT], TEXT, |c| strict1(c, |pattern: &str| similar(pattern, "\\"))),
    Function::new("similar_to_escape", &[TEXT, TEXT], TEXT, |c| strict2(c, similar)),
    Function::new("substring", &[TEXT, TEXT], TEXT, |c| {
        strict2(c, |text: &str, pattern: &str| substring(text, pattern, c))
    }),
    Function::new("substring", &[TEXT, TEXT, TEXT], TEXT, |c| {
        strict3(c, |text: &str, pattern: &str, escape: &str| substring(text, &similar(pattern, escape)?, c))
    }),
    Function::new("regexp_like", &[TEXT, TEXT], BOOL, like),
    Function::new("regexp_like", &[TEXT, TEXT, TEXT], BOOL, like),
    Function::new("regexp_match", &[TEXT, TEXT], TEXT_ARRAY, first_match),
    Function::new("regexp_match", &[TEXT, TEXT, TEXT], TEXT_ARRAY, first_match),
    Function::new("regexp_split_to_array", &[TEXT, TEXT], TEXT_ARRAY, split_to_array),
    Function::new("regexp_split_to_array", &[TEXT, TEXT, TEXT], TEXT_ARRAY, split_to_array),
    Function::new("regexp_count", &[TEXT, TEXT], INT4, count),
    Function::new("regexp_count", &[TEXT, TEXT, INT4], INT4, count),
    Function::new("regexp_count", &[TEXT, TEXT, INT4, TEXT], INT4, count),
    Function::new("regexp_replace", &[TEXT, TEXT, TEXT], TEXT, replace),
    Function::new("regexp_replace", &[TEXT, TEXT, TEXT, TEXT], TEXT, replace),
    Function::new("regexp_replace", &[TEXT, TEXT, TEXT, INT4], TEXT, replace),
    Function::new("regexp_replace", &[TEXT, TEXT, TEXT, INT4, INT4], TEXT, replace),
    Function::new("regexp_replace", &[TEXT, TEXT, TEXT, INT4, INT4, TEXT], TEXT, replace),
    Function::new("regexp_substr", &[TEXT, TEXT], TEXT, substr),
    Function::new("regexp_substr", &[TEXT, TEXT, INT4], TEXT, substr),
    Function::new("regexp_substr", &[TEXT, TEXT, INT4, INT4], TEXT, substr),
    Function::new("regexp_substr", &[TEXT, TEXT, INT4, INT4, TEXT], TEXT, substr),
    Function::new("regexp_substr", &[TEXT, TEXT, INT4, INT4, TEXT, INT4], TEXT, substr),
    Function::new("regexp_instr", &[TEXT, TEXT], INT4, instr),
    Function::new("regexp_instr", &[TEXT, TEXT, INT4], INT4, instr),
    Function::new("regexp_instr", &[TEXT, TEXT, INT4, INT4], INT4, instr),
    Function::new("regexp_instr", &[TEXT, TEXT, INT4, INT4, INT4], INT4, instr),
    Function::new("regexp_instr", &[TEXT, TEXT, INT4, INT4, INT4, TEXT], INT4, instr),
    Function::new("regexp_instr", &[TEXT, TEXT, INT4, INT4, INT4, TEXT, INT4], INT4, instr),
];

fn test(call: &Call, flags: &str, wanted: bool) -> Result<ArrayRef> {
    strict2(call, |text: &str, pattern: &str| Ok(Pattern::get(pattern, flags)?.is_match(text)? == wanted))
}

/// One row's arguments.
struct Search<'a, 'n> {
    row: usize,
    text: &'a str,
    pattern: Rc<Pattern>,
    /// The integer arguments, in order. The first is always where to start.
    numbers: &'n [i32],
    interrupt: &'n Interrupt,
}

impl<'a> Search<'a, '_> {
    /// An integer argument that is at least `least`, which is also its default.
    fn number(&self, position: usize, name: &str, least: i32) -> Result<usize> {
        match self.numbers.get(position).copied().unwrap_or(least) {
            number if number < least => {
                bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": {number}")
            }
            number => Ok(number as usize),
        }
    }

    fn matches(&self) -> Result<impl Iterator<Item = Result<Captures<'a>>>> {
        let skipped = self.number(0, "start", 1)? - 1;
        let is_past_end = skipped > 0 && skipped > self.text.chars().count();
        Ok(self.pattern.matches(
            self.text,
            if is_past_end { usize::MAX } else { char_offset(self.text, skipped) },
            self.interrupt,
        ))
    }

    /// A group of the match that the second integer numbers.
    fn group(&self, position: usize) -> Result<Option<fancy_regex::Match<'a>>> {
        let (nth, group) = (self.number(1, "n", 1)?, self.number(position, "subexpr", 0)?);
        let found = self.matches()?.enumerate().find(|(at, found)| found.is_err() || at + 1 == nth);
        let found = found.map(|(_, found)| found).transpose()?;
        Ok(found.and_then(|captures| captures.get(if (captures.len(), group) == (1, 1) { 0 } else { group })))
    }
}

/// The flags are the only text after the pattern, or for `regexp_replace` after the replacement.
fn search<'a, R: Output>(call: &Call<'a>, name: &str, f: impl Fn(Search<'a, '_>) -> Result<R>) -> Result<ArrayRef> {
    let is_replace = name == "regexp_replace";
    let of_type = |ty| (if is_replace { 3 } else { 2 }..call.args.len()).filter(move |&at| call.args[at].ty == ty);
    let (text, pattern) = (call.reader(0)?, call.reader(1)?);
    let flags = of_type(Type::TEXT).next().map(|at| call.reader::<&str>(at)).transpose()?;
    let integers = of_type(Type::INT4).map(|at| call.reader::<i32>(at)).collect::<Result<Vec<_>>>()?;
    strict_rows(call, |row| {
        let pattern = Pattern::get(pattern.get(row), flags.as_ref().map_or("", |flags| flags.get(row)))?;
        if !is_replace {
            pattern.refuse_global(name)?;
        }
        let numbers: Vec<_> = integers.iter().map(|integer| integer.get(row)).collect();
        f(Search { row, text: text.get(row), pattern, numbers: &numbers, interrupt: &call.context.interrupt })
    })
}

fn like(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_like", |search| search.pattern.is_match(search.text))
}

fn first_match(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_match", |search| search.matches()?.next().map_or(Ok(Value::Null), |found| groups(&found?)))
}

fn split_to_array(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_split_to_array", |search| {
        split(&search.pattern, search.text, search.interrupt).map(Value::Array)
    })
}

fn count(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_count", |search| search.matches()?.try_fold(0_i32, |count, found| found.map(|_| count + 1)))
}

fn substr(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_substr", |search| Ok(search.group(2)?.map(|group| group.as_str())))
}

fn instr(call: &Call) -> Result<ArrayRef> {
    search(call, "regexp_instr", |search| {
        let is_end = match search.number(2, "endoption", 0)? {
            option @ 2.. => bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"endoption\": {option}"),
            option => option == 1,
        };
        Ok(search
            .group(3)?
            .map_or(0, |group| char_position(search.text, if is_end { group.end() } else { group.start() })))
    })
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let replacement = call.reader::<&str>(2)?;
    search(call, "regexp_replace", |search| {
        // Zero means every match.
        let nth = if search.numbers.len() > 1 { search.number(1, "n", 0)? } else { (!search.pattern.is_global).into() };
        let (mut out, mut copied) = (String::new(), 0);
        for (found, number) in search.matches()?.zip(1..).take(if nth == 0 { usize::MAX } else { nth }) {
            let captures = found?;
            if let Some(whole) = captures.get(0).filter(|_| nth == 0 || number == nth) {
                out += &search.text[copied..whole.start()];
                expand(replacement.get(search.row), &captures, &mut out)?;
                copied = whole.end();
            }
        }
        Ok(if out.is_empty() { Cow::from(&search.text[copied..]) } else { Cow::from(out + &search.text[copied..]) })
    })
}

fn expand(mut replacement: &str, captures: &Captures, out: &mut String) -> Result<()> {
    let group = |number: u8| captures.get(number.into()).map_or("", |group| group.as_str());
    while let Some((before, after)) = replacement.split_once('\\') {
        let (text, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        out.extend([before, text]);
        check_length(out.len())?;
        replacement = &after[length..];
    }
    out.push_str(replacement);
    check_length(out.len())
}

/// The groups of a match, or the whole of it if there are none.
pub(crate) fn groups(captures: &Captures) -> Result<Value> {
    let groups = || captures.iter().skip(usize::from(captures.len() > 1));
    check_length(groups().flatten().map(|group| group.as_str().len()).sum())?;
    Ok(Value::Array(groups().map(|group| group.map_or(Value::Null, |group| group.as_str().into())).collect()))
}

/// An empty match does not split at either end of the text, nor right after another match.
pub(crate) fn split(pattern: &Pattern, text: &str, interrupt: &Interrupt) -> Result<Vec<Value>> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for found in pattern.matches(text, 0, interrupt) {
        if let Some(whole) = found?.get(0).filter(|whole| whole.start() < text.len() && whole.end() > start) {
            check_length(pieces.len() * size_of::<Value>())?;
            pieces.push(text[start..whole.start()].into());
            start = whole.end();
        }
    }
    pieces.push(text[start..].into());
    Ok(pieces)
}

fn substring<'a>(text: &'a str, pattern: &str, call: &Call) -> Result<Option<&'a str>> {
    let found = Pattern::get(pattern, "")?.matches(text, 0, &call.context.interrupt).next().transpose()?;
    Ok(found.and_then(|captures| captures.get(usize::from(captures.len() > 1))).map(|group| group.as_str()))
}

/// The part between two escaped double quotes becomes the only group, and what precedes it matches as little as it can.
fn similar(pattern: &str, escape: &str) -> Result<String> {
    let escape = escape_character(escape)?;
    let (mut out, mut quotes, mut is_in_bracket) = (String::from("^(?:"), 0, false);
    // What comes before the part that `substring` gives is to match as little as it can.
    let (mut characters, has_quote) = (pattern.chars(), has_quote(pattern, escape));
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => match characters.next() {
                Some('"') if !is_in_bracket => {
                    out += [")(", ")(?:"].get(quotes).ok_or_else(too_many_quotes)?;
                    quotes += 1;
                }
                Some(escaped) => out.extend(['\\', escaped]),
                None => {}
            },
            '\\' => out += r"\\",
            '[' | ']' => {
                is_in_bracket = character == '[';
                out.push(character);
            }
            _ if is_in_bracket => out.push(character),
            '%' => out += if quotes == 0 && has_quote { ".*?" } else { ".*" },
            '*' | '+' | '?' | '}' if quotes == 0 && has_quote => out.extend([character, '?']),
            '_' => out.push('.'),
            '(' => out += "(?:",
            '.' | '^' | '$' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    Ok(out + ")$")
}

fn has_quote(pattern: &str, escape: Option<char>) -> bool {
    escape.is_some_and(|escape| pattern.contains(&format!("{escape}\"")))
}

fn too_many_quotes() -> Error {
    error!(
        INVALID_USE_OF_ESCAPE_CHARACTER,
        "SQL regular expression may not contain more than two escape-double-quote separators"
    )
}
