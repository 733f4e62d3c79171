//! What a TPU's vector units do in one instruction. The compiler makes the rest out of several.

use serde::{Deserialize, Serialize};

use crate::Parameter;

/// Types have their names in MLIR, such as `bf16`, `i8` or `f8E5M2`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arithmetic {
    /// The bits of the narrowest elements that it computes with. Narrower ones are unpacked first.
    pub compute_bits: Parameter<usize>,
    /// The same for comparisons.
    pub compare_bits: Parameter<usize>,
    /// The same for selects.
    pub select_bits: Parameter<usize>,
    /// The same for transposes.
    pub transpose_bits: Parameter<usize>,
    /// The narrow floats that it packs and unpacks. Others are converted bit by bit.
    pub packed_floats: Parameter<Vec<String>>,
    /// The conversions, from one type to another, that need not go through 32-bit values.
    pub direct_conversions: Parameter<Vec<[String; 2]>>,
    /// Its reciprocals and roots are so coarse that a step of Newton's method follows each.
    pub refines_reciprocals: Parameter<bool>,
    /// One instruction puts together half of the sublanes of each of two vregs.
    pub combines_halves: Parameter<bool>,
    /// One instruction rotates a vreg by one sublane, and no further.
    pub rotates_by_one_sublane: Parameter<bool>,
}
