//! `/health` and `/metrics`. They ask for no password, and show names and counts but never a row.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use freshet_cluster::Worker;
use freshet_group::Group;
use freshet_types::{Error, Result, bail};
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

/// A member of a group is watched before it has a database, and a witness or a worker never has one.
#[derive(Default)]
pub(super) struct Watched {
    pub database: OnceLock<Arc<Database>>,
    pub group: Option<Arc<Group>>,
    pub worker: Option<Arc<Worker>>,
}

impl Watched {
    /// With a `wanted` role, it fails unless the server has that one.
    fn health(&self, wanted: Option<&str>) -> Result<String> {
        let role = match (self.database.get(), self.group.as_ref().and_then(|group| group.activity())) {
            (Some(database), _) => {
                database.health().map(|()| if database.is_primary() { "primary" } else { "standby" })?
            }
            (None, Some(activity)) => bail!(CANNOT_CONNECT_NOW, "this server is not a standby yet: {activity}"),
            (None, None) if self.worker.is_some() => "worker",
            (None, None) => "witness",
        };
        if wanted.is_some_and(|wanted| wanted != role) {
            bail!(CANNOT_CONNECT_NOW, "this server is a {role}");
        }
        let Some(nodes) = self.group.as_ref().map(|group| group.nodes()) else { return Ok("ok\n".to_owned()) };
        if wanted.is_some() && nodes.iter().all(|node| node.role != "primary") {
            bail!(CANNOT_CONNECT_NOW, "this standby hears no primary, so its rows may be old");
        }
        let is_alone = role == "primary" && nodes.len() > 1 && nodes.iter().filter(|node| node.is_in_sync).count() == 1;
        Ok(format!("ok\n{role}{}\n", if is_alone { ", alone: no standby has the latest commits" } else { "" }))
    }

    fn metrics(&self) -> Result<String> {
        match (self.database.get(), &self.group) {
            _ if let Some(worker) = &self.worker => metrics::page_of_worker(worker),
            (None, Some(group)) => metrics::page_without_data(group),
            (database, _) => database.map_or(Ok(String::new()), |database| metrics::page(database)),
        }
    }
}

pub(super) async fn serve(listener: Listener, watched: Arc<Watched>) {
    let admit = |socket, permit| {
        let watched = watched.clone();
        let service = service_fn(move |request| respond(request.map(drop), watched.clone()));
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

async fn respond(request: Request<()>, watched: Arc<Watched>) -> Result<Response<String>, Infallible> {
    let (page, content_type): (fn(&Watched) -> Result<String>, _) = match request.uri().path() {
        "/health" => (|watched| watched.health(None), PLAIN_TEXT),
        "/health/primary" => (|watched| watched.health(Some("primary")), PLAIN_TEXT),
        "/health/standby" => (|watched| watched.health(Some("standby")), PLAIN_TEXT),
        "/metrics" => (Watched::metrics, metrics::CONTENT_TYPE),
        _ => return Ok(response(StatusCode::NOT_FOUND, PLAIN_TEXT, "try /health or /metrics\n".to_owned())),
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut refusal = response(StatusCode::METHOD_NOT_ALLOWED, PLAIN_TEXT, "only GET and HEAD\n".to_owned());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return Ok(refusal);
    }
    // A page may wait for a lock, and this thread also accepts the SQL clients.
    let body = tokio::task::spawn_blocking(move || page(&watched)).await;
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
