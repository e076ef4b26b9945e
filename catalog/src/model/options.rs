//! The `WITH (option = value)` settings of streams and subscriptions, checked and typed.

use std::time::Duration;

use freshet_plan::ContinuousOptions;
use freshet_planner::command::{Options, parse_bool, parse_duration, unknown_option};
use freshet_storage::{Compression, Durability};
use freshet_types::{Error, Micros, Result, error};
use serde::{Deserialize, Serialize};

const MINUTE: Micros = 60_000_000;

const STREAM_OPTIONS: &[&str] = &[
    "durability",
    "compression",
    "on_error",
    "cache_rows",
    "retention_rows",
    "retention",
    "history",
    "max_future",
    "kafka_format",
    "cluster",
];
const SUBSCRIPTION_OPTIONS: &[&str] = &["batch_size", "worker", "max_lag", "throttle", "on_error", "whole_commits"];
pub const CONTINUOUS_OPTIONS: &[&str] = &["early_results", "watermark", "final_only", "state_ttl"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    #[default]
    Fail,
    Skip,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamOptions {
    pub durability: Durability,
    pub compression: Compression,
    /// `None` leaves it to the memory limit.
    pub cache_rows: Option<u64>,
    pub retention: Option<Micros>,
    pub retention_rows: Option<u64>,
    pub history: Micros,
    pub on_error: OnError,
    pub max_future: Micros,
    /// `kafka_format = 'raw'`: its columns `key` and `value` are a record's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_raw_topic: bool,
    /// Of a derived stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Those that were set, as they were written: `pg_class.reloptions`.
    pub written: Vec<(String, String)>,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            durability: Durability::Sync,
            compression: Compression::Lz4,
            cache_rows: None,
            retention: None,
            retention_rows: None,
            history: 24 * 60 * MINUTE,
            on_error: OnError::Fail,
            max_future: 10 * MINUTE,
            is_raw_topic: false,
            cluster: None,
            written: Vec::new(),
        }
    }
}

impl StreamOptions {
    /// Sets one, or with `None` resets it.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let default = Self::default();
        let limit = value.filter(|value| !value.eq_ignore_ascii_case("unlimited"));
        match name {
            "durability" => {
                let all = [Durability::Sync, Durability::Async, Durability::Memory];
                self.durability = choice(name, value, &all.map(|durability| (durability.name(), durability)))?;
            }
            "compression" => {
                let all = [("lz4", Compression::Lz4), ("zstd", Compression::Zstd), ("none", Compression::None)];
                self.compression = choice(name, value, &all)?;
            }
            "on_error" => self.on_error = on_error(value)?,
            "kafka_format" => self.is_raw_topic = choice(name, value, &[("json", false), ("raw", true)])?,
            "cluster" => self.cluster = value.map(str::to_owned),
            "cache_rows" => self.cache_rows = value.map(|value| count(name, value, 0)).transpose()?,
            "retention_rows" => self.retention_rows = limit.map(|value| count(name, value, 1)).transpose()?,
            "retention" => self.retention = limit.map(|value| positive_micros(name, value)).transpose()?,
            "history" => self.history = value.map_or(Ok(default.history), |value| micros(name, value))?,
            "max_future" => self.max_future = value.map_or(Ok(default.max_future), |value| micros(name, value))?,
            // These tune PostgreSQL's heap, and change no answer.
            "fillfactor" => {
                if let Some(value) = value
                    && count(name, value, 10)? > 100
                {
                    return Err(invalid(name, value).with_detail("Valid values are between \"10\" and \"100\"."));
                }
            }
            _ if name.starts_with("autovacuum_") || name.starts_with("toast") || name == "parallel_workers" => {}
            _ if CONTINUOUS_OPTIONS.contains(&name) || name == "keep_history" => {
                return Err(unknown_option(name, &[]).with_hint("It is an option of CREATE OR REPLACE STREAM ... AS."));
            }
            _ => return Err(unknown_option(name, &[STREAM_OPTIONS, CONTINUOUS_OPTIONS, &["keep_history"]])),
        }
        self.written.retain(|(other, _)| other != name);
        self.written.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionOptions {
    pub batch_size: Option<u64>,
    /// `None` is one second if there is a `batch_size`.
    pub throttle: Option<Duration>,
    pub worker: Option<u64>,
    pub max_lag: Option<u64>,
    pub on_error: OnError,
    pub whole_commits: bool,
}

impl SubscriptionOptions {
    /// Sets one, or with `None` resets it.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let at_least = |least| value.map(|value| count(name, value, least)).transpose();
        match name {
            "batch_size" => self.batch_size = at_least(1)?,
            "worker" => self.worker = at_least(0)?,
            "max_lag" => self.max_lag = at_least(1)?,
            "throttle" => self.throttle = value.map(|value| parse_duration(name, value)).transpose()?,
            "on_error" => self.on_error = on_error(value)?,
            "whole_commits" => self.whole_commits = value.map_or(Ok(false), |value| parse_bool(name, value))?,
            _ => return Err(unknown_option(name, &[SUBSCRIPTION_OPTIONS])),
        }
        Ok(())
    }

