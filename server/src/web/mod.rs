//! The HTTP API: a front end to the same sessions, writes and changes as SQL's.
//!
//! A connection has a thread, and each request a session of its own, so nothing passes from one request to the next.
//! `guard` keeps other sites' pages out, and `client` logs in. `rows`, `sql`, `changes` and `console` are the routes.

mod changes;
mod client;
mod console;
mod guard;
mod reply;
mod request;
mod rows;
mod shared_events;
mod sql;

use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use freshet_protocol::{Peer, Tls};
use freshet_types::{Error, Result, error};
use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use self::client::Client;
use self::reply::{Body, Refusal, Reply};
use self::shared_events::SharedEvents;
use crate::database::Database;

/// For a request's head to come, which is also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_HEAD_BYTES: usize = 64 << 10;

/// A client that takes none of an answer for this long is dropped.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// Closing a socket that has unread bytes resets it, which can destroy the answer. So they are read for this long.
const LINGER: Duration = Duration::from_secs(2);

/// The first byte of a TLS handshake, which starts no HTTP request.
const TLS_HANDSHAKE: u8 = 22;

pub struct Site {
    pub database: Arc<Database>,
    tls: Option<Tls>,
    events: Arc<SharedEvents>,
}

impl Site {
    pub fn open(database: Arc<Database>, tls: Option<Tls>) -> Result<Arc<Self>> {
        crate::receipts::prepare(&database)?;
        Ok(Arc::new(Self { database, tls, events: Arc::default() }))
    }

    /// Serves one connection. It expects a thread to itself.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        if let Err(error) = self.converse(socket).await {
            tracing::debug!(%error, "an HTTP connection failed");
        }
    }

    async fn converse(self: Arc<Self>, socket: TcpStream) -> std::io::Result<()> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_user_timeout(Some(WRITE_TIMEOUT))?;
        // It stays open until the last session has ended.
        let kept = std::net::TcpStream::from(socket.as_fd().try_clone_to_owned()?);
        let peer = Peer { address: socket.peer_addr()?, socket: kept.as_raw_fd() };
        let (client, mut first) = (Rc::new(Client::new(self.database.clone(), peer)), [0]);
        tokio::time::timeout(HEAD_TIMEOUT, socket.peek(&mut first)).await??;
        match self.tls.as_ref().filter(|_| first == [TLS_HANDSHAKE]) {
            Some(tls) => {
                let socket = tokio::time::timeout(HEAD_TIMEOUT, tls.http_acceptor().accept(socket)).await??;
                self.exchange(socket, &client, true).await;
            }
            None => self.exchange(socket, &client, false).await,
        }
        client.leave().await;
        let mut kept = TcpStream::from_std(kept)?;
        kept.shutdown().await?;
        tokio::time::timeout(LINGER, tokio::io::copy(&mut kept, &mut tokio::io::sink())).await?.map(drop)
    }

    async fn exchange(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite + Unpin + 'static,
        client: &Rc<Client>,
        is_encrypted: bool,
    ) {
        let service = service_fn(|request| self.clone().answer(client.clone(), request, is_encrypted));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MOST_HEAD_BYTES);
        if let Err(error) = builder.serve_connection(TokioIo::new(socket), service).await {
            tracing::debug!(%error, "an HTTP request failed");
        }
    }

    fn refusal_of_plaintext(&self) -> Option<Error> {
        if !self.database.config.forbids_plaintext() {
            return None;
        }
        if self.tls.is_some() {
            let error = error!(INVALID_AUTHORIZATION, "this server takes only encrypted connections");
            return Some(error.with_hint("Use https://, or start the server with --allow-plaintext."));
        }
        self.database.requires_password().then(|| {
            error!(INVALID_AUTHORIZATION, "this server takes no password over plain HTTP")
                .with_hint("Give it --tls-cert and --tls-key, or on a network that you trust, --allow-plaintext.")
        })
    }

    async fn answer(
        self: Arc<Self>,
        client: Rc<Client>,
        request: Request<Incoming>,
        is_encrypted: bool,
    ) -> Result<Response<Body>, Infallible> {
        // With no challenge, so that no browser asks for a password and sends it.
        if let Some(error) = self.refusal_of_plaintext().filter(|_| !is_encrypted) {
            return Ok(Refusal::with(StatusCode::FORBIDDEN, error).response());
        }
        let sharing = match guard::admit(&self.database.config, request.headers(), request.uri().path()) {
            Ok(sharing) => sharing,
            Err(error) => return Ok(Refusal::from(error).response()),
        };
        // hyper drops this future if the client leaves, and a session's futures must run to their end.
        let ((mut reply, answered), own) = (Reply::new(), client.clone());
        let task = async move {
            if let Err(refusal) = self.route(&own, request, &mut reply).await {
                reply.refuse(refusal).await;
            }
        };
        client.start(task).await;
        let lost = |_| Refusal::from(Error::internal("a panic, which the server's log describes")).response();
        let mut response = answered.await.unwrap_or_else(lost);
        response.headers_mut().extend(sharing);
        Ok(response)
    }

    async fn route(&self, client: &Client, request: Request<Incoming>, reply: &mut Reply) -> Result<(), Refusal> {
        let (head, body) = request.into_parts();
        let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let file = if let [name] = path[..] { console::find(name) } else { None };
        let allowed = match path[..] {
            _ if file.is_some() => Method::GET,
            ["v1", "openapi.json"] | ["v1", "streams", _, "changes"] => Method::GET,
            ["v1", "sql"] | ["v1", "streams", _] => Method::POST,
            _ => {
                return Err(Refusal::with(
                    StatusCode::NOT_FOUND,
                    error!(UNDEFINED_OBJECT, "there is no such route").with_hint("GET /v1/openapi.json lists them."),
                ));
            }
        };
        if head.method != allowed {
            let mut response = match head.method {
                Method::OPTIONS => reply::empty(),
                _ => Refusal::with(
                    StatusCode::METHOD_NOT_ALLOWED,
                    error!(FEATURE_NOT_SUPPORTED, "this route takes only {allowed}"),
                )
                .response(),
            };
            response.headers_mut().insert(
                ALLOW,
                HeaderValue::from_static(if allowed == Method::GET { "GET, OPTIONS" } else { "POST, OPTIONS" }),
            );
            reply.send(response);
            return Ok(());
        }
        match path[1..] {
            ["sql"] => sql::run(client, &head, body, reply).await,
            ["streams", name] => rows::post(client, name, &head, body, reply).await,
            ["streams", name, _] => changes::send(client, &self.events, name, &head, reply).await,
            _ => {
                reply.send(file.unwrap_or_else(|| reply::json(include_str!("openapi.json").into())));
                Ok(())
            }
        }
    }
}
