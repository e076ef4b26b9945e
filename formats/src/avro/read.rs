//! Avro to JSON, by the schema that it was written with. Columns are then matched by name, so schemas may evolve.

use std::collections::HashMap;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use freshet_types::json::write_string;
use freshet_types::{Result, Type};
use serde_json::Value as Json;

use super::invalid;
use crate::connect::{
    DAYS, JSON, MICRO, MILLI, VARIABLE_DECIMAL, unit, unit_of, write_bytes, write_decimal, write_embedded, write_list,
};

pub struct WriterSchema {
    /// Those that it refers to, and then itself.
    parsed: Vec<Schema>,
    /// The parsed form lacks what Kafka Connect notes on a primitive type.
    written: Json,
    named: HashMap<String, Json>,
}

pub struct Decoder<'a> {
    schema: &'a WriterSchema,
    reader: GenericDatumReader<'a>,
}

/// Notes each named type, and writes its name in full wherever it is referred to.
fn collect_names(schema: &mut Json, namespace: &str, named: &mut HashMap<String, Json>) {
    let in_full = |name: &str, namespace: &str| {
        if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
    };
    match schema {
        Json::String(name) if named.contains_key(&in_full(name, namespace)) => *name = in_full(name, namespace),
        Json::Array(variants) => variants.iter_mut().for_each(|variant| collect_names(variant, namespace, named)),
        Json::Object(_) if matches!(schema["type"].as_str(), Some("record" | "error" | "fixed")) => {
            let name =
                in_full(schema["name"].as_str().unwrap_or_default(), schema["namespace"].as_str().unwrap_or(namespace));
            named.insert(name.clone(), Json::Null);
            for field in schema.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten() {
                collect_names(field, name.rsplit_once('.').map_or("", |parts| parts.0), named);
            }
            named.insert(name, schema.clone());
        }
        Json::Object(parts) => parts
            .iter_mut()
            .filter(|part| ["type", "items", "values"].contains(&part.0.as_str()))
            .for_each(|part| collect_names(part.1, namespace, named)),
        _ => {}
    }
}

impl WriterSchema {
    /// Each of `references` comes after those that it refers to.
    pub fn parse(text: &str, references: &[String]) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(crate::MAX_ROW_BYTES);
        let (own, mut parsed) = Schema::parse_str_with_list(text, references).map_err(invalid)?;
        parsed.push(own);
        let (mut written, mut named) = (Json::Null, HashMap::new());
        for text in references.iter().map(String::as_str).chain([text]) {
            written = serde_json::from_str(text).map_err(invalid)?;
            collect_names(&mut written, "", &mut named);
        }
        Ok(Self { parsed, written, named })
    }

    pub fn decoder(&self) -> Result<Decoder<'_>> {
        let reader = GenericDatumReader::builder(&self.parsed[self.parsed.len() - 1]);
        let reader = reader.writer_schemata(self.parsed.iter().collect()).map_err(invalid)?.build().map_err(invalid)?;
        Ok(Decoder { schema: self, reader })
    }
}

