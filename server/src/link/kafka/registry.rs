//! A schema registry with Confluent's HTTP API. No error here repeats the URL, which may hold a login.

use bytes::Bytes;
use freshet_catalog::Secret;
use freshet_formats::avro::WriterSchema;
use freshet_types::{Error, Result, SqlState, bail, error};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::link::webhook::Webhook;
use crate::link::{CONNECT_TIMEOUT, timed_out, unreachable_for};

const MOST_ANSWER_BYTES: usize = 4 << 20;
const MOST_REFERENCES: usize = 100;

pub struct Registry(Webhook);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

fn subject_path(subject: &str) -> String {
    const KEPT: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("/subjects/{}/versions", utf8_percent_encode(subject, KEPT))
}

impl Registry {
    pub fn new(url: &Secret) -> Result<Self> {
        Webhook::new(url, None).map(Self)
    }

    /// Fit to be shown.
    pub fn origin(&self) -> String {
        self.0.origin()
    }

    /// Fails unless it can be reached.
    pub async fn check(&self) -> Result<()> {
        self.0.connect().await.map(drop).map_err(Self::blame)
    }

    fn blame(mut error: Error) -> Error {
        error.message = format!("the schema registry: {error}");
        error
    }

    /// A POST if there is a `body`. The registry's own "not found" is an error of data, and every other one is not.
    async fn ask<T: DeserializeOwned>(&self, path: &str, body: Option<String>) -> Result<T> {
        let request = self.0.head(if body.is_some() { Method::POST } else { Method::GET }, path);
        let request = request.header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json");
        let request = request.body(Full::new(Bytes::from(body.unwrap_or_default()))).map_err(Error::internal)?;
        let exchange = async {
            let (head, body) =
                self.0.connect().await?.send_request(request).await.map_err(unreachable_for)?.into_parts();
            let body = Limited::new(body, MOST_ANSWER_BYTES).collect().await.map_err(unreachable_for)?.to_bytes();
            if head.status.is_success() {
                return serde_json::from_slice(&body)
                    .map_err(|_| error!(PROTOCOL_VIOLATION, "its answer cannot be read"));
            }
            let refusal: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let is_unknown = head.status == StatusCode::NOT_FOUND && refusal["error_code"].as_i64() == Some(40403);
            let state = if is_unknown { SqlState::DATA_EXCEPTION } else { SqlState::CONNECTION_FAILURE };
            let reason: String = refusal["message"].as_str().unwrap_or_default().chars().take(300).collect();
            Err(Error::new(state, format!("it answers {} to {path} {reason}", head.status).trim_end()))
        };
        tokio::time::timeout(2 * CONNECT_TIMEOUT, exchange).await.map_err(timed_out).flatten().map_err(Self::blame)
    }

    pub async fn schema(&self, id: u32) -> Result<WriterSchema> {
        let own: Stored = self.ask(&format!("/schemas/ids/{id}"), None).await?;
        if let Some(kind) = own.schema_type.filter(|kind| kind != "AVRO") {
            bail!(DATA_EXCEPTION, "schema {id} is {kind}, not Avro");
        }
        // Each is taken off the stack after those that it refers to.
        let mut stack: Vec<_> = own.references.into_iter().map(|reference| (reference, None)).collect();
        let (mut fetched, mut texts) = (Vec::new(), Vec::new());
        while let Some((reference, text)) = stack.pop() {
            match text {
                Some(text) => texts.push(text),
                None if fetched.contains(&reference) => {}
                None if fetched.len() == MOST_REFERENCES => {
                    bail!(DATA_EXCEPTION, "schema {id} has too many references")
                }
                None => {
                    let stored: Stored =
                        self.ask(&format!("{}/{}", subject_path(&reference.subject), reference.version), None).await?;
                    fetched.push(reference.clone());
                    stack.push((reference, Some(stored.schema)));
                    stack.extend(stored.references.into_iter().map(|reference| (reference, None)));
                }
            }
        }
        WriterSchema::parse(&own.schema, &texts)
    }

    /// Gives the schema's id.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let body = serde_json::json!({ "schema": schema }).to_string();
        self.ask(&subject_path(subject), Some(body)).await.map(|registered: Registered| registered.id)
    }
}
