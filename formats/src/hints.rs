//! Guesses why a record of text or CSV was refused, from the ways in which people's files usually differ from what
//! their COPY says. A guess only ever becomes a hint: it never changes how the file is read.

use freshet_types::copy::{CopyFormat, CopyHeader, CopyOptions};
use freshet_types::{Context, DateOrder, Field, Type, text};

use crate::split::{BACKSLASH, Cell, Record};

pub(crate) const ADD_HEADER: &str = "If the first line names the columns, add the HEADER option.";

pub(crate) const TITLE_ABOVE_HEADER: &str =
    "The file seems to have a title above the header, and HEADER passes over one line only. Remove the title.";

const SEPARATORS: &[u8] = b",;\t|";

const NULL_SPELLINGS: &[&str] =
    &["", "na", "n/a", "#n/a", "null", "(null)", "none", "nil", "nan", "\\n", "-", "?", "."];

const TOTALS: &[&str] = &["total", "totals", "subtotal", "grand total", "sum"];

/// Where a record is among the rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    First,
    AfterHeader,
    Later,
}

#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    pub record: Record<'a>,
    pub place: Place,
    pub options: &'a CopyOptions,
}

impl Evidence<'_> {
    fn is_csv(self) -> bool {
        self.options.format == CopyFormat::Csv
    }

    /// Causes that show in the record as a whole.
    pub fn layout(self, fields: &[Field]) -> Option<String> {
        let raw = self.record.raw.trim();
        if fields.len() > 1 && raw.bytes().all(|byte| byte == b' ' || SEPARATORS.contains(&byte)) {
            return Some("The line has only separators, as a spreadsheet saves an empty row. Remove it.".to_owned());
        }
        if self.place == Place::First && raw.starts_with("{\"") && raw.ends_with('}') {
            return Some("The line looks like a JSON object: use FORMAT jsonl.".to_owned());
        }
        if raw.starts_with("sep=") {
            return Some("Remove the \"sep=\" line, or use FORMAT csv with the DELIMITER that it names.".to_owned());
        }
        let unquoted = || raw.split(char::from(self.options.quote)).step_by(2).flat_map(str::bytes);
        let cells_with = |separator: u8| 1 + unquoted().filter(|&byte| byte == separator).count();
        let fits = |&&separator: &&u8| {
            let cells = cells_with(separator);
            let is_better = cells == fields.len() || (self.record.len() == 1 && cells > fields.len());
            separator != self.options.delimiter && fields.len() > 1 && is_better
        };
        if (self.place != Place::Later || self.record.len() == 1)
            && let Some(&separator) = SEPARATORS.iter().find(fits)
        {
            let format = if self.is_csv() { "" } else { "FORMAT csv and " };
            let option = delimiter_option(separator);
            return Some(format!("The values seem to have another separator: use {format}{option}."));
        }
        let filled = self.record.texts().filter(|text| !text.trim().is_empty()).count();
        let may_be_title = filled == 1 && fields.len() > 1 && (self.record.len() == 1 || self.is_wordy());
        match self.place {
            Place::First if may_be_title => Some(
                "If this line is a title above the header, remove it. If it is a row, set DELIMITER to its separator."
                    .to_owned(),
            ),
            Place::AfterHeader if may_be_title => Some(
                "If the file has a title above the header, remove it: HEADER passes over one line only. \
                 If this line is a row, set DELIMITER to its separator."
                    .to_owned(),
            ),
            _ => None,
        }
    }

    /// Another separator that cuts the record into just as many values as there are columns.
    pub fn other_separator(self, fields: &[Field]) -> Option<u8> {
        let unquoted = || self.record.raw.split(char::from(self.options.quote)).step_by(2).flat_map(str::bytes);
        let fits = |separator: &u8| 1 + unquoted().filter(|byte| byte == separator).count() == fields.len();
        SEPARATORS
            .iter()
            .copied()
            .filter(|separator| *separator != self.options.delimiter && fields.len() > 1)
            .find(fits)
    }

    /// Whether every delimiter in the record is a comma between two digits.
    pub fn has_only_decimal_commas(self) -> bool {
        let is_digit = |end: Option<char>| end.is_some_and(|character| character.is_ascii_digit());
        let mut pairs = self.record.texts().zip(self.record.texts().skip(1));
        self.options.delimiter == b','
            && pairs.all(|(left, right)| is_digit(left.chars().next_back()) && is_digit(right.chars().next()))
    }

    /// Whether it starts with a word and has no number, as titles and headers do.
    fn is_wordy(self) -> bool {
        let is_word = |text: &str| text.chars().any(char::is_alphabetic);
        self.record.texts().next().is_some_and(is_word)
            && self.record.texts().all(|text| text.is_empty() || is_word(text))
    }

    pub fn extra_cells(self, fields: &[Field]) -> String {
        if let Some(hint) = self.layout(fields) {
            return hint;
        }
        let is_digit_at = |end: Option<char>| end.is_some_and(|character| character.is_ascii_digit());
        let splits_number = |(left, right): (&str, &str)| {
            is_digit_at(left.chars().next_back())
                && !right.is_empty()
                && right.bytes().all(|byte| byte.is_ascii_digit())
        };
        let mut pairs = self.record.texts().zip(self.record.texts().skip(1));
        let cause = if self.record.texts().skip(fields.len()).all(str::is_empty) {
            "The line ends with a DELIMITER, which starts one more value."
        } else if self.is_csv() && self.record.texts().any(|text| text.starts_with('\'')) {
            "If values are in single quotes, add QUOTE ''''."
        } else if self.is_csv() && self.record.raw.contains("\\\"") {
            "If a backslash protects the quotes inside values, add ESCAPE '\\'."
        } else if !self.is_csv() && self.record.raw.contains('"') {
            "If values are in quotes, use FORMAT csv."
        } else if self.options.delimiter == b',' && pairs.any(splits_number) {
            "A decimal comma, or any other comma in a value that has no quotes, is taken for the DELIMITER."
        } else {
            "A value that holds the DELIMITER must be quoted or escaped."
        };
        format!("The line has more than {} values. {cause}", fields.len())
    }

    /// For a column whose cell, at `position`, is missing or is one that its type refuses.
    pub fn bad_cell(self, fields: &[Field], column: usize, position: usize, context: &Context) -> Option<String> {
        let named = self.record.texts().filter(|text| fields.iter().any(|field| is_name(text, field))).count();
        if 2 * named > fields.len() {
            return Some(self.header());
        }
        let cell = self.record.cell(position);
        let has_escapes = |position: usize| self.record.cell(position).is_some_and(|cell| !cell.is_bare);
        if !self.is_csv() && cell.map_or_else(|| (0..position).any(has_escapes), |cell| !cell.is_bare) {
            return Some(BACKSLASH.to_owned());
        }
        let is_null_word = cell.is_some_and(|cell| !cell.text.is_empty() && is_null_spelling(cell.text));
        if !(is_null_word && self.record.len() == fields.len())
            && let Some(hint) = self.layout(fields)
        {
            return Some(hint);
        }
        let Some(cell) = cell else {
            let (got, expected) = (self.record.len(), fields.len());
            return Some(format!(
                "The line has {got} of {expected} values. Check DELIMITER, look for a line break in a value that has no \
                 quotes, or list the file's columns: COPY name (a, b) FROM ..."
            ));
        };
        if is_null_spelling(cell.text) {
            return Some(self.null(cell, fields.get(column)?));
        }
        let has_digits = cell.text.bytes().any(|byte| byte.is_ascii_digit());
        if self.place != Place::Later && self.is_wordy() && !has_digits {
            return Some(self.header());
        }
        let is_total =
            |text: &str| TOTALS.iter().any(|word| text.trim().trim_end_matches(':').eq_ignore_ascii_case(word));
        if is_total(cell.text) {
            return Some("The line looks like a row of totals. Remove it.".to_owned());
        }
        if self.place == Place::AfterHeader && !self.record.raw.bytes().any(|byte| byte.is_ascii_digit()) {
            return Some("If this line is a second row of the header, such as one of units, remove it.".to_owned());
        }
        spelling(cell.text.trim(), fields.get(column)?, context)
    }

    fn header(self) -> String {
        match self.place {
            Place::First => ADD_HEADER,
            Place::AfterHeader => TITLE_ABOVE_HEADER,
            Place::Later if self.options.header == CopyHeader::Absent => {
                "This line looks like a header. Remove any title above the header, and add the HEADER option."
            }
            Place::Later => "This line looks like a header. HEADER passes over the first line only: remove any title.",
        }
        .to_owned()
    }

    fn null(self, cell: Cell<'_>, field: &Field) -> String {
        if self.is_csv() && !cell.is_bare && cell.text == self.options.null {
            return format!(
                "A value in quotes is never NULL, unless you add FORCE_NULL ({}).",
                text::quote_ident(&field.name)
            );
        }
        format!("If this stands for a missing value, add NULL '{}'.", cell.text)
    }
}

