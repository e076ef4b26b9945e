//! Nexmark's events, laid out so that one copy serves both a parallel file reader and an ordered loader.
//!
//! Events are cut into blocks, which go in turn to `TABLE/0.csv` and `TABLE/1.csv`: each file is in time order and
//! the two advance together. `blocks.csv` lists the pieces in event order, as `block,table,file,offset,bytes,rows`, so
//! a loader sends them without looking at a byte. No generated text holds a comma or a quote.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

/// At 10,000 events a second, these all fall in the month that `Time` prints.
pub const MAX_EVENTS: u64 = 10_000_000_000;
/// A tenth of a second, so that the two files stay well within the watermark's delay of each other.
const BLOCK_EVENTS: u64 = 1_000;

pub fn write(events: u64, directory: &Path) -> io::Result<()> {
    let mut people = Table::create(directory, "person")?;
    let mut auctions = Table::create(directory, "auction")?;
    let mut bids = Table::create(directory, "bid")?;
    let mut index = crate::create(&directory.join("blocks.csv"))?;
    let generator = EventGenerator::new(NexmarkConfig { base_time: 0, ..NexmarkConfig::default() });
    for (count, event) in (1..=events).zip(generator) {
        match event {
            Event::Person(p) => people.push(format_args!(
                "{},{},{},{},{},{},{},{}",
                p.id,
                p.name,
                p.email_address,
                p.credit_card,
                p.city,
                p.state,
                Time(p.date_time),
                p.extra
            )),
            Event::Auction(a) => auctions.push(format_args!(
                "{},{},{},{},{},{},{},{},{},{}",
                a.id,
                a.item_name,
                a.description,
                a.initial_bid,
                a.reserve,
                Time(a.date_time),
                Time(a.expires),
                a.seller,
                a.category,
                a.extra
            )),
            Event::Bid(b) => bids.push(format_args!(
                "{},{},{},{},{},{},{}",
                b.auction,
                b.bidder,
                b.price,
                b.channel,
                b.url,
                Time(b.date_time),
                b.extra
            )),
        }?;
        if count % BLOCK_EVENTS == 0 || count == events {
            for table in [&mut people, &mut auctions, &mut bids] {
                table.end_block((count - 1) / BLOCK_EVENTS, &mut index)?;
            }
        }
    }
    for table in [people, auctions, bids] {
        for mut file in table.files {
            file.flush()?;
        }
    }
    index.flush()
}

struct Table {
    name: &'static str,
    files: [BufWriter<File>; 2],
    lengths: [usize; 2],
    block: Vec<u8>,
    rows: usize,
}

impl Table {
    fn create(directory: &Path, name: &'static str) -> io::Result<Self> {
        let file = |file| crate::create(&directory.join(name).join(file));
        Ok(Self { name, files: [file("0.csv")?, file("1.csv")?], lengths: [0; 2], block: Vec::new(), rows: 0 })
    }

    fn push(&mut self, row: fmt::Arguments) -> io::Result<()> {
        self.rows += 1;
        writeln!(self.block, "{row}")
    }

    fn end_block(&mut self, number: u64, index: &mut impl Write) -> io::Result<()> {
        let file = usize::from(number % 2 == 1);
        let (offset, bytes) = (self.lengths[file], self.block.len());
        let (name, rows) = (self.name, self.rows);
        writeln!(index, "{number},{name},{file},{offset},{bytes},{rows}")?;
        self.files[file].write_all(&self.block)?;
        self.lengths[file] += bytes;
        self.block.clear();
        self.rows = 0;
        Ok(())
    }
}

/// Milliseconds since the start of 2024, which is the benchmark's base time.
struct Time(u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.0 / 1000;
        write!(
            f,
            "2024-01-{:02} {:02}:{:02}:{:02}.{:03}",
            1 + seconds / 86_400,
            seconds / 3600 % 24,
            seconds / 60 % 60,
            seconds % 60,
            self.0 % 1000
        )
    }
}
