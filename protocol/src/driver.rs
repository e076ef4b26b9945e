//! Recognises the drivers that keep every row until a result ends. An endless push query would hang them and then
//! exhaust their memory, so they are told how to read one instead.

use freshet_types::{Result, error};

use crate::session::Startup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Jdbc,
    Asyncpg,
    Other,
}

impl Driver {
    /// Goes by how each spells its parameters: libpq writes `datestyle` and `timezone`, and only asyncpg quotes.
    pub fn of(startup: &Startup) -> Self {
        let value = |name: &str| startup.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| &**value);
        if value("application_name") == Some("PostgreSQL JDBC Driver")
            || (value("DateStyle") == Some("ISO") && value("TimeZone").is_some())
        {
            Self::Jdbc
        } else if value("client_encoding") == Some("'utf-8'") {
            Self::Asyncpg
        } else {
            Self::Other
        }
    }

    pub fn observe_statement_name(&mut self, name: &str) {
        if name.starts_with("__asyncpg_stmt_") {
            *self = Self::Asyncpg;
        }
    }

    pub fn check_reads_endless_results(self) -> Result<()> {
        let recipe = match self {
            Self::Jdbc => "Call setAutoCommit(false) on the connection and setFetchSize(n) on the statement",
            Self::Asyncpg => "Read it through a cursor, in a transaction: async for row in connection.cursor(query)",
            Self::Other => return Ok(()),
        };
        Err(error!(FEATURE_NOT_SUPPORTED, "this driver would wait for the end of a push query that never ends")
            .with_hint(format!("{recipe}. Or end the query with LIMIT n or WITH (timeout = '5 seconds').")))
    }
}
