//! The sizes that are worth trying in place of one that is written.

use std::collections::BTreeSet;

/// A block's last two axes are tiled by these.
const LANES: u64 = 128;
const SUBLANES: u64 = 8;
/// A kernel that masks its last block may cut an axis into up to this many nearly equal parts.
const MOST_PARTS: u64 = 4;

/// Lists, from the smallest: `written` doubled and halved, the powers of two, and the sizes that
/// divide the operands' `lengths`. No size is larger than the longest axis.
pub(crate) fn sizes(written: u64, lengths: &[u64]) -> Vec<u64> {
    // A count of buffers or an unroll factor is small, and need not fit any axis.
    let longest = lengths.iter().copied().fold(written.max(2 * SUBLANES), u64::max);
    let alignment = [LANES, SUBLANES].into_iter().find(|&it| written.max(1).is_multiple_of(it));
    let odd = written.max(1) >> written.max(1).trailing_zeros();
    let mut sizes = BTreeSet::from([written]);
    for base in [1, odd] {
        sizes.extend(std::iter::successors(Some(base), |it| it.checked_mul(2)));
    }
    sizes.extend((written < SUBLANES).then_some(3));
    for &length in lengths.iter().filter(|&&length| length >= written) {
        if length.is_multiple_of(written) {
            let alignment = alignment.unwrap_or(1);
            let factors = (1..=length.isqrt()).filter(|&it| length.is_multiple_of(it));
            let divisors = factors.flat_map(|it| [it, length / it]);
            sizes.extend(divisors.filter(|&it| it.is_multiple_of(alignment) || it == length));
        }
        if let Some(alignment) = alignment {
            sizes
                .extend((1..=MOST_PARTS).map(|it| length.div_ceil(it).next_multiple_of(alignment)));
        }
    }
    let smallest = if alignment.is_some() { SUBLANES } else { 1 };
    let range = smallest..=longest.next_multiple_of(LANES);
    sizes.into_iter().filter(|it| range.contains(it) || *it == written).collect()
}

#[cfg(test)]
mod tests {
    use super::sizes;

    #[test]
    fn the_sizes_divide_an_axis_that_is_no_power_of_two() {
        let found = sizes(128, &[7168, 64]);
        assert!(
            [256, 896, 1024, 1792, 3584, 7168].iter().all(|it| found.contains(it)),
            "{found:?}"
        );
        assert!(found.iter().all(|&it| it <= 7168 && (it < 128 || it % 128 == 0)), "{found:?}");
        assert!(sizes(40, &[3000]).contains(&600));
    }

    #[test]
    fn a_small_count_gets_its_neighbours_and_zero_is_no_fault() {
        assert_eq!(sizes(1, &[])[..5], [1, 2, 3, 4, 8]);
        assert_eq!(sizes(0, &[0, 256])[..3], [0, 1, 2]);
    }
}
