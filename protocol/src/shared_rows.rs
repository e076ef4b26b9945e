//! Encodes a batch once for all the push queries that send the same rows in the same form.
//!
//! Batches are recognised by their values, which cost far less to compare than to print. So it does not matter which
//! query made them, and a reader can only ever be given rows that it already has.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use arrow::array::RecordBatch;
use freshet_types::copy::CopyOptions;
use freshet_types::{BATCH_BYTES, Base, Context, DateStyle, Field, Result};

use crate::backend::Output;
use crate::frontend::Formats;

/// Fewer rows than this are printed sooner than they are found.
const LEAST_ROWS: usize = 16;

/// A reader that is further behind than this encodes its own rows. The bytes are those of the batches.
const KEPT_BATCHES: usize = 64;
const KEPT_BYTES: usize = 4 * BATCH_BYTES;

/// Messages that are this many times the size of their batch are not kept.
const MOST_GROWTH: usize = 4;

static READERS: AtomicUsize = AtomicUsize::new(0);
static RECENT: Mutex<VecDeque<Arc<Entry>>> = Mutex::new(VecDeque::new());

/// The messages that carry rows.
#[derive(PartialEq)]
pub(crate) enum Form {
    DataRows(Formats),
    Copy { options: CopyOptions, is_live: bool },
}

/// Whole messages, about as many as are sent at a time, and how many rows they hold.
pub(crate) type Piece = (Output, usize);

/// All that decides the bytes of a batch.
#[derive(PartialEq)]
struct SharedBatch {
    form: Form,
    zone: String,
    date_style: DateStyle,
    fields: Arc<[Field]>,
    batch: RecordBatch,
}

struct Entry {
    source: SharedBatch,
    bytes: usize,
    /// `None` if they are too large, or a row cannot be encoded. Each reader must then come to that row itself.
    pieces: OnceLock<Option<Arc<[Piece]>>>,
}

/// A push query that is delivering rows. A lone one shares nothing, and nothing is kept once there is none.
pub(crate) struct Sharer(());

impl Sharer {
    pub fn join() -> Self {
        READERS.fetch_add(1, Relaxed);
        Self(())
    }

    pub fn would_share(&self, fields: &[Field], batch: &RecordBatch) -> bool {
        use Base::{RegClass, RegNamespace, RegProc, RegRole, RegType};
        // How these print depends on the session's database and search path.
        let is_name = |field: &Field| matches!(field.ty.ty.base, RegClass | RegType | RegProc | RegNamespace | RegRole);
        batch.num_rows() >= LEAST_ROWS
            && READERS.load(Relaxed) > 1
            && !fields.iter().any(is_name)
            && batch.get_array_memory_size() <= KEPT_BYTES
    }

    /// The batch as messages. If nobody has made them, `write` does: it fills an output, and says with how many rows.
    pub fn pieces(
        &self,
        form: Form,
        fields: &Arc<[Field]>,
        context: &Context,
        batch: &RecordBatch,
        mut write: impl FnMut(&RecordBatch, &mut Output) -> Result<usize>,
    ) -> Option<Arc<[Piece]>> {
        let (zone, date_style) = (context.zone.name().to_owned(), context.date_style);
        let entry = find_or_add(SharedBatch { form, zone, date_style, fields: fields.clone(), batch: batch.clone() });
        let encode = || {
            let (mut pieces, mut done, mut room) = (Vec::new(), 0, MOST_GROWTH * entry.bytes);
            while done < batch.num_rows() {
                let mut out = Output::default();
                let rows = write(&batch.slice(done, batch.num_rows() - done), &mut out).ok()?;
                room = room.checked_sub(out.unsent().len())?;
                pieces.push((out, rows));
                done += rows;
            }
            Some(pieces.into())
        };
        entry.pieces.get_or_init(encode).clone()
    }
}

impl Drop for Sharer {
    fn drop(&mut self) {
        if READERS.fetch_sub(1, Relaxed) == 1 {
            RECENT.lock().unwrap_or_else(PoisonError::into_inner).clear();
        }
    }
}

fn find_or_add(source: SharedBatch) -> Arc<Entry> {
    let lock = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    let rows = source.batch.num_rows();
    // Values are compared with the lock let go.
    let alike: Vec<_> = lock().iter().filter(|entry| entry.source.batch.num_rows() == rows).cloned().collect();
    if let Some(entry) = alike.into_iter().rfind(|entry| entry.source == source) {
        return entry;
    }
    let entry = Arc::new(Entry { bytes: source.batch.get_array_memory_size(), source, pieces: OnceLock::new() });
    let mut recent = lock();
    recent.push_back(entry.clone());
    while recent.len() > KEPT_BATCHES || recent.iter().map(|entry| entry.bytes).sum::<usize>() > KEPT_BYTES {
        recent.pop_front();
    }
    entry
}

#[cfg(test)]
mod tests {
    use freshet_types::time::Zone;
    use freshet_types::{Type, Value, batch_of};

    use super::*;

    #[test]
    fn equal_rows_in_the_same_form_are_encoded_once() {
        let (reader, fields) = (Sharer::join(), [Field::new("x", Type::FLOAT8)].into());
        let is_encoded = |value: f64, is_binary: bool, zone: &str| {
            let batch = batch_of(vec![Value::Float(value).to_array(Type::FLOAT8, 77).unwrap()], 77).unwrap();
            let (context, mut calls) = (Context { zone: Zone::parse(zone).unwrap(), ..Context::default() }, 0);
            let pieces =
                reader.pieces(Form::DataRows(Formats::All { is_binary }), &fields, &context, &batch, |_, _| {
                    calls += 1;
                    Ok(11)
                });
            assert_eq!(pieces.unwrap().len(), 7);
            calls > 0
        };
        let cases = [(0.0, false, "UTC"), (-0.0, false, "UTC"), (0.0, true, "UTC"), (0.0, false, "Asia/Tokyo")];
        for is_new in [true, false] {
            assert_eq!(cases.map(|(value, is_binary, zone)| is_encoded(value, is_binary, zone)), [is_new; 4]);
        }
    }
}
