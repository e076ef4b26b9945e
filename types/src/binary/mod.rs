//! The binary form of every type, as PostgreSQL's protocol and `COPY ... (FORMAT binary)` carry it.
//!
//! Numbers are big-endian, and dates and timestamps count from the year 2000.

mod input;
mod output;

pub use input::{parse, parse_into};
pub use output::Writer;

use crate::Micros;
use crate::time::{DAY, POSTGRES_EPOCH_DAYS};

const EPOCH_MICROS: Micros = POSTGRES_EPOCH_DAYS as Micros * DAY;
const JSONB_VERSION: u8 = 1;
/// That of IPv6 is the next.
const IPV4_FAMILY: u8 = 2;

/// The sign word of a `numeric`.
mod sign {
    pub const POSITIVE: u16 = 0;
    pub const NEGATIVE: u16 = 0x4000;
    pub const NAN: u16 = 0xc000;
    pub const INFINITY: u16 = 0xd000;
    pub const NEG_INFINITY: u16 = 0xf000;
}
