//! A play that skips must come to what the full play comes to.

use cyclelens_machine::Machine;
use cyclelens_timing::{Launch, Operand};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{Limits, Player, Prices, Run};
use crate::flow;
use crate::graph::{Graph, prepare};
use crate::interface::Interface;

/// The indices of the generated graph's types.
const WORD: usize = 0;
const BOOLEAN: usize = 1;
const BLOCK: usize = 2;
const COUNTERS: usize = 3;
const ARRAY: usize = 4;
const SEMAPHORE: usize = 5;

const OPERATIONS: [&str; 13] = [
    "addi", "subi", "muli", "andi", "ori", "xori", "shrui", "shli", "minsi", "maxui", "divsi",
    "remsi", "remui",
];
/// The kinds of statement after those that are one operation.
const OTHER_KINDS: usize = 7;

/// Its kind, which two earlier values it takes, and a small number.
type Statement = (usize, usize, usize, i32);

#[derive(Default)]
struct Writer {
    values: Vec<usize>,
    ops: Vec<Value>,
    /// The ops of the region that is being written.
    region: Vec<usize>,
}

impl Writer {
    fn value(&mut self, of_type: usize) -> usize {
        self.values.push(of_type);
        self.values.len() - 1
    }

    fn add(&mut self, op: Value) {
        self.region.push(self.ops.len());
        self.ops.push(op);
    }

    fn compute(
        &mut self,
        name: &str,
        operands: &[usize],
        attributes: Value,
        of_type: usize,
    ) -> usize {
        let result = self.value(of_type);
        self.add(json!({"name": name, "operands": operands, "results": [result], "attributes": attributes}));
        result
    }

    fn constant(&mut self, number: i32) -> usize {
        self.compute("arith.constant", &[], json!({"value": format!("{number} : i32")}), WORD)
    }

    /// `fill` returns what the region yields.
    fn region(
        &mut self,
        arguments: &[usize],
        fill: impl FnOnce(&mut Writer) -> Vec<usize>,
    ) -> Value {
        let outer = std::mem::take(&mut self.region);
        let yielded = fill(self);
        self.add(json!({"name": "scf.yield", "operands": yielded}));
        json!([{"arguments": arguments, "ops": std::mem::replace(&mut self.region, outer)}])
    }

    /// Adds each statement's result to `words`. Without `memrefs`, it only computes.
    fn statements(
        &mut self,
        statements: &[Statement],
        words: &mut Vec<usize>,
        memrefs: Option<[usize; 4]>,
    ) {
        for &(kind, a, b, number) in statements {
            let [a, b] = [a, b].map(|back| words[words.len() - 1 - back % words.len()]);
            let [zero, one, constant] = [0, 1, number].map(|number| self.constant(number));
            let b = if number % 3 == 0 { b } else { constant };
            let predicate = json!({"predicate": format!("{} : i64", number % 10)});
            let holds = self.compute("arith.cmpi", &[a, b], predicate, BOOLEAN);
            let delay = |writer: &mut Writer| {
                writer.add(json!({"name": "tpu.delay", "operands": [constant]}));
                Vec::new()
            };
            match (kind.checked_sub(OPERATIONS.len()), memrefs) {
                (None, _) => words.push(self.compute(
                    &format!("arith.{}", OPERATIONS[kind]),
                    &[a, b],
                    json!({}),
                    WORD,
                )),
                (Some(0), _) | (_, None) => {
                    words.push(self.compute("arith.select", &[holds, a, zero], json!({}), WORD))
                }
                (Some(1), Some([.., counters, _])) => {
                    self.add(json!({"name": "memref.store", "operands": [a, counters, zero]}))
                }
                (Some(2), Some([.., counters, _])) => {
                    words.push(self.compute("memref.load", &[counters, zero], json!({}), WORD))
                }
                (Some(3), _) => {
                    let index = self.value(WORD);
                    let trips = self.compute("arith.remui", &[a, constant], json!({}), WORD);
                    let regions = self.region(&[index], delay);
                    self.add(json!({"name": "scf.for", "operands": [zero, trips, one], "regions": regions}));
                }
                (Some(4), Some([array, block, _, semaphore])) => {
                    let regions = self.region(&[], |writer| {
                        let (operands, groups) = ([array, block, semaphore], "array<i32: 1, 0, 1, 1, 0, 0, 0>");
                        for name in ["tpu.enqueue_dma", "tpu.wait_dma"] {
                            writer.add(json!({"name": name, "operands": operands, "attributes": {"operandSegmentSizes": groups}}));
                        }
                        Vec::new()
                    });
                    self.add(json!({"name": "scf.if", "operands": [holds], "regions": regions}));
                }
                _ => {
                    let regions = self.region(&[], delay);
                    self.add(json!({"name": "scf.if", "operands": [holds], "regions": regions}));
                }
            }
        }
    }
}

