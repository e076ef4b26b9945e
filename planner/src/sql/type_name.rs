//! The names of types, in all of PostgreSQL's spellings.

use freshet_types::{Base, ColumnType, Error, Result, SqlState, Type, bail};
use sqlparser::tokenizer::{Span, Token};

use super::Cursor;
use crate::catalog::Name;

const MAX_STRING_LENGTH: i64 = 10_485_760;
const MAX_NUMERIC_PRECISION: i64 = 1000;

/// PostgreSQL has these and Freshet does not.
#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "aclitem", "bit", "box", "cid", "circle", "daterange", "int4range", "int8range", "line",
    "lseg", "macaddr", "macaddr8", "money", "numrange", "path", "pg_lsn", "point", "polygon", "record", "regconfig",
    "regoper", "regoperator", "timetz", "tsquery", "tsrange", "tstzrange", "tsvector", "varbit", "xid8", "xml",
    "datemultirange", "int4multirange", "int8multirange", "nummultirange", "tsmultirange", "tstzmultirange",
    "pg_snapshot", "refcursor", "regcollation", "regdictionary", "txid_snapshot",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IntervalField {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl IntervalField {
    const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub(crate) fn name(self) -> &'static str {
        ["year", "month", "day", "hour", "minute", "second"][self as usize]
    }

    fn eat(cursor: &mut Cursor) -> Option<Self> {
        Self::ALL.into_iter().find(|field| cursor.eat_word(field.name()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TypeName {
    pub(crate) ty: ColumnType,
    /// As in a [`WrittenType`](crate::catalog::WrittenType), with where it starts.
    pub(crate) name: Option<(Name, Span)>,
    /// The first and last field of `INTERVAL DAY TO HOUR`.
    pub(crate) fields: Option<(IntervalField, IntervalField)>,
}

/// The type with this name in `pg_type`.
pub(crate) fn named_type(name: &str) -> Option<Type> {
    let base = |name| match name {
        "regprocedure" => Some(Type::REGPROC),
        "xid" => Some(Type::OID),
        _ => Type::bases().find(|ty| *ty != Type::RECORD && ty.catalog_name() == name),
    };
    name.strip_prefix('_').map_or_else(|| base(name), |element| base(element).map(Type::array))
}

/// The spellings of standard SQL, which cannot be quoted or qualified.
fn standard_type(word: &str) -> Option<Type> {
    Some(match word {
        "int" | "integer" => Type::INT4,
        "smallint" => Type::INT2,
        "bigint" => Type::INT8,
        "real" => Type::FLOAT4,
        "float" | "double" => Type::FLOAT8,
        "decimal" | "dec" => Type::NUMERIC,
        "boolean" => Type::BOOL,
        "char" | "character" | "nchar" => Type::BPCHAR,
        _ => return None,
    })
}

/// Reads `type 'string'`, or leaves the cursor where it is.
pub(super) fn typed_literal(cursor: &mut Cursor) -> Result<Option<(TypeName, String, Span)>> {
    let Token::Word(first) = cursor.kind(0) else { return Ok(None) };
    let word = first.value.as_str();
    let mut at = *cursor;
    at.advance();
    let may_go_on = at.peek_string()
        || at.peek_symbol("(")
        || word == "pg_catalog"
        || matches!(at.word(), Some("with" | "without" | "precision" | "varying"));
    if at.peek_string() && UNSUPPORTED.contains(&word) {
        return Err(Error::unsupported(format_args!("type {word}")).at(cursor.position()));
    }
    if !may_go_on || (word != "pg_catalog" && standard_type(word).or_else(|| named_type(word)).is_none()) {
        return Ok(None);
    }
    at = *cursor;
    let name = scalar(&mut at);
    // In `name('a')` the string is an argument.
    if !at.peek_string() || name.as_ref().is_err_and(|error| error.state == SqlState::SYNTAX_ERROR) {
        return Ok(None);
    }
    let mut name = name?;
    if name.ty.ty == Type::BPCHAR && !cursor.symbol_at(1, "(") {
        name.ty.modifier = -1;
    }
    let (span, text) = (at.token(0).map_or(Span::empty(), |token| token.span), at.string()?);
    interval_fields(&mut at, &mut name)?;
    *cursor = at;
    Ok(Some((name, text, span)))
}

pub(super) fn parse(cursor: &mut Cursor) -> Result<TypeName> {
    let position = cursor.position();
    let mut name = scalar(cursor).map_err(|error| if error.position.is_some() { error } else { error.at(position) })?;
    let mut is_array = cursor.eat_word("array");
    while cursor.eat_symbol("[") {
        if cursor.peek_number() {
            cursor.integer()?;
        }
        cursor.expect_symbol("]")?;
        is_array = true;
    }
    if is_array {
        name.ty.ty = name.ty.ty.array();
        if name.name.is_none() && name.ty.ty.oid() == 0 {
            bail!(UNDEFINED_OBJECT, "type \"{}\" does not exist", name.ty.ty);
        }
    }
    Ok(name)
}

fn scalar(cursor: &mut Cursor) -> Result<TypeName> {
    let word = cursor.word().unwrap_or_default();
    let mut ty = match standard_type(word).filter(|_| word != "double" || cursor.word_at(1) == Some("precision")) {
        Some(ty) => {
            cursor.skip(if word == "double" { 2 } else { 1 });
            if ty == Type::BPCHAR && cursor.eat_word("varying") { Type::VARCHAR } else { ty }
        }
        None => {
            let (span, name) = (cursor.token(0).map_or(Span::empty(), |token| token.span), cursor.name()?);
            let Some(ty) = catalog_type(&name)? else {
                if cursor.peek_symbol("(") {
                    return Err(crate::catalog::no_type(&name));
                }
                return Ok(TypeName { ty: Type::UNKNOWN.into(), name: Some((name, span)), fields: None });
            };
            ty
        }
    };
    let mut modifiers = if cursor.peek_symbol("(") { cursor.parenthesized(Cursor::integer)? } else { Vec::new() };
    match (word, modifiers.as_slice()) {
        ("char" | "character" | "nchar", []) if ty == Type::BPCHAR => modifiers.push(1),
        ("float", [..=0]) => bail!(INVALID_PARAMETER_VALUE, "precision for type float must be at least 1 bit"),
        ("float", [54..=i64::MAX]) => {
            bail!(INVALID_PARAMETER_VALUE, "precision for type float must be less than 54 bits")
        }
        ("float", &[bits]) => {
            ty = if bits <= 24 { Type::FLOAT4 } else { Type::FLOAT8 };
            modifiers.clear();
        }
        ("time" | "timestamp", _) if cursor.eat_words(&["with", "time", "zone"]) => {
            if word == "time" {
                return Err(Error::unsupported("type time with time zone"));
            }
            ty = Type::TIMESTAMPTZ;
        }
        ("time" | "timestamp", _) => _ = cursor.eat_words(&["without", "time", "zone"]),
        _ => {}
    }
    let mut name = TypeName { ty: modified(ty, &modifiers)?, name: None, fields: None };
    interval_fields(cursor, &mut name)?;
    Ok(name)
}

/// `None` unless it is built in.
fn catalog_type(name: &Name) -> Result<Option<Type>> {
    Ok(match (name.schema.as_deref(), name.name.as_str()) {
        (None | Some("pg_catalog"), known) if UNSUPPORTED.contains(&known) => {
            return Err(Error::unsupported(format_args!("type {known}")));
        }
        (None | Some("pg_catalog"), known) => named_type(known),
        (Some("information_schema"), "sql_identifier") => Some(Type::NAME),
        (Some("information_schema"), "character_data" | "yes_or_no") => Some(Type::VARCHAR),
        (Some("information_schema"), "cardinal_number") => Some(Type::INT4),
        _ => None,
    })
}

fn interval_fields(cursor: &mut Cursor, name: &mut TypeName) -> Result<()> {
    if name.ty.ty != Type::INTERVAL {
        return Ok(());
    }
    let Some(first) = IntervalField::eat(cursor) else { return Ok(()) };
    let mut last = first;
    if cursor.eat_word("to") {
        let at = *cursor;
        let fits =
            |last: &IntervalField| *last > first && (first >= IntervalField::Day || *last == IntervalField::Month);
        last = IntervalField::eat(cursor).filter(fits).ok_or_else(|| at.error())?;
    }
    if last == IntervalField::Second && cursor.peek_symbol("(") {
        name.ty = modified(Type::INTERVAL, &cursor.parenthesized(Cursor::integer)?)?;
    }
    name.fields = Some((first, last));
    Ok(())
}

fn modified(ty: Type, modifiers: &[i64]) -> Result<ColumnType> {
    Ok(match (ty.base, modifiers) {
        (_, []) => ty.into(),
        (Base::Varchar | Base::Bpchar, &[length]) => {
            let name = if ty.base == Base::Varchar { "varchar" } else { "char" };
            if length < 1 {
                bail!(INVALID_PARAMETER_VALUE, "length for type {name} must be at least 1");
            } else if length > MAX_STRING_LENGTH {
                bail!(INVALID_PARAMETER_VALUE, "length for type {name} cannot exceed {MAX_STRING_LENGTH}");
            }
            ColumnType::with_length(ty, length as u32)
        }
        (Base::Numeric, &[precision] | &[precision, _]) => {
            let (scale, most) = (modifiers.get(1).copied().unwrap_or(0), MAX_NUMERIC_PRECISION);
            if !(1..=most).contains(&precision) {
                bail!(INVALID_PARAMETER_VALUE, "NUMERIC precision {precision} must be between 1 and {most}");
            } else if !(-most..=most).contains(&scale) {
                bail!(INVALID_PARAMETER_VALUE, "NUMERIC scale {scale} must be between -{most} and {most}");
            }
            ColumnType { ty, ..ColumnType::numeric(precision as u16, scale as i16) }
        }
        (Base::Time | Base::Timestamp | Base::TimestampTz | Base::Interval, &[digits @ 0..=i64::MAX]) => {
            ColumnType::with_fraction_digits(ty, digits.min(6) as u8)
        }
        (Base::Varchar | Base::Bpchar | Base::Numeric | Base::Time | Base::Timestamp | Base::TimestampTz, _) => {
            bail!(INVALID_PARAMETER_VALUE, "invalid type modifier")
        }
        _ => bail!(SYNTAX_ERROR, "type modifier is not allowed for type \"{}\"", ty.catalog_name()),
    })
}
