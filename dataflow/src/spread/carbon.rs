//! How one stream's changes reach the next without leaving their cluster.
//!
//! Shards send their results to the server, and a copy to one worker. That collates and nets them just as the server does, so its
//! *carbon* has the changes that the server stores, in their order. A reader's leaf then runs there, and deals the parcels that it
//! would have dealt on the server. So a carbon is only a short cut: a step gives the same with one as without.

use freshet_plan::{Column, Scan, ScanColumn};
use freshet_state::Space;
use freshet_state::memory::Reservation;
use freshet_types::{Delta, Result, SqlState, Type, batch_of, error};

use super::collation::Collator;
use super::parcel::{Parcel, Parcels};
use crate::net::Net;
use crate::physical::PhysicalPlan;
use crate::rows::{Selection, footprint};
use crate::state::damaged;

/// The columns of a carbon that a scan reads. `None` if it reads anything that only the server knows, such as offsets.
pub(super) fn slots(scan: &Scan) -> Option<Vec<(usize, Type)>> {
    let slot = |(column, source): &(Column, _)| match *source {
        ScanColumn::Slot(slot) => Some((slot, column.ty)),
        _ => None,
    };
    scan.columns.iter().map(slot).collect()
}

/// The results of a step, as they come.
pub struct Draft {
    /// `None` once they have been too many for the memory that is to spare.
    parcels: Option<Parcels>,
    space: Space,
}

impl Draft {
    /// `space` is for it alone, and is left empty.
    pub fn new(space: Space) -> Self {
        Self { parcels: Some(Parcels::new(space.child(0))), space }
    }

    pub fn put(&mut self, parcel: Parcel) -> Result<()> {
        self.parcels.as_mut().map_or(Ok(()), |parcels| parcels.put(parcel))?;
        self.parcels.take_if(|parcels| parcels.has_spilled).map_or(Ok(()), |mut parcels| parcels.clear())
    }

    /// `None` if there is no room for it.
    pub fn finish(self, plan: &PhysicalPlan, check: &dyn Fn() -> Result<()>) -> Result<Option<Carbon>> {
        let Some(mut parcels) = self.parcels else { return Ok(None) };
        let (output, net_space) = (Selection::new(&plan.rel.columns(), &plan.columns)?, self.space.child(1));
        let mut net = Net::new(&output.types, &net_space, true);
        Collator::of(plan)?.collate(&mut parcels, check, &mut |delta| net.push(output.project(delta)?))?;
        let mut changes = Vec::new();
        let mut keep = |copies: Delta| {
            let room = self.space.reserve_spare(footprint(&copies));
            changes.push((copies, room.ok_or_else(|| error!(OUT_OF_MEMORY, "there is no room for a carbon"))?));
            Ok(())
        };
        match net.finish(check, &mut |delta| delta.for_each_copy(&mut keep)) {
            Err(error) if error.state == SqlState::OUT_OF_MEMORY => net_space.clear().map(|()| None),
            outcome => outcome.map(|()| Some(Carbon { types: output.types.clone(), changes })),
        }
    }
}

pub struct Carbon {
    types: Vec<Type>,
    changes: Vec<(Delta, Reservation)>,
}

impl Carbon {
    pub fn change_count(&self) -> u64 {
        self.changes.iter().map(|(delta, _)| delta.len() as u64).sum()
    }

    /// `None` if it lacks one of the scan's columns.
    pub(super) fn slots_for(&self, scan: &Scan) -> Option<Vec<(usize, Type)>> {
        slots(scan).filter(|all| all.iter().all(|(slot, ty)| self.types.get(*slot) == Some(ty)))
    }

    pub(super) fn read(&self, scan: &Scan) -> Result<Vec<Delta>> {
        let slots = self.slots_for(scan).ok_or_else(damaged)?;
        let read = |(delta, _): &(Delta, _)| {
            let columns = slots.iter().map(|(slot, _)| delta.batch.column(*slot).clone()).collect();
            Ok(Delta { batch: batch_of(columns, delta.len())?, weights: delta.weights.clone() })
        };
        self.changes.iter().map(read).collect()
    }
}