/// Returns a kernel with an input and an output in blocks, an array in HBM, and a counter in SMEM.
fn graph(grid: [u32; 3], body: &[Statement], maps: &[Vec<Statement>]) -> Graph {
    let mut writer = Writer::default();
    let arguments =
        [WORD, WORD, WORD, ARRAY, BLOCK, BLOCK, COUNTERS, SEMAPHORE].map(|it| writer.value(it));
    let [.., array, block, _, counters, semaphore] = arguments;
    let regions = writer.region(&arguments, |writer| {
        // Where the very first step does not store to the counter, that starts out unknown.
        writer.statements(
            body,
            &mut arguments[..3].to_vec(),
            Some([array, block, counters, semaphore]),
        );
        Vec::new()
    });
    let attributes = json!({
        "iteration_bounds": format!("{grid:?}"),
        "dimension_semantics": "[<parallel>, <parallel>, <arbitrary>]",
        "scratch_operands": "2",
        "window_params": "[{}, {transform_indices = @map_0}, {transform_indices = @map_1}]",
    });
    writer.add(json!({"name": "func.func", "attributes": attributes, "regions": regions}));
    for (number, statements) in maps.iter().enumerate() {
        let mut words = Vec::from([WORD; 3].map(|it| writer.value(it)));
        let regions = writer.region(&words.clone(), |writer| {
            writer.statements(statements, &mut words, None);
            vec![words[words.len() - 1], writer.constant(0)]
        });
        writer.add(json!({"name": "func.func", "attributes": {"sym_name": format!("map_{number}")}, "regions": regions}));
    }
    let memref = |shape: &[u64], space| json!({"kind": "memref", "shape": shape, "element": "i32", "space": space});
    let types = [
        json!({"kind": "scalar", "element": "i32"}),
        json!({"kind": "scalar", "element": "i1"}),
        memref(&[8, 128], "vmem"),
        memref(&[1], "smem"),
        memref(&[8, 128], "hbm"),
        memref(&[], "semaphore_mem"),
    ];
    let Writer { values, ops, region } = writer;
    let stored = json!({"types": types, "values": values, "ops": ops, "functions": region, "frames": [], "stacks": []});
    Graph::read(stored.to_string().as_bytes()).unwrap()
}

/// Returns the runs in the order of their cores.
fn play(graph: &Graph, machine: &Machine, limits: Limits) -> Vec<Run> {
    let operand =
        |is_output| Operand { shape: vec![8 << 10, 128], is_output, ..Operand::default() };
    let launch =
        &Launch { operands: [false, false, true].map(operand).into(), ..Launch::default() };
    let graph = &prepare(graph);
    let interface = &Interface::of(graph, launch);
    let program = &flow::decode(graph, interface, launch, machine.cores.value);
    let prices = Prices::new(graph, machine, &program.blocks);
    let mut runs = Player { program, interface, launch, machine, prices, limits }.play(&[]).runs;
    runs.sort_by_key(|run| run.core);
    runs
}

fn statements(most: usize) -> impl Strategy<Value = Vec<Statement>> {
    // Half of them have an effect, or little would steer anything.
    let kind = prop_oneof![0..OPERATIONS.len(), OPERATIONS.len()..OPERATIONS.len() + OTHER_KINDS];
    vec((kind, 0..6_usize, 0..6_usize, 1..40), 0..most)
}

#[test]
fn the_generated_kernels_do_skip() {
    let graph =
        graph([1000, 50, 1000], &[(OPERATIONS.len() + 4, 0, 0, 32)], &[vec![], vec![(0, 1, 0, 1)]]);
    let runs =
        play(&graph, Machine::named("v5e").unwrap(), Limits { most: 200_000, skips_after: 0 });
    assert!(!runs[0].was_cut_short);
    assert_eq!(runs[0].moved.by_operand[&0].read.0, 1000 * 50 * 32 * 4096);
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn skipping_changes_no_figure(
        grid in [1..12_u32, 1..20_u32, 1..70_u32],
        body in statements(10),
        maps in vec(statements(3), 2),
        chip in prop::sample::select(&["v5e", "v5p"][..]),
    ) {
        let (graph, machine) = (graph(grid, &body, &maps), Machine::named(chip).unwrap());
        let [skipped, full] = [0, u64::MAX].map(|skips_after| play(&graph, machine, Limits { most: u64::MAX, skips_after }));
        for (skipped, full) in skipped.iter().zip(&full) {
            let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-3 * full.cycles;
            prop_assert_eq!(&skipped.taken, &full.taken);
            prop_assert_eq!(&skipped.moved.by_operand, &full.moved.by_operand);
            prop_assert!(skipped.guesses.keys().eq(full.guesses.keys()));
            prop_assert!(is_near(skipped.cycles, full.cycles), "{} against {}", skipped.cycles, full.cycles);
            prop_assert!(skipped.moved.waits.keys().eq(full.moved.waits.keys()));
            prop_assert!(skipped.moved.waits.values().zip(full.moved.waits.values()).all(|(&a, &b)| is_near(a, b)));
        }
    }
}
