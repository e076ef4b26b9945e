//! The keys that a batch of rows has in a unique index, or in a foreign key.

use arrow::array::{Array, ArrayRef};
use freshet_catalog::{Catalog, Deparser, Privilege};
use freshet_types::key::{self, Packed};
use freshet_types::text::describe_row;
use freshet_types::{Context, Error, Oid, Result, Type, error};

use crate::caller::Caller;

pub(super) struct Keys {
    pub index: Oid,
    pub columns: Vec<ArrayRef>,
    packed: Packed,
    has_nulls: bool,
}

impl Keys {
    pub fn new(index: Oid, types: &[Type], columns: Vec<ArrayRef>) -> Result<Self> {
        let packed = key::encode(types, &columns, None, columns.first().map_or(0, |column| column.len()))?;
        Ok(Self { index, packed, has_nulls: columns.iter().any(|column| column.null_count() > 0), columns })
    }

    /// `None` if the key has a NULL, and so equals no other.
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        (!self.has_nulls || self.columns.iter().all(|column| column.is_valid(row))).then(|| self.packed.get(row))
    }

    /// Those with no NULL, each with its row.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (0..self.packed.len()).filter_map(|row| Some((row, self.get(row)?)))
    }
}

/// The session, if an error may quote a row to it. The row of an UPDATE holds stored values that the writer did not give.
pub(super) fn reader_of<'a>(catalog: &Catalog, relation: Oid, context: &'a Context) -> Option<&'a Caller> {
    Caller::of(context)
        .ok()
        .filter(|caller| catalog.check_privilege(caller.scope.role, relation, Privilege::Select).is_ok())
}

/// 23505, for a key whose values are in `row` of `columns`.
pub fn duplicate_key(
    catalog: &Catalog,
    index: Oid,
    columns: &[ArrayRef],
    row: usize,
    context: &Context,
    message: String,
) -> Error {
    let mut error = error!(UNIQUE_VIOLATION, "{message}");
    error.constraint = Some(catalog.name_of(index).to_owned());
    let Some(index) = catalog.get(index).and_then(|object| object.index()) else { return error };
    error.table = Some(catalog.name_of(index.relation).to_owned());
    let (Some(caller), Ok(table)) = (reader_of(catalog, index.relation, context), catalog.relation(index.relation))
    else {
        return error;
    };
    let (deparser, keys) = (Deparser { catalog, scope: &caller.scope }, index.key_exprs(table));
    let (names, types): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| (deparser.deparse(key, &table.columns), key.ty())).unzip();
    error.with_detail(format!(
        "Key ({})={} already exists.",
        names.join(", "),
        describe_row(&types, columns, row, context)
    ))
}
