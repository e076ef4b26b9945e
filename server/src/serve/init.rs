//! `--init`: SQL that runs once in the life of a data directory.
//!
//! Scripts that were cut short are neither passed over, which would serve half a schema, nor run again over their own work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, error};

use crate::catalog::FIRST_USER_OID;
use crate::database::Database;

/// The files in the order given, with those of a directory in order of name.
pub(super) fn find_scripts(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for path in paths {
        scripts.extend(scripts_at(path).map_err(|cause| Error::io("read", path, &cause))?);
    }
    Ok(scripts)
}

fn scripts_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut scripts = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    scripts.retain(|script| script.extension().is_some_and(|extension| extension == "sql"));
    scripts.sort();
    Ok(scripts)
}

pub(super) async fn run_once(database: &Arc<Database>, scripts: Vec<PathBuf>) -> Result<()> {
    if !database.needs_init() {
        if !scripts.is_empty() {
            tracing::info!("passing over --init, because the data directory is not new");
        }
        return Ok(());
    }
    if !scripts.is_empty() && database.now()?.1.objects().any(|object| object.id >= FIRST_USER_OID) {
        let error = error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "an earlier --init did not finish in this data directory");
        return Err(error.with_hint("Start on an empty one, or without --init to keep what was done."));
    }
    for path in scripts {
        tracing::info!(script = %path.display(), "running a start-up script");
        let sql = std::fs::read_to_string(&path).map_err(|cause| Error::io("read", &path, &cause))?;
        super::run_sql(database, sql.trim_start_matches('\u{feff}').to_owned()).await.map_err(|error| {
            let hint = "The statements before it were committed: mend it, and start on an empty data directory.";
            error.with_context(path.display().to_string()).with_hint(hint)
        })?;
    }
    database.mark_initialised()
}
