//! The fuzz target. Run it through `scripts/fuzz`.

#![no_main]

mod harness;

libfuzzer_sys::fuzz_target!(|input: &[u8]| harness::run(input));
