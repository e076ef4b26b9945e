//! A connection between two workers, as timely dataflow sees it.
//!
//! Timely aborts its process if a connection breaks. So a pipe passes only whole messages, never fails, and when its connection
//! has gone it gives timely a clean end. Whoever has the pipe asks whether it [is broken](Pipe::is_broken).
//!
//! Timely also reads without end. So a pipe gives it only so much before it is [told](Pipe::note_taken) that a step of timely's has taken that.

use std::io::{Cursor, Read, Result, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use freshet_peer::{Connection, lost};
use parking_lot::{Condvar, Mutex};
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::messages::{BEAT, hear};

const END: MessageHeader =
    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };

const UNTAKEN_BYTES: usize = 4 << 20;

/// How many frames wait, each way.
const QUEUED: usize = 4;

struct Inbound {
    /// `None` once it has given the end.
    frames: Option<mpsc::Receiver<Vec<u8>>>,
    frame: Cursor<Vec<u8>>,
}

struct Shared {
    inbound: Mutex<Inbound>,
    /// How much timely has read and no step has taken. `None` once it is closed.
    untaken: Mutex<Option<usize>>,
    taken: Condvar,
    /// The start of a message.
    unsent: Mutex<Vec<u8>>,
    outbound: mpsc::Sender<Vec<u8>>,
    written: AtomicUsize,
    task: JoinHandle<freshet_types::Result<()>>,
}

#[derive(Clone)]
pub struct Pipe(Arc<Shared>);

impl Pipe {
    pub fn new(runtime: &Handle, Connection { mut receiver, mut sender }: Connection) -> Self {
        let ((arrivals, frames), (outbound, mut departures)) =
            (mpsc::channel(QUEUED), mpsc::channel::<Vec<u8>>(QUEUED));
        let listening = async move {
            loop {
                let ((), frame) = hear(&mut receiver).await?;
                if !frame.is_empty() {
                    arrivals.send(frame).await.map_err(lost)?;
                }
            }
        };
        // An empty frame is a beat.
        let speaking = async move {
            while let Some(frame) = tokio::time::timeout(BEAT, departures.recv()).await.unwrap_or(Some(Vec::new())) {
                sender.put(&(), &frame).await?;
                sender.flush().await?;
            }
            Ok(())
        };
        let task = runtime.spawn(async {
            tokio::select! { own = listening => own, own = speaking => own }
        });
        let (inbound, untaken) =
            (Mutex::new(Inbound { frames: Some(frames), frame: Cursor::default() }), Mutex::new(Some(0)));
        let (taken, unsent, written) = Default::default();
        Self(Arc::new(Shared { inbound, untaken, taken, unsent, outbound, written, task }))
    }

    pub fn is_broken(&self) -> bool {
        self.0.task.is_finished()
    }

    /// How many bytes timely has been relieved of.
    pub fn written(&self) -> usize {
        self.0.written.load(Relaxed)
    }

    pub fn note_taken(&self) {
        self.0.untaken.lock().iter_mut().for_each(|bytes| *bytes = 0);
        self.0.taken.notify_one();
    }

    pub fn close(&self) {
        self.0.task.abort();
        *self.0.untaken.lock() = None;
        self.0.taken.notify_one();
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let Inbound { frames, frame } = &mut *self.0.inbound.lock();
        if let (true, Some(open)) = (frame.position() == frame.get_ref().len() as u64, &mut *frames) {
            *frame = Cursor::new(open.blocking_recv().unwrap_or_default());
            let mut untaken = self.0.untaken.lock();
            self.0.taken.wait_while(&mut untaken, |untaken| untaken.is_some_and(|bytes| bytes > UNTAKEN_BYTES));
            untaken.iter_mut().for_each(|bytes| *bytes += frame.get_ref().len());
            if frame.get_ref().is_empty() {
                *frames = None;
                END.write_to(frame.get_mut())?;
            }
        }
        frame.read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let (mut unsent, mut whole) = (self.0.unsent.lock(), 0);
        unsent.extend_from_slice(bytes);
        while let Some(header) = MessageHeader::try_read(&unsent[whole..]).filter(|header| *header != END) {
            whole += header.required_bytes();
        }
        if whole > 0 {
            let rest = unsent.split_off(whole);
            self.0.outbound.blocking_send(std::mem::replace(&mut unsent, rest)).ok();
        }
        self.0.written.fetch_add(bytes.len(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Stream for Pipe {
    fn try_clone(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn set_nonblocking(&self, _: bool) -> Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> Result<()> {
        Ok(())
    }
}
