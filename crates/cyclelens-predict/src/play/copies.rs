//! Hands a core's copies, waits and signals to the model of transfers.

use cyclelens_machine::Bytes;
use cyclelens_model::Guess;
use cyclelens_timing::{Clock, InHbm, Shape, Start};

use super::core::Core;
use crate::flow::{Knowledge, Origin, Place, Register, Transfer, Value, View};
use crate::graph::MOST_DIMENSIONS;
use crate::interface::Memory;
use crate::tiles::{self, Side};

/// Timing a start or a wait is about as much work as this many other actions.
const ACTIONS_OF_A_TRANSFER: u64 = 8;
/// A kernel that has started this many transfers and awaited none of them is not followed further.
const MOST_UNAWAITED: usize = 1 << 19;

impl Core<'_> {
    pub(super) fn start(&mut self, index: usize, transfer: &Transfer) {
        let program = self.on.program;
        let [from, to] =
            [&transfer.from, &transfer.to].map(|view| &program.buffers[view.start.buffer]);
        if to.steers {
            let work = match transfer.sender {
                Some(_) => self.scalars.forget(transfer.to.start.buffer),
                None => self.scalars.copy(&transfer.from, &transfer.to),
            };
            self.spend(work);
        }
        // A short block at an array's edge fills only a part of its buffer.
        let measured = if from.memory == Memory::Hbm { &transfer.from } else { &transfer.to };
        let words = self.words_in(measured);
        // A wait for no data would leave an empty copy of the kernel's own in its queue for ever.
        let is_empty = words.get() == Some(0) && matches!(program.origins[index], Origin::Op(_));
        if is_empty || self.is_spared(index) {
            return;
        }
        let shape = |view: &View| words.get().map_or_else(Shape::default, |_| self.shape_of(view));
        let in_hbm = |view: &View| {
            let buffer = &program.buffers[view.start.buffer];
            let operand = buffer.operand.map(|operand| operand as u32);
            (buffer.memory == Memory::Hbm).then(|| InHbm { shape: shape(view), operand })
        };
        let (read, write) = (in_hbm(&transfer.from), in_hbm(&transfer.to));
        let size = read.or(write).map_or_else(|| shape(measured), |end| end.shape).size;
        // The kernel is followed on the first device, whose own number is among the unknowns.
        let device = transfer.device.map_or(0, |device| self.scalars.get(device).bits);
        let start = Start {
            semaphore: self.scalars.word(transfer.semaphore),
            granules: words.get(),
            size,
            read,
            write,
            sender: transfer.sender.map(|sender| self.scalars.word(sender)),
            peer: device / self.on.machine.devices_per_chip.value.max(1),
            to_smem: to.memory == Memory::Smem,
        };
        let issue = if let Origin::Op(op) = program.origins[index] {
            self.on.prices.issue_of(op)
        } else {
            None
        };
        self.transfers.start(
            issue.map_or(self.clock.now(), |cycle| self.clock.start_of_transfer(cycle)),
            start,
        );
        self.spend(if self.transfers.unawaited() < MOST_UNAWAITED {
            ACTIONS_OF_A_TRANSFER
        } else {
            u64::MAX
        });
        self.note_guesses(index, transfer, words, size);
    }

    pub(super) fn await_transfer(&mut self, index: usize, semaphore: Place, amount: Option<&View>) {
        if self.is_spared(index) {
            return;
        }
        self.spend(ACTIONS_OF_A_TRANSFER);
        let words = amount.and_then(|view| self.words_in(view).get());
        if !self.transfers.wait(index, self.scalars.word(semaphore), words, &mut self.clock) {
            self.guess(index, Guess::ForeignWait, f64::INFINITY);
        }
    }

    pub(super) fn signal(&mut self, semaphore: Place, amount: Register) {
        if let Some(amount) = self.scalars.get(amount).get() {
            self.transfers.signal(self.scalars.word(semaphore), amount.cast_signed());
        }
    }

    pub(super) fn await_signals(&mut self, index: usize, semaphore: Place, amount: Register) {
        let (word, known) =
            (self.scalars.word(semaphore), self.scalars.get(semaphore.offset).get());
        match known
            .and(self.scalars.get(amount).get())
            .filter(|&amount| self.transfers.has(word, amount))
        {
            Some(amount) => self.transfers.signal(word, amount.cast_signed().wrapping_neg()),
            None => self.guess(index, Guess::ForeignWait, f64::INFINITY),
        }
    }

    fn note_guesses(&mut self, index: usize, transfer: &Transfer, words: Value, size: Bytes) {
        let ends = [&transfer.from, &transfer.to]
            .map(|it| self.on.program.buffers[it.start.buffer].memory);
        if transfer.sender.is_some() {
            self.guess(index, Guess::RemoteCopy, f64::INFINITY);
        }
        if words.get().is_none() {
            self.guess_for(index, Guess::UnknownSize, words, f64::INFINITY);
        } else if words.knowledge == Knowledge::Assumed {
            self.guess(index, Guess::BodyRuns, f64::INFINITY);
        } else if ends.contains(&Memory::Other) {
            self.guess(index, Guess::UnknownMemory, f64::INFINITY);
        } else if !ends.contains(&Memory::Hbm) && transfer.sender.is_none() {
            // The chip's own memories are no slower than HBM.
            self.guess(index, Guess::CopyWithinChip, self.transfers.cycles_to_read(size));
        }
    }

    /// Whether the action is the pipeline's, for an operand that is in VMEM already.
    fn is_spared(&self, index: usize) -> bool {
        matches!(self.on.program.origins[index], Origin::Window(operand) if self.on.in_vmem.contains(&operand))
    }

    /// A semaphore counts the words of a view's elements. Padding would keep parts from adding up.
    fn words_in(&self, view: &View) -> Value {
        let (mut bits, mut knowledge) = (view.bits, Knowledge::Known);
        for size in view.sizes().map(|size| self.scalars.get(size)) {
            bits = bits.saturating_mul(length(size));
            knowledge = knowledge.max(size.knowledge);
        }
        Value { bits: u32::try_from(bits.div_ceil(32)).unwrap_or(u32::MAX), knowledge }
    }

    fn shape_of(&self, view: &View) -> Shape {
        let mut sides = [Side { part: 0, whole: 0 }; MOST_DIMENSIONS];
        for (side, dimension) in sides.iter_mut().zip(&view.dimensions) {
            let part = length(self.scalars.get(dimension.size));
            *side = Side { part, whole: dimension.whole.unwrap_or(part) };
        }
        tiles::transfer_shape(&sides[..view.dimensions.len()], view.bits)
    }
}

/// A block that lies wholly outside its array has a negative size, and nothing of it moves.
fn length(size: Value) -> u64 {
    u64::try_from(size.bits.cast_signed()).unwrap_or(0)
}
