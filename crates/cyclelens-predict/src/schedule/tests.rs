use cyclelens_machine::Machine;
use cyclelens_model::{StallReason, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Priced, capacity, schedule};
use crate::code::{Code, Kind, MOST_INSTRUCTIONS, Node};
use crate::graph::OpId;

fn priced(chip: &str, write: impl FnOnce(&mut Code)) -> Priced {
    let mut code = Code::new();
    write(&mut code);
    schedule(&code, Machine::named(chip).unwrap())
}

fn loads(code: &mut Code, count: u64) -> Vec<Node> {
    (0..count).map(|address| code.load(address, &[])).collect()
}

fn spills(priced: &Priced) -> u64 {
    priced.costs.iter().filter(|cost| cost.unit == Unit::Store).map(|cost| cost.spills).sum()
}

/// The compiler's loop in `fixtures/captures/findings-v5e`, kernel 0, has 167 bundles.
#[test]
fn one_small_matmul_takes_as_long_as_the_compilers() {
    let priced = priced("v5e", |code| {
        let vregs = loads(code, 9);
        let weights = vregs[1..].iter().fold(None, |last, &vreg| {
            let inputs = Vec::from_iter([vreg].into_iter().chain(last));
            Some(code.add_distinct(Kind::Weights { mxu: 0, cycles: 4 }, "weights", &inputs))
        });
        let matmul = Kind::Matmul { mxu: 0, cycles: 16 };
        let product = code.add_distinct(matmul, "matmul", &[vregs[0], weights.unwrap()]);
        let popped = [0, 8].map(|delay| code.add(Kind::Pop, "pop", delay, &[product]));
        code.begin(OpId(1));
        for vreg in popped {
            code.store(&[vreg]);
        }
    });
    assert_eq!(priced.cycles, 167.0);
    let store = priced.costs.iter().find(|cost| cost.unit == Unit::Store).unwrap();
    let stall = store.stalls[0];
    assert_eq!(stall.reason, StallReason::MxuResult);
    assert_eq!(priced.costs[stall.cause.unwrap()].unit, Unit::Mxu);
}

/// Kernel 2 of that capture pops its first vreg 164 cycles after its first push, and then every 8.
#[test]
fn a_transpose_takes_as_long_as_the_compilers() {
    let priced = priced("v5e", |code| {
        let tile = loads(code, 16);
        for vreg in code.transpose(&tile, 16) {
            code.store(&[vreg]);
        }
    });
    assert_eq!(priced.cycles, f64::from(1 + 164 + 15 * 8 + 2));
}

#[test]
fn long_elementwise_code_fills_the_valus_and_spills_nothing() {
    let priced = priced("v5e", |code| {
        let mut vregs = loads(code, 512);
        for _ in 0..40 {
            vregs = vregs.iter().map(|&vreg| code.valu("add", &[vreg])).collect();
        }
        for vreg in vregs {
            code.store(&[vreg]);
        }
    });
    assert!((5120.0..5220.0).contains(&priced.cycles), "{}", priced.cycles);
    assert_eq!(spills(&priced), 0);
}

#[test]
fn what_outlives_the_registers_is_spilled_unless_it_was_loaded() {
    let normalized = |is_computed: bool| {
        priced("v5e", |code| {
            let mut vregs = loads(code, 200);
            if is_computed {
                vregs = vregs.iter().map(|&vreg| code.eup("exp", vreg)).collect();
            }
            let sum = vregs[1..].iter().fold(vregs[0], |sum, &it| code.valu("add", &[sum, it]));
            for vreg in vregs {
                let share = code.valu("multiply", &[vreg, sum]);
                code.store(&[share]);
            }
        })
    };
    let spilled = spills(&normalized(true));
    assert!((200 - 64..=200).contains(&spilled), "{spilled}");
    assert_eq!(spills(&normalized(false)), 0);
}

#[test]
fn what_leads_to_no_effect_is_free() {
    let priced = priced("v6e", |code| {
        let vreg = code.load(0, &[]);
        code.lane_reduce("add", vreg);
        code.store(&[vreg]);
    });
    assert_eq!(priced.cycles, 2.0);
}

