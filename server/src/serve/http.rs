//! `/health` and `/metrics`. They ask for no password, and show names and counts but never a row.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Error, Result};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::listener::Listener;
use super::metrics;
use crate::database::Database;

const MOST_CLIENTS: usize = 64;
/// A connection carries one request, and this is the time for all of it.
const TIMEOUT: Duration = Duration::from_secs(10);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(super) async fn serve(listener: Listener, database: Arc<Database>) {
    let admit = |socket, permit| {
        let database = database.clone();
        let service = service_fn(move |request| respond(request.map(drop), database.clone()));
        let exchange = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            if let Ok(Err(error)) = tokio::time::timeout(TIMEOUT, exchange).await {
                tracing::debug!(%error, "an HTTP request failed");
            }
            drop(permit);
        });
    };
    listener.accept(MOST_CLIENTS, admit).await;
}

async fn respond(request: Request<()>, database: Arc<Database>) -> Result<Response<String>, Infallible> {
    let (page, content_type): (fn(&Database) -> Result<String>, _) = match request.uri().path() {
        "/health" => (|database| database.health().map(|()| "ok\n".to_owned()), PLAIN_TEXT),
        "/metrics" => (metrics::page, metrics::CONTENT_TYPE),
        _ => return Ok(response(StatusCode::NOT_FOUND, PLAIN_TEXT, "try /health or /metrics\n".to_owned())),
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET and HEAD\n".to_owned());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(refusal);
    }
    // A page may wait for a lock, and this thread also accepts the SQL clients.
    let body = tokio::task::spawn_blocking(move || page(&database)).await;
    Ok(match body.unwrap_or_else(|panic| Err(Error::internal(panic))) {
        Ok(body) => response(StatusCode::OK, content_type, body),
        Err(error) => response(StatusCode::SERVICE_UNAVAILABLE, PLAIN_TEXT, format!("{error}\n")),
    })
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
