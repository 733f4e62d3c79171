//! The table of the configurations that a program has tried by itself.

use cyclelens_machine::Machine;

use super::configurations::{Configurations, settings};
use super::ranking::Ranked;
use crate::sweeps::does_less;
use crate::tuning::Figures;
use crate::{Certainty, KernelReport, Parameter};

impl Configurations {
    /// `kernels` are one of [`sweeps`](crate::sweeps), in its order.
    pub fn of_sweep(kernels: &[&KernelReport]) -> Configurations {
        let all: Vec<Vec<Parameter>> = kernels.iter().map(|kernel| settings(kernel)).collect();
        let values_of = |name: &str| {
            Vec::from_iter(
                all.iter().map(|own| Some(&own.iter().find(|it| it.name == name)?.value)),
            )
        };
        // Operands often share a `BlockSpec`, and one column then stands for them all.
        let mut shown: Vec<&Parameter> = Vec::new();
        for parameter in all.iter().flatten() {
            let values = values_of(&parameter.name);
            let repeats = |other: &&Parameter| {
                other.name == parameter.name
                    || (parameter.is_of_operand() && values_of(&other.name) == values)
            };
            if values.iter().any(|value| *value != values[0]) && !shown.iter().any(repeats) {
                shown.push(parameter);
            }
        }
        let row = |(kernel, own): (&&KernelReport, &Vec<Parameter>)| {
            let value = |column: &&Parameter| {
                let found = own.iter().find(|it| it.name == column.name);
                (column.name.clone(), found.map(|it| it.value.clone()).unwrap_or_default())
            };
            Ranked {
                parameters: shown.iter().map(value).collect(),
                figures: Figures::of(kernel),
                speed_up: None,
                remark: remark(kernel, kernels).to_owned(),
            }
        };
        Configurations::ranked(&Vec::from_iter(kernels.iter().zip(&all).map(row)))
    }
}

fn remark(kernel: &KernelReport, sweep: &[&KernelReport]) -> &'static str {
    let is_sure = |it: &KernelReport| !it.origin.is_uncertain() && !does_less(it, sweep);
    let is_tied = |it: &KernelReport| {
        let times = it.time.zip(sweep[0].time).filter(|_| is_sure(it));
        times.is_some_and(|(own, first)| own.0 <= first.0 * (1.0 + Machine::ratio_error()))
    };
    match kernel.origin.certainty() {
        _ if kernel.failed_to_compile() => "does not compile",
        _ if does_less(kernel, sweep) => "does less work",
        Some(certainty) if certainty > Certainty::Modelled => certainty.noun(),
        _ if is_tied(kernel) && is_tied(sweep[1]) => "tie",
        _ => "",
    }
}
