//! How dates are written and read.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOutput {
    #[default]
    Iso,
    Sql,
    Postgres,
    German,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    #[default]
    Mdy,
    Dmy,
    Ymd,
}

/// PostgreSQL's `DateStyle` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DateStyle {
    pub output: DateOutput,
    pub order: DateOrder,
}

impl fmt::Display for DateStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let output = match self.output {
            DateOutput::Iso => "ISO",
            DateOutput::Sql => "SQL",
            DateOutput::Postgres => "Postgres",
            DateOutput::German => "German",
        };
        let order = match self.order {
            DateOrder::Mdy => "MDY",
            DateOrder::Dmy => "DMY",
            DateOrder::Ymd => "YMD",
        };
        write!(f, "{output}, {order}")
    }
}

impl DateStyle {
    /// As the words of a setting, such as `iso` and `dmy`, change it.
    pub fn with_words(self, words: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        let (mut output, mut order) = (None, None);
        for word in words {
            let (new_output, new_order) = match word.as_ref().to_ascii_lowercase().as_str() {
                "iso" => (Some(DateOutput::Iso), None),
                "sql" => (Some(DateOutput::Sql), None),
                "postgres" => (Some(DateOutput::Postgres), None),
                "german" => (Some(DateOutput::German), None),
                "ymd" => (None, Some(DateOrder::Ymd)),
                "dmy" | "euro" | "european" => (None, Some(DateOrder::Dmy)),
                "mdy" | "us" | "noneuro" | "noneuropean" => (None, Some(DateOrder::Mdy)),
                "default" => (Some(output.unwrap_or_default()), Some(order.unwrap_or_default())),
                _ => return None,
            };
            if output.zip(new_output).is_some_and(|(a, b)| a != b) || order.zip(new_order).is_some_and(|(a, b)| a != b)
            {
                return None;
            }
            (output, order) = (new_output.or(output), new_order.or(order));
        }
        let implied = if output == Some(DateOutput::German) { DateOrder::Dmy } else { self.order };
        Some(Self { output: output.unwrap_or(self.output), order: order.unwrap_or(implied) })
    }
}
