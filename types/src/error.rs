//! The one error type, shaped like PostgreSQL's: a SQLSTATE, a short lower-case message, then detail and hint.

use std::fmt;
use std::io;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Builds an [`Error`] from the name of a [`SqlState`] and a format string.
#[macro_export]
macro_rules! error {
    ($state:ident, $($message:tt)+) => { $crate::Error::new($crate::SqlState::$state, format!($($message)+)) };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// PostgreSQL's five-character error code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const SUCCESSFUL_COMPLETION: Self = Self(*b"00000");
    pub const WARNING: Self = Self(*b"01000");
    pub const PRIVILEGE_NOT_REVOKED: Self = Self(*b"01006");
    pub const PRIVILEGE_NOT_GRANTED: Self = Self(*b"01007");
    pub const CONNECTION_FAILURE: Self = Self(*b"08006");
    pub const PROTOCOL_VIOLATION: Self = Self(*b"08P01");
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const INVALID_GRANT_OPERATION: Self = Self(*b"0LP01");
    pub const CARDINALITY_VIOLATION: Self = Self(*b"21000");
    pub const DATA_EXCEPTION: Self = Self(*b"22000");
    pub const STRING_DATA_RIGHT_TRUNCATION: Self = Self(*b"22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const NULL_VALUE_NOT_ALLOWED: Self = Self(*b"22004");
    pub const INVALID_DATETIME_FORMAT: Self = Self(*b"22007");
    pub const DATETIME_FIELD_OVERFLOW: Self = Self(*b"22008");
    pub const INVALID_TIME_ZONE_DISPLACEMENT: Self = Self(*b"22009");
    pub const INVALID_USE_OF_ESCAPE_CHARACTER: Self = Self(*b"2200C");
    pub const SEQUENCE_LIMIT_EXCEEDED: Self = Self(*b"2200H");
    pub const SUBSTRING_ERROR: Self = Self(*b"22011");
    pub const DIVISION_BY_ZERO: Self = Self(*b"22012");
    pub const INVALID_PRECEDING_OR_FOLLOWING_SIZE: Self = Self(*b"22013");
    pub const INVALID_ARGUMENT_FOR_NTILE: Self = Self(*b"22014");
    pub const INTERVAL_FIELD_OVERFLOW: Self = Self(*b"22015");
    pub const INVALID_ARGUMENT_FOR_NTH_VALUE: Self = Self(*b"22016");
    pub const INVALID_REGULAR_EXPRESSION: Self = Self(*b"2201B");
    pub const INVALID_ARGUMENT_FOR_LOG: Self = Self(*b"2201E");
    pub const INVALID_ARGUMENT_FOR_POWER: Self = Self(*b"2201F");
    pub const INVALID_ARGUMENT_FOR_WIDTH_BUCKET: Self = Self(*b"2201G");
    pub const INVALID_ROW_COUNT_IN_LIMIT: Self = Self(*b"2201W");
    pub const INVALID_ROW_COUNT_IN_OFFSET: Self = Self(*b"2201X");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Self = Self(*b"22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self(*b"22023");
    pub const INVALID_ESCAPE_SEQUENCE: Self = Self(*b"22025");
    pub const ARRAY_SUBSCRIPT_ERROR: Self = Self(*b"2202E");
    pub const INVALID_TABLESAMPLE_ARGUMENT: Self = Self(*b"2202H");
    pub const INVALID_SQL_JSON_SUBSCRIPT: Self = Self(*b"22033");
    pub const NON_NUMERIC_SQL_JSON_ITEM: Self = Self(*b"22036");
    pub const SINGLETON_SQL_JSON_ITEM_REQUIRED: Self = Self(*b"22038");
    pub const SQL_JSON_ARRAY_NOT_FOUND: Self = Self(*b"22039");
    pub const SQL_JSON_MEMBER_NOT_FOUND: Self = Self(*b"2203A");
    pub const SQL_JSON_NUMBER_NOT_FOUND: Self = Self(*b"2203B");
    pub const SQL_JSON_OBJECT_NOT_FOUND: Self = Self(*b"2203C");
    pub const INVALID_TEXT_REPRESENTATION: Self = Self(*b"22P02");
    pub const INVALID_BINARY_REPRESENTATION: Self = Self(*b"22P03");
    pub const BAD_COPY_FILE_FORMAT: Self = Self(*b"22P04");
    pub const UNTRANSLATABLE_CHARACTER: Self = Self(*b"22P05");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const FOREIGN_KEY_VIOLATION: Self = Self(*b"23503");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const CHECK_VIOLATION: Self = Self(*b"23514");
    pub const ACTIVE_SQL_TRANSACTION: Self = Self(*b"25001");
    pub const READ_ONLY_SQL_TRANSACTION: Self = Self(*b"25006");
    pub const NO_ACTIVE_SQL_TRANSACTION: Self = Self(*b"25P01");
    pub const IN_FAILED_SQL_TRANSACTION: Self = Self(*b"25P02");
    pub const IDLE_IN_TRANSACTION_TIMEOUT: Self = Self(*b"25P03");
    pub const INVALID_SQL_STATEMENT_NAME: Self = Self(*b"26000");
    pub const INVALID_AUTHORIZATION: Self = Self(*b"28000");
    pub const INVALID_PASSWORD: Self = Self(*b"28P01");
    pub const DEPENDENT_OBJECTS_STILL_EXIST: Self = Self(*b"2BP01");
    pub const INVALID_CURSOR_NAME: Self = Self(*b"34000");
    pub const INVALID_SAVEPOINT: Self = Self(*b"3B001");
    pub const INVALID_CATALOG_NAME: Self = Self(*b"3D000");
    pub const INVALID_SCHEMA_NAME: Self = Self(*b"3F000");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const DEADLOCK_DETECTED: Self = Self(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const INVALID_NAME: Self = Self(*b"42602");
    pub const NAME_TOO_LONG: Self = Self(*b"42622");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const AMBIGUOUS_COLUMN: Self = Self(*b"42702");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const DUPLICATE_ALIAS: Self = Self(*b"42712");
    pub const DUPLICATE_FUNCTION: Self = Self(*b"42723");
    pub const AMBIGUOUS_FUNCTION: Self = Self(*b"42725");
    pub const GROUPING_ERROR: Self = Self(*b"42803");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const INVALID_FOREIGN_KEY: Self = Self(*b"42830");
    pub const CANNOT_COERCE: Self = Self(*b"42846");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const GENERATED_ALWAYS: Self = Self(*b"428C9");
    pub const RESERVED_NAME: Self = Self(*b"42939");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const UNDEFINED_PARAMETER: Self = Self(*b"42P02");
    pub const DUPLICATE_CURSOR: Self = Self(*b"42P03");
    pub const DUPLICATE_DATABASE: Self = Self(*b"42P04");
    pub const DUPLICATE_PREPARED_STATEMENT: Self = Self(*b"42P05");
    pub const DUPLICATE_SCHEMA: Self = Self(*b"42P06");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const AMBIGUOUS_PARAMETER: Self = Self(*b"42P08");
    pub const AMBIGUOUS_ALIAS: Self = Self(*b"42P09");
    pub const INVALID_COLUMN_REFERENCE: Self = Self(*b"42P10");
    pub const INVALID_FUNCTION_DEFINITION: Self = Self(*b"42P13");
    pub const INVALID_TABLE_DEFINITION: Self = Self(*b"42P16");
    pub const INVALID_OBJECT_DEFINITION: Self = Self(*b"42P17");
    pub const INDETERMINATE_DATATYPE: Self = Self(*b"42P18");
    pub const INVALID_RECURSION: Self = Self(*b"42P19");
    pub const WINDOWING_ERROR: Self = Self(*b"42P20");
    pub const DISK_FULL: Self = Self(*b"53100");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self(*b"53300");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const STATEMENT_TOO_COMPLEX: Self = Self(*b"54001");
    pub const TOO_MANY_COLUMNS: Self = Self(*b"54011");
    pub const TOO_MANY_ARGUMENTS: Self = Self(*b"54023");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const CANT_CHANGE_RUNTIME_PARAM: Self = Self(*b"55P02");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const QUERY_CANCELED: Self = Self(*b"57014");
    pub const ADMIN_SHUTDOWN: Self = Self(*b"57P01");
    pub const TRANSACTION_RESOLUTION_UNKNOWN: Self = Self(*b"08007");
    pub const CANNOT_CONNECT_NOW: Self = Self(*b"57P03");
    pub const DATABASE_DROPPED: Self = Self(*b"57P04");
    pub const IO_ERROR: Self = Self(*b"58030");
    pub const INTERNAL_ERROR: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");

    pub fn parse(code: &str) -> Option<Self> {
        code.as_bytes().try_into().ok().map(Self)
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or("XX000")
    }

    /// Whether a row's own values caused the error, so that the same row always fails and other rows need not.
    pub fn is_caused_by_data(self) -> bool {
        matches!(&self.0[..2], b"21" | b"22" | b"54" | b"0A")
            || [Self::NOT_NULL_VIOLATION, Self::CHECK_VIOLATION].contains(&self)
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Boxed, so that a `Result` is no wider than its value on hot paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Report>);

/// The fields of an error or a notice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where it happened, as in `COPY orders, line 2, column id`.
    pub context: Option<String>,
    /// The character of the query's text that is at fault, counted from 1.
    pub position: Option<usize>,
    pub table: Option<String>,
    pub column: Option<String>,
    pub constraint: Option<String>,
    /// The function of PostgreSQL's that would report it, where drivers go by that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routine: Option<String>,
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(Report {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            context: None,
            position: None,
            table: None,
            column: None,
            constraint: None,
            routine: None,
        }))
    }

    /// 0A000: "`what` is not supported".
    pub fn unsupported(what: impl fmt::Display) -> Self {
        error!(FEATURE_NOT_SUPPORTED, "{what} is not supported")
    }

    /// A prepared statement's columns have changed. pgjdbc and asyncpg prepare it again only for this routine.
    pub fn stale_statement() -> Self {
        let mut error = error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
        error.routine = Some("RevalidateCachedQuery".to_owned());
        error
    }

    /// A state that the code should have made impossible.
    pub fn internal(what: impl fmt::Display) -> Self {
        error!(INTERNAL_ERROR, "internal error: {what}")
    }

    /// "could not `action` `path`", as 53100 if the disk is full.
    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let full = matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        let state = if full { SqlState::DISK_FULL } else { SqlState::IO_ERROR };
        Self::new(state, format!("could not {action} \"{}\": {cause}", path.display()))
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }

    pub fn at(mut self, position: usize) -> Self {
        self.0.position = Some(position);
        self
    }
}

