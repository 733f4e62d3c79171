//! Turns the arithmetic on scalars into actions.

use cyclelens_timing::arithmetic::Arithmetic;

use super::builder::Builder;
use super::program::{Operation, Register};
use crate::graph::{Element, Graph, IntegerOp, Op};

/// Returns the register with the result of an op on scalars, unless that op is not followed.
pub(super) fn compute(
    code: &mut Builder,
    graph: &Graph,
    op: &Op,
    inputs: &[Register],
) -> Option<Register> {
    let result = graph.type_of(*op.results.first()?).element();
    let operand = op.operands.first().map_or(result, |&first| graph.type_of(first).element());
    let is_followed = |it: &Element| if it.is_float() { it.0 == "f32" } else { it.bits() <= 32 };
    if !is_followed(result) || !is_followed(operand) {
        return None;
    }
    let (from, to) = (operand.bits() as u32, result.bits() as u32);
    let raw = match (op.name.as_str(), inputs) {
        ("arith.constant", _) if result.is_float() => code.constant(float_constant(op)?),
        ("arith.constant", _) => code.constant(op.constant_bits()?),
        ("arith.select", &[condition, a, b]) => return Some(code.select(condition, [a, b])),
        ("arith.extsi" | "arith.index_cast", &[a]) if from == 1 => {
            code.with(Arithmetic::Multiply, a, u32::MAX)
        }
        ("arith.extsi" | "arith.index_cast" | "arith.trunci" | "arith.bitcast", &[a]) => a,
        ("tpu.assume_multiple", &[a]) => a,
        ("arith.extui" | "arith.index_castui", &[a]) => unsigned(code, a, from),
        ("arith.ori", &[a, b]) if from == 1 => return Some(code.either(a, b)),
        ("math.ctlz", &[a]) if from == 32 => code.binary(Arithmetic::LeadingZeros, a, a),
        (_, &[a, b]) if IntegerOp::of(op).is_some() => {
            let operation = IntegerOp::of(op)?;
            let is_unsigned = match operation {
                IntegerOp::Compare(relation) => !relation.is_signed,
                _ => op.name.ends_with("ui"),
            };
            let [a, b] = [a, b].map(|it| if is_unsigned { unsigned(code, it, from) } else { it });
            let result = code.compute(Operation::Integer(operation), a, b);
            let stays_in_range = matches!(
                operation,
                IntegerOp::Compare(_) | IntegerOp::Binary(Arithmetic::And | Arithmetic::Xor)
            );
            if stays_in_range {
                return Some(result);
            }
            result
        }
        ("arith.cmpf", &[a, b]) => {
            let order = code.compute(Operation::Other(float_order), a, b);
            let outcomes = code.constant(*FLOAT_PREDICATES.get(op.integer("predicate")? as usize)?);
            code.binary(Arithmetic::ShiftRight { is_signed: false }, outcomes, order)
        }
        (name, &[a, ..]) if from == 32 => {
            code.compute(Operation::Other(function(name)?), a, *inputs.last()?)
        }
        _ => return None,
    };
    Some(narrowed(code, raw, to))
}

/// Brings an integer of these `bits` into the form in which registers hold it.
pub(super) fn narrowed(code: &mut Builder, value: Register, bits: u32) -> Register {
    match bits {
        1 => code.with(Arithmetic::And, value, 1),
        32.. => value,
        _ => {
            let shifted = code.with(Arithmetic::ShiftLeft, value, 32 - bits);
            code.with(Arithmetic::ShiftRight { is_signed: true }, shifted, 32 - bits)
        }
    }
}

fn unsigned(code: &mut Builder, value: Register, bits: u32) -> Register {
    if bits == 1 { value } else { code.with(Arithmetic::And, value, u32::MAX >> (32 - bits)) }
}

/// For each predicate of `arith.cmpf`, the outcomes of [`float_order`] for which it holds, as bits.
const FLOAT_PREDICATES: [u32; 16] = [
    0b0000, 0b0010, 0b0100, 0b0110, 0b0001, 0b0011, 0b0101, 0b0111, 0b1010, 0b1100, 0b1110, 0b1001,
    0b1011, 0b1101, 0b1000, 0b1111,
];

/// Returns 0 for less, 1 for equal, 2 for greater, and 3 if either is not a number.
fn float_order(a: u32, b: u32) -> u32 {
    f32::from_bits(a).partial_cmp(&f32::from_bits(b)).map_or(3, |order| (order as i32 + 1) as u32)
}

/// MLIR prints a float in hexadecimal where no decimal would give its bits.
fn float_constant(op: &Op) -> Option<u32> {
    let text = op.attribute("value")?.split(' ').next()?;
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok().map(f32::to_bits),
    }
}

/// Only what the chip computes exactly is here. It approximates divisions and transcendentals.
fn function(name: &str) -> Option<fn(u32, u32) -> u32> {
    fn float(bits: u32) -> f32 {
        f32::from_bits(bits)
    }
    Some(match name.split_once('.')?.1 {
        "addf" => |a, b| (float(a) + float(b)).to_bits(),
        "subf" => |a, b| (float(a) - float(b)).to_bits(),
        "mulf" => |a, b| (float(a) * float(b)).to_bits(),
        "maximumf" | "maxnumf" => |a, b| float(a).max(float(b)).to_bits(),
        "minimumf" | "minnumf" => |a, b| float(a).min(float(b)).to_bits(),
        "negf" => |a, _| (-float(a)).to_bits(),
        "absf" => |a, _| float(a).abs().to_bits(),
        "floor" => |a, _| float(a).floor().to_bits(),
        "ceil" => |a, _| float(a).ceil().to_bits(),
        "sitofp" => |a, _| (a.cast_signed() as f32).to_bits(),
        "uitofp" => |a, _| (a as f32).to_bits(),
        "fptosi" => |a, _| (float(a) as i32).cast_unsigned(),
        "fptoui" => |a, _| float(a) as u32,
        "absi" => |a, _| a.cast_signed().unsigned_abs(),
        "ctpop" => |a, _| a.count_ones(),
        _ => return None,
    })
}
