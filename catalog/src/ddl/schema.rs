//! CREATE DATABASE, CREATE SCHEMA, the settings that sessions start with, and COMMENT ON.

use freshet_planner::command::{CommentTarget, RoleName};
use freshet_types::{Oid, Result, bail, error};

use super::draft::{Draft, is_a, not_a};
use super::table::column_mut;
use crate::model::{Kind, Namespace, Object, ObjectKind, Privilege, SYSTEM_SCHEMAS, Setting};

impl Draft<'_> {
    pub fn create_database(&mut self, name: &str, owner: Option<&RoleName>) -> Result<String> {
        self.check_can_create_database()?;
        let owner = self.new_owner(owner)?;
        let database = self.create(Object::new(self.new_oid()?, name, Oid(0), owner, Kind::Database))?;
        self.create(Object::public_schema(self.new_oid()?, database, owner))?;
        self.plan.outside_transaction = Some("CREATE DATABASE");
        Ok("CREATE DATABASE".to_owned())
    }

    pub fn check_can_create_database(&self) -> Result<()> {
        if !self.has_attribute(|role| role.can_create_database) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create database");
        }
        Ok(())
    }

    pub fn create_schema(
        &mut self,
        name: Option<&str>,
        owner: Option<&RoleName>,
        if_not_exists: bool,
    ) -> Result<String> {
        let database = self.env.scope.database;
        self.catalog.check_privilege(self.role(), database, Privilege::Create)?;
        let owner = self.new_owner(owner)?;
        let name = name.unwrap_or(self.catalog.name_of(owner)).to_owned();
        match check_schema_name(&name).and_then(|()| self.check_free(Namespace::Schemas(database), &name)) {
            Ok(()) => self.create(Object::new(self.new_oid()?, name, database, owner, Kind::Schema)).map(drop)?,
            Err(error) => self.skip(if_not_exists && !name.starts_with("pg_"), error)?,
        }
        Ok("CREATE SCHEMA".to_owned())
    }

    /// With no `name` it is RESET ALL, and with no `value` RESET.
    pub fn alter_settings(
        &mut self,
        role: Option<&RoleName>,
        database: Option<&str>,
        name: Option<&str>,
        value: Option<&str>,
    ) -> Result<String> {
        let database =
            database.map(|name| self.catalog.database(name).map(|found| found.id)).transpose()?.unwrap_or(Oid(0));
        let (id, database) =
            role.map_or(Ok((database, Oid(0))), |role| self.find_role(role).map(|role| (role, database)))?;
        if id != self.role() {
            self.check_control(self.catalog.object(id)?)?;
        }
        name.zip(value).map_or(Ok(()), |(name, value)| (self.env.check_setting)(name, value))?;
        self.edit_access(id, |object| {
            object.settings.retain(|own| own.database != database || name.is_some_and(|name| name != own.name));
            object.settings.extend(name.zip(value).map(|(name, value)| Setting {
                database,
                name: name.into(),
                value: value.into(),
            }));
            Ok(())
        })?;
        Ok(if role.is_some() { "ALTER ROLE" } else { "ALTER DATABASE" }.to_owned())
    }

    pub fn comment(&mut self, target: &CommentTarget, text: Option<&str>) -> Result<String> {
        let text = text.filter(|text| !text.is_empty()).map(str::to_owned);
        match target {
            CommentTarget::Object(kind, name) => {
                let object = self.find_named(*kind, name)?;
                if !is_a(&object, *kind) {
                    return Err(not_a(&object, *kind));
                }
                self.check_control(&object)?;
                self.set_comment(object.id, text)?;
            }
            CommentTarget::Column(relation, name) => {
                let object = self.find_owned(ObjectKind::Table, relation)?;
                let slot = self.column(object.id, name)?.slot;
                self.edit_relation(object.id, |relation| {
                    column_mut(relation, slot).map(|column| column.comment = text)
                })?;
            }
            CommentTarget::Constraint(relation, name) => {
                let object = self.find_owned(ObjectKind::Table, relation)?;
                match self.constraint_object(object.id, name) {
                    Some(index) => self.set_comment(index, text)?,
                    None => self.edit_relation(object.id, |relation| {
                        let check = relation.checks.iter_mut().find(|check| check.name == *name);
                        check.map(|check| check.comment = text).ok_or_else(|| {
                            error!(
                                UNDEFINED_OBJECT,
                                "constraint \"{name}\" for table \"{}\" does not exist", object.name
                            )
                        })
                    })?,
                }
            }
        }
        Ok("COMMENT".to_owned())
    }

    fn set_comment(&mut self, id: Oid, text: Option<String>) -> Result<()> {
        self.edit(id, |object| {
            object.comment = text;
            Ok(())
        })
    }
}

pub fn check_schema_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") {
        let error = error!(RESERVED_NAME, "unacceptable schema name \"{name}\"");
        return Err(error.with_detail("The prefix \"pg_\" is reserved for system schemas."));
    }
    if SYSTEM_SCHEMAS.contains(&name) {
        bail!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists");
    }
    Ok(())
}
