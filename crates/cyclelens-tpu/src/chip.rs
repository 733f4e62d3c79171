//! Tells which chip a dump was compiled for. One that may be of another chip is given none.

use cyclelens_machine::{Datasheet, Machine};
use cyclelens_model::Unit;

use crate::bundles::Program;
use crate::module::Module;
use crate::occupancy::Occupancy;
use crate::opcode::Class;

#[derive(Clone, Copy)]
pub(crate) enum Chip<'a> {
    /// The dump names it, or it was named for the dump.
    Named(&'a Machine),
    /// The dump has the units of this chip, and of no other one in our tables.
    Recognized(&'a Machine),
    /// The dump does not tell.
    Untold,
    /// The dump shows that it is for none of the chips that have a model.
    Unknown,
}

impl<'a> Chip<'a> {
    /// `claimed` is what the user takes the chip to be, which the dump may contradict.
    pub(crate) fn of(module: &Module, program: &Program, claimed: Option<&'a Machine>) -> Chip<'a> {
        if let Some(machine) = module.chip {
            return Chip::Named(machine);
        }
        let units = Units::of(program, module.occupancy.as_ref());
        let fitting = Vec::from_iter(Machine::all().filter(|machine| units.are_those_of(machine)));
        match (claimed, &fitting[..]) {
            (_, []) => Chip::Unknown,
            _ if module.has_unknown_chip => Chip::Unknown,
            (Some(machine), _) if units.are_those_of(machine) => Chip::Named(machine),
            (_, [only])
                if units.table.is_some() && !Datasheet::all().any(|it| units.may_be(it)) =>
            {
                Chip::Recognized(only)
            }
            _ => Chip::Untold,
        }
    }

    pub(crate) fn machine(self) -> Option<&'a Machine> {
        match self {
            Chip::Named(machine) | Chip::Recognized(machine) => Some(machine),
            Chip::Untold | Chip::Unknown => None,
        }
    }
}

/// What a dump shows of its chip's units.
struct Units<'a> {
    table: Option<&'a Occupancy>,
    /// Only code with a matmul shows this.
    has_result_buffer: Option<bool>,
}

impl<'a> Units<'a> {
    fn of(program: &Program, table: Option<&'a Occupancy>) -> Units<'a> {
        let pop = program.instructions.iter().find(|it| it.class == Class::Pop(Unit::Mxu));
        Units { table, has_result_buffer: pop.map(|pop| pop.mnemonic().contains(".mrb")) }
    }

    fn are_those_of(&self, machine: &Machine) -> bool {
        let (signature, slots) = (&machine.signature, &machine.core.slots.value);
        self.has_result_buffer.is_none_or(|has| has == signature.has_result_buffer)
            && self.may_have(Unit::Mxu, signature.mxus)
            && self.may_have(Unit::Xlu, signature.xlus)
            && self.may_have(Unit::Valu, slots.valu.into())
            && self.may_have(Unit::Load, slots.load.into())
            && self.may_have(Unit::Store, slots.store.into())
    }

    fn may_be(&self, sheet: &Datasheet) -> bool {
        self.has_result_buffer.is_none_or(|has| has == sheet.has_result_buffer.value)
            && self.may_have(Unit::Mxu, sheet.mxus.value)
    }

    /// A unit that has no column in the table has a capacity of zero there.
    fn may_have(&self, unit: Unit, count: u32) -> bool {
        self.table.is_none_or(|table| [0.0, count.into()].contains(&table.capacity[unit]))
    }
}
