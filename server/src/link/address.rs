//! Reads a connection string, in either of libpq's forms. No error here repeats any part of one.
//!
//! tokio-postgres reads all but the options that choose or verify the other server, which are taken out first.

use std::path::PathBuf;

use freshet_types::{Error, Result, error};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

/// What the other server's certificate must be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Trust {
    /// Who must have signed it. `None` accepts any certificate.
    pub authorities: Option<Authorities>,
    pub checks_name: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Authorities {
    System,
    File(PathBuf),
}

pub struct Address {
    pub(super) config: Config,
    pub(super) trust: Trust,
    /// What `target_session_attrs` demands of `transaction_read_only`.
    read_only: Option<&'static str>,
    /// The connection string, fit to be shown.
    pub without_password: String,
}

pub(super) struct Endpoint {
    /// What to connect to, and what its certificate must name.
    pub host: String,
    pub name: String,
    pub port: u16,
}

/// libpq's options that tokio-postgres lacks, each with the values that ask for nothing but what is done anyway, or `None` for all.
const OTHER_OPTIONS: [(&str, Option<&[&str]>); 18] = [
    ("client_encoding", None),
    ("fallback_application_name", None),
    ("sslcompression", None),
    ("sslsni", None),
    ("gssencmode", Some(&["disable", "prefer"])),
    ("ssl_min_protocol_version", Some(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("ssl_max_protocol_version", Some(&["TLSv1.3"])),
    ("sslcertmode", Some(&["disable", "allow"])),
    ("krbsrvname", Some(&[])),
    ("passfile", Some(&[])),
    ("require_auth", Some(&[])),
    ("requirepeer", Some(&[])),
    ("service", Some(&[])),
    ("sslcert", Some(&[])),
    ("sslcrl", Some(&[])),
    ("sslcrldir", Some(&[])),
    ("sslkey", Some(&[])),
    ("sslpassword", Some(&[])),
];

fn invalid() -> Error {
    error!(SYNTAX_ERROR, "invalid connection string syntax")
        .with_hint("Write it as 'host=... port=... dbname=... user=... password=...'.")
}

/// An option, and the text that it was read from.
struct Pair<'a> {
    key: String,
    value: String,
    written: &'a str,
}

/// Reads `key = value`, where a value may be in single quotes, and a backslash protects the next character.
fn keyword_pair<'a>(text: &mut &'a str) -> Option<Pair<'a>> {
    let (key, rest) = text.split_once('=')?;
    let mut characters = rest.trim_start().chars();
    let is_quoted = characters.as_str().starts_with('\'') && characters.next().is_some();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return None,
            Some('\\') => value.extend(characters.next()),
            Some(character) if if is_quoted { character != '\'' } else { !character.is_whitespace() } => {
                value.push(character)
            }
            _ => break,
        }
    }
    let written = &text[..text.len() - characters.as_str().len()];
    *text = characters.as_str().trim_start();
    Some(Pair { key: key.trim().to_owned(), value, written })
}

fn url_pair(written: &str) -> Option<Pair<'_>> {
    let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
    let (key, value) = written.split_once('=')?;
    Some(Pair { key: decode(key)?, value: decode(value)?, written })
}

