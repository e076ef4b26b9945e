//! Connections between the servers of a group, and to workers. A frame is two lengths, a message in JSON, and any bytes that go with it.
//!
//! Each side proves that it knows the secret by an HMAC of both sides' nonces. Under TLS that covers the session's keys as
//! well, so no certificate need be verified: a man in the middle would have two sessions, and neither proof would fit.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Buf;
use freshet_protocol::Tls;
use freshet_types::{Error, Result, SqlState, bail, error};
use hmac::{Hmac, KeyInit, Mac};
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::io::{
    AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(10);
const MOST_STRANGER_BYTES: usize = 4 << 10;
/// A larger body is not copied through a buffer.
const BUFFER_BYTES: usize = 16 << 10;
const TLS_HANDSHAKE: u8 = 22;

/// As many as a SCRAM verifier has, against guessing from an exchange that was overheard.
const ROUNDS: u32 = 4096;

pub struct PeerTls {
    pub server: Tls,
    /// It need not verify certificates.
    pub client: TlsConnector,
}

pub struct Credentials {
    key: [u8; 32],
    /// Servers with the same one compute the same results from the same log.
    edition: String,
    tls: Option<PeerTls>,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

pub struct Receiver {
    socket: BufReader<ReadHalf<Box<dyn Socket>>>,
    most_bytes: usize,
}

pub struct Sender(BufWriter<WriteHalf<Box<dyn Socket>>>);

pub struct Connection {
    pub receiver: Receiver,
    pub sender: Sender,
}

#[derive(Serialize, Deserialize)]
enum Handshake {
    Hello { nonce: [u8; 16] },
    Proof { proof: Vec<u8>, edition: String },
    Refusal(String),
}

pub fn lost(cause: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "{cause}")
}

impl Receiver {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Vec<u8>)> {
        let head = self.socket.read_u32().await.map_err(lost)? as usize;
        let body = self.socket.read_u32().await.map_err(lost)? as usize;
        if head + body > self.most_bytes {
            bail!(PROTOCOL_VIOLATION, "it is not a Freshet's port for peers");
        }
        let (head, body) = (self.read(head).await?, self.read(body).await?);
        Ok((serde_json::from_slice(&head).map_err(|_| error!(PROTOCOL_VIOLATION, "its message cannot be read"))?, body))
    }

    /// Unlike `read_exact`, it need not zero the memory first.
    async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut rest) = (Vec::with_capacity(length), (&mut self.socket).take(length as u64));
        while bytes.len() < length {
            if rest.read_buf(&mut bytes).await.map_err(lost)? == 0 {
                return Err(lost("early eof"));
            }
        }
        Ok(bytes)
    }

    /// Whether another frame has begun to arrive.
    pub fn has_more(&mut self) -> bool {
        let arrived = Pin::new(&mut self.socket).poll_fill_buf(&mut Context::from_waker(Waker::noop()));
        matches!(arrived, Poll::Ready(Ok([_, ..])))
    }
}

impl Sender {
    /// It may wait in a buffer until the next [`flush`](Self::flush).
    pub async fn put(&mut self, message: &(impl Serialize + Sync), body: &[u8]) -> Result<()> {
        let head = serde_json::to_vec(message).map_err(Error::internal)?;
        let lengths = [head.len() as u32, body.len() as u32].map(u32::to_be_bytes);
        self.0.write_all_buf(&mut Buf::chain(lengths.as_flattened(), &head[..]).chain(body)).await.map_err(lost)
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.0.flush().await.map_err(lost)
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> Result<()> {
        self.put(message, &[]).await?;
        self.flush().await
    }
}

impl Connection {
    fn over(socket: Box<dyn Socket>) -> Self {
        let (read, write) = tokio::io::split(socket);
        let receiver =
            Receiver { socket: BufReader::with_capacity(BUFFER_BYTES, read), most_bytes: MOST_STRANGER_BYTES };
        Self { receiver, sender: Sender(BufWriter::with_capacity(BUFFER_BYTES, write)) }
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, message: &(impl Serialize + Sync)) -> Result<T> {
        self.sender.send(message).await?;
        Ok(self.receiver.receive().await?.0)
    }

    /// Tells the other side why, too.
    async fn refuse(mut self, reason: &str) -> Result<Self> {
        self.sender.send(&Handshake::Refusal(reason.to_owned())).await.ok();
        Err(Error::new(SqlState::INVALID_AUTHORIZATION, reason))
    }
}

/// A peer that has vanished closes no connection.
fn tune(socket: &TcpStream) -> std::io::Result<()> {
    let probes = socket2::TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE).with_retries(3);
    socket.set_nodelay(true).and(socket2::SockRef::from(socket).set_tcp_keepalive(&probes))
}

fn binding<D>(session: &rustls::ConnectionCommon<D>) -> Result<[u8; 32]> {
    session.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None).map_err(lost)
}

