//! Where the chip holds an instruction for longer than the schedule shows.
//!
//! It holds a vector load that comes too soon after a store of the same words. Which loads follow which
//! stores is a matter of the program, and how long they are held is a matter of the machine. Some
//! chips' MXUs also lose a part of their time.

use std::ops::Range;

use cyclelens_model::{StallReason, Unit};
use rustc_hash::FxHashMap;

use crate::bundles::{Program, leading_number};
use crate::occupancy::Occupancy;
use crate::opcode::Class;

/// The load in a bundle that reads the most recently stored words.
pub(crate) struct Reload {
    instruction: usize,
    bundle: usize,
    /// The bundle of the store.
    stored_in: usize,
}

/// The instructions that are held on one machine.
pub(crate) struct Holds {
    pub(super) all: Vec<Hold>,
    /// For each bundle, and for the end, the cycles for which all bundles before it are held.
    before: Vec<usize>,
}

/// An instruction, and for how many cycles it is held each time that it runs.
pub(super) struct Hold {
    pub(super) instruction: usize,
    pub(super) bundle: usize,
    pub(super) cycles: usize,
    pub(super) reason: StallReason,
}

impl Holds {
    pub(crate) fn none(program: &Program) -> Holds {
        Holds::new(&[], 0, program)
    }

    /// A load may issue `latency` cycles after its store. Earlier holds count towards that time.
    pub(crate) fn new(reloads: &[Reload], latency: usize, program: &Program) -> Holds {
        let (mut all, mut before, mut held) = (Vec::new(), Vec::new(), 0);
        for &Reload { instruction, bundle, stored_in } in reloads {
            before.resize(bundle + 1, held);
            let elapsed = (bundle + held) - (stored_in + before[stored_in + 1]);
            if elapsed < latency {
                let reason = StallReason::StoreToLoad;
                all.push(Hold { instruction, bundle, cycles: latency - elapsed, reason });
                held += latency - elapsed;
            }
        }
        before.resize(program.bundles.len() + 1, held);
        Holds { all, before }
    }

    /// Holds a matmul whenever the MXUs' busy time so far, times `loss`, has come to whole cycles.
    pub(crate) fn with_mxu_loss(
        mut self,
        loss: f64,
        table: &Occupancy,
        program: &Program,
    ) -> Holds {
        let (mut owed, mut held) = (0.0, 0);
        for (bundle, range) in program.bundles.iter().enumerate() {
            owed +=
                loss * table.busy(Unit::Mxu, bundle) as f64 / table.capacity[Unit::Mxu].max(1.0);
            let matmul = range.clone().find(|&it| program.instructions[it].class == Class::Matmul);
            if let Some(instruction) = matmul.filter(|_| owed >= 1.0) {
                let cycles = owed as usize;
                self.all.push(Hold { instruction, bundle, cycles, reason: StallReason::MxuResult });
                (owed, held) = (owed.fract(), held + cycles);
            }
            self.before[bundle + 1] += held;
        }
        self
    }

    /// Returns the cycles for which one pass through `bundles` is held.
    pub(super) fn within(&self, bundles: Range<usize>) -> f64 {
        (self.before[bundles.end] - self.before[bundles.start]) as f64
    }
}

/// Goes down the listing, and compares addresses as they are written.
pub(super) fn reloads(program: &Program, sublanes: u32) -> Vec<Reload> {
    let mut stored_in: FxHashMap<Row, usize> = FxHashMap::default();
    let mut reloads = Vec::new();
    for (bundle, range) in program.bundles.iter().enumerate() {
        let rows_of = |class: Class| {
            let alike = range.clone().filter(move |&i| program.instructions[i].class == class);
            alike.flat_map(|i| {
                rows(program.instructions[i].operands(), sublanes).map(move |row| (i, row))
            })
        };
        let loads = rows_of(Class::Load).filter_map(|(i, row)| Some((*stored_in.get(&row)?, i)));
        if let Some((stored_in, instruction)) = loads.max() {
            reloads.push(Reload { instruction, bundle, stored_in });
        }
        stored_in.extend(rows_of(Class::Store).map(|(_, row)| (row, bundle)));
    }
    reloads
}

#[derive(PartialEq, Eq, Hash)]
struct Row<'a> {
    base: &'a str,
    offset: u32,
}

/// Lists the rows that an access touches. In `[vmem:[#allocation2 + $0x31] ss:$2 sm:$0xf]`, `ss` is
/// the stride between rows, and `sm` is a mask of the sublanes that take part.
fn rows(operands: &str, sublanes: u32) -> impl Iterator<Item = Row<'_>> {
    let hex = |text: &str| {
        u32::from_str_radix(text.split(|c: char| !c.is_ascii_hexdigit()).next()?, 16).ok()
    };
    let access = operands.split_once("[vmem:[").and_then(|(_, rest)| rest.split_once(']'));
    access.into_iter().flat_map(move |(address, options)| {
        let (base, offset) = address.split_once(" + $0x").unwrap_or((address, "0"));
        let option = |name| options.split_once(name).map(|(_, value)| value);
        let stride = option("ss:$").and_then(leading_number).unwrap_or(1);
        let first = hex(offset).unwrap_or(0);
        let mask = option("sm:$0x").and_then(hex).unwrap_or(u32::MAX);
        (0..sublanes).filter(move |sublane| mask >> sublane & 1 == 1).map(move |sublane| Row {
            base,
            offset: first.wrapping_add(sublane.wrapping_mul(stride)),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundles::tests::assemble;

    const STORE: &str = "%1 = vst [vmem:[#allocation2 + $0x1] ss:$2 sm:$0xf] %v0_v0";

    fn held(listing: &str) -> Vec<usize> {
        let program = assemble(listing);
        Holds::new(&reloads(&program, 8), 10, &program).all.iter().map(|hold| hold.cycles).collect()
    }

    #[test]
    fn only_a_load_of_the_stored_rows_is_held() {
        let after_store = |load: &str| held(&format!("{STORE}\n\n\n%v2_v1 = vld [vmem:[{load}]"));
        assert_eq!(after_store("#allocation2] sm:$0xff"), [7]);
        for other in ["#allocation2] ss:$2", "#allocation2 + $0x8]", "#allocation3]"] {
            assert!(after_store(other).is_empty(), "{other}");
        }
    }

    #[test]
    fn a_second_load_profits_from_the_first_ones_hold() {
        let load = "%v2_v1 = vld [vmem:[#allocation2]]";
        assert_eq!(held(&format!("{STORE}\n{load}\n{load}\n{STORE}\n\n{load}")), [9, 8]);
    }
}
