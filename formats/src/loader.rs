//! Collects the rows of a COPY FROM into batches, whatever their format. A row is in every column or in none.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use freshet_types::{
    BATCH_BYTES, BATCH_ROWS, ColumnBuilder, Context, Error, Field, Notices, Result, Severity, SqlState, batch_of, error,
};

/// How much of a value or a line an error shows, in characters.
const SHOWN: usize = 100;

/// This many rows tell how much room the rest of a batch needs.
const SAMPLE_ROWS: usize = 128;

pub struct CopiedRows {
    pub batch: RecordBatch,
    /// The line on which each row starts.
    pub lines: Vec<u64>,
    /// For each column, the rows that gave it no value, not even NULL.
    pub absent: Vec<Vec<usize>>,
}

pub(crate) struct Loader {
    relation: String,
    pub fields: Arc<[Field]>,
    context: Context,
    pub notices: Notices,
    builders: Vec<ColumnBuilder>,
    /// The line of each row in `builders`.
    lines: Vec<u64>,
    /// The input that those rows took.
    bytes: usize,
    absent: Vec<Vec<usize>>,
    /// How many rows the batch will have, if that is known and no room has been made for them.
    pub expected_rows: Option<usize>,
    pub batches: VecDeque<CopiedRows>,
    ignores_errors: bool,
    skipped: u64,
    first_skipped: Option<Error>,
}

impl Loader {
    pub fn new(
        relation: String,
        fields: Arc<[Field]>,
        ignores_errors: bool,
        context: Context,
        notices: Notices,
    ) -> Self {
        Self {
            relation,
            builders: fields.iter().map(|field| ColumnBuilder::new(field.ty.ty, 0)).collect(),
            absent: vec![Vec::new(); fields.len()],
            fields,
            context,
            notices,
            lines: Vec::new(),
            bytes: 0,
            expected_rows: None,
            batches: VecDeque::new(),
            ignores_errors,
            skipped: 0,
            first_skipped: None,
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Says that the next row has no value for a column.
    pub fn leave_out(&mut self, column: usize) {
        self.absent[column].push(self.lines.len());
    }

    /// Adds a row that took `bytes` of input. `push` adds its value in one column, and if that fails, `explain` says
    /// where and why.
    #[inline]
    pub fn row(
        &mut self,
        line: u64,
        bytes: usize,
        mut push: impl FnMut(usize, &Field, &mut ColumnBuilder, &Context) -> Result<()>,
        explain: impl FnOnce(&Self, usize, Error) -> Error,
    ) -> Result<()> {
        for (column, (builder, field)) in self.builders.iter_mut().zip(self.fields.iter()).enumerate() {
            if let Err(error) = push(column, field, builder, &self.context) {
                return self.refuse(error, |loader, error| explain(loader, column, error));
            }
        }
        self.lines.push(line);
        self.added(bytes)
    }

    /// How many more rows the batch takes.
    pub fn room(&self) -> usize {
        BATCH_ROWS - self.lines.len()
    }

    /// Adds a row for each of `lines`, or if `push` fails for any column, none. Gives which.
    pub fn rows(
        &mut self,
        lines: Range<u64>,
        bytes: usize,
        mut push: impl FnMut(usize, &Field, &mut ColumnBuilder, &Context) -> Result<()>,
    ) -> Result<bool> {
        let mut columns = self.builders.iter_mut().zip(self.fields.iter()).enumerate();
        if columns.any(|(column, (builder, field))| push(column, field, builder, &self.context).is_err()) {
            self.builders.iter_mut().for_each(|builder| builder.truncate(self.lines.len()));
            return Ok(false);
        }
        self.lines.extend(lines);
        self.added(bytes).map(|()| true)
    }

    #[inline]
    fn added(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.lines.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.seal(ColumnBuilder::finish_and_reserve)?;
        } else if let Some(rows) = self.expected_rows.take_if(|_| self.lines.len() >= SAMPLE_ROWS) {
            self.builders.iter_mut().for_each(|builder| builder.expect(rows.min(BATCH_ROWS)));
        }
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, error: Error, explain: impl FnOnce(&Self, Error) -> Error) -> Result<()> {
        let rows = self.lines.len();
        self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
        self.absent.iter_mut().for_each(|absent| _ = absent.pop_if(|row| *row == rows));
        let is_bad_value = error.state.as_str().starts_with("22") && error.state != SqlState::BAD_COPY_FILE_FORMAT;
        if !(self.ignores_errors && is_bad_value) {
            return Err(explain(self, error));
        }
        self.skipped += 1;
        if self.first_skipped.is_none() {
            self.first_skipped = Some(explain(self, error));
        }
        Ok(())
    }

    /// Ends the batch. `finish` ends each of its columns.
    fn seal(&mut self, finish: fn(&mut ColumnBuilder) -> ArrayRef) -> Result<()> {
        let (columns, lines) = (self.builders.iter_mut().map(finish).collect(), std::mem::take(&mut self.lines));
        let absent = self.absent.iter_mut().map(std::mem::take).collect();
        self.batches.push_back(CopiedRows { batch: batch_of(columns, lines.len())?, lines, absent });
        self.bytes = 0;
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        if let Some(first) = self.first_skipped.take() {
            let rows = if self.skipped == 1 { "row was" } else { "rows were" };
            let mut report =
                error!(SUCCESSFUL_COMPLETION, "{} {rows} skipped due to data type incompatibility", self.skipped)
                    .with_detail(format!("The first: {}.", first.message));
            report.hint.clone_from(&first.hint);
            self.notices.push(Severity::Notice, report);
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.lines.is_empty() { Ok(()) } else { self.seal(ColumnBuilder::finish) }
    }

    /// Names the place in the message itself, because many drivers do not show the context.
    pub fn locate(&self, mut error: Error, line: u64, column: Option<usize>, text: Option<&str>) -> Error {
        let place = match column.and_then(|column| self.fields.get(column)) {
            Some(field) => format!("line {line}, column {}", field.name),
            None => format!("line {line}"),
        };
        error.message = format!("{} ({place})", clip(&error.message, 4 * SHOWN));
        error.position = None;
        let text = text.map(|text| format!(": \"{}\"", clip(text, SHOWN))).unwrap_or_default();
        error.with_context(format!("COPY {}, {place}{text}", self.relation))
    }

    /// For input that PostgreSQL would take without a word, but that is probably not what was meant.
    pub fn warn(&self, message: String, hint: &str) {
        self.notices.push(Severity::Warning, Error::new(SqlState::WARNING, message).with_hint(hint));
    }
}

pub(crate) fn clip(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
