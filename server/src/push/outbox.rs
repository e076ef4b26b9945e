//! A push query's rows on their way to the client: shaped, held for their batch, and counted against LIMIT.
//!
//! A step puts its rows here and never waits for the socket. They can be taken only once they are *ready*, which the
//! rows of a step that ends in an error never are.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{BooleanArray, RecordBatch};
use freshet_dataflow::StepReport;
use freshet_storage::Storage;
use freshet_types::{Delta, Notices, Result, Type, batch_of};
use tokio::time::Instant;

use super::options::{DEFAULT_THROTTLE, PushOptions};
use crate::spool::Spool;
use freshet_engine::states;

/// The least time between two notices of late rows.
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Outbox {
    spool: Spool,
    pub types: Vec<Type>,
    state_columns: Vec<usize>,
    batch_size: u64,
    throttle: Duration,
    max_batch_rows: usize,
    limit: Option<u64>,
    /// How many rows at the front of the spool are ready, and how many of those have been let go.
    ready: u64,
    released: u64,
    /// How many of the rows that are held are markers, which do not count towards a batch.
    markers: u64,
    held_since: Option<Instant>,
    /// The rest of a batch that was too long to take at once.
    surplus: Option<RecordBatch>,
    notices: Notices,
    has_notices: bool,
    has_withheld: bool,
    unreported_late: u64,
    last_late_notice: Option<Instant>,
}

impl Outbox {
    pub fn new(
        storage: &Arc<Storage>,
        types: Vec<Type>,
        state_columns: Vec<usize>,
        options: &PushOptions,
        max_batch_rows: usize,
        notices: Notices,
    ) -> Self {
        Self {
            spool: Spool::new(storage, types.clone()),
            types,
            state_columns,
            batch_size: options.batch_size.unwrap_or(1),
            throttle: options.throttle.unwrap_or(DEFAULT_THROTTLE),
            max_batch_rows,
            limit: options.limit,
            ready: 0,
            released: 0,
            markers: 0,
            held_since: None,
            surplus: None,
            notices,
            has_notices: false,
            has_withheld: false,
            unreported_late: 0,
            last_late_notice: None,
        }
    }

    fn notice(&mut self, message: String) {
        self.notices.notice(message);
        self.has_notices = true;
    }

    pub fn push_rows(&mut self, rows: RecordBatch) -> Result<()> {
        self.spool.push(rows)
    }

    pub fn push_marker(&mut self, marker: RecordBatch) -> Result<()> {
        self.markers += 1;
        self.spool.push(marker)
    }

    pub fn push(&mut self, mut delta: Delta) -> Result<()> {
        if let Some(weights) =
            delta.weights.as_ref().filter(|all| self.state_columns.is_empty() && all.iter().any(|w| *w < 0))
        {
            delta = delta.filter(&weights.iter().map(|weight| Some(*weight > 0)).collect::<BooleanArray>())?;
            if !std::mem::replace(&mut self.has_withheld, true) {
                self.notice("rows have been retracted: add pg_state(xmax) to the select list to see them".to_owned());
            }
        }
        delta.for_each_copy(|copies| {
            let mut columns = copies.batch.columns().to_vec();
            self.state_columns.iter().for_each(|&at| columns.insert(at, states(&copies)));
            self.spool.push(batch_of(columns, copies.len())?)
        })
    }

    pub fn report(&mut self, report: &StepReport) {
        self.unreported_late += report.late_count;
        if self.unreported_late > 0 && self.last_late_notice.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL) {
            let count = std::mem::take(&mut self.unreported_late);
            let example = report
                .late
                .first()
                .map_or(String::new(), |row| format!(", such as {}", row.data.replace(char::is_control, "\u{fffd}")));
            self.notice(format!(
                "{count} late row{} ignored by the window{example}",
                if count == 1 { " was" } else { "s were" }
            ));
            self.last_late_notice = Some(Instant::now());
        }
    }

    /// Says that all that has been pushed is the whole of some steps.
    pub fn make_ready(&mut self) {
        self.ready = self.spool.rows() + self.surplus.as_ref().map_or(0, |rows| rows.num_rows() as u64);
        if self.ready > self.released {
            self.held_since.get_or_insert_with(Instant::now);
        }
    }

    pub fn release(&mut self) {
        (self.released, self.markers, self.held_since) = (self.ready, 0, None);
    }

    /// When there is something to send although no more rows have come.
    pub fn deadline(&self) -> Option<Instant> {
        let notice = self.last_late_notice.filter(|_| self.unreported_late > 0).map(|last| last + NOTICE_INTERVAL);
        self.held_since.and_then(|since| since.checked_add(self.throttle)).into_iter().chain(notice).min()
    }

    pub fn is_at_limit(&self) -> bool {
        self.limit == Some(0)
    }

    /// Rows to send now; no rows if there are only notices.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        self.report(&StepReport::default());
        let held = (self.ready - self.released).saturating_sub(self.markers);
        let is_full = held == 0 || held >= self.batch_size.min(self.limit.unwrap_or(u64::MAX));
        if is_full || self.held_since.is_some_and(|since| since.elapsed() >= self.throttle) {
            self.release();
        }
        let next = if self.released > 0 {
            self.surplus.take().map_or_else(|| self.spool.pop(), |rows| Ok(Some(rows)))?
        } else {
            None
        };
        let Some(batch) = next else {
            return std::mem::take(&mut self.has_notices).then(|| batch_of(Vec::new(), 0)).transpose();
        };
        let rows =
            batch.num_rows().min(self.max_batch_rows).min(self.released.min(self.limit.unwrap_or(u64::MAX)) as usize);
        self.surplus = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        (self.ready, self.released) = (self.ready - rows as u64, self.released - rows as u64);
        self.limit = self.limit.map(|limit| limit - rows as u64);
        Ok(Some(if self.surplus.is_some() { batch.slice(0, rows) } else { batch }))
    }
}
