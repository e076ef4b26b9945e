//! Loads records of text and CSV: the header, what is passed over, NULLs, and the values.
//!
//! A header that the COPY leaves to speak for the file is followed. Otherwise what PostgreSQL loads is loaded alike,
//! and where that is probably a misreading, the client is warned.

use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{ColumnBuilder, Context, Error, Field, Result, Severity, bail, error, text};

use crate::grid::Grid;
use crate::header::{self, Repeats};
use crate::hints::{self, Evidence, Place};
use crate::lines::{Extent, Records};
use crate::loader::Loader;
use crate::split::{Cell, END_MARKER, Record, Splitter};

pub(crate) struct Delimited {
    splitter: Splitter,
    grid: Grid,
    /// How many records are read one by one before the grid is tried again.
    respite: usize,
    rules: Rules,
}

/// The grid is worth trying for this many records.
const FEW_RECORDS: usize = if cfg!(test) { 2 } else { 16 };

/// Where it has found fewer, or a bad value, this many are read one by one.
const RESPITE: usize = if cfg!(test) { 1 } else { 1024 };

/// Apart from the splitter, whose record it borrows.
struct Rules {
    options: CopyOptions,
    /// For each column, whether a bare cell and whether a quoted one can stand for NULL.
    nullable: Vec<(bool, bool)>,
    stage: Stage,
    /// For each column, the position of its cell.
    order: Vec<usize>,
    repeats: Option<Repeats>,
    empty_rows: Tally,
    repeated_headers: Tally,
    /// How the header differs from the columns, which explains a refused row better than anything in that row.
    header_hint: Option<String>,
}

/// Lines of one kind.
#[derive(Default)]
struct Tally {
    count: u64,
    first: u64,
}

impl Tally {
    fn add(&mut self, line: u64) {
        if self.count == 0 {
            self.first = line;
        }
        self.count += 1;
    }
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
        let grid = Grid::new(&options, columns);
        let rules = Rules {
            options,
            nullable,
            stage: Stage::Start,
            order: (0..columns).collect(),
            repeats: None,
            empty_rows: Tally::default(),
            repeated_headers: Tally::default(),
            header_hint: None,
        };
        Ok(Self { splitter, grid, respite: 0, rules })
    }

    /// Loads the plain records that `text` starts with, unless one of them needs a closer look.
    #[inline(never)]
    fn read_plain(&mut self, text: &str, line: u64, loader: &mut Loader) -> Result<Option<Extent>> {
        let Self { grid, rules, .. } = self;
        let (room, last) = (loader.room(), rules.order.len() - 1);
        let mut records = grid.cut(text, room);
        if let Some(repeats) = &rules.repeats {
            let may_repeat = |&record: &usize| {
                let cell = |position| &text[grid.cell(record, position)];
                repeats.may_find(cell(0), cell(last), &loader.fields)
            };
            records = (0..records).find(may_repeat).unwrap_or(records);
        }
        let next = grid.start(records);
        let push = |column: usize, field: &Field, builder: &mut ColumnBuilder, context: &Context| {
            let (position, null) = (rules.order[column], rules.nullable[column].0.then_some(&*rules.options.null));
            let cells = (0..records).map(|record| grid.cell(record, position));
            text::parse_all_into(builder, field.ty, text, cells, null, context)
        };
        let is_loaded = records > 1 && loader.rows(line..line + records as u64, next, push)?;
        let is_at_end = || memchr::memchr2(b'\n', b'\r', &text.as_bytes()[next..]).is_none();
        if (records > 1 && !is_loaded) || (records < FEW_RECORDS.min(room) && !is_at_end()) {
            self.respite = RESPITE;
        }
        Ok(is_loaded.then(|| Extent { length: next, next, inner_lines: records as u64 - 1 }))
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
        // A record of one cell may be a blank line or the end marker.
        if self.rules.stage == Stage::Rows && self.rules.order.len() > 1 {
            if self.respite > 0 {
                self.respite -= 1;
            } else if let Some(extent) = self.read_plain(text, line, loader)? {
                return Ok(Some(extent));
            }
        }
        let split = self.splitter.split(text, is_last);
        let extent = split.map_err(|error| loader.locate(error, line, Some(self.splitter.failed_column()), None))?;
        if let Some(extent) = extent {
            self.rules.load(self.splitter.record(&text[..extent.length]), line, loader)?;
        }
        Ok(extent)
    }

    fn finish(&mut self, loader: &Loader) {
        let notice = |message: String, hint: &str| {
            loader.notices.push(Severity::Notice, error!(SUCCESSFUL_COMPLETION, "{message}").with_hint(hint));
        };
        if let Tally { count: count @ 1.., first } = self.rules.empty_rows {
            let rows = if count == 1 { "row has" } else { "rows have" };
            let message = format!("{count} {rows} only separators, starting on line {first}");
            match self.rules.follows_header() {
                true => notice(format!("{message}: passed over"), "To load them as rows, list the columns."),
                false => {
                    notice(message, "Such rows are loaded, with empty values. Spreadsheets save empty rows that way.")
                }
            }
        }
        if let Tally { count: count @ 1.., first } = self.rules.repeated_headers {
            let lines = if count == 1 { "line repeats" } else { "lines repeat" };
            let message = format!("{count} {lines} the header, starting on line {first}: passed over");
            notice(message, "To load them as rows, use HEADER match.");
        }
        if self.splitter.has_dropped_a_backslash() {
            loader.warn("a backslash that starts no escape was dropped".to_owned(), crate::split::BACKSLASH);
        }
    }
}

