//! A session's run-time parameters: what SET changes and SHOW prints.
//!
//! A clone is cheap, so a transaction or savepoint undoes SET by keeping one. A value is checked and put in its
//! canonical spelling when it is set; one that Freshet would not honour is refused.

mod values;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_planner::command::{Isolation, TransactionModes};
use freshet_protocol::PushFormat;
use freshet_types::time::Zone;
use freshet_types::{DateStyle, Result, Severity, bail, error};

use self::variables::{Form, VARIABLES, Variable};

pub const SERVER_VERSION: &str = "15.0";

/// So that a client cannot grow a session without bound.
const MAX_CUSTOM_VARIABLES: usize = 1000;

#[derive(Clone)]
pub struct Settings {
    current: Arc<Values>,
    /// What RESET goes back to.
    initial: Arc<Values>,
    transaction: TransactionModes,
}

/// The text of all that was set, and the meaning of what the server consults for each statement.
#[derive(Clone)]
struct Values {
    text: BTreeMap<String, String>,
    zone: Zone,
    date_style: DateStyle,
    search_path: Arc<[String]>,
    statement_timeout: Option<Duration>,
    lock_timeout: Option<Duration>,
    idle_in_transaction_timeout: Option<Duration>,
    isolation: Isolation,
    read_only: bool,
    is_standby: bool,
}

/// A row of `pg_settings` and of SHOW ALL.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: &'static str,
    /// As SHOW prints it.
    pub value: String,
    /// The same without a unit: a number of `unit`s.
    pub setting: String,
    pub unit: Option<&'static str>,
    pub description: &'static str,
    /// `bool`, `integer`, `real`, `enum` or `string`.
    pub vartype: &'static str,
    /// `internal` or `user`.
    pub context: &'static str,
    /// `default`, `client` or `session`.
    pub source: &'static str,
    pub boot_value: &'static str,
    pub reset_value: String,
}

impl Default for Settings {
    fn default() -> Self {
        let values = Arc::new(Values {
            text: BTreeMap::new(),
            zone: Zone::default(),
            date_style: DateStyle::default(),
            search_path: ["$user".to_owned(), "public".to_owned()].into(),
            statement_timeout: None,
            lock_timeout: None,
            idle_in_transaction_timeout: None,
            isolation: Isolation::default(),
            read_only: false,
            is_standby: false,
        });
        Self { current: values.clone(), initial: values, transaction: TransactionModes::default() }
    }
}

impl Settings {
    /// With a client's start-up parameters as the values that RESET goes back to.
    pub fn new(parameters: &[(String, String)]) -> Result<Self> {
        let mut settings = Self::default();
        parameters.iter().try_for_each(|(name, value)| settings.set(name, Some(value)))?;
        settings.initial = settings.current.clone();
        Ok(settings)
    }

