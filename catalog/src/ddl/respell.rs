//! Keeps the texts of views, derived streams and subscriptions true when what they read is renamed, moved or given more columns.
//!
//! A text stays as it was typed, but for the names that have changed. An alias keeps each old name, so nothing else in
//! the query need change: `SELECT a FROM t` becomes `SELECT b AS a FROM u t`.

use std::collections::BTreeSet;
use std::ops::Range;

use freshet_planner::bind::{self, ColumnMention, Mentions, Shown};
use freshet_planner::catalog as planner;
use freshet_types::text::quote_ident;
use freshet_types::{Oid, Result};

use super::draft::Draft;
use super::rebind::{AsCreated, parse_query};
use crate::model::{Catalog, Kind, Object, Publisher, Relation, RelationKind, Scope};

/// A range of bytes, and what takes its place.
type Edit = (Range<usize>, String);

fn text_of(object: &Object) -> Option<&str> {
    let local = object.subscription().filter(|found| matches!(found.source, Publisher::Local { .. }));
    object
        .view()
        .map(|view| view.sql.as_str())
        .or(object.derived().map(|derived| derived.sql.as_str()))
        .or(local.map(|found| found.sql.as_str()))
}

impl Draft<'_> {
    /// Makes a `change` to a relation or a schema, and then mends the texts that name it.
    pub fn respelling(&mut self, id: Oid, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.catalog.clone();
        let is_schema = matches!(before.object(id)?.kind, Kind::Schema);
        let members = before.objects().take_while(|_| is_schema).filter(|object| object.parent == id);
        let changed = members.map(|object| object.id).chain([id]);
        let users: BTreeSet<_> = changed.flat_map(|id| before.dependents(id)).map(|user| user.id).collect();
        let users: Vec<_> =
            users.into_iter().filter_map(|id| Some((id, mentions(&self.catalog, self, before.get(id)?)?))).collect();
        change(self)?;
        for (id, mentions) in users {
            let Some(old) = self.catalog.get(id).and_then(|object| text_of(object)) else { continue };
            let text = Respelling { before: &before, after: &self.catalog, mentions: &mentions }.apply(old);
            if text != old {
                self.edit_access(id, |object| {
                    match &mut object.kind {
                        Kind::Relation(Relation { kind: RelationKind::View(view), .. }) => view.sql = text,
                        Kind::Relation(Relation { kind: RelationKind::Derived(derived), .. }) => derived.sql = text,
                        Kind::Subscription(subscription) => subscription.sql = text,
                        _ => {}
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

/// `None` if it has no text, or one that no longer means anything.
fn mentions(catalog: &Catalog, binder: &dyn planner::Catalog, user: &Object) -> Option<Mentions> {
    let as_created = AsCreated { catalog, binder, user, context: binder.context() };
    bind::mentions(&parse_query(text_of(user)?)?, &as_created, user.view().is_none()).ok()
}

/// The query of a view, derived stream or subscription, with a schema before each name that `scope` would not find
/// as the query's creator did.
pub fn query_text(catalog: &Catalog, scope: &Scope, binder: &dyn planner::Catalog, user: &Object) -> Option<String> {
    let mentions = mentions(catalog, binder, user).unwrap_or_default();
    let is_hidden = |object: &Object| !catalog.is_visible(scope, object);
    Some(edited(text_of(user)?, schema_prefixes(catalog, &mentions, is_hidden)))
}

/// Puts its schema before each bare name whose object `needs_one`.
pub(super) fn schema_prefixes(
    catalog: &Catalog,
    mentions: &Mentions,
    needs_one: impl Fn(&Object) -> bool,
) -> Vec<Edit> {
    let tables = mentions.tables.iter().filter(|table| !table.is_qualified);
    let names = tables.map(|table| (table.range.start, table.relation)).chain(mentions.others.iter().copied());
    let prefix = |(start, id)| {
        let object = catalog.get(id).filter(|object| needs_one(object))?;
        Some((start..start, quote_ident(catalog.name_of(object.parent)) + "."))
    };
    names.filter_map(prefix).collect()
}

pub(super) fn edited(text: &str, mut edits: Vec<Edit>) -> String {
    // The parser makes up some tokens, and a part of a query may be bound twice.
    edits.retain(|(range, _)| range.end > 0 && text.get(range.clone()).is_some());
    edits.sort_by_key(|(range, _)| std::cmp::Reverse((range.start, range.end)));
    edits.dedup_by(|earlier, later| earlier.0 == later.0 || earlier.0.end > later.0.start);
    let mut text = text.to_owned();
    edits.into_iter().for_each(|(range, new)| text.replace_range(range, &new));
    text
}

struct Respelling<'a> {
    before: &'a Catalog,
    after: &'a Catalog,
    mentions: &'a Mentions,
}

impl Respelling<'_> {
    fn apply(&self, text: &str) -> String {
        let mut edits: Vec<_> = self.tables().into_iter().chain(self.columns()).chain(self.stars()).collect();
        for (range, new) in &mut edits {
            if text.get(range.clone()).is_some_and(|word| word.eq_ignore_ascii_case("table")) {
                *new = format!("SELECT {new} FROM");
            }
        }
        edited(text, edits)
    }

    /// The old and the new name of a column that has been renamed.
    fn renamed(&self, (relation, slot): (Oid, usize)) -> Option<(&str, &str)> {
        let [old, new] = [self.before, self.after].map(|catalog| catalog.relation(relation).ok()?.column_at(slot));
        Some((old?.name.as_str(), new?.name.as_str())).filter(|(old, new)| old != new)
    }

    /// Whether a relation's columns must keep their old names, by a list after its alias, for the query to mean the same.
    fn is_pinned(&self, relation: Oid) -> bool {
        let Mentions { implied, columns, .. } = self.mentions;
        let slots =
            self.before.relation(relation).into_iter().flat_map(|found| &found.columns).map(|column| column.slot);
        slots.filter_map(|slot| self.renamed((relation, slot))).any(|(old, new)| {
            implied.iter().any(|name| name == old || name == new)
                || columns.iter().any(|named| named.column.name == new)
        })
    }

    /// What to write for a column that was written as `name`.
    fn new_name(&self, name: &str, read: Option<(Oid, usize)>) -> Option<String> {
        let (old, new) = self.renamed(read.filter(|read| !self.is_pinned(read.0))?)?;
        (old == name).then(|| quote_ident(new))
    }

    fn tables(&self) -> Vec<Edit> {
        let mut edits = Vec::new();
        for table in &self.mentions.tables {
            let (Some(old), Some(new)) = (self.before.get(table.relation), self.after.get(table.relation)) else {
                continue;
            };
            let schema = self.after.name_of(new.parent);
            let (is_moved, is_pinned) = (self.before.name_of(old.parent) != schema, self.is_pinned(table.relation));
            let columns = old.relation().into_iter().flat_map(|relation| &relation.columns);
            let columns: Vec<_> = columns.map(|column| quote_ident(&column.name)).collect();
            let list = if is_pinned { format!("({})", columns.join(", ")) } else { String::new() };
            let mut name = quote_ident(&new.name);
            if table.is_qualified || is_moved || self.mentions.implied.contains(&new.name) {
                name = format!("{}.{name}", quote_ident(schema));
            }
            match table.alias {
                Some((end, false)) if is_pinned => edits.push((end..end, list)),
                None if is_pinned || old.name != new.name => name += &format!(" {}{list}", quote_ident(&old.name)),
                _ => {}
            }
            if is_moved || is_pinned || old.name != new.name {
                edits.push((table.range.clone(), name));
            }
        }
        edits
    }

    fn columns(&self) -> impl Iterator<Item = Edit> {
        self.mentions.columns.iter().filter_map(|ColumnMention { range, column }| {
            let old = quote_ident(&column.name);
            let new = match self.new_name(&column.name, column.read) {
                Some(new) if self.mentions.targets.contains(range) => format!("{new} AS {old}"),
                Some(new) => new,
                None => {
                    format!("{}.{old}", quote_ident(column.qualifier.as_ref().filter(|_| self.is_added(&column.name))?))
                }
            };
            Some((range.clone(), new))
        })
    }

    /// Whether a relation of the query has gained a column of this name, which a bare name would now find too.
    fn is_added(&self, name: &str) -> bool {
        self.mentions.tables.iter().any(|table| {
            let [old, new] = [self.before, self.after].map(|catalog| catalog.relation(table.relation).ok());
            old.zip(new).is_some_and(|(old, new)| new.column(name).is_some_and(|column| column.slot >= old.slots.len()))
        })
    }

    /// `*` stands for the columns that there were when the query was made.
    fn stars(&self) -> impl Iterator<Item = Edit> {
        let has_grown = |relation: Oid| {
            let [old, new] = [self.before, self.after].map(|catalog| catalog.relation(relation).ok());
            old.zip(new).is_some_and(|(old, new)| old.slots.len() < new.slots.len())
        };
        // All the columns that a table had may be hidden in those of USING.
        let is_stale = move |shown: &Shown| {
            shown.read.is_some_and(|read| has_grown(read.0) || self.renamed(read).is_some())
                || (self.mentions.implied.contains(&shown.name)
                    && self.mentions.tables.iter().any(|own| has_grown(own.relation)))
        };
        let written = |shown: &Shown| {
            let qualifier = shown.qualifier.as_ref().map_or(String::new(), |name| format!("{}.", quote_ident(name)));
            let new = self.new_name(&shown.name, shown.read).map_or(String::new(), |new| format!("{new} AS "));
            format!("{qualifier}{new}{}", quote_ident(&shown.name))
        };
        let stale = self.mentions.stars.iter().filter(move |(_, all)| all.iter().any(is_stale));
        stale.map(move |(range, all)| (range.clone(), all.iter().map(written).collect::<Vec<_>>().join(", ")))
    }
}
