//! What a scalar register or a word of SMEM holds during a replay.

/// A number, or an offset into the memory that `base` names. Real addresses are never needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub(super) bits: u32,
    pub(super) base: Base,
    pub(super) knowledge: Knowledge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Base {
    None,
    Allocation(u32),
    /// A semaphore in this allocation, on another core or device.
    Remote(u32),
    /// Carried through arithmetic and spills, this ties a transfer to its operand.
    Operand(u32),
}

/// One word of scalar memory, or one semaphore.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Word {
    pub(super) base: Base,
    pub(super) offset: u32,
}

/// How well a value is known, best first. A result is known as badly as its worst input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Knowledge {
    Known,
    /// It follows from a choice that the replay made for an unknown predicate.
    Assumed,
    /// It depends on the kernel's data.
    Data,
    /// It depends on the instruction with this index, whose mnemonic is not supported.
    Unsupported(u32),
}

impl Value {
    pub(super) const DATA: Value = Value::unknown(Knowledge::Data);

    pub(super) const fn known(bits: u32) -> Value {
        Value { bits, base: Base::None, knowledge: Knowledge::Known }
    }

    pub(super) const fn unknown(knowledge: Knowledge) -> Value {
        Value { bits: 0, base: Base::None, knowledge }
    }

    pub(super) const fn address(base: Base) -> Value {
        Value { bits: 0, base, knowledge: Knowledge::Known }
    }

    pub(super) fn get(self) -> Option<u32> {
        (self.knowledge <= Knowledge::Assumed).then_some(self.bits)
    }

    /// All semaphores at an unknown offset in one allocation count as the same one.
    pub(super) fn semaphore(self) -> Word {
        Word { base: self.base, offset: self.get().unwrap_or(u32::MAX) }
    }

    pub(super) fn combine(self, other: Value, operation: impl Fn(u32, u32) -> u32) -> Value {
        Value {
            bits: operation(self.bits, other.bits),
            base: if self.base == Base::None { other.base } else { self.base },
            knowledge: self.knowledge.max(other.knowledge),
        }
    }

    /// The compiler names another device's semaphore by setting bits in the address of its own.
    pub(super) fn with_bits(self, other: Value) -> Value {
        match (self.base, other.base) {
            (Base::Allocation(number) | Base::Remote(number), Base::None) => {
                Value { base: Base::Remote(number), ..self }
            }
            (Base::None, Base::Allocation(_) | Base::Remote(_)) => other.with_bits(self),
            _ => self.combine(other, |a, b| a | b),
        }
    }

    pub(super) fn negated_if(self, negate: bool) -> Value {
        Value { bits: u32::from((self.bits != 0) != negate), ..self }
    }

    /// If one input is known to be true, so is the result, even when the other input is unknown.
    pub(super) fn or(self, other: Value) -> Value {
        let decisive = [self, other].into_iter().filter(|value| value.get() == Some(1));
        decisive.min_by_key(|value| value.knowledge).unwrap_or(self.combine(other, |a, b| a | b))
    }
}
