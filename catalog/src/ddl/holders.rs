//! Defaults, checks, generated columns and indexes hold bound expressions, and so need the functions, types and sequences in those.

use std::sync::Arc;

use freshet_plan::Rel;
use freshet_types::Result;

use super::draft::Draft;
use super::drop::Removal;
use super::sequence::names;
use crate::model::{Check, Kind, Object, StoredExpr};

fn needs(stored: &StoredExpr, object: &Object) -> bool {
    match object.kind {
        Kind::Sequence(_) => names(&stored.expr, object.id),
        Kind::Enum(_) => stored.expr.any(|part| part.ty().enum_id() == Some(object.id.into())),
        _ => stored.inlined.contains(&object.id),
    }
}

/// The expressions that an object holds, other than in a query.
fn stored_exprs(object: &Object) -> Vec<&StoredExpr> {
    match &object.kind {
        Kind::Relation(relation) => {
            let of_columns = relation.columns.iter().flat_map(|column| column.default.iter().chain(&column.generated));
            of_columns.chain(relation.checks.iter().map(|check| &check.condition)).collect()
        }
        Kind::Index(index) => index.keys.iter().chain(&index.predicate).collect(),
        Kind::Domain(domain) => {
            domain.default.iter().chain(domain.checks.iter().map(|check| &check.condition)).collect()
        }
        _ => Vec::new(),
    }
}

fn holds(object: &Object, held: &Object) -> bool {
    stored_exprs(object).into_iter().any(|stored| needs(stored, held))
}

fn can_be_held(object: &Object) -> bool {
    matches!(object.kind, Kind::Sequence(_) | Kind::Enum(_) | Kind::Domain(_) | Kind::Function(_))
}

impl Draft<'_> {
    /// The tables, indexes and domains with an expression that needs `held`.
    pub(super) fn holders_of<'a>(&'a self, held: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
        self.catalog.objects().filter(|object| holds(object, held))
    }

    /// Adds the indexes, generated columns and views that cannot stay without `held`.
    pub(super) fn explore_holders(&self, held: &Object, removal: &mut Removal) {
        let names_it = |rel: &Rel| rel.exprs().into_iter().any(|expr| names(expr, held.id));
        for object in can_be_held(held).then(|| self.catalog.objects()).into_iter().flatten() {
            let is_needed = match &object.kind {
                Kind::Index(_) => holds(object, held),
                _ => held.sequence().is_some() && object.view().is_some_and(|view| view.query.rel.any(names_it)),
            };
            if is_needed && object.index().is_none_or(|index| !removal.has(index.relation)) {
                removal.add_dependent(object.id, self.describe(object), self.describe(held));
            }
            for column in object.relation().iter().flat_map(|relation| &relation.columns) {
                if !removal.has(object.id) && column.generated.as_ref().is_some_and(|stored| needs(stored, held)) {
                    self.explore_column(object.id, column, Some(self.describe(held)), removal);
                }
            }
        }
    }

    /// Takes the defaults and checks that need `held` out of the tables and domains that stay.
    pub(super) fn drop_held(&mut self, held: &Object, removal: &mut Removal) -> Result<()> {
        let holders = can_be_held(held).then(|| self.holders_of(held)).into_iter().flatten();
        for holder in Vec::from_iter(holders.filter(|holder| !removal.has(holder.id)).cloned()) {
            let (whole, needed) = (self.describe(&holder), self.describe(held));
            let mut note = |part: String| removal.cascades.push((format!("{part} {whole}"), needed.clone()));
            let has_default = |default: &Option<StoredExpr>| default.as_ref().is_some_and(|stored| needs(stored, held));
            for column in holder.relation().iter().flat_map(|own| &own.columns).filter(|own| has_default(&own.default))
            {
                note(format!("default value for column {} of", column.name));
                self.clear_default(holder.id, column.slot)?;
            }
            self.edit(holder.id, |object| {
                let checks: &mut Vec<Check> = match &mut object.kind {
                    Kind::Relation(relation) => &mut relation.checks,
                    Kind::Domain(domain) => {
                        domain
                            .default
                            .take_if(|stored| needs(stored, held))
                            .inspect(|_| note("default value of".to_owned()));
                        &mut domain.checks
                    }
                    _ => return Ok(()),
                };
                let gone = checks.extract_if(.., |check| needs(&check.condition, held));
                gone.for_each(|check| note(format!("constraint {} on", check.name)));
                Ok(())
            })?;
        }
        Ok(())
    }
}
