//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), from a stored verifier and without channel binding.
//!
//! pgwire's SCRAM needs the salted password, which is enough to log in with and cannot be had from a verifier.
//!
//! A user who has no verifier is given a made-up one, so that the exchange looks the same until it fails.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_types::{Error, Result, bail, error};
use sha2::{Digest, Sha256};

pub(crate) const MECHANISM: &str = "SCRAM-SHA-256";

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

/// An exchange that waits for the client's proof.
pub(crate) struct Exchange {
    verifier: Verifier,
    /// What the client said about channel binding, which it must repeat under its proof.
    header: String,
    client_first: String,
    nonce: String,
}

impl Exchange {
    pub fn start(verifier: Verifier, message: &str, server_nonce: &str) -> Result<Self> {
        let Some((header @ ("n,," | "y,,"), client_first)) = message.split_at_checked(3) else {
            return Err(malformed().with_detail("Channel binding and authorization identities are not supported."));
        };
        let mut attributes = client_first.split(',');
        attributes.next().filter(|user| user.starts_with("n=")).ok_or_else(malformed)?;
        let nonce = attributes.next().and_then(|nonce| nonce.strip_prefix("r=")).ok_or_else(malformed)?;
        let nonce = format!("{nonce}{server_nonce}");
        Ok(Self { verifier, header: header.to_owned(), client_first: client_first.to_owned(), nonce })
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
        if attributes.next().and_then(|nonce| nonce.strip_prefix("r=")) != Some(&self.nonce) {
            return Err(error!(PROTOCOL_VIOLATION, "invalid SCRAM response").with_detail("Nonce does not match."));
        }
        let transcript = format!("{},{},{signed}", self.client_first, self.challenge());
        let signature = hmac(&self.verifier.stored_key, &transcript);
        let client_key: Key = std::array::from_fn(|at| proof[at] ^ signature[at]);
        // Every byte is compared, so that the time taken says nothing.
        let difference =
            Sha256::digest(client_key).iter().zip(self.verifier.stored_key).fold(0, |all, (a, b)| all | (a ^ b));
        Ok((difference == 0).then(|| format!("v={}", STANDARD.encode(hmac(&self.verifier.server_key, &transcript)))))
    }
}

pub(crate) fn random_nonce() -> String {
    STANDARD.encode(rand::random::<[u8; 18]>())
}

fn decode_key(text: &str) -> Option<Key> {
    STANDARD.decode(text).ok()?.try_into().ok()
}

fn hmac(key: &Key, message: &str) -> Key {
    let padded = |pad: u8| -> [u8; 64] { std::array::from_fn(|at| key.get(at).map_or(pad, |byte| byte ^ pad)) };
    let inner = Sha256::new().chain_update(padded(0x36)).chain_update(message).finalize();
    Sha256::new().chain_update(padded(0x5c)).chain_update(inner).finalize().into()
}

fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "malformed SCRAM message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_example_of_rfc_7677() {
        let pencil = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:\
                      wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
        let server_nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let start = |verifier| Exchange::start(verifier, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO", server_nonce).unwrap();
        let last =
            format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{server_nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");

        let exchange = start(Verifier::parse(pencil).unwrap());
        assert_eq!(exchange.finish(&last).unwrap().unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(exchange.finish(&last.replace("dHzb", "dHzc")).unwrap(), None);
        assert!(exchange.finish(&last.replace("rOpr", "xOpr")).is_err());
        assert_eq!(start(Verifier::made_up("user")).finish(&last).unwrap(), None);
    }
}
