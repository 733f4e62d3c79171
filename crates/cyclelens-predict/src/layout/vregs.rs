//! The vregs that hold one vector.

use std::rc::Rc;

use super::Layout;
use crate::code::Node;
use crate::graph::Shape;

/// An array of vregs, with one axis for each of the vector's full shape. An axis along which all
/// vregs are the same may have size 1, whatever [`Layout::grid`] says. A clone is cheap.
#[derive(Clone, Debug)]
pub(crate) struct Vregs {
    pub(crate) layout: Layout,
    grid: Shape,
    nodes: Rc<[Node]>,
}

impl Vregs {
    pub(crate) fn from_fn(
        layout: Layout,
        grid: &[usize],
        mut vreg: impl FnMut(&[usize]) -> Node,
    ) -> Vregs {
        let grid = Vec::from_iter(grid.iter().map(|&size| size.max(1)));
        let mut nodes = Vec::with_capacity(grid.iter().product());
        for_each_index(&grid, |index| nodes.push(vreg(index)));
        Vregs { layout, grid, nodes: nodes.into() }
    }

    /// One vreg stands for all of a vector of this `shape`.
    pub(crate) fn splat(layout: Layout, shape: &[usize], node: Node) -> Vregs {
        Vregs { layout, grid: vec![1; layout.full_shape(shape).len()], nodes: Rc::new([node]) }
    }

    /// How many vregs are kept along each axis.
    pub(crate) fn grid(&self) -> &[usize] {
        &self.grid
    }

    /// The vregs that are kept, with the last axis running fastest.
    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Axes are matched from the last. An index past the end of its axis gives the last vreg there.
    pub(crate) fn at(&self, index: &[usize]) -> Node {
        let (mut position, mut stride) = (0, 1);
        for (&size, &at) in self.grid.iter().rev().zip(index.iter().rev()) {
            position += at.min(size - 1) * stride;
            stride *= size;
        }
        self.nodes[position]
    }

    pub(crate) fn with_layout(self, layout: Layout) -> Vregs {
        Vregs { layout, ..self }
    }

    pub(crate) fn map(&self, change: impl FnMut(Node) -> Node) -> Vregs {
        let nodes = self.nodes.iter().copied().map(change).collect();
        Vregs { layout: self.layout, grid: self.grid.clone(), nodes }
    }

    /// Combines the vregs that `operands` have at each index.
    pub(crate) fn zip(
        layout: Layout,
        operands: &[Vregs],
        mut combine: impl FnMut(&[Node]) -> Node,
    ) -> Vregs {
        let rank = operands.iter().map(|vregs| vregs.grid.len()).max().unwrap_or(2);
        let mut grid = vec![1; rank];
        for vregs in operands {
            for (most, &size) in grid.iter_mut().rev().zip(vregs.grid.iter().rev()) {
                *most = size.max(*most);
            }
        }
        let mut inputs = Vec::with_capacity(operands.len());
        Vregs::from_fn(layout, &grid, |index| {
            inputs.clear();
            inputs.extend(operands.iter().map(|vregs| vregs.at(index)));
            combine(&inputs)
        })
    }
}

/// Visits every index of an array, with the last axis running fastest.
pub(crate) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    if shape.contains(&0) {
        return;
    }
    let mut index = vec![0; shape.len()];
    loop {
        visit(&index);
        let Some(axis) = (0..shape.len()).rfind(|&axis| index[axis] + 1 < shape[axis]) else {
            return;
        };
        index[axis] += 1;
        index[axis + 1..].fill(0);
    }
}
