//! Who may connect, and the sessions that they get.

use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::{self as catalog, Catalog, Kind, Object, POSTGRES_ROLE, Privilege, Role, documents};
use freshet_protocol::{Credential, Startup};
use freshet_txn::{Key, Mode, Transaction};
use freshet_types::{Oid, Result, bail, error};

use super::Session;
use super::define::name_key;
use crate::database::Database;
use crate::settings::Settings;

/// A session of `postgres` for the server's own use.
pub fn local_session(database: &Arc<Database>, name: &str) -> Result<Session> {
    let id = database.now()?.1.database(name)?.id;
    Session::new(database, database.backends.make(id, POSTGRES_ROLE, None, Settings::default()))
}

/// Without passwords any name may connect. One that is new becomes a superuser's, so that it can own things.
fn admit(database: &Database, user: &str) -> Result<()> {
    let mut transaction = Transaction::begin(&database.sequencer);
    let name = name_key(catalog::Namespace::Roles, user);
    while database.now()?.1.role(user).is_err() {
        // With this state, libpq goes on to the next host in its list.
        if !database.is_primary() {
            bail!(CANNOT_CONNECT_NOW, "role \"{user}\" does not exist, and only the primary can make it");
        }
        if transaction.try_lock(&[name], Mode::Exclusive) == 0 {
            std::thread::sleep(Duration::from_millis(5));
        } else if database.now()?.1.role(user).is_err() {
            let (id, role) = (
                database.sequences.new_object_id()?,
                Role { is_superuser: true, can_login: true, inherits: true, ..Role::default() },
            );
            let (id, op) = documents::op(&(id, Some(Object::new(id, user, Oid(0), Oid(0), Kind::Role(role)))))?;
            transaction.push(id, op);
            return transaction.commit();
        }
    }
    Ok(())
}

/// The database as the protocol sees it.
pub struct Connector(pub Arc<Database>);

impl freshet_protocol::Database for Connector {
    type Session = Session;

    fn credential(&self, user: &str) -> Credential {
        if !self.0.requires_password() {
            return Credential::Trust;
        }
        let verifier = |(_, catalog): (_, Arc<Catalog>)| catalog.role(user).ok()?.role()?.verifier.clone();
        Credential::Scram(self.0.now().ok().and_then(verifier).map(|secret| secret.0))
    }

    fn connect(&self, startup: Startup) -> Result<Session> {
        let Startup { user, database: name, parameters, peer } = startup;
        let database = &self.0;
        if database.is_stopping() {
            bail!(CANNOT_CONNECT_NOW, "the database system is shutting down");
        }
        database.check_not_diverged()?;
        database.now()?.1.database(&name)?;
        if !database.requires_password() {
            admit(database, &user)?;
        }
        let (_, catalog) = database.now()?;
        let role = catalog.role(&user).ok().filter(|object| object.role().is_some_and(|role| role.can_login));
        let role = role.ok_or_else(|| error!(INVALID_AUTHORIZATION, "role \"{user}\" is not permitted to log in"))?;
        let id = catalog.database(&name)?.id;
        catalog.check_privilege(role.id, id, Privilege::Connect)?;
        let of = |object: &'_ Object, only_in: Oid| -> Vec<_> {
            object
                .settings
                .iter()
                .filter(|own| own.database == only_in)
                .map(|own| (own.name.clone(), own.value.clone()))
                .collect()
        };
        let mut settings =
            Settings::new(&[of(catalog.object(id)?, Oid(0)), of(role, Oid(0)), of(role, id), parameters].concat())?;
        settings.set_fixed("max_connections", &database.config.max_connections.to_string());
        settings.set_fixed("port", &database.config.port.to_string());
        settings.set_fixed("ssl", if database.config.tls.is_some() { "on" } else { "off" });
        let session = Session::new(database, database.backends.make(id, role.id, Some(peer), settings))?;
        // DROP DATABASE holds this lock while it looks for sessions, so it has either seen this one or is still at work.
        let is_free = Transaction::begin(&database.sequencer).try_lock(&[Key::value(id, b"")], Mode::Shared) == 1;
        if !is_free || database.now()?.1.get(id).is_none() {
            bail!(INVALID_CATALOG_NAME, "database \"{name}\" is being dropped or renamed");
        }
        Ok(session)
    }

    fn cancel(&self, pid: i32, secret: i32) {
        self.0
            .backends
            .get(pid)
            .into_iter()
            .filter(|backend| backend.secret == secret)
            .for_each(|backend| backend.cancel());
    }
}
