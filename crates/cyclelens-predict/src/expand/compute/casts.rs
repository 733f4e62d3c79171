//! Ops that change the type of each element.
//!
//! A few conversions are direct, and depend on the chip. Any other one unpacks to 32 bits, converts
//! there, and packs the result.

use super::alu::{Alu, Routine};
use super::operands::{is_mask, packed, repacked, unpacked};
use crate::code::{Known, Node};
use crate::expand::expander::{Expander, Rule};
use crate::graph::{Element, Op, ValueId};
use crate::layout::{Layout, Layouts, Vregs};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cast {
    /// From one float to another, or from one integer to another.
    Resize,
    ZeroExtend,
    /// The same bits are read as another type.
    Bits,
    ToFloat {
        is_signed: bool,
    },
    ToInteger {
        is_signed: bool,
    },
    Stochastic,
}

pub(super) fn rule(name: &str) -> Option<Rule> {
    named(name).map(|_| Rule { layout, expand })
}

fn named(name: &str) -> Option<Cast> {
    Some(match name {
        "arith.extf" | "arith.truncf" | "tpu.extf" | "tpu.truncf" => Cast::Resize,
        "arith.extsi" | "arith.trunci" | "arith.index_cast" => Cast::Resize,
        "arith.bitcast" | "vector.bitcast" => Cast::Bits,
        "arith.extui" => Cast::ZeroExtend,
        "arith.sitofp" | "tpu.sitofp" => Cast::ToFloat { is_signed: true },
        "arith.uitofp" | "tpu.uitofp" => Cast::ToFloat { is_signed: false },
        "arith.fptosi" | "tpu.fptosi" => Cast::ToInteger { is_signed: true },
        "arith.fptoui" | "tpu.fptoui" => Cast::ToInteger { is_signed: false },
        "tpu.stochastic_convert" | "tpu.stochastic_convert_elementwise" => Cast::Stochastic,
        _ => return None,
    })
}

fn layout(layouts: &Layouts, op: &Op) -> Option<Layout> {
    let (&operand, &result) = (op.operands.first()?, op.results.first()?);
    let (source, bits) = (layouts.of(operand)?, layouts.native(result)?.bits);
    Some(if bits == source.bits || is_mask(layouts, result) {
        source
    } else if bits > source.bits {
        unpacked(source, bits)
    } else {
        packed(source, layouts.shape(result)?, bits)
    })
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (cast, &operand, &result) = (named(&op.name)?, op.operands.first()?, op.results.first()?);
    let [from, to] = [operand, result].map(|value| ex.graph.type_of(value).element());
    if from.is_mask() || to.is_mask() {
        return with_mask(ex, operand, result);
    }
    // Older versions of JAX make a float of a mask in two steps, which the compiler joins.
    if let Some(step) = ex.layouts.definer(operand).filter(|it| it.name == "arith.extui")
        && let [mask] = step.operands[..]
        && is_mask(ex.layouts, mask)
        && from.bits() == to.bits()
    {
        return with_mask(ex, mask, result);
    }
    let (shape, source, target) = (ex.shape(result)?, ex.layout(operand)?, ex.layout(result)?);
    if cast == Cast::Bits && ex.shape(operand) != Some(shape) {
        return None;
    }
    let is_narrowed = target.bits < source.bits;
    let vregs = ex.vregs(operand, if is_narrowed { source.with_native_rows() } else { source })?;
    ex.code.known_by(known(cast, from, to));

    let converted = if is_direct(ex, cast, from, to) {
        // Packing would round to the nearest integer.
        let is_rounded = matches!(cast, Cast::ToInteger { .. });
        let vregs = if is_rounded { vregs.map(|x| ex.code.valu("trunc", &[x])) } else { vregs };
        let vregs = repacked(ex, vregs, shape, target);
        if cast == Cast::ZeroExtend { vregs.map(|x| ex.code.valu("and", &[x])) } else { vregs }
    } else {
        let wide = unpacked(vregs.layout, 32);
        let mut inputs = vec![repacked(ex, vregs, shape, wide)];
        if let Some(&random_bits) = op.operands.get(1) {
            inputs.push(ex.vregs(random_bits, wide)?);
        }
        let [is_read_by_bits, is_written_by_bits] = [from, to].map(|it| is_emulated(ex, it));
        if is_read_by_bits || is_written_by_bits {
            ex.code.known_by(Known::Guess);
        }
        let mut alu = Alu::of(ex);
        let converted = Vregs::zip(wide, &inputs, |inputs| {
            let mut x = inputs[0];
            if is_read_by_bits {
                x = alu.run(Routine::new("float.decode", 10, 6), &[x]);
            }
            x = convert(&mut alu, cast, [from, to], [x, inputs[inputs.len() - 1]]);
            if is_written_by_bits { alu.run(Routine::new("float.encode", 16, 10), &[x]) } else { x }
        });
        repacked(ex, converted, shape, target)
    };
    ex.define(result, converted)
}

