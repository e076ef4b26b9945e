//! Indexes, and the PRIMARY KEY and UNIQUE constraints that are indexes of the same name.

use freshet_plan::Expr;
use freshet_planner::command::CreateIndex;
use freshet_planner::sql::Expression;
use freshet_types::{Base, Oid, Result, Type, bail};

use super::draft::{Draft, not_a};
use crate::model::{Index, Kind, Object, ObjectKind, Relation, StoredExpr};

pub const INDEX_METHODS: [&str; 6] = ["btree", "hash", "gist", "gin", "spgist", "brin"];

const MAX_INDEX_COLUMNS: usize = 32;

impl Draft<'_> {
    pub fn create_index(&mut self, create: &CreateIndex) -> Result<String> {
        let object = self.find_owned(ObjectKind::Table, &create.relation)?;
        let Some(relation) = object.relation().filter(|relation| relation.is_stored()) else {
            return Err(not_a(&object, ObjectKind::Table));
        };
        if let Some(Err(error)) = create.name.as_ref().map(|name| self.check_free(object.namespace(), name)) {
            return self.skip(create.if_not_exists, error).map(|()| "CREATE INDEX".to_owned());
        }
        let method = create.method.as_deref().unwrap_or("btree");
        if !INDEX_METHODS.contains(&method) {
            bail!(UNDEFINED_OBJECT, "access method \"{method}\" does not exist");
        }
        if create.is_unique && method != "btree" {
            bail!(FEATURE_NOT_SUPPORTED, "access method \"{method}\" does not support unique indexes");
        }
        let mut index = Index {
            is_unique: create.is_unique,
            descending: create.columns.iter().map(|column| column.descending).collect(),
            moves_nulls: create.columns.iter().map(|column| column.nulls_first != column.descending).collect(),
            classes: create.columns.iter().map(|column| column.class.clone()).collect(),
            method: create.method.clone(),
            ..plain_index(object.id, Vec::new())
        };
        self.bind_keys(&mut index, create.columns.iter().map(|column| &column.key), create.predicate.as_ref())?;
        if !matches!(method, "btree" | "hash") {
            self.notice(format!("an index of method {method} is recorded, but speeds nothing up"));
            index.is_only_recorded = true;
        } else if !relation.is_base() && !index.keys.is_empty() {
            self.notice(
                "a partial or expression index of a derived stream is recorded, but speeds nothing up".to_owned(),
            );
            index.is_only_recorded = true;
        }
        if create.is_unique && !relation.is_base() {
            self.notice(
                "a unique index of a derived stream does not keep its rows unique: only its query can".to_owned(),
            );
        }
        self.add_index(create.name.as_deref(), index).map(|()| "CREATE INDEX".to_owned())
    }

    /// Gives an index its slots, and if it needs them its expressions.
    pub fn bind_keys<'e>(
        &self,
        index: &mut Index,
        keys: impl Iterator<Item = &'e Expression>,
        predicate: Option<&Expression>,
    ) -> Result<()> {
        let bind = |written, to| self.bind_over(index.relation, written, to, "index expressions");
        let keys = keys.map(|key| bind(key, None)).collect::<Result<Vec<_>>>()?;
        let predicate = predicate
            .map(|written| self.bind_over(index.relation, written, Some(Type::BOOL.into()), "index predicates"))
            .transpose()?;
        if !keys.iter().chain(&predicate).all(|stored| self.is_immutable(stored)) {
            bail!(INVALID_OBJECT_DEFINITION, "functions in index expression must be marked IMMUTABLE");
        }
        index.slots = keys.iter().chain(&predicate).flat_map(StoredExpr::slots).collect();
        (index.keys, index.predicate) = (keys, predicate);
        if index.predicate.is_none() && index.keys.iter().all(|key| key.expr.as_column().is_some()) {
            index.keys.clear();
        } else {
            index.slots.sort_unstable();
            index.slots.dedup();
        }
        Ok(())
    }

    pub fn add_key(&mut self, id: Oid, name: Option<&str>, columns: &[String], is_primary: bool) -> Result<()> {
        let mut slots = Vec::new();
        for name in columns {
            let Some(column) = self.catalog.relation(id)?.column(name) else {
                bail!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist");
            };
            if slots.contains(&column.slot) {
                let kind = if is_primary { "primary key" } else { "unique" };
                bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint");
            }
            slots.push(column.slot);
        }
        self.add_index(
            name,
            Index { is_unique: true, is_primary, constraint: Some(self.new_oid()?), ..plain_index(id, slots) },
        )
    }

    pub fn add_index(&mut self, name: Option<&str>, index: Index) -> Result<()> {
        let table = self.catalog.object(index.relation)?.clone();
        let relation = table.relation().ok_or_else(|| not_a(&table, ObjectKind::Table))?;
        check_indexable(relation, &index)?;
        if index.is_primary {
            if self.catalog.indexes(table.id).any(|(_, other)| other.is_primary) {
                bail!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{}\" are not allowed", table.name);
            }
            index.slots.iter().try_for_each(|slot| self.require_not_null(table.id, *slot))?;
        }
        // Tools that index a materialized view count on the usual name being free.
        let is_hidden = index.is_implicit && table.derived().is_some_and(|derived| derived.is_materialized_view);
        let label = match index.constraint {
            Some(_) => "key",
            None if is_hidden => "lookup",
            None => "idx",
        };
        let name = match name {
            Some(name) => name.to_owned(),
            None if index.is_primary => self.choose_name(&table, &[], "pkey"),
            None => self.choose_name(&table, &key_names(relation, &index), label),
        };
        self.check_free(table.namespace(), &name)?;
        if index.constraint.is_some() {
            self.check_constraint_name(table.id, &name)?;
        }
        self.lock_exclusive(table.id);
        let id = self.create(Object::new(self.new_oid()?, name, table.parent, table.owner, Kind::Index(index)))?;
        self.unbuilt.insert(id);
        Ok(())
    }

    /// The foreign key of this name, or the index that serves the constraint.
    pub fn constraint_object(&self, relation: Oid, name: &str) -> Option<Oid> {
        let key =
            self.catalog.indexes(relation).find(|(object, index)| index.constraint.is_some() && object.name == name);
        key.map(|(object, _)| object.id).or(self.foreign_key(relation, name).map(|object| object.id))
    }

    pub fn indexes_on(&self, relation: Oid, slot: usize) -> Vec<Oid> {
        let indexes = self.catalog.indexes(relation).filter(|(_, index)| index.slots.contains(&slot));
        indexes.map(|(object, _)| object.id).collect()
    }
}

