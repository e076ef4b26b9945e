//! Watches a time that no scan of the plan gives as a column: one that is computed, or that is in a stream further up.
//!
//! A gauge reads its stream's changes for itself, at the start of each step. Rows on which the time fails move nothing.

use arrow::array::{ArrayRef, new_null_array};
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, ColumnId, Expr, Scan, ScanColumn};
use freshet_types::time::Zone;
use freshet_types::{Context, DateStyle, Delta, Micros, Result, Value, batch_of};
use freshet_window::Observation;
use serde::{Deserialize, Serialize};

use crate::mapping::rises;
use crate::operator::Step;
use crate::rows::{integers, timestamps};
use crate::sift::bisect;
use crate::source::observe;

/// Part of the storage format. Two gauges of one time are equal, whatever plans they were found in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub scan: Scan,
    time: Expr,
    zone: String,
    date_style: DateStyle,
}

impl Gauge {
    pub fn new(scan: &Scan, time: &Expr, context: &Context) -> Option<Self> {
        let (mut time, mut columns) = (time.clone(), Vec::<(Column, ScanColumn)>::new());
        time.transform(&mut |part| {
            let Some(&(read, source)) = scan.columns.iter().find(|(column, _)| Some(*column) == part.as_column())
            else {
                return;
            };
            // Both follow the clock, and only this one can be read from a stream.
            let source = if source == ScanColumn::ProcTime { ScanColumn::IngestTime } else { source };
            let at = columns.iter().position(|(_, other)| *other == source).unwrap_or(columns.len());
            columns.extend((at == columns.len()).then_some((Column { id: ColumnId(at as u32), ty: read.ty }, source)));
            *part = columns[at].0.into();
        });
        let is_stored = |(_, source): &(Column, _)| matches!(source, ScanColumn::Slot(_) | ScanColumn::IngestTime);
        columns.iter().all(is_stored).then(|| {
            let (name, column_names, keys, indexes) = Default::default();
            Self {
                scan: Scan { columns, name, column_names, keys, indexes, estimated_rows: 0, access: None, ..*scan },
                time,
                zone: context.zone.name().to_owned(),
                date_style: context.date_style,
            }
        })
    }
}

/// The newest time that a gauge has seen.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Newest {
    time: Option<Micros>,
    /// Whether it came from the server's stamps alone.
    is_stamped: bool,
}

pub struct GaugeReader {
    pub id: ColumnId,
    pub scan: Scan,
    time: Evaluator,
    rises: bool,
}

impl GaugeReader {
    pub fn open(id: ColumnId, gauge: &Gauge, context: &Context) -> Result<Self> {
        let context = Context { zone: Zone::parse(&gauge.zone)?, date_style: gauge.date_style, ..context.clone() };
        let columns: Vec<_> = gauge.scan.columns.iter().map(|(column, _)| *column).collect();
        let time = Evaluator::new(&gauge.time, &columns, &[], &context)?;
        Ok(Self { id, scan: gauge.scan.clone(), time, rises: rises(&gauge.time) })
    }

    pub fn read(&self, step: &Step<'_>, newest: &mut Newest) -> Result<Observation> {
        let (clock, now) = (step.clock(self.scan.relation), step.tick.now);
        let offsets: Vec<_> = self.scan.columns.iter().map(|&(_, source)| clock.stamp_offset(source)).collect();
        let mut seen = Observation {
            advanced_to: clock.advanced_to,
            has_backlog: now < clock.held_until,
            ..Observation::default()
        };
        for delta in step.input.changes(&self.scan)? {
            let delta = step.input.check().and(delta)?;
            for (rows, times) in
                bisect(0..delta.len(), |rows| self.time.evaluate(&delta.batch.slice(rows.start, rows.len())))?
            {
                let (Ok(times), part) = (times, delta.slice(rows.start, rows.len())) else { continue };
                let timed = Delta { batch: batch_of(vec![times.clone()], part.len())?, weights: part.weights };
                observe(&mut seen, &timed, 0, self.time.ty(), now.saturating_add(clock.max_future))?;
                if seen.newest > newest.time {
                    let row = integers(&times)?.iter().position(|&time| Some(time) == seen.newest).unwrap_or(0);
                    let stamps = self.of_stamps(&offsets, |at, _| part.batch.column(at).slice(row, 1))?;
                    *newest = Newest { time: seen.newest, is_stamped: stamps == seen.newest };
                }
            }
        }
        if self.rises && (newest.is_stamped || offsets.iter().all(Option::is_some)) {
            let at = |time: Micros| self.of_stamps(&offsets, |_, offset| timestamps(vec![time.saturating_add(offset)]));
            seen.stamp_offset = at(now)?.map(|time| time.saturating_sub(now));
            let held = clock.hold.map(at).transpose()?.flatten();
            seen.hold = held.zip(seen.stamp_offset).map(|(held, offset)| held.saturating_sub(offset));
        }
        Ok(seen)
    }

    /// The time of a row that has only the stamped columns. `stamp` is given the place and the offset of each.
    fn of_stamps(
        &self,
        offsets: &[Option<Micros>],
        stamp: impl Fn(usize, Micros) -> ArrayRef,
    ) -> Result<Option<Micros>> {
        let column = |(at, (column, _)): (usize, &(Column, _))| {
            offsets[at].map_or_else(|| new_null_array(&column.ty.arrow(), 1), |offset| stamp(at, offset))
        };
        let row = batch_of(self.scan.columns.iter().enumerate().map(column).collect(), 1)?;
        match self.time.evaluate(&row) {
            Err(error) if error.state.is_caused_by_data() => Ok(None),
            time => Ok(Value::at(&time?, 0).as_int()),
        }
    }
}
