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

    /// Returns the same vregs, if they serve for another layout of their vector.
    pub(crate) fn seen_as(&self, layout: Layout, shape: &[usize]) -> Option<Vregs> {
        let own = Layout { implicit: layout.implicit, ..self.layout };
        let serves = self.layout.serves_as(layout, shape);
        serves.then(|| self.reshaped(shape, own, shape).with_layout(layout))
    }

    /// Returns the same vregs, in the same order, as those of a vector of another shape.
    pub(crate) fn reshaped(&self, shape: &[usize], layout: Layout, new_shape: &[usize]) -> Vregs {
        if (shape, self.layout) == (new_shape, layout) {
            return self.clone();
        }
        if let [only] = *self.nodes {
            return Vregs::splat(layout, new_shape, only);
        }
        let old_grid = self.layout.grid(shape);
        let (mut position, mut source) = (0, old_grid.clone());
        Vregs::from_fn(layout, &layout.grid(new_shape), |_| {
            unflatten(position, &old_grid, &mut source);
            position += 1;
            self.at(&source)
        })
    }

    /// Makes the vregs of a layout whose windows are cut from these, or put together from them.
    /// `make` gets the old vregs that a new one overlaps, with None for those of padding alone,
    /// and which part of each it needs.
    pub(crate) fn regrouped(
        &self,
        shape: &[usize],
        to: Layout,
        mut make: impl FnMut(&[Option<Node>], usize) -> Option<Node>,
    ) -> Vregs {
        let (from, old_grid) = (self.layout, self.layout.grid(shape));
        let mut grid = to.grid(shape);
        let first = grid.len() - 2;
        for (size, &kept) in grid[..first].iter_mut().zip(&self.grid) {
            *size = kept.min(*size);
        }
        let (mut sources, mut source) = (Vec::new(), grid.clone());
        Vregs::from_fn(to, &grid, |index| {
            let mut part = 0;
            let [rows, columns] = [0, 1].map(|axis| {
                let (old, new) = (from.window()[axis] as isize, to.window()[axis] as isize);
                let start = from.offsets[axis].map(|offset| {
                    let moved = offset as isize - to.offsets[axis].unwrap_or(0) as isize;
                    index[first + axis] as isize * new + moved
                });
                part = part * (old / new).max(1) + start.unwrap_or(0).rem_euclid(old) / new;
                let count = old_grid[first + axis];
                (0..(new / old).max(1)).map(move |step| {
                    let at = start.map_or(0, |start| start.div_euclid(old) + step);
                    usize::try_from(at).ok().filter(|&at| at < count)
                })
            });
            source.copy_from_slice(index);
            sources.clear();
            for column in columns {
                sources.extend(rows.clone().map(|row| {
                    source[first..].copy_from_slice(&[row?, column?]);
                    Some(self.at(&source))
                }));
            }
            make(&sources, part as usize).unwrap_or(self.nodes[0])
        })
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

/// Returns how many elements of an array come before the one at `index`.
pub(crate) fn flatten(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |position, (at, size)| position * size + at)
}

pub(crate) fn unflatten(mut position: usize, shape: &[usize], index: &mut [usize]) {
    for (at, &size) in index.iter_mut().zip(shape).rev() {
        *at = position % size.max(1);
        position /= size.max(1);
    }
}
