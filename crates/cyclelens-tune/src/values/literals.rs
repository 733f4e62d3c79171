//! Tells which equal literals must change together.
//!
//! In `pl.BlockSpec((128, 128), lambda i: (i, 0))` with `grid=(n // 128,)`, the grid's axis 0 moves
//! the block along its rows. So the first and the third literal are one value. The second is the
//! array's width, and stays. Other shapes, such as an accumulator's, follow the block that has an
//! equal size at the same place.

use std::collections::BTreeMap;

use cyclelens_source::code::{ExpressionId, Form, ScopeId};

use super::calls::Calls;
use super::program::Program;
use super::reach::Reach;
use super::uses::{Along, block_axes, is_scratch};
use super::vocabulary::makes_array;

/// What the literals of one value have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    file: ScopeId,
    /// It is `Unknown` for the size of the slices that a kernel's loop takes.
    pub(super) along: Along,
    count: u64,
}

impl Size {
    pub(super) fn of(program: &Program, literal: ExpressionId, along: Along) -> Option<Size> {
        let file = program.code[program.code[literal].scope].file;
        Some(Size { file, along, count: program.count(literal)? })
    }
}

/// Finds the size that each literal in a block's shape, a grid, a slice or a kernel's shapes is.
pub(super) fn sizes(
    program: &Program,
    calls: &Calls,
    reach: &Reach,
) -> BTreeMap<ExpressionId, Size> {
    let mut found = Found { program, sizes: BTreeMap::new(), blocks: Vec::new() };
    for &id in &reach.relevant {
        match program.called(id) {
            "BlockSpec" => found.block(id, &block_axes(program, calls, id)),
            "ds" | "dslice" => found.slice(id),
            "loop" | "range" if reach.is_in_kernel(id) => {
                found.add(program.argument(id, 2, "step"), Along::Unknown);
            }
            _ => found.grid(id),
        }
    }
    for &id in reach.relevant.iter().filter(|it| is_scratch(program, **it)) {
        found.shapes(id);
    }
    for &id in reach.relevant.iter().filter(|it| reach.is_in_kernel(**it)) {
        if makes_array(program, id) {
            found.shapes(id);
        }
        found.position(id);
    }
    found.sizes
}

struct Found<'a> {
    program: &'a Program<'a>,
    sizes: BTreeMap<ExpressionId, Size>,
    /// The sizes in each block's shape, from its last axis on.
    blocks: Vec<Vec<Option<Size>>>,
}

