//! Lets a program find a prebuilt RocksDB, if `ROCKSDB_LIB_DIR` names one. Cargo passes no linker argument on to a
//! crate's dependents, so each crate that links RocksDB has this for its build script.

pub fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(directory) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}
