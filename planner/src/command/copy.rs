//! COPY, in both of its syntaxes. It reaches only the client: never a file or a program on the server.

use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{Error, Result, bail, error};

use super::words::{self, parse_bool};
use crate::catalog::Name;
use crate::sql::{Cursor, Data};

#[derive(Clone, Debug)]
pub struct CopyCommand {
    pub source: CopySource,
    /// FROM STDIN, which only a relation can be, rather than TO STDOUT.
    pub is_from: bool,
    options: Vec<(String, Argument)>,
}

#[derive(Clone, Debug)]
pub enum CopySource {
    /// No `columns` means all.
    Relation {
        name: Name,
        columns: Vec<String>,
    },
    Query(Data),
}

#[derive(Clone, Debug)]
enum Argument {
    Absent,
    Text(String),
    Columns(Vec<String>),
    AllColumns,
}

pub fn parse(cursor: &mut Cursor) -> Result<CopyCommand> {
    let mut options = Vec::new();
    if cursor.eat_word("binary") {
        options.push(format("binary"));
    }
    let source = if cursor.eat_symbol("(") {
        let query = cursor.data()?;
        cursor.expect_symbol(")")?;
        CopySource::Query(query)
    } else {
        CopySource::Relation { name: cursor.name()?, columns: words::column_list(cursor)? }
    };
    let is_from = matches!(source, CopySource::Relation { .. }) && cursor.eat_word("from");
    if !is_from {
        cursor.expect_word("to")?;
    }
    if cursor.peek_string() || cursor.peek_word("program") {
        let error = Error::unsupported("COPY to or from a file or program on the server");
        return Err(error.with_hint("Use STDIN or STDOUT, as psql's \\copy does."));
    }
    cursor.eat_one_of(&["stdin", "stdout"]).ok_or_else(|| cursor.error())?;
    if cursor.eat_words(&["using", "delimiters"]) || cursor.eat_word("delimiters") {
        options.push(("delimiter".to_owned(), Argument::Text(cursor.string()?)));
    }
    cursor.eat_word("with");
    if cursor.peek_symbol("(") {
        options.extend(cursor.parenthesized(|cursor| Ok((cursor.label()?, argument(cursor)?)))?);
    } else {
        while !cursor.is_at_end() && !cursor.peek_word("where") {
            options.push(old_option(cursor)?);
        }
    }
    words::refuse(cursor, "COPY ...", &["where"])?;
    Ok(CopyCommand { source, is_from, options })
}

fn format(name: &str) -> (String, Argument) {
    ("format".to_owned(), Argument::Text(name.to_owned()))
}

fn argument(cursor: &mut Cursor) -> Result<Argument> {
    if cursor.peek_symbol(",") || cursor.peek_symbol(")") {
        Ok(Argument::Absent)
    } else if cursor.eat_symbol("*") {
        Ok(Argument::AllColumns)
    } else if cursor.peek_symbol("(") {
        cursor.parenthesized(words::value).map(Argument::Columns)
    } else {
        words::value(cursor).map(Argument::Text)
    }
}

fn old_option(cursor: &mut Cursor) -> Result<(String, Argument)> {
    if let Some(name) = cursor.eat_one_of(&["binary", "csv"]) {
        return Ok(format(name));
    }
    if let Some(name) = cursor.eat_one_of(&["header", "freeze"]) {
        return Ok((name.to_owned(), Argument::Absent));
    }
    if let Some(name) = cursor.eat_one_of(&["delimiter", "null", "quote", "escape", "encoding"]) {
        cursor.eat_word("as");
        return Ok((name.to_owned(), Argument::Text(cursor.string()?)));
    }
    cursor.expect_word("force")?;
    let name = match cursor.eat_words(&["not", "null"]) {
        true => "not_null",
        false => cursor.eat_one_of(&["quote", "null"]).ok_or_else(|| cursor.error())?,
    };
    let all = cursor.eat_symbol("*");
    let columns = if all { Argument::AllColumns } else { Argument::Columns(cursor.list(Cursor::identifier)?) };
    Ok((format!("force_{name}"), columns))
}

impl Argument {
    fn text(&self, name: &str) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => bail!(SYNTAX_ERROR, "{name} requires a parameter"),
        }
    }

    fn is_on(&self, name: &str) -> Result<bool> {
        match self {
            Self::Absent => Ok(true),
            _ => {
                parse_bool(name, self.text(name)?).map_err(|_| error!(SYNTAX_ERROR, "{name} requires a Boolean value"))
            }
        }
    }

    fn byte(&self, name: &str) -> Result<u8> {
        match self.text(name)?.as_bytes() {
            [byte] => Ok(*byte),
            b"\\t" => Err(not_one_byte(name).with_hint("Write a tab as E'\\t'.")),
            _ => Err(not_one_byte(name)),
        }
    }

    fn ignores(&self, name: &str) -> Result<bool> {
        match self.text(name)?.to_ascii_lowercase().as_str() {
            "ignore" => Ok(true),
            "stop" => Ok(false),
            other => bail!(INVALID_PARAMETER_VALUE, "COPY {} \"{other}\" not recognized", name.to_ascii_uppercase()),
        }
    }

    fn positions(&self, name: &str, columns: &[&str]) -> Result<Vec<usize>> {
        let position = |wanted: &String| {
            columns.iter().position(|column| column == wanted).ok_or_else(|| {
                error!(
                    INVALID_COLUMN_REFERENCE,
                    "{} column \"{wanted}\" not referenced by COPY",
                    name.to_ascii_uppercase()
                )
            })
        };
        match self {
            Self::AllColumns => Ok((0..columns.len()).collect()),
            Self::Columns(wanted) => wanted.iter().map(position).collect(),
            _ => bail!(INVALID_PARAMETER_VALUE, "argument to option \"{name}\" must be a list of column names"),
        }
    }
}