    /// SET, or with `None` RESET.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let key = name.to_ascii_lowercase();
        let Some(variable) = variables::find(&key) else { return self.set_custom(key, value) };
        let initial = self.initial.clone();
        let text = value.unwrap_or_else(|| initial.get(variable));
        let text = variable.canonical(text, self.current.date_style)?;
        match variable.name {
            "transaction_isolation" => self.transaction.isolation = value.map(|_| values::isolation(&text)),
            "transaction_read_only" => self.transaction.read_only = value.map(|_| text == "on"),
            name => Arc::make_mut(&mut self.current).put(name, text)?,
        }
        Ok(())
    }

    fn set_custom(&mut self, key: String, value: Option<&str>) -> Result<()> {
        if !key.contains('.') || key.starts_with("datafusion.") || key.starts_with("freshet.") {
            return Err(unrecognized(&key));
        }
        if self.current.text.len() >= MAX_CUSTOM_VARIABLES && !self.current.text.contains_key(&key) {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a session may set at most {MAX_CUSTOM_VARIABLES} parameters");
        }
        let value = value.or(self.initial.text.get(&key).map(String::as_str)).unwrap_or_default().to_owned();
        Arc::make_mut(&mut self.current).text.insert(key, value);
        Ok(())
    }

    /// RESET ALL, which leaves the session's identity alone.
    pub fn reset_all(&mut self) {
        let before = std::mem::replace(&mut self.current, self.initial.clone());
        let text = &mut Arc::make_mut(&mut self.current).text;
        for (key, value) in &before.text {
            match variables::find(key) {
                Some(variable) if variable.form == Form::Fixed => drop(text.insert(key.clone(), value.clone())),
                Some(_) => {}
                None => drop(text.entry(key.clone()).or_default()),
            }
        }
    }

    /// Records a value that only the server sets, such as `session_authorization`, `role`, `is_superuser` and
    /// `max_connections`.
    pub fn set_fixed(&mut self, name: &str, value: &str) {
        Arc::make_mut(&mut self.current).text.insert(name.to_owned(), value.to_owned());
    }

    /// BEGIN and SET TRANSACTION.
    pub fn set_transaction(&mut self, modes: TransactionModes) {
        self.transaction.isolation = modes.isolation.or(self.transaction.isolation);
        self.transaction.read_only = modes.read_only.or(self.transaction.read_only);
    }

    pub fn end_transaction(&mut self) {
        self.transaction = TransactionModes::default();
    }

    /// SET SESSION CHARACTERISTICS.
    pub fn set_characteristics(&mut self, modes: TransactionModes) -> Result<()> {
        if let Some(isolation) = modes.isolation {
            self.set("default_transaction_isolation", Some(isolation.name()))?;
        }
        modes.read_only.map_or(Ok(()), |is_on| self.set("default_transaction_read_only", Some(values::on_off(is_on))))
    }

    /// The name as SHOW heads its column, and the value. Fails with 42704.
    pub fn show(&self, name: &str) -> Result<(String, String)> {
        let key = name.to_ascii_lowercase();
        match (variables::find(&key), self.current.text.get(&key)) {
            (Some(variable), _) => Ok((variable.name.to_owned(), self.value(variable).to_owned())),
            (None, Some(value)) => Ok((key, value.clone())),
            (None, None) => Err(unrecognized(name)),
        }
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<Setting> {
        let mut settings: Vec<_> = VARIABLES.iter().map(|variable| self.describe(variable)).collect();
        settings.sort_by_key(|setting| setting.name.to_ascii_lowercase());
        settings
    }

    fn describe(&self, variable: &'static Variable) -> Setting {
        let (value, initial) = (self.value(variable), self.initial.get(variable));
        let source = match (value == initial, initial == variable.default) {
            (false, _) => "session",
            (true, false) => "client",
            (true, true) => "default",
        };
        Setting {
            name: variable.name,
            value: value.to_owned(),
            setting: variable.without_unit(value),
            unit: variable.form.units().and_then(|units| units.iter().find(|unit| unit.1 == 1.0)).map(|unit| unit.0),
            description: variable.description,
            vartype: variable.form.type_name(),
            context: if variable.form == Form::Fixed { "internal" } else { "user" },
            source,
            boot_value: variable.default,
            reset_value: variable.without_unit(initial),
        }
    }

    /// The ParameterStatus messages for a client that was last told of `reported`, or of nothing yet.
    pub fn changes_since(&self, reported: Option<&Self>) -> Vec<(String, String)> {
        if reported.is_some_and(|reported| Arc::ptr_eq(&reported.current, &self.current)) {
            return Vec::new();
        }
        let variables = variables::REPORTED.iter().filter_map(|name| variables::find(name));
        variables
            .filter(|variable| reported.is_none_or(|reported| reported.value(variable) != self.value(variable)))
            .map(|variable| (variable.name.to_owned(), self.value(variable).to_owned()))
            .collect()
    }

    fn value(&self, variable: &'static Variable) -> &str {
        match variable.name {
            "transaction_isolation" => self.isolation().name(),
            "transaction_read_only" => values::on_off(self.is_read_only()),
            _ => self.current.get(variable),
        }
    }

    fn text(&self, key: &str) -> &str {
        self.current.text.get(key).map_or("", String::as_str)
    }

    pub fn zone(&self) -> &Zone {
        &self.current.zone
    }

    pub fn date_style(&self) -> DateStyle {
        self.current.date_style
    }

    pub fn search_path(&self) -> &Arc<[String]> {
        &self.current.search_path
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.current.statement_timeout
    }

    pub fn lock_timeout(&self) -> Option<Duration> {
        self.current.lock_timeout
    }

    pub fn idle_in_transaction_session_timeout(&self) -> Option<Duration> {
        self.current.idle_in_transaction_timeout
    }

    /// That of the transaction, or else the session's default.
    pub fn isolation(&self) -> Isolation {
        self.transaction.isolation.unwrap_or(self.current.isolation)
    }

    /// That of the transaction, or else the session's default.
    pub fn is_on(&self, name: &str) -> bool {
        self.show(name).is_ok_and(|(_, value)| value == "on")
    }

    pub fn is_read_only(&self) -> bool {
        self.is_standby() || self.transaction.read_only.unwrap_or(self.current.read_only)
    }

    /// As it was when the transaction began.
    pub fn is_standby(&self) -> bool {
        self.current.is_standby
    }

    pub fn set_standby(&mut self, is_standby: bool) {
        if is_standby != self.is_standby() {
            self.set_fixed("in_hot_standby", values::on_off(is_standby));
            Arc::make_mut(&mut self.current).is_standby = is_standby;
        }
    }

    pub fn application_name(&self) -> &str {
        self.text("application_name")
    }

    /// Whether `client_min_messages` lets such a notice through.
    pub fn wants(&self, severity: Severity) -> bool {
        match self.text("client_min_messages") {
            "error" => false,
            "warning" => severity == Severity::Warning,
            _ => true,
        }
    }

    pub fn push_format(&self) -> PushFormat {
        match self.text("freshet.push_format") {
            "rows" => PushFormat::Rows,
            "copy" => PushFormat::Copy,
            _ => PushFormat::Auto,
        }
    }
}

