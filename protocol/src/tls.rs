//! The server's certificate and key.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, error};
use parking_lot::RwLock;
use pgwire::tokio::TlsAcceptor;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_certificate::{SignatureAlgorithm, X509Certificate};

/// What [`serve`](crate::serve) needs to accept a client's request for TLS. Clones share one certificate.
#[derive(Clone)]
pub struct Tls {
    cert: PathBuf,
    key: PathBuf,
    /// Whether a client that does not ask for TLS is refused.
    pub is_required: bool,
    identity: Arc<RwLock<Identity>>,
}

#[derive(Clone)]
pub(crate) struct Identity {
    pub acceptor: TlsAcceptor,
    http_acceptor: TlsAcceptor,
    /// `tls-server-end-point` (RFC 5929), which a certificate has only if its signature names a hash function.
    pub binding: Option<Vec<u8>>,
}

/// The ciphers of every TLS connection, to us or from us.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is the provider that pgwire is built with")]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Tls {
    /// Reads a certificate chain and its private key, both in PEM.
    pub fn load(cert: &Path, key: &Path, is_required: bool) -> Result<Self> {
        let identity = Arc::new(RwLock::new(Identity::load(cert, key)?));
        Ok(Self { cert: cert.to_owned(), key: key.to_owned(), is_required, identity })
    }

    /// Reads the files again, for the connections to come. If that fails, the certificate stays as it was.
    pub fn reload(&self) -> Result<()> {
        let identity = Identity::load(&self.cert, &self.key)?;
        *self.identity.write() = identity;
        Ok(())
    }

    pub fn http_acceptor(&self) -> TlsAcceptor {
        self.identity.read().http_acceptor.clone()
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity.read().clone()
    }
}

impl Identity {
    fn load(cert: &Path, key: &Path) -> Result<Self> {
        let read = |path: &Path| std::fs::read(path).map_err(|cause| Error::io("read", path, &cause));
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(cert)?).collect();
        let chain = chain.map_err(|cause| unusable("certificate", cert, cause))?;
        let Some(binding) = chain.first().map(end_point) else {
            return Err(unusable("certificate", cert, "it holds no certificate in PEM form"));
        };
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|cause| unusable("private key", key, cause))?;
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|cause| unusable("private key", key, cause))?;
        let acceptor = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.to_vec()];
            TlsAcceptor::from(Arc::new(config))
        };
        Ok(Self { acceptor: acceptor(b"postgresql"), http_acceptor: acceptor(b"http/1.1"), binding })
    }
}

/// The data that binds a channel to this certificate.
pub fn end_point(certificate: &CertificateDer) -> Option<Vec<u8>> {
    use SignatureAlgorithm::{EcdsaSha256, EcdsaSha384, RsaSha1, RsaSha256, RsaSha384, RsaSha512};
    match X509Certificate::from_der(certificate).ok()?.signature_algorithm()? {
        RsaSha1 | RsaSha256 | EcdsaSha256 => Some(Sha256::digest(certificate).to_vec()),
        RsaSha384 | EcdsaSha384 => Some(Sha384::digest(certificate).to_vec()),
        RsaSha512 => Some(Sha512::digest(certificate).to_vec()),
        _ => None,
    }
}

fn unusable(what: &str, path: &Path, cause: impl Display) -> Error {
    error!(INVALID_PARAMETER_VALUE, "could not load {what} file \"{}\": {cause}", path.display())
}
