//! SQL types, and the Arrow arrays that hold them.
//!
//! Several SQL types share one Arrow type (`timestamp` and `timestamptz`; `text` and `jsonb`), so an array means
//! nothing without its [`Type`]. Arrow's own casts, formatting and arithmetic are never applied to these arrays.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, IntervalUnit, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::enums::EnumId;
use crate::{Numeric, Oid};

/// A type that is not an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Base {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Varchar,
    Bpchar,
    Name,
    Char,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    Oid,
    RegClass,
    RegType,
    RegProc,
    RegNamespace,
    RegRole,
    Int2Vector,
    OidVector,
    Void,
    Unknown,
    Inet,
    Cidr,
    JsonPath,
    /// A row on its way to a client, held as it prints.
    Record,
    Tid,
    Enum(EnumId),
}

/// PostgreSQL's facts about a base type.
struct Facts {
    base: Base,
    oid: u32,
    array_oid: u32,
    catalog_name: &'static str,
    sql_name: &'static str,
    length: i16,
}

const fn facts(base: Base, oid: u32, array_oid: u32, names: [&'static str; 2], length: i16) -> Facts {
    Facts { base, oid, array_oid, catalog_name: names[0], sql_name: names[1], length }
}

const FACTS: &[Facts] = &[
    facts(Base::Bool, 16, 1000, ["bool", "boolean"], 1),
    facts(Base::Int2, 21, 1005, ["int2", "smallint"], 2),
    facts(Base::Int4, 23, 1007, ["int4", "integer"], 4),
    facts(Base::Int8, 20, 1016, ["int8", "bigint"], 8),
    facts(Base::Float4, 700, 1021, ["float4", "real"], 4),
    facts(Base::Float8, 701, 1022, ["float8", "double precision"], 8),
    facts(Base::Numeric, 1700, 1231, ["numeric", "numeric"], -1),
    facts(Base::Text, 25, 1009, ["text", "text"], -1),
    facts(Base::Varchar, 1043, 1015, ["varchar", "character varying"], -1),
    facts(Base::Bpchar, 1042, 1014, ["bpchar", "character"], -1),
    facts(Base::Name, 19, 1003, ["name", "name"], 64),
    facts(Base::Char, 18, 1002, ["char", "\"char\""], 1),
    facts(Base::Bytea, 17, 1001, ["bytea", "bytea"], -1),
    facts(Base::Date, 1082, 1182, ["date", "date"], 4),
    facts(Base::Time, 1083, 1183, ["time", "time without time zone"], 8),
    facts(Base::Timestamp, 1114, 1115, ["timestamp", "timestamp without time zone"], 8),
    facts(Base::TimestampTz, 1184, 1185, ["timestamptz", "timestamp with time zone"], 8),
    facts(Base::Interval, 1186, 1187, ["interval", "interval"], 16),
    facts(Base::Uuid, 2950, 2951, ["uuid", "uuid"], 16),
    facts(Base::Json, 114, 199, ["json", "json"], -1),
    facts(Base::Jsonb, 3802, 3807, ["jsonb", "jsonb"], -1),
    facts(Base::Oid, 26, 1028, ["oid", "oid"], 4),
    facts(Base::RegClass, 2205, 2210, ["regclass", "regclass"], 4),
    facts(Base::RegType, 2206, 2211, ["regtype", "regtype"], 4),
    facts(Base::RegProc, 24, 1008, ["regproc", "regproc"], 4),
    facts(Base::RegNamespace, 4089, 4090, ["regnamespace", "regnamespace"], 4),
    facts(Base::RegRole, 4096, 4097, ["regrole", "regrole"], 4),
    facts(Base::Int2Vector, 22, 1006, ["int2vector", "int2vector"], -1),
    facts(Base::OidVector, 30, 1013, ["oidvector", "oidvector"], -1),
    facts(Base::Void, 2278, 0, ["void", "void"], 4),
    facts(Base::Unknown, 705, 0, ["unknown", "unknown"], -2),
    facts(Base::Inet, 869, 1041, ["inet", "inet"], -1),
    facts(Base::Cidr, 650, 651, ["cidr", "cidr"], -1),
    facts(Base::JsonPath, 4072, 4073, ["jsonpath", "jsonpath"], -1),
    facts(Base::Record, 2249, 0, ["record", "record"], -1),
    facts(Base::Tid, 27, 1010, ["tid", "tid"], 6),
];

const ANY_ENUM: Facts = facts(Base::Unknown, 3500, 0, ["anyenum", "anyenum"], 4);

/// Added to the oid of a user's type, it gives that of the type's array.
pub const ARRAY_OID_OFFSET: u32 = 1 << 30;

/// A base type, or a one-dimensional array of it. The constants work as patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Type {
    pub base: Base,
    pub is_array: bool,
}

