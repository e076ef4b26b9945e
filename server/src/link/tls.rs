//! TLS to another server, verified as libpq would for the same `sslmode` and `sslrootcert`.

use std::sync::Arc;

use freshet_types::{Error, Result, error};
use futures::future::BoxFuture;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_postgres::tls::TlsConnect;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_certificate::X509Certificate;

use super::address::{Authorities, Trust};
use super::guard::Guarded;

/// The object identifier 2.5.29.17.
const SUBJECT_ALT_NAME: &[u8] = &[85, 29, 17];

fn certificates(authorities: &Authorities) -> Result<Vec<CertificateDer<'static>>> {
    let Authorities::File(path) = authorities else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|cause| error!(CONNECTION_FAILURE, "could not read the file that sslrootcert names: {cause}"))
}

/// For peers, who prove themselves in another way.
pub fn unverified() -> Result<TlsConnector> {
    Connector::new(&Trust { authorities: None, checks_name: false }, "peer").map(|connector| connector.0)
}

pub(super) struct Connector(TlsConnector, ServerName<'static>);

impl TlsConnect<TcpStream> for Connector {
    type Stream = Guarded<TlsStream<TcpStream>>;
    type Error = std::io::Error;
    type Future = BoxFuture<'static, std::io::Result<Self::Stream>>;

    fn connect(self, socket: TcpStream) -> Self::Future {
        Box::pin(async move {
            let stream = self.wrap(socket).await?;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let binding = certificate.and_then(freshet_protocol::end_point);
            Ok(Guarded::new(stream, binding))
        })
    }
}

impl Connector {
    /// For a protocol other than PostgreSQL's.
    pub async fn wrap(self, socket: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
        self.0.connect(self.1, socket).await
    }

    pub fn new(trust: &Trust, name: &str) -> Result<Self> {
        let provider = freshet_protocol::crypto_provider();
        let verifier = Arc::new(Verifier {
            trusted: trust.authorities.as_ref().map(certificates).transpose()?,
            checks_name: trust.checks_name,
            algorithms: provider.signature_verification_algorithms,
        });
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?;
        let config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        let name = ServerName::try_from(name.to_owned())
            .map_err(|cause| error!(CONNECTION_FAILURE, "could not use the remote server's name for TLS: {cause}"))?;
        Ok(Self(Arc::new(config).into(), name))
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

/// As in libpq, the common name counts if the certificate lists no others.
fn has_only_common_name(certificate: &X509Certificate, name: &ServerName) -> bool {
    !certificate.iter_extensions().any(|extension| extension.id.as_ref() == SUBJECT_ALT_NAME)
        && certificate.subject_common_name().is_some_and(|common| common.eq_ignore_ascii_case(&name.to_str()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let fields = X509Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
        if trusted.contains(certificate) {
            // A self-signed certificate is often marked as an authority too, which a chain's last link may not be.
            let validity = fields.validity_not_before().timestamp()..=fields.validity_not_after().timestamp();
            if !validity.contains(&(now.as_secs() as i64)) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name && !has_only_common_name(&fields, name) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
