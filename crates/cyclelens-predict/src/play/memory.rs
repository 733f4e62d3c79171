//! A core's registers and its scalar memory.

use cyclelens_timing::Launch;
use cyclelens_timing::arithmetic::Arithmetic;
use rustc_hash::FxHashMap;

use crate::flow::{Knowledge, Operation, Place, Program, Register, Value, View};
use crate::graph::IntegerOp;

/// A buffer's index, and an offset in it.
pub(super) type Word = (usize, u32);

/// No SMEM holds this many words, so a longer copy is not followed.
const LONGEST_COPY: u64 = if cfg!(fuzzing) { 1 << 10 } else { 1 << 20 };

pub(super) struct Scalars<'a> {
    pub(super) registers: Vec<Value>,
    /// What the kernel has stored or copied. It hides what a buffer held at the start.
    pub(super) words: FxHashMap<Word, Value>,
    /// What each buffer held at the start, while that is known.
    pub(super) images: Vec<Option<&'a [i64]>>,
}

impl<'a> Scalars<'a> {
    pub(super) fn new(program: &Program, launch: &'a Launch, core: u32) -> Self {
        let image = |operand: Option<usize>| launch.operands.get(operand?)?.values.as_deref();
        let images = program.buffers.iter().map(|buffer| image(buffer.operand)).collect();
        let mut scalars =
            Scalars { registers: program.registers.clone(), words: FxHashMap::default(), images };
        scalars.set(Register::CORE, Value::known(core));
        scalars
    }

    pub(super) fn get(&self, register: Register) -> Value {
        self.registers[register.0 as usize]
    }

    pub(super) fn set(&mut self, register: Register, value: Value) {
        self.registers[register.0 as usize] = value;
    }

    /// The bits of an unknown value are those that it would have if all that is unknown were zero.
    pub(super) fn compute(&self, operation: Operation, inputs: [Register; 2]) -> Value {
        let [a, b] = inputs.map(|input| self.get(input));
        let mut knowledge = a.knowledge.max(b.knowledge);
        if knowledge != Knowledge::Known && is_decided_by_zero(operation) {
            let zeros = [a, b].into_iter().filter(|it| it.get() == Some(0));
            knowledge = zeros.map(|zero| zero.knowledge).min().unwrap_or(knowledge);
        }
        match operation.apply(a.bits, b.bits) {
            Some(bits) => Value { bits, knowledge },
            None => Value { bits: 0, knowledge: knowledge.max(Knowledge::Data) },
        }
    }

    pub(super) fn select(&self, condition: Register, choices: [Register; 2]) -> Value {
        let condition = self.get(condition);
        let chosen = self.get(choices[usize::from(condition.bits == 0)]);
        Value { knowledge: chosen.knowledge.max(condition.knowledge), ..chosen }
    }

    /// All places at an unknown offset in one buffer count as the same one.
    pub(super) fn word(&self, place: Place) -> Word {
        (place.buffer, self.get(place.offset).get().unwrap_or(u32::MAX))
    }

    pub(super) fn load(&self, place: Place) -> Value {
        let offset = self.get(place.offset);
        let value = offset.get().map_or(Value::DATA, |offset| self.read((place.buffer, offset)));
        Value { knowledge: value.knowledge.max(offset.knowledge), ..value }
    }

    /// Returns how many words it has looked at, as the methods below do.
    pub(super) fn store(&mut self, place: Place, value: Value) -> u64 {
        let Some(offset) = self.get(place.offset).get() else { return self.forget(place.buffer) };
        self.words.insert((place.buffer, offset), value);
        // A damaged graph could store to ever more words.
        if self.words.len() as u64 > 2 * LONGEST_COPY { self.forget(place.buffer) } else { 0 }
    }

    pub(super) fn forget(&mut self, buffer: usize) -> u64 {
        self.images[buffer] = None;
        self.words.retain(|word, _| word.0 != buffer);
        self.words.capacity() as u64
    }

    pub(super) fn copy(&mut self, from: &View, to: &View) -> u64 {
        let Some(targets) = self.offsets(to) else { return self.forget(to.start.buffer) };
        let sources =
            self.offsets(from).filter(|it| it.len() == targets.len() && from.bits == to.bits);
        for (at, &target) in targets.iter().enumerate() {
            let value =
                sources.as_ref().map_or(Value::DATA, |it| self.read((from.start.buffer, it[at])));
            self.words.insert((to.start.buffer, target), value);
        }
        targets.len() as u64
    }

    fn read(&self, word: Word) -> Value {
        let initial = || Some(Value::known(*self.images[word.0]?.get(word.1 as usize)? as u32));
        self.words.get(&word).copied().or_else(initial).unwrap_or(Value::DATA)
    }

    /// Lists the offsets of a view's elements in row-major order, if they are known and few enough.
    fn offsets(&self, view: &View) -> Option<Vec<u32>> {
        let (mut offsets, mut stride) = (vec![self.get(view.start.offset).get()?], 1_u32);
        for dimension in view.dimensions.iter().rev() {
            let size = self.get(dimension.size).get()?;
            if offsets.len() as u64 * u64::from(size) > LONGEST_COPY {
                return None;
            }
            let row = |index: u32| {
                offsets.iter().map(move |it| it.wrapping_add(index.wrapping_mul(stride)))
            };
            offsets = (0..size).flat_map(row).collect();
            stride = stride.wrapping_mul(dimension.whole.map_or(size, |whole| whole as u32));
        }
        Some(offsets)
    }
}

/// Whether the result is zero if either input is, whatever the other.
pub(super) fn is_decided_by_zero(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::Integer(IntegerOp::Binary(Arithmetic::And | Arithmetic::Multiply))
    )
}
