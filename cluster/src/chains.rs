//! Which streams read which on the same workers, and where they can claim [carbons](freshet_dataflow::spread::Carbon).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};

use freshet_types::{Offset, Oid};
use parking_lot::Mutex;

use crate::messages::{Placement, Ticket};

/// A reader that is more steps behind than this gets its changes from the server.
const MOST_TICKETS: usize = 4096;

/// One dataflow's part in the chains, for as long as it stays on the same workers.
pub struct Link {
    stream: Oid,
    pub placement: Placement,
    /// Each with the offsets of its carbon's changes, which rise.
    tickets: Mutex<VecDeque<(Range<Offset>, Ticket)>>,
}

impl Link {
    pub fn announce(&self, offsets: Range<Offset>, ticket: Ticket) {
        let mut tickets = self.tickets.lock();
        if tickets.len() == MOST_TICKETS {
            tickets.pop_front();
        }
        tickets.push_back((offsets, ticket));
    }

    fn ticket(&self, offsets: &Range<Offset>) -> Option<Ticket> {
        let tickets = self.tickets.lock();
        let at = tickets.partition_point(|(own, _)| own.start < offsets.start);
        tickets.get(at).filter(|(own, _)| own == offsets).map(|(_, ticket)| *ticket)
    }
}

/// Links, by a stream.
#[derive(Default)]
struct Register(Mutex<BTreeMap<Oid, Vec<Weak<Link>>>>);

impl Register {
    fn add(&self, streams: impl IntoIterator<Item = Oid>, link: &Arc<Link>) {
        let mut all = self.0.lock();
        all.values_mut().for_each(|links| links.retain(|link| link.strong_count() > 0));
        all.retain(|_, links| !links.is_empty());
        streams.into_iter().for_each(|stream| all.entry(stream).or_default().push(Arc::downgrade(link)));
    }

    /// Those of `stream` that are on the same workers as `own`.
    fn beside(&self, stream: Oid, own: &Link) -> Vec<Arc<Link>> {
        let all = self.0.lock();
        let links = all.get(&stream).into_iter().flatten().filter_map(Weak::upgrade);
        links.filter(|link| link.placement == own.placement).collect()
    }
}

#[derive(Default)]
pub struct Chains {
    makers: Register,
    readers: Register,
}

impl Chains {
    /// It lasts until the result is dropped.
    pub fn join(&self, stream: Oid, sources: BTreeSet<Oid>, placement: Placement) -> Arc<Link> {
        let link = Arc::new(Link { stream, placement, tickets: Mutex::default() });
        self.makers.add([stream], &link);
        self.readers.add(sources, &link);
        link
    }

    /// For the next step of a stream that others read on its workers. Different streams have different keepers.
    pub fn issue(&self, maker: &Link) -> Option<Ticket> {
        let (readers, workers) = (self.readers.beside(maker.stream, maker).len(), maker.placement.workers.len());
        (readers > 0).then(|| Ticket { carbon: rand::random(), keeper: maker.stream.0 as usize % workers, readers })
    }

    pub fn find(&self, reader: &Link, stream: Oid, offsets: &Range<Offset>) -> Option<Ticket> {
        self.makers.beside(stream, reader).iter().find_map(|maker| maker.ticket(offsets))
    }
}