impl Values {
    fn get(&self, variable: &'static Variable) -> &str {
        self.text.get(&variable.name.to_ascii_lowercase()).map_or(variable.default, String::as_str)
    }

    /// `text` is canonical.
    fn put(&mut self, name: &str, text: String) -> Result<()> {
        match name {
            "TimeZone" => self.zone = Zone::parse(&text)?,
            "DateStyle" => self.date_style = values::date_style(&text, self.date_style).unwrap_or_default(),
            "search_path" => self.search_path = values::identifiers(&text).unwrap_or_default().into(),
            "statement_timeout" => self.statement_timeout = values::timeout(&text),
            "lock_timeout" => self.lock_timeout = values::timeout(&text),
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout = values::timeout(&text),
            "default_transaction_isolation" => self.isolation = values::isolation(&text),
            "default_transaction_read_only" => self.read_only = text == "on",
            _ => {}
        }
        self.text.insert(name.to_ascii_lowercase(), text);
        Ok(())
    }
}

fn unrecognized(name: &str) -> freshet_types::Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(name: &str, value: &str) -> String {
        let mut settings = Settings::default();
        match settings.set(name, Some(value)).and_then(|()| settings.show(name)) {
            Ok((_, value)) => value,
            Err(error) => error.state.as_str().to_owned(),
        }
    }

    #[test]
    fn values_are_checked_and_respelled() {
        for (name, value, expected) in [
            ("statement_timeout", "60000", "1min"),
            ("statement_timeout", "1.5 s", "1500ms"),
            ("statement_timeout", "-1", "22023"),
            ("work_mem", "65536", "64MB"),
            ("datestyle", "german", "German, DMY"),
            ("datestyle", "dmy", "ISO, DMY"),
            ("client_encoding", "'utf-8'", "UTF8"),
            ("client_encoding", "latin1", "0A000"),
            ("default_transaction_isolation", "serializable", "0A000"),
            ("enable_seqscan", "false", "off"),
            ("server_version", "16", "55P02"),
            ("app.user", "7", "7"),
            ("datafusion.x", "7", "42704"),
        ] {
            assert_eq!(shown(name, value), expected, "{name} = {value}");
        }
    }

    #[test]
    fn reset_goes_back_to_the_start_up_value() {
        let mut settings = Settings::new(&[("application_name".into(), "first".into())]).unwrap();
        settings.set_fixed("is_superuser", "on");
        let before = settings.clone();
        settings.set("application_name", Some("second")).unwrap();
        assert_eq!(settings.changes_since(Some(&before)), [("application_name".into(), "second".into())]);
        settings.reset_all();
        assert_eq!(settings.changes_since(Some(&before)), []);
    }
}
