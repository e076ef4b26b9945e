//! Joins printed values into text, and quotes and unquotes names and literals.

use arrow::array::ArrayRef;
use freshet_types::text::{self, Printer, quote_ident, quote_literal};
use freshet_types::{Error, Result, Type, Value, bail, error};

use crate::kernel::{all_rows, check_length, strict_rows, strict1, write_rows};
use crate::params::*;
use crate::{Arg, Call, Function, cast, map_values};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("||", &[TEXT, TEXT], TEXT, append),
    // PostgreSQL 15 finds this one ambiguous, but psql 13 and 14 need it for `\dp`.
    Function::new("||", &[TEXT, crate::Param::Exact(Type::CHAR)], TEXT, append),
    Function::new("||", &[NON_ARRAY, TEXT], TEXT, |c| as_texts(c, append)).stable(),
    Function::new("||", &[TEXT, NON_ARRAY], TEXT, |c| as_texts(c, append)).stable(),
    Function::new("concat", &[ANY], TEXT, concat).variadic().stable(),
    Function::new("concat_ws", &[TEXT, ANY], TEXT, concat_with_separator).variadic().stable(),
    Function::new("row_text", &[], TEXT, record),
    Function::new("row_text", &[ANY], TEXT, record).variadic().stable(),
    Function::new("format", &[TEXT], TEXT, format),
    Function::new("format", &[TEXT, ANY], TEXT, format).variadic().stable(),
    Function::new("quote_ident", &[TEXT], TEXT, |c| strict1(c, |name: &str| Ok(quote_ident(name)))),
    Function::new("quote_literal", &[TEXT], TEXT, literal),
    Function::new("quote_literal", &[ELEMENT], TEXT, |c| as_texts(c, literal)).stable(),
    Function::new("quote_nullable", &[TEXT], TEXT, nullable),
    Function::new("quote_nullable", &[ELEMENT], TEXT, |c| as_texts(c, nullable)).stable(),
    Function::new("parse_ident", &[TEXT], TEXT_ARRAY, parse_ident),
    Function::new("parse_ident", &[TEXT, BOOL], TEXT_ARRAY, parse_ident),
    Function::new("unistr", &[TEXT], TEXT, |c| strict1(c, unistr)),
];

/// Casts the arguments, which is not always the same as printing them: `true` prints as `t`.
fn as_texts(call: &Call, kernel: crate::Kernel) -> Result<ArrayRef> {
    let as_text = |arg: &Arg| {
        let array = cast(&arg.array, arg.ty, Type::TEXT.into(), true, call.context)?;
        Ok(Arg { array, ty: Type::TEXT, is_constant: arg.is_constant })
    };
    kernel(&Call { args: &call.args.iter().map(as_text).collect::<Result<Vec<_>>>()?, ..*call })
}

fn append(call: &Call) -> Result<ArrayRef> {
    let (left, right) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    write_rows(call, true, |row, out| {
        out.extend_from_slice(left.get(row).as_bytes());
        out.extend_from_slice(right.get(row).as_bytes());
        Ok(())
    })
}

fn literal(call: &Call) -> Result<ArrayRef> {
    strict1(call, |text: &str| Ok(quote_literal(text)))
}

fn nullable(call: &Call) -> Result<ArrayRef> {
    let texts = call.reader::<&str>(0)?;
    all_rows(call, |row| Ok(texts.nullable(row).map_or_else(|| "NULL".to_owned(), quote_literal)))
}

fn printers<'a>(call: &Call<'a>) -> Vec<(&'a Arg, Printer<'a>)> {
    call.args.iter().map(|arg| (arg, Printer::new(arg.ty, arg.array.as_ref(), call.context))).collect()
}