/// For a value that its column's type refuses.
pub(crate) fn spelling(value: &str, field: &Field, context: &Context) -> Option<String> {
    let is_within = |quote: char| value.len() > 1 && value.starts_with(quote) && value.ends_with(quote);
    if is_within('\'') {
        return Some("If values are in single quotes, use FORMAT csv with QUOTE ''''.".to_owned());
    }
    if is_within('"') {
        return Some("If values are in double quotes, use FORMAT csv with its usual QUOTE.".to_owned());
    }
    if value.starts_with('\u{feff}') {
        return Some("The value starts with a byte-order mark, as if two files had been joined.".to_owned());
    }
    if value.starts_with('#') && value.ends_with(['!', '?']) {
        return Some(
            "This is a spreadsheet's error in place of a value. Mend the cell, or add ON_ERROR ignore.".into(),
        );
    }
    if value.contains(|character: char| character.is_numeric() && !character.is_ascii()) {
        return Some("Only the ASCII digits 0 to 9 are read as digits.".to_owned());
    }
    match field.ty.ty {
        Type::INT2 | Type::INT4 | Type::INT8 if value.contains('.') && value.parse::<f64>().is_ok() => Some(
            "An integer column takes no decimal point. Save whole numbers without one, or make the column numeric."
                .to_owned(),
        ),
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ if is_serial_date(value) => Some(
            "This looks like a spreadsheet's count of days. Format the cells as dates, like 2024-12-31.".to_owned(),
        ),
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ if let Some((unit, divisor)) = unix_unit(value) => {
            Some(format!(
                "This looks like a Unix time, in {unit} since 1970. Load the column as bigint or numeric, and convert it \
                 with to_timestamp({}{divisor}).",
                text::quote_ident(&field.name)
            ))
        }
        Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::INTERVAL
            if value.contains(',') && text::parse(field.ty, &value.replace(',', "."), context).is_ok() =>
        {
            Some("A fraction of a second takes a decimal point, not a decimal comma.".to_owned())
        }
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => Some(date_style(value, field, context)),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => {
            let is_decorated = |character: char| ", '\u{a0}\u{202f}$€£¥%".contains(character);
            (value.contains(is_decorated) && value.contains(|character: char| character.is_ascii_digit())).then(|| {
                "Numbers take a decimal point, and no decimal comma, thousands separator or unit. Save the file that \
                     way, or load the column as text and convert it with replace()."
                    .to_owned()
            })
        }
        _ => None,
    }
}

