//! What only a prediction has: its range, and the assumptions that come of having no compiler.

use std::fmt;

use cyclelens_machine::Cycles;

use crate::format::{count, percent};
use crate::{Certainty, GuessedAt};

/// A kernel is a guess once unchecked ops have more than this share of its cycles.
const MOST_UNCHECKED: f64 = 0.1;
/// An assumption names at most this many ops.
const MOST_NAMED: usize = 6;

/// Where a predicted total is expected to lie, as factors of that total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EarnedRange {
    pub low: f64,
    pub high: f64,
}

/// Something that a prediction assumes, and that a compile would tell.
#[derive(Clone, Debug, PartialEq)]
pub enum WithoutCompiler {
    /// Every prediction has this.
    MayNotCompile,
    /// The cost of these ops was never checked in such a shape. The costliest comes first, and
    /// `share` is the part of the kernel's cycles that they have together.
    UncheckedOps { ops: Vec<OpAt>, share: f64 },
    /// Nothing is known of these ops, so not even their share of the cycles is.
    UnknownOps(Vec<OpAt>),
    /// XLA may keep these operands in VMEM. The kernel takes `otherwise` in the case not shown.
    OperandsMayBeInVmem { operands: Vec<String>, are_shown_in_vmem: bool, otherwise: Cycles },
}

/// An op of a Mosaic module, such as `tpu.dynamic_gather`, and its line if it has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpAt {
    pub name: String,
    pub at: Option<GuessedAt>,
}

impl EarnedRange {
    /// Widens it to hold, with the same error, a second case that takes `factor` times as long.
    pub fn covering(self, factor: f64) -> EarnedRange {
        EarnedRange { low: self.low * factor.min(1.0), high: self.high * factor.max(1.0) }
    }
}

/// `±9%`, or `−31% +9%` if the two sides differ.
impl fmt::Display for EarnedRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [below, above] = [1.0 - self.low, self.high - 1.0].map(|side| {
            // A side is rounded outwards, but not for the last bits of a float.
            (side * 100.0 - 1e-6).ceil() as i64
        });
        match (below, above) {
            _ if below == above => write!(out, "±{above}%"),
            _ => write!(out, "{}% {above:+}%", format!("{:+}", -below).replace('-', "−")),
        }
    }
}

impl WithoutCompiler {
    pub(crate) fn certainty(&self) -> Certainty {
        match self {
            WithoutCompiler::UncheckedOps { share, .. } if *share > MOST_UNCHECKED => {
                Certainty::Guessed
            }
            WithoutCompiler::UnknownOps(_) => Certainty::Guessed,
            _ => Certainty::Modelled,
        }
    }
}

impl fmt::Display for WithoutCompiler {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const CURE: &str = "A compile with libtpu would tell, and so would `cyclelens capture`.";
        match self {
            WithoutCompiler::MayNotCompile => out.write_str(
                "It is predicted from its Mosaic module, which does not show that it compiles.",
            ),
            WithoutCompiler::UncheckedOps { ops, share } => {
                let (share, ops) = (percent(*share), named(ops));
                write!(
                    out,
                    "Ops whose cost was never checked in such a shape have ~{share} of the cycles \
                     ({ops})."
                )?;
                match self.certainty() {
                    Certainty::Guessed => write!(out, " They may be far off. {CURE}"),
                    _ => Ok(()),
                }
            }
            WithoutCompiler::UnknownOps(ops) => write!(
                out,
                "The cost of ops that cyclelens does not know is a guess ({}). Please report \
                 that, with your version of JAX. {CURE}",
                named(ops)
            ),
            WithoutCompiler::OperandsMayBeInVmem { operands, are_shown_in_vmem, otherwise } => {
                let (shown, other) =
                    if *are_shown_in_vmem { ("VMEM", "HBM") } else { ("HBM", "VMEM") };
                let them = if operands.len() == 1 { "it" } else { "them" };
                write!(
                    out,
                    "XLA may keep `{}` in VMEM, and spare those copies. The figures have {them} \
                     in {shown}. With {them} in {other}, the kernel takes ~{} cycles.",
                    operands.join("`, `"),
                    count(otherwise.0)
                )
            }
        }
    }
}

fn named(ops: &[OpAt]) -> String {
    let name = |op: &OpAt| match &op.at {
        Some(at) => format!("`{}` at {at}", op.name),
        None => format!("`{}`", op.name),
    };
    let mut names = Vec::from_iter(ops.iter().take(MOST_NAMED).map(name));
    names.extend((ops.len() > MOST_NAMED).then(|| format!("and {} more", ops.len() - MOST_NAMED)));
    names.join(", ")
}

#[cfg(test)]
mod tests;
