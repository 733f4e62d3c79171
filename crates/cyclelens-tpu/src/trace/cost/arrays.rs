//! The sizes of the arrays in an HLO proto.

use crate::proto::hlo::Shape;

/// XLA's numbers for the types of elements.
const TUPLE: i32 = 13;
const TOKEN: i32 = 17;
const COMPLEX: [i32; 2] = [15, 18];

/// Returns the bits of an element. Those of a type that is narrower than a byte are packed.
pub(super) fn bits(shape: &Shape) -> Option<u32> {
    Some(match shape.element_type {
        21 | 22 | 32 => 4,
        1 | 2 | 6 | 19 | 20 | 23 | 24 | 25 | 28 | 29 | 33 => 8,
        3 | 7 | 10 | 16 => 16,
        4 | 8 | 11 => 32,
        5 | 9 | 12 | 15 => 64,
        18 => 128,
        _ => return None,
    })
}

pub(super) fn is_complex(shape: &Shape) -> bool {
    COMPLEX.contains(&shape.element_type)
}

pub(super) fn size(shape: &Shape, dimension: i64) -> Option<i64> {
    shape.sizes.get(usize::try_from(dimension).ok()?).copied().filter(|&size| size >= 0)
}

/// A tuple has no number of elements.
pub(super) fn elements(shape: &Shape) -> Option<f64> {
    let sizes = shape.sizes.iter().map(|&size| (size >= 0).then_some(size as f64));
    sizes.product::<Option<f64>>().filter(|_| shape.element_type != TUPLE)
}

pub(super) fn bytes(shape: &Shape) -> Option<f64> {
    match shape.element_type {
        TUPLE => shape.tuple.iter().map(bytes).sum(),
        TOKEN => Some(0.0),
        _ => Some(elements(shape)? * f64::from(bits(shape)?) / 8.0),
    }
}

/// A library's call returns its result first, and its scratch memory last.
pub(super) fn results(shape: &Shape) -> &[Shape] {
    match &shape.tuple[..] {
        [] => std::slice::from_ref(shape),
        [results @ .., scratch] if !results.is_empty() && is_bytes(scratch) => results,
        results => results,
    }
}

fn is_bytes(shape: &Shape) -> bool {
    shape.sizes.len() == 1 && bits(shape) == Some(8)
}
