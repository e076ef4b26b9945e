//! The logical types of Kafka Connect and Debezium, which write times as numbers and decimals as bytes.

use arrow::datatypes::i256;
use freshet_types::json::write_string;
use freshet_types::time::{checked_date, checked_timestamp};
use freshet_types::{Context, Numeric, Result, Type, Value, bail, text};

/// What a number counts.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    ty: Type,
    /// Of one, for a time. A date counts days.
    nanoseconds: i128,
}

pub(crate) const DAYS: Unit = Unit { ty: Type::DATE, nanoseconds: 1000 };

pub(crate) const fn unit(ty: Type, nanoseconds: i128) -> Unit {
    Unit { ty, nanoseconds }
}

pub(crate) const MILLI: i128 = 1_000_000;
pub(crate) const MICRO: i128 = 1000;

pub(crate) const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub(crate) const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
pub(crate) const JSON: &str = "io.debezium.data.Json";

pub(crate) fn unit_of(logical_type: &str) -> Option<Unit> {
    let name = logical_type
        .strip_prefix("io.debezium.time.")
        .or(logical_type.strip_prefix("org.apache.kafka.connect.data."))?;
    Some(match name {
        "Date" => DAYS,
        "Time" => unit(Type::TIME, MILLI),
        "MicroTime" => unit(Type::TIME, MICRO),
        "NanoTime" => unit(Type::TIME, 1),
        "Timestamp" => unit(Type::TIMESTAMP, MILLI),
        "MicroTimestamp" => unit(Type::TIMESTAMP, MICRO),
        "NanoTimestamp" => unit(Type::TIMESTAMP, 1),
        _ => return None,
    })
}

impl Unit {
    /// Writes a count of it as a JSON string. The least and the greatest are the infinities.
    pub fn write(self, count: i64, out: &mut String) -> Result<()> {
        let micros = (i128::from(count) * self.nanoseconds).div_euclid(1000);
        let value = match self.ty {
            Type::DATE if [i32::MIN, i32::MAX].map(i64::from).contains(&count) => count,
            Type::TIMESTAMP | Type::TIMESTAMPTZ if [i64::MIN, i64::MAX].contains(&count) => count,
            Type::DATE => checked_date(count)?.into(),
            Type::TIME if !(0..=freshet_types::time::DAY.into()).contains(&micros) => {
                bail!(DATETIME_FIELD_OVERFLOW, "time out of range")
            }
            _ => checked_timestamp(micros)?,
        };
        write_string(&text::format(self.ty, &Value::Int(value), &Context::default()), out);
        Ok(())
    }
}

/// `unscaled` is in two's complement, highest byte first.
pub(crate) fn write_decimal(unscaled: &[u8], scale: i64, out: &mut String) -> Result<()> {
    let mut bytes = [if unscaled.first().is_some_and(|first| *first > 127) { 255 } else { 0 }; 32];
    let (Some(start), -1000..=1000) = (bytes.len().checked_sub(unscaled.len()), scale) else {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
    };
    bytes[start..].copy_from_slice(unscaled);
    let number = Numeric::from_wide(i256::from_be_bytes(bytes), scale as i32)?;
    out.push_str(&text::format(Type::NUMERIC, &Value::Numeric(number), &Context::default()));
    Ok(())
}

pub(crate) fn write_bytes(bytes: &[u8], out: &mut String) {
    out.extend(["\"\\\\x", &hex::encode(bytes), "\""]);
}

/// Writes a string that holds JSON as that JSON.
pub(crate) fn write_embedded(json: &str, out: &mut String) -> Result<()> {
    if serde_json::from_str::<&serde_json::value::RawValue>(json).is_err() {
        bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json");
    }
    out.push_str(json);
    Ok(())
}

/// Writes the items of an array, or the members of an object, between `brackets`.
pub(crate) fn write_list<T>(
    brackets: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for (at, item) in items.into_iter().enumerate() {
        out.extend((at > 0).then_some(','));
        write(item, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}
