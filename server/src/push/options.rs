//! What follows `EMIT CHANGES WITH`.

use std::sync::Arc;
use std::time::Duration;

use freshet_plan::ContinuousOptions;
use freshet_planner::bound::Push;
use freshet_planner::command::{parse_bool, parse_duration, unknown_option};
use freshet_types::{Field, Result, Type, bail, error};

use super::envelope;
use freshet_catalog::{CONTINUOUS_OPTIONS, set_continuous_option};

/// How long rows wait for their batch to fill, unless `throttle` says otherwise.
pub const DEFAULT_THROTTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct PushOptions {
    pub continuous: ContinuousOptions,
    pub batch_size: Option<u64>,
    pub throttle: Option<Duration>,
    pub timeout: Option<Duration>,
    pub limit: Option<u64>,
    pub(super) envelope: bool,
    pub(super) resume_identity: Option<i64>,
    pub(super) resume_time: Option<i64>,
}

impl PushOptions {
    pub fn parse(options: &[(String, String)]) -> Result<Self> {
        let mut parsed = Self::default();
        for (name, value) in options {
            let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": \"{value}\"");
            match name.as_str() {
                "batch_size" => {
                    parsed.batch_size = Some(value.parse().ok().filter(|size| *size > 0).ok_or_else(invalid)?)
                }
                "throttle" => parsed.throttle = Some(parse_duration(name, value)?),
                "timeout" => parsed.timeout = Some(parse_duration(name, value)?),
                "envelope" => parsed.envelope = parse_bool(name, value)?,
                "resume_identity" => parsed.resume_identity = Some(value.parse().map_err(|_| invalid())?),
                "resume_time" => parsed.resume_time = Some(value.parse().map_err(|_| invalid())?),
                _ if set_continuous_option(&mut parsed.continuous, name, value)? => {}
                _ => {
                    return Err(unknown_option(name, &[&["batch_size", "throttle", "timeout"], CONTINUOUS_OPTIONS]));
                }
            }
        }
        Ok(parsed)
    }

    /// The columns that the client gets.
    pub fn fields(&self, push: &Push) -> Result<Arc<[Field]>> {
        let mut fields = push.query.fields.clone();
        if self.envelope && !push.state_columns.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "pg_state() is not supported in a subscription");
        }
        push.state_columns.iter().for_each(|(at, name)| fields.insert(*at, Field::new(name, Type::TEXT)));
        fields.splice(0..0, envelope::fields().into_iter().filter(|_| self.envelope));
        Ok(fields.into())
    }
}