/// Leaves out the NULLs.
fn join(printers: &[(&Arg, Printer)], separator: &str, row: usize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    for (position, (arg, printer)) in printers.iter().filter(|(arg, _)| !arg.is_null(row)).enumerate() {
        if position > 0 {
            out.extend_from_slice(separator.as_bytes());
        }
        printer.write(arg.index(row), out);
        check_length(out.len() - start)?;
    }
    Ok(())
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let printers = printers(call);
    write_rows(call, false, |row, out| join(&printers, "", row, out))
}

fn concat_with_separator(call: &Call) -> Result<ArrayRef> {
    let (printers, separator) = (printers(call), call.reader::<&str>(0)?);
    // It is strict in the separator alone.
    write_rows(&Call { args: &call.args[..1], ..*call }, true, |row, out| {
        join(&printers[1..], separator.get(row), row, out)
    })
}

fn record(call: &Call) -> Result<ArrayRef> {
    let (printers, mut field) = (printers(call), Vec::new());
    write_rows(call, false, |row, out| {
        out.push(b'(');
        for (position, (arg, printer)) in printers.iter().enumerate() {
            out.extend((position > 0).then_some(b','));
            if arg.is_null(row) {
                continue;
            }
            field.clear();
            printer.write(arg.index(row), &mut field);
            let is_quoted = field.is_empty() || field.iter().any(|b| b.is_ascii_whitespace() || b"\"\\(),".contains(b));
            out.extend(is_quoted.then_some(b'"'));
            out.extend(field.iter().flat_map(|&b| std::iter::repeat_n(b, if b == b'"' || b == b'\\' { 2 } else { 1 })));
            out.extend(is_quoted.then_some(b'"'));
        }
        out.push(b')');
        Ok(())
    })
}

fn format(call: &Call) -> Result<ArrayRef> {
    map_values(call, false, |values| {
        let Some(template) = values[0].as_str() else { return Ok(Value::Null) };
        let print =
            |(arg, value): (&Arg, &Value)| (!value.is_null()).then(|| text::format(arg.ty, value, call.context));
        let args: Vec<_> = call.args.iter().zip(values).skip(1).map(print).collect();
        Template { rest: template, args: &args, next: 0 }.fill().map(Value::Text)
    })
}

/// The unread part of a string with specifiers of the form `%[position$][-][width]type`.
struct Template<'a> {
    rest: &'a str,
    args: &'a [Option<String>],
    next: usize,
}

impl<'a> Template<'a> {
    fn fill(mut self) -> Result<String> {
        let mut out = String::new();
        while let Some((before, after)) = self.rest.split_once('%') {
            out += before;
            self.rest = after;
            if self.eat('%') {
                out.push('%');
            } else {
                self.specifier(&mut out)?;
            }
        }
        Ok(out + self.rest)
    }

    fn eat(&mut self, character: char) -> bool {
        self.rest.strip_prefix(character).map(|rest| self.rest = rest).is_some()
    }

