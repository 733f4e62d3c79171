//! The instructions of one block of straight-line code, each on one vreg or one scalar.
//!
//! Expansions add to it. An instruction that equals an earlier one is not added again, and one that
//! leads to no store, no effect and no later block is never scheduled. So an expansion may make
//! every vreg of its result, whether or not anything uses it.

use std::hash::BuildHasher;

use cyclelens_model::MatmulForm;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::graph::OpId;

/// A block with more instructions than this is not scheduled. They take about 200 MB.
pub(crate) const MOST_INSTRUCTIONS: usize = if cfg!(fuzzing) { 20_000 } else { 1_500_000 };

/// An instruction, and its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node(pub(crate) u32);

/// What an instruction needs of the chip. The schedule knows the slots and the latency of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// It is there from the start, and takes no vreg: a constant, or a scalar of an earlier block.
    Constant,
    /// A vreg of an earlier block.
    Incoming,
    /// Its input is needed by a later block.
    Outgoing,
    /// It takes no slot and no time, and only comes after its inputs.
    Join,
    /// Arithmetic, a select, a pack or an unpack, or a rotation or a shuffle of sublanes.
    Valu,
    /// It takes a VALU's slot, and its result is in a mask register.
    Mask,
    Load,
    Store,
    /// A transcendental function enters the EUP. A `Pop` takes its result.
    Eup,
    /// A reduction across lanes enters an XLU. A `Pop` takes its result.
    LaneReduce,
    /// A rotation, a broadcast or a permutation of lanes enters an XLU. A `Pop` takes its result.
    LanePermute,
    /// One vreg enters the transposer.
    TransposeIn,
    /// One vreg leaves it. A `Pop` takes it.
    TransposeOut,
    /// Weights enter an MXU, and hold its input for these cycles.
    Weights {
        mxu: u8,
        cycles: u8,
    },
    /// Rows of the left operand enter an MXU, and hold it for these cycles.
    Matmul {
        mxu: u8,
        cycles: u8,
    },
    /// The immediate says how many cycles after its unit's first result this one is ready.
    Pop,
    Scalar,
    /// A comparison or other logic whose result is a predicate, which is ready a cycle later.
    Predicate,
    ScalarLoad,
    /// The addresses of a transfer are checked, and then it starts.
    DmaStart,
    /// A semaphore is signalled.
    Signal,
    /// A wait for a semaphore that is ready. It ends its block.
    Wait,
    /// It skips a body, or else it begins or closes a loop.
    Branch {
        skips: bool,
    },
    /// A vreg's element moves to a scalar register.
    ToScalar,
}

/// How an op's expansion is known. The surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Known {
    /// It was seen in a schedule of the real compiler.
    Schedule,
    /// Mosaic's own passes give the same, in a test.
    Passes,
    /// Kernels that were timed on a real chip bear it out.
    Timed,
    /// It was never checked in such a shape.
    Guess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operation {
    pub(crate) kind: Kind,
    /// What it does, such as `add.f32` or `unpack`.
    pub(crate) name: &'static str,
    /// What else tells it from another of that name: an address, a rotation, which half.
    pub(crate) immediate: u64,
    pub(crate) inputs: [Option<Node>; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub(crate) operation: Operation,
    pub(crate) op: OpId,
    /// It only moves data within or between registers.
    pub(crate) is_relayout: bool,
}

/// What a matmul computes, as it is written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiplied {
    pub(crate) flops: f64,
    /// The MXU-cycles that those would take on a full array.
    pub(crate) useful: f64,
    pub(crate) form: MatmulForm,
}

pub(crate) struct Code {
    pub(crate) instructions: Vec<Instruction>,
    /// The instructions that must run, in the order of the source.
    pub(crate) effects: Vec<Node>,
    /// The least sure that any part of each op's expansion is.
    pub(crate) known: FxHashMap<OpId, Known>,
    pub(crate) matmuls: FxHashMap<OpId, Multiplied>,
    /// The cycles of work that each MXU has been given.
    pub(crate) mxu_loads: Vec<u64>,
    /// The vregs that expansions have handled, with those that needed no new instruction.
    effort: usize,
    /// The cycles of work that each would have if the block's matmuls were shared evenly.
    pub(crate) mxu_share: Option<f64>,
    /// The latest instruction with each hash.
    existing: FxHashMap<u64, Node>,
    op: OpId,
    /// Set this while an expansion only moves data.
    pub(crate) is_relayout: bool,
}

impl Code {
    pub(crate) fn new() -> Code {
        Code {
            instructions: Vec::new(),
            effects: Vec::new(),
            known: FxHashMap::default(),
            matmuls: FxHashMap::default(),
            mxu_loads: Vec::new(),
            mxu_share: None,
            effort: 0,
            existing: FxHashMap::default(),
            op: OpId(0),
            is_relayout: false,
        }
    }

    /// What is added from now on belongs to `op`. Returns the op that it belonged to so far.
    pub(crate) fn begin(&mut self, op: OpId) -> OpId {
        std::mem::replace(&mut self.op, op)
    }

    /// Says how the present op's expansion is known. An op that never says is a guess.
    pub(crate) fn known_by(&mut self, known: Known) {
        let least = self.known.entry(self.op).or_insert(known);
        *least = known.max(*least);
    }