impl Rules {
    fn follows_header(&self) -> bool {
        self.options.header == CopyHeader::Present && !self.options.has_column_list
    }

    fn follow(&mut self, header: Record<'_>, line: u64, loader: &Loader) -> bool {
        let Some(order) = header::order(header, &loader.fields).filter(|_| self.follows_header()) else { return false };
        let is_plain = header.texts().zip(loader.fields.iter()).all(|(text, field)| text == field.name);
        if order != self.order || (!is_plain && self.stage == Stage::Start) {
            loader.notices.notice(format!("the columns were matched by name to the header on line {line}"));
        }
        self.order = order;
        true
    }

    /// Gives whether the record is passed over.
    #[cold]
    fn read_second_header(&mut self, record: Record<'_>, line: u64, loader: &Loader) -> bool {
        // In a file of one column, a word that is also the header may well be a value.
        let is_header = loader.fields.len() > 1 || record.raw.starts_with('\u{feff}');
        if is_header && self.options.header == CopyHeader::Present {
            self.follow(record, line, loader);
            self.repeated_headers.add(line);
            return true;
        }
        self.repeats = None;
        let hint = "If two files have been joined, remove the second header.";
        loader.warn(format!("line {line} repeats the header, and was taken for a row"), hint);
        false
    }
    #[inline]
    fn load(&mut self, record: Record<'_>, line: u64, loader: &mut Loader) -> Result<()> {
        let columns = self.nullable.len();
        if record.len() == 1 {
            if record.raw == END_MARKER && self.options.has_end_marker {
                self.stage = Stage::Ended { has_warned: false };
                return Ok(());
            }
            // Some DOS programs end a file with Ctrl-Z.
            let is_above_header = self.stage == Stage::Start && self.follows_header();
            if (columns > 1 || is_above_header) && record.raw.bytes().all(|byte| matches!(byte, b' ' | b'\t' | 0x1a)) {
                return Ok(());
            }
        }
        if record.len() > 1 && record.raw.len() == record.len() - 1 {
            self.empty_rows.add(line);
            if self.follows_header() {
                return Ok(());
            }
        }
        if self.repeats.as_ref().is_some_and(|repeats| repeats.finds(record, &loader.fields))
            && !matches!(self.stage, Stage::AfterHeader { named_columns: false })
            && self.read_second_header(record, line, loader)
        {
            return Ok(());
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
            match record.cell(self.order[column]) {
                None => bail!(BAD_COPY_FILE_FORMAT, "missing data for column \"{}\"", field.name),
                Some(cell) if self.is_null(column, cell) => builder.push_null(),
                Some(cell) => text::parse_into(builder, field.ty, cell.text, context)?,
            }
            Ok(())
        };
        let explain = |loader: &Loader, column: usize, mut error: Error| {
            let guess = || evidence.bad_cell(&loader.fields, column, self.order[column], loader.context());
            error.hint = self.header_hint.clone().or_else(guess).or(error.hint.take());
            match record.cell(self.order[column]) {
                Some(cell) => loader.locate(error, line, Some(column), Some(cell.text)),
                None => loader.locate(error, line, None, Some(record.raw)),
            }
        };
        loader.row(line, record.raw.len(), push, explain)?;

        if place == Place::First
            && evidence.has_only_decimal_commas()
            && let Some(separator) = evidence.other_separator(&loader.fields)
        {
            let hint = format!("If the commas are decimal commas, use {}.", hints::delimiter_option(separator));
            loader.warn(format!("line {line} was cut at commas between digits, and has another separator"), &hint);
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
            if !named_columns && fields.len() > 1 && header::order(record, fields).is_some() {
                let error = error!(BAD_COPY_FILE_FORMAT, "the header is not the first line");
                return Err(error.with_hint(hints::TITLE_ABOVE_HEADER));
            }
            self.stage = Stage::Rows;
            return Ok(Some(Place::AfterHeader));
        }
        // Excel reads, and some programs write, a first line that names the separator.
        if let [b's', b'e', b'p', b'=', separator] = *record.raw.trim_matches('"').as_bytes()
            && self.options.format == CopyFormat::Csv
            && (fields.len() > 1 || self.follows_header())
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
            CopyHeader::Present => {
                if self.follow(record, line, loader) {
                    self.repeats = Some(Repeats::of(record, fields));
                    self.stage = Stage::AfterHeader { named_columns: true };
                    return Ok(None);
                }
                self.doubt_header(record, line, loader)?
            }
            CopyHeader::Match => match_header(record, fields).map_err(|mut error| {
                error.hint = Evidence { record, place: Place::First, options: &self.options }.layout(fields);
                error
            })?,
        }
        self.repeats = Some(Repeats::of(record, fields));
        self.header_hint = hints::other_columns(record, fields);
        self.stage = Stage::AfterHeader { named_columns: hints::names_columns(record, fields) };
        Ok(None)
    }

    /// HEADER passes over a line unread, which can hide a lost row or swapped columns.
    fn doubt_header(&self, record: Record<'_>, line: u64, loader: &Loader) -> Result<()> {
        let fields = &loader.fields;
        let evidence = Evidence { record, place: Place::First, options: &self.options };
        if record.len() == 1
            && let Some(separator) = evidence.other_separator(fields)
        {
            let option = hints::delimiter_option(separator);
            let format = if self.options.format == CopyFormat::Csv { "" } else { "FORMAT csv and " };
            return Err(error!(BAD_COPY_FILE_FORMAT, "the header is not separated by the DELIMITER")
                .with_hint(format!("The values seem to have another separator: use {format}{option}.")));
        }
        if record.len() != fields.len() || hints::names_columns(record, fields) {
            return Ok(());
        }
        let cells = || record.texts().zip(fields.iter());
        let parses = |text: &str, field: &Field| text::parse(field.ty, text, loader.context()).is_ok();
        if hints::is_reordered(record, fields) {
            let hint = "Values are taken by position. List the columns in the file's order: COPY name (a, b) FROM ...";
            if self.follows_header() {
                let error = error!(BAD_COPY_FILE_FORMAT, "the header names only some of the columns, in another order");
                return Err(error.with_hint(hint));
            }
            loader.warn(format!("the header on line {line} has the columns in another order"), hint);
        } else if cells().all(|(text, field)| text == self.options.null || parses(text, field))
            && cells().any(|(text, field)| parses(text, field) && !parses("?", field))
        {
            let hint = "If the file has no header, leave out HEADER.";
            loader.warn(format!("line {line} looks like a row, and was passed over as the header"), hint);
        }
        Ok(())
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
