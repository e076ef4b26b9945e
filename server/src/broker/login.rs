//! SASL, with PLAIN or SCRAM-SHA-256. On a server without passwords, a client that does not log in is `postgres`.

use std::sync::Arc;

use freshet_formats::utf8;
use freshet_kafka::Code;
use freshet_kafka::response::Writer;
use freshet_protocol::{Credential, Database as _, Exchange, is_password};
use freshet_types::text::NAME_BYTES;
use freshet_types::{Error, Result, bail, error};

use crate::database::Database;
use crate::session::Connector;

const SCRAM: &str = "SCRAM-SHA-256";
const PLAIN: &str = "PLAIN";

/// After the first version of the handshake, tokens come bare and not in requests.
pub(super) enum Login {
    Stranger,
    Chosen { is_plain: bool, is_bare: bool },
    Challenged { user: String, exchange: Box<Exchange>, is_bare: bool },
    Known(String),
}

fn refused(user: &str) -> Error {
    error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"")
}

fn checked(user: String) -> Result<String> {
    if !(1..=NAME_BYTES).contains(&user.len()) || user.contains(char::is_control) {
        bail!(INVALID_AUTHORIZATION, "the login has no valid user name");
    }
    Ok(user)
}

impl Login {
    pub fn user(&self, database: &Database) -> Option<String> {
        match self {
            Self::Known(user) => Some(user.clone()),
            Self::Stranger if !database.requires_password() => Some("postgres".to_owned()),
            _ => None,
        }
    }

    pub fn takes_bare_tokens(&self) -> bool {
        matches!(self, Self::Chosen { is_bare: true, .. } | Self::Challenged { is_bare: true, .. })
    }

    pub fn choose(&mut self, mechanism: &str, version: i16, offers_plain: bool, out: &mut Writer) {
        let offered: &[&str] = if offers_plain { &[SCRAM, PLAIN] } else { &[SCRAM] };
        let code = match self {
            _ if !offered.contains(&mechanism) => Code::UNSUPPORTED_SASL_MECHANISM,
            Self::Stranger => {
                *self = Self::Chosen { is_plain: mechanism == PLAIN, is_bare: version == 0 };
                Code::NONE
            }
            _ => Code::ILLEGAL_SASL_STATE,
        };
        out.sasl_handshake(code, offered);
    }

    /// The answer is to be sent even if this fails.
    pub fn authenticate(&mut self, database: &Arc<Database>, token: &[u8], out: &mut Writer) -> Result<()> {
        let outcome = self.step(database, token);
        out.sasl_authenticate(
            outcome.as_deref().map_err(|error| (Code::SASL_AUTHENTICATION_FAILED, error.message.as_str())),
        );
        outcome.map(drop)
    }

    /// Gives the token to answer with.
    pub fn step(&mut self, database: &Arc<Database>, token: &[u8]) -> Result<Vec<u8>> {
        let credential = |user: &str| Connector(database.clone()).credential(user);
        match std::mem::replace(self, Self::Stranger) {
            Self::Chosen { is_plain: true, .. } => {
                let parts = token.split(|byte| *byte == 0).map(utf8).collect::<Result<Vec<_>>>().unwrap_or_default();
                let [acting_as, user, password] = parts[..] else {
                    bail!(PROTOCOL_VIOLATION, "malformed PLAIN message")
                };
                let user = checked(user.to_owned())?;
                let is_wrong = matches!(credential(&user), Credential::Scram(verifier) if !is_password(&user, verifier.as_deref(), password));
                if is_wrong || !(acting_as.is_empty() || acting_as == user) {
                    return Err(refused(&user));
                }
                *self = Self::Known(user);
                Ok(Vec::new())
            }
            Self::Chosen { is_bare, .. } => {
                let message = utf8(token)?;
                let user = message.split(',').find_map(|part| part.strip_prefix("n=")).unwrap_or_default();
                let user = checked(user.replace("=2C", ",").replace("=3D", "="))?;
                // The client checks the server's proof too, so even a server without passwords needs the user's.
                let verifier = database.now()?.1.role(&user).ok().and_then(|object| object.role()?.verifier.clone());
                let exchange = Exchange::unbound(&user, verifier.as_ref().map(|secret| secret.0.as_str()), message)?;
                let challenge = exchange.challenge();
                *self = Self::Challenged { user, exchange: Box::new(exchange), is_bare };
                Ok(challenge.into_bytes())
            }
            Self::Challenged { user, exchange, .. } => {
                let proof = exchange.finish(utf8(token)?)?.ok_or_else(|| refused(&user))?;
                *self = Self::Known(user);
                Ok(proof.into_bytes())
            }
            Self::Stranger | Self::Known(_) => bail!(PROTOCOL_VIOLATION, "a SASL token comes with no handshake"),
        }
    }
}
