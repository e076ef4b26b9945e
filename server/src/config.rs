//! What the operator chose. A flag wins over its `FRESHET_*` variable, which wins over its key in the `--config` file.
//!
//! Each setting is declared once, as a field. The file's values become the flags' defaults, so that all three sources
//! go through one parser. `Config` holds the password, which is why it is not `Debug`.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::parser::ValueSource;
use clap::{
    ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser,
};
use freshet_types::{Error, Result, bail, error};
use tracing::level_filters::LevelFilter;

const DEFAULT_MEMORY_LIMIT: usize = 2 << 30;
/// Below this the caches could not hold a batch for each operator.
const LEAST_MEMORY_LIMIT: usize = 16 << 20;

const WORKER_FLAGS: &[&str] =
    &["data_dir", "memory_limit", "http_port", "tls_cert", "tls_key", "peer_secret_file", "log_format", "log_level"];

const MORE_HELP: &str = "\
Each flag is also a variable (--data-dir is FRESHET_DATA_DIR) and a key in the --config file (data_dir).
A flag wins over a variable, and a variable over the file.

FRESHET_PASSWORD gives the user postgres that password, if it has none or the variable has changed.
Once postgres has a password, every user logs in with SCRAM-SHA-256.
With no password, only a loopback --host is allowed, and any user name is accepted as a superuser.";

