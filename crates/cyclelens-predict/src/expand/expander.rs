//! Keeps the vregs and scalars of a block's values while its ops are expanded.

use cyclelens_machine::Machine;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stores::{Stores, viewed_buffer};
use crate::code::{Code, Kind, Known, Node};
use crate::graph::{Graph, Op, OpId, ValueId};
use crate::layout::{Layout, Layouts, Vregs};
use crate::shuffle::Shuffler;

/// Either half returns None for an op that it does not understand. The result then has the native
/// layout, or the op's cost is a guess.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    pub(crate) layout: fn(&Layouts, &Op) -> Option<Layout>,
    pub(crate) expand: fn(&mut Expander, &Op) -> Option<()>,
}

pub(crate) struct Expander<'a> {
    pub(crate) code: Code,
    pub(crate) graph: &'a Graph,
    pub(crate) machine: &'a Machine,
    pub(crate) layouts: &'a Layouts<'a>,
    pub(super) stores: Stores,
    rule: fn(&str) -> Option<Rule>,
    expand_scalar: fn(&mut Expander, &Op),
    pub(super) block: FxHashSet<OpId>,
    vectors: FxHashMap<ValueId, Vregs>,
    scalars: FxHashMap<ValueId, Node>,
}

impl<'a> Expander<'a> {
    pub(super) fn expand_block(
        layouts: &'a Layouts<'a>,
        block: &[OpId],
        rule: fn(&str) -> Option<Rule>,
        expand_scalar: fn(&mut Expander, &Op),
    ) -> Code {
        let mut expander = Expander {
            code: Code::new(),
            graph: layouts.graph,
            machine: layouts.machine,
            layouts,
            stores: Stores::default(),
            rule,
            expand_scalar,
            block: block.iter().copied().collect(),
            vectors: FxHashMap::default(),
            scalars: FxHashMap::default(),
        };
        for &id in block {
            if expander.code.is_full() {
                break;
            }
            expander.expand_op(id);
            expander.send_out(id);
        }
        expander.code
    }

    /// Returns a vector's vregs in the `wanted` layout. A relayout is charged to the present op.
    pub(crate) fn vregs(&mut self, value: ValueId, wanted: Layout) -> Option<Vregs> {
        let vregs = self.own_vregs(value)?;
        if vregs.layout == wanted {
            return Some(vregs);
        }
        self.relayout_value(value, &vregs, wanted)
    }

    /// Returns a vector's vregs in the layout that it has.
    pub(crate) fn own_vregs(&mut self, value: ValueId) -> Option<Vregs> {
        if !self.vectors.contains_key(&value) {
            self.bring_in(value)?;
        }
        self.vectors.get(&value).cloned()
    }

    /// Moves the vregs of a vector of this `shape` into the `wanted` layout.
    pub(crate) fn relayout(&mut self, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
        let is_mask = self.code.kind(vregs.nodes()[0]) == Kind::Mask;
        self.relayout_as(is_mask, vregs, shape, wanted)
    }

    /// Moves the elements of `vregs`, which have the type that those of `like` have.
    pub(super) fn shuffle(
        &mut self,
        like: ValueId,
        vregs: &Vregs,
        shuffle: impl FnOnce(&mut Shuffler, &Vregs) -> Vregs,
    ) -> Vregs {
        let is_mask = self.is_mask(like);
        self.moving(|shuffler| match is_mask {
            true => shuffler.as_numbers(vregs, shuffle),
            false => shuffle(shuffler, vregs),
        })
    }

