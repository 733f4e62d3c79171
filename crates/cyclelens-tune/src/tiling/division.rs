//! Tells in which ways two launches divide their work differently.

use std::collections::BTreeSet;

use cyclelens_model::tuning::Effect;

use super::description::{Description, Loop};

pub(super) fn effects(one: &Description, other: &Description) -> Vec<Effect> {
    let has_other_blocks = one.blocks != other.blocks || chunks(one) != chunks(other);
    // Other blocks may need scratch buffers or loops that were not there, and shift the rest.
    let has_other_buffers = if one.buffers.len() == other.buffers.len() {
        one.buffers.iter().zip(&other.buffers).any(|(a, b)| a.zip(*b).is_some_and(|(a, b)| a != b))
    } else {
        !has_other_blocks
    };
    let is_unrolled_otherwise = one.loops.len() == other.loops.len()
        && (one.loops.iter().zip(&other.loops))
            .any(|(a, b)| differ_in_factor(a, b) || !has_other_blocks && differ_by_hand(a, b));
    [
        (Effect::Blocks, has_other_blocks),
        (Effect::Buffers, has_other_buffers),
        (Effect::Unrolling, is_unrolled_otherwise),
    ]
    .into_iter()
    .filter_map(|(effect, differs)| differs.then_some(effect))
    .collect()
}

/// Lists the sizes of the slices in which refs and vectors are gone through.
fn chunks(launch: &Description) -> BTreeSet<u64> {
    let sweeps = launch.work.iter().flat_map(|work| &work.sweeps);
    sweeps.filter(|sweep| sweep.count > 1).map(|sweep| sweep.size).collect()
}

/// The factor of a loop that is unrolled in full only follows its trips.
fn differ_in_factor(a: &Loop, b: &Loop) -> bool {
    a.unroll != b.unroll && (a.unroll < a.trips || b.unroll < b.trips)
}

/// One makes fewer trips, and does more in each.
fn differ_by_hand(a: &Loop, b: &Loop) -> bool {
    a.trips != b.trips && a.trips.cmp(&b.trips) == b.elements.cmp(&a.elements)
}
