//! Loads records of text and CSV: the header, what is passed over, NULLs, and the values.
//!
//! Whatever PostgreSQL loads is loaded alike. Where that is probably a misreading, the client is warned.

use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{ColumnBuilder, Context, Error, Field, Result, Severity, bail, error, text};

use super::hints::{self, Evidence, Place};
use super::lines::{Extent, Records};
use super::loader::Loader;
use super::split::{Cell, END_MARKER, Record, Splitter};

pub(super) struct Delimited {
    splitter: Splitter,
    rules: Rules,
}

/// Apart from the splitter, whose record it borrows.
struct Rules {
    options: CopyOptions,
    /// For each column, whether a bare cell and whether a quoted one can stand for NULL.
    nullable: Vec<(bool, bool)>,
    stage: Stage,
    /// Rows in which every cell is empty, and the line of the first.
    empty_rows: (u64, u64),
    /// How the header differs from the columns, which explains a refused row better than anything in that row.
    header_hint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Nothing but blank lines so far.
    Start,
    /// The header has been read. If it named the columns, it was no title.
    AfterHeader {
        named_columns: bool,
    },
    Rows,
    /// After `\.`.
    Ended {
        has_warned: bool,
    },
}

impl Delimited {
    pub fn new(options: CopyOptions, columns: usize) -> Result<Self> {
        let nullable = |column| (!options.force_not_null.contains(&column), options.force_null.contains(&column));
        let nullable = (0..columns).map(nullable).collect();
        let splitter = Splitter::new(&options, columns)?;
        let rules = Rules { options, nullable, stage: Stage::Start, empty_rows: (0, 0), header_hint: None };
        Ok(Self { splitter, rules })
    }
}

impl Records for Delimited {
    #[inline]
    fn read(&mut self, text: &str, is_last: bool, line: u64, loader: &mut Loader) -> Result<Option<Extent>> {
        if let Stage::Ended { has_warned } = &mut self.rules.stage {
            if !*has_warned && !text.trim_ascii().is_empty() {
                *has_warned = true;
                let hint = "A line of only \\. ends the data. If it is a value, put it in quotes.";
                loader.warn("the data after the end-of-copy marker was not loaded".to_owned(), hint);
            }
            return Ok(Some(Extent { length: text.len(), next: text.len(), inner_lines: 0 }));
        }
        let split = self.splitter.split(text, is_last);
        let extent = split.map_err(|error| loader.locate(error, line, Some(self.splitter.failed_column()), None))?;
        if let Some(extent) = extent {
            self.rules.load(self.splitter.record(&text[..extent.length]), line, loader)?;
        }
        Ok(extent)
    }

    fn finish(&mut self, loader: &Loader) {
        if let (count @ 1.., line) = self.rules.empty_rows {
            let rows = if count == 1 { "row has" } else { "rows have" };
            let report = error!(SUCCESSFUL_COMPLETION, "{count} {rows} only separators, starting on line {line}")
                .with_hint("Such rows are loaded, with empty values. Spreadsheets save empty rows that way.");
            loader.notices.push(Severity::Notice, report);
        }
    }
}

impl Rules {
    #[inline]
    fn load(&mut self, record: Record<'_>, line: u64, loader: &mut Loader) -> Result<()> {
        let columns = self.nullable.len();
        if record.len() == 1 {
            if record.raw == END_MARKER {
                self.stage = Stage::Ended { has_warned: false };
                return Ok(());
            }
            // Some DOS programs end a file with Ctrl-Z.
            if columns > 1 && record.raw.bytes().all(|byte| matches!(byte, b' ' | b'\t' | 0x1a)) {
                return Ok(());
            }
        }
        let mut place = Place::Later;
        if self.stage != Stage::Rows {
            let opening = self.read_opening(record, line, loader);
            match opening.map_err(|error| loader.locate(error, line, None, Some(record.raw)))? {
                Some(first) => place = first,
                None => return Ok(()),
            }
        }

        let evidence = Evidence { record, place, options: &self.options };
        if record.len() > columns && !(columns == 0 && record.raw.is_empty()) {
            let mut error = error!(BAD_COPY_FILE_FORMAT, "extra data after last expected column");
            error.hint = self.header_hint.clone().or_else(|| Some(evidence.extra_cells(&loader.fields)));
            return Err(loader.locate(error, line, None, Some(record.raw)));
        }
        let push = |column: usize, field: &Field, builder: &mut ColumnBuilder, context: &Context| {
            match record.cell(column) {
                None => bail!(BAD_COPY_FILE_FORMAT, "missing data for column \"{}\"", field.name),
                Some(cell) if self.is_null(column, cell) => builder.push_null(),
                Some(cell) => text::parse_into(builder, field.ty, cell.text, context)?,
            }
            Ok(())
        };
        let explain = |loader: &Loader, column: usize, mut error: Error| {
            let guess = || evidence.bad_cell(&loader.fields, column, loader.context());
            error.hint = self.header_hint.clone().or_else(guess).or(error.hint.take());
            match record.cell(column) {
                Some(cell) => loader.locate(error, line, Some(column), Some(cell.text)),
                None => loader.locate(error, line, None, Some(record.raw)),
            }
        };
        loader.row(line, record.raw.len(), push, explain)?;

        if columns > 1 && record.raw.len() == columns - 1 {
            let (count, first) = self.empty_rows;
            self.empty_rows = (count + 1, if count == 0 { line } else { first });
        }
        if place != Place::Later && columns > 1 && hints::names_columns(record, &loader.fields) {
            loader
                .warn(format!("line {line} has the names of the columns, and was loaded as a row"), hints::ADD_HEADER);
        }
        Ok(())
    }