impl Found<'_> {
    fn add(&mut self, literal: Option<ExpressionId>, along: Along) {
        if let Some(literal) = literal
            && let Some(size) = Size::of(self.program, literal, along)
        {
            self.sizes.entry(literal).or_insert(size);
        }
    }

    fn items(&self, id: Option<ExpressionId>) -> Vec<ExpressionId> {
        let Some(id) = id.map(|it| self.program.resolved(it)) else { return Vec::new() };
        match self.program.form(id) {
            Form::Sequence(items) => items.clone(),
            _ => vec![id],
        }
    }

    fn block(&mut self, spec: ExpressionId, axes: &[Along]) {
        let mut shape = Vec::new();
        for (at, item) in
            self.items(self.program.argument(spec, 0, "block_shape")).into_iter().enumerate()
        {
            let along = axes.get(at).copied().unwrap_or(Along::Unknown);
            self.add(Some(item), along);
            shape.insert(0, Size::of(self.program, item, along));
        }
        self.blocks.push(shape);
    }

    fn grid(&mut self, call: ExpressionId) {
        for (axis, item) in self.items(self.program.keyword(call, "grid")).into_iter().enumerate() {
            self.add(self.divisor(self.program.resolved(item)), Along::GridAxis(axis));
        }
    }

    /// Returns `b` of `a // b` or of `cdiv(a, b)`.
    fn divisor(&self, id: ExpressionId) -> Option<ExpressionId> {
        match self.program.form(id) {
            Form::Arithmetic(_, "//" | "/", divisor) => Some(*divisor),
            _ if matches!(self.program.called(id), "ceil" | "int") => {
                self.divisor(self.program.positional(id).next()?)
            }
            _ => self
                .program
                .positional(id)
                .nth(1)
                .filter(|_| self.program.called(id).ends_with("div")),
        }
    }

    /// For `index * 256`, returns the literal, and the grid's axis if the index is one.
    fn product(&self, id: ExpressionId) -> Option<(ExpressionId, Along)> {
        let program = self.program;
        let Form::Arithmetic(left, "*", right) = *program.form(id) else { return None };
        let (literal, index) =
            if program.count(left).is_some() { (left, right) } else { (right, left) };
        program.count(literal)?;
        let terms = program.inwards(index).into_iter().map(|it| program.resolved(it));
        let mut indices = terms.filter(|it| program.called(*it) == "program_id");
        let axis = indices.find_map(|it| program.count(program.argument(it, 0, "axis")?));
        Some((literal, axis.map_or(Along::Unknown, |axis| Along::GridAxis(axis as usize))))
    }

    fn slice(&mut self, call: ExpressionId) {
        let program = self.program;
        let Some(size) = program.argument(call, 1, "size") else { return };
        let start =
            program.argument(call, 0, "start").map(|it| program.inwards(program.resolved(it)));
        let products = start.into_iter().flatten().filter_map(|it| self.product(it));
        let mut equal = products.filter(|it| program.count(it.0) == program.count(size));
        let along = equal.next().map_or(Along::Unknown, |it| it.1);
        self.add(Some(size), along);
    }

    /// Finds the size that a literal equals, the earliest of `likely` if that can be.
    fn equal(&self, literal: ExpressionId, likely: &[Along]) -> Option<Along> {
        let known = |along: &Along| {
            self.sizes.values().any(|it| Some(*it) == Size::of(self.program, literal, *along))
        };
        likely.iter().copied().find(known)
    }

    /// Takes the literals in `index * 256`, `length // 256` and `multiple_of(start, 256)`.
    fn position(&mut self, id: ExpressionId) {
        let program = self.program;
        let hint = program.positional(id).nth(1).filter(|_| program.called(id) == "multiple_of");
        let first = program.positional(id).next().and_then(|it| self.product(program.resolved(it)));
        let (literal, along) = match (self.product(id), hint, self.divisor(id)) {
            (Some(product), ..) => product,
            (_, Some(hint), _) => (hint, first.map_or(Along::Unknown, |it| it.1)),
            (_, _, Some(divisor)) if !matches!(program.form(id), Form::Arithmetic(_, "/", _)) => {
                (divisor, Along::Unknown)
            }
            _ => return,
        };
        if let Some(along) = self.equal(literal, &[along]) {
            self.add(Some(literal), along);
        }
    }

    fn shapes(&mut self, call: ExpressionId) {
        let program = self.program;
        let arguments = program.arguments(call).iter().map(|it| program.resolved(it.value));
        for shape in arguments.filter(|it| matches!(program.form(*it), Form::Sequence(_))) {
            let mut taken = Vec::new();
            let items = self.items(Some(shape));
            for (at, item) in items.iter().enumerate() {
                // The output's block comes last, and an accumulator has its shape.
                let blocks =
                    self.blocks.iter().rev().filter_map(|it| *it.get(items.len() - 1 - at)?);
                let same_place = blocks.filter(|it| Some(it.count) == program.count(*item));
                let others =
                    self.sizes.values().map(|it| it.along).filter(|it| *it != Along::Nothing);
                let likely = same_place.map(|it| it.along).chain([Along::Unknown]).chain(others);
                let likely = Vec::from_iter(likely.filter(|it| !taken.contains(it)));
                if let Some(along) = self.equal(*item, &likely) {
                    self.add(Some(*item), along);
                    taken.push(along);
                }
            }
        }
    }
}
