//! Adds the actions that take one core through its steps of the grid.
//!
//! Two cores share the first parallel axes as if those were one, and each takes half of the positions
//! along it. If their number is odd, the second core ends with the very first position again, so
//! that both take as many steps. The compiler does the same.

use std::ops::Range;

use cyclelens_model::Guess;
use cyclelens_timing::arithmetic::{Arithmetic, Relation};

use super::builder::Builder;
use super::program::{Action, Register};
use crate::interface::Interface;

pub(super) struct Grid {
    pub(super) bounds: Vec<u32>,
    /// The indices of the present step.
    pub(super) indices: Vec<Register>,
    share: Option<Share>,
}

/// One core's part of the shared axes.
struct Share {
    axes: Range<usize>,
    first: Vec<Register>,
    positions: u32,
    /// The positions that it has been through.
    done: Register,
}

/// The step after the present one.
pub(super) struct Next {
    /// After the last step, these are the first step's.
    pub(super) indices: Vec<Register>,
    pub(super) is_past_end: Register,
    done: Option<Register>,
}

impl Grid {
    /// Adds the actions that find the first step.
    pub(super) fn begin(code: &mut Builder, interface: &Interface, cores: u32) -> Grid {
        if interface.grid.iter().any(|axis| axis.steps.is_none()) {
            code.push(Action::Guess(Guess::LoopRunsOnce));
        }
        let bounds = Vec::from_iter(interface.grid.iter().map(|axis| axis.steps.unwrap_or(1)));
        let axes = interface.shared_axes();
        let positions = bounds[axes.clone()].iter().try_fold(1_u32, |all, &it| all.checked_mul(it));
        let positions = positions.unwrap_or(1);
        code.program.cores = cores.min(positions).max(1);
        let mut first = vec![code.constant(0); bounds.len()];
        let share = (code.program.cores > 1).then(|| {
            if bounds[..axes.start].iter().any(|&bound| bound > 1) {
                code.push(Action::Guess(Guess::InnerAxisIsShared));
            }
            let positions = positions.div_ceil(code.program.cores);
            let mut position = code.with(Arithmetic::Multiply, Register::CORE, positions);
            for axis in axes.clone().rev().filter(|&axis| bounds[axis] > 1) {
                let bound = code.constant(bounds[axis]);
                first[axis] = code.divide(position, bound, true);
                position = code.divide(position, bound, false);
            }
            Share { axes, first: first.clone(), positions, done: code.variable() }
        });
        let index =
            |(first, &bound): (Register, &u32)| if bound > 1 { code.copy_of(first) } else { first };
        Grid { indices: first.into_iter().zip(&bounds).map(index).collect(), bounds, share }
    }

    pub(super) fn next(&self, code: &mut Builder) -> Next {
        let mut next =
            Next { indices: self.indices.clone(), is_past_end: code.constant(1), done: None };
        let shared = self.share.as_ref().map_or(0..0, |share| share.axes.clone());
        let mut count_along = |code: &mut Builder, axes: Range<usize>, carry: Register| {
            axes.rev().fold(carry, |carry, axis| {
                count(code, &mut next.indices[axis], self.bounds[axis], carry)
            })
        };
        let mut carry = count_along(code, shared.end..self.bounds.len(), next.is_past_end);
        count_along(code, shared.clone(), carry);
        if let Some(share) = &self.share {
            carry = count(code, next.done.insert(share.done), share.positions, carry);
        }
        next.is_past_end = count_along(code, 0..shared.start, carry);
        if let Some(share) = &self.share {
            for axis in shared.filter(|&axis| self.bounds[axis] > 1) {
                next.indices[axis] = code.select(carry, [share.first[axis], next.indices[axis]]);
            }
        }
        next
    }

    pub(super) fn advance(&self, code: &mut Builder, next: &Next) {
        code.assign(&self.indices, &next.indices);
        if let Some((share, done)) = self.share.as_ref().zip(next.done) {
            code.assign(&[share.done], &[done]);
        }
    }
}

/// Adds `carry` to a counter that wraps around at `bound`, and returns whether it did.
fn count(code: &mut Builder, counter: &mut Register, bound: u32, carry: Register) -> Register {
    if bound <= 1 {
        return carry;
    }
    let (sum, bound) = (code.binary(Arithmetic::Add, *counter, carry), code.constant(bound));
    let (wraps, zero) = (code.compare(Relation::EQUAL, sum, bound), code.constant(0));
    *counter = code.select(wraps, [zero, sum]);
    wraps
}
