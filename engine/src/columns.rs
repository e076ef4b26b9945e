//! A scan's columns, as storage has them.

use arrow::array::RecordBatch;
use freshet_plan::{Scan, ScanColumn};
use freshet_storage::Part;
use freshet_types::{Micros, Result, Type, Value, batch_of};

/// Where storage has a scan's column. `proc_time()` is the reader's to fill.
pub fn part(column: ScanColumn) -> Option<Part> {
    match column {
        ScanColumn::Slot(slot) => Some(Part::Slot(slot)),
        ScanColumn::RowId => Some(Part::RowId),
        ScanColumn::IngestTime => Some(Part::IngestTime),
        ScanColumn::Offset => Some(Part::Offset),
        ScanColumn::ProcTime => None,
    }
}

pub fn parts(scan: &Scan) -> Vec<Part> {
    scan.columns.iter().filter_map(|(_, column)| part(*column)).collect()
}

/// Completes a batch of a scan's [`parts`] with its `proc_time()` columns.
pub fn with_proc_time(scan: &[ScanColumn], batch: RecordBatch, now: Micros) -> Result<RecordBatch> {
    if batch.num_columns() == scan.len() {
        return Ok(batch);
    }
    let mut columns = batch.columns().to_vec();
    for (at, _) in scan.iter().enumerate().filter(|(_, column)| **column == ScanColumn::ProcTime) {
        columns.insert(at, Value::Int(now).to_array(Type::TIMESTAMPTZ, batch.num_rows())?);
    }
    batch_of(columns, batch.num_rows())
}
