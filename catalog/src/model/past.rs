//! Who may read a table's past. A table's old values are often ones that were erased on purpose, so SELECT shows only
//! the changes made since its holder got it. A grant names a counter that holds the time of its commit.

use std::sync::Arc;

use freshet_storage::{Registers, Version};
use freshet_types::{Micros, Offset, Oid, Result, error};

use super::{Catalog, Object, PUBLIC, Privilege, RelationKind};

fn time_of(mark: Option<Oid>, marks: &Registers) -> Micros {
    // A mark that is missing has yet to commit.
    mark.map_or(Micros::MIN, |mark| marks.get(&mark).copied().unwrap_or(Micros::MAX))
}

impl Catalog {
    /// Since when `role` has had the privileges of `other`.
    fn member_since(&self, role: Oid, other: Oid, marks: &Registers) -> Option<Micros> {
        if role == other || other == PUBLIC {
            return Some(Micros::MIN);
        }
        let memberships = self.get(role)?.role().filter(|role| role.inherits)?.member_of.iter();
        let through = |membership: &super::Membership| {
            Some(self.member_since(membership.role, other, marks)?.max(time_of(membership.since, marks)))
        };
        memberships.filter(|membership| self.roles_of(membership.role, true).contains(&other)).filter_map(through).min()
    }

    /// Since when `role` has been able to read `table` by naming `named`, which is that table or a view over it.
    fn reads_since(&self, role: Oid, named: &Object, table: Oid, marks: &Registers) -> Option<Micros> {
        let below = match named.view() {
            _ if named.id == table => Micros::MIN,
            Some(view) => {
                let below =
                    self.named_relations(named).filter_map(|next| self.reads_since(named.owner, next, table, marks));
                below.max()?.max(time_of(view.replaced, marks))
            }
            None => return None,
        };
        if self.acts_as(role, named.owner) {
            return Some(below);
        }
        let grants = named.effective_grants();
        let held = grants.iter().filter(|grant| grant.privilege == Privilege::Select);
        let since = held
            .filter_map(|grant| Some(self.member_since(role, grant.grantee, marks)?.max(time_of(grant.since, marks))));
        Some(below.max(since.min().unwrap_or(Micros::MAX)))
    }

    /// Since when `role`, naming these relations, has been able to read `relation`. `None` if all its past is open.
    pub fn entitled_since(
        &self,
        role: Oid,
        named: impl Iterator<Item = Oid>,
        relation: Oid,
        marks: &Registers,
    ) -> Option<Micros> {
        let is_table = |object: &&Arc<Object>| object.relation().is_some_and(|own| own.kind == RelationKind::Table);
        self.get(relation).filter(is_table).filter(|table| !self.acts_as(role, table.owner))?;
        let since = named.filter_map(|id| self.reads_since(role, self.get(id)?, relation, marks)).max();
        since.filter(|since| *since > Micros::MIN)
    }

    /// The first change of `version` that `role`, naming these relations, may read.
    pub fn earliest_readable(
        &self,
        role: Oid,
        named: impl Iterator<Item = Oid>,
        version: &Version,
        marks: &Registers,
    ) -> Result<Offset> {
        let Some(since) = self.entitled_since(role, named, version.layout.relation, marks) else { return Ok(0) };
        // The rows that the grant's own commit added are shown, and those that it removed are not.
        Ok(version.time_end(since - 1)?.max(version.dead_history_end(since)?.unwrap_or(0)))
    }

    /// Checks that `role`, naming these relations, may read the changes of `version` from `offset` on.
    pub fn check_past(
        &self,
        role: Oid,
        named: impl Iterator<Item = Oid>,
        version: &Version,
        offset: Offset,
        marks: &Registers,
    ) -> Result<()> {
        let earliest = self.earliest_readable(role, named, version, marks)?;
        if offset >= earliest {
            return Ok(());
        }
        Err(error!(
            INSUFFICIENT_PRIVILEGE,
            "permission denied for the past of table {}",
            self.name_of(version.layout.relation)
        )
        .with_detail(format!("Changes before offset {earliest} were made before this role got SELECT."))
        .with_hint("Start from that offset, from the current rows, or as the table's owner."))
    }
}
