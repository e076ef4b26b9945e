//! Rows as Avro records. Every field may be null and has that as its default, so a new column makes a compatible schema.

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Decimal, Schema};
use arrow::array::RecordBatch;
use freshet_types::{ColumnType, Context, Field, Result, Type, Value, bail, error, text};
use serde_json::{Value as Json, json};

use super::invalid;

pub struct RowSchema {
    /// For the registry.
    pub text: String,
    parsed: Schema,
    fields: Vec<Field>,
}

pub struct Encoder<'a> {
    id: u32,
    fields: &'a [Field],
    writer: GenericDatumWriter<'a>,
}

/// A `numeric` that Avro's decimal can hold.
fn decimal(ty: ColumnType) -> Option<(u16, i16)> {
    ty.precision_and_scale().filter(|(precision, scale)| (0..=*precision as i16).contains(scale))
}

fn schema_of(ty: ColumnType) -> Json {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let own = match ty.ty {
        _ if let Some(element) = ty.ty.element() => {
            json!({"type": "array", "items": schema_of(ColumnType { ty: element, ..ty })})
        }
        _ if let Some((precision, scale)) = decimal(ty) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::BOOL => json!("boolean"),
        Type::INT2 | Type::INT4 => json!("int"),
        Type::INT8 => json!("long"),
        Type::FLOAT4 => json!("float"),
        Type::FLOAT8 => json!("double"),
        Type::BYTEA => json!("bytes"),
        Type::DATE => logical("int", "date"),
        Type::TIME => logical("long", "time-micros"),
        Type::TIMESTAMP => logical("long", "local-timestamp-micros"),
        Type::TIMESTAMPTZ => logical("long", "timestamp-micros"),
        Type::JSON | Type::JSONB => json!({"type": "string", "connect.name": crate::connect::JSON}),
        _ => json!("string"),
    };
    json!(["null", own])
}

fn value_of(ty: ColumnType, value: Value, context: &Context) -> Result<Avro> {
    let own = match (ty.ty, value) {
        (_, Value::Null) => return Ok(Avro::Union(0, Box::new(Avro::Null))),
        (array, Value::Array(items)) if let Some(element) = array.element() => {
            let item = |item| value_of(ColumnType { ty: element, ..ty }, item, context);
            Avro::Array(items.into_iter().map(item).collect::<Result<_>>()?)
        }
        (_, Value::Numeric(number)) if let Some((_, scale)) = decimal(ty) => {
            let Some((unscaled, _)) = number.round(scale.into())?.parts().filter(|parts| i16::from(parts.1) == scale)
            else {
                bail!(NUMERIC_VALUE_OUT_OF_RANGE, "the value does not fit Avro's decimal");
            };
            Avro::Decimal(Decimal::new(unscaled.to_be_bytes()).map_err(invalid)?)
        }
        (Type::BOOL, Value::Bool(value)) => Avro::Boolean(value),
        (Type::INT2 | Type::INT4, Value::Int(value)) => Avro::Int(value as i32),
        (Type::INT8, Value::Int(value)) => Avro::Long(value),
        (Type::FLOAT4, Value::Float(value)) => Avro::Float(value as f32),
        (Type::FLOAT8, Value::Float(value)) => Avro::Double(value),
        (Type::BYTEA, Value::Bytes(bytes)) => Avro::Bytes(bytes),
        (Type::DATE, Value::Int(days)) => Avro::Date(days as i32),
        (Type::TIME, Value::Int(micros)) => Avro::TimeMicros(micros),
        (Type::TIMESTAMP, Value::Int(micros)) => Avro::LocalTimestampMicros(micros),
        (Type::TIMESTAMPTZ, Value::Int(micros)) => Avro::TimestampMicros(micros),
        (ty, value) => Avro::String(text::format(ty, &value, context)),
    };
    Ok(Avro::Union(1, Box::new(own)))
}

impl RowSchema {
    pub fn new(name: &str, fields: &[Field]) -> Result<Self> {
        let is_name = |name: &str| {
            !name.starts_with(|first: char| first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if let Some(field) = fields.iter().find(|field| !is_name(&field.name)) {
            return Err(error!(INVALID_NAME, "column \"{}\" has a name that Avro does not allow", field.name)
                .with_hint("Avro's names have only ASCII letters, digits and underscores, and start with no digit."));
        }
        let field = |field: &Field| json!({"name": field.name, "type": schema_of(field.ty), "default": null});
        let members: Vec<_> = fields.iter().map(field).collect();
        let text = json!({"type": "record", "namespace": "freshet", "name": name, "fields": members}).to_string();
        Ok(Self { parsed: Schema::parse_str(&text).map_err(invalid)?, text, fields: fields.to_vec() })
    }

    /// `id` is the schema's in the registry.
    pub fn encoder(&self, id: u32) -> Result<Encoder<'_>> {
        let writer = GenericDatumWriter::builder(&self.parsed).validate(false).build().map_err(invalid)?;
        Ok(Encoder { id, fields: &self.fields, writer })
    }
}

impl Encoder<'_> {
    /// `rows` has a column for each field.
    pub fn write(&self, rows: &RecordBatch, row: usize, context: &Context, out: &mut Vec<u8>) -> Result<()> {
        let member = |(field, column): (&Field, &arrow::array::ArrayRef)| {
            Ok((field.name.clone(), value_of(field.ty, Value::at(column, row), context)?))
        };
        let record = Avro::Record(self.fields.iter().zip(rows.columns()).map(member).collect::<Result<_>>()?);
        out.push(0);
        out.extend(self.id.to_be_bytes());
        self.writer.write_value_ref(out, &record).map(drop).map_err(invalid)
    }
}