/// A streaming SQL database that speaks the PostgreSQL protocol
#[derive(Clone, Parser)]
#[command(name = "freshet", version, after_help = MORE_HELP, args_override_self = true, disable_help_subcommand = true)]
pub struct Config {
    #[command(subcommand)]
    pub task: Option<Task>,
    /// Where the data is kept; made if it is missing
    #[arg(long, value_name = "DIR", default_value = "./freshet-data")]
    pub data_dir: PathBuf,
    /// The address to listen on; 0.0.0.0 for all
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    pub host: IpAddr,
    /// The port for SQL clients
    #[arg(long, default_value_t = 5477)]
    pub port: u16,
    /// Serve /health and /metrics on this port
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,
    /// Serve the HTTP API on this port
    #[arg(long, value_name = "PORT")]
    pub web_port: Option<u16>,
    /// Be a Kafka broker on this port
    #[arg(long, value_name = "PORT")]
    pub kafka_port: Option<u16>,
    /// The name by which Kafka clients are told to reach this server [default: the address that each has reached]
    #[arg(long, value_name = "HOST")]
    pub advertised_host: Option<String>,
    /// Memory for caches and queries [default: 2GB, or less in a smaller container]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    #[arg(default_value_t = default_memory_limit(), hide_default_value = true)]
    pub memory_limit: usize,
    /// Do not rebuild the derived streams that an earlier release may have computed wrongly
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(hide_default_value = true, hide_possible_values = true)]
    pub skip_corrections: bool,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// SQL to run once, on a new data directory: a file, or a directory of *.sql; may be repeated
    #[arg(long, value_name = "FILE")]
    pub init: Vec<PathBuf>,
    /// Add a small live example to the database postgres
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(hide_default_value = true, hide_possible_values = true)]
    pub demo: bool,
    /// Rows a second that the example generates
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub demo_rate: u32,

    /// A file that holds the password of the user postgres
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    password_file: Option<PathBuf>,
    /// How clients log in [default: scram-sha-256 if there is a password, else trust]
    #[arg(long, value_name = "METHOD", help_heading = "Security")]
    pub auth: Option<Auth>,
    /// The server's certificate chain, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// Although --host is not loopback, take passwords in clear, and clients without TLS
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(hide_default_value = true, hide_possible_values = true, help_heading = "Security")]
    pub allow_plaintext: bool,

    /// The origins whose pages may use the HTTP API, such as https://app.example.com; separated by commas
    #[arg(long, value_name = "ORIGINS", value_delimiter = ',', value_parser = origin, help_heading = "Security")]
    pub web_origins: Vec<String>,

    /// Sessions at one time, of which 3 are kept for superusers
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = up_to(100_000), help_heading = "Limits")]
    pub max_connections: usize,
    /// Subscriptions in all databases
    #[arg(long, value_name = "N", default_value_t = 10_000, help_heading = "Limits")]
    pub max_subscriptions: usize,
    /// Changes by which background work may fall behind before writers wait
    #[arg(long, value_name = "N", default_value_t = 1_000_000, help_heading = "Limits")]
    #[arg(value_parser = value_parser!(u64).range(1..1 << 62))]
    pub max_queue_depth: u64,
    /// The changes that are kept for a paused stream, before it fails
    #[arg(long, value_name = "SIZE", default_value = "10GB", value_parser = size, help_heading = "Limits")]
    pub max_backlog: usize,
    /// Rows in a batch that is sent to a subscriber
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = up_to(1 << 30), help_heading = "Limits")]
    pub max_batch_rows: usize,
    /// Threads that run subscriptions
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = up_to(1024), help_heading = "Limits")]
    pub subscription_workers: usize,
    /// Threads that compress and write stream data
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = up_to(1024), help_heading = "Limits")]
    pub persist_workers: usize,

    /// Be one of a group with a primary and standbys: each node, this one too, as NAME=HOST:PORT; separated by commas
    #[arg(long, value_name = "NODES", value_delimiter = ',', value_parser = peer, help_heading = "Failover")]
    pub peers: Vec<(String, String)>,
    /// Vote in the group, and store no rows
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(hide_default_value = true, hide_possible_values = true, help_heading = "Failover")]
    pub witness: bool,
    /// A file that holds the peers' secret, in place of FRESHET_PEER_SECRET
    #[arg(long, value_name = "FILE", help_heading = "Failover")]
    peer_secret_file: Option<PathBuf>,

    /// This server's name in topics and among --peers [default: the host's name]
    #[arg(long, value_name = "NAME", help_heading = "Monitoring")]
    #[arg(default_value_t = host_name(), hide_default_value = true)]
    pub node_name: String,
    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = "Monitoring")]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = "Monitoring")]
    pub log_level: LevelFilter,

    /// The password of the user postgres. It has no flag, because other users of the machine can read a command line.
    #[arg(skip)]
    pub password: Option<String>,
    /// What the servers of a group prove to each other. It has no flag either.
    #[arg(skip)]
    pub peer_secret: String,
    /// The certificate and its key.
    #[arg(skip)]
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// What to do in place of serving.
#[derive(Clone, Subcommand)]
pub enum Task {
    /// Verify a backup, or the data directory of a stopped server, and change nothing
    Check {
        /// The backup, or the data directory
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Do a share of the work of servers' derived streams, as one of a cluster
    Worker {
        /// Where servers and other workers connect
        #[arg(long, value_name = "HOST:PORT", env = "FRESHET_LISTEN", default_value = "127.0.0.1:5491")]
        listen: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Auth {
    Trust,
    #[value(name = "scram-sha-256")]
    Scram,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Config {
    /// Reads the command line, the environment and the file. For `--help` and `--version` it prints and exits.
    pub fn load() -> Result<Self> {
        let command = Self::command().mut_args(|flag| {
            let variable = format!("FRESHET_{}", flag.get_id().as_str().to_uppercase());
            // Kubernetes, and Docker's links, set FRESHET_PORT to a URL wherever a service is called freshet.
            let is_foreign = std::env::var(&variable).is_ok_and(|value| value.starts_with("tcp://"));
            let is_for_workers = WORKER_FLAGS.contains(&flag.get_id().as_str());
            let flag = flag.global(is_for_workers);
            if is_foreign { flag } else { flag.env(variable).hide_env(true) }
        });
        let mut config =
            Self::read(command, &std::env::args_os().collect::<Vec<_>>(), std::env::var_os("FRESHET_PASSWORD"))?;
        config.peer_secret = match &config.peer_secret_file {
            Some(path) => read_password(path)?,
            None => std::env::var("FRESHET_PEER_SECRET").unwrap_or_default(),
        };
        config.check_group().map(|()| config)
    }

    fn check_group(&self) -> Result<()> {
        let is_repeat = |(at, (name, address)): (usize, &(String, String))| {
            self.peers[..at].iter().any(|earlier| earlier.0 == *name || earlier.1 == *address)
        };
        match self.peers.is_empty() {
            _ if matches!(self.task, Some(Task::Worker { .. })) && self.peer_secret.is_empty() => {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "a worker needs a secret: set FRESHET_PEER_SECRET or give --peer-secret-file"
                )
            }
            _ if self.task.is_some() => Ok(()),
            true if self.witness => bail!(INVALID_PARAMETER_VALUE, "--witness needs --peers"),
            true => Ok(()),
            false if self.peer_secret.is_empty() => {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "--peers needs a secret: set FRESHET_PEER_SECRET or give --peer-secret-file"
                )
            }
            false if self.peers.iter().enumerate().any(is_repeat) => {
                bail!(INVALID_PARAMETER_VALUE, "--peers has a name or an address twice")
            }
            false if self.peers.iter().all(|peer| peer.0 != self.node_name) => {
                bail!(INVALID_PARAMETER_VALUE, "--peers lacks this server, whose --node-name is \"{}\"", self.node_name)
            }
            false => Ok(()),
        }
    }

    fn read(command: Command, arguments: &[OsString], password: Option<OsString>) -> Result<Self> {
        let mut matches = parse(command.clone(), arguments)?;
        if let Some(path) = matches.get_one::<PathBuf>("config") {
            matches = parse(with_defaults_from(path, command)?, arguments)?;
        }
        let mut config = Self::from_arg_matches(&matches).map_err(|cause| one_line(&cause))?;

        config.tls = match (&config.tls_cert, &config.tls_key) {
            (Some(cert), Some(key)) => Some((cert.clone(), key.clone())),
            (None, None) => None,
            _ => bail!(INVALID_PARAMETER_VALUE, "--tls-cert and --tls-key must be given together"),
        };
        if config.task.is_some() {
            return Ok(config);
        }
        if password.as_ref().is_some_and(|password| password.is_empty()) {
            bail!(INVALID_PARAMETER_VALUE, "FRESHET_PASSWORD is empty: give it a password, or unset it");
        }
        let password = password.map(OsString::into_string).transpose();
        config.password = password.map_err(|_| error!(INVALID_PARAMETER_VALUE, "FRESHET_PASSWORD is not UTF-8"))?;
        if let Some(path) = &config.password_file
            && (config.password.is_none() || matches.value_source("password_file") != Some(ValueSource::DefaultValue))
        {
            config.password = Some(read_password(path)?);
        }
        Ok(config)
    }

    /// Whether only this machine can connect.
    pub fn is_loopback(&self) -> bool {
        self.host.to_canonical().is_loopback()
    }

    /// Then no password is taken in clear, and if there is a certificate, nothing is.
    pub fn forbids_plaintext(&self) -> bool {
        !self.is_loopback() && !self.allow_plaintext
    }
}

fn parse(command: Command, arguments: &[OsString]) -> Result<ArgMatches> {
    command.try_get_matches_from(arguments).map_err(|cause| match cause.use_stderr() {
        true => one_line(&cause).with_hint("See freshet --help."),
        false => cause.exit(),
    })
}

/// Clap's first paragraph says what is wrong; the others repeat the usage.
fn one_line(cause: &clap::Error) -> Error {
    let text = cause.to_string();
    let lines: Vec<_> =
        text.trim_start_matches("error: ").lines().map(str::trim).take_while(|l| !l.is_empty()).collect();
    error!(INVALID_PARAMETER_VALUE, "{}", lines.join(" "))
}

fn with_defaults_from(path: &Path, mut command: Command) -> Result<Command> {
    let invalid = |what: String| error!(INVALID_PARAMETER_VALUE, "{}: {what}", path.display());
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, &cause))?;
    let table: toml::Table = text.parse().map_err(|cause: toml::de::Error| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        invalid(format!("line {}: {}", before.matches('\n').count() + 1, cause.message()))
    })?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        if id == "config" || !command.get_arguments().any(|flag| flag.get_id() == id.as_str()) {
            return Err(invalid(format!("unknown key \"{key}\"")).with_hint("The keys are the flags of --help."));
        }
        let values = match value {
            toml::Value::Array(values) if ["init", "peers", "web_origins"].contains(&id.as_str()) => values,
            value => vec![value],
        };
        let values: Option<Vec<_>> = values.into_iter().map(flag_value).collect();
        let values = values.ok_or_else(|| invalid(format!("\"{key}\" must be a string, an integer or a boolean")))?;
        // Each is tried as a flag, so that a bad one is blamed on the file, even where a flag overrides it.
        for value in &values {
            let trial = Config::try_parse_from(["freshet", &format!("--{}={value}", id.replace('_', "-"))]);
            trial.map_err(|cause| invalid(one_line(&cause).to_string()))?;
        }
        command = command.mut_arg(id, |flag| flag.default_values(values));
    }
    Ok(command)
}

