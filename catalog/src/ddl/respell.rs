//! Keeps the texts of views, derived streams and subscriptions true when what they read is renamed or moved, or gains or loses columns.
//!
//! A text stays as it was typed, but for the names that have changed. An alias keeps each old name, so nothing else in
//! the query need change: `SELECT a FROM t` becomes `SELECT b AS a FROM u t`.

use std::collections::BTreeSet;
use std::ops::Range;

use freshet_planner::bind::{self, ColumnMention, Mentions, Shown, TableMention};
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
pub(super) fn mentions(catalog: &Catalog, binder: &dyn planner::Catalog, user: &Object) -> Option<Mentions> {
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
        let stars = self.stars().filter_map(|(range, columns)| match text.get(range.clone())? {
            word if word.eq_ignore_ascii_case("table") => Some((range, format!("SELECT {columns} FROM"))),
            star => star.ends_with('*').then_some((range, columns)),
        });
        edited(text, self.tables(text).into_iter().chain(self.columns()).chain(stars).collect())
    }

    /// The old and the new name of a column that has been renamed.
    fn renamed(&self, (relation, slot): (Oid, usize)) -> Option<(&str, &str)> {
        let [old, new] = [self.before, self.after].map(|catalog| catalog.relation(relation).ok()?.column_at(slot));
        Some((old?.name.as_str(), new?.name.as_str())).filter(|(old, new)| old != new)
    }

    /// Whether a relation's columns must keep their old names, by a list after its alias, for the query to mean the same.
    fn is_pinned(&self, relation: Oid) -> bool {
        let Mentions { tables, implied, natural, columns, .. } = self.mentions;
        let listed = tables.iter().filter(|table| table.relation == relation).map(|table| table.listed.len()).max();
        let own = self.before.relation(relation).into_iter().flat_map(|found| &found.columns).enumerate();
        own.filter_map(|(at, column)| Some((at, self.renamed((relation, column.slot))?))).any(|(at, (old, new))| {
            Some(at) < listed
                || implied.iter().any(|name| name == old || name == new)
                || natural.iter().any(|name| name == new)
                || columns.iter().any(|named| named.column.name == new)
        })
    }

    /// What to write for a column that was written as `name`.
    fn new_name(&self, name: &str, read: Option<(Oid, usize)>) -> Option<String> {
        let (old, new) = self.renamed(read.filter(|read| !self.is_pinned(read.0))?)?;
        (old == name).then(|| quote_ident(new))
    }

    /// The names that a table's alias must now give to its columns, unless it can stay as it is.
    fn column_list(&self, text: &str, place: usize, table: &TableMention) -> Option<String> {
        let [old, new] = [self.before, self.after].map(|catalog| Some(&catalog.relation(table.relation).ok()?.columns));
        let (old, new, natural) = (old?, new?, &self.mentions.natural);
        let has_shifted = old.iter().take(table.listed.len()).any(|was| new.iter().all(|now| now.slot != was.slot));
        let is_named_twice = self.mentions.tables.iter().filter(|other| other.relation == table.relation).count() > 1;
        let would_clash = new.get(old.len()).is_some_and(|added| {
            let is_listed = table.listed.iter().any(|range| {
                text.get(range.clone()).is_some_and(|own| own.trim_matches('"').eq_ignore_ascii_case(&added.name))
            });
            is_listed || natural.contains(&added.name) || (is_named_twice && !natural.is_empty())
        });
        if !(has_shifted || would_clash || self.is_pinned(table.relation)) {
            return None;
        }
        let names = new.iter().map(|column| match old.iter().position(|was| was.slot == column.slot) {
            Some(at) => match table.listed.get(at) {
                Some(range) => text.get(range.clone()).map(str::to_owned),
                None => Some(quote_ident(&old[at].name)),
            },
            // A new column gets a name that nothing else has, as on the other side of a NATURAL JOIN.
            None => {
                let mut names = (place..).step_by(self.mentions.tables.len()).map(|n| format!("unused_{n}"));
                names.find(|name| !natural.contains(name) && !text.contains(name))
            }
        });
        Some(names.collect::<Option<Vec<_>>>()?.join(", "))
    }

    fn tables(&self, text: &str) -> Vec<Edit> {
        let mut edits = Vec::new();
        for (place, table) in self.mentions.tables.iter().enumerate() {
            let (Some(old), Some(new)) = (self.before.get(table.relation), self.after.get(table.relation)) else {
                continue;
            };
            let schema = self.after.name_of(new.parent);
            let (is_moved, list) = (self.before.name_of(old.parent) != schema, self.column_list(text, place, table));
            let mut name = quote_ident(&new.name);
            if table.is_qualified || is_moved || self.mentions.implied.contains(&new.name) {
                name = format!("{}.{name}", quote_ident(schema));
            }
            let is_changed = list.is_some() || old.name != new.name;
            match (table.alias_end, table.listed.first().zip(table.listed.last()), list) {
                (_, Some((first, last)), Some(list)) => edits.push((first.start..last.end, list)),
                (Some(end), None, Some(list)) => edits.push((end..end, format!("({list})"))),
                (None, _, Some(list)) => name += &format!(" {}({list})", quote_ident(&old.name)),
                (None, _, None) if is_changed => name += &format!(" {}", quote_ident(&old.name)),
                _ => {}
            }
            if is_moved || is_changed {
                edits.push((table.range.clone(), name));
            }
        }
        edits
    }

    fn columns(&self) -> impl Iterator<Item = Edit> {
        self.mentions.columns.iter().filter_map(|ColumnMention { range, column }| {
            let old = quote_ident(&column.name);
            let qualified = |new: String| match column.qualifier.as_ref().filter(|_| self.is_shared(column.read)) {
                Some(qualifier) => format!("{}.{new}", quote_ident(qualifier)),
                None => new,
            };
            let new = match self.new_name(&column.name, column.read).map(qualified) {
                Some(new) if self.mentions.targets.contains(range) => format!("{new} AS {old}"),
                Some(new) => new,
                None => {
                    format!("{}.{old}", quote_ident(column.qualifier.as_ref().filter(|_| self.is_added(&column.name))?))
                }
            };
            Some((range.clone(), new))
        })
    }

    /// Whether several relations of the query have a column of the name that this one has been given.
    fn is_shared(&self, read: Option<(Oid, usize)>) -> bool {
        let Some((_, name)) = read.and_then(|read| self.renamed(read)) else { return false };
        let relations = self.mentions.tables.iter().filter_map(|table| self.after.relation(table.relation).ok());
        relations.filter(|relation| relation.column(name).is_some()).count() > 1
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
