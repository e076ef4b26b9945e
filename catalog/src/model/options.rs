//! The `WITH (option = value)` settings of streams and subscriptions, checked and typed.

use std::time::Duration;

use freshet_plan::ContinuousOptions;
use freshet_planner::command::{parse_bool, parse_duration};
use freshet_storage::{Compression, Durability};
use freshet_types::{Error, Micros, Result, error};
use serde::{Deserialize, Serialize};

const MINUTE: Micros = 60_000_000;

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
            _ => return Err(unknown(name)),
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
            _ => return Err(unknown(name)),
        }
        Ok(())
    }
}

/// Takes an option that changes what a continuous query computes, and says whether it was one.
pub fn set_continuous_option(options: &mut ContinuousOptions, name: &str, value: &str) -> Result<bool> {
    match name {
        "early_results" => options.early_results = parse_bool(name, value)?,
        "watermark" => options.join_watermark = Some(micros(name, value)?),
        _ => return Ok(false),
    }
    Ok(true)
}

/// As [`set_continuous_option`], for RESET.
pub fn reset_continuous_option(options: &mut ContinuousOptions, name: &str) -> bool {
    match name {
        "early_results" => options.early_results = false,
        "watermark" => options.join_watermark = None,
        _ => return false,
    }
    true
}

fn unknown(name: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\"")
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
