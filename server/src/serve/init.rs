//! `--init`: SQL that runs once in the life of a data directory.
//!
//! Scripts that were cut short are neither passed over, which would serve half a schema, nor run again over their own work.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, SqlState, error};

use crate::database::Database;
use freshet_catalog::FIRST_USER_OID;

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
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    // Editors, macOS and Kubernetes leave hidden files beside the real ones.
    files.retain(|file| file.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    files.sort();
    let is_sql = |file: &PathBuf| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"));
    let (scripts, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_sql);
    for other in others {
        tracing::warn!(file = %other.display(), "--init passes over a file whose name does not end in .sql");
    }
    Ok(scripts)
}

/// Puts the script's name and line on an error, and takes out whatever it quotes that could be a password.
fn locate(mut error: Error, path: &Path, sql: &str) -> Error {
    let lower = sql.to_ascii_lowercase();
    let may_quote_secret = ["password", "connection", "source", "sink"].iter().any(|word| lower.contains(word))
        && (error.state == SqlState::SYNTAX_ERROR || error.state.as_str().starts_with("22"));
    if may_quote_secret && let Some(quote) = error.message.find('"') {
        error.message = error.message[..quote].trim_end_matches(" at or near ").trim_end_matches([':', ' ']).to_owned();
        error.detail = None;
    }
    let place = error.position.map(|position| {
        let before: String = sql.chars().take(position.saturating_sub(1)).collect();
        let before = before.replace("\r\n", "\n");
        let lines: Vec<_> = before.split(['\n', '\r']).collect();
        format!(", line {}, column {}", lines.len(), lines.last().map_or(0, |line| line.chars().count()) + 1)
    });
    error.with_context(format!("{}{}", path.display(), place.unwrap_or_default()))
}

pub(super) async fn run_once(database: &Arc<Database>, scripts: Vec<PathBuf>) -> Result<()> {
    if !super::lifecycle::needs_init(database) {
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
        let sql: Arc<str> = sql.trim_start_matches('\u{feff}').into();
        super::run_sql(database, sql.clone()).await.map_err(|error| {
            let whose = if database.group.is_some() { ", on every node" } else { "" };
            let hint =
                format!("What ran before it was committed: mend it, and start on an empty data directory{whose}.");
            locate(error, &path, &sql).with_hint(hint)
        })?;
    }
    super::lifecycle::mark_initialised(database)
}
