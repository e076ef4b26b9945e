//! The rules of event time, with no clock and no I/O: which windows a row is in, how sessions merge and split, and how
//! far the watermark has come. Pull queries and dataflows both go by them.

mod hop;
mod session;
mod timeline;
mod watermark;

use freshet_types::Micros;
/// An infinite time, like NULL, is in no window.
pub use freshet_types::time::is_finite;
pub use hop::{End, Hop, MAX_WINDOWS_PER_ROW, Pane};
pub use session::sessions;
pub use watermark::{Frontier, Observation, Pace, Rules, Tick, Watermark};

/// The times from `begin` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub begin: Micros,
    pub end: Micros,
}

impl Span {
    #[inline]
    pub fn contains(self, time: Micros) -> bool {
        self.begin <= time && time < self.end
    }
}
