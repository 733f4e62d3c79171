//! The phrases that say how sure a predicted total is.

use crate::format::count;
use crate::{Assumption, Certainty, KernelReport, WithoutCompiler};

/// Where XLA keeps the operands is said beside the total if it changes that by this factor.
const NOTABLE: f64 = 1.1;

/// Every prediction has a `~`, so one that is a guess is told apart by these words.
pub fn guessed_prediction(kernel: &KernelReport) -> Option<&'static str> {
    let is_guess = kernel.origin.certainty() == Some(Certainty::Guessed);
    (kernel.origin.is_predicted() && is_guess).then(|| Certainty::Guessed.noun())
}

/// What follows a total: ` ±9%`. Where no range was earned, and the operands may be in another
/// memory than is shown, it is the figure of that case: ` (~704 cy if in VMEM)`.
pub fn uncertainty(kernel: &KernelReport) -> String {
    let range = kernel.origin.range().map(|range| format!(" {range}"));
    range.or_else(|| other_placement(kernel)).unwrap_or_default()
}

fn other_placement(kernel: &KernelReport) -> Option<String> {
    let shown = kernel.cycles().filter(|_| !kernel.origin.is_uncertain())?.0;
    let cases = kernel.origin.assumptions.iter().filter_map(|assumption| match assumption {
        Assumption::Predicted(WithoutCompiler::OperandsMayBeInVmem {
            are_shown_in_vmem,
            otherwise,
            ..
        }) => {
            let factor = (otherwise.0 / shown).max(shown / otherwise.0);
            Some((factor, otherwise.0, if *are_shown_in_vmem { "HBM" } else { "VMEM" }))
        }
        _ => None,
    });
    let (factor, cycles, memory) = cases.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (factor >= NOTABLE).then(|| format!(" (~{} cy if in {memory})", count(cycles)))
}