impl Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Report {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(cause) => cause.downcast::<Self>().map_or_else(Self::internal, |ours| *ours),
            ArrowError::OffsetOverflowError(_) => error!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 2 GB"),
            other => Self::internal(other),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Notice,
    Warning,
}

/// A message for the client that does not end its statement.
#[derive(Clone, Debug)]
pub struct Notice {
    pub severity: Severity,
    pub report: Error,
}

/// The notices that a connection has yet to send. Clones share one queue.
#[derive(Clone, Debug, Default)]
pub struct Notices(Arc<Mutex<NoticeQueue>>);

#[derive(Debug, Default)]
struct NoticeQueue {
    notices: Vec<Notice>,
    is_urgent: bool,
}

impl Notices {
    fn queue(&self) -> MutexGuard<'_, NoticeQueue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn notice(&self, message: impl Into<String>) {
        self.push(Severity::Notice, Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    pub fn push(&self, severity: Severity, report: Error) {
        self.queue().notices.push(Notice { severity, report });
    }

    pub fn retain(&self, is_wanted: impl Fn(Severity) -> bool) {
        self.queue().notices.retain(|notice| is_wanted(notice.severity));
    }

    pub fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut *self.queue()).notices
    }

    /// Has the connection send them when the statement next waits, and not only at its end.
    pub fn hurry(&self) {
        self.queue().is_urgent = true;
    }

    pub fn is_urgent(&self) -> bool {
        self.queue().is_urgent
    }
}
