//! How a join whose sides are both live lays out its state.

use freshet_plan as plan;
use serde::{Deserialize, Serialize};

use super::pairs::{LEFT, RIGHT, tracks};
use super::side::SideForm;
use crate::band::Band;

/// Whether rows of these columns are seldom equal. Those that often are take less room, and make fewer pairs, counted.
fn rarely_repeats(columns: &[plan::Column]) -> bool {
    columns.len() >= 5 || columns.iter().any(|column| column.ty.is_timestamp())
}

/// How a join keeps its sides.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinForm {
    pub sides: [SideForm; 2],
    pub has_totals: [bool; 2],
    /// With the position of its column in each side.
    pub band: Option<(Band, [usize; 2])>,
}

impl JoinForm {
    pub fn of(plan: &plan::Join, append_only: [bool; 2], band: Option<(Band, [usize; 2])>, expires: bool) -> Self {
        // Totals cannot tell which rows have been freed.
        let may_total = plan.condition.is_none() && !expires;
        let side = |side: usize| {
            let may_log = append_only[side] && (may_total || !tracks(plan.kind, side));
            let is_logged = may_log && rarely_repeats(&[&plan.left, &plan.right][side].columns());
            SideForm { time_bytes: if band.is_some() { 8 } else { 0 }, is_logged }
        };
        let has_totals = [LEFT, RIGHT].map(|side| may_total && tracks(plan.kind, 1 - side));
        Self { sides: [LEFT, RIGHT].map(side), has_totals, band }
    }
}
