//! A toy database for dataflows to run over: streams `a`, `b` and `c` of `(k int, g text, v int, f float, t timestamptz)`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_plan::ContinuousOptions;
use freshet_plan::{Query, Scan, ScanColumn};
use freshet_planner::bound::Action;
use freshet_planner::catalog::{Catalog, Name, Relation, RelationColumn, RelationKind};
use freshet_planner::statement::StatementKind;
use freshet_planner::{bind, optimize};
use freshet_pull as pull;
use freshet_state::Space;
use freshet_types::{Context, Delta, Micros, Oid, Result, Type, Value, batch_of, text};

use crate::{Dataflow, Input, PhysicalPlan, SourceClock};

pub const SECOND: Micros = 1_000_000;

const COLUMNS: [(&str, Type); 5] =
    [("k", Type::INT4), ("g", Type::TEXT), ("v", Type::INT4), ("f", Type::FLOAT8), ("t", Type::TIMESTAMPTZ)];

/// The columns, then the row's id.
pub type Row = [Value; 6];

/// Rows as text, with their counts.
pub type Bag = BTreeMap<String, i64>;

struct Streams {
    context: Context,
    append_only: bool,
}

impl Catalog for Streams {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let column = |(slot, (name, ty)): (usize, (&str, Type))| RelationColumn {
            name: name.into(),
            slot,
            ty: ty.into(),
            not_null: false,
            default: None,
            is_always_identity: false,
            is_generated: false,
        };
        Ok(Arc::new(Relation {
            id: Oid(u32::from(name.name.as_bytes()[0] - b'a')),
            schema: "public".into(),
            name: name.name.clone(),
            kind: RelationKind::Stream,
            append_only: self.append_only,
            columns: COLUMNS.into_iter().enumerate().map(column).collect(),
            indexes: Vec::new(),
            estimated_rows: 0,
        }))
    }

    fn context(&self) -> &Context {
        &self.context
    }
}

pub fn plan(text: &str, append_only: bool, is_continuous: bool) -> Result<Query> {
    let StatementKind::Data(data) = freshet_planner::statement::parse(text)?.remove(0).kind else {
        panic!("not a query")
    };
    let streams = Streams { context: Context::default(), append_only };
    match (if is_continuous { bind::continuous(&data, &streams) } else { bind::statement(&data, &streams, &[]) })?
        .action
    {
        Action::Push(push) => optimize::continuous(push.query, &streams.context),
        Action::Pull(query) => optimize::pull(*query),
        _ => panic!("not a query"),
    }
}

fn batch<'a>(scan: &Scan, rows: impl ExactSizeIterator<Item = &'a Row> + Clone) -> Result<RecordBatch> {
    let columns = scan.columns.iter().filter(|(_, source)| *source != ScanColumn::ProcTime).map(|(column, source)| {
        let slot = if let ScanColumn::Slot(slot) = source { *slot } else { COLUMNS.len() };
        Value::array_of(column.ty, &rows.clone().map(|row| row[slot].clone()).collect::<Vec<_>>())
    });
    batch_of(columns.collect::<Result<_>>()?, rows.len())
}

fn texts(query: &Query, batch: &RecordBatch) -> Vec<String> {
    let types: Vec<_> = query.columns.iter().map(|column| column.ty).collect();
    (0..batch.num_rows()).map(|row| text::describe_row(&types, batch.columns(), row, &Context::default())).collect()
}

#[derive(Clone, Default)]
pub struct Epoch {
    pub changes: [Vec<(Row, i64)>; 3],
    pub time: Micros,
    pub is_first: bool,
    pub clock: SourceClock,
    /// Then rows come one at a time, and caches are emptied at every chance.
    pub is_harsh: bool,
}

impl Input for Epoch {
    fn time(&self) -> Micros {
        self.time
    }

    fn is_first(&self) -> bool {
        self.is_first
    }

    fn downtime(&self) -> Micros {
        0
    }

    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        let scan = scan.clone();
        let chunks = self.changes[scan.relation.0 as usize].chunks(if self.is_harsh { 1 } else { 100 });
        Ok(Box::new(chunks.map(move |chunk| {
            let weights = chunk.iter().map(|(_, weight)| *weight).collect();
            Ok(Delta::weighted(batch(&scan, chunk.iter().map(|(row, _)| row))?, weights))
        })))
    }

    fn clock(&self, _: Oid) -> SourceClock {
        self.clock.clone()
    }

    fn kept(&self, _: Oid) -> std::ops::Range<u64> {
        0..1
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn must_evict(&self) -> bool {
        self.is_harsh
    }

    fn if_large(&self) -> Option<&(dyn Input + Sync)> {
        (!self.is_harsh && self.changes.iter().map(Vec::len).sum::<usize>() > 12).then_some(self)
    }
}

