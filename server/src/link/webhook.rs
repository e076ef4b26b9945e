//! The far end of a sink to HTTP. No error here repeats the URL, which often holds a token.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use freshet_catalog::Secret;
use freshet_types::{Error, Result, error};
use futures::FutureExt;
use hmac::{Hmac, KeyInit, Mac};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use sha2::Sha256;
use url::{Position, Url};

use super::address::{Authorities, Trust};
use super::{CONNECT_TIMEOUT, Socket, connect, timed_out, tls, unreachable_for};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The body of an answer means nothing. It is read, within these limits, so that the connection can be used again.
const MOST_ANSWER_BYTES: usize = 64 << 10;
const ANSWER_BODY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Webhook {
    url: Url,
    secret: Option<Secret>,
    idle: Option<SendRequest<Full<Bytes>>>,
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl Webhook {
    pub fn new(url: &Secret, secret: Option<&Secret>) -> Result<Self> {
        let url = Url::parse(&url.0).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "a URL must start with http:// or https://"))?;
        Ok(Self { url, secret: secret.cloned(), idle: None })
    }

    /// The scheme, host and port, which are fit to be shown.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Opens a connection, and sends nothing.
    pub async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let open = async {
            let socket = connect(host, self.url.port_or_known_default().unwrap_or(0)).await.map_err(unreachable_for)?;
            let socket: Box<dyn Socket> = if self.url.scheme() == "https" {
                let trust = Trust { authorities: Some(Authorities::System), checks_name: true };
                Box::new(tls::Connector::new(&trust, host)?.wrap(socket).await.map_err(unreachable_for)?)
            } else {
                Box::new(socket)
            };
            let (sender, driver) = handshake(TokioIo::new(socket)).await.map_err(unreachable_for)?;
            tokio::spawn(driver.map(drop));
            Ok(sender)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, open).await.map_err(timed_out)?
    }

    /// The start of a request for the URL, with `tail` added to its path.
    pub(super) fn head(&self, method: Method, tail: &str) -> Builder {
        let path = if tail.is_empty() { self.url.path() } else { self.url.path().trim_end_matches('/') };
        let request = Request::builder()
            .method(method)
            .uri(format!("{path}{tail}{}", &self.url[Position::AfterPath..Position::AfterQuery]))
            .header(HOST, &self.url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, concat!("Freshet/", env!("CARGO_PKG_VERSION")));
        if self.url.username().is_empty() && self.url.password().is_none() {
            return request;
        }
        let login = format!("{}:{}", self.url.username(), self.url.password().unwrap_or_default());
        let login: Vec<u8> = percent_decode_str(&login).collect();
        request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(login)))
    }

    fn request(&self, body: Bytes, key: &str) -> Result<Request<Full<Bytes>>> {
        let mut request =
            self.head(Method::POST, "").header(CONTENT_TYPE, "application/json").header("Idempotency-Key", key);
        if let Some(secret) = &self.secret {
            let mac = Hmac::<Sha256>::new_from_slice(secret.0.as_bytes()).map_err(Error::internal)?;
            let signature = hex::encode(mac.chain_update(&body).finalize().into_bytes());
            request = request.header("Freshet-Signature", format!("sha256={signature}"));
        }
        request
            .body(Full::new(body))
            .map_err(|_| error!(INVALID_PARAMETER_VALUE, "the url of the sink cannot be put in a request"))
    }

    pub async fn post(&mut self, body: Bytes, key: &str) -> Result<Answer> {
        let request = self.request(body, key)?;
        // The task that drives an idle connection has had no turn in which to see it close.
        tokio::task::yield_now().await;
        let mut sender = match self.idle.take().filter(SendRequest::is_ready) {
            Some(sender) => sender,
            None => self.connect().await?,
        };
        let response = tokio::time::timeout(ANSWER_TIMEOUT, sender.send_request(request)).await.map_err(timed_out)?;
        let (head, body) = response.map_err(unreachable_for)?.into_parts();
        if let Ok(Ok(_)) =
            tokio::time::timeout(ANSWER_BODY_TIMEOUT, Limited::new(body, MOST_ANSWER_BYTES).collect()).await
        {
            self.idle = Some(sender);
        }
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Ok(Answer { status: head.status, retry_after: seconds.map(Duration::from_secs) })
    }
}
