//! A sequence, read as a relation of one row.

use arrow::array::RecordBatch;
use freshet_catalog::{Object, Sequence};
use freshet_planner::catalog::{Relation, RelationColumn, RelationKind};
use freshet_types::{Oid, Result, Type, Value, batch_of};

use crate::caller::Caller;

pub(super) const SEQUENCE_COLUMNS: [(&str, Type); 3] =
    [("last_value", Type::INT8), ("log_cnt", Type::INT8), ("is_called", Type::BOOL)];

pub fn sequence_relation(object: &Object, caller: &Caller) -> Relation {
    let column = |(slot, (name, ty)): (usize, (&str, Type))| RelationColumn {
        name: name.to_owned(),
        slot,
        ty: ty.into(),
        not_null: true,
        default: None,
        is_always_identity: false,
        is_generated: false,
    };
    Relation {
        id: object.id,
        schema: caller.catalog.name_of(object.parent).to_owned(),
        name: object.name.clone(),
        kind: RelationKind::System,
        append_only: false,
        columns: SEQUENCE_COLUMNS.into_iter().enumerate().map(column).collect(),
        indexes: Vec::new(),
        estimated_rows: 1,
    }
}

pub(super) fn scan(id: Oid, sequence: &Sequence, slots: &[usize], caller: &Caller) -> Result<RecordBatch> {
    let (last, is_called) = caller.database.sequences.position(&caller.backend.restarts, id, sequence);
    let row = [Value::Int(last), Value::Int(0), is_called.into()];
    batch_of(slots.iter().map(|&slot| row[slot].to_array(SEQUENCE_COLUMNS[slot].1, 1)).collect::<Result<_>>()?, 1)
}
