//! `percentile_disc` and `percentile_cont` of one fraction. A group's values are kept in order, with a [`Cut`] where
//! its percentile last was, so a change costs its own size however large the group is.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;
use freshet_plan::AggregateCall;
use freshet_state::{Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result, Type, row};

use crate::state::{Cut, Fields, Slots, add_held, caches, damaged, sortable, write_field};

pub struct Percentile {
    ty: Type,
    interpolates: bool,
    /// By group and sort key. The payload is the value.
    values: Table,
    summaries: Table,
    /// Of the group at hand.
    summary: Summary,
    buffer: Vec<u8>,
}

caches!(Percentile: values, summaries);

#[derive(Default)]
struct Summary {
    total: i64,
    fraction: Option<f64>,
    cut: Cut,
}

impl Percentile {
    pub fn suits(call: &AggregateCall) -> bool {
        matches!(call.function.name(), "percentile_disc" | "percentile_cont")
            && matches!(call.args[..], [_, fraction] if fraction.ty == Type::FLOAT8)
    }

    /// The call must be one that it [`suits`](Self::suits).
    pub fn new(call: &AggregateCall, space: &Space) -> Self {
        Self {
            ty: call.args[0].ty,
            interpolates: call.function.name() == "percentile_cont",
            values: Table::new(space.child(0)),
            summaries: Table::new(space.child(1)),
            summary: Summary::default(),
            buffer: Vec::new(),
        }
    }

    fn load(&mut self, group: &[u8]) -> Result<()> {
        let (mut saved, summary) = (Fields(self.summaries.get(group, &[])?.unwrap_or_default()), &mut self.summary);
        (summary.total, summary.fraction) = match saved.0 {
            [] => (0, None),
            _ => (saved.number()?, saved.field()?.try_into().ok().map(f64::from_le_bytes)),
        };
        summary.cut.read(&mut saved)
    }

    fn store(&mut self, group: &[u8]) {
        let Summary { total, fraction, cut } = &self.summary;
        if *total == 0 {
            return self.summaries.remove(group, &[]);
        }
        self.buffer.clear();
        self.buffer.extend(sortable(*total));
        write_field(&mut self.buffer, |out| out.extend(fraction.iter().flat_map(|fraction| fraction.to_le_bytes())));
        cut.write(&mut self.buffer);
        self.summaries.put(group, &[], &self.buffer);
    }

    /// Adds each row of `args`, a value and a fraction, to the group in `groups`.
    pub fn update(&mut self, slots: &Slots, groups: &[u32], args: &Delta, sort_keys: &Packed) -> Result<()> {
        let (values, fractions) = (args.batch.column(0), args.batch.column(1).as_primitive::<Float64Type>());
        let encoded = row::encode(std::slice::from_ref(values), args.len());
        let mut rows: Vec<_> = (0..args.len()).filter(|&row| values.is_valid(row)).collect();
        rows.sort_by_key(|&row| groups[row]);
        for rows in rows.chunk_by(|&a, &b| groups[a] == groups[b]) {
            let group = slots.key(groups[rows[0]]);
            self.load(group)?;
            self.summary.fraction = fractions.is_valid(rows[0]).then(|| fractions.value(rows[0]));
            for &row in rows {
                let key = sort_keys.get(row);
                let (weight, count) = add_held(&mut self.values, group, key, args.weight(row), encoded.get(row))?;
                self.summary.cut.apply(key, weight, count);
                self.summary.total += weight;
            }
            self.store(group);
        }
        Ok(())
    }

    /// Arguments that give each of `groups` the result that all its rows would: the one or two values at its
    /// percentile, with the fraction that lies between them. Gives the position in `groups` of each row too.
    pub fn stand_ins(&mut self, slots: &Slots, groups: &[u32]) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let (mut numbers, mut values, mut fractions) = (Vec::new(), Packed::default(), Vec::new());
        for (number, group) in (0..).zip(groups.iter().map(|&group| slots.key(group))) {
            self.load(group)?;
            let Summary { total, fraction, .. } = self.summary;
            let (first, last, fraction) = match fraction.filter(|share| (0.0..=1.0).contains(share)) {
                _ if total == 0 => continue,
                // The aggregate itself knows what to make of it.
                None => (1, 1, fraction),
                Some(share) if self.interpolates => {
                    let place = share * (total - 1) as f64;
                    (place.floor() as i64 + 1, place.ceil() as i64 + 1, Some(place.fract()))
                }
                Some(share) => {
                    let rank = ((share * total as f64).ceil() as i64).max(1);
                    (rank, rank, fraction)
                }
            };
            for rank in first..=last {
                self.summary.cut.settle(&mut self.values, group, rank, |_, _| {})?;
                values.push(Table::counted(self.values.get(group, &self.summary.cut.key)?.ok_or_else(damaged)?)?.1);
                numbers.push(number);
                fractions.push(fraction);
            }
            self.store(group);
        }
        let mut columns = row::decode(&[self.ty], values.iter())?;
        columns.push(Arc::new(Float64Array::from(fractions)));
        Ok((numbers, columns))
    }

    pub fn free_group(&mut self, group: &[u8]) -> Result<()> {
        self.summaries.remove(group, &[]);
        self.values.remove_partition(group)
    }
}
