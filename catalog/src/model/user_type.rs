//! Enums and domains.

use freshet_planner::catalog::{self as planner, Name, ResolvedType, no_type};
use freshet_types::enums::{EnumId, Labels};
use freshet_types::{Base, ColumnType, Oid, Result, Type};
use serde::{Deserialize, Serialize};

use super::{Catalog, Check, Column, Kind, Namespace, Object, Privilege, Scope, StoredExpr, slot_expr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enumeration {
    /// Each label with the code that is stored for it, in order.
    pub members: Vec<(i64, String)>,
    /// Raised by each change, of the type's name too.
    pub version: u64,
}

/// In its checks, `VALUE` is in slot 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub ty: ColumnType,
    /// The domain that it is over, if it is over one.
    pub base: Option<Oid>,
    pub not_null: bool,
    pub default: Option<StoredExpr>,
    pub checks: Vec<Check>,
}

impl Object {
    /// If it is an enum, lets its values be read and printed.
    pub fn publish_labels(&self, is_rolled_back: bool) {
        if let Kind::Enum(Enumeration { members, version }) = &self.kind {
            let labels = Labels { name: self.name.clone(), version: *version, members: members.clone() };
            EnumId::from(self.id).publish(labels, is_rolled_back);
        }
    }
}

impl Column {
    /// Its enum or domain, if it has one.
    pub fn user_type(&self) -> Option<Oid> {
        self.domain.or(self.ty.ty.enum_id().map(Oid::from))
    }
}

impl Catalog {
    /// Fails with 42704.
    pub fn type_object(&self, scope: &Scope, name: &Name) -> Result<&std::sync::Arc<Object>> {
        self.lookup_in(scope, name, Namespace::Types)?.ok_or_else(|| no_type(name))
    }

    pub fn user_type(&self, scope: &Scope, name: &Name) -> Result<ResolvedType> {
        let object = self.type_object(scope, name)?;
        self.check_privilege(scope.role, object.id, Privilege::Usage)?;
        let ty = object.domain().map_or(Type::of(Base::Enum(object.id.into())).into(), |domain| domain.ty);
        Ok(ResolvedType { ty, id: Some(object.id), domain: object.domain().map(|_| self.constraints_of(object.id)) })
    }

    /// The domain, the one that it is over, and so on.
    pub fn domains(&self, id: Option<Oid>) -> impl Iterator<Item = (Oid, &Domain)> {
        let find = |id: Option<Oid>| id.zip(self.get(id?)?.domain());
        std::iter::successors(find(id), move |(_, domain)| find(domain.base))
    }

    pub fn constraints_of(&self, domain: Oid) -> planner::Domain {
        let mut conditions = Vec::new();
        for (_, own) in self.domains(Some(domain)) {
            let not_null = own.not_null.then(|| (String::new(), !slot_expr(0, own.ty.ty).null_test()));
            let checks = own.checks.iter().map(|check| (check.name.clone(), check.condition.expr.clone()));
            conditions.splice(..0, not_null.into_iter().chain(checks));
        }
        planner::Domain { name: self.name_of(domain).to_owned(), conditions }
    }

    /// Its own, or else its domain's.
    pub fn default_of<'a>(&'a self, column: &'a Column) -> Option<&'a StoredExpr> {
        let inherited = || self.domains(column.domain).next()?.1.default.as_ref();
        column.default.as_ref().or_else(inherited).filter(|_| column.generated.is_none())
    }

    /// As SQL spells it, with a schema if it needs one.
    pub fn type_name(&self, scope: &Scope, ty: ColumnType, domain: Option<Oid>) -> String {
        match domain.or(ty.ty.enum_id().map(Oid::from)).and_then(|id| self.get(id)) {
            Some(object) if domain.is_none() && ty.ty.is_array => self.display_name(scope, object) + "[]",
            Some(object) => self.display_name(scope, object),
            None => ty.to_string(),
        }
    }
}
