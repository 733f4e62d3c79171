//! Turns a DMA instruction, with the values that its registers hold, into a transfer.

use cyclelens_model::Guess;
use cyclelens_timing::{Clock as _, InHbm, Start};

use super::core::Core;
use super::decode::Operation;
use super::route::{self, DESTINATION, Level, MOST_LEVELS, Memory, Route, SOURCE};
use super::scalar::Window;
use super::value::{Base, Knowledge, Value};

impl Core<'_> {
    pub(super) fn start_transfer(&mut self, operation: &Operation, route: Route) {
        let instruction = operation.instruction;
        let [source, size, destination, semaphore, sender] =
            std::array::from_fn(|index| self.scalar.argument(operation, index));
        let from = route.from.or_else(|| self.plan.memory_of(source));
        let to = route.to.or_else(|| self.plan.memory_of(destination));
        let levels = self.levels(operation, route);
        let is_remote = route.is_general && matches!(semaphore.base, Base::Remote(_));
        let to_smem = to == Some(Memory::Smem);
        if to_smem {
            self.copy_to_smem([source, size, destination], levels.as_deref());
        }
        if let Some(skipper) = &mut self.skipper
            && (to_smem || is_remote)
        {
            skipper.periods.give_up();
        }
        if self.transfers.is_none() {
            return;
        }
        let bytes = self.dialect.granule.value.times(size.get().unwrap_or(0).into());
        let in_hbm = |memory, address: Value, end| {
            let shape = route::shape(bytes, levels.as_deref().unwrap_or(&[]), end, self.dialect);
            let operand = if let Base::Operand(index) = address.base { Some(index) } else { None };
            (memory == Some(Memory::Hbm)).then_some(InHbm { shape, operand })
        };
        let mut start = Start {
            semaphore: semaphore.semaphore(),
            granules: size.get(),
            size: bytes,
            read: in_hbm(from, source, SOURCE),
            write: in_hbm(to, destination, DESTINATION),
            sender: None,
            peer: 0,
            to_smem,
        };
        if let Base::Remote(number) = semaphore.base {
            start.semaphore.base = Base::Allocation(number);
            // Only a general transfer can leave the chip. XLA's matmuls set these bits in another
            // one to have a block that both cores need read once, for both.
            self.shares_reads |= !route.is_general;
        }
        if is_remote {
            start.sender = Some(sender.semaphore());
            // What the replay does not know of it, such as its own device's number, reads as zero.
            let peer = self.scalar.argument(operation, 6).bits;
            start.peer = peer % (1 << self.dialect.peer_bits.value);
            self.guess(instruction, Guess::RemoteCopy);
        }
        let is_on_chip = |end| matches!(end, Some(Memory::Vmem | Memory::Smem));
        let is_known = |end| is_on_chip(end) || end == Some(Memory::Hbm);
        let Some(transfers) = &mut self.transfers else { return };
        let at_hbm_speed = transfers.cycles_to_read(bytes);
        transfers.start(self.clock.now(), start);

        if size.get().is_none() {
            self.guess(instruction, Guess::UnknownSize);
            self.blame(size, f64::INFINITY);
        } else if size.knowledge == Knowledge::Assumed {
            self.guess(instruction, Guess::BodyRuns);
        } else if !(is_known(from) && is_known(to)) {
            self.guess(instruction, Guess::UnknownMemory);
        } else if is_on_chip(from) && is_on_chip(to) && !is_remote {
            // The chip's own memories are no slower than HBM.
            self.guess_within(instruction, Guess::CopyWithinChip, at_hbm_speed);
        } else if levels.is_none() {
            self.guess(instruction, Guess::UnknownStrides);
        }
    }

    /// Returns a transfer's strides, outermost first, if they are known. A contiguous one has none.
    fn levels(&self, operation: &Operation, route: Route) -> Option<Vec<Level>> {
        let level = |[from, to, steps]: [Value; 3]| {
            Some(Level { strides: [from.get()?, to.get()?], steps: steps.get()? })
        };
        if !route.is_general {
            let only = level([4, 5, 6].map(|index| self.scalar.argument(operation, index)))?;
            return Some(if only.steps == 0 { Vec::new() } else { vec![only] });
        }
        // The kernel writes a table of three words for each level, just before the transfer.
        let table = self.scalar.argument(operation, 5);
        let words = |index: u32| {
            let [from, to, steps] = [0, 1, 2].map(|at| self.scalar.stored(table, 3 * index + at));
            Some([from?, to?, steps?])
        };
        (0..MOST_LEVELS).map_while(words).map(level).collect()
    }

    fn copy_to_smem(&mut self, [source, size, destination]: [Value; 3], levels: Option<&[Level]>) {
        let words = |count: u32, unit: u64| count.saturating_mul(unit as u32) / 4;
        let granules = |count| words(count, self.dialect.granule.value.0);
        let length = granules(size.get().unwrap_or(0));
        let whole = Window {
            start: granules(source.get().unwrap_or(0)),
            length,
            piece: length,
            source_stride: 0,
            destination_stride: 0,
        };
        let (source, window) = match levels {
            _ if size.get().is_none() => (Value::DATA, whole),
            Some([]) => (source, whole),
            Some(&[Level { strides, steps }]) => {
                let [source_stride, destination_stride] = strides.map(granules);
                let piece = words(steps, self.dialect.piece_unit.value.0);
                (source, Window { piece, source_stride, destination_stride, ..whole })
            }
            _ => (Value::DATA, whole),
        };
        let touched = self.scalar.copy_to_smem(source, destination, &window);
        self.steps_left = self.steps_left.saturating_sub(touched.into());
    }
}
