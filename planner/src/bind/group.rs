//! GROUP BY: its keys and grouping sets, the aggregate that they make, and the rule that what is selected is grouped.

use freshet_types::{Error, Result, bail, error};
use sqlparser::ast;

use super::Binder;
use super::call::Call;
use super::coerce::require_operator;
use super::constant::{integer, without_parentheses};
use super::query::Target;
use super::scope::{Clause, unqualified};
use freshet_plan::{Aggregate, Column, Expr, Rel, Window};

const MAX_GROUPING_SETS: usize = 4096;
const MAX_CUBE_ELEMENTS: usize = 12;

/// Indexes into [`Grouping::keys`].
type Set = Vec<usize>;

pub(super) struct Grouping {
    keys: Vec<Expr>,
    /// A plain GROUP BY, or none at all, is one set.
    sets: Vec<Set>,
}

fn too_many_sets() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "too many grouping sets present (maximum {MAX_GROUPING_SETS})")
}

/// Replaces each part that is a key by the column that holds it after grouping.
fn substitute(expr: &mut Expr, keys: &[(Expr, Column)]) {
    if let Some((_, column)) = keys.iter().find(|(key, _)| key == expr && !matches!(key, Expr::Literal(..))) {
        *expr = Expr::Column(*column);
    } else if matches!(expr, Expr::Subquery(_)) {
        expr.transform_deep(&mut |part| {
            if let Some((_, column)) = keys.iter().find(|(key, _)| key.as_column().is_some() && key == part) {
                *part = Expr::Column(*column);
            }
        });
    } else {
        expr.for_each_operand_mut(|operand| substitute(operand, keys));
    }
}

