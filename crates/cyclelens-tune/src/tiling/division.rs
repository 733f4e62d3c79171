//! Tells in which ways two launches divide their work differently.

use cyclelens_model::tuning::Effect;

use super::description::{Description, Loop};

pub(super) fn effects(one: &Description, other: &Description) -> Vec<Effect> {
    let has_other_blocks =
        one.blocks != other.blocks || has_own_chunks(one, other) || has_own_chunks(other, one);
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

/// Whether `one` goes through a vector in slices of a size that `other` does not take. A lone slice
/// is no block: it may be a shift, or one half of a rotation.
fn has_own_chunks(one: &Description, other: &Description) -> bool {
    let mut sweeps = one.work.iter().flat_map(|work| &work.sweeps);
    sweeps
        .any(|it| it.count > 1 && one.slices.contains(&it.size) && !other.slices.contains(&it.size))
}

/// The factor of a loop that is unrolled in full only follows its trips.
fn differ_in_factor(a: &Loop, b: &Loop) -> bool {
    a.unroll != b.unroll && (a.unroll < a.trips || b.unroll < b.trips)
}

/// One makes fewer trips, and does more in each.
fn differ_by_hand(a: &Loop, b: &Loop) -> bool {
    a.trips != b.trips && a.trips.cmp(&b.trips) == b.elements.cmp(&a.elements)
}
