//! The PostgreSQL wire protocol, to and from Arrow.
//!
//! [`serve`] takes a socket through `startup` and into the loop of `connection`, which hands each message to `simple`
//! or `extended`. Both run a `statement` in the server's [`Session`] and `deliver` its rows. Below them, `wire` owns the
//! socket, `frontend` decodes pgwire's messages and `backend` encodes them. `copy_in` and `copy_out` carry COPY.

mod backend;
mod connection;
mod copy_in;
mod copy_out;
mod deliver;
mod driver;
mod extended;
mod frontend;
mod mailbox;
mod portal;
mod row;
mod scram;
mod session;
mod shared_rows;
mod simple;
mod startup;
mod statement;
#[cfg(test)]
mod tests;
mod tls;
mod vigil;
mod wire;

pub use connection::serve;
pub use mailbox::{Mailbox, Notification};
pub use scram::{Exchange, is_password};
pub use session::*;
pub use tls::{Tls, crypto_provider, end_point};
