//! When an operator forgets a key: after `state_ttl` with no row, or with the window whose bound is in the key.
//!
//! Forgetting retracts nothing. A lifetime sees each row on its way into the operator, and keeps an [`Agenda`] of keys.
//!
//! ```text
//! state_ttl = 10    time     0    4    10           14
//!                   row k    x    x
//!                   agenda   due at 10 ─► due at 14 ─► forgotten
//! ```
//!
//! A busy key thus costs one write for each step, and one move in the agenda for each `state_ttl`. Idle keys go at the
//! start of a step, so a row never finds a key that is overdue, however long ago the last step was.

use arrow::array::{Array, BooleanArray};
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, ColumnId, Expr, Rel};
use freshet_state::{Space, Table};
use freshet_types::key::{self, Packed};
use freshet_types::{Context, Delta, Micros, Result, Type};
use serde::{Deserialize, Serialize};

use crate::operator::{Operator, Step};
use crate::rows::{integers, position, types_of};
use crate::sift::{bisect, evaluate_all};
use crate::state::{Agenda, Fields, Stored, caches, sortable};

/// Forgetting emits nothing, so a step of its own is taken only for at least this much time's worth of keys.
const LEAST_PATIENCE: Micros = 1_000_000;

/// Part of the storage format.
#[derive(Clone, Serialize, Deserialize)]
pub enum Lifespan {
    /// `keeps_rows` if a key's state grows for as long as it gets rows.
    Idle { ttl: Micros, keeps_rows: bool },
    /// As in a [`Seal`](freshet_plan::sealed::Seal).
    Window { columns: Vec<Column>, bounds: Vec<ColumnId> },
}

/// The expressions that make the key of the operator for `rel`, for each of its inputs. `None` if it has no key.
pub fn keys_of(rel: &Rel) -> Option<Vec<Vec<Expr>>> {
    let plain = |columns: &[Column]| columns.iter().copied().map(Expr::from).collect();
    let keys: Vec<Vec<Expr>> = match rel {
        Rel::Aggregate(aggregate) if aggregate.window.is_none() => vec![plain(&aggregate.groups)],
        Rel::TopN(top) => vec![plain(&top.partition)],
        Rel::Over(over) => vec![plain(&over.partition)],
        Rel::AsOf(join) => vec![plain(&join.keys_of(0)), plain(&join.keys_of(1))],
        Rel::Join(join) if !join.is_lookup => {
            let (left, right) = join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
            vec![left, right]
        }
        _ => return None,
    };
    (!keys[0].is_empty()).then_some(keys)
}

struct Port {
    types: Vec<Type>,
    key: Vec<Evaluator>,
    /// The position of the window's bound.
    bound: Option<usize>,
}

pub struct Lifetime {
    span: Lifespan,
    ports: Vec<Port>,
    key_types: Vec<Type>,
    agenda: Agenda,
    /// The time of each key's last row.
    touched: Table,
    /// Keys whose bound is before this have been forgotten.
    freed: Stored<Option<Micros>>,
}

caches!(Lifetime: agenda, touched, freed);

impl Lifetime {
    /// `inputs` are those of the operator for `rel`.
    pub fn open(span: &Lifespan, rel: &Rel, inputs: &[&Rel], context: &Context, space: &Space) -> Result<Self> {
        let (keys, mut ports) = (keys_of(rel).unwrap_or_default(), Vec::new());
        for (at, (key, input)) in keys.iter().zip(inputs).enumerate() {
            let input = input.columns();
            let bound = match span {
                Lifespan::Idle { .. } => None,
                Lifespan::Window { columns, .. } => Some(position(&input, columns[at])?),
            };
            let key = key.iter().map(|part| Evaluator::new(part, &input, &[], context)).collect::<Result<_>>()?;
            ports.push(Port { types: types_of(&input), key, bound });
        }
        Ok(Self {
            span: span.clone(),
            ports,
            key_types: keys.iter().take(1).flatten().map(Expr::ty).collect(),
            agenda: Agenda::open(space.child(0))?,
            touched: Table::by_name(space.child(1)),
            freed: Stored::open(space.child(2))?,
        })
    }

