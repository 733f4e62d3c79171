//! The second stage of an estimate: from the compiler's files to a schedule that can be run.

use cyclelens_machine::{Dialect, Machine};
use cyclelens_model::{Omission, Sources};
use cyclelens_text::decode;

use crate::bundles::{self, Program};
use crate::chip::Chip;
use crate::dataflow::Dataflow;
use crate::module::{Location, Module};
use crate::occupancy::Occupancy;
use crate::replay::Plan;
use crate::{Artefacts, Damage, DumpError};

/// One compiled program, with all that can be worked out of it before a machine is chosen.
pub struct Schedule {
    target: Option<Machine>,
    /// Only its units tell its target.
    pub(crate) is_recognized: bool,
    /// It is for a chip that has no model, so naming a target would not help.
    pub(crate) has_unknown_chip: bool,
    pub(crate) program: Program,
    pub(crate) flow: Dataflow,
    pub(crate) plan: Plan,
    /// It has one bundle for each cycle. Final bundles do not, since they leave the waits out.
    pub(crate) has_waits: bool,
    pub(crate) occupancy: Option<Occupancy>,
    pub(crate) hlo: String,
    /// The files that its locations name.
    pub(crate) sources: Sources,
    pub(crate) locations: Vec<Location>,
    /// Differentiation gave all of it one location, so its locations were dropped.
    pub(crate) is_collapsed: bool,
}

/// `compiled_for` is the chip that the files are taken to be for, unless they show otherwise.
pub fn parse(artefacts: &Artefacts, compiled_for: Option<&Machine>) -> Result<Schedule, DumpError> {
    let has_waits = artefacts.has_waits;
    let mut sources = Sources::default();
    let mut program =
        artefacts.bundles.parse(|bytes| bundles::parse(&decode(bytes), &mut sources))?;
    let check_length = |table: &Occupancy| match (table.bundles(), program.bundles.len()) {
        (rows, bundles) if has_waits && rows != bundles => {
            Err(Damage::OtherLength { rows, bundles })
        }
        _ => Ok(()),
    };
    let mut module = Module::default();
    if let Some(file) = &artefacts.module {
        module = file.parse(|bytes| {
            let module = Module::decode(bytes, &mut sources)?;
            module.occupancy.iter().try_for_each(check_length).map(|()| module)
        })?;
    }
    if let Some(file) = &artefacts.occupancy {
        module.occupancy = Some(file.parse(|bytes| {
            let table = Occupancy::parse(&decode(bytes))?;
            check_length(&table).map(|()| table)
        })?);
    }
    let is_collapsed = module.is_collapsed();
    if is_collapsed {
        module.locations.clear();
        program.instructions.iter_mut().for_each(|instruction| instruction.locations.clear());
    }

    let chip = match compiled_for {
        Some(machine) if artefacts.is_own => Chip::Named(module.chip.unwrap_or(machine)),
        claimed => Chip::of(&module, &program, claimed),
    };
    let target = chip.machine();
    let flow = Dataflow::of(&program, Dialect::of(target));
    // Final bundles can have fewer delay slots than the chip, and the table has rows for the waits.
    let (delay_slots, occupancy) = match has_waits {
        true => (target.map(|machine| machine.delay_slots.value), module.occupancy),
        false => (None, None),
    };
    let plan = artefacts.bundles.parse(|_| Plan::new(&program, &flow, delay_slots))?;
    Ok(Schedule {
        target: target.map(Machine::as_compiled),
        is_recognized: matches!(chip, Chip::Recognized(_)),
        has_unknown_chip: matches!(chip, Chip::Unknown),
        program,
        flow,
        plan,
        has_waits,
        occupancy,
        hlo: artefacts.hlo.clone(),
        sources,
        locations: module.locations,
        is_collapsed,
    })
}

impl Schedule {
    /// Returns the chip that it was compiled for, if that is known.
    pub fn target(&self) -> Option<&Machine> {
        self.target.as_ref()
    }

    pub(crate) fn dialect(&self) -> &Dialect {
        Dialect::of(self.target())
    }

    /// Says what the dump lacks, if no machine can time it and its bundles can only be counted.
    pub(crate) fn omission(&self) -> Option<Omission> {
        match (self.has_waits, &self.occupancy) {
            (false, _) => Some(Omission::Waits),
            (true, None) => Some(Omission::Occupancy),
            (true, Some(_)) => None,
        }
    }
}
