//! Nexmark on the `dbsp` crate: `nexmark-dbsp DIRECTORY QUERY` prints one line of JSON.
//!
//! State is in memory and nothing is logged. The CSV is read and parsed inside the clock, on a thread of its own.

mod input;
mod queries;
mod run;
mod text;

#[global_allocator]
static ALLOCATOR: dbsp::mimalloc::MiMalloc = dbsp::mimalloc::MiMalloc;

fn main() {
    match std::env::args().nth(2).expect("a query").as_str() {
        "q4" => queries::q4(),
        "q5" => queries::q5(),
        "q9" => queries::q9(),
        "q16" => queries::q16(),
        "q17" => queries::q17(),
        "q19" => queries::q19(),
        "q20" => queries::q20(),
        other => panic!("no query {other}"),
    }
}
