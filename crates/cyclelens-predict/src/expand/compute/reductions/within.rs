//! The instructions that reduce a chain of vregs to one, and that one along its own axes.

use crate::code::{Code, Kind, Known, Node};
use crate::expand::compute::alu::{Alu, Routine};
use crate::layout::SUBLANES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Combine {
    Sum,
    Max,
    Min,
    ArgMax,
    ArgMin,
}

#[derive(Clone, Copy)]
pub(super) struct Reducer {
    pub(super) combine: Combine,
    pub(super) is_float: bool,
    /// How many rows share a sublane.
    pub(super) packing: usize,
}

/// The distances by which the sublanes are rotated, so that each meets all the others.
const HALVINGS: [usize; 3] = [SUBLANES / 2, SUBLANES / 4, 1];

impl Combine {
    pub(super) fn named(kind: &str) -> Option<Combine> {
        Some(match kind {
            "add" | "sum" => Combine::Sum,
            "arg_max" => Combine::ArgMax,
            "arg_min" => Combine::ArgMin,
            _ if kind.starts_with("max") => Combine::Max,
            _ if kind.starts_with("min") => Combine::Min,
            _ => return None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Combine::Sum => "add.float",
            Combine::Max => "max.float",
            Combine::Min => "min.float",
            Combine::ArgMax => "arg_max",
            Combine::ArgMin => "arg_min",
        }
    }

    fn gives_index(self) -> bool {
        matches!(self, Combine::ArgMax | Combine::ArgMin)
    }
}

impl Reducer {
    pub(super) fn known(self, bits: usize, [sublanes, _]: [bool; 2]) -> Known {
        match (bits, self.combine.gives_index()) {
            (32, false) if self.is_float || !sublanes => Known::Schedule,
            (32, _) => Known::Passes,
            (16, false) if self.is_float => Known::Passes,
            _ => Known::Guess,
        }
    }

    pub(super) fn neutralized(self, code: &mut Code, padding: Node, vreg: Node) -> Node {
        code.add(Kind::Valu, "select", self.combine as u64 + 1, &[padding, vreg])
    }

    /// Both pairs of flags are for the sublanes and then the lanes. `chain` is not empty.
    pub(super) fn reduce(
        self,
        alu: &mut Alu,
        chain: &[Node],
        within: [bool; 2],
        is_replicated: [bool; 2],
    ) -> Node {
        if self.combine.gives_index() {
            return self.index(alu, chain, within);
        }
        let mut x = chain[1..].iter().fold(chain[0], |all, &next| self.pair(alu, all, next));
        let [sublanes, lanes] = [0, 1].map(|axis| within[axis] && !is_replicated[axis]);
        if lanes {
            x = self.across_lanes(alu, x);
        }
        if sublanes {
            x = self.across_sublanes(alu, x);
        }
        if [sublanes, lanes] != within && self.combine == Combine::Sum {
            x = alu.valu("mul.count", &[x]);
        }
        x
    }

    fn pair(self, alu: &mut Alu, x: Node, y: Node) -> Node {
        match (self.is_float, self.combine) {
            (true, combine) => alu.valu(combine.name(), &[x, y]),
            (false, Combine::Sum) => alu.valu("add.integer", &[x, y]),
            (false, Combine::Max) => alu.compare_and_select("greater", &[x, y]),
            (false, _) => alu.compare_and_select("less", &[x, y]),
        }
    }

    /// An XLU reduces only floats, so each half of an integer's bits goes through it as a float.
    fn across_lanes(self, alu: &mut Alu, x: Node) -> Node {
        let name = self.combine.name();
        if self.is_float {
            return alu.code.lane_reduce(name, x);
        }
        let [high, mut low] =
            ["high_half", "low_half"].map(|half| alu.run(Routine::new(half, 2, 2), &[x]));
        let of_high = alu.code.lane_reduce(name, high);
        if self.combine != Combine::Sum {
            // The low half counts only where the high half has won.
            let has_won = alu.code.mask("equal", &[high, of_high]);
            low = alu.select(has_won, &[low]);
        }
        let of_low = alu.code.lane_reduce(name, low);
        alu.run(Routine::new("join_halves", 4, 3), &[of_high, of_low])
    }

    fn across_sublanes(self, alu: &mut Alu, mut x: Node) -> Node {
        if self.packing > 1 {
            let rows = 0..self.packing as u64;
            let row = |row| alu.code.add(Kind::Valu, "unpack.interleaved", row, &[x]);
            let rows = Vec::from_iter(rows.map(row));
            x = rows[1..].iter().fold(rows[0], |all, &next| self.pair(alu, all, next));
        }
        if alu.machine.arithmetic.rotates_by_one_sublane.value && self.combine != Combine::Sum {
            // All seven rotations are needed anyway, and the compiler takes in each as it comes.
            let first = x;
            for distance in 1..SUBLANES {
                let rotated = alu.rotate_down(first, distance);
                x = self.pair(alu, x, rotated);
            }
        } else {
            for distance in HALVINGS {
                let rotated = alu.rotate_down(x, distance);
                x = self.pair(alu, x, rotated);
            }
        }
        alu.pack(&vec![x; self.packing])
    }

    /// The best values so far are carried along with their indices.
    fn index(self, alu: &mut Alu, chain: &[Node], [sublanes, lanes]: [bool; 2]) -> Node {
        let name = self.combine.name();
        let better = |alu: &mut Alu, best: [Node; 2], next: [Node; 2]| {
            let keeps = alu.code.mask(name, &[best[0], next[0]]);
            [0, 1].map(|part| alu.select(keeps, &[best[part], next[part]]))
        };
        let with_indices = |alu: &mut Alu, position: usize| {
            let mut indices = alu.code.constant(position as u64);
            if sublanes || lanes {
                let iota = alu.code.add(Kind::Valu, "positions", u64::from(lanes), &[]);
                indices =
                    if position == 0 { iota } else { alu.valu("add.integer", &[iota, indices]) };
            }
            [chain[position], indices]
        };
        let mut best = with_indices(alu, 0);
        for position in 1..chain.len() {
            let next = with_indices(alu, position);
            best = better(alu, best, next);
        }
        if lanes {
            let lane = alu.code.lane_reduce(name, best[0]);
            let is_whole = chain.len() == 1;
            return if is_whole {
                lane
            } else {
                alu.code.lane_permute("gather", 0, &[best[1], lane])
            };
        }
        for distance in HALVINGS.into_iter().filter(|_| sublanes) {
            let rotated = best.map(|part| alu.rotate_down(part, distance));
            best = better(alu, best, rotated);
        }
        best[1]
    }
}
