//! Takes a dump through the stages of an estimate, and logs the time of each.

use std::convert::Infallible;

use cyclelens_machine::Machine;
use cyclelens_model::Kernel;
use cyclelens_timing::p_state;
use tracing::info_span;

use crate::cache::Key;
use crate::{
    Artefacts, Cache, DumpError, Inputs, Launch, Timing, attribute, count_bundles, elapsed, parse,
    simulate,
};

/// Fills in `kernel`, which the spans of `launch` refer to. The schedule runs on its own chip.
pub fn estimate(
    artefacts: Artefacts,
    compiled_for: Option<&Machine>,
    launch: &Launch,
    cache: &Cache,
    kernel: &mut Kernel,
) -> Result<(), DumpError> {
    let name = kernel.identity.name.clone();
    let schedule =
        info_span!("parse", kernel = name).in_scope(|| parse(&artefacts, compiled_for))?;
    let mut key = Key::default();
    artefacts.add_to(&mut key);
    drop(artefacts);
    let inputs = Inputs::new(&schedule, launch);
    let asked = launch.p_state.as_deref();
    let machine = schedule.target().map(|target| p_state::machine_in(target, asked));
    let timing = info_span!("simulate", kernel = name).in_scope(|| {
        key.add(&inputs);
        key.add_printed(&machine);
        let run = || match &machine {
            Some(machine) => simulate(&schedule, machine, &inputs),
            None => count_bundles(&schedule, &inputs),
        };
        let Ok(timing) =
            cache.get(key, |kept: &Timing| kept.fits(&schedule), || Ok::<_, Infallible>(run()));
        Timing { machine: machine.clone(), ..timing }
    });
    let _timed = info_span!("attribute", kernel = name).entered();
    attribute(&schedule, &timing, launch, kernel);
    kernel.origin.model_revision = timing.timed_by().map(|machine| machine.revision);
    machine.iter().for_each(|machine| p_state::note(machine, asked, kernel));
    elapsed::add(&schedule, &timing, &inputs, launch, kernel);
    Ok(())
}
