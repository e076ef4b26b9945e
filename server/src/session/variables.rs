//! SET, SHOW and the session's roles.

use std::sync::Arc;

use freshet_protocol::{Response, Session as _, TransactionStatus};
use freshet_types::{Field, Oid, Result, Type, bail, error};

use super::Session;
use crate::backend::Profile;
use crate::channels::Signal;

type Shown = (Arc<[Field]>, Vec<Vec<String>>);

impl Session {
    /// Changes the profile, for the transaction only if `is_local`.
    pub(super) fn set(&mut self, is_local: bool, change: impl Fn(&mut Profile) -> Result<()>) -> Result<()> {
        if is_local && self.status() == TransactionStatus::Idle {
            self.warn(error!(NO_ACTIVE_SQL_TRANSACTION, "SET LOCAL can only be used in transaction blocks"));
        }
        self.open();
        self.backend.variables.lock().change(is_local, change)
    }

    /// Makes `user` both the session's role and the current one.
    pub(super) fn become_user(&self, user: Oid, is_local: bool) -> Result<()> {
        let catalog = self.caller()?.catalog.clone();
        self.backend.variables.lock().change(is_local, |profile| {
            (profile.session_role, profile.role) = (user, user);
            profile.settings.set_fixed("session_authorization", catalog.name_of(user));
            profile.settings.set_fixed("is_superuser", if catalog.is_superuser(user) { "on" } else { "off" });
            profile.settings.set_fixed("role", "none");
            Ok(())
        })
    }

    fn find_role(&self, name: &str) -> Result<Oid> {
        self.caller()?
            .catalog
            .role(name)
            .map(|role| role.id)
            .map_err(|_| error!(INVALID_PARAMETER_VALUE, "role \"{name}\" does not exist"))
    }

    pub(super) fn set_session_authorization(&mut self, name: Option<&str>, is_local: bool) -> Result<()> {
        let user = name.map_or(Ok(self.backend.user), |name| self.find_role(name))?;
        if user != self.backend.user && !self.caller()?.catalog.is_superuser(self.backend.user) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization");
        }
        self.open();
        self.become_user(user, is_local)
    }

    pub(super) fn set_role(&mut self, name: Option<&str>, is_local: bool) -> Result<()> {
        let caller = self.caller()?;
        let role = name.map_or(Ok(caller.session_role), |name| self.find_role(name))?;
        if !caller.catalog.is_member(caller.session_role, role) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{}\"", caller.catalog.name_of(role));
        }
        self.set(is_local, |profile| {
            profile.role = role;
            profile.settings.set_fixed("role", name.unwrap_or("none"));
            profile.settings.set_fixed("is_superuser", if caller.catalog.is_superuser(role) { "on" } else { "off" });
            Ok(())
        })
    }

    /// The columns and rows of SHOW; with no name, of SHOW ALL.
    pub(super) fn shown(&self, name: Option<&str>) -> Result<Shown> {
        let Some(name) = name else {
            let rows = self.settings(|settings| settings.list()).into_iter();
            let rows = rows.map(|setting| vec![setting.name.to_owned(), setting.value, setting.description.to_owned()]);
            return Ok((
                ["name", "setting", "description"].map(|name| Field::new(name, Type::TEXT)).into(),
                rows.collect(),
            ));
        };
        let (name, value) = self.settings(|settings| settings.show(name))?;
        Ok(([Field::new(name, Type::TEXT)].into(), vec![vec![value]]))
    }

    pub(super) fn discard_all(&mut self, is_alone: bool) -> Result<Response> {
        self.refuse_in_block("DISCARD ALL", is_alone)?;
        self.set_session_authorization(None, false)?;
        self.reset_all()?;
        self.discard_temporary()?;
        self.backend.channels.add(Signal::Unlisten(None))?;
        self.named.retain(|name, _| name.is_empty());
        self.backend.cursors.lock().clear();
        self.backend.sequence_values.lock().clear();
        self.database.advisory_locks.end_session(self.backend.pid);
        Ok(Response::DiscardAll)
    }

    pub(super) fn reset_all(&mut self) -> Result<()> {
        self.set(false, |profile| {
            profile.settings.reset_all();
            Ok(())
        })
    }
}