    pub(super) fn shuffler(&mut self) -> Shuffler<'_> {
        Shuffler { code: &mut self.code, machine: self.machine }
    }

    pub(super) fn is_mask(&self, value: ValueId) -> bool {
        self.graph.type_of(value).element().is_mask()
    }

    /// A scalar, or the address of a memref. One of an earlier block is there from the start.
    pub(crate) fn scalar(&mut self, value: ValueId) -> Node {
        let earlier = || self.code.constant(1 << 63 | u64::from(value.0));
        *self.scalars.entry(value).or_insert_with(earlier)
    }

    /// If `vregs` are not in the layout that was chosen for `value`, they are moved into it.
    pub(crate) fn define(&mut self, value: ValueId, vregs: Vregs) -> Option<()> {
        let vregs = self.relayout_value(value, &vregs, self.layout(value)?)?;
        self.code.spend(vregs.nodes().len());
        self.vectors.insert(value, vregs);
        Some(())
    }

    pub(crate) fn define_scalar(&mut self, value: ValueId, node: Node) {
        self.scalars.insert(value, node);
    }

    pub(crate) fn layout(&self, value: ValueId) -> Option<Layout> {
        self.layouts.of(value)
    }

    pub(crate) fn shape(&self, value: ValueId) -> Option<&'a [usize]> {
        self.layouts.shape(value)
    }

    /// Returns something that comes after this block's stores so far to the buffer of `memref`.
    pub(crate) fn after_stores(&mut self, memref: ValueId) -> Option<Node> {
        self.stores.after(&mut self.code, viewed_buffer(self.layouts, memref))
    }

    fn relayout_value(&mut self, value: ValueId, vregs: &Vregs, wanted: Layout) -> Option<Vregs> {
        let (shape, is_mask) = (self.shape(value)?, self.is_mask(value));
        if vregs.grid().len() != vregs.layout.full_shape(shape).len() {
            return None;
        }
        if wanted.is_too_large(shape) {
            self.code.give_up();
            return None;
        }
        Some(self.relayout_as(is_mask, vregs, shape, wanted))
    }

    /// If the rows of a vreg change because of a guessed layout, the op that guessed it pays.
    fn relayout_as(
        &mut self,
        is_mask: bool,
        vregs: &Vregs,
        shape: &[usize],
        wanted: Layout,
    ) -> Vregs {
        let user = self.code.op();
        let guesser = self.layouts.guesser_before(self.graph.op(user));
        if let Some(guesser) = guesser.filter(|_| vregs.layout.rows != wanted.rows) {
            self.code.begin(guesser);
            self.code.known_by(Known::Guess);
        }
        let moved = self.moving(|shuffler| match is_mask {
            true => shuffler.relayout_mask(vregs, shape, wanted),
            false => shuffler.relayout(vregs, shape, wanted),
        });
        self.code.begin(user);
        moved
    }

    fn moving(&mut self, shuffle: impl FnOnce(&mut Shuffler) -> Vregs) -> Vregs {
        let was_relayout = std::mem::replace(&mut self.code.is_relayout, true);
        let moved = shuffle(&mut self.shuffler());
        self.code.is_relayout = was_relayout;
        moved
    }

    fn expand_op(&mut self, id: OpId) {
        let op = self.graph.op(id);
        let mut values = op.operands.iter().chain(&op.results);
        if values.any(|&it| {
            self.layout(it).zip(self.shape(it)).is_some_and(|(it, shape)| it.is_too_large(shape))
        }) {
            return self.code.give_up();
        }
        let outer = self.code.begin(id);
        let was_relayout = std::mem::replace(&mut self.code.is_relayout, false);
        let handed_on = self.layouts.handed_on(id);
        let has_vectors = op.operands.iter().chain(&op.results).any(|&it| self.shape(it).is_some());
        if !has_vectors || !op.regions.is_empty() || !handed_on.is_empty() {
            for (operand, receiver) in handed_on {
                self.hand_on(operand, receiver);
            }
            (self.expand_scalar)(self, op);
        } else if (self.rule)(&op.name).and_then(|rule| (rule.expand)(self, op)).is_none() {
            self.guess(op);
        }
        self.code.is_relayout = was_relayout;
        self.code.begin(outer);
    }

    /// An op that is not understood is taken for one instruction on each vreg.
    fn guess(&mut self, op: &Op) {
        self.code.known_by(Known::Guess);
        if self.code.is_full() {
            return;
        }
        let vectors = Vec::from_iter(op.operands.iter().filter_map(|&it| self.own_vregs(it)));
        let mut one = |index: &[usize]| {
            let inputs = Vec::from_iter(vectors.iter().map(|vregs| vregs.at(index)));
            self.code.add_distinct(Kind::Valu, "unknown", &inputs)
        };
        let layouts = self.layouts;
        let mut over = |value: ValueId| {
            let layout = layouts.of(value)?;
            Some(Vregs::from_fn(layout, &layout.grid(layouts.shape(value)?), &mut one))
        };
        let results = Vec::from_iter(op.results.iter().filter_map(|&it| Some((it, over(it)?))));
        if results.is_empty() {
            let work = op.operands.iter().find_map(|&operand| over(operand));
            self.code.effects.extend(work.iter().flat_map(Vregs::nodes));
        }
        self.vectors.extend(results);
    }

    /// Gets a vector that another block defines.
    fn bring_in(&mut self, value: ValueId) -> Option<()> {
        let (layout, shape) = (self.layout(value)?, self.shape(value)?);
        match self.layouts.uses.maker(value).filter(|&id| self.is_made_again(id)) {
            Some(id) => self.expand_op(id),
            None => {
                let vregs = Vregs::from_fn(layout, &layout.grid(shape), |_| self.code.incoming());
                self.vectors.insert(value, vregs);
            }
        }
        Some(())
    }

    /// What comes from scalars alone is made in each block that uses it. A load moves to its users too,
    /// unless those are in several branches. Timed kernels show that it is then kept for them.
    fn is_made_again(&self, id: OpId) -> bool {
        let op = self.source_of(id);
        let names =
            ["arith.constant", "tpu.iota", "vector.broadcast", "vector.load", "tpu.vector_load"];
        names.contains(&op.name.as_str())
            && op.operands.iter().all(|&it| self.shape(it).is_none())
            && !self.is_shared_load(id)
    }

    /// Whether the op is a load whose users are in several regions.
    fn is_shared_load(&self, id: OpId) -> bool {
        let uses = &self.layouts.uses;
        let users = self.graph.op(id).results.iter().flat_map(|&result| uses.users(result));
        let mut parents = users.map(|&user| uses.parent(user));
        self.source_of(id).name.ends_with("load")
            && parents.next().is_some_and(|first| parents.any(|other| other != first))
    }

    /// Returns the op that makes an op's vregs. Indexing a ref with an integer loads an axis of size 1,
    /// and then drops it.
    fn source_of(&self, id: OpId) -> &Op {
        let op = self.graph.op(id);
        if op.name == "vector.shape_cast"
            && let (&[source], &[result]) = (op.operands.as_slice(), op.results.as_slice())
            && let Some(load) = self.layouts.definer(source)
            && self.shape(source).and_then(<[_]>::last_chunk::<2>)
                == self.shape(result).and_then(<[_]>::last_chunk)
        {
            return load;
        }
        op
    }

    /// Keeps the results of an op for the other blocks that use them.
    fn send_out(&mut self, id: OpId) {
        self.code.begin(id);
        if self.is_shared_load(id) {
            self.code.known_by(Known::Timed);
        }
        for result in &self.graph.op(id).results {
            let is_needed =
                self.layouts.uses.users(*result).iter().any(|user| !self.block.contains(user));
            if is_needed && !self.is_made_again(id) {
                for &vreg in self.vectors.get(result).map_or(&[][..], Vregs::nodes) {
                    self.code.outgoing(vreg);
                }
            }
        }
    }

    fn hand_on(&mut self, operand: ValueId, receiver: ValueId) -> Option<()> {
        for &vreg in self.vregs(operand, self.layout(receiver)?)?.nodes() {
            self.code.outgoing(vreg);
        }
        Some(())
    }
}
