//! Words what either engine had to assume.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::{Evidence, Machine};
use cyclelens_model::{Assumption, FileId, Guess, GuessedAt, Kernel};
use cyclelens_text::file_name;

pub fn unmeasured_transfers(machine: &Machine) -> Option<Assumption> {
    let start = &machine.dma.read_start;
    let borrowed = machine.lender_of(start).map(|lender| Assumption::BorrowedTransfers {
        lender: lender.to_owned(),
        has_own_speeds: machine.lender_of(&machine.hbm.read).is_none(),
    });
    borrowed.or((start.evidence == Evidence::Derived).then_some(Assumption::InferredTransfers))
}

/// Guesses that together cannot move the total by this share leave it modelled.
const NEGLIGIBLE: f64 = 0.01;

/// Where each kind of guess was made, and the most cycles by which that can move the total.
pub type GuessesByKind = BTreeMap<Guess, (BTreeSet<GuessedAt>, f64)>;

/// Words the guesses behind a total of these `cycles`.
pub fn weigh(kinds: GuessesByKind, cycles: f64) -> Vec<Assumption> {
    let allowed = NEGLIGIBLE * cycles;
    let small: f64 = kinds.values().map(|(_, at_most)| at_most).filter(|&&sum| sum < allowed).sum();
    let assumption = |(guess, (places, at_most))| Assumption::Guessed {
        guess,
        at: Vec::from_iter(places),
        is_negligible: small.max(at_most) < allowed,
    };
    kinds.into_iter().map(assumption).collect()
}

/// Where a chip's overlays are not known, long code is run as if it needed none.
pub fn code_fits(filled_bundles: usize, machine: &Machine) -> Option<Assumption> {
    let is_long = filled_bundles > machine.code_capacity.value;
    let lender = machine.lender_of(&machine.code_capacity).unwrap_or(&machine.name);
    (is_long && machine.overlays.is_none())
        .then(|| Assumption::CodeFits { lender: lender.to_owned() })
}

/// Names a line of one of `kernel`'s files.
pub fn at_line(kernel: &Kernel, file: FileId, line: u32) -> GuessedAt {
    GuessedAt::Line { file_name: file_name(kernel.sources.path(file)).to_owned(), line }
}