    /// Those that differ from the defaults, as they could be given.
    pub fn written(&self) -> Options {
        given([
            ("batch_size", self.batch_size.map(|rows| rows.to_string())),
            ("throttle", self.throttle.map(|time| interval(time.as_micros() as Micros))),
            ("worker", self.worker.map(|worker| worker.to_string())),
            ("max_lag", self.max_lag.map(|changes| changes.to_string())),
            ("on_error", (self.on_error == OnError::Skip).then(|| "skip".to_owned())),
            ("whole_commits", flag(self.whole_commits)),
        ])
    }
}

/// Takes an option that changes what a continuous query computes, and says whether it was one.
pub fn set_continuous_option(options: &mut ContinuousOptions, name: &str, value: &str) -> Result<bool> {
    match name {
        "early_results" => options.early_results = parse_bool(name, value)?,
        "watermark" => options.watermark = Some(micros(name, value)?),
        "final_only" => options.final_only = parse_bool(name, value)?,
        "state_ttl" => options.state_ttl = Some(positive_micros(name, value)?),
        _ => return Ok(false),
    }
    Ok(true)
}

/// As [`set_continuous_option`], for RESET.
pub fn reset_continuous_option(options: &mut ContinuousOptions, name: &str) -> bool {
    match name {
        "early_results" => options.early_results = false,
        "watermark" => options.watermark = None,
        "final_only" => options.final_only = false,
        "state_ttl" => options.state_ttl = None,
        _ => return false,
    }
    true
}

/// Those that are set, as they could be given.
pub fn written_continuous_options(options: ContinuousOptions) -> Options {
    given([
        ("early_results", flag(options.early_results)),
        ("watermark", options.watermark.map(interval)),
        ("final_only", flag(options.final_only)),
        ("state_ttl", options.state_ttl.map(interval)),
    ])
}

fn given<const N: usize>(all: [(&str, Option<String>); N]) -> Options {
    all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn flag(is_set: bool) -> Option<String> {
    is_set.then(|| "true".to_owned())
}

fn interval(micros: Micros) -> String {
    let units = [
        (24 * 60 * MINUTE, "day"),
        (60 * MINUTE, "hour"),
        (MINUTE, "minute"),
        (1_000_000, "second"),
        (1000, "millisecond"),
    ];
    let (size, unit) = units.into_iter().find(|(size, _)| micros % size == 0).unwrap_or((1, "microsecond"));
    format!("{} {unit}{}", micros / size, if micros == size { "" } else { "s" })
}

fn invalid(name: &str, value: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": \"{value}\"")
}

/// The first of `choices` is the default.
fn choice<T: Copy>(name: &str, value: Option<&str>, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(word, _)| value.is_none_or(|value| word.eq_ignore_ascii_case(value)));
    found.map(|found| found.1).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        invalid(name, value.unwrap_or_default()).with_hint(format!("Available values: {}.", words.join(", ")))
    })
}

fn on_error(value: Option<&str>) -> Result<OnError> {
    choice("on_error", value, &[("fail", OnError::Fail), ("skip", OnError::Skip)])
}

fn count(name: &str, value: &str, least: u64) -> Result<u64> {
    let count = value.trim().parse::<i64>().ok().and_then(|count| u64::try_from(count).ok());
    count
        .filter(|count| *count >= least)
        .ok_or_else(|| invalid(name, value).with_detail(format!("It must be a whole number, at least {least}.")))
}

fn micros(name: &str, value: &str) -> Result<Micros> {
    Micros::try_from(parse_duration(name, value)?.as_micros()).map_err(|_| invalid(name, value))
}

fn positive_micros(name: &str, value: &str) -> Result<Micros> {
    match micros(name, value)? {
        0 => Err(invalid(name, value).with_detail("It must be a positive interval.")),
        micros => Ok(micros),
    }
}
