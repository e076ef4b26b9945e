//! What a header says of the order of a file's columns.

use std::sync::Arc;

use freshet_types::copy::CopyOptions;
use freshet_types::{Context, Field, Notices, Result, error};

use crate::hints::{self, Evidence, Place, is_name};
use crate::lines::{Extent, Lines, Records};
use crate::loader::{Loader, clip};
use crate::split::{Record, Splitter};

/// The columns that a file's header names, which need not be all of `fields`. Fails if it names anything else.
pub fn named_columns(data: &[u8], relation: &str, fields: Arc<[Field]>, options: &CopyOptions) -> Result<Vec<usize>> {
    let mut named = Vec::new();
    let probe = Probe { splitter: Splitter::new(options, fields.len())?, options, named: &mut named };
    let mut lines = Lines::new(probe, options.encoding.as_deref())?;
    let mut loader = Loader::new(relation.to_owned(), fields, false, Context::default(), Notices::default());
    for piece in data.chunks(4096).chain([&[][..]]) {
        let outcome = lines.read(piece, piece.is_empty(), &mut loader);
        if !lines.records.named.is_empty() {
            break;
        }
        outcome?;
    }
    Ok(named)
}

/// Reads up to the header, and passes over the rest.
struct Probe<'a> {
    splitter: Splitter,
    options: &'a CopyOptions,
    named: &'a mut Vec<usize>,
}

impl Records for Probe<'_> {
    fn read(&mut self, text: &str, is_last: bool, line: u64, loader: &mut Loader) -> Result<Option<Extent>> {
        if !self.named.is_empty() {
            return Ok(Some(Extent { length: text.len(), next: text.len(), inner_lines: 0 }));
        }
        let split = self.splitter.split(text, is_last).map_err(|error| loader.locate(error, line, None, None))?;
        let Some(extent) = split else { return Ok(None) };
        let (record, fields) = (self.splitter.record(&text[..extent.length]), &loader.fields);
        if record.texts().all(|name| name.trim().is_empty()) || record.raw.trim_matches('"').starts_with("sep=") {
            return Ok(Some(extent));
        }
        let mut named = Vec::new();
        for name in record.texts() {
            let column = fields
                .iter()
                .position(|field| field.name == name)
                .or_else(|| fields.iter().position(|field| is_name(name, field)));
            let fault = match column {
                Some(column) if !named.contains(&column) => {
                    named.push(column);
                    continue;
                }
                Some(_) => "twice",
                None => "but there is no such column",
            };
            let separator = Evidence { record, place: Place::First, options: self.options }.other_separator(fields);
            let separator = separator.or_else(|| name.bytes().find(|byte| b",;	|".contains(byte)));
            let hint = match separator {
                Some(separator) => format!("The values seem to have another separator: use {}.", hints::delimiter_option(separator)),
                None if !named.is_empty() => "Remove that column from the file, with its separator if it is empty.".to_owned(),
                None => "The first line must name columns, with no title above it. If there is no header, set HEADER to false.".to_owned(),
            };
            let error = error!(BAD_COPY_FILE_FORMAT, "the header has \"{}\" {fault}", clip(name, 63)).with_hint(hint);
            return Err(loader.locate(error, line, None, Some(record.raw)));
        }
        *self.named = named;
        Ok(Some(extent))
    }

    fn finish(&mut self, _: &Loader) {}
}

/// For each column, the cell that names it, if the record names every column once and nothing else.
pub(crate) fn order(record: Record<'_>, fields: &[Field]) -> Option<Vec<usize>> {
    if record.len() != fields.len() {
        return None;
    }
    let names: Vec<_> = record.texts().map(|text| text.trim_start_matches('\u{feff}')).collect();
    let place = |field: &Field| {
        names.iter().position(|name| *name == field.name).or_else(|| names.iter().position(|name| is_name(name, field)))
    };
    let order: Vec<_> = fields.iter().map(place).collect::<Option<_>>()?;
    (0..names.len()).all(|cell| order.contains(&cell)).then_some(order)
}

/// Finds a header that comes again, as where two exports have been joined. It costs a row two comparisons of a byte.
pub(crate) struct Repeats {
    /// The first header as it was written, unless it could be a row.
    first: Option<String>,
    /// The bytes with which a column's name can begin.
    initials: [bool; 256],
}

impl Repeats {
    pub fn of(header: Record<'_>, fields: &[Field]) -> Self {
        let mut initials = [false; 256];
        let names = fields.iter().map(|field| field.name.as_str()).chain(header.texts()).chain(["\u{feff}"]);
        for initial in names.filter_map(|name| name.bytes().next()) {
            initials[usize::from(initial.to_ascii_lowercase())] = true;
            initials[usize::from(initial.to_ascii_uppercase())] = true;
        }
        let is_wordy = header.texts().all(|text| text.starts_with(char::is_alphabetic));
        Self { first: is_wordy.then(|| header.raw.to_owned()), initials }
    }

    #[inline]
    fn may_be_name(&self, cell: &str) -> bool {
        cell.bytes().next().is_some_and(|initial| self.initials[usize::from(initial)])
    }

    #[inline]
    pub fn finds(&self, record: Record<'_>, fields: &[Field]) -> bool {
        let may_be_name = |cell: usize| record.cell(cell).is_some_and(|cell| self.may_be_name(cell.text));
        may_be_name(record.len() - 1) && may_be_name(0) && self.is_header(record, fields)
    }

    /// False only if it [finds](Self::finds) no record without quotes that has these first and last cells.
    #[inline]
    pub fn may_find(&self, first: &str, last: &str, fields: &[Field]) -> bool {
        self.may_be_name(last) && self.may_be_name(first) && {
            let first = first.trim_start_matches('\u{feff}');
            self.first.as_ref().is_some_and(|header| header.starts_with(first))
                || fields.iter().any(|field| is_name(first, field))
        }
    }

    fn is_header(&self, record: Record<'_>, fields: &[Field]) -> bool {
        let starts_with_a_name =
            |text: &str| fields.iter().any(|field| is_name(text.trim_start_matches('\u{feff}'), field));
        self.first.as_deref() == Some(record.raw.trim_start_matches('\u{feff}'))
            || (record.texts().next().is_some_and(starts_with_a_name) && order(record, fields).is_some())
    }
}
