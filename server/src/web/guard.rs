//! Keeps the pages of other sites out. A browser sends their requests with its user's login, and from inside their network.

use std::net::IpAddr;

use freshet_types::{Result, error};
use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;

use crate::config::Config;

/// What a page may do, and see, once its origin is allowed.
fn sharing() -> [(header::HeaderName, &'static str); 6] {
    [
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            "Authorization, Content-Type, Idempotency-Key, Last-Event-ID, Cache-Control",
        ),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "Freshet-Command, Freshet-Notice, Idempotent-Replayed"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
        (header::VARY, "Origin"),
    ]
}

fn is_loopback(host: &str) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Gives the headers that let an allowed origin's page read the answer.
pub(super) fn admit(config: &Config, headers: &HeaderMap, path: &str) -> Result<HeaderMap> {
    let texts = |name| headers.get_all(name).iter().map(|value| value.to_str().unwrap_or("?"));
    // Any site can make its own name resolve to 127.0.0.1, and would then be of our origin.
    if config.is_loopback() && !texts("host").all(is_loopback) {
        return Err(error!(INSUFFICIENT_PRIVILEGE, "a server on loopback answers only to a Host that is loopback")
            .with_hint("Use localhost or 127.0.0.1. A proxy must send that as the Host."));
    }
    let is_own = |origin: &str| {
        origin
            .split_once("://")
            .zip(texts("host").next())
            .is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
    };
    let is_named = |origin: &str| config.web_origins.iter().any(|named| named == origin);
    // A request for an image or a script has no Origin.
    let is_foreign = texts("sec-fetch-site").any(|site| matches!(site, "cross-site" | "same-site"));
    // Any page may link to the console, whose addresses change nothing.
    let is_foreign = is_foreign && !(path == "/" && texts("sec-fetch-dest").eq(["document"]));
    match headers.get(header::ORIGIN) {
        Some(origin) if texts("origin").all(is_named) => {
            let fixed = sharing().into_iter().map(|(name, value)| (name, HeaderValue::from_static(value)));
            Ok(fixed.chain([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())]).collect())
        }
        _ if texts("origin").all(is_own) && !is_foreign => Ok(HeaderMap::new()),
        _ => Err(error!(INSUFFICIENT_PRIVILEGE, "a page of another origin may not use this server")
            .with_hint("To allow it, name its origin in --web-origins.")),
    }
}
