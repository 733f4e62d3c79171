//! The candidates that lie near one that was tried.

use super::axis::Axis;

/// An option of each axis, by its index.
pub type Point = Vec<usize>;

/// A single value moves by at most this many doublings at once.
const FARTHEST: f64 = 2.0;

/// `promise` is the time that the move is hoped to give, as a factor of the time before it. These
/// factors only set the order of the search.
pub(super) struct Move {
    pub(super) to: Point,
    pub(super) promise: f64,
}

pub(super) fn around(axes: &[Axis], from: &Point) -> Vec<Move> {
    let mut moves = Vec::new();
    let mut add = |steps: &[(usize, Option<usize>)], promise| {
        let mut to = from.clone();
        for &(axis, option) in steps {
            let Some(option) = option else { return };
            to[axis] = option;
        }
        moves.push(Move { to, promise });
    };
    let step = |axis: usize, doublings| (axis, axes[axis].step(from[axis], doublings));
    let moving = Vec::from_iter((0..axes.len()).filter(|&axis| axes[axis].may_move()));
    let tunable = Vec::from_iter(moving.iter().copied().filter(|&axis| axes[axis].is_tunable()));
    // Most kernels start with blocks that are too small, so growing them all comes first.
    for (doublings, promise) in [(1.0, 0.7), (2.0, 0.75), (-1.0, 0.98), (0.2, 0.99), (-0.2, 1.0)] {
        let all = tunable.iter().map(|&axis| step(axis, doublings));
        add(&Vec::from_iter(all.filter(|step| step.1.is_some())), promise);
    }
    for &axis in &moving {
        add(&[step(axis, 1.0)], 0.85);
        add(&[step(axis, -1.0)], 0.95);
    }
    for &axis in &tunable {
        let divisors = Vec::from_iter(axes[axis].next_divisors(from[axis]));
        for option in (0..axes[axis].options.len()).filter(|&it| axes[axis].may_fit(it)) {
            let doublings = axes[axis].doublings(from[axis], option);
            if doublings.abs() <= FARTHEST || divisors.contains(&option) {
                let promise = if doublings > 0.0 { 0.96 } else { 0.99 } + 0.01 * doublings.abs();
                add(&[(axis, Some(option))], promise);
            }
        }
    }
    // Some values can only move together: one block must divide another, or both must share VMEM.
    let unsettled =
        moving.iter().filter(|&&axis| axes[axis].is_tunable() || axes[axis].strikes == 0);
    for &other in unsettled {
        for &axis in tunable.iter().filter(|&&axis| axis != other) {
            add(&[step(axis, 1.0), step(other, 1.0)], 0.97);
            if axes[other].is_tunable() {
                add(&[step(axis, 1.0), step(other, -1.0)], 0.97);
            }
        }
    }
    moves
}

/// Lists every combination of the options that the user gave.
pub(super) fn combinations(axes: &[Axis]) -> Vec<Point> {
    axes.iter().fold(vec![Vec::new()], |starts, axis| {
        let extended = |start: &Point| {
            Vec::from_iter(axis.given.iter().map(|&it| [start, &[it][..]].concat()))
        };
        starts.iter().flat_map(extended).collect()
    })
}

/// Lists the axes on which two points differ.
pub(super) fn differing<'a>(a: &'a Point, b: &'a Point) -> impl Iterator<Item = usize> + 'a {
    (0..a.len()).filter(|&axis| a[axis] != b[axis])
}
