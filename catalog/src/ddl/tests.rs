//! Scripts of DDL against a catalog alone, with no data and no server.

use std::cell::Cell;
use std::sync::Arc;

use freshet_planner::catalog::{self as planner, Name};
use freshet_planner::command::Command;
use freshet_planner::statement::StatementKind;
use freshet_types::Context;

use super::*;
use crate::model::{FIRST_USER_OID, Object, POSTGRES_DATABASE, POSTGRES_ROLE, PUBLIC_SCHEMA, Privilege};

struct Database {
    catalog: Catalog,
    scope: Scope,
    context: Context,
    next_oid: Cell<u32>,
}

impl planner::Catalog for Database {
    fn relation(&self, name: &Name) -> Result<Arc<planner::Relation>> {
        self.catalog.planner_relation(self.catalog.resolve(&self.scope, name)?, &|_| 0).map(Arc::new)
    }

    fn context(&self) -> &Context {
        &self.context
    }
}

impl Database {
    fn with(script: &str) -> Self {
        let scope = Scope {
            database: POSTGRES_DATABASE,
            role: POSTGRES_ROLE,
            search_path: ["public".to_owned()].into(),
            session: 1,
        };
        let catalog = Catalog::default().apply(&Catalog::bootstrap());
        let mut database = Self { catalog, scope, context: Context::default(), next_oid: Cell::new(FIRST_USER_OID.0) };
        database.run(script).unwrap();
        database
    }

    /// Gives the last statement's plan. Edits pass through JSON, as they do when they are stored.
    fn run(&mut self, script: &str) -> Result<Plan> {
        let mut last = Plan::default();
        for statement in freshet_planner::statement::parse(script)? {
            let StatementKind::Command(Command::Ddl(ddl)) = statement.kind else { panic!("not DDL") };
            let new_oid = || Ok(Oid(self.next_oid.replace(self.next_oid.get() + 1)));
            let (catalog, scope) = (&self.catalog, &self.scope);
            last = plan(
                &ddl,
                &Env {
                    catalog,
                    scope,
                    session_role: scope.role,
                    binder: self,
                    new_oid: &new_oid,
                    check_connection: &|_| Ok(()),
                    check_setting: &|_, _| Ok(()),
                    checks_function_bodies: true,
                    has_forgotten: &|_| false,
                },
            )?;
            let stored: Vec<Edit> = serde_json::from_str(&serde_json::to_string(&last.edits).unwrap()).unwrap();
            self.catalog = self.catalog.apply(&stored);
        }
        Ok(last)
    }

    fn refuses(&mut self, cases: &[(&str, &str)]) {
        for (statement, state) in cases {
            let error = self.run(statement).expect_err(statement);
            assert_eq!(error.state.as_str(), *state, "{statement}: {error}");
        }
    }

    fn names(&self) -> Vec<&str> {
        self.catalog.members(Namespace::Relations(PUBLIC_SCHEMA)).map(|object| object.name.as_str()).collect()
    }

    fn get(&self, name: &str) -> &Object {
        self.catalog.find(Namespace::Relations(PUBLIC_SCHEMA), name).unwrap()
    }
}

#[test]
fn constraints_get_their_usual_names_and_text() {
    let mut db =
        Database::with("create table t (a int primary key unique, b text default 'x' unique, c int check (c > 0))");
    assert_eq!(db.names(), ["t", "t_b_key", "t_pkey"]);
    db.run("alter table t rename c to d; alter table t alter d type bigint, drop b").unwrap();
    let check = &db.get("t").relation().unwrap().checks[0];
    assert_eq!((check.name.as_str(), check.condition.text.as_str()), ("t_c_check", "(d > 0)"));
    assert_eq!(db.names(), ["t", "t_pkey"]);
    db.refuses(&[
        ("create table t ()", "42P07"),
        ("create table u (a int, a int)", "42701"),
        ("create table u (a int check (a))", "42804"),
        ("alter table t add primary key (d)", "42P16"),
        ("alter table t alter a type date", "42804"),
        ("drop index t_pkey", "2BP01"),
        ("drop view t", "42809"),
        ("create stream s (a int) with (durability = 'maybe')", "22023"),
    ]);
}

#[test]
fn what_is_depended_on_stays_unless_the_drop_cascades() {
    let mut db = Database::with(
        "create stream s (k int, v int, unused int); create view v as select k, v from s;
         create stream d as select k, sum(v) from v group by k; create subscription n as select * from d emit changes",
    );
    assert_eq!(db.names(), ["d", "d_k_idx", "s", "v"]);
    db.refuses(&[
        ("drop stream s", "2BP01"),
        ("drop stream d", "2BP01"),
        ("alter stream s drop v", "2BP01"),
        ("alter stream s alter k type bigint", "0A000"),
        ("create subscription back into s as select k from d emit changes", "42P17"),
        ("create subscription n as select * from s emit changes", "42710"),
        ("truncate d", "42809"),
    ]);
    db.run("alter stream s drop unused; drop schema public cascade").unwrap();
    assert_eq!(db.catalog.objects().count(), 2);
}

#[test]
fn replacing_a_view_reaches_the_views_above_it() {
    let mut db = Database::with(
        "create table a (x int); create table b (x int); create view v as select x from a;
         create view w as select * from v; create view top as select v.x from v, w;
         create or replace view v as select x, 1 as y from b",
    );
    assert!(db.get("top").view().unwrap().query.rel.scans().iter().all(|scan| scan.relation == db.get("b").id));
    db.refuses(&[("create or replace view v as select x, 1 as y from top", "42P17")]);
}

#[test]
fn privileges_pass_through_roles_and_grant_options() {
    let mut db = Database::with(
        "create table t (a int); create role team; create user ann in role team; create user bob;
         grant select on t to team with grant option",
    );
    let [ann, bob] = ["ann", "bob"].map(|name| db.catalog.role(name).unwrap().id);
    db.scope.role = ann;
    db.run("grant select on t to bob").unwrap();
    db.refuses(&[("drop table t", "42501"), ("create table u ()", "42501"), ("alter user ann superuser", "42501")]);
    assert!(db.catalog.has_privilege(bob, db.get("t"), Privilege::Select));
    db.scope.role = POSTGRES_ROLE;
    db.refuses(&[
        ("revoke select on t from team", "2BP01"),
        ("drop user bob", "2BP01"),
        ("grant ann to team", "0LP01"),
    ]);
    db.run("revoke select on t from team cascade").unwrap();
    assert!(!db.catalog.has_privilege(bob, db.get("t"), Privilege::Select));
}
