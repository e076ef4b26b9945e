//! The password that the operator gives at start, and who must log in with one.
//!
//! It is applied when `postgres` has none, or when it differs from the one last given. So `ALTER USER` outlasts a
//! restart with the same variable, and a new variable still lets in an operator who is locked out.

use freshet_types::{Error, Result, error};
use sha2::Sha256;

use crate::config::{Auth, Config};
use freshet_catalog::{Catalog, Kind, Object, POSTGRES_ROLE, Role, Secret};

/// As many as a SCRAM verifier has, so that this hash is no easier a target.
const ROUNDS: u32 = 4096;

fn hash(password: &str, salt: &str) -> Secret {
    let key = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt.as_bytes(), ROUNDS);
    Secret(format!("{salt}${}", hex::encode(key)))
}

/// The role `postgres` with the given password, if that must be applied.
pub fn apply(catalog: &Catalog, password: &str) -> Option<Object> {
    let object = catalog.get(POSTGRES_ROLE)?;
    let role = object.role()?;
    let is_same = |last: &Secret| last.0.split_once('$').is_some_and(|(salt, _)| hash(password, salt) == *last);
    if role.verifier.is_some() && role.last_given.as_ref().is_some_and(is_same) {
        return None;
    }
    let verifier = Some(Secret(postgres_protocol::password::scram_sha_256(password.as_bytes())));
    let last_given = Some(hash(password, &hex::encode(rand::random::<[u8; 16]>())));
    Some(Object { kind: Kind::Role(Role { verifier, last_given, ..role.clone() }), ..Object::clone(object) })
}

pub fn is_stored(catalog: &Catalog) -> bool {
    catalog.get(POSTGRES_ROLE).and_then(|object| object.role()).is_some_and(|role| role.verifier.is_some())
}

/// Fails if the server may not run without a password, and has none.
pub fn check(config: &Config, is_stored: bool) -> Result<()> {
    const REMEDY: &str = "set FRESHET_PASSWORD or give --password-file";
    let refusal: Error = match config.auth {
        _ if is_stored || config.password.is_some() => return Ok(()),
        Some(Auth::Scram) => error!(INVALID_PARAMETER_VALUE, "--auth scram-sha-256 needs a password: {REMEDY}"),
        None if !config.is_loopback() => error!(
            INVALID_PARAMETER_VALUE,
            "refusing to listen on {} without a password: {REMEDY} (or --auth trust, to let anyone in)", config.host
        ),
        _ => return Ok(()),
    };
    Err(refusal)
}

/// Whether everyone logs in with SCRAM. If not, any user name is a superuser.
pub fn is_required(config: &Config, catalog: &Catalog) -> bool {
    match config.auth {
        Some(auth) => auth == Auth::Scram,
        None => config.password.is_some() || !config.is_loopback() || is_stored(catalog),
    }
}
