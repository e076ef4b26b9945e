#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| freshet_fuzz::kafka(data));