#[test]
fn a_block_past_the_limit_gets_the_time_of_its_busiest_unit() {
    let priced = priced("v5e", |code| {
        while !code.is_full() {
            code.add_distinct(Kind::Valu, "add", &[]);
        }
    });
    assert!(priced.is_lower_bound);
    assert_eq!(priced.cycles, MOST_INSTRUCTIONS as f64 / 4.0);
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn costs_add_up_and_no_unit_does_more_than_it_can(
        chip in 0..Machine::all().count(),
        steps in vec((0..9_u32, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..600),
    ) {
        let machine = Machine::all().nth(chip).unwrap();
        let mut code = Code::new();
        let mut vregs = vec![code.incoming()];
        for (number, (step, first, second)) in steps.into_iter().enumerate() {
            code.begin(OpId(number as u32 / 7));
            let [first, second] = [first, second].map(|index| *index.get(&vregs));
            vregs.push(match step {
                0 => code.load(number as u64, &[]),
                1 => code.eup("exp", first),
                2 => code.lane_reduce("add", first),
                3 => code.transpose(&[first, second], 2)[1],
                4 => {
                    let mxu = number as u8 % 2;
                    let weights = code.add_distinct(Kind::Weights { mxu, cycles: 4 }, "weights", &[first]);
                    let product = code.add_distinct(Kind::Matmul { mxu, cycles: 8 }, "matmul", &[second, weights]);
                    code.add(Kind::Pop, "pop", 0, &[product])
                }
                5 => {
                    code.store(&[first]);
                    second
                }
                _ => code.valu("add", &[first, second]),
            });
        }
        vregs.iter().rev().take(80).for_each(|&vreg| code.outgoing(vreg));
        let priced = schedule(&code, machine);
        let stalls = priced.costs.iter().flat_map(|cost| &cost.stalls).map(|stall| stall.cycles);
        let costs: f64 = priced.costs.iter().map(|cost| cost.work).chain(stalls).sum();
        let pictured: f64 = priced.timeline.iter().map(|stretch| stretch.cycles).sum();
        prop_assert!((costs - priced.cycles).abs() < 1e-6 && (pictured - priced.cycles).abs() < 1e-6);
        for unit in Unit::ALL {
            let busy: f64 = priced.costs.iter().filter(|it| it.unit == unit).map(|it| it.busy).sum();
            prop_assert!(busy <= priced.cycles * capacity(machine)[unit], "{unit:?}");
        }
    }
}

#[test]
fn an_op_that_enters_the_eup_twice_keeps_it_busy() {
    for chip in ["v5e", "v6e", "tpu7x"] {
        let priced = priced(chip, |code| {
            for vreg in loads(code, 512) {
                let power = code.eup("exp", vreg);
                let sum = code.valu("add", &[power]);
                let sigmoid = code.eup("reciprocal", sum);
                code.store(&[sigmoid]);
            }
        });
        assert!(priced.cycles < 1.2 * 1024.0, "{chip}: {}", priced.cycles);
    }
}

#[test]
fn partial_sums_that_outnumber_the_registers_do_not_hold_up_the_mxus() {
    let priced = priced("v6e", |code| {
        let mut sums: Vec<Option<Node>> = vec![None; 1024];
        for step in 0..8 {
            for (group, four) in sums.chunks_mut(4).enumerate() {
                let rows = code.load(step * 256 + group as u64, &[]);
                let matmul = Kind::Matmul { mxu: group as u8 % 2, cycles: 8 };
                let product = code.add_distinct(matmul, "matmul", &[rows]);
                for (sum, delay) in four.iter_mut().zip([0, 2, 4, 6]) {
                    let popped = code.add(Kind::Pop, "pop", delay, &[product]);
                    *sum = Some(sum.map_or(popped, |sum| code.valu("add", &[sum, popped])));
                }
            }
        }
        for sum in sums.into_iter().flatten() {
            code.store(&[sum]);
        }
    });
    // The chip itself loses 3%.
    let multiplying = 8.0 * 256.0 * 8.0 / 2.0;
    assert!((1.03..1.1).contains(&(priced.cycles / multiplying)), "{}", priced.cycles);
}
