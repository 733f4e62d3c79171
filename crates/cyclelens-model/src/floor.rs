//! What the floor of a TPU kernel leaves out, besides all but its matmuls and its transfers.

use std::fmt;

use cyclelens_machine::{Bytes, Microseconds};

use crate::GuessedAt;
use crate::format::{bytes, flops, time};

#[derive(Clone, Debug, PartialEq)]
pub enum LeftOut {
    /// The matmuls of these types, for which the chip has no published peak.
    Matmuls { types: Vec<String>, count: f64 },
    /// The transfers of the operands that XLA may keep in VMEM. With those, the floor is `otherwise`.
    MayBeInVmem { operands: Vec<String>, size: Bytes, otherwise: Microseconds },
    /// The work of these places, which depends on data that is not known.
    Unknown(Vec<GuessedAt>),
}

impl fmt::Display for LeftOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            LeftOut::Matmuls { types, count } => write!(
                out,
                "The floor leaves out {} of matmuls, since no peak rate is published for `{}`.",
                flops(*count),
                types.join("`, `")
            ),
            LeftOut::MayBeInVmem { operands, size, otherwise } => write!(
                out,
                "XLA may keep `{}` in VMEM, so the floor leaves out {} of transfers. With those, \
                 it is {}.",
                operands.join("`, `"),
                bytes(*size),
                time(*otherwise)
            ),
            LeftOut::Unknown(at) => {
                let places = Vec::from_iter(at.iter().map(GuessedAt::to_string)).join(", ");
                let places = if at.is_empty() { places } else { format!(" ({places})") };
                write!(
                    out,
                    "The floor leaves out work that depends on unknown data{places}. If integer \
                     operands decide it, pass their real values, in SMEM."
                )
            }
        }
    }
}
