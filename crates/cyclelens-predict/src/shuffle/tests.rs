//! However a vector moves, each new vreg must be made from the old ones that hold its elements.

use cyclelens_machine::Machine;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::Shuffler;
use crate::code::{Code, Kind, Node};
use crate::layout::{Implicit, Layout, Vregs, flatten, for_each_index, unflatten};

pub(crate) fn layouts(bits: usize) -> impl Strategy<Value = Layout> {
    let packing = 32 / bits;
    let rows = select(vec![1, packing, 2 * packing, 4 * packing, 8 * packing, 8 * packing]);
    let implicit =
        select(vec![Implicit::Neither, Implicit::Neither, Implicit::Rows, Implicit::Columns]);
    (rows, implicit, select(vec![0, 0, 1, 4, 11]), select(vec![0, 0, 5, 128, 300])).prop_map(
        move |(rows, implicit, row, column)| {
            let layout = Layout { implicit, ..Layout::native(bits, 2) };
            layout.with_offsets([Some(row), Some(column)]).with_rows(rows)
        },
    )
}

fn pairs_of_layouts() -> impl Strategy<Value = (Layout, Layout)> {
    let widths =
        vec![(32, 32), (32, 32), (16, 16), (8, 8), (4, 4), (32, 16), (16, 32), (8, 32), (32, 4)];
    select(widths).prop_flat_map(|(old, new)| (layouts(old), layouts(new)))
}

/// Checks a move between two full shapes whose elements are in the same order.
pub(crate) fn check(
    (from, old): (Layout, &[usize]),
    (to, new): (Layout, &[usize]),
    shuffle: impl Fn(&mut Shuffler, &Vregs) -> Vregs,
) {
    for chip in ["v4", "v5e", "v6e"] {
        let mut code = Code::new();
        let before = Vregs::from_fn(from, &from.grid_of_full(old), |_| code.incoming());
        let machine = Machine::named(chip).unwrap();
        let after = shuffle(&mut Shuffler { code: &mut code, machine }, &before);
        assert_eq!(after.layout, to);
        let origins = origins(&code);
        let (mut source, mut target) = (old.to_vec(), new.to_vec());
        for_each_index(new, |index| {
            unflatten(flatten(index, new), old, &mut source);
            target.copy_from_slice(index);
            let places = (from.place(&mut source), to.place(&mut target));
            let (old_vreg, new_vreg) = (before.at(&source), after.at(&target));
            assert!(origins[new_vreg.0 as usize].contains(&old_vreg), "{chip} loses {index:?}");
            assert!(
                old_vreg != new_vreg || places.0 == places.1,
                "{chip} moves {index:?} for free"
            );
        });
    }
}

/// Lists the incoming vregs that each instruction depends on.
fn origins(code: &Code) -> Vec<Vec<Node>> {
    let mut all: Vec<Vec<Node>> = Vec::new();
    for (node, instruction) in (0..).map(Node).zip(&code.instructions) {
        let inputs = instruction.operation.inputs.into_iter().flatten();
        let mut own = Vec::from_iter(inputs.flat_map(|input| all[input.0 as usize].clone()));
        own.extend((code.kind(node) == Kind::Incoming).then_some(node));
        own.sort_unstable();
        own.dedup();
        all.push(own);
    }
    all
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_relayout_brings_every_element_to_its_place(
        (from, to) in pairs_of_layouts(),
        shape in (1..3_usize, select(vec![1, 3, 8, 37]), select(vec![1, 100, 300])),
    ) {
        let shape = <[usize; 3]>::from(shape);
        let (old, new) = (from.full_shape(&shape), to.full_shape(&shape));
        check((from, &old), (to, &new), |shuffler, vregs| shuffler.relayout(vregs, &shape, to));
    }
}