    fn number(&mut self) -> Result<Option<i32>> {
        let digits;
        (digits, self.rest) = self.rest.split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        let parse = || digits.parse().map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "number is out of range"));
        (!digits.is_empty()).then(parse).transpose()
    }

    fn position(&mut self) -> Result<Option<usize>> {
        let start = self.rest;
        match self.number()?.filter(|_| self.eat('$')) {
            Some(0) => bail!(INVALID_PARAMETER_VALUE, "format specifies argument 0, but arguments are numbered from 1"),
            Some(number) => Ok(Some(number as usize - 1)),
            None => {
                self.rest = start;
                Ok(None)
            }
        }
    }

    fn argument(&mut self, position: Option<usize>) -> Result<Option<&'a str>> {
        let position = position.unwrap_or(self.next);
        self.next = position + 1;
        let arg = self.args.get(position).map(Option::as_deref);
        arg.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "too few arguments for format()"))
    }

    fn specifier(&mut self, out: &mut String) -> Result<()> {
        let position = self.position()?;
        let mut is_left_aligned = false;
        while self.eat('-') {
            is_left_aligned = true;
        }
        let width = if self.eat('*') {
            let position = self.position()?;
            let width = self.argument(position)?.unwrap_or("0");
            let invalid = |_| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type integer: \"{width}\"");
            width.trim().parse().map_err(invalid)?
        } else {
            self.number()?.unwrap_or(0)
        };
        let field = if self.eat('s') {
            self.argument(position)?.unwrap_or_default().to_owned()
        } else if self.eat('L') {
            self.argument(position)?.map_or_else(|| "NULL".to_owned(), quote_literal)
        } else if self.eat('I') {
            let null = || error!(NULL_VALUE_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier");
            quote_ident(self.argument(position)?.ok_or_else(null)?)
        } else {
            let error = match self.rest.chars().next() {
                Some(other) => error!(INVALID_PARAMETER_VALUE, "unrecognized format() type specifier \"{other}\""),
                None => error!(INVALID_PARAMETER_VALUE, "unterminated format() type specifier"),
            };
            return Err(error.with_hint("For a single \"%\" use \"%%\"."));
        };
        let spaces = (width.unsigned_abs() as usize).saturating_sub(field.chars().count());
        check_length(out.len() + field.len() + spaces)?;
        let spaces = " ".repeat(spaces);
        out.extend(if is_left_aligned || width < 0 { [field, spaces] } else { [spaces, field] });
        Ok(())
    }
}

fn parse_ident(call: &Call) -> Result<ArrayRef> {
    let (text, is_whole) = (call.reader::<&str>(0)?, call.optional::<bool>(1)?);
    strict_rows(call, |row| {
        let invalid = || error!(INVALID_PARAMETER_VALUE, "string is not a valid identifier: \"{}\"", text.get(row));
        let (mut rest, mut parts) = (text.get(row), Vec::new());
        loop {
            let (part, after) = identifier(rest.trim_ascii_start()).ok_or_else(invalid)?;
            parts.push(Value::Text(part));
            match after.trim_ascii_start().strip_prefix('.') {
                Some(after) => rest = after,
                None if after.trim_ascii().is_empty() || is_whole.as_ref().is_some_and(|is| !is.get(row)) => {
                    return Ok(Value::Array(parts));
                }
                None => return Err(invalid()),
            }
        }
    })
}

/// The name at the start, and what follows it.
fn identifier(text: &str) -> Option<(String, &str)> {
    if let Some(quoted) = text.strip_prefix('"') {
        let mut end = quoted.find('"')?;
        while quoted[end..].starts_with("\"\"") {
            end += 2 + quoted[end + 2..].find('"')?;
        }
        return (end > 0).then(|| (quoted[..end].replace("\"\"", "\""), &quoted[end + 1..]));
    }
    let may_start = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let end = text.find(|c: char| !may_start(c) && !c.is_ascii_digit() && c != '$').unwrap_or(text.len());
    text.starts_with(may_start).then(|| (text[..end].to_ascii_lowercase(), &text[end..]))
}

fn unistr(mut text: &str) -> Result<String> {
    let invalid = || -> Error { error!(SYNTAX_ERROR, "invalid Unicode escape") };
    // Gathered as UTF-16, in which escapes may spell out surrogate pairs.
    let mut units = Vec::new();
    while let Some((before, escape)) = text.split_once('\\') {
        units.extend(before.encode_utf16());
        let digits = match escape.bytes().next() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                text = &escape[1..];
                continue;
            }
            Some(b'u') => 1..5,
            Some(b'+') => 1..7,
            Some(b'U') => 1..9,
            _ => 0..4,
        };
        let hex = escape.get(digits.clone()).filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let code = hex.and_then(|hex| u32::from_str_radix(hex, 16).ok()).ok_or_else(invalid)?;
        match (u16::try_from(code), char::from_u32(code)) {
            (Ok(unit @ 1..), _) => units.push(unit),
            (Err(_), Some(character)) => units.extend_from_slice(character.encode_utf16(&mut [0; 2])),
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}"),
        }
        text = &escape[digits.end..];
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).map_err(|_| error!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}
