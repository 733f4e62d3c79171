//! The stores of a block so far, so that a load follows those that may have written what it reads.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::code::{Code, Node};
use crate::graph::{Type, ValueId};
use crate::layout::{LANES, Layouts, SUBLANES};
use crate::shuffle::identity;

#[derive(Default)]
pub(super) struct Stores {
    buffers: FxHashMap<ValueId, Buffer>,
}

/// The elements that one vreg is loaded from or stored to.
#[derive(Hash)]
pub(super) struct Place {
    buffer: ValueId,
    /// What the rest counts from. Places with different origins may overlap anywhere.
    origin: u64,
    /// Which matrix of the buffer it is in.
    pub(super) matrix: u64,
    pub(super) rows: RangeInclusive<usize>,
    pub(super) columns: RangeInclusive<usize>,
    /// How those elements lie in the vreg.
    pub(super) form: u64,
}

#[derive(Default)]
struct Buffer {
    /// The origin of the latest store.
    origin: u64,
    /// What was stored in each tile since the origin last changed.
    tiles: FxHashMap<Tile, Written>,
    /// It comes after the stores before those.
    earlier: Option<Node>,
    /// Together they come after all stores.
    all: Vec<Node>,
}

type Tile = (u64, usize, usize);

#[derive(Clone, Copy)]
struct Written {
    after: Node,
    /// The place of the latest store and its vreg, unless a mask left some of that out.
    held: Option<(u64, Node)>,
}

impl Stores {
    /// Loads a vreg, unless it was just stored. `inputs` are its address and its mask.
    pub(super) fn load(
        &mut self,
        code: &mut Code,
        place: &Place,
        inputs: [Option<Node>; 2],
    ) -> Node {
        let mut after = None;
        if let Some(buffer) = self.buffers.get_mut(&place.buffer) {
            if buffer.origin == place.origin {
                let written = Vec::from_iter(place.tiles().map(|tile| buffer.tiles.get(&tile)));
                let held = |written: &Option<&Written>| (*written)?.held;
                if let Some((at, vreg)) = written.first().and_then(held)
                    && at == identity(place)
                    && written.iter().all(|other| held(other) == Some((at, vreg)))
                {
                    return vreg;
                }
                let stores = written.into_iter().flatten().map(|written| written.after);
                after = join(code, stores.chain(buffer.earlier).collect());
            } else {
                after = buffer.after_all(code);
            }
        }
        let inputs = Vec::from_iter(inputs.into_iter().chain([after]).flatten());
        code.load(identity(place), &inputs)
    }

    /// `vreg` is what a load of the same place would now give, if that is known.
    pub(super) fn add(&mut self, code: &mut Code, place: &Place, store: Node, vreg: Option<Node>) {
        let buffer = self.buffers.entry(place.buffer).or_default();
        if buffer.origin != place.origin {
            buffer.earlier = buffer.after_all(code);
            buffer.origin = place.origin;
            buffer.tiles = FxHashMap::default();
        }
        buffer.all.push(store);
        let held = vreg.map(|vreg| (identity(place), vreg));
        for tile in place.tiles() {
            let old = buffer.tiles.get(&tile);
            let covers =
                |old: &&Written| held.is_some() && old.held.map(|it| it.0) == held.map(|it| it.0);
            let after =
                old.filter(|old| !covers(old)).map_or(store, |old| code.join(&[old.after, store]));
            buffer.tiles.insert(tile, Written { after, held });
        }
    }

    /// Returns something that comes after all stores to a buffer.
    pub(super) fn after(&mut self, code: &mut Code, buffer: ValueId) -> Option<Node> {
        self.buffers.get_mut(&buffer)?.after_all(code)
    }
}

impl Buffer {
    fn after_all(&mut self, code: &mut Code) -> Option<Node> {
        let after = join(code, std::mem::take(&mut self.all))?;
        self.all.push(after);
        Some(after)
    }
}

impl Place {
    pub(super) fn in_buffer(buffer: ValueId, origin: u64) -> Place {
        Place { buffer, origin, matrix: 0, rows: 0..=0, columns: 0..=0, form: 0 }
    }

    fn tiles(&self) -> impl Iterator<Item = Tile> {
        // However wide its strides are, a vreg touches few tiles, so these stand for the rest.
        const MOST_TILES: usize = 32;
        let along = |span: &RangeInclusive<usize>, size: usize| {
            (span.start() / size..=span.end() / size).take(MOST_TILES)
        };
        along(&self.rows, SUBLANES).flat_map(move |row| {
            along(&self.columns, LANES).map(move |column| (self.matrix, row, column))
        })
    }
}

/// Returns the argument or the allocation that a memref is a view of.
pub(super) fn viewed_buffer(layouts: &Layouts, mut memref: ValueId) -> ValueId {
    while let Some(&outer) = layouts.definer(memref).and_then(|view| view.operands.first())
        && matches!(layouts.graph.type_of(outer), Type::Memref { .. })
    {
        memref = outer;
    }
    memref
}

fn join(code: &mut Code, mut nodes: Vec<Node>) -> Option<Node> {
    nodes.dedup();
    if nodes.len() > 1 { Some(code.join(&nodes)) } else { nodes.pop() }
}
