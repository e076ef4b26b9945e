//! The command line of the data generators. `bench/run` calls it and caches what it writes.

use std::io;
use std::path::PathBuf;

use clap::Parser;
use freshet_bench::{auctions, tpch};

/// Writes benchmark data as CSV.
#[derive(Parser)]
enum Command {
    /// Nexmark's people, auctions and bids.
    Nexmark {
        #[arg(value_parser = clap::value_parser!(u64).range(1..=auctions::MAX_EVENTS))]
        events: u64,
        directory: PathBuf,
    },
    /// TPC-H's eight tables.
    Tpch { scale: f64, directory: PathBuf },
}

fn main() -> io::Result<()> {
    match Command::parse() {
        Command::Nexmark { events, directory } => auctions::write(events, &directory),
        Command::Tpch { scale, directory } => tpch::write(scale, &directory),
    }
}