fn flag_value(value: toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text),
        toml::Value::Integer(number) => Some(number.to_string()),
        toml::Value::Boolean(is_on) => Some(is_on.to_string()),
        _ => None,
    }
}

fn read_password(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io("read password file", path, &cause))?;
    match text.lines().next() {
        Some(line) if !line.is_empty() => Ok(line.to_owned()),
        _ => bail!(INVALID_PARAMETER_VALUE, "password file \"{}\" is empty", path.display()),
    }
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().map_err(|_| "expected an IP address, such as 127.0.0.1 or 0.0.0.0"),
    }
}

/// A node's name, and its address.
pub fn peer(text: &str) -> Result<(String, String), &'static str> {
    let (name, address) = text.split_once('=').map(|(name, address)| (name.trim(), address.trim())).unwrap_or_default();
    let is_plain = name.chars().all(|own| own.is_ascii_alphanumeric() || "._-".contains(own));
    match is_plain && (1..=63).contains(&name.len()) && freshet_planner::command::is_address(address) {
        true => Ok((name.to_owned(), address.to_owned())),
        false => Err("expected a name and an address, such as a=host1:5490"),
    }
}

/// As a browser would send it.
fn origin(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text.trim())
        .ok()
        .filter(|url| url.path() == "/" && url.origin().is_tuple() && !text.contains('*'));
    url.map(|url| url.origin().ascii_serialization()).ok_or("expected an origin, such as https://app.example.com")
}

