//! How far apart a prediction and a measurement of one kernel are.

use cyclelens_machine::Microseconds;

use crate::format::{percent, time};
use crate::{Basis, Certainty, EarnedRange};

#[derive(Clone, Debug, PartialEq)]
pub enum Agreement {
    Compared(Distance),
    /// Both are of one launch in the source. This says why they may not be of the same kernel.
    NotCompared(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Distance {
    /// The mean of its launches.
    pub measured: Microseconds,
    pub predicted: Microseconds,
    /// That of the prediction.
    pub certainty: Certainty,
    pub range: Option<EarnedRange>,
    /// The operands that the trace has in VMEM, if the kernel was predicted again for that case.
    pub in_vmem: Option<Vec<String>>,
    /// The prediction was given the values of integer operands, which no trace records.
    pub has_integers: bool,
    /// The op that was measured, where the trace has several of this kernel.
    pub op: Option<String>,
}

impl Agreement {
    /// `Measured 75.8 µs; predicted ~66.0 µs, 13% less.` It has no text of the user's.
    pub fn headline(&self) -> String {
        let Agreement::Compared(Distance { measured, predicted, certainty, .. }) = *self else {
            return "The prediction is not compared with the trace.".to_owned();
        };
        let mark = certainty.mark_on(Basis::Predicted);
        let error = predicted.0 / measured.0 - 1.0;
        let apart = match percent(error.abs()) {
            _ if error.abs() < 0.01 => "within 1%".to_owned(),
            size => format!("{size} {}", if error < 0.0 { "less" } else { "more" }),
        };
        format!("Measured {}; predicted {mark}{}, {apart}.", time(measured), time(predicted))
    }

    /// Returns the sentences that follow the headline.
    pub fn remarks(&self) -> String {
        match self {
            Agreement::Compared(distance) => distance.remarks(),
            Agreement::NotCompared(reason) => format!("That is because {reason}."),
        }
    }
}

impl Distance {
    fn remarks(&self) -> String {
        let range = match self.range {
            Some(range) => {
                let (low, high) = (self.predicted * range.low, self.predicted * range.high);
                let side = if (low..=high).contains(&self.measured) { "within" } else { "outside" };
                let (low, high) = (time(low), time(high));
                format!("The measurement is {side} the prediction's range, {low} to {high}.")
            }
            None if self.certainty == Certainty::Modelled => {
                "The prediction has no range.".to_owned()
            }
            None => format!("The prediction is {}, and has no range.", self.certainty.noun()),
        };
        let placement = self.in_vmem.as_deref().map(|names| match names {
            [] => "This is with every operand in HBM, as in the trace.".to_owned(),
            _ => format!("This is with `{}` in VMEM, as in the trace.", names.join("`, `")),
        });
        let integers = "The trace does not show whether its integer operands were the same.";
        let op = self.op.as_ref().map(|op| format!("The op is `{op}`."));
        let all = [Some(range), placement, self.has_integers.then(|| integers.to_owned()), op];
        Vec::from_iter(all.into_iter().flatten()).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(measured: f64, certainty: Certainty, share: Option<f64>) -> String {
        let distance = Distance {
            measured: Microseconds(measured),
            predicted: Microseconds(66.0),
            certainty,
            range: share.map(|share| EarnedRange { low: 1.0 - share, high: 1.0 + share }),
            in_vmem: None,
            has_integers: false,
            op: None,
        };
        let agreement = Agreement::Compared(distance);
        format!("{} {}", agreement.headline(), agreement.remarks())
    }

    #[test]
    fn the_error_is_a_share_of_the_measurement_and_the_range_one_of_the_prediction() {
        assert_eq!(
            said(75.8, Certainty::Modelled, Some(0.14)),
            "Measured 75.8 µs; predicted ~66.0 µs, 13% less. The measurement is outside the \
             prediction's range, 56.8 µs to 75.2 µs."
        );
        assert!(
            said(60.0, Certainty::Modelled, Some(0.1))
                .contains("10% more. The measurement is within")
        );
        assert!(
            said(66.1, Certainty::Modelled, None)
                .ends_with("within 1%. The prediction has no range.")
        );
        assert!(
            said(99.0, Certainty::LowerBound, None)
                .contains("≥66.0 µs, 33% less. The prediction is a lower bound")
        );
    }
}
