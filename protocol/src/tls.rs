//! The server's certificate and key.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use freshet_types::{Error, Result, error};
use pgwire::tokio::TlsAcceptor;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// What [`serve`](crate::serve) needs to accept a client's request for TLS.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

/// The ciphers of every TLS connection, to us or from us.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is the provider that pgwire is built with")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    /// Reads a certificate chain and its private key, both in PEM.
    pub fn load(cert: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| std::fs::read(path).map_err(|cause| Error::io("read", path, &cause));
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(cert)?).collect();
        let chain = chain.map_err(|cause| unusable("certificate", cert, cause))?;
        if chain.is_empty() {
            return Err(unusable("certificate", cert, "it holds no certificate in PEM form"));
        }
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|cause| unusable("private key", key, cause))?;
        let mut config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|cause| unusable("private key", key, cause))?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self(TlsAcceptor::from(Arc::new(config))))
    }
}

fn unusable(what: &str, path: &Path, cause: impl Display) -> Error {
    error!(INVALID_PARAMETER_VALUE, "could not load {what} file \"{}\": {cause}", path.display())
}