/// The unit of a number that, counted from 1970, is a time between 1973 and 2286, and what makes it seconds.
fn unix_unit(value: &str) -> Option<(&'static str, &'static str)> {
    match value.parse::<f64>().ok()? {
        1e8..1e10 => Some(("seconds", "")),
        1e11..1e13 => Some(("milliseconds", " / 1e3")),
        1e14..1e16 => Some(("microseconds", " / 1e6")),
        1e17..1e19 => Some(("nanoseconds", " / 1e9")),
        _ => None,
    }
}

/// Spreadsheets count days from 1900, so five digits reach from 1927 to 2173.
fn is_serial_date(value: &str) -> bool {
    value.parse::<f64>().is_ok_and(|days| (10_000.0..100_000.0).contains(&days))
}

fn date_style(value: &str, field: &Field, context: &Context) -> String {
    for (order, name) in [(DateOrder::Dmy, "DMY"), (DateOrder::Mdy, "MDY"), (DateOrder::Ymd, "YMD")] {
        let mut other = context.clone();
        other.date_style.order = order;
        if text::parse(field.ty, value, &other).is_ok() {
            return format!("The date has its parts in another order: SET DateStyle = 'ISO, {name}' before the COPY.");
        }
    }
    "No DateStyle reads this. Write dates as 2024-12-31, or load the column as text and convert it.".to_owned()
}

fn is_null_spelling(text: &str) -> bool {
    NULL_SPELLINGS.iter().any(|spelling| text.trim().eq_ignore_ascii_case(spelling))
}

/// Whether a person would take `text` for the column's name, as `Order ID` for `order_id`.
pub(crate) fn is_name(text: &str, field: &Field) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|character| !" _-".contains(*character)).flat_map(char::to_lowercase)
    }
    letters(text).eq(letters(&field.name))
}

pub(crate) fn names_columns(record: Record<'_>, fields: &[Field]) -> bool {
    record.len() == fields.len() && record.texts().zip(fields).all(|(text, field)| is_name(text, field))
}

/// Whether a header has the name of one column in the place of another.
pub(crate) fn is_reordered(header: Record<'_>, fields: &[Field]) -> bool {
    let is_misplaced = |(text, own): (&str, &Field)| !is_name(text, own) && fields.iter().any(|f| is_name(text, f));
    header.texts().zip(fields).any(is_misplaced)
}

/// For a header that names most of the columns, but not just those, or not in their order.
pub(crate) fn other_columns(header: Record<'_>, fields: &[Field]) -> Option<String> {
    let named = header.texts().filter(|text| fields.iter().any(|field| is_name(text, field))).count();
    let (got, expected) = (header.texts().filter(|text| !text.trim().is_empty()).count(), fields.len());
    let list = "list the file's columns in its order: COPY name (a, b) FROM ...";
    if 2 * named <= got.min(expected) {
        None
    } else if got > expected {
        Some(format!("The header names {got} columns, and the COPY takes {expected}. Remove the others from the file."))
    } else if header.len() < expected {
        Some(format!("The header names only {got} of the {expected} columns: {list}"))
    } else {
        is_reordered(header, fields).then(|| format!("The header has the columns in another order: {list}"))
    }
}

pub(crate) fn delimiter_option(separator: u8) -> String {
    match separator {
        b'\t' => "DELIMITER E'\\t'".to_owned(),
        _ => format!("DELIMITER '{}'", char::from(separator)),
    }
}
