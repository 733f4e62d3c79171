//! Ops that only move data: between memory and vregs, or from one vreg to another.

mod access;
mod bitcast;
mod fused;
mod gather;
mod memory;
mod reshape;
mod roll;
mod slices;
mod spread;
#[cfg(test)]
mod tests;
mod transpose;

pub(super) use self::reshape::is_unchecked as is_unchecked_reshape;
use super::expander::{Expander, Rule};
use crate::code::Node;
use crate::layout::{Layout, Vregs};

pub(super) fn rule(name: &str) -> Option<Rule> {
    Some(match name {
        "arith.constant" => spread::CONSTANT,
        "tpu.iota" => spread::IOTA,
        "vector.broadcast" => spread::BROADCAST,
        "vector.load" | "tpu.vector_load" | "tpu.strided_load" => memory::LOAD,
        "vector.store" | "tpu.vector_store" | "tpu.strided_store" => memory::STORE,
        "vector.shape_cast" | "tpu.reshape" => reshape::RESHAPE,
        "tpu.bitcast" => bitcast::BITCAST,
        "vector.extract_strided_slice" => slices::SLICE,
        "vector.extract" => slices::EXTRACT,
        "tpu.concatenate" | "tpu.repeat" => slices::CONCATENATE,
        "tpu.transpose" | "vector.transpose" => transpose::TRANSPOSE,
        "tpu.dynamic_gather" | "tpu.gather" => gather::GATHER,
        "tpu.dynamic_rotate" | "tpu.rotate" => roll::ROLL,
        _ => return None,
    })
}

/// Packs or unpacks a vector into a layout of another width. Only a further move is a relayout.
pub(super) fn repack(ex: &mut Expander, vregs: &Vregs, shape: &[usize], to: Layout) -> Vregs {
    ex.shuffler().repack(vregs, shape, to)
}

/// Returns the mask of the elements in the vreg at `index`, if it has padding too.
pub(super) fn padding_mask(
    ex: &mut Expander,
    layout: Layout,
    shape: &[usize],
    index: &[usize],
) -> Option<Node> {
    let filled = layout.filled_part(&layout.full_shape(shape), index);
    (filled != layout.window().map(|size| 0..size)).then(|| ex.shuffler().mask_of(filled))
}
