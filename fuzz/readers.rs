//! The fuzz target. Run it through `scripts/fuzz`.

#![no_main]

mod harness;
mod mutate;

libfuzzer_sys::fuzz_target!(|input: &[u8]| harness::run(input));

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let changed = (rng.u8(..8) > 0).then(|| mutate::mutate(&buffer[..size], &mut rng));
    match changed.filter(|changed| changed.len() <= most) {
        Some(changed) => {
            buffer[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(buffer, size, most),
    }
});