impl Type {
    pub const BOOL: Self = Self::of(Base::Bool);
    pub const INT2: Self = Self::of(Base::Int2);
    pub const INT4: Self = Self::of(Base::Int4);
    pub const INT8: Self = Self::of(Base::Int8);
    pub const FLOAT4: Self = Self::of(Base::Float4);
    pub const FLOAT8: Self = Self::of(Base::Float8);
    pub const NUMERIC: Self = Self::of(Base::Numeric);
    pub const TEXT: Self = Self::of(Base::Text);
    pub const VARCHAR: Self = Self::of(Base::Varchar);
    pub const BPCHAR: Self = Self::of(Base::Bpchar);
    pub const NAME: Self = Self::of(Base::Name);
    pub const CHAR: Self = Self::of(Base::Char);
    pub const BYTEA: Self = Self::of(Base::Bytea);
    pub const DATE: Self = Self::of(Base::Date);
    pub const TIME: Self = Self::of(Base::Time);
    pub const TIMESTAMP: Self = Self::of(Base::Timestamp);
    pub const TIMESTAMPTZ: Self = Self::of(Base::TimestampTz);
    pub const INTERVAL: Self = Self::of(Base::Interval);
    pub const UUID: Self = Self::of(Base::Uuid);
    pub const JSON: Self = Self::of(Base::Json);
    pub const JSONB: Self = Self::of(Base::Jsonb);
    pub const OID: Self = Self::of(Base::Oid);
    pub const REGCLASS: Self = Self::of(Base::RegClass);
    pub const REGTYPE: Self = Self::of(Base::RegType);
    pub const REGPROC: Self = Self::of(Base::RegProc);
    pub const REGNAMESPACE: Self = Self::of(Base::RegNamespace);
    pub const REGROLE: Self = Self::of(Base::RegRole);
    pub const INT2VECTOR: Self = Self::of(Base::Int2Vector);
    pub const OIDVECTOR: Self = Self::of(Base::OidVector);
    pub const VOID: Self = Self::of(Base::Void);
    pub const UNKNOWN: Self = Self::of(Base::Unknown);
    pub const INET: Self = Self::of(Base::Inet);
    pub const CIDR: Self = Self::of(Base::Cidr);
    pub const JSONPATH: Self = Self::of(Base::JsonPath);
    pub const RECORD: Self = Self::of(Base::Record);
    pub const TID: Self = Self::of(Base::Tid);

    pub const fn of(base: Base) -> Self {
        Self { base, is_array: false }
    }

    /// The array of this type.
    pub const fn array(self) -> Self {
        Self { base: self.base, is_array: true }
    }

    /// The type of an element. The catalog's two vector types count as arrays whose first subscript is 0.
    pub const fn element(self) -> Option<Self> {
        match (self.base, self.is_array) {
            (base, true) => Some(Self::of(base)),
            (Base::Int2Vector, false) => Some(Self::INT2),
            (Base::OidVector, false) => Some(Self::OID),
            _ => None,
        }
    }

    /// Every built-in type that is not an array.
    pub fn bases() -> impl Iterator<Item = Self> {
        FACTS.iter().map(|facts| Self::of(facts.base))
    }

    fn facts(self) -> &'static Facts {
        FACTS.get(self.ordinal()).unwrap_or(&ANY_ENUM)
    }

    /// The place of its base among [`bases`](Self::bases). An enum comes after them.
    pub fn ordinal(self) -> usize {
        FACTS.iter().position(|facts| facts.base == self.base).unwrap_or(FACTS.len())
    }

    /// The enum that it is, or is an array of.
    pub fn enum_id(self) -> Option<EnumId> {
        if let Base::Enum(id) = self.base { Some(id) } else { None }
    }

    pub fn oid(self) -> u32 {
        match self.enum_id() {
            Some(id) => Oid::from(id).0 + if self.is_array { ARRAY_OID_OFFSET } else { 0 },
            None if self.is_array => self.facts().array_oid,
            None => self.facts().oid,
        }
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let Some(facts) = FACTS.iter().find(|facts| oid != 0 && (facts.oid == oid || facts.array_oid == oid)) else {
            let id = EnumId::from(Oid(oid & !ARRAY_OID_OFFSET));
            return id.is_published().then_some(Self { base: Base::Enum(id), is_array: oid & ARRAY_OID_OFFSET != 0 });
        };
        Some(Self { base: facts.base, is_array: facts.array_oid == oid })
    }

    /// The base type's name in `pg_type`, such as `int4`.
    pub fn catalog_name(self) -> &'static str {
        self.facts().catalog_name
    }

    /// `pg_type.typlen`: the size in bytes, or negative if it varies.
    pub fn length(self) -> i16 {
        if self.is_array { -1 } else { self.facts().length }
    }

    pub fn is_timestamp(self) -> bool {
        matches!(self, Self::TIMESTAMP | Self::TIMESTAMPTZ)
    }

    /// Whether Arrow's comparison of the stored values is also SQL's. Other types are compared, sorted, grouped and
    /// joined through their [`key`](crate::key).
    pub fn compares_natively(self) -> bool {
        use Base::{Bpchar, Cidr, Float4, Float8, Inet, Interval, Json, Jsonb, Numeric};
        self.element().is_none()
            && !matches!(self.base, Float4 | Float8 | Numeric | Bpchar | Interval | Json | Jsonb | Inet | Cidr)
    }

    pub fn arrow(self) -> DataType {
        if let Some(element) = self.element() {
            return DataType::List(Arc::new(ArrowField::new_list_field(element.arrow(), true)));
        }
        match self.base {
            Base::Bool => DataType::Boolean,
            Base::Int2 => DataType::Int16,
            Base::Int4 => DataType::Int32,
            Base::Int8 | Base::Oid | Base::Tid | Base::Enum(_) => DataType::Int64,
            Base::RegClass | Base::RegType | Base::RegProc | Base::RegNamespace | Base::RegRole => DataType::Int64,
            Base::Float4 => DataType::Float32,
            Base::Float8 => DataType::Float64,
            Base::Numeric => DataType::FixedSizeBinary(Numeric::BYTES as i32),
            Base::Bytea => DataType::Binary,
            // Days and microseconds since 1970; `MIN` and `MAX` are the infinities.
            Base::Date => DataType::Date32,
            Base::Timestamp | Base::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Base::Time => DataType::Time64(TimeUnit::Microsecond),
            // The third field holds microseconds, to reach PostgreSQL's range.
            Base::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Base::Uuid => DataType::FixedSizeBinary(16),
            // `char(n)` is stored padded, and `jsonb` and addresses as the text that PostgreSQL would print.
            _ => DataType::Utf8,
        }
    }
}

