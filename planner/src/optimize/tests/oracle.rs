//! Runs any plan, optimised or not, by the definitions: nested loops, and a subquery afresh for every row.

use std::collections::BTreeMap;

use freshet_functions::over::OverFunction;
use freshet_types::{Context, Result, Type, Value, bail, batch_of, key};

use freshet_plan::eval::{self, Expander};
use freshet_plan::{Aggregate, Column, Expr, Join, JoinKind, Rel, ScanColumn, SortKey, Subquery};

pub type Row = BTreeMap<Column, Value>;

pub struct Oracle<'a> {
    /// By relation name.
    pub tables: &'a BTreeMap<String, Vec<Vec<Value>>>,
    pub work_table: Vec<Vec<Value>>,
}

pub fn values(row: &Row, columns: &[Column]) -> Vec<Value> {
    columns.iter().map(|column| row[column].clone()).collect()
}

fn with(row: &Row, added: impl IntoIterator<Item = (Column, Value)>) -> Row {
    row.clone().into_iter().chain(added).collect()
}

fn sort_key(row: &Row, order: &[SortKey]) -> Vec<u8> {
    let part = |&SortKey { column, descending, nulls_first }: &SortKey| {
        let array = row[&column].to_array(column.ty, 1).unwrap();
        key::encode(&[column.ty], &[array], Some(&[key::Order { descending, nulls_first }]), 1).unwrap().get(0).to_vec()
    };
    order.iter().flat_map(part).collect()
}

fn partitions(mut rows: Vec<Row>, by: &[Column], order: &[SortKey]) -> Vec<Vec<Row>> {
    rows.sort_by_cached_key(|row| sort_key(row, order));
    let by: Vec<_> = by.iter().map(|&column| SortKey { column, descending: false, nulls_first: false }).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| groups.entry(sort_key(&row, &by)).or_default().push(row));
    groups.into_values().collect()
}

