//! What is supposed, and what has been shown, of how the scalars move from period to period.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::stride::{Horizon, Stride};

/// All of an engine's scalars at one moment.
pub trait Snapshot {
    /// The address of a word of scalar memory.
    type Word: Copy + Eq + Hash;
    /// What else the engine keeps while it follows a period.
    type Notes: Default;
}

/// Where a scalar is kept.
#[derive(Clone, Copy)]
pub enum Cell<W> {
    Register(usize),
    Word(W),
}

/// The strides of all scalars. The words that are absent stand still.
#[derive(Clone, PartialEq)]
pub struct Strides<W: Eq + Hash> {
    registers: Vec<Stride>,
    words: FxHashMap<W, Stride>,
}

pub struct Proof<S: Snapshot> {
    /// The strides that the scalars are supposed to have at the start of each period.
    pub(super) supposed: Strides<S::Word>,
    /// The strides that follow from those, at the point that the engine has reached.
    pub derived: Strides<S::Word>,
    pub horizon: Horizon,
    /// The period starts a transfer, or uses a semaphore.
    pub has_transfers: bool,
    pub notes: S::Notes,
}

impl<W: Copy + Eq + Hash> Strides<W> {
    pub fn still(registers: usize) -> Self {
        Strides { registers: vec![Stride::STILL; registers], words: FxHashMap::default() }
    }

    pub fn get(&self, cell: Cell<W>) -> Stride {
        match cell {
            Cell::Register(index) => self.registers[index],
            Cell::Word(word) => self.words.get(&word).copied().unwrap_or(Stride::STILL),
        }
    }

    pub fn set(&mut self, cell: Cell<W>, stride: Stride) {
        match (cell, stride) {
            (Cell::Register(index), _) => self.registers[index] = stride,
            (Cell::Word(word), Stride::STILL) => drop(self.words.remove(&word)),
            (Cell::Word(word), _) => drop(self.words.insert(word, stride)),
        }
    }

    /// Lists the scalars that do not stand still.
    pub(super) fn moving(&self) -> impl Iterator<Item = (Cell<W>, Stride)> {
        let registers = (0..).map(Cell::Register).zip(self.registers.iter().copied());
        let words = self.words.iter().map(|(&word, &stride)| (Cell::Word(word), stride));
        registers.filter(|(_, stride)| *stride != Stride::STILL).chain(words)
    }

    /// Gives up the strides of the scalars that a proof has found to have none.
    pub(super) fn learn_from(&mut self, derived: &Self) {
        for (cell, stride) in derived.moving() {
            if !matches!(stride, Stride::By(_)) {
                self.set(cell, Stride::Inherited);
            }
        }
    }
}

impl<S: Snapshot> Proof<S> {
    pub(super) fn new(supposed: Strides<S::Word>) -> Self {
        Proof {
            derived: supposed.clone(),
            supposed,
            horizon: Horizon(u64::MAX),
            has_transfers: false,
            notes: S::Notes::default(),
        }
    }

    pub fn fail(&mut self) {
        self.horizon.0 = 0;
    }

    /// Something that decides the path or the timing must be the same in every period.
    pub fn require_still(&mut self, stride: Stride) {
        if stride != Stride::STILL {
            self.fail();
        }
    }

    /// Whether the period, which has moved the scalars by `observed`, bears out what was supposed.
    pub(super) fn holds(&self, observed: &Strides<S::Word>) -> bool {
        let mut cells =
            [&self.supposed, &self.derived, observed].into_iter().flat_map(Strides::moving);
        cells.all(|(cell, _)| match self.supposed.get(cell) {
            Stride::Inherited => self.derived.get(cell) != Stride::Inherited,
            stride => self.derived.get(cell) == stride && observed.get(cell) == stride,
        })
    }
}
