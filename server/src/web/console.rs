//! The console's files. They hold no data, so they need no login: the page asks for one, and uses the public routes.

use hyper::Response;
use hyper::header::{self, HeaderValue};

use super::reply::{Body, file};

/// Each by its name. A build without Node.js has none.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn find(name: &str) -> Option<Response<Body>> {
    let stand_in = name.is_empty().then_some(&include_bytes!("no_console.html")[..]);
    let name = if name.is_empty() { "index.html" } else { name };
    let content = FILES.iter().find(|file| file.0 == name).map(|file| file.1).or(stand_in)?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let mut response = file(content_type, content.into());
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}
