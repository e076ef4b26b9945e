//! What a header says of the order of a file's columns.

use freshet_types::Field;

use crate::hints::is_name;
use crate::split::Record;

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
    pub fn finds(&self, record: Record<'_>, fields: &[Field]) -> bool {
        let may_be_name = |cell: usize| {
            let initial = record.cell(cell).and_then(|cell| cell.text.bytes().next());
            initial.is_some_and(|initial| self.initials[usize::from(initial)])
        };
        may_be_name(record.len() - 1) && may_be_name(0) && self.is_header(record, fields)
    }

    fn is_header(&self, record: Record<'_>, fields: &[Field]) -> bool {
        let starts_with_a_name =
            |text: &str| fields.iter().any(|field| is_name(text.trim_start_matches('\u{feff}'), field));
        self.first.as_deref() == Some(record.raw.trim_start_matches('\u{feff}'))
            || (record.texts().next().is_some_and(starts_with_a_name) && order(record, fields).is_some())
    }
}
