//! State that may outgrow memory: operators' groups and rows, and key indexes.
//!
//! A [`Store`] is an ordered map of bytes, RocksDB in the server. Each owner has a [`Space`], a range of its keys, and
//! works on it through a write-back cache, usually a [`Table`]. The store is consistent only after every owner has
//! flushed, which is when a checkpoint copies it.

mod compare;
mod entries;
mod entry;
mod evicted;
mod gap;
mod gathered;
mod list;
mod locator;
pub mod memory;
mod numbers;
mod parts;
mod sort;
mod space;
mod store;
mod table;

pub use compare::{compare, same};
pub use evicted::Evicted;
pub use gathered::Gathered;
pub use locator::{Locator, Spot};
pub use numbers::{AHEAD, Numbers};
pub use parts::{Item, Parts};
pub use sort::sort_by_bytes;
pub use space::Space;
pub use store::{
    Direction, Fill, LEAST_SET_ASIDE_BYTES, Pending, PrefixVisitor, Store, Visitor, Writer, hold_back, prefix_end,
    scan_one_by_one,
};
pub use table::Table;
