//! SQL text, with its streaming clauses, through the parser and the binder.

use std::sync::Arc;

use freshet_plan::STACK_BYTES;
use freshet_planner::bind;
use freshet_planner::catalog::{Catalog, Name, Relation, RelationColumn, RelationKind};
use freshet_planner::statement::{StatementKind, parse};
use freshet_types::{Context, Oid, Result, Type};

use crate::input::refusal;

/// Every name is a stream of `(k int, g text, t timestamptz)`.
struct Streams(Context);

impl Catalog for Streams {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let column = |(slot, (name, ty)): (usize, (&str, Type))| RelationColumn {
            name: name.into(),
            slot,
            ty: ty.into(),
            not_null: false,
            default: None,
            is_always_identity: false,
            is_generated: false,
        };
        let columns = [("k", Type::INT4), ("g", Type::TEXT), ("t", Type::TIMESTAMPTZ)];
        Ok(Arc::new(Relation {
            id: Oid(name.name.len() as u32),
            schema: "public".into(),
            name: name.name.clone(),
            kind: RelationKind::Stream,
            append_only: name.name.len() > 1,
            columns: columns.into_iter().enumerate().map(column).collect(),
            indexes: Vec::new(),
            estimated_rows: 0,
        }))
    }

    fn context(&self) -> &Context {
        &self.0
    }
}

/// Any text is taken or refused.
pub fn sql(data: &[u8]) {
    let Some(text) = str::from_utf8(data).ok().filter(|text| !text.contains('\0')) else { return };
    let check = || {
        for statement in parse(text).map_err(refusal).unwrap_or_default() {
            if let StatementKind::Data(data) = statement.kind {
                data.text_before_emit();
                bind::statement(&data, &Streams(Context::default()), &[]).map_or_else(refusal, drop);
            }
        }
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, check).expect("a thread starts");
    });
}