/// The name that error messages use, such as `integer[]`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.enum_id().map(|id| crate::quote::quote_ident(&id.labels().name));
        write!(f, "{}{}", name.as_deref().unwrap_or(self.facts().sql_name), if self.is_array { "[]" } else { "" })
    }
}

/// A type with its length or precision, encoded as PostgreSQL's `atttypmod` (-1 for none).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnType {
    pub ty: Type,
    pub modifier: i32,
}

impl ColumnType {
    /// `varchar(length)` or `char(length)`.
    pub fn with_length(ty: Type, length: u32) -> Self {
        Self { ty, modifier: length as i32 + 4 }
    }

    pub fn numeric(precision: u16, scale: i16) -> Self {
        Self { ty: Type::NUMERIC, modifier: ((i32::from(precision) << 16) | (i32::from(scale) & 0x7ff)) + 4 }
    }

    /// `time(digits)`, either timestamp or `interval(digits)`.
    pub fn with_fraction_digits(ty: Type, digits: u8) -> Self {
        let all_fields = if ty.base == Base::Interval { 0x7fff << 16 } else { 0 };
        Self { ty, modifier: all_fields | i32::from(digits) }
    }

    pub fn length(self) -> Option<usize> {
        (matches!(self.ty.base, Base::Varchar | Base::Bpchar) && self.modifier >= 4).then(|| self.modifier as usize - 4)
    }

    pub fn precision_and_scale(self) -> Option<(u16, i16)> {
        let bits = self.modifier - 4;
        (self.ty.base == Base::Numeric && bits >= 0)
            .then(|| ((bits >> 16) as u16, (((bits & 0x7ff) ^ 1024) - 1024) as i16))
    }

    pub fn fraction_digits(self) -> Option<u8> {
        let has_fraction = matches!(self.ty.base, Base::Time | Base::Timestamp | Base::TimestampTz | Base::Interval);
        (has_fraction && self.modifier >= 0).then_some(self.modifier as u8)
    }
}

impl From<Type> for ColumnType {
    fn from(ty: Type) -> Self {
        Self { ty, modifier: -1 }
    }
}

/// What `format_type` prints, such as `numeric(10,2)`.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.ty.facts().sql_name;
        if let Some(length) = self.length() {
            write!(f, "{name}({length})")?;
        } else if let Some((precision, scale)) = self.precision_and_scale() {
            write!(f, "{name}({precision},{scale})")?;
        } else if let Some(digits) = self.fraction_digits() {
            let (noun, zone) = name.split_at(name.find(' ').unwrap_or(name.len()));
            write!(f, "{noun}({digits}){zone}")?;
        } else {
            return self.ty.fmt(f);
        }
        f.write_str(if self.ty.is_array { "[]" } else { "" })
    }
}

/// A column of a result, as a client sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub ty: ColumnType,
    /// The relation and column number (from 1) that it shows unchanged, if any.
    pub origin: Option<(Oid, i16)>,
}

impl Field {
    pub fn new(name: impl Into<String>, ty: impl Into<ColumnType>) -> Self {
        Self { name: name.into(), ty: ty.into(), origin: None }
    }
}
