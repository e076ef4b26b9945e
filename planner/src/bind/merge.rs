//! MERGE, which is planned as a join of its source to its target. Each joined row says which arm it takes.

use freshet_plan::{Column, Comparison, Expr, JoinKind};
use freshet_types::{Error, Result, Type, bail};
use sqlparser::ast::{self, MergeClauseKind, MergeInsertKind, TableFactor};

use super::change::refuse_if_append_only;
use super::constant::integer;
use super::insert::{is_now, places};
use super::scope::{Clause, FromItem};
use super::{Binder, refuse_syntax};
use crate::bound::{Access, Action, Merge, MergeAction};
use crate::sql;

struct Arm {
    condition: Expr,
    /// `None` is DO NOTHING.
    action: Option<MergeAction>,
    /// For each of the target's columns, unless no row is stored.
    values: Vec<Expr>,
}

fn case(branches: impl Iterator<Item = (Expr, Expr)>, ty: Type) -> Expr {
    match branches.collect::<Vec<_>>() {
        branches if branches.is_empty() => Expr::null(ty),
        branches => Expr::Case { branches, otherwise: Box::new(Expr::null(ty)) },
    }
}

impl<'a> Binder<'a> {
    pub(super) fn merge_into(&mut self, merge: &'a ast::Merge) -> Result<Action> {
        let ast::Merge { table, source, on, clauses, output, into: _, merge_token: _, optimizer_hints: _ } = merge;
        refuse_syntax(output.is_some(), "RETURNING")?;
        let (TableFactor::Table { name, alias, args: None, .. }, [_, ..]) = (table, &clauses[..]) else {
            bail!(SYNTAX_ERROR, "syntax error: MERGE needs the name of a table, and a WHEN");
        };
        // Each arm asks for its own privilege.
        let uses = self.uses.clone();
        let target = self.write_target(name, Access::Insert)?;
        self.uses = uses;
        self.record_use(target.id, Access::Select, None);
        let (source, (scan, item)) = (self.factor(source)?, self.scan(target.clone(), true));
        let stored = item.source.clone().ok_or_else(|| Error::internal("a scan has no source"))?;
        self.add_item(item.aliased(alias.as_ref())?)?;
        let on = self.in_clause(Clause::Plain("JOIN conditions"), |this| this.condition("ON", on))?;
        self.level.clause = Clause::Plain("MERGE");
        let mut arms = Vec::new();
        for (at, clause) in clauses.iter().enumerate() {
            if clauses[..at]
                .iter()
                .any(|earlier| earlier.clause_kind == clause.clause_kind && earlier.predicate.is_none())
            {
                bail!(SYNTAX_ERROR, "unreachable WHEN clause specified after unconditional WHEN clause");
            }
            arms.push(self.arm(clause, &stored)?);
        }
        let inserts = arms.iter().any(|arm| arm.action == Some(MergeAction::Insert));
        let joined = source.join(if inserts { JoinKind::Left } else { JoinKind::Inner }, scan, Some(on));
        let taken = self.ids.column(Type::INT4);
        let acting = || arms.iter().zip(0..).filter_map(|(arm, number)| Some((arm, arm.action?, number)));
        let number = |(arm, number): (&Arm, i32)| {
            (arm.condition.clone(), arm.action.map_or(Expr::null(Type::INT4), |_| integer(number)))
        };
        let rel = self.attach_stamps(joined)?.extend(vec![(taken, case(arms.iter().zip(0..).map(number), Type::INT4))]);
        let is_taken = |number| Expr::compare(Comparison::Eq, taken.into(), integer(number));
        let action = case(acting().map(|(_, action, number)| (is_taken(number), integer(action as i32))), Type::INT4);
        let new = stored.columns.iter().enumerate().map(|(place, column)| {
            case(
                acting().filter_map(|(arm, _, number)| Some((is_taken(number), arm.values.get(place)?.clone()))),
                column.ty,
            )
        });
        let (rel, computed) =
            self.with_columns(rel.filter(!Expr::from(taken).null_test()), [action].into_iter().chain(new).collect());
        let columns: Vec<Column> =
            computed[..1].iter().chain(&stored.row_id).chain(&stored.columns).chain(&computed[1..]).copied().collect();
        let is_stamped = |place: &usize| arms.iter().filter_map(|arm| arm.values.get(*place)).any(is_now);
        let stamped = (0..target.columns.len()).filter(is_stamped).map(|place| target.columns[place].slot).collect();
        Ok(Action::Merge(Box::new(Merge { target, source: self.source(rel, columns), stamped })))
    }

    fn arm(&mut self, clause: &'a ast::MergeClause, stored: &FromItem) -> Result<Arm> {
        let is_matched = clause.clause_kind == MergeClauseKind::Matched;
        let hidden = if is_matched { None } else { self.level.items.pop() };
        let is_unmatched = Expr::and(stored.row_id.map(|id| Expr::from(id).null_test()));
        let given = clause.predicate.as_ref().map(|given| self.condition("WHEN", given)).transpose()?;
        let condition = Expr::and([if is_matched { !is_unmatched } else { is_unmatched }].into_iter().chain(given));
        let target = &stored.relation;
        let (action, values) = match &clause.action {
            _ if self.clauses.idle_arms.contains(&sql::position(clause.when_token.0.span)) => (None, Vec::new()),
            ast::MergeAction::Delete { .. } => {
                refuse_if_append_only(target, "delete from")?;
                self.record_use(target.id, Access::Delete, None);
                (Some(MergeAction::Delete), Vec::new())
            }
            ast::MergeAction::Update(update) => {
                refuse_syntax(update.update_predicate.is_some() || update.delete_predicate.is_some(), "WHERE")?;
                refuse_if_append_only(target, "update")?;
                self.record_use(target.id, Access::Update, None);
                (Some(MergeAction::Update), self.assignments(target, &stored.columns, &update.assignments)?)
            }
            ast::MergeAction::Insert(insert) => {
                refuse_syntax(insert.insert_predicate.is_some(), "WHERE")?;
                let rows = if let MergeInsertKind::Values(values) = &insert.kind { &values.rows[..] } else { &[] };
                let [row] = rows else { bail!(SYNTAX_ERROR, "syntax error: an INSERT of MERGE takes one row") };
                self.record_use(target.id, Access::Insert, None);
                let places = places(target, &insert.columns, row.content.len())?;
                (Some(MergeAction::Insert), self.inserted_row(target, &places, &row.content)?)
            }
        };
        self.level.items.extend(hidden);
        Ok(Arm { condition, action, values })
    }
}
