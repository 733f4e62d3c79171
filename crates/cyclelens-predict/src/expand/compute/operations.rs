//! The table of the ops that work on each element by itself, and keep its width.

use super::alu::{Alu, Routine};
use crate::code::Known::{self, Guess, Schedule};
use crate::code::Node;

use self::Packed::{Always, AsComparisons, AsSelects, Never, Presumably, WhereComputed};

#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) operands: usize,
    pub(super) packed: Packed,
    /// How it is known for elements of 32 bits.
    pub(super) known: Known,
    pub(super) recipe: Recipe,
}

/// Which chips do an op on packed elements. Elsewhere they are unpacked, and packed again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packed {
    /// It treats every bit alike.
    Always,
    WhereComputed,
    /// It is taken to be like the others that are computed packed, but that was never checked.
    Presumably,
    AsComparisons,
    AsSelects,
    /// Mosaic's open passes do not say what becomes of it.
    Never,
}

#[derive(Clone, Copy)]
pub(super) enum Recipe {
    Valu(&'static str),
    Eup(&'static str),
    /// One instruction, whose result is a mask.
    Comparison(&'static str),
    Routine(Routine),
    IntegerDivision {
        is_signed: bool,
        is_remainder: bool,
    },
    Other(fn(&mut Alu, &[Node]) -> Node),
}

pub(super) fn named(name: &str) -> Option<Operation> {
    use Recipe::{Comparison, Eup, Other, Valu};
    let routine = |name, count, depth| Recipe::Routine(Routine::new(name, count, depth));
    let division = |is_signed, is_remainder| Recipe::IntegerDivision { is_signed, is_remainder };
    #[rustfmt::skip]
    let (operands, packed, known, recipe) = match name {
        "arith.addf" => (2, WhereComputed, Schedule, Valu("add.float")),
        "arith.subf" => (2, WhereComputed, Schedule, Valu("sub.float")),
        "arith.mulf" => (2, WhereComputed, Schedule, Valu("mul.float")),
        "arith.maximumf" => (2, WhereComputed, Schedule, Valu("max.float")),
        "arith.minimumf" => (2, WhereComputed, Schedule, Valu("min.float")),
        "arith.negf" => (1, Presumably, Schedule, Valu("negate.float")),
        "arith.divf" => (2, Presumably, Schedule, Other(|alu, x| alu.divide(x[0], x[1]))),
        "arith.remf" => (2, Never, Schedule, Other(|alu, x| alu.remainder(x[0], x[1]))),
        "arith.maxnumf" => (2, Presumably, Guess, routine("max.number", 5, 3)),
        "arith.minnumf" => (2, Presumably, Guess, routine("min.number", 5, 3)),
        "math.absf" => (1, Always, Schedule, Valu("abs")),
        "math.copysign" => (2, Always, Guess, routine("copy_sign", 3, 2)),
        "math.ceil" => (1, Never, Schedule, Valu("ceil")),
        "math.floor" => (1, Never, Schedule, Valu("floor")),
        "math.trunc" => (1, Never, Schedule, Valu("trunc")),
        "math.round" => (1, Never, Schedule, Valu("round")),
        "math.roundeven" => (1, Never, Schedule, Valu("round.even")),
        "tpu.reduce_precision" => (1, Never, Guess, routine("reduce_precision", 10, 7)),

        "math.exp" => (1, WhereComputed, Schedule, Other(|alu, x| alu.exp(x[0]))),
        "math.exp2" => (1, Presumably, Schedule, Eup("exp2")),
        "math.log" => (1, WhereComputed, Schedule, Other(|alu, x| alu.log(x[0]))),
        "math.log2" => (1, Presumably, Schedule, Eup("log2")),
        "math.log1p" => (1, Never, Schedule, Other(|alu, x| alu.log1p(x[0]))),
        "math.tanh" => (1, WhereComputed, Schedule, Eup("tanh")),
        "math.rsqrt" => (1, Never, Schedule, Other(|alu, x| alu.rsqrt(x[0]))),
        "math.sqrt" => (1, Never, Schedule, Other(|alu, x| alu.sqrt(x[0]))),
        "math.sin" => (1, Never, Schedule, Other(|alu, x| alu.sin(x[0]))),
        "math.cos" => (1, Never, Schedule, Other(|alu, x| alu.cos(x[0]))),
        "math.tan" => (1, Never, Schedule, Other(tan)),
        // It was seen only together with another function, so its own share is not known.
        "math.powf" => (2, WhereComputed, Guess, Other(|alu, x| alu.pow(x[0], x[1]))),
        "math.erf" => (1, Never, Guess, Eup("erf")),
        "math.atan2" => (2, Never, Guess, Other(atan2)),
        // It is taken for the ops that JAX wrote in its place before there was such an op.
        "tpu.logistic" => (1, Presumably, Guess, Other(|alu, x| alu.logistic(x[0]))),
        "tpu.reciprocal" => (1, Presumably, Guess, Other(|alu, x| alu.refined_reciprocal(x[0]))),

        "arith.addi" => (2, WhereComputed, Schedule, Valu("add.integer")),
        "arith.subi" => (2, Presumably, Schedule, Valu("sub.integer")),
        "arith.muli" => (2, Never, Schedule, Valu("mul.integer")),
        "arith.mului_extended" => (2, Never, Schedule, Other(|alu, x| alu.high_product(x))),
        "arith.mulsi_extended" => (2, Never, Guess, Other(signed_high_product)),
        "arith.divsi" => (2, Never, Schedule, division(true, false)),
        "arith.divui" => (2, Never, Schedule, division(false, false)),
        "arith.remsi" => (2, Never, Schedule, division(true, true)),
        "arith.remui" => (2, Never, Schedule, division(false, true)),
        "arith.maxsi" => (2, Never, Schedule, Other(|alu, x| alu.compare_and_select("greater", x))),
        "arith.minsi" => (2, Never, Schedule, Other(|alu, x| alu.compare_and_select("less", x))),
        "arith.maxui" => (2, Never, Guess, Other(|alu, x| alu.compare_and_select("above", x))),
        "arith.minui" => (2, Never, Schedule, Valu("min.unsigned")),
        "math.absi" => (1, Never, Schedule, Other(|alu, x| alu.integer_abs(x[0]))),
        "arith.andi" => (2, Always, Schedule, Valu("and")),
        "arith.ori" => (2, Always, Schedule, Valu("or")),
        "arith.xori" => (2, Always, Schedule, Valu("xor")),
        "arith.shli" => (2, Never, Schedule, Valu("shift.left")),
        "arith.shrui" => (2, Never, Schedule, Valu("shift.right")),
        "arith.shrsi" => (2, Never, Schedule, Valu("shift.right.signed")),
        "math.ctlz" => (1, Never, Schedule, Valu("leading_zeros")),
        "math.ctpop" => (1, Never, Schedule, Valu("count_ones")),

        "arith.cmpf" => (2, AsComparisons, Schedule, Comparison("compare.float")),
        "arith.cmpi" => (2, AsComparisons, Schedule, Comparison("compare.integer")),
        "tpu.weird" => (1, Never, Schedule, Comparison("is_not_finite")),
        "arith.select" => (3, AsSelects, Schedule, Valu("select")),
        _ => return None,
    };
    Some(Operation { operands, packed, known, recipe })
}

fn tan(alu: &mut Alu, x: &[Node]) -> Node {
    let (sine, cosine) = (alu.sin(x[0]), alu.cos(x[0]));
    alu.divide(sine, cosine)
}

/// A polynomial of the two sides' ratio, mended for each octant.
fn atan2(alu: &mut Alu, sides: &[Node]) -> Node {
    let ratio = alu.divide(sides[0], sides[1]);
    alu.run(Routine::new("atan2", 45, 26), &[ratio, sides[0], sides[1]])
}

fn signed_high_product(alu: &mut Alu, pair: &[Node]) -> Node {
    let unsigned = alu.high_product(pair);
    alu.run(Routine::new("mul.wide.signs", 6, 4), &[unsigned, pair[0], pair[1]])
}