impl Decoder<'_> {
    pub fn to_json(&self, mut body: &[u8]) -> Result<String> {
        let (value, mut out) = (self.reader.read_value(&mut body).map_err(invalid)?, String::new());
        if !body.is_empty() {
            return Err(invalid("the record is longer than its schema says"));
        }
        self.write(&value, &self.schema.written, &mut out).map(|()| out)
    }

    fn write(&self, value: &Avro, schema: &Json, out: &mut String) -> Result<()> {
        if out.len() > crate::MAX_ROW_BYTES {
            return Err(invalid("the record takes more than 64 MB as JSON"));
        }
        let schema = schema.as_str().and_then(|name| self.schema.named.get(name)).unwrap_or(schema);
        let logical_type = schema["connect.name"].as_str().unwrap_or_default();
        let number = |count: i64, out: &mut String| match unit_of(logical_type) {
            Some(unit) => unit.write(count, out),
            None => write_embedded(&count.to_string(), out),
        };
        let float = |text: String, is_finite: bool, out: &mut String| match is_finite {
            true => out.push_str(&text),
            false => write_string(&text.replace("inf", "Infinity"), out),
        };
        match value {
            Avro::Null => out.push_str("null"),
            Avro::Boolean(value) => out.push_str(if *value { "true" } else { "false" }),
            Avro::Int(count) => number((*count).into(), out)?,
            Avro::Long(count) => number(*count, out)?,
            Avro::Float(value) => float(format!("{value:?}"), value.is_finite(), out),
            Avro::Double(value) => float(format!("{value:?}"), value.is_finite(), out),
            Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => write_bytes(bytes, out),
            Avro::String(json) if logical_type == JSON => write_embedded(json, out)?,
            Avro::String(text) | Avro::Enum(_, text) => write_string(text, out),
            Avro::Uuid(uuid) => write_string(&uuid.to_string(), out),
            Avro::Union(variant, value) => self.write(value, &schema[*variant as usize], out)?,
            Avro::Array(items) => {
                write_list(['[', ']'], items, out, |item, out| self.write(item, &schema["items"], out))?
            }
            Avro::Map(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|member| member.0);
                write_list(['{', '}'], members, out, |(name, value), out| {
                    self.member(name, value, &schema["values"], out)
                })?;
            }
            Avro::Record(fields) => match &fields[..] {
                [(_, Avro::Int(scale)), (_, Avro::Bytes(bytes))] if logical_type == VARIABLE_DECIMAL => {
                    write_decimal(bytes, (*scale).into(), out)?
                }
                _ => {
                    // A field that has been renamed still fills the column that has its old name.
                    let names = fields.iter().enumerate().flat_map(|(at, (name, value))| {
                        let field = &schema["fields"][at];
                        let aliases =
                            field["aliases"].as_array().filter(|_| std::ptr::eq(schema, &self.schema.written));
                        let aliases = aliases.into_iter().flatten().filter_map(Json::as_str);
                        let unused = aliases.filter(|alias| fields.iter().all(|field| field.0 != *alias));
                        unused.chain([name.as_str()]).map(move |name| (name, value, &field["type"]))
                    });
                    write_list(['{', '}'], names, out, |(name, value, schema), out| {
                        self.member(name, value, schema, out)
                    })?;
                }
            },
            Avro::Decimal(decimal) => {
                let bytes = Vec::try_from(decimal).map_err(invalid)?;
                write_decimal(&bytes, schema["scale"].as_i64().unwrap_or(0), out)?;
            }
            Avro::BigDecimal(decimal) => {
                let (unscaled, scale) = decimal.as_bigint_and_exponent();
                write_decimal(&unscaled.to_signed_bytes_be(), scale, out)?;
            }
            Avro::Date(days) => DAYS.write((*days).into(), out)?,
            Avro::TimeMillis(count) => unit(Type::TIME, MILLI).write((*count).into(), out)?,
            Avro::TimeMicros(count) => unit(Type::TIME, MICRO).write(*count, out)?,
            Avro::TimestampMillis(count) => unit(Type::TIMESTAMPTZ, MILLI).write(*count, out)?,
            Avro::TimestampMicros(count) => unit(Type::TIMESTAMPTZ, MICRO).write(*count, out)?,
            Avro::TimestampNanos(count) => unit(Type::TIMESTAMPTZ, 1).write(*count, out)?,
            Avro::LocalTimestampMillis(count) => unit(Type::TIMESTAMP, MILLI).write(*count, out)?,
            Avro::LocalTimestampMicros(count) => unit(Type::TIMESTAMP, MICRO).write(*count, out)?,
            Avro::LocalTimestampNanos(count) => unit(Type::TIMESTAMP, 1).write(*count, out)?,
            Avro::Duration(span) => {
                let (months, days, millis) =
                    (u32::from(span.months()), u32::from(span.days()), u32::from(span.millis()));
                write_string(&format!("{months} months {days} days {millis} milliseconds"), out);
            }
        }
        Ok(())
    }

    fn member(&self, name: &str, value: &Avro, schema: &Json, out: &mut String) -> Result<()> {
        write_string(name, out);
        out.push(':');
        self.write(value, schema, out)
    }
}
