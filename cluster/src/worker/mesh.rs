//! The timely dataflow of one team. It exchanges parcels, and its timestamps count the waves of stages that have ended.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_dataflow::spread::Parcel;
use freshet_peer::{Connection, lost};
use freshet_types::{Error, Result};
use serde_bytes::ByteBuf;
use timely::communication::Hooks;
use timely::communication::allocator::zero_copy::initialize::{CommsGuard, initialize_networking_from_sockets};
use timely::communication::allocator::{Allocator, ProcessBuilder};
use timely::dataflow::operators::{Exchange, Inspect, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle};

use super::Worker;
use super::pipe::Pipe;
use crate::messages::{Purpose, SILENCE};

/// A sender waits while timely holds more than this for the network.
const UNSENT_BYTES: usize = 4 << 20;

const PARKING: Duration = Duration::from_millis(20);

/// Its fields are dropped in this order, and the last waits for timely's threads.
pub struct Mesh {
    input: InputHandleVec<u64, (u64, ByteBuf)>,
    probe: ProbeHandle<u64>,
    arrived: Rc<RefCell<Vec<Vec<u8>>>>,
    /// With the address at the other end.
    pipes: Vec<(Pipe, String)>,
    sent_bytes: usize,
    timely: timely::worker::Worker,
    _threads: CommsGuard,
}

/// Each worker calls those before it, and is called by those after it.
async fn meet(worker: &Worker, team: u64, address: &str, [own, other]: [usize; 2]) -> Result<Connection> {
    if other < own {
        let mut connection = worker.options.credentials.dial(address).await?;
        return connection.sender.send(&Purpose::Mesh { team, from: own }).await.map(|()| connection);
    }
    let deadline = Instant::now() + SILENCE;
    while Instant::now() < deadline {
        if let Some((connection, _)) = worker.callers.lock().remove(&(team, other)) {
            return Ok(connection);
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Err(lost("it has not called"))
}

impl Mesh {
    pub fn form(worker: &Worker, team: u64, addresses: &[String], own: usize) -> Result<Self> {
        let others = addresses.iter().enumerate().filter(|(other, _)| *other != own);
        let meet = async |(other, address): (usize, &String)| match meet(worker, team, address, [own, other]).await {
            Ok(connection) => Ok((Pipe::new(&worker.runtime, connection), address.clone())),
            Err(cause) => Err(lost(format_args!("it cannot reach {address}: {cause}"))),
        };
        let pipes = worker.runtime.block_on(futures::future::try_join_all(others.map(meet)))?;
        let (mut sockets, hooks): (Vec<_>, _) =
            (pipes.iter().map(|own| Some(own.0.clone())).collect(), Hooks::default());
        sockets.insert(own, None);
        let threads = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), None);
        let (mut builders, threads) =
            initialize_networking_from_sockets(threads, sockets, own, 1, hooks).map_err(lost)?;
        let allocator = Allocator::Tcp(builders.pop().ok_or_else(|| Error::internal("timely made no worker"))?.build());
        // With no timer, timely never parks.
        let mut timely = timely::worker::Worker::new(timely::WorkerConfig::default(), allocator, Some(Instant::now()));
        let (mut input, probe, arrived) = (InputHandleVec::new(), ProbeHandle::new(), Rc::<RefCell<Vec<_>>>::default());
        let inbox = arrived.clone();
        timely.dataflow(|scope| {
            let exchanged = input.to_stream(scope).exchange(|letter: &(u64, ByteBuf)| letter.0);
            exchanged.inspect(move |letter| inbox.borrow_mut().push(letter.1.to_vec())).probe_with(&probe);
        });
        Ok(Self { input, probe, arrived, pipes, sent_bytes: 0, timely, _threads: threads })
    }

    fn check(&self) -> Result<()> {
        let broken = self.pipes.iter().find(|own| own.0.is_broken());
        broken.map_or(Ok(()), |(_, address)| Err(lost(format_args!("it has lost its connection to {address}"))))
    }

    /// Waits up to `parking` if there is nothing to do.
    fn step(&mut self, parking: Duration) {
        self.timely.step_or_park(Some(parking));
        self.pipes.iter().for_each(|own| own.0.note_taken());
    }

    fn written(&self) -> usize {
        self.pipes.iter().map(|own| own.0.written()).sum()
    }

    pub fn send(&mut self, worker: usize, parcel: Parcel) {
        // Timely's own messages are written too, and must earn no credit.
        self.sent_bytes = self.sent_bytes.max(self.written()) + parcel.bytes().len();
        self.input.send((worker as u64, ByteBuf::from(parcel.into_bytes())));
        if self.sent_bytes > self.written() + UNSENT_BYTES / 16 {
            self.input.flush();
            self.step(Duration::ZERO);
        }
    }

    pub fn await_room(&mut self) -> bool {
        let has_room = self.sent_bytes <= self.written() + UNSENT_BYTES;
        if !has_room {
            self.step(Duration::from_millis(1));
        }
        has_room
    }

    pub fn collect(&mut self) -> Result<Vec<Parcel>> {
        self.check()?;
        self.step(Duration::ZERO);
        self.arrived.take().into_iter().map(Parcel::from_bytes).collect()
    }

    pub fn end_wave(&mut self) {
        self.input.advance_to(self.input.time() + 1);
    }

    pub fn await_others(&mut self) -> bool {
        if self.probe.less_than(self.input.time()) {
            self.step(PARKING);
        }
        !self.probe.less_than(self.input.time())
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        for (pipe, _) in &self.pipes {
            pipe.close();
        }
        for dataflow in self.timely.installed_dataflows() {
            self.timely.drop_dataflow(dataflow);
        }
    }
}
