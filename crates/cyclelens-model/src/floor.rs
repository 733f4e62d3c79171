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
    /// All that comes after the point at which the count reached a limit.
    Rest,
}

impl LeftOut {
    /// Each of them says this. A saved report has only their words, and they are known by it there.
    pub(crate) const PHRASE: &str = "floor leaves out";
}

impl fmt::Display for LeftOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const PHRASE: &str = LeftOut::PHRASE;
        match self {
            LeftOut::Matmuls { types, count } => write!(
                out,
                "The {PHRASE} {} of matmuls, since no peak rate is published for `{}`.",
                flops(*count),
                types.join("`, `")
            ),
            LeftOut::MayBeInVmem { operands, size, otherwise } => write!(
                out,
                "XLA may keep `{}` in VMEM, so the {PHRASE} {} of transfers. With those, \
                 it is {}.",
                operands.join("`, `"),
                bytes(*size),
                time(*otherwise)
            ),
            LeftOut::Rest => write!(out, "The {PHRASE} the rest of the kernel."),
            LeftOut::Unknown(at) => {
                let places = Vec::from_iter(at.iter().map(GuessedAt::to_string)).join(", ");
                let places = if at.is_empty() { places } else { format!(" ({places})") };
                write!(
                    out,
                    "The {PHRASE} work that depends on unknown data{places}. If integer \
                     operands decide it, pass their real values, in SMEM."
                )
            }
        }
    }
}