fn memory_size(text: &str) -> Result<usize, &'static str> {
    size(text).and_then(|bytes| if bytes < LEAST_MEMORY_LIMIT { Err("the least is 16MB") } else { Ok(bytes) })
}

/// Units are powers of 1024, as in PostgreSQL's settings.
fn size(text: &str) -> Result<usize, &'static str> {
    const EXPECTED: &str = "expected a size, such as 512MB or 2GB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return Err(EXPECTED),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * 2f64.powi(shift);
    match bytes as usize {
        0 => Err(EXPECTED),
        _ if bytes > 2f64.powi(50) => Err("the most is 1024TB"),
        bytes => Ok(bytes),
    }
}

/// Half of a container's memory at most: the rest is for threads, the allocator's slack and the page cache.
fn default_memory_limit() -> usize {
    crate::container::memory_limit(Path::new("/"))
        .map_or(DEFAULT_MEMORY_LIMIT, |limit| (limit / 2).clamp(LEAST_MEMORY_LIMIT, DEFAULT_MEMORY_LIMIT))
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the length that it is given, which leaves the last byte zero.
    let is_known = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) } == 0;
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok().filter(|name| is_known && !name.is_empty());
    name.map_or_else(|| "freshet".to_owned(), |name| name.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(flags: &[&str], password: Option<&str>) -> Result<Config> {
        let arguments: Vec<_> = ["freshet"].iter().chain(flags).map(OsString::from).collect();
        Config::read(Config::command(), &arguments, password.map(OsString::from))
    }

    fn read_file(name: &str, text: &str, flags: &[&str]) -> Result<Config> {
        let path = std::env::temp_dir().join(format!("freshet-{}-{name}.toml", std::process::id()));
        std::fs::write(&path, text).unwrap();
        let config = read(&[&["--config", path.to_str().unwrap()], flags].concat(), None);
        std::fs::remove_file(path).unwrap();
        config
    }

    #[test]
    fn a_flag_wins_over_the_file() {
        let text = "port = 1\nhttp-port = 2\nmemory_limit = '1.5GB'\ndemo = true\ninit = ['a', 'b']";
        let config = read_file("wins", text, &["--port", "3"]).unwrap();
        assert_eq!((config.port, config.http_port, config.memory_limit), (3, Some(2), 3 << 29));
        assert!(config.demo);
        assert_eq!(config.init, ["a", "b"].map(PathBuf::from));
    }

    #[test]
    fn a_bad_file_gets_one_line() {
        for (text, expected) in [
            ("prot = 1", "unknown key \"prot\""),
            ("port = 70000", "invalid value '70000'"),
            ("port = [1]", "\"port\" must be"),
            ("log_format = 'xml'", "text, json"),
            ("\nport = = 1", "line 2"),
        ] {
            let message = read_file("bad", text, &[]).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains('\n'), "{message}");
        }
    }

    #[test]
    fn only_loopback_goes_without_a_password() {
        let requires = |flags, password| {
            let config = read(flags, password).ok().filter(|config| crate::password::check(config, false).is_ok())?;
            Some(crate::password::is_required(&config, &freshet_catalog::Catalog::default()))
        };
        assert_eq!(requires(&[], None), Some(false));
        assert_eq!(requires(&[], Some("")), None);
        assert_eq!(requires(&[], Some("secret")), Some(true));
        assert_eq!(requires(&["--host", "0.0.0.0"], None), None);
        assert_eq!(requires(&["--host", "0.0.0.0"], Some("secret")), Some(true));
        assert_eq!(requires(&["--host", "0.0.0.0", "--auth", "trust"], None), Some(false));
    }
}