/// Tells whether packing or unpacking does all of the conversion.
fn is_direct(ex: &Expander, cast: Cast, from: &Element, to: &Element) -> bool {
    let mut direct = ex.machine.arithmetic.direct_conversions.value.iter();
    match cast {
        Cast::Bits => true,
        Cast::Resize | Cast::ZeroExtend if !from.is_float() => true,
        Cast::Resize | Cast::ToInteger { is_signed: true } => {
            direct.any(|[source, target]| *source == from.0 && *target == to.0)
        }
        _ => false,
    }
}

fn is_emulated(ex: &Expander, element: &Element) -> bool {
    let packed = &ex.machine.arithmetic.packed_floats.value;
    element.is_float() && element.bits() < 32 && !packed.contains(&element.0)
}

/// Converts one vreg of 32-bit elements. Only stochastic rounding needs `random_bits`.
fn convert(alu: &mut Alu, cast: Cast, [from, to]: [&Element; 2], inputs: [Node; 2]) -> Node {
    let [x, _random_bits] = inputs;
    match cast {
        Cast::Resize | Cast::ZeroExtend | Cast::Bits => x,
        Cast::Stochastic => alu.valu("round.stochastic", &inputs),
        Cast::ToFloat { is_signed: true } => alu.valu("to_float", &[x]),
        Cast::ToFloat { .. } if from.bits() < 32 => alu.run(Routine::new("to_float", 2, 2), &[x]),
        // Each half of the bits is converted by itself.
        Cast::ToFloat { .. } => alu.run(Routine::new("to_float.halves", 6, 4), &[x]),
        Cast::ToInteger { is_signed: false } if to.bits() == 32 => {
            alu.run(Routine::new("to_unsigned", 8, 5), &[x])
        }
        Cast::ToInteger { .. } => {
            let x = if to.bits() < 32 { alu.run(Routine::new("clamp", 2, 2), &[x]) } else { x };
            let whole = alu.valu("trunc", &[x]);
            alu.valu("to_integer", &[whole])
        }
    }
}

fn known(cast: Cast, from: &Element, to: &Element) -> Known {
    match (cast, from.0.as_str(), to.0.as_str()) {
        (Cast::Bits, ..) => Known::Schedule,
        (Cast::Resize, "f32", "bf16") | (Cast::Resize, "bf16", "f32") => Known::Schedule,
        (Cast::Resize, "i8", "i32") | (Cast::Stochastic, "f32", "bf16") => Known::Schedule,
        (Cast::ToFloat { is_signed: true }, "i32", "f32") => Known::Schedule,
        (Cast::ToInteger { is_signed: true }, "f32", "i32") => Known::Schedule,
        (Cast::ToFloat { is_signed: false } | Cast::ToInteger { is_signed: false }, ..) => {
            Known::Guess
        }
        (Cast::Stochastic, ..) => Known::Guess,
        // The JAX that can run Mosaic's passes refuses these.
        _ if from.is_float() && to.is_float() && from.bits().max(to.bits()) < 32 => Known::Guess,
        _ if from.bits().min(to.bits()) < 4 || from.0.starts_with("f4") => Known::Guess,
        _ => Known::Passes,
    }
}

/// A mask selects between two constants, and an integer is compared with zero.
fn with_mask(ex: &mut Expander, operand: ValueId, result: ValueId) -> Option<()> {
    let vregs = ex.vregs(operand, ex.layout(result)?)?;
    let converted = if is_mask(ex.layouts, result) {
        ex.code.known_by(Known::Guess);
        vregs.map(|x| {
            let lowest_bit = ex.code.valu("and", &[x]);
            ex.code.mask("is_true", &[lowest_bit])
        })
    } else {
        ex.code.known_by(Known::Schedule);
        vregs.map(|mask| ex.code.valu("select", &[mask]))
    };
    ex.define(result, converted)
}
