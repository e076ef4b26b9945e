//! The statements by which a sink changes its table. Values go as arrays of text, in parameters, and the table's own types read them.

use freshet_types::ColumnType;

/// Gives the name of each column of the table `$1`, its two types as [`RemoteColumn`] has them, and whether it is in the primary key.
pub(super) const COLUMNS: &str = "
    SELECT attname::text, format_type(b.oid, -1), format_type(b.oid, b.modifier),
        EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND indimmediate
                AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]))
    FROM pg_attribute, LATERAL (
        WITH RECURSIVE base (oid, modifier) AS (
            SELECT atttypid, atttypmod
            UNION ALL SELECT t.typbasetype, t.typtypmod FROM base JOIN pg_type t ON t.oid = base.oid AND t.typtype = 'd'
        )
        SELECT base.* FROM base JOIN pg_type t ON t.oid = base.oid AND t.typtype <> 'd'
    ) b
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped";

/// A column of the table, as statements name and cast it. A domain stands for its base type.
pub(super) struct RemoteColumn {
    pub name: String,
    /// With no length or precision, so that a value which does not fit is refused rather than cut.
    pub loose_type: String,
    /// Rounds, pads or cuts a value as storing it does.
    pub exact_type: String,
}

impl RemoteColumn {
    /// Whether two values of `ours` may be rounded to the same.
    pub fn may_merge(&self, ours: ColumnType) -> bool {
        let has_precision = self.exact_type != self.loose_type && !self.exact_type.starts_with("character");
        let is_coarse = ["real", "double precision", "date"].contains(&self.loose_type.as_str());
        (has_precision || is_coarse) && self.exact_type != ours.to_string()
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The parameters as a table, with a column `c{n}` for each of these.
fn given(columns: &[usize]) -> String {
    let arrays = (1..=columns.len()).map(|number| format!("${number}::text[]"));
    format!("unnest({}) AS given ({})", list(arrays), list(columns.iter().map(|at| format!("c{at}"))))
}

/// With a `key`, a row replaces any that has the same.
pub(super) fn insert(table: &str, columns: &[RemoteColumn], key: &[usize]) -> String {
    let all: Vec<_> = (0..columns.len()).collect();
    let names = |which: &[usize]| list(which.iter().map(|at| columns[*at].name.clone()));
    let values = list(all.iter().map(|at| format!("c{at}::{}", columns[*at].loose_type)));
    let insert =
        format!("INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {}", names(&all), given(&all));
    if key.is_empty() {
        return insert;
    }
    let updates =
        list(all.iter().filter(|at| !key.contains(at)).map(|at| format!("{0} = excluded.{0}", columns[*at].name)));
    let action = if updates.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {updates}") };
    format!("{insert} ON CONFLICT ({}) DO {action}", names(key))
}

fn exact(columns: &[RemoteColumn], at: usize) -> String {
    let (given, RemoteColumn { loose_type, exact_type, .. }) = (format!("given.c{at}"), &columns[at]);
    if !exact_type.starts_with("character") || exact_type.ends_with("[]") {
        return format!("{given}::{exact_type}");
    }
    // Storing a string cuts only spaces. One that would lose more was never stored, and must match no row.
    format!(
        "CASE WHEN rtrim({given}::{exact_type}) = rtrim({given}) THEN {given}::{exact_type} ELSE {given}::{loose_type} END"
    )
}

fn same_key(columns: &[RemoteColumn], key: &[usize]) -> String {
    key.iter().map(|&at| format!(" AND t.{} = {}", columns[at].name, exact(columns, at))).collect()
}

/// It takes only the columns of the `key`.
pub(super) fn delete_by_key(table: &str, columns: &[RemoteColumn], key: &[usize]) -> String {
    format!("DELETE FROM {table} t USING {} WHERE true{}", given(key), same_key(columns, key))
}

/// Deletes one row that prints the same for each that is given. A `key` spares it a scan.
pub(super) fn delete_equal(table: &str, columns: &[RemoteColumn], key: &[usize]) -> String {
    let all: Vec<_> = (0..columns.len()).collect();
    let theirs = list(columns.iter().map(|column| format!("t.{}", column.name)));
    let (ours, given) = (list(all.iter().map(|&at| exact(columns, at))), given(&all));
    if !key.is_empty() {
        let same_key = same_key(columns, key);
        return format!("DELETE FROM {table} t USING {given} WHERE ROW({theirs})::text = ROW({ours})::text{same_key}");
    }
    format!(
        "DELETE FROM {table} t USING (
             SELECT t.tableoid AS home, t.ctid AS place, gone.copies, row_number() OVER (PARTITION BY gone.image) AS copy
             FROM (SELECT ROW({ours})::text AS image, count(*) AS copies FROM {given} GROUP BY 1) gone
             JOIN {table} t ON ROW({theirs})::text = gone.image
         ) found WHERE found.copy <= found.copies AND t.tableoid = found.home AND t.ctid = found.place"
    )
}