    /// Adds an instruction of at most three inputs, unless there is an equal one.
    pub(crate) fn add(
        &mut self,
        kind: Kind,
        name: &'static str,
        immediate: u64,
        inputs: &[Node],
    ) -> Node {
        let inputs = [0, 1, 2].map(|index| inputs.get(index).copied());
        let operation = Operation { kind, name, immediate, inputs };
        let next = Node(self.instructions.len() as u32);
        self.spend(1);
        let node = self.existing.entry(FxBuildHasher.hash_one(operation)).or_insert(next);
        if self.instructions.get(node.0 as usize).is_none_or(|it| it.operation != operation) {
            *node = next;
            let (op, is_relayout) = (self.op, self.is_relayout);
            self.instructions.push(Instruction { operation, op, is_relayout });
        }
        *node
    }

    /// Whether it has grown too large to schedule. An expansion may then stop where it is.
    pub(crate) fn is_full(&self) -> bool {
        self.instructions.len() >= MOST_INSTRUCTIONS || self.effort >= 16 * MOST_INSTRUCTIONS
    }

    /// Counts vregs towards the limit, since they take time and memory even if they are not new.
    pub(crate) fn spend(&mut self, vregs: usize) {
        self.effort = self.effort.saturating_add(vregs);
    }

    /// Marks the block as too large to schedule.
    pub(crate) fn give_up(&mut self) {
        self.spend(usize::MAX);
    }

    /// Returns the op that instructions are being added for.
    pub(crate) fn op(&self) -> OpId {
        self.op
    }

    /// Adds an instruction that equals no other.
    pub(crate) fn add_distinct(&mut self, kind: Kind, name: &'static str, inputs: &[Node]) -> Node {
        let inputs = [0, 1, 2].map(|index| inputs.get(index).copied());
        let operation = Operation { kind, name, immediate: 0, inputs };
        self.instructions.push(Instruction {
            operation,
            op: self.op,
            is_relayout: self.is_relayout,
        });
        Node(self.instructions.len() as u32 - 1)
    }

    /// Makes sure that an instruction runs, whether or not its result is used.
    pub(crate) fn keep(&mut self, node: Node) -> Node {
        self.effects.push(node);
        node
    }

    pub(crate) fn kind(&self, node: Node) -> Kind {
        self.instructions[node.0 as usize].operation.kind
    }

    /// Constants of the same `identity` are the same.
    pub(crate) fn constant(&mut self, identity: u64) -> Node {
        self.add(Kind::Constant, "constant", identity, &[])
    }

    pub(crate) fn incoming(&mut self) -> Node {
        self.add_distinct(Kind::Incoming, "incoming", &[])
    }

    pub(crate) fn outgoing(&mut self, vreg: Node) {
        let node = self.add(Kind::Outgoing, "outgoing", 0, &[vreg]);
        self.keep(node);
    }

    pub(crate) fn valu(&mut self, name: &'static str, inputs: &[Node]) -> Node {
        self.add(Kind::Valu, name, 0, inputs)
    }

    pub(crate) fn mask(&mut self, name: &'static str, inputs: &[Node]) -> Node {
        self.add(Kind::Mask, name, 0, inputs)
    }

    /// `after` has its computed address, and the store that it must follow, if there are such.
    pub(crate) fn load(&mut self, address: u64, after: &[Node]) -> Node {
        self.add(Kind::Load, "load", address, after)
    }

    /// `inputs` has the vreg first, and then a mask and a computed address, if there are such.
    pub(crate) fn store(&mut self, inputs: &[Node]) -> Node {
        let node = self.add_distinct(Kind::Store, "store", inputs);
        self.keep(node)
    }

    pub(crate) fn eup(&mut self, name: &'static str, input: Node) -> Node {
        self.pushed(Kind::Eup, name, 0, &[input])
    }

    pub(crate) fn lane_reduce(&mut self, name: &'static str, input: Node) -> Node {
        self.pushed(Kind::LaneReduce, name, 0, &[input])
    }

    pub(crate) fn lane_permute(&mut self, name: &'static str, by: u64, inputs: &[Node]) -> Node {
        self.pushed(Kind::LanePermute, name, by, inputs)
    }

    /// Transposes one tile of at most 128 rows by 128 columns, which comes out as `count` vregs.
    pub(crate) fn transpose(&mut self, tile: &[Node], count: usize) -> Vec<Node> {
        let mut last = None;
        for &vreg in tile {
            let inputs = Vec::from_iter([vreg].into_iter().chain(last));
            last = Some(self.add(Kind::TransposeIn, "transpose", 0, &inputs));
        }
        let mut leave = |_| {
            let node = self.add(Kind::TransposeOut, "transposed", 0, last.as_slice());
            last = Some(node);
            self.add(Kind::Pop, "pop", 0, &[node])
        };
        (0..count).map(&mut leave).collect()
    }

    /// Returns something that comes after all of `nodes`.
    pub(crate) fn join(&mut self, nodes: &[Node]) -> Node {
        let first = self.constant(0);
        nodes.chunks(2).fold(first, |all, pair| {
            self.add(Kind::Join, "join", 0, &[all, pair[0], pair[pair.len() - 1]])
        })
    }

    fn pushed(&mut self, kind: Kind, name: &'static str, immediate: u64, inputs: &[Node]) -> Node {
        let push = self.add(kind, name, immediate, inputs);
        self.add(Kind::Pop, "pop", 0, &[push])
    }
}
