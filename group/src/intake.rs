//! A standby's end of the link from the primary.

use freshet_storage::{Landing, adopt_copy};
use freshet_types::{Epoch, Error, Result, bail};
use parking_lot::MutexGuard;

use crate::audit;
use crate::following::{Arrival, Following};
use crate::home::Fitness;
use crate::messages::{Beat, Greeting, Report, Shipment};
use crate::node::{Attached, Event, Node, TICK};
use freshet_peer::{Connection, lost};

/// While it catches up, it syncs and reports after this many records.
const RECORDS_IN_A_SYNC: u32 = 512;

struct Link<'a> {
    node: &'a Node,
    connection: Connection,
    greeting: Greeting,
    number: u64,
}

/// Takes what a primary ships, until the link fails or another takes its place.
pub async fn run(node: &Node, connection: Connection, greeting: Greeting) -> Result<()> {
    let number = node.update(|state, _| {
        let is_accepted = !node.options.is_witness && state.member.accept(greeting.term);
        state.link += u64::from(is_accepted);
        is_accepted.then_some(state.link)
    });
    let mut link = Link { node, connection, greeting, number: number.ok_or_else(|| lost("its term has ended"))? };
    node.keep_promise(greeting.term)?;
    let has_data = node.state.lock().has_data;
    match node.attached.get() {
        None if has_data => Err(lost("the database is not open yet")),
        Some(attached) if node.home.read(|papers| papers.fitness) != Fitness::Diverged => link.follow(attached).await,
        _ => match link.connection.ask(&Report::NeedsCopy).await? {
            Shipment::CopyBegins(bytes) => link.take_copy(bytes).await,
            _ => bail!(PROTOCOL_VIOLATION, "the primary has sent no copy"),
        },
    }
}

impl<'a> Link<'a> {
    /// While this is held, the link is the latest and no term begins here.
    fn take_turn(&self) -> Result<MutexGuard<'a, ()>> {
        let (turn, mut state) = (self.node.turn.lock(), self.node.state.lock());
        if state.link == self.number && state.member.accept(self.greeting.term) {
            Ok(turn)
        } else {
            Err(lost("its term has ended"))
        }
    }

    async fn receive(&mut self) -> Result<(Shipment, Vec<u8>)> {
        // A primary that has vanished closes no connection.
        let superseded = async {
            while self.node.state.lock().link == self.number {
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            frame = self.connection.receiver.receive() => frame,
            () = superseded => Err(lost("another link has taken its place")),
        }
    }

    async fn follow(&mut self, attached: &Attached) -> Result<()> {
        let sequencer = &attached.sequencer;
        let mut following = {
            let _turn = self.take_turn()?;
            sequencer.stand_by();
            sequencer.sync()?;
            Following::new(sequencer.log_end(), self.greeting.committed, self.greeting.is_in_sync)
        };
        let (mut reported, mut unsynced, mut landing, mut beat) = (None, 0, None, None::<Beat>);
        loop {
            let is_due = unsynced >= RECORDS_IN_A_SYNC || !self.connection.receiver.has_more();
            if is_due && reported != Some(following.verified()) {
                sequencer.sync()?;
                self.connection.sender.send(&Report::Has(following.verified())).await?;
                (reported, unsynced) = (Some(following.verified()), 0);
                self.note_caught_up(following.verified())?;
            }
            let (shipment, mut bytes) = self.receive().await?;
            let mut record = None;
            match shipment {
                Shipment::Piece(name, start) => {
                    let own = landing.take().map_or_else(|| sequencer.storage.landing(), Ok)?;
                    landing.insert(own).write(&name, start, &bytes)?;
                }
                Shipment::Record { epoch, term, committed } => {
                    following.note_committed(committed);
                    record = Some((epoch, term, epoch > committed));
                }
                Shipment::Committed(committed) => following.note_committed(committed),
                Shipment::Beat(mut own) => {
                    following.note_committed(own.committed);
                    let mut state = self.node.state.lock();
                    state.floor = own.floor;
                    own.digests.drain(..).for_each(|digest| audit::keep(&mut state.primary_digests, digest));
                    beat = Some(own);
                }
                Shipment::CopyBegins(bytes) => return self.take_copy(bytes).await,
                Shipment::CopyEnds(_) => {
                    bail!(PROTOCOL_VIOLATION, "the primary has ended a copy that it had not begun")
                }
            }
            let _turn = self.take_turn()?;
            let confirm = |following: &Following| {
                if following.may_confirm(sequencer.log_end()) {
                    sequencer.confirm();
                }
            };
            confirm(&following);
            if let Some((epoch, term, is_awaited)) = record {
                match (following.take(sequencer.log_end(), epoch, term), landing.take()) {
                    (Arrival::New, files) => {
                        sequencer.stage(sequencer.storage.receive(&mut bytes, files)?, &bytes, is_awaited)?
                    }
                    (Arrival::Had, _) => {}
                    (Arrival::Stray, _) => return Err(Error::internal("the primary has left out a record")),
                }
                unsynced += if is_awaited { RECORDS_IN_A_SYNC } else { 1 };
                confirm(&following);
            }
            if let Some(own) = beat.take_if(|beat| beat.committed <= sequencer.world().epoch) {
                sequencer.borrow_clock(own.time, own.holds);
            }
        }
    }

    fn note_caught_up(&self, verified: Epoch) -> Result<()> {
        if verified >= self.greeting.last && self.node.home.read(|papers| papers.fitness) == Fitness::Copied {
            self.node.home.update(|papers| papers.fitness = Fitness::Sound)?;
            self.node.update(|state, _| (state.member.is_fit, state.activity) = (true, None));
        }
        Ok(())
    }

    async fn take_copy(&mut self, total: u64) -> Result<()> {
        // Copies land in one place, so an earlier link must have left it.
        static LANDING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (node, _landing) = (self.node, LANDING.try_lock().map_err(|_| lost("another copy is landing"))?);
        tracing::info!(bytes = total, "copying the primary's database");
        let (mut landing, mut taken) = (Landing::for_copy(&node.options.data_dir)?, 0);
        let epoch = loop {
            let (shipment, bytes) = self.receive().await?;
            match shipment {
                Shipment::Piece(name, start) => landing.write(&name, start, &bytes)?,
                Shipment::CopyEnds(epoch) => break epoch,
                _ => bail!(PROTOCOL_VIOLATION, "the primary has sent a record in the middle of a copy"),
            }
            taken += bytes.len() as u64;
            node.state.lock().activity = Some(format!("copying: {} of {} MB", taken >> 20, total >> 20));
        };
        self.install(landing, epoch)?;
        self.connection.sender.send(&Report::Has(epoch)).await
    }

    fn install(&self, landing: Landing, epoch: Epoch) -> Result<()> {
        let (node, turn) = (self.node, self.take_turn()?);
        // The copy may lack a record that its log had, so it must not be chosen until it has caught up.
        node.update(|state, _| state.member.is_fit = false);
        node.home.update(|papers| {
            papers.fitness = if papers.fitness == Fitness::Diverged { papers.fitness } else { Fitness::Copied }
        })?;
        landing.finish_copy(epoch)?;
        node.home.update(|papers| papers.fitness = Fitness::Copied).ok();
        if node.attached.get().is_some() {
            node.events.send(Event::Restart).ok();
            // The database that is open must take nothing more.
            std::mem::forget(turn);
        } else {
            adopt_copy(&node.options.data_dir)?;
            node.update(|state, _| (state.has_data, state.activity) = (true, Some("opening its copy".to_owned())));
            node.events.send(Event::Open).ok();
        }
        Ok(())
    }
}
