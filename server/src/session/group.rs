//! ALTER SYSTEM, which changes the group.

use std::sync::atomic::Ordering::Relaxed;

use freshet_planner::command::GroupChange;
use freshet_types::{Result, bail, error};

use super::Session;

impl Session {
    pub(super) async fn alter_system(&self, change: &GroupChange) -> Result<()> {
        let caller = self.caller()?;
        if !caller.catalog.is_superuser(caller.scope.role) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to change the group");
        }
        let Some(group) = &self.database.group else {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "this server is not in a group")
                .with_hint("Start it with --peers. A group may begin with one node."));
        };
        if !self.database.is_primary() {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute ALTER SYSTEM on a standby");
        }
        match change {
            GroupChange::Add { name, address } => {
                let (name, address) = crate::config::peer(&format!("{name}={address}")).map_err(|_| {
                    error!(
                        INVALID_PARAMETER_VALUE,
                        "a node needs a name of letters, digits, dots and hyphens, and an address such as 'host:5490'"
                    )
                })?;
                group.add_node(&name, &address).await
            }
            GroupChange::Drop(name) => group.drop_node(name).await,
            GroupChange::Switch(name) => {
                self.backend.is_switching.store(true, Relaxed);
                let outcome = group.switch(Some(name)).await;
                self.backend.is_switching.store(!self.database.is_primary(), Relaxed);
                outcome
            }
        }
    }
}
