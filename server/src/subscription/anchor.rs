//! How a remote subscription's `max_lag` reaches the publisher's writers.
//!
//! The subscriber keeps an *anchor* there: a client subscription to the same query with the same `max_lag`, which it
//! acknowledges after each of its own commits. The anchor outlives a lost connection, as the limit should.

use freshet_types::Result;
use freshet_types::text::quote_ident;

use crate::database::{Database, IDENTITY};
use crate::link::{Link, remote_error};
use freshet_catalog::{Object, Publisher};

pub(super) struct Anchor {
    link: Link,
    name: String,
}

/// The connection string, query and limit of a subscription that needs an anchor.
pub(super) fn terms(object: &Object) -> Option<(&str, &str, u64)> {
    let subscription = object.subscription()?;
    let Publisher::Remote { connection, select, .. } = &subscription.source else { return None };
    Some((&connection.0, select, subscription.options.max_lag?))
}

/// Unique among the subscribers of one publisher.
fn name(database: &Database, object: &Object) -> String {
    let identity = database.sequencer.world().registers.get(&IDENTITY).copied().unwrap_or(0);
    quote_ident(&format!("anchor_{identity:016x}_{}", object.id))
}

impl Anchor {
    /// Sets the anchor at `position`, or at the stream's end, if the subscription needs one.
    pub async fn set(database: &Database, object: &Object, position: Option<i64>) -> Result<Option<Self>> {
        let Some((_, select, max_lag)) = terms(object) else { return Ok(None) };
        let (link, name, offset) = (
            super::remote::connect(super::definition(object)?).await?.0,
            name(database, object),
            position.unwrap_or(-1).max(-1),
        );
        let create = format!(
            "CREATE SUBSCRIPTION {name} AS {select}\nEMIT CHANGES FROM OFFSET {offset} WITH (max_lag = {max_lag})"
        );
        link.client
            .batch_execute(&format!("DROP SUBSCRIPTION IF EXISTS {name}; {create}"))
            .await
            .map_err(remote_error)?;
        Ok(Some(Self { link, name }))
    }

    pub async fn move_to(&self, position: Option<i64>) -> Result<()> {
        let Some(next @ 1..) = position else { return Ok(()) };
        self.link
            .client
            .batch_execute(&format!("ACK SUBSCRIPTION {} {}", self.name, next - 1))
            .await
            .map_err(remote_error)
    }

    /// Removes the anchor of a subscription that has been dropped, or no longer needs it.
    pub async fn lift(database: &Database, object: &Object) {
        let Some((connection, ..)) = terms(object) else { return };
        let statement = format!("DROP SUBSCRIPTION IF EXISTS {}", name(database, object));
        let lifted =
            async { Link::open(connection).await?.client.batch_execute(&statement).await.map_err(remote_error) };
        if let Err(error) = lifted.await {
            tracing::warn!(error = ?error.message, "the publisher's writers may wait until someone runs this there: {statement}");
        }
    }
}