pub fn plain_index(relation: Oid, slots: Vec<usize>) -> Index {
    Index {
        relation,
        descending: vec![false; slots.len()],
        slots,
        keys: Vec::new(),
        predicate: None,
        moves_nulls: Vec::new(),
        classes: Vec::new(),
        method: None,
        is_only_recorded: false,
        is_unique: false,
        is_primary: false,
        constraint: None,
        is_implicit: false,
    }
}

/// What each key is called in the index's name and attributes.
pub fn key_names<'a>(relation: &'a Relation, index: &Index) -> Vec<&'a str> {
    let name = |key: Expr| match key {
        Expr::Column(column) => relation.column_at(column.id.0 as usize).map_or("", |column| &column.name),
        Expr::Call { function, .. } if function.name.starts_with(char::is_alphabetic) => function.name,
        _ => "expr",
    };
    index.key_exprs(relation).into_iter().map(name).collect()
}

pub fn check_indexable(relation: &Relation, index: &Index) -> Result<()> {
    let keys = index.key_exprs(relation);
    if keys.len() > MAX_INDEX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "cannot use more than {MAX_INDEX_COLUMNS} columns in an index");
    }
    if keys.iter().any(|key| matches!(key.ty().base, Base::Json | Base::JsonPath | Base::Void)) {
        bail!(UNDEFINED_OBJECT, "data type json has no default operator class for access method \"btree\"");
    }
    Ok(())
}