const WRONG_SECRET: &str = "the two servers have different values of FRESHET_PEER_SECRET";
const MIXED_TLS: &str = "one of the two processes has a certificate and the other has none, but all or none must";

impl Credentials {
    pub fn new(secret: &str, edition: String, tls: Option<PeerTls>) -> Self {
        Self { key: pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(secret.as_bytes(), b"freshet peers", ROUNDS), edition, tls }
    }

    fn mac(&self, side: &str, transcript: &[u8], edition: &str) -> Result<Hmac<Sha256>> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).map_err(Error::internal)?;
        Ok(mac.chain_update(side).chain_update(transcript).chain_update(edition))
    }

    fn proof(&self, side: &str, transcript: &[u8]) -> Result<Handshake> {
        let proof = self.mac(side, transcript, &self.edition)?.finalize().into_bytes().to_vec();
        Ok(Handshake::Proof { proof, edition: self.edition.clone() })
    }

    /// Gives what is wrong with the other side's proof, if anything is.
    fn objection(&self, side: &str, transcript: &[u8], given: Handshake) -> Result<Option<String>> {
        Ok(match given {
            Handshake::Proof { proof, edition }
                if self.mac(side, transcript, &edition)?.verify_slice(&proof).is_ok() =>
            {
                let mut both = [edition, self.edition.clone()];
                both.sort();
                (both[0] != both[1])
                    .then(|| format!("the two servers may compute differently: {}", both.join(", and ")))
            }
            Handshake::Refusal(reason) => Some(reason),
            _ => Some(WRONG_SECRET.to_owned()),
        })
    }

    /// A refusal has the state 28000.
    pub async fn dial(&self, address: &str) -> Result<Connection> {
        let open = async {
            let socket = TcpStream::connect(address).await.map_err(lost)?;
            tune(&socket).map_err(lost)?;
            let (mut connection, binding) = match &self.tls {
                None => (Connection::over(Box::new(socket)), [0; 32]),
                Some(tls) => {
                    let name = ServerName::IpAddress(socket.peer_addr().map_err(lost)?.ip().into());
                    let socket = tls.client.connect(name, socket).await.map_err(|cause| match cause.kind() {
                        std::io::ErrorKind::InvalidData => Error::new(SqlState::INVALID_AUTHORIZATION, MIXED_TLS),
                        _ => lost(cause),
                    })?;
                    let binding = binding(socket.get_ref().1)?;
                    (Connection::over(Box::new(socket)), binding)
                }
            };
            let ours: [u8; 16] = rand::random();
            let (transcript, answer) = match connection.ask(&Handshake::Hello { nonce: ours }).await? {
                Handshake::Hello { nonce } => {
                    let transcript = [&ours[..], &nonce, &binding].concat();
                    let answer = connection.ask(&self.proof("client", &transcript)?).await?;
                    (transcript, answer)
                }
                refusal @ Handshake::Refusal(_) => (Vec::new(), refusal),
                Handshake::Proof { .. } => bail!(PROTOCOL_VIOLATION, "its message is out of turn"),
            };
            if let Some(reason) = self.objection("server", &transcript, answer)? {
                return Err(Error::new(SqlState::INVALID_AUTHORIZATION, reason));
            }
            connection.receiver.most_bytes = usize::MAX;
            Ok(connection)
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, open).await.map_err(|_| lost("it does not answer"))?
    }

    /// The caller proves itself first, so a stranger gets nothing to guess the secret from.
    pub async fn admit(&self, socket: TcpStream) -> Result<Connection> {
        let open = async {
            let mut first = [0];
            tune(&socket).and(socket.peek(&mut first).await).map_err(lost)?;
            let (mut connection, binding) = match (&self.tls, first == [TLS_HANDSHAKE]) {
                (None, false) => (Connection::over(Box::new(socket)), [0; 32]),
                (Some(tls), true) => {
                    let socket = tls.server.http_acceptor().accept(socket).await.map_err(lost)?;
                    let binding = binding(socket.get_ref().1)?;
                    (Connection::over(Box::new(socket)), binding)
                }
                _ => {
                    let mut connection = Connection::over(Box::new(socket));
                    connection.receiver.receive::<Handshake>().await.ok();
                    return connection.refuse(MIXED_TLS).await;
                }
            };
            let (Handshake::Hello { nonce }, _) = connection.receiver.receive().await? else {
                bail!(PROTOCOL_VIOLATION, "its message is out of turn");
            };
            let ours: [u8; 16] = rand::random();
            let (transcript, given) =
                ([&nonce[..], &ours, &binding].concat(), connection.ask(&Handshake::Hello { nonce: ours }).await?);
            if let Some(reason) = self.objection("client", &transcript, given)? {
                return connection.refuse(&reason).await;
            }
            connection.sender.send(&self.proof("server", &transcript)?).await?;
            connection.receiver.most_bytes = usize::MAX;
            Ok(connection)
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, open).await.map_err(|_| lost("it does not answer"))?
    }
}
