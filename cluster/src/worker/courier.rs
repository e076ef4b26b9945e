//! Takes a session's parcels to the server and to the other workers of its team.

use std::sync::Arc;
use std::time::Instant;

use freshet_dataflow::spread::{Destination, Draft, Parcel, Post};
use freshet_peer::lost;
use freshet_state::Space;
use freshet_types::{Error, Interrupt, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Worker;
use super::mesh::Mesh;
use crate::messages::{Assignment, BEAT, Order, Reply, Ticket};

/// To the server, by way of the task that has the connection.
pub struct Line {
    pub orders: mpsc::Receiver<(Order, Vec<u8>)>,
    pub replies: mpsc::Sender<(Reply, Vec<u8>)>,
    pub interrupt: Arc<Interrupt>,
    pub heard_at: Arc<Mutex<Instant>>,
}

pub struct Courier<'a> {
    worker: &'a Worker,
    pub line: Line,
    pub assignment: Assignment,
    /// `None` until one worker has had something to send another.
    mesh: Option<Mesh>,
    /// For a step whose results are copied.
    ticket: Option<Ticket>,
    /// The copies, if they come to this worker.
    draft: Option<Draft>,
}

impl<'a> Courier<'a> {
    pub fn new(worker: &'a Worker, line: Line) -> Self {
        Self { worker, line, assignment: Assignment::default(), mesh: None, ticket: None, draft: None }
    }

    pub fn assign(&mut self, assignment: Assignment) {
        (self.mesh, self.assignment) = (None, assignment);
    }

    pub fn reply(&self, reply: Reply, body: Vec<u8>) -> Result<()> {
        self.line.replies.blocking_send((reply, body)).map_err(lost)
    }

    /// Copies the results of the coming step. `space` is for the draft.
    pub fn start_copying(&mut self, ticket: Ticket, space: Space) -> Result<()> {
        self.ticket = Some(ticket);
        self.draft = (ticket.keeper == self.assignment.own).then(|| Draft::new(space));
        self.open()
    }

    /// After a step, gives all the workers' copies if they have come here.
    pub fn end_copying(&mut self) -> Result<Option<(Ticket, Draft)>> {
        let Some(ticket) = self.ticket.take() else { return Ok(None) };
        self.end_wave();
        loop {
            let is_over = self.await_others();
            self.collect()?;
            if is_over {
                return Ok(self.draft.take().map(|draft| (ticket, draft)));
            }
        }
    }

    fn send_to(&mut self, worker: usize, parcel: Parcel) -> Result<()> {
        let mesh = self.mesh.as_mut().ok_or_else(|| Error::internal("a parcel has come to the wrong worker"));
        mesh.map(|mesh| mesh.send(worker, parcel))
    }
}

impl Post for Courier<'_> {
    fn open(&mut self) -> Result<()> {
        let Assignment { team, placement, own, .. } = &self.assignment;
        if self.mesh.is_none() && placement.workers.len() > 1 {
            self.mesh = Some(Mesh::form(self.worker, *team, &placement.workers, *own)?);
        }
        Ok(())
    }

    fn send(&mut self, parcel: Parcel) -> Result<()> {
        match parcel.destination() {
            Destination::Server => {
                match (self.ticket.filter(|_| parcel.is_result()), &mut self.draft) {
                    (Some(_), Some(draft)) => draft.put(parcel.clone())?,
                    (Some(ticket), None) => self.send_to(ticket.keeper, parcel.clone())?,
                    (None, _) => {}
                }
                self.reply(Reply::Parcel, parcel.into_bytes())
            }
            Destination::Shard(shard) => self.send_to(self.assignment.owners[usize::from(shard)], parcel),
            Destination::Everybody => {
                let (own, all) = (self.assignment.own, 0..self.assignment.placement.workers.len());
                all.filter(|other| *other != own).try_for_each(|other| self.send_to(other, parcel.clone()))
            }
        }
    }

    fn await_room(&mut self) -> bool {
        self.mesh.as_mut().is_none_or(Mesh::await_room)
    }

    fn collect(&mut self) -> Result<Vec<Parcel>> {
        while self.line.interrupt.check().map(|()| self.line.heard_at.lock().elapsed() > 2 * BEAT)? {
            std::thread::sleep(BEAT / 20);
        }
        let mut parcels = self.mesh.as_mut().map_or(Ok(Vec::new()), Mesh::collect)?;
        if let Some(draft) = &mut self.draft {
            parcels.extract_if(.., |parcel| parcel.is_result()).try_for_each(|parcel| draft.put(parcel))?;
        }
        Ok(parcels)
    }

    fn end_wave(&mut self) {
        if let Some(mesh) = &mut self.mesh {
            mesh.end_wave();
        }
    }

    fn await_others(&mut self) -> bool {
        self.mesh.as_mut().is_none_or(Mesh::await_others)
    }
}