    /// What EXPLAIN says of the operator's state.
    pub fn bound(&self) -> &'static str {
        match self.span {
            Lifespan::Idle { keeps_rows: false, .. } => "bounded by state_ttl",
            Lifespan::Idle { keeps_rows: true, .. } => "bounded by state_ttl unless a key stays busy",
            Lifespan::Window { .. } => "bounded by the watermark of its windows",
        }
    }

    pub fn deadline(&self) -> Option<Micros> {
        let Lifespan::Idle { ttl, .. } = self.span else { return None };
        Some(self.agenda.earliest()?.saturating_add(LEAST_PATIENCE.max(ttl / 16)))
    }

    /// Notes the keys of a chunk, and gives its rows that are not late.
    pub fn admit(&mut self, step: &mut Step<'_>, port: usize, delta: Delta) -> Result<Delta> {
        let delta = self.without_late(step, port, delta)?;
        let Port { key, bound, .. } = &self.ports[port];
        // A row whose key fails is the operator's to report.
        for (rows, key) in bisect(0..delta.len(), |rows| evaluate_all(key, &delta.batch.slice(rows.start, rows.len())))?
        {
            let Ok(key) = key else { continue };
            let keys = key::encode(&self.key_types, &key, None, rows.len())?;
            if let Some(bounds) = bound.map(|at| delta.batch.column(at)) {
                let times = integers(bounds)?;
                for (row, key) in rows.zip(keys.iter()).filter(|(row, _)| bounds.is_valid(*row)) {
                    self.agenda.add(times[row], key);
                }
            } else if let Lifespan::Idle { ttl, .. } = self.span {
                let now = sortable(step.tick.now);
                for (at, key) in keys.iter().enumerate() {
                    self.touched.read_ahead_of(&keys, at)?;
                    match self.touched.get(key, &[])? {
                        Some(last) if last == now => continue,
                        Some(_) => {}
                        None => self.agenda.add(step.tick.now.saturating_add(ttl), key),
                    }
                    self.touched.put(key, &[], &now);
                }
            }
        }
        step.pause(self).map(|()| delta)
    }

    /// Only a window that is emitted once its error has been mended can be late here.
    fn without_late(&self, step: &mut Step<'_>, port: usize, delta: Delta) -> Result<Delta> {
        let (Port { types, bound: Some(at), .. }, Some(freed)) = (&self.ports[port], *self.freed) else {
            return Ok(delta);
        };
        let (bounds, times) = (delta.batch.column(*at), integers(delta.batch.column(*at))?);
        let is_late = |row: &usize| bounds.is_valid(*row) && times[*row] < freed;
        let late: Vec<_> = (0..delta.len()).filter(is_late).map(|row| (row, Some(times[row]))).collect();
        if late.is_empty() {
            return Ok(delta);
        }
        step.late(types, &delta, &late, freed);
        delta.filter(&BooleanArray::from((0..delta.len()).map(|row| !is_late(&row)).collect::<Vec<_>>()))
    }

    /// Comes before the operator's step.
    pub fn forget_idle(&mut self, step: &mut Step<'_>, operator: &mut dyn Operator) -> Result<()> {
        let Lifespan::Idle { ttl, .. } = self.span else { return Ok(()) };
        while let Some(due) = self.agenda.take_due(step.tick.now)? {
            let mut idle = Packed::default();
            for (at, key) in due.iter().enumerate() {
                self.touched.read_ahead_of(&due, at)?;
                let last = self.touched.get(key, &[])?.map_or(Ok(Micros::MIN), |last| Fields(last).number())?;
                if last.saturating_add(ttl) > step.tick.now {
                    self.agenda.add(last.saturating_add(ttl), key);
                } else {
                    self.touched.remove(key, &[]);
                    idle.push(key);
                }
            }
            operator.forget(&idle)?;
            step.pause(operator)?;
            step.pause(self)?;
        }
        Ok(())
    }

    /// Comes after it.
    pub fn forget_freed(&mut self, step: &mut Step<'_>, operator: &mut dyn Operator) -> Result<()> {
        let Lifespan::Window { bounds, .. } = &self.span else { return Ok(()) };
        let freed = bounds.iter().map(|&bound| Some(step.observation(bound).frontier?.freed)).min().flatten();
        let Some(freed) = freed.filter(|&freed| freed > self.freed.unwrap_or(Micros::MIN)) else { return Ok(()) };
        *self.freed = Some(freed);
        while let Some(keys) = self.agenda.take_due(freed - 1)? {
            operator.forget(&keys)?;
            step.pause(operator)?;
            step.pause(self)?;
        }
        Ok(())
    }
}
