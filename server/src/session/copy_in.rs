//! COPY FROM for the front ends that take rows without SQL.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_protocol::{Response, Session as _};
use freshet_types::copy::CopyOptions;
use freshet_types::text::quote_ident;
use freshet_types::{Error, Field, Result, bail};

use super::Session;

impl Session {
    /// Starts a COPY of these columns, or of all.
    pub async fn start_copy(
        &mut self,
        stream: &Object,
        columns: &[&str],
        options: &str,
    ) -> Result<(Arc<[Field]>, CopyOptions)> {
        let schema = quote_ident(self.caller()?.catalog.name_of(stream.parent));
        let columns: Vec<_> = columns.iter().map(|name| quote_ident(name)).collect();
        let columns = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
        let sql = format!("COPY {schema}.{}{columns} FROM STDIN ({options})", quote_ident(&stream.name));
        let statement = self.parse(&sql)?.next().ok_or_else(|| Error::internal("a COPY is missing"))??;
        let prepared = Rc::new(self.prepare(statement, &[])?.0);
        match self.execute(&prepared, Vec::new(), true).await? {
            Response::CopyIn { fields, options, .. } => Ok((fields, options)),
            _ => bail!(INTERNAL_ERROR, "a COPY takes no rows"),
        }
    }
}
