//! The consumer groups that have members. A group belongs to the role that first used it: to the owner of its offsets if
//! it has any, and else to its first member's.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use freshet_kafka::Code;
use freshet_kafka::group::{Group, Joined, Shown};
use freshet_kafka::request::Join;
use freshet_types::{Oid, Result};
use parking_lot::Mutex;

use super::client::Client;
use super::offsets::stored;

const MOST_NAME_BYTES: usize = 255;

/// How often a member that waits for the others looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Groups(Mutex<HashMap<String, (Oid, Group)>>);

impl Groups {
    /// Lets the client act on a group, if it may.
    pub fn with<T>(&self, client: &Client, name: &str, act: impl FnOnce(&mut Group, Instant) -> T) -> Result<T, Code> {
        if !(1..=MOST_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Code::INVALID_GROUP_ID);
        }
        let (role, (_, catalog)) = client
            .role()
            .and_then(|role| Ok((role, client.database.now()?)))
            .map_err(|_| Code::GROUP_AUTHORIZATION_FAILED)?;
        let owner = stored(&catalog).find(|(group, _)| *group == name).map(|(_, object)| object.owner);
        let (mut all, now) = (self.0.lock(), Instant::now());
        let (first, group) = all.entry(name.to_owned()).or_insert_with(|| (role, Group::default()));
        group.tick(now);
        if group.is_empty() {
            *first = role;
        }
        let outcome = catalog.acts_as(role, owner.unwrap_or(*first)).then(|| act(group, now));
        group.tick(now);
        if group.is_empty() {
            all.remove(name);
        }
        outcome.ok_or(Code::GROUP_AUTHORIZATION_FAILED)
    }

    /// Asks until there is an answer.
    pub async fn wait<T>(
        &self,
        client: &Client,
        name: &str,
        ask: impl Fn(&mut Group, Instant) -> Option<Result<T, Code>>,
    ) -> Result<Result<T, Code>> {
        loop {
            if let Some(answer) = self.with(client, name, &ask).transpose() {
                return Ok(answer.flatten());
            }
            tokio::select! {
                reason = Client::ended(Some(client)) => return Err(reason),
                () = tokio::time::sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// Forgets the members that have fallen silent, and gives how many are left in all groups.
    fn sweep(&self) -> usize {
        let (mut all, now) = (self.0.lock(), Instant::now());
        all.retain(|_, (_, group)| {
            group.tick(now);
            !group.is_empty()
        });
        all.values().map(|(_, group)| group.len()).sum()
    }

    pub async fn join(&self, client: &Client, client_name: &str, join: &Join<'_>) -> Result<Result<Joined, Code>> {
        if join.speaker.member.is_empty() && self.sweep() >= client.database.config.max_connections {
            return Ok(Err(Code::GROUP_MAX_SIZE_REACHED));
        }
        let (name, client_name) =
            (join.speaker.group, &client_name[..client_name.floor_char_boundary(MOST_NAME_BYTES)]);
        let id = format!("{client_name}-{:032x}", rand::random::<u128>());
        let shown = Shown {
            id,
            client: client_name.to_owned(),
            host: format!("/{}", client.peer.address.ip()),
            ..Shown::default()
        };
        match self.with(client, name, |group, now| group.join(join, shown, now)).flatten() {
            Ok(member) => self.wait(client, name, |group, _| group.joined(&member)).await,
            Err(code) => Ok(Err(code)),
        }
    }

    pub fn list(&self, client: &Client) -> Result<Vec<String>> {
        self.sweep();
        let mut names: BTreeSet<_> = self.0.lock().keys().cloned().collect();
        names.extend(stored(&client.database.now()?.1).map(|(group, _)| group.to_owned()));
        Ok(names.into_iter().filter(|name| self.with(client, name, |_, _| ()).is_ok()).collect())
    }
}