fn url_without_password(url: &str) -> String {
    let Some((credentials, rest)) = url.split_once('@') else { return url.to_owned() };
    let password_at = credentials.match_indices(':').nth(1).map_or(credentials.len(), |(at, _)| at);
    format!("{}@{rest}", &credentials[..password_at])
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut pairs, mut rest) = (Vec::new(), text.trim_start());
        let (head, separator) = if rest.starts_with("postgres://") || rest.starts_with("postgresql://") {
            let credentials = rest.find('@').unwrap_or(0);
            let (url, query) =
                rest.split_at(rest[credentials..].find('?').map_or(rest.len(), |at| credentials + at + 1));
            pairs = query.split_terminator('&').map(url_pair).collect::<Option<_>>().ok_or_else(invalid)?;
            (url, "&")
        } else {
            while !rest.is_empty() {
                pairs.push(keyword_pair(&mut rest).ok_or_else(invalid)?);
            }
            ("", " ")
        };
        let public: Vec<_> =
            pairs.iter().filter(|pair| pair.key != "password").map(|pair| pair.written.trim()).collect();
        let without_password = format!("{}{}", url_without_password(head), public.join(separator));
        let mut take = |key: &str| pairs.extract_if(.., |pair| pair.key == key).last().map(|pair| pair.value);
        let (mode, root) = (take("sslmode"), take("sslrootcert"));
        let read_only = match take("target_session_attrs").as_deref() {
            None | Some("any" | "prefer-standby") => None,
            Some("primary" | "read-write") => Some("off"),
            Some("standby" | "read-only") => Some("on"),
            Some(_) => return Err(invalid().with_detail("target_session_attrs has a value that libpq does not know.")),
        };
        let probes = take("keepalives_count").map(|count| count.parse().map_err(|_| invalid())).transpose()?;
        for (option, harmless) in OTHER_OPTIONS {
            if take(option).is_some_and(|value| harmless.is_some_and(|values| !values.contains(&value.as_str()))) {
                return Err(Error::unsupported(format_args!("this use of the connection option {option}")));
            }
        }
        let others: Vec<_> = pairs.iter().map(|pair| pair.written).collect();
        let mut config: Config = format!("{head}{}", others.join(separator)).parse().map_err(|_| invalid())?;
        if !keeps_password_apart(&config) {
            return Err(invalid());
        }
        let named =
            root.map(|root| if root == "system" { Authorities::System } else { Authorities::File(root.into()) });
        let mode = mode.as_deref().unwrap_or(if named == Some(Authorities::System) { "verify-full" } else { "prefer" });
        let (ssl_mode, authorities) = match mode {
            "disable" => (SslMode::Disable, None),
            "allow" | "prefer" => (SslMode::Prefer, named),
            "require" => (SslMode::Require, named),
            "verify-ca" | "verify-full" => (SslMode::Require, named.or(Some(Authorities::System))),
            _ => return Err(invalid().with_detail("sslmode has a value that libpq does not know.")),
        };
        config.ssl_mode(ssl_mode);
        probes.into_iter().for_each(|count| _ = config.keepalives_retries(count));
        // Anyone can get a certificate from the system's authorities, so only its name tells anything.
        let checks_name = mode == "verify-full" || authorities == Some(Authorities::System);
        Ok(Self { without_password, config, trust: Trust { authorities, checks_name }, read_only })
    }

    /// Fails if a server is not of the kind that is wanted. `ask` gives the value that a query gives there.
    pub(super) async fn check_kind(&self, ask: impl AsyncFnOnce(&'static str) -> Result<String>) -> Result<()> {
        match self.read_only {
            Some(wanted) if ask("SHOW transaction_read_only").await? != wanted => {
                Err(error!(CONNECTION_FAILURE, "the remote server is not of the kind that target_session_attrs names"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        let (hosts, addresses, ports) = (self.config.get_hosts(), self.config.get_hostaddrs(), self.config.get_ports());
        let endpoint = |at: usize| {
            let name =
                hosts.get(at).and_then(|host| if let Host::Tcp(name) = host { Some(name.clone()) } else { None });
            let host = addresses.get(at).map(ToString::to_string).or(name.clone())?;
            let port = ports.get(at).or(ports.first()).copied().unwrap_or(5432);
            Some(Endpoint { name: name.unwrap_or_else(|| host.clone()), host, port })
        };
        (0..hosts.len().max(addresses.len())).filter_map(endpoint).collect()
    }

    /// The first host and its port, as views show them.
    pub fn shown(&self) -> Option<String> {
        self.endpoints().first().map(|endpoint| format!("{}:{}", endpoint.name, endpoint.port))
    }
}

/// Views and errors show the host, user and database. An empty value, as in `host= password=...`, takes the next pair
/// for its own, and in a URL whatever follows an `@` in the password is taken for the host.
fn keeps_password_apart(config: &Config) -> bool {
    let is_bad_host = |host: &Host| matches!(host, Host::Tcp(name) if name.contains(['=', '@']));
    let is_bad_name = |name: Option<&str>| name.is_some_and(|name| name.starts_with("password="));
    !(config.get_hosts().iter().any(is_bad_host) || is_bad_name(config.get_user()) || is_bad_name(config.get_dbname()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_of_libpq_is_taken_or_named() {
        let taken =
            Address::parse("host=a client_encoding=UTF8 gssencmode=disable keepalives_count=4 sslsni=1").unwrap();
        assert_eq!(taken.config.get_keepalives_retries(), Some(4));
        for option in ["gssencmode=require", "sslcrl=damson", "sslkey=damson"] {
            let error = Address::parse(&format!("host=a {option}")).err().unwrap();
            let (name, value) = option.split_once('=').unwrap();
            assert!(error.state.as_str() == "0A000" && error.message.contains(name) && !error.message.contains(value));
        }
    }

    #[test]
    fn both_forms_say_whom_to_trust() {
        let file = Trust { authorities: Some(Authorities::File("/a b.pem".into())), checks_name: true };
        for text in [
            r"host=h sslmode = verify-full password='it\'s sslmode=disable' sslrootcert='/a b.pem' port=7",
            "postgresql://u:it's%20sslmode=disable@h:7/d?sslrootcert=/a%20b.pem&connect_timeout=3&sslmode=verify-full",
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!((&address.trust, address.shown().as_deref()), (&file, Some("h:7")));
            assert!(!address.without_password.contains("disable"), "{}", address.without_password);
            assert_eq!(Address::parse(&address.without_password).unwrap().trust, file);
            assert_eq!(address.config.get_password(), Some(&b"it's sslmode=disable"[..]));
        }
        assert_eq!(Address::parse("host=h sslmode=require").unwrap().trust, Trust::default());
        assert!(Address::parse("host=h sslmode=verify").is_err());
    }
}
