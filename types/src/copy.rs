//! The options of COPY, which the planner reads and the protocol obeys.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CopyFormat {
    #[default]
    Text,
    Csv,
    Binary,
    /// One JSON object a line, matched by column name.
    JsonLines,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CopyHeader {
    #[default]
    Absent,
    Present,
    /// Present, and it must name the columns in order.
    Match,
}

/// Checked, and with the format's defaults filled in. The `force_*` lists hold positions among the copied columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: CopyHeader,
    /// Whether the COPY lists its columns, which then say how the file is laid out, whatever its header does.
    pub has_column_list: bool,
    /// Whether a line of only `\.` ends the data.
    pub has_end_marker: bool,
    pub quote: u8,
    pub escape: u8,
    pub force_quote: Vec<usize>,
    pub force_not_null: Vec<usize>,
    pub force_null: Vec<usize>,
    /// As the user spelled it. `None` means the client's encoding.
    pub encoding: Option<String>,
    /// `ON_ERROR ignore`: skip rows with a value that its column's type refuses.
    pub ignore_errors: bool,
    /// `ON_CONFLICT ignore`: skip rows with a duplicate key.
    pub ignore_conflicts: bool,
}

impl CopyOptions {
    pub fn new(format: CopyFormat) -> Self {
        let is_csv = format == CopyFormat::Csv;
        Self {
            format,
            delimiter: if is_csv { b',' } else { b'\t' },
            null: if is_csv { "" } else { "\\N" }.to_owned(),
            header: CopyHeader::Absent,
            has_column_list: false,
            has_end_marker: true,
            quote: b'"',
            escape: b'"',
            force_quote: Vec::new(),
            force_not_null: Vec::new(),
            force_null: Vec::new(),
            encoding: None,
            ignore_errors: false,
            ignore_conflicts: false,
        }
    }
}
