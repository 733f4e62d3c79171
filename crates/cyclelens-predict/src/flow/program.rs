//! The flat program of a launch, and the values that its registers hold.

use cyclelens_model::Guess;

use crate::graph::{IntegerOp, OpId};
use crate::interface::Memory;

#[derive(Default)]
pub(crate) struct Program {
    pub(crate) actions: Vec<Action>,
    /// What each action stands for.
    pub(crate) origins: Vec<Origin>,
    /// The index of the action at each label.
    pub(crate) labels: Vec<usize>,
    /// What the registers hold at the start.
    pub(crate) registers: Vec<Value>,
    pub(crate) buffers: Vec<Buffer>,
    /// Ops that follow each other in one region. Only the last may wait, branch or end the region.
    pub(crate) blocks: Vec<Vec<OpId>>,
    /// An outer loop comes before the loops inside it.
    pub(crate) loops: Vec<Loop>,
    /// Where the kernel's body begins.
    pub(crate) body: Label,
    /// The cores that have work.
    pub(crate) cores: u32,
    /// The ops in the index maps of all windows.
    pub(crate) index_ops: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register(pub(crate) u32);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Label(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Op(OpId),
    /// The compiler's own copies of the operand with this index.
    Window(usize),
    /// The rest of the compiler's own code.
    Pipeline,
}

pub(crate) enum Action {
    Compute {
        operation: Operation,
        to: Register,
        inputs: [Register; 2],
    },
    /// The first choice is for a condition that is true.
    Select {
        to: Register,
        condition: Register,
        choices: [Register; 2],
    },
    Move {
        to: Register,
        from: Register,
    },
    Load {
        to: Register,
        from: Place,
    },
    Store {
        to: Place,
        value: Register,
    },
    /// An op that is not followed may have written anywhere in this buffer.
    Forget(usize),
    /// The block with this index runs. The transfers that it starts are the actions after this one.
    Run(usize),
    /// The compiler's own pipeline works out its next step.
    Bookkeeping,
    Jump(Label),
    /// Both ways meet at `end`. An unknown condition is taken to be as `assumed`.
    Branch {
        condition: Register,
        otherwise: Label,
        end: Label,
        assumed: bool,
    },
    /// The loop with this number ends unless the condition holds.
    Stay {
        condition: Register,
        number: usize,
    },
    /// The loop with this number goes back to its head.
    Repeat(usize),
    Start(Box<Transfer>),
    /// It waits for as much data as `amount` has, or else for one whole transfer.
    AwaitTransfer {
        semaphore: Place,
        amount: Option<Box<View>>,
    },
    Signal {
        semaphore: Place,
        amount: Register,
    },
    AwaitSignals {
        semaphore: Place,
        amount: Register,
    },
    ReadSemaphore {
        to: Register,
        semaphore: Place,
    },
    Delay {
        nanoseconds: Register,
    },
    Guess(Guess),
}

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Integer(IntegerOp),
    /// Its result follows no rule that a long loop could be skipped by, as with floats.
    Other(fn(u32, u32) -> u32),
}

pub(crate) struct Loop {
    /// The grid has no op.
    pub(crate) op: Option<OpId>,
    pub(crate) head: Label,
    /// The action here runs once in each iteration.
    pub(crate) body: Label,
    pub(crate) exit: Label,
}

/// An operand, a scratch buffer or an array of semaphores.
pub(crate) struct Buffer {
    pub(crate) memory: Memory,
    pub(crate) operand: Option<usize>,
    /// Some scalar that is loaded from it steers the kernel.
    pub(crate) steers: bool,
    /// The kernel stores or copies into it.
    pub(crate) is_written: bool,
}

/// An element of a buffer, by its offset in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) buffer: usize,
    pub(crate) offset: Register,
}

/// A part of a buffer: what a memref refers to.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) start: Place,
    pub(crate) dimensions: Vec<Dimension>,
    pub(crate) bits: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Dimension {
    pub(crate) size: Register,
    /// The buffer's own size along it, unless that is dynamic.
    pub(crate) whole: Option<u64>,
    /// The memref no longer has it, though the buffer's tiles and strides do.
    pub(crate) is_squeezed: bool,
}

pub(crate) struct Transfer {
    pub(crate) from: View,
    pub(crate) to: View,
    pub(crate) semaphore: Place,
    /// Only a copy to another device or core has the sender's semaphore.
    pub(crate) sender: Option<Place>,
    pub(crate) device: Option<Register>,
}

/// An integer narrower than 32 bits is kept sign-extended, except that a boolean is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) bits: u32,
    pub(crate) knowledge: Knowledge,
}

/// How well a value is known, best first. A result is known as badly as its worst input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Knowledge {
    Known,
    /// It follows from a choice that was made for an unknown condition.
    Assumed,
    /// It depends on the kernel's data, or on which device runs the kernel.
    Data,
    /// It depends on this op, which is not followed.
    Unsupported(OpId),
}

impl Register {
    /// It holds the index of the core.
    pub(crate) const CORE: Register = Register(0);
    /// It holds an unknown value.
    pub(crate) const DATA: Register = Register(1);
}

impl Value {
    pub(crate) const DATA: Value = Value { bits: 0, knowledge: Knowledge::Data };

    pub(crate) fn known(bits: u32) -> Value {
        Value { bits, knowledge: Knowledge::Known }
    }

    pub(crate) fn get(self) -> Option<u32> {
        (self.knowledge <= Knowledge::Assumed).then_some(self.bits)
    }
}

impl Operation {
    pub(crate) fn apply(self, a: u32, b: u32) -> Option<u32> {
        match self {
            Operation::Integer(operation) => operation.apply(a, b),
            Operation::Other(function) => Some(function(a, b)),
        }
    }
}

impl Program {
    /// Returns the index of the action at a label.
    pub(crate) fn at(&self, label: Label) -> usize {
        self.labels[label.0]
    }

    /// Returns the indices of a loop's actions.
    pub(crate) fn extent(&self, of: &Loop) -> std::ops::Range<usize> {
        self.at(of.head)..self.at(of.exit)
    }
}

impl View {
    pub(crate) fn sizes(&self) -> impl Iterator<Item = Register> {
        self.dimensions.iter().map(|dimension| dimension.size)
    }
}