fn not_one_byte(name: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character")
}

impl CopyCommand {
    /// Checks the options, given the names of the columns that are copied.
    pub fn options(&self, columns: &[&str]) -> Result<CopyOptions> {
        let given = |name: &str| self.options.iter().find(|option| option.0 == name).map(|option| &option.1);
        let format = given("format").map_or(Ok("text"), |argument| argument.text("format"))?;
        let mut options = CopyOptions::new(match format.to_ascii_lowercase().as_str() {
            "text" => CopyFormat::Text,
            "csv" => CopyFormat::Csv,
            "binary" => CopyFormat::Binary,
            "jsonl" => CopyFormat::JsonLines,
            _ => bail!(INVALID_PARAMETER_VALUE, "COPY format \"{format}\" not recognized"),
        });
        for (position, (name, argument)) in self.options.iter().enumerate() {
            if self.options[..position].iter().any(|(earlier, _)| earlier == name) {
                bail!(SYNTAX_ERROR, "conflicting or redundant options");
            }
            match name.as_str() {
                "format" => {}
                "freeze" => drop(argument.is_on(name)?),
                "delimiter" => options.delimiter = argument.byte(name)?,
                "quote" => options.quote = argument.byte(name)?,
                "escape" => options.escape = argument.byte(name)?,
                "null" => argument.text(name)?.clone_into(&mut options.null),
                "encoding" => options.encoding = Some(argument.text(name)?.to_owned()),
                "header" if argument.text(name).is_ok_and(|text| text.eq_ignore_ascii_case("match")) => {
                    options.header = CopyHeader::Match;
                }
                "header" => {
                    options.header = if argument.is_on(name)? { CopyHeader::Present } else { CopyHeader::Absent }
                }
                "force_quote" => options.force_quote = argument.positions(name, columns)?,
                "force_not_null" => options.force_not_null = argument.positions(name, columns)?,
                "force_null" => options.force_null = argument.positions(name, columns)?,
                "on_error" => options.ignore_errors = argument.ignores(name)?,
                "on_conflict" => options.ignore_conflicts = argument.ignores(name)?,
                _ => bail!(SYNTAX_ERROR, "option \"{name}\" not recognized"),
            }
            self.check_applies(name, &options)?;
        }
        if given("escape").is_none() {
            options.escape = options.quote;
        }
        check_characters(&options)?;
        Ok(options)
    }

    /// Refuses an option that means nothing in this format or direction.
    fn check_applies(&self, name: &str, options: &CopyOptions) -> Result<()> {
        let is_delimited = matches!(options.format, CopyFormat::Text | CopyFormat::Csv);
        let mode = if options.format == CopyFormat::Binary { "BINARY" } else { "JSONL" };
        let words = name.replace('_', " ");
        match name {
            "delimiter" | "null" if !is_delimited => {
                bail!(SYNTAX_ERROR, "cannot specify {} in {mode} mode", name.to_ascii_uppercase())
            }
            "header" if !is_delimited && options.header != CopyHeader::Absent => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot specify HEADER in {mode} mode")
            }
            "header" if options.header == CopyHeader::Match && !self.is_from => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot use \"match\" with HEADER in COPY TO")
            }
            "quote" | "escape" | "force_quote" | "force_not_null" | "force_null"
                if options.format != CopyFormat::Csv =>
            {
                bail!(FEATURE_NOT_SUPPORTED, "COPY {words} available only in CSV mode")
            }
            "force_quote" if self.is_from => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY force quote only available using COPY TO")
            }
            "force_not_null" | "force_null" | "on_error" | "on_conflict" if !self.is_from => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY {words} only available using COPY FROM")
            }
            "on_error" if options.ignore_errors && options.format == CopyFormat::Binary => {
                bail!(SYNTAX_ERROR, "only ON_ERROR STOP is allowed in BINARY mode")
            }
            _ => Ok(()),
        }
    }
}

/// Refuses characters with which a file could be read in two ways.
fn check_characters(options: &CopyOptions) -> Result<()> {
    let (is_csv, delimiter) = (options.format == CopyFormat::Csv, options.delimiter);
    if matches!(delimiter, b'\r' | b'\n') {
        bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be newline or carriage return");
    }
    if options.null.contains(['\r', '\n']) {
        bail!(INVALID_PARAMETER_VALUE, "COPY null representation cannot use newline or carriage return");
    }
    if !is_csv && matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') {
        bail!(INVALID_PARAMETER_VALUE, "COPY delimiter cannot be \"{}\"", char::from(delimiter));
    }
    if is_csv && delimiter == options.quote {
        bail!(INVALID_PARAMETER_VALUE, "COPY delimiter and quote must be different");
    }
    if options.null.as_bytes().contains(&delimiter) {
        bail!(FEATURE_NOT_SUPPORTED, "COPY delimiter must not appear in the NULL specification");
    }
    if is_csv && options.null.as_bytes().contains(&options.quote) {
        bail!(FEATURE_NOT_SUPPORTED, "CSV quote character must not appear in the NULL specification");
    }
    Ok(())
}