impl<'a> Binder<'a> {
    pub(super) fn group_by(&mut self, items: &'a [ast::Expr], targets: &mut [Target]) -> Result<Grouping> {
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Vec::new()] };
        for item in items {
            let choices =
                self.in_clause(Clause::GroupBy, |this| this.grouping_sets(item, targets, &mut grouping.keys))?;
            if grouping.sets.len() * choices.len() > MAX_GROUPING_SETS {
                return Err(too_many_sets());
            }
            grouping.sets =
                grouping.sets.iter().flat_map(|set| choices.iter().map(|more| [&set[..], more].concat())).collect();
        }
        for set in &mut grouping.sets {
            set.sort_unstable();
            set.dedup();
        }
        Ok(grouping)
    }

    fn grouping_sets(&mut self, item: &'a ast::Expr, targets: &mut [Target], keys: &mut Vec<Expr>) -> Result<Vec<Set>> {
        let call = if let ast::Expr::Function(function) = item { Some(Call::new(function)?) } else { None };
        let Some(call) = call.filter(|call| matches!(call.name, "rollup" | "cube" | "grouping sets")) else {
            return Ok(vec![self.grouping_set(item, targets, keys)?]);
        };
        call.require_plain()?;
        let parts = call.exprs()?;
        super::refuse_syntax(parts.is_empty(), ")")?;
        if call.name == "grouping sets" {
            let mut sets = Vec::new();
            for part in parts {
                sets.extend(self.grouping_sets(part, targets, keys)?);
                if sets.len() > MAX_GROUPING_SETS {
                    return Err(too_many_sets());
                }
            }
            return Ok(sets);
        }
        let parts = parts.into_iter().map(|part| self.grouping_set(part, targets, keys)).collect::<Result<Vec<_>>>()?;
        match (call.name, parts.len()) {
            ("rollup", MAX_GROUPING_SETS..) => Err(too_many_sets()),
            ("rollup", count) => Ok((0..=count).rev().map(|length| parts[..length].concat()).collect()),
            (_, count @ ..=MAX_CUBE_ELEMENTS) => {
                let subset = |mask: usize| {
                    (0..count).filter(|bit| mask >> bit & 1 == 1).flat_map(|bit| &parts[bit]).copied().collect()
                };
                Ok((0..1 << count).rev().map(subset).collect())
            }
            _ => bail!(TOO_MANY_COLUMNS, "CUBE is limited to {MAX_CUBE_ELEMENTS} elements"),
        }
    }

    fn grouping_set(&mut self, item: &'a ast::Expr, targets: &mut [Target], keys: &mut Vec<Expr>) -> Result<Set> {
        let item = without_parentheses(item);
        if let ast::Expr::Tuple(items) = item {
            let sets = items.iter().map(|item| self.grouping_set(item, targets, keys));
            return Ok(sets.collect::<Result<Vec<_>>>()?.concat());
        }
        // Unlike ORDER BY, it prefers a column of the input to one of the result.
        let has_column = |name: &str| unqualified(&self.level.items).any(|known| known.name == name);
        let is_input = matches!(item, ast::Expr::Identifier(name) if has_column(&name.value));
        let exprs = match if is_input { None } else { self.target_named(item, targets, "GROUP BY")? } {
            Some(index) => vec![targets[index].expr.clone()],
            None => self.operands(item)?,
        };
        let mut set = Vec::new();
        for key in exprs {
            let key = self.known(key)?;
            // A window clause groups by its bounds already.
            if key.as_column().is_some_and(|column| self.window_columns().contains(&column)) {
                continue;
            }
            self.check_key(&key)?;
            set.push(keys.iter().position(|known| *known == key).unwrap_or(keys.len()));
            if set.last() == Some(&keys.len()) {
                keys.push(key);
            }
        }
        if keys.len() > super::select::MAX_COLUMNS {
            return Err(super::select::too_many_columns());
        }
        Ok(set)
    }

    fn check_key(&self, key: &Expr) -> Result<()> {
        for column in key.columns() {
            if self.level.overs.iter().any(|over| over.0 == column) {
                bail!(WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
            }
            let aggregated =
                self.level.aggregates.iter().map(|call| call.0).chain(self.level.groupings.iter().map(|call| call.0));
            if aggregated.chain(self.window_columns()).any(|known| known == column) {
                bail!(GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
            }
        }
        require_operator(key.ty(), "equality")
    }

    /// Groups `input`, and rewrites `later`, and the level's other gathered calls, to read the groups.
    pub(super) fn aggregate(&mut self, input: Rel, mut grouping: Grouping, later: Vec<&mut Expr>) -> Result<Rel> {
        if self.is_recursive(&input) {
            bail!(INVALID_RECURSION, "aggregate functions are not allowed in a recursive query's recursive term");
        }
        let input = self.expand_for(input, &grouping.keys);
        let (available, mut computed) = (input.columns(), Vec::new());
        // With several sets a key is sometimes NULL, so it is not the input's column any more.
        let is_plain = grouping.sets.len() == 1;
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for key in &grouping.keys {
            let column = self.column_for(key.clone(), &available, &mut computed);
            before.push(column);
            after.push((key.clone(), if is_plain { column } else { self.ids.column(column.ty) }));
        }

        let (mut overs, mut sets) = (std::mem::take(&mut self.level.overs), std::mem::take(&mut self.level.sets));
        let mut shared = std::mem::take(&mut self.level.shared);
        let gathered =
            overs.iter_mut().flat_map(|over| over.1.exprs_mut()).chain(sets.iter_mut().flat_map(|call| &mut call.args));
        let mut direct = std::mem::take(&mut self.level.direct_arguments);
        let mut rewrite = |expr: &mut Expr| -> Result<()> {
            // A constant is a key only where it is the whole of what is selected.
            if let Some((_, column)) = after.iter().find(|(key, _)| key == expr) {
                *expr = Expr::Column(*column);
            }
            substitute(expr, &after);
            for column in expr.columns() {
                if available.contains(&column) && !after.iter().any(|key| key.1 == column) {
                    self.require_dependence(column, &grouping)?;
                    grouping.sets.iter_mut().for_each(|set| set.push(before.len()));
                    before.push(column);
                    after.push((column.into(), if is_plain { column } else { self.ids.column(column.ty) }));
                    substitute(expr, &after);
                }
            }
            Ok(())
        };
        later.into_iter().try_for_each(&mut rewrite)?;
        direct.iter_mut().try_for_each(&mut rewrite)?;
        gathered.chain(shared.iter_mut().map(|shared| &mut shared.1)).try_for_each(rewrite)?;
        (self.level.overs, self.level.sets, self.level.shared) = (overs, sets, shared);

        let pending = std::mem::take(&mut self.level.aggregates);
        let calls = pending
            .into_iter()
            .map(|(column, call)| (column, self.plan_aggregate(call, &available, &mut computed)))
            .collect();
        let window = self.level.window.take().map(|(mut window, time)| {
            window.time = self.column_for(time, &available, &mut computed);
            window
        });
        let aggregate =
            Aggregate { input: super::aggregate::with_arguments(input, computed), groups: before, calls, window };
        let after: Vec<_> = after.into_iter().map(|key| key.1).collect();
        if is_plain {
            let masks = self.grouping_masks(&grouping, &grouping.sets[0])?;
            return Ok(Rel::Aggregate(Box::new(aggregate)).extend(masks));
        }
        self.union_of_sets(aggregate, &grouping, &after)
    }

    /// A column that is not a key may be read if its table's primary key is in every set.
    fn require_dependence(&mut self, column: Column, grouping: &Grouping) -> Result<()> {
        let is_grouped = |column: Column| {
            let key = grouping.keys.iter().position(|key| key.as_column() == Some(column));
            key.is_some_and(|key| grouping.sets.iter().all(|set| set.contains(&key)))
        };
        let mut sources = self.level.items.iter().filter_map(|item| item.source.as_ref());
        if let Some(source) = sources.find(|source| source.columns.contains(&column))
            && let Some(primary) = source.relation.indexes.iter().find(|index| index.is_primary)
            && (source.relation.columns.iter().zip(&source.columns))
                .all(|(stored, &column)| !primary.index.slots.contains(&stored.slot) || is_grouped(column))
        {
            self.grouped_keys.extend(Some(primary.index.id).filter(|id| !self.grouped_keys.contains(id)));
            return Ok(());
        }
        let name = match self.level.owner(column) {
            Some((item, attribute)) => {
                format!("column \"{}.{}\"", item.name.as_deref().unwrap_or("unnamed_join"), attribute.name)
            }
            None => "the time or offset of a row".to_owned(),
        };
        bail!(GROUPING_ERROR, "{name} must appear in the GROUP BY clause or be used in an aggregate function")
    }

    /// What each call of `GROUPING` gives for the rows of `set`.
    fn grouping_masks(&self, grouping: &Grouping, set: &[usize]) -> Result<Vec<(Column, Expr)>> {
        let add_bit = |mask: i32, arg: &Expr| match grouping.keys.iter().position(|key| key == arg) {
            Some(key) => Ok(mask << 1 | i32::from(!set.contains(&key))),
            None => Err(error!(
                GROUPING_ERROR,
                "arguments to GROUPING must be grouping expressions of the associated query level"
            )),
        };
        self.level
            .groupings
            .iter()
            .map(|(column, args)| Ok((*column, integer(args.iter().try_fold(0, add_bit)?))))
            .collect()
    }

    /// One copy of `aggregate` for each set. `keys` are the columns that show its groups.
    fn union_of_sets(&mut self, aggregate: Aggregate, grouping: &Grouping, keys: &[Column]) -> Result<Rel> {
        if aggregate.input.is_volatile() {
            return Err(Error::unsupported("a volatile function under grouping sets"));
        }
        let bounds = aggregate.window.iter().flat_map(Window::columns);
        let results: Vec<_> = aggregate.calls.iter().map(|call| call.0).chain(bounds).collect();
        let masks = self.level.groupings.iter().map(|call| call.0);
        let columns: Vec<_> = keys.iter().chain(&results).copied().chain(masks).collect();
        let mut inputs = Vec::new();
        for set in &grouping.sets {
            let key = |(index, &shown): (usize, &Column)| {
                (shown, if set.contains(&index) { aggregate.groups[index].into() } else { Expr::null(shown.ty) })
            };
            let mut projection: Vec<_> = keys.iter().enumerate().map(key).collect();
            projection.extend(results.iter().map(|&column| (column, column.into())));
            projection.extend(self.grouping_masks(grouping, set)?);
            let groups = set.iter().map(|&index| aggregate.groups[index]).collect();
            let branch = Rel::Aggregate(Box::new(Aggregate { groups, ..aggregate.clone() })).project(projection);
            let (branch, renaming) = self.copy_rel(&branch)?;
            inputs.push((branch, columns.iter().map(|&column| renaming.get(column)).collect()));
        }
        Ok(Rel::Union { columns, inputs })
    }
}
