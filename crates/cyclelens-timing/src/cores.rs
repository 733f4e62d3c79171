//! Shares a device's HBM among its cores.
//!
//! The cores run the same code from the same start, so their transfers coincide, and each then gets an
//! equal part of the bandwidth. A core that moves more than the others has the rest to itself.

use cyclelens_machine::Bytes;

/// The part of the device's HBM bandwidth that one core's transfers get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HbmShare(pub f64);

impl HbmShare {
    pub const WHOLE: HbmShare = HbmShare(1.0);
}

/// A core is not run again for a change of its share that is smaller than this.
const NEGLIGIBLE: f64 = 0.005;

/// Runs each of these `cores` with the share that the bytes of all of them leave it.
pub fn run_all<R>(
    cores: u32,
    run: impl Fn(u32, HbmShare) -> R,
    moved: impl Fn(&R) -> Bytes,
) -> Vec<R> {
    let even = HbmShare(1.0 / f64::from(cores));
    let mut runs = Vec::from_iter((0..cores).map(|core| run(core, even)));
    let bytes = Vec::from_iter(runs.iter().map(|run| moved(run).0 as f64));
    for (core, &own) in (0..).zip(&bytes).filter(|(_, own)| **own > 0.0) {
        let meanwhile: f64 = bytes.iter().map(|other| other.min(own)).sum();
        if own / meanwhile > even.0 + NEGLIGIBLE {
            runs[core as usize] = run(core, HbmShare(own / meanwhile));
        }
    }
    runs
}

/// Takes the cycles that each core works, slowest core first. Returns the least as a share of the
/// first, if that is too small for the cores to count as alike.
pub fn lighter_share(mut works: impl Iterator<Item = f64>) -> Option<f64> {
    const ALIKE: f64 = 0.8;
    let slowest = works.next()?;
    works.map(|work| work / slowest).reduce(f64::min).filter(|&share| share < ALIKE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_core_ends_when_the_bytes_of_all_have_passed() {
        for bytes in [[600, 600], [900, 300], [0, 1200]] {
            let run = |core: u32, share: HbmShare| {
                let own = bytes[core as usize];
                (Bytes(own), own as f64 / share.0)
            };
            let times = run_all(2, run, |run| run.0).into_iter().map(|run| run.1);
            assert_eq!(times.fold(0.0, f64::max), 1200.0, "{bytes:?}");
        }
    }
}
