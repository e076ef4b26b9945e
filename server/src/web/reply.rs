//! Answers: JSON, errors, and server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use freshet_types::{Error, Interrupt, Notice, Result, SqlState, error};
use futures::SinkExt;
use futures::channel::{mpsc, oneshot};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;

/// A quiet stream of events gets a comment this often, which keeps proxies from closing it.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);

const PARTING_TIMEOUT: Duration = Duration::from_secs(1);

/// Headers must stay within what proxies and clients take.
const MOST_NOTICES: usize = 4;
const NOTICE_BYTES: usize = 250;
const ESCAPED_IN_HEADERS: &AsciiSet = &CONTROLS.add(b'%');

type Piece = Result<Frame<Bytes>, Infallible>;
pub(super) type Body = Either<Full<Bytes>, StreamBody<mpsc::Receiver<Piece>>>;

fn response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let fixed = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub(super) fn file(content_type: &'static str, body: Bytes) -> Response<Body> {
    response(content_type, Either::Left(Full::new(body)))
}

pub(super) fn json(body: Bytes) -> Response<Body> {
    file("application/json", body)
}

pub(super) fn empty() -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

pub(super) fn add_header(response: &mut Response<Body>, name: &'static str, text: &str) {
    let text = utf8_percent_encode(&text[..text.floor_char_boundary(NOTICE_BYTES)], ESCAPED_IN_HEADERS).to_string();
    if let Ok(value) = HeaderValue::try_from(text) {
        response.headers_mut().append(HeaderName::from_static(name), value);
    }
}

pub(super) fn add_notices(response: &mut Response<Body>, notices: &[Notice]) {
    for notice in notices.iter().take(MOST_NOTICES) {
        add_header(response, "freshet-notice", &notice.report.message);
    }
}

pub(super) fn report(error: &Error) -> serde_json::Value {
    let mut report = json!({"code": error.state.as_str(), "message": error.message, "hint": error.hint});
    if let Some(detail) = &error.detail {
        report["detail"] = json!(detail);
    }
    if let Some(position) = error.position {
        report["position"] = json!(position);
    }
    report
}

pub(super) struct Refusal {
    status: StatusCode,
    pub error: Error,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match (error.state, &error.state.as_str()[..2]) {
            (SqlState::INSUFFICIENT_PRIVILEGE, _) => StatusCode::FORBIDDEN,
            (SqlState::UNIQUE_VIOLATION | SqlState::FOREIGN_KEY_VIOLATION, _) | (_, "40" | "55") => {
                StatusCode::CONFLICT
            }
            (SqlState::QUERY_CANCELED, _) => StatusCode::REQUEST_TIMEOUT,
            (_, "28") => StatusCode::UNAUTHORIZED,
            (_, "53" | "57") => StatusCode::SERVICE_UNAVAILABLE,
            (_, "58" | "XX") => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, error }
    }
}

impl Refusal {
    pub fn with(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }

    pub fn response(self) -> Response<Body> {
        if self.error.state == SqlState::INTERNAL_ERROR {
            tracing::error!(error = ?self.error.message, "a request failed");
        }
        let mut response = json(json!({"error": report(&self.error)}).to_string().into());
        *response.status_mut() = self.status;
        match self.status {
            StatusCode::UNAUTHORIZED => {
                add_header(&mut response, "www-authenticate", "Basic realm=\"Freshet\", charset=\"UTF-8\"")
            }
            StatusCode::SERVICE_UNAVAILABLE => add_header(&mut response, "retry-after", "1"),
            _ => {}
        }
        response
    }
}

/// Appends `data: ` and some JSON as the last field of an event. A `json` value may hold line breaks, between its tokens.
pub(super) fn write_data(out: &mut String, write: impl FnOnce(&mut String)) {
    out.push_str("data: ");
    let start = out.len();
    write(out);
    if memchr::memchr2(b'\n', b'\r', &out.as_bytes()[start..]).is_some() {
        let data = out.split_off(start);
        out.push_str(&data.replace(['\n', '\r'], " "));
    }
    out.push_str("\n\n");
}

pub(super) fn named_event(name: &str, data: &serde_json::Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}

/// The way back to the client for one request.
pub(super) struct Reply {
    head: Option<oneshot::Sender<Response<Body>>>,
    events: Option<mpsc::Sender<Piece>>,
}

impl Reply {
    pub fn new() -> (Self, oneshot::Receiver<Response<Body>>) {
        let (head, answered) = oneshot::channel();
        (Self { head: Some(head), events: None }, answered)
    }

    pub fn send(&mut self, response: Response<Body>) {
        if let Some(head) = self.head.take() {
            head.send(response).ok();
        }
    }

    /// Sends events, and before the first of them the head. It waits while the client has yet to take earlier ones.
    pub async fn events(&mut self, text: String, interrupt: &Interrupt) -> Result<()> {
        if self.events.is_none() {
            let (events, body) = mpsc::channel(0);
            let mut response = response("text/event-stream", Either::Right(StreamBody::new(body)));
            add_header(&mut response, "x-accel-buffering", "no");
            self.send(response);
            self.events = Some(events);
        }
        let Some(events) = &mut self.events else { return Ok(()) };
        let text = if text.is_empty() { ":\n\n".into() } else { Bytes::from(text) };
        tokio::select! {
            biased;
            reason = interrupt.raised() => Err(reason),
            sent = events.feed(Ok(Frame::data(text))) => sent.map_err(|_| error!(CONNECTION_FAILURE, "connection to client lost")),
        }
    }

    pub async fn refuse(&mut self, refusal: Refusal) {
        if self.events.is_none() {
            return self.send(refusal.response());
        }
        let mut event = named_event("error", &json!({"error": report(&refusal.error)}));
        // The last offset must not be taken for one of a new stream of the same name.
        if refusal.error.state == SqlState::UNDEFINED_TABLE {
            event.insert_str(0, "id: dropped\n");
        }
        tokio::time::timeout(PARTING_TIMEOUT, self.events(event, &Interrupt::default())).await.ok();
    }
}
