//! Runs an estimate at the clock rate of the p-state that its program asks for.

use cyclelens_machine::Machine;
use cyclelens_model::{Assumption, Fact, Kernel};

/// Returns the machine to replay on. Transfers take a time, which only a clock turns into cycles,
/// so where the p-state's clock is not known, the replay still needs the usual one.
pub fn machine_in(machine: &Machine, p_state: Option<&str>) -> Machine {
    let mut machine = machine.clone();
    machine.clock.value = machine.clock_in(p_state).unwrap_or(machine.clock.value);
    machine
}

/// Says which clock the figures are for. If that is not known, the kernel has no time.
pub fn note(machine: &Machine, p_state: Option<&str>, kernel: &mut Kernel) {
    if machine.p_states.is_none() {
        return;
    }
    kernel.clock = machine.clock_in(p_state);
    let state = p_state.map_or("the default p-state".to_owned(), |it| format!("p-state {it}"));
    match (kernel.clock, p_state) {
        (Some(clock), _) => {
            let remark = format!("The clock runs at {} GHz, as it does in {state}.", clock.0);
            kernel.origin.facts.push(Fact::Remark(remark));
        }
        (None, p_state) => kernel.origin.assumptions.push(Assumption::UnknownClock {
            p_state: p_state.unwrap_or_default().to_owned(),
            usual: machine.clock.value,
        }),
    }
}
