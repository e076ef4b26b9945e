//! All that an expression may know besides its arguments.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::time::{DateStyle, Zone};
use crate::{Interrupt, Micros, Result, Type};

/// The session that a statement runs in. The server's own functions downcast it to reach the catalog.
pub trait Host: Any + Send + Sync {
    /// How a `regclass`, `regtype` or the like is printed.
    fn object_name(&self, ty: Type, oid: u32) -> Option<String>;

    /// How a `regclass`, `regtype` or the like is read.
    fn object_oid(&self, ty: Type, name: &str) -> Result<u32>;
}

#[derive(Clone, Default)]
pub struct Context {
    pub zone: Zone,
    pub date_style: DateStyle,
    /// `now()`: the start of the transaction.
    pub now: Micros,
    pub statement_start: Micros,
    /// Long loops check it.
    pub interrupt: Arc<Interrupt>,
    /// `None` in a continuous query, which must not depend on a session.
    pub host: Option<Arc<dyn Host>>,
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("zone", &self.zone.name()).field("now", &self.now).finish_non_exhaustive()
    }
}