impl Oracle<'_> {
    pub fn value(&self, expr: &Expr, row: &Row) -> Result<Value> {
        let mut expr = expr.clone();
        expr.transform(&mut |part| match part {
            Expr::Column(column) => *part = Expr::Literal(row[column].clone(), column.ty),
            Expr::Subquery(subquery) => {
                // A subquery that fails stands as something that fails only if it is reached.
                let failure = || Expr::Literal("?".into(), Type::TEXT).cast(Type::INT4);
                let outcome = self.subquery(subquery, row);
                *part = outcome.map_or_else(|_| failure().cast(part.ty()), |value| Expr::Literal(value, part.ty()));
            }
            _ => {}
        });
        eval::constant(&expr, &[], &Context::default())
    }

    fn holds(&self, predicate: &Expr, row: &Row) -> Result<bool> {
        Ok(self.value(predicate, row)? == Value::Bool(true))
    }

    fn subquery(&self, subquery: &Subquery, outer: &Row) -> Result<Value> {
        let rows = self.rows(subquery.rel(), outer)?;
        match subquery {
            Subquery::Exists(_) => Ok(Value::Bool(!rows.is_empty())),
            Subquery::Scalar { .. } if rows.len() > 1 => bail!(CARDINALITY_VIOLATION, "more than one row"),
            Subquery::Scalar { column, .. } => Ok(rows.first().map_or(Value::Null, |row| row[column].clone())),
            Subquery::Any { test, .. } => {
                let tests = rows.iter().map(|row| self.value(test, row)).collect::<Result<Vec<_>>>()?;
                Ok([Value::Bool(true), Value::Null]
                    .into_iter()
                    .find(|answer| tests.contains(answer))
                    .unwrap_or(false.into()))
            }
        }
    }

    /// Each row holds `outer` too.
    pub fn rows(&self, rel: &Rel, outer: &Row) -> Result<Vec<Row>> {
        let labelled = |values: Vec<Value>| with(outer, rel.columns().into_iter().zip(values));
        let computed = |exprs: Vec<&Expr>, row| {
            exprs.iter().map(|expr| self.value(expr, row)).collect::<Result<_>>().map(labelled)
        };
        let listed = |oracle: &Self, (rel, columns): &(Rel, Vec<Column>)| -> Result<Vec<_>> {
            Ok(oracle.rows(rel, outer)?.iter().map(|row| values(row, columns)).collect())
        };
        let mut result = Vec::new();
        match rel {
            Rel::Scan(scan) => {
                for stored in &self.tables[scan.name.rsplit('.').next().unwrap()] {
                    let value = |(_, source): &_| {
                        if let ScanColumn::Slot(slot) = *source { stored[slot].clone() } else { Value::Null }
                    };
                    result.push(labelled(scan.columns.iter().map(value).collect()));
                }
            }
            Rel::Values { rows, .. } => return rows.iter().map(|row| computed(row.iter().collect(), outer)).collect(),
            Rel::Filter { input, predicate } => {
                for row in self.rows(input, outer)? {
                    if self.holds(predicate, &row)? {
                        result.push(row);
                    }
                }
            }
            Rel::Project { input, .. } => {
                for row in self.rows(input, outer)? {
                    result
                        .push(labelled(rel.exprs().iter().map(|expr| self.value(expr, &row)).collect::<Result<_>>()?));
                }
            }
            Rel::Join(join) => return self.join(join, outer),
            Rel::Aggregate(aggregate) => {
                return Ok(self.aggregate(aggregate, outer)?.into_iter().map(labelled).collect());
            }
            Rel::Over(over) => {
                for rows in partitions(self.rows(&over.input, outer)?, &over.partition, &over.order) {
                    for (at, row) in rows.iter().enumerate() {
                        let rank = rows
                            .iter()
                            .position(|peer| sort_key(peer, &over.order) == sort_key(row, &over.order))
                            .unwrap();
                        let place =
                            |function: &_| if matches!(function, OverFunction::RowNumber) { at } else { rank } as i64;
                        result.push(with(
                            row,
                            over.calls.iter().map(|(column, call)| (*column, Value::Int(place(&call.function) + 1))),
                        ));
                    }
                }
            }
            Rel::TopN(top) => {
                let count =
                    |expr: &Option<Expr>| expr.as_ref().and_then(|expr| self.value(expr, outer).unwrap().as_int());
                let (offset, limit) =
                    (count(&top.offset).unwrap_or(0) as usize, count(&top.limit).unwrap_or(1000) as usize);
                for rows in partitions(self.rows(&top.input, outer)?, &top.partition, &top.order) {
                    let last = rows.iter().take(offset + limit).map(|row| sort_key(row, &top.order)).next_back();
                    let is_kept =
                        |at, row: &_| at < offset + limit || (top.with_ties && Some(sort_key(row, &top.order)) == last);
                    result.extend(
                        rows.into_iter()
                            .enumerate()
                            .skip(offset)
                            .filter(|(at, row)| is_kept(*at, row))
                            .map(|pair| pair.1),
                    );
                }
            }
            Rel::Union { inputs, .. } => {
                for input in inputs {
                    result.extend(listed(self, input)?.into_iter().map(labelled));
                }
            }
            Rel::Expand { input, calls, ordinality } => {
                let added: Vec<_> = calls.iter().flat_map(|call| call.columns.clone()).chain(*ordinality).collect();
                for row in self.rows(input, outer)? {
                    let columns: Vec<_> = row.keys().copied().collect();
                    let arrays =
                        row.iter().map(|(column, value)| value.to_array(column.ty, 1)).collect::<Result<_>>()?;
                    let expander = Expander::new(calls, ordinality.is_some(), &columns, &[], &Context::default())?;
                    for chunk in expander.expand(&batch_of(arrays, 1)?)? {
                        let chunk = chunk?;
                        let values =
                            |at| added.iter().copied().zip(chunk.columns.iter().map(move |array| Value::at(array, at)));
                        result.extend((0..chunk.rows.len()).map(|at| with(&row, values(at))));
                    }
                }
            }
            Rel::Recursive(recursive) => {
                let mut work_table = listed(self, &recursive.seed)?;
                while !work_table.is_empty() {
                    result.extend(work_table.iter().cloned().map(labelled));
                    work_table = listed(&Self { tables: self.tables, work_table }, &recursive.step)?;
                }
            }
            Rel::WorkTable { .. } => result.extend(self.work_table.iter().cloned().map(labelled)),
            Rel::AsOf(_) => bail!(INTERNAL_ERROR, "the oracle has no ASOF JOIN"),
            Rel::SlidingFilter(_) => bail!(INTERNAL_ERROR, "the oracle has no clock"),
        }
        Ok(result)
    }

    fn join(&self, join: &Join, outer: &Row) -> Result<Vec<Row>> {
        let condition = Expr::and(join.clone().take_conjuncts());
        let padded = |row: &Row, side: &Rel| with(row, side.columns().into_iter().map(|column| (column, Value::Null)));
        let lefts = self.rows(&join.left, outer)?;
        let is_lateral = join.right.outer_columns().iter().any(|column| !outer.contains_key(column));
        let mut rights = if is_lateral { Vec::new() } else { self.rows(&join.right, outer)? };
        let (mut result, mut matched) = (Vec::new(), Vec::new());
        for left in lefts {
            if is_lateral {
                rights = self.rows(&join.right, &left)?;
            }
            let mut pairs = Vec::new();
            for (at, right) in rights.iter().enumerate() {
                let pair = with(&left, right.clone());
                if self.holds(&condition, &pair)? {
                    pairs.push(pair);
                    matched.push(at);
                }
            }
            match join.kind {
                JoinKind::Semi | JoinKind::Anti => {
                    result.extend((pairs.is_empty() == (join.kind == JoinKind::Anti)).then_some(left))
                }
                JoinKind::Mark(mark) => result.push(with(&left, [(mark, Value::Bool(!pairs.is_empty()))])),
                JoinKind::Left | JoinKind::Full if pairs.is_empty() => result.push(padded(&left, &join.right)),
                _ => result.extend(pairs),
            }
        }
        if matches!(join.kind, JoinKind::Right | JoinKind::Full) {
            let unmatched = rights.iter().enumerate().filter(|(at, _)| !matched.contains(at));
            result.extend(unmatched.map(|(_, right)| padded(right, &join.left)));
        }
        Ok(result)
    }

    fn aggregate(&self, aggregate: &Aggregate, outer: &Row) -> Result<Vec<Vec<Value>>> {
        let mut groups = partitions(self.rows(&aggregate.input, outer)?, &aggregate.groups, &[]);
        if groups.is_empty() && aggregate.groups.is_empty() {
            groups.push(Vec::new());
        }
        let mut result = Vec::new();
        for rows in groups {
            let mut output = rows.first().map_or(Vec::new(), |row| values(row, &aggregate.groups));
            for (_, call) in &aggregate.calls {
                let mut accumulator = call.function.accumulator(&Context::default());
                accumulator.resize(1);
                for row in partitions(rows.clone(), &[], &call.order).concat() {
                    if call.filter.is_none_or(|filter| row[&filter] == Value::Bool(true)) {
                        let args =
                            call.args.iter().map(|arg| row[arg].to_array(arg.ty, 1)).collect::<Result<Vec<_>>>()?;
                        accumulator.update(&[0], &args, None)?;
                    }
                }
                output.push(Value::at(&accumulator.evaluate(&[0])?, 0));
            }
            result.push(output);
        }
        Ok(result)
    }
}