struct BaseStreams;

impl crate::Relations for BaseStreams {
    fn provenance(&self, _: Oid) -> crate::Provenance {
        crate::Provenance::Stream
    }

    fn is_readable(&self, _: Oid) -> bool {
        true
    }
}

/// A dataflow, and the sum of what it has emitted.
pub struct Running {
    query: Query,
    /// As it is stored.
    plan: String,
    pub space: Space,
    pub dataflow: Dataflow,
    pub result: Bag,
    pub steps: usize,
}

impl Running {
    pub fn new(query: Query, options: ContinuousOptions) -> Self {
        Self::with(query, options, |_| {})
    }

    pub fn divided(query: Query, options: ContinuousOptions) -> Self {
        Self::with(query, options, PhysicalPlan::divide)
    }

    fn with(query: Query, options: ContinuousOptions, change: fn(&mut PhysicalPlan)) -> Self {
        // There is none to spare, so what may spill does.
        let space = Space::in_memory_within(0);
        let mut plan = PhysicalPlan::choose(&query, options, &Context::default(), &BaseStreams).unwrap();
        change(&mut plan);
        let dataflow = Dataflow::open(&plan, &Context::default(), space.clone()).unwrap();
        Self { query, plan: serde_json::to_string(&plan).unwrap(), space, dataflow, result: Bag::new(), steps: 0 }
    }

    pub fn plan(&self) -> PhysicalPlan {
        serde_json::from_str(&self.plan).unwrap()
    }

    pub fn restart(&mut self) {
        self.dataflow.flush().unwrap();
        self.dataflow = Dataflow::open(&self.plan(), &Context::default(), self.space.reopened()).unwrap();
    }

    pub fn stored_keys(&mut self) -> usize {
        self.dataflow.flush().unwrap();
        let mut keys = 0;
        let count = |_: &[u8], _: &[u8]| {
            keys += 1;
            Ok(true)
        };
        self.space.scan(&[], None, freshet_state::Direction::Forward, count).unwrap();
        keys
    }

    /// As when it is moved to a cluster.
    pub fn divide(&mut self) {
        if self.dataflow.keeps_state() && !self.dataflow.is_spread() {
            let mut plan = self.plan();
            plan.divide();
            self.dataflow.divide(&plan, &self.space, &|| Ok(())).unwrap();
            self.plan = serde_json::to_string(&plan).unwrap();
        }
    }

    /// Gives the changes emitted, having checked that they are net and retract only what is there.
    pub fn step(&mut self, epoch: &mut Epoch) -> Vec<(String, i64)> {
        self.steps += 1;
        let mut changes = Vec::new();
        let mut collect = |delta: Delta| {
            changes.extend(
                texts(&self.query, &delta.batch).into_iter().enumerate().map(|(row, text)| (text, delta.weight(row))),
            );
            Ok(())
        };
        assert!(!self.dataflow.step(epoch, &mut collect).unwrap().has_unmatched);
        assert!(changes.is_sorted_by_key(|(_, weight)| *weight > 0), "{changes:?}");
        for (row, weight) in &changes {
            assert!(changes.iter().all(|(other, theirs)| other != row || weight * theirs > 0), "{changes:?}");
            let count = self.result.remove(row).unwrap_or(0) + weight;
            assert!(count >= 0, "{row} is retracted but not there");
            self.result.extend((count > 0).then(|| (row.clone(), count)));
        }
        changes
    }
}

#[derive(Clone, Default)]
pub struct Stored(pub [Vec<Row>; 3]);

impl pull::Tables for Stored {
    fn scan(&self, scan: &Scan, _: pull::Narrowing) -> Result<pull::Batches> {
        Ok(Box::new(std::iter::once(batch(scan, self.0[scan.relation.0 as usize].iter()))))
    }
}

impl Stored {
    pub async fn pull(&self, engine: &pull::Executor, query: &Query) -> Result<Bag> {
        let (mut output, mut bag) =
            (engine.run(query, &[], &Context::default(), Arc::new(self.clone())).await?, Bag::new());
        while let Some(batch) = output.next().await? {
            texts(query, &batch).into_iter().for_each(|row| *bag.entry(row).or_default() += 1);
        }
        Ok(bag)
    }
}
