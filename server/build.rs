//! Embeds the console, if `FRESHET_CONSOLE` names the directory that it has been built in.

use std::io::Result;
use std::path::Path;

#[path = "../storage/build.rs"]
mod rocksdb;

fn main() -> Result<()> {
    rocksdb::main();
    println!("cargo::rerun-if-env-changed=FRESHET_CONSOLE");
    let mut files = String::new();
    if let Some(directory) = std::env::var("FRESHET_CONSOLE").ok().filter(|directory| !directory.is_empty()) {
        println!("cargo::rerun-if-changed={directory}");
        for entry in std::fs::read_dir(directory)? {
            let entry = entry?;
            files += &format!("({:?}, include_bytes!({:?})),", entry.file_name(), entry.path());
        }
    }
    std::fs::write(
        Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("console.rs"),
        format!("&[{files}]"),
    )
}