    #[inline]
    fn is_null(&self, column: usize, cell: Cell<'_>) -> bool {
        cell.text == self.options.null && {
            let (if_bare, if_quoted) = self.nullable[column];
            if cell.is_bare { if_bare } else { if_quoted }
        }
    }

    /// Takes the records up to the first row. Gives the place of that row, or `None` for one before it.
    #[cold]
    fn read_opening(&mut self, record: Record<'_>, line: u64, loader: &Loader) -> Result<Option<Place>> {
        let fields = &loader.fields;
        if let Stage::AfterHeader { named_columns } = self.stage {
            if !named_columns && fields.len() > 1 && hints::names_columns(record, fields) {
                let error = error!(BAD_COPY_FILE_FORMAT, "the header is not the first line");
                return Err(error.with_hint(hints::TITLE_ABOVE_HEADER));
            }
            self.stage = Stage::Rows;
            return Ok(Some(Place::AfterHeader));
        }
        // Excel reads, and some programs write, a first line that names the separator.
        if let [b's', b'e', b'p', b'=', separator] = *record.raw.trim_matches('"').as_bytes()
            && self.options.format == CopyFormat::Csv
            && fields.len() > 1
        {
            if separator == self.options.delimiter {
                return Ok(None);
            }
            let error = error!(BAD_COPY_FILE_FORMAT, "the \"sep=\" line names another delimiter");
            return Err(error.with_hint(format!("Add {}.", hints::delimiter_option(separator))));
        }
        match self.options.header {
            CopyHeader::Absent => {
                self.stage = Stage::Rows;
                return Ok(Some(Place::First));
            }
            CopyHeader::Present => self.doubt_header(record, line, loader),
            CopyHeader::Match => match_header(record, fields).map_err(|mut error| {
                error.hint = Evidence { record, place: Place::First, options: &self.options }.layout(fields);
                error
            })?,
        }
        self.header_hint = hints::other_columns(record, fields);
        self.stage = Stage::AfterHeader { named_columns: hints::names_columns(record, fields) };
        Ok(None)
    }

    /// HEADER passes over a line unread, which can hide a lost row or swapped columns.
    fn doubt_header(&self, record: Record<'_>, line: u64, loader: &Loader) {
        let fields = &loader.fields;
        if record.len() != fields.len() || hints::names_columns(record, fields) {
            return;
        }
        let cells = || record.texts().zip(fields.iter());
        let parses = |text: &str, field: &Field| text::parse(field.ty, text, loader.context()).is_ok();
        if hints::is_reordered(record, fields) {
            let hint = "Values are taken by position. List the columns in the file's order: COPY name (a, b) FROM ...";
            loader.warn(format!("the header on line {line} has the columns in another order"), hint);
        } else if cells().all(|(text, field)| text == self.options.null || parses(text, field))
            && cells().any(|(text, field)| parses(text, field) && !parses("?", field))
        {
            let hint = "If the file has no header, leave out HEADER.";
            loader.warn(format!("line {line} looks like a row, and was passed over as the header"), hint);
        }
    }
}

fn match_header(record: Record<'_>, fields: &[Field]) -> Result<()> {
    let (got, expected) = (record.len(), fields.len());
    if got != expected {
        bail!(BAD_COPY_FILE_FORMAT, "wrong number of fields in header line: got {got}, expected {expected}");
    }
    for (number, (got, Field { name, .. })) in (1..).zip(record.texts().zip(fields)) {
        if got != name {
            bail!(
                BAD_COPY_FILE_FORMAT,
                "column name mismatch in header line field {number}: got \"{got}\", expected \"{name}\""
            );
        }
    }
    Ok(())
}
