//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), from a stored verifier.
//!
//! pgwire's SCRAM needs the salted password, which is enough to log in with and cannot be had from a verifier.
//!
//! A user who has no verifier is given a made-up one, so that the exchange looks the same until it fails.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_types::{Error, Result, bail, error};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub(crate) const MECHANISM: &str = "SCRAM-SHA-256";

/// The same, bound to the TLS connection, so that whoever stands in the middle cannot pass a proof on.
pub(crate) const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

type Key = [u8; 32];

pub(crate) struct Verifier {
    iterations: u32,
    /// In base 64.
    salt: String,
    stored_key: Key,
    server_key: Key,
}

impl Verifier {
    /// Reads `SCRAM-SHA-256$iterations:salt$stored key:server key`.
    pub fn parse(text: &str) -> Option<Self> {
        let (salting, keys) = text.strip_prefix(MECHANISM)?.strip_prefix('$')?.split_once('$')?;
        let (iterations, salt) = salting.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        let (stored_key, server_key) = (decode_key(stored_key)?, decode_key(server_key)?);
        Some(Self { iterations: iterations.parse().ok()?, salt: salt.to_owned(), stored_key, server_key })
    }

    /// One that no password matches. Its salt stays the same from one attempt to the next, as a real one does.
    pub fn made_up(user: &str) -> Self {
        static SEED: LazyLock<Key> = LazyLock::new(rand::random);
        let salt = STANDARD.encode(&hmac(&SEED, user)[..16]);
        Self { iterations: 4096, salt, stored_key: rand::random(), server_key: rand::random() }
    }
}

/// Whether a password that was sent as it is matches a verifier. With none, it takes as long to fail.
pub fn is_password(user: &str, verifier: Option<&str>, password: &str) -> bool {
    let verifier = verifier.and_then(Verifier::parse).unwrap_or_else(|| Verifier::made_up(user));
    let password = stringprep::saslprep(password).unwrap_or(password.into());
    let salt = STANDARD.decode(&verifier.salt).unwrap_or_default();
    let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), &salt, verifier.iterations);
    Sha256::digest(hmac(&salted, "Client Key")).as_slice().ct_eq(&verifier.stored_key).into()
}

/// An exchange that waits for the client's proof.
pub struct Exchange {
    verifier: Verifier,
    /// What the client said about channel binding, and the binding's data, which it must repeat under its proof.
    header: Vec<u8>,
    client_first: String,
    nonce: String,
}

impl Exchange {
    /// For a protocol that has no channel binding.
    pub fn unbound(user: &str, verifier: Option<&str>, message: &str) -> Result<Self> {
        let verifier = verifier.and_then(Verifier::parse).unwrap_or_else(|| Verifier::made_up(user));
        Self::start(verifier, MECHANISM, None, message, &random_nonce())
    }

    /// `binding` is the connection's, if the bound mechanism was offered.
    pub(crate) fn start(
        verifier: Verifier,
        mechanism: &str,
        binding: Option<&[u8]>,
        message: &str,
        server_nonce: &str,
    ) -> Result<Self> {
        let Some((flag, client_first)) = message.split_once(",,") else {
            return Err(malformed().with_detail("Authorization identities are not supported."));
        };
        let data = match (mechanism, flag, binding) {
            (MECHANISM, "n", _) | (MECHANISM, "y", None) => &[],
            (BOUND_MECHANISM, "p=tls-server-end-point", Some(data)) => data,
            // The client would have bound the channel, had the offer reached it.
            (MECHANISM, "y", Some(_)) => bail!(INVALID_AUTHORIZATION, "SCRAM channel binding negotiation error"),
            (MECHANISM | BOUND_MECHANISM, ..) => {
                return Err(malformed().with_detail("Its channel binding was not offered."));
            }
            _ => bail!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism"),
        };
        let header = [flag.as_bytes(), b",,", data].concat();
        let mut attributes = client_first.split(',');
        attributes.next().filter(|user| user.starts_with("n=")).ok_or_else(malformed)?;
        let nonce = attributes.next().and_then(|nonce| nonce.strip_prefix("r=")).ok_or_else(malformed)?;
        let nonce = format!("{nonce}{server_nonce}");
        Ok(Self { verifier, header, client_first: client_first.to_owned(), nonce })
    }

    pub fn challenge(&self) -> String {
        format!("r={},s={},i={}", self.nonce, self.verifier.salt, self.verifier.iterations)
    }

    /// The server's own proof, or `None` if the password is wrong.
    pub fn finish(&self, message: &str) -> Result<Option<String>> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = decode_key(proof).ok_or_else(malformed)?;
        let mut attributes = signed.split(',');
        if attributes.next().and_then(|header| header.strip_prefix("c=")) != Some(&STANDARD.encode(&self.header)) {
            bail!(PROTOCOL_VIOLATION, "unexpected SCRAM channel-binding attribute in client-final-message");
        }
        // librdkafka before 2.6.1 puts its own part of the nonce in front once more.
        if !attributes
            .next()
            .and_then(|nonce| nonce.strip_prefix("r="))
            .is_some_and(|nonce| nonce.ends_with(&self.nonce))
        {
            return Err(error!(PROTOCOL_VIOLATION, "invalid SCRAM response").with_detail("Nonce does not match."));
        }
        let transcript = format!("{},{},{signed}", self.client_first, self.challenge());
        let signature = hmac(&self.verifier.stored_key, &transcript);
        let client_key: Key = std::array::from_fn(|at| proof[at] ^ signature[at]);
        let is_right = bool::from(Sha256::digest(client_key).as_slice().ct_eq(&self.verifier.stored_key));
        Ok(is_right.then(|| format!("v={}", STANDARD.encode(hmac(&self.verifier.server_key, &transcript)))))
    }
}

pub(crate) fn random_nonce() -> String {
    STANDARD.encode(rand::random::<[u8; 18]>())
}

fn decode_key(text: &str) -> Option<Key> {
    STANDARD.decode(text).ok()?.try_into().ok()
}

fn hmac(key: &Key, message: &str) -> Key {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "malformed SCRAM message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_that_was_hidden_from_the_client_or_is_another_connections_fails() {
        let start = |mechanism, message| Exchange::start(Verifier::made_up("u"), mechanism, Some(b"ours"), message, "");
        assert!(start(MECHANISM, "y,,n=,r=x").is_err() && start(BOUND_MECHANISM, "n,,n=,r=x").is_err());
        let exchange = start(BOUND_MECHANISM, "p=tls-server-end-point,,n=,r=x").unwrap();
        let last = |data: &str| {
            format!(
                "c={},r=x,p={}",
                STANDARD.encode(format!("p=tls-server-end-point,,{data}")),
                STANDARD.encode([0; 32])
            )
        };
        assert!(exchange.finish(&last("ours")).is_ok() && exchange.finish(&last("theirs")).is_err());
    }

    #[test]
    fn follows_the_example_of_rfc_7677() {
        let pencil = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:\
                      wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
        let server_nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let start = |verifier| {
            Exchange::start(verifier, MECHANISM, None, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO", server_nonce).unwrap()
        };
        let last =
            format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{server_nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");

        let exchange = start(Verifier::parse(pencil).unwrap());
        assert_eq!(exchange.finish(&last).unwrap().unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(exchange.finish(&last.replace("dHzb", "dHzc")).unwrap(), None);
        assert!(exchange.finish(&last.replace("rOpr", "xOpr")).is_err());
        assert_eq!(start(Verifier::made_up("user")).finish(&last).unwrap(), None);
    }
}
