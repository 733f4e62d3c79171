//! What the check against Mosaic's passes cannot see: order in memory, blocks, and damaged ops.

use cyclelens_machine::Machine;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::reshape::Plan;
use crate::code::{Code, Kind, Known};
use crate::expand::Module;
use crate::graph::{Graph, OpId};
use crate::shuffle::tests::{check, layouts};

/// A kernel that is put together op by op. Each value has a type of its own.
#[derive(Default)]
struct Kernel {
    types: Vec<Value>,
    ops: Vec<Value>,
    arguments: Vec<usize>,
}

fn vector(shape: &[usize]) -> Value {
    json!({ "kind": "vector", "shape": shape, "element": "f32" })
}

fn index() -> Value {
    json!({ "kind": "scalar", "element": "index" })
}

impl Kernel {
    fn argument(&mut self, of: Value) -> usize {
        self.arguments.push(self.types.len());
        self.types.push(of);
        self.types.len() - 1
    }

    fn buffer(&mut self, shape: &[usize]) -> usize {
        self.argument(
            json!({ "kind": "memref", "shape": shape, "element": "f32", "space": "vmem" }),
        )
    }

    fn op(
        &mut self,
        name: &str,
        operands: &[usize],
        result: Option<Value>,
        attributes: Value,
    ) -> usize {
        let results = Vec::from_iter(result.iter().map(|_| self.types.len()));
        self.types.extend(result);
        self.ops.push(json!({ "name": name, "operands": operands, "results": results, "attributes": attributes }));
        self.types.len() - 1
    }

    fn constant(&mut self, value: usize) -> usize {
        self.op(
            "arith.constant",
            &[],
            Some(index()),
            json!({ "value": format!("{value} : index") }),
        )
    }

    fn load(&mut self, buffer: usize, row: usize, shape: &[usize]) -> usize {
        let column = self.constant(0);
        self.op("vector.load", &[buffer, row, column], Some(vector(shape)), json!({}))
    }

    fn store(&mut self, value: usize, buffer: usize, row: usize) {
        let column = self.constant(0);
        self.op("tpu.vector_store", &[value, buffer, row, column], None, json!({}));
    }

    fn reshape(&mut self, value: usize, shape: &[usize]) -> usize {
        self.op("vector.shape_cast", &[value], Some(vector(shape)), json!({}))
    }

    /// Expands the ops before `cut` as one block, and the others as another.
    fn blocks(mut self, cut: usize) -> [Code; 2] {
        let count = self.ops.len();
        let body = json!({ "arguments": self.arguments, "ops": Vec::from_iter(0..count) });
        self.ops.push(json!({ "name": "func.func", "regions": [body] }));
        let graph = json!({
            "types": self.types, "values": Vec::from_iter(0..self.types.len()), "ops": self.ops,
            "functions": [count], "frames": [], "stacks": [],
        });
        let graph = Graph::read(graph.to_string().as_bytes()).unwrap();
        let module = Module::new(&graph, Machine::named("v5e").unwrap());
        [0..cut, cut..count]
            .map(|ops| module.expand(&Vec::from_iter(ops.map(|op| OpId(op as u32)))))
    }

    fn code(self) -> Code {
        let [_, code] = self.blocks(0);
        code
    }
}

/// Counts the instructions of a kind that the block's last effect depends on.
fn before_last_effect(code: &Code, kind: Kind) -> usize {
    let mut is_needed = vec![false; code.instructions.len()];
    is_needed[code.effects.last().unwrap().0 as usize] = true;
    let mut count = 0;
    for (index, instruction) in code.instructions.iter().enumerate().rev() {
        if is_needed[index] {
            count += usize::from(instruction.operation.kind == kind);
            instruction
                .operation
                .inputs
                .iter()
                .flatten()
                .for_each(|it| is_needed[it.0 as usize] = true);
        }
    }
    count
}

fn count(code: &Code, kind: Kind) -> usize {
    code.instructions.iter().filter(|it| it.operation.kind == kind).count()
}

#[test]
fn a_load_follows_only_the_stores_that_it_may_read() {
    // The row that is read, and how many loads and earlier stores its vreg then needs.
    for (row, needs) in [(Some(8), [0, 0]), (Some(16), [1, 0]), (Some(12), [1, 1]), (None, [1, 1])]
    {
        let mut kernel = Kernel::default();
        let (scratch, output) = (kernel.buffer(&[64, 128]), kernel.buffer(&[8, 128]));
        let (value, unknown) = (kernel.argument(vector(&[8, 128])), kernel.argument(index()));
        let (first, written) = (kernel.constant(0), kernel.constant(8));
        kernel.store(value, scratch, written);
        let read = row.map_or(unknown, |row| kernel.constant(row));
        let loaded = kernel.load(scratch, read, &[8, 128]);
        kernel.store(loaded, output, first);
        let code = kernel.code();
        let [loads, stores] = [Kind::Load, Kind::Store].map(|kind| before_last_effect(&code, kind));
        assert_eq!([loads, stores - 1], needs, "row {row:?}");
    }
}

#[test]
fn a_later_block_repeats_a_load_and_receives_anything_else() {
    let mut kernel = Kernel::default();
    let (buffer, first) = (kernel.buffer(&[128, 128]), kernel.constant(0));
    let loaded = kernel.load(buffer, first, &[32, 128]);
    let attributes = json!({ "permutation": "array<i64: 1, 0>" });
    let turned = kernel.op("tpu.transpose", &[loaded], Some(vector(&[128, 32])), attributes);
    let cut = kernel.ops.len();
    let output = kernel.buffer(&[128, 32]);
    kernel.store(turned, output, first);
    kernel.store(loaded, buffer, first);
    let [earlier, later] = kernel.blocks(cut);
    assert_eq!(count(&earlier, Kind::Outgoing), 16);
    assert_eq!([Kind::Incoming, Kind::Load].map(|kind| count(&later, kind)), [16, 4]);
}

#[test]
fn a_reshape_that_another_undoes_is_free() {
    let mut kernel = Kernel::default();
    let (output, first) = (kernel.buffer(&[8, 128]), kernel.constant(0));
    let indices = kernel.argument(vector(&[8, 128]));
    let column = kernel.reshape(indices, &[8, 128, 1]);
    let restored = kernel.reshape(column, &[8, 128]);
    kernel.store(restored, output, first);
    let code = kernel.code();
    assert_eq!([Kind::LanePermute, Kind::Valu].map(|kind| before_last_effect(&code, kind)), [0, 0]);
}

#[test]
fn a_reshape_that_mosaic_has_no_rule_for_is_a_guess_and_not_free() {
    let mut kernel = Kernel::default();
    let (output, first) = (kernel.buffer(&[256, 3]), kernel.constant(0));
    let wide = kernel.argument(vector(&[3, 256]));
    let tall = kernel.reshape(wide, &[256, 3]);
    let reshape = OpId(kernel.ops.len() as u32 - 1);
    kernel.store(tall, output, first);
    let code = kernel.code();
    assert_eq!(code.known[&reshape], Known::Guess);
    assert!(before_last_effect(&code, Kind::LanePermute) > 0);
}

#[test]
fn a_guessed_reshape_pays_for_the_retiling_that_its_layout_needs_later() {
    let mut kernel = Kernel::default();
    let (output, first) = (kernel.buffer(&[2, 2048]), kernel.constant(0));
    let tall = kernel.argument(vector(&[8, 256]));
    let row = kernel.reshape(tall, &[1, 2048]);
    let reshape = OpId(kernel.ops.len() as u32 - 1);
    let doubled = kernel.op("arith.addf", &[row, row], Some(vector(&[1, 2048])), json!({}));
    let cut = kernel.ops.len();
    let attributes = json!({ "dimension": "0 : i32" });
    let rows = kernel.op("tpu.concatenate", &[doubled; 2], Some(vector(&[2, 2048])), attributes);
    kernel.store(rows, output, first);
    let [_, later] = kernel.blocks(cut);
    assert_eq!(later.known[&reshape], Known::Guess);
    assert!(later.instructions.iter().any(|it| it.op == reshape && it.is_relayout));
}

#[test]
fn an_element_that_only_a_later_block_uses_is_still_extracted() {
    let mut kernel = Kernel::default();
    let source = kernel.argument(vector(&[8, 128]));
    let element = json!({ "kind": "scalar", "element": "f32" });
    let attributes = json!({ "static_position": "array<i64: 0, 0>" });
    let scalar = kernel.op("vector.extract", &[source], Some(element), attributes);
    let cut = kernel.ops.len();
    kernel.op("vector.broadcast", &[scalar], Some(vector(&[8, 128])), json!({}));
    let [earlier, _] = kernel.blocks(cut);
    assert_eq!(before_last_effect(&earlier, Kind::ToScalar), 1);
}

#[test]
fn a_vector_that_no_chip_could_hold_is_not_expanded() {
    let mut kernel = Kernel::default();
    let shape = [1 << 17, 1 << 17];
    let (buffer, first) = (kernel.buffer(&shape), kernel.constant(0));
    kernel.load(buffer, first, &shape);
    let code = kernel.code();
    assert!(code.is_full());
    assert_eq!(count(&code, Kind::Load), 0);
}

fn types() -> impl Strategy<Value = Value> {
    let shape = prop::collection::vec(select(vec![1_usize, 1, 2, 5, 16, 128, 130]), 0..4);
    let shape = shape.prop_filter("it is small", |shape| shape.iter().product::<usize>() < 40_000);
    let kind = select(vec!["vector", "vector", "vector", "vector", "memref", "scalar"]);
    (kind, shape, select(vec!["f32", "f32", "bf16", "i8", "i4", "i1", "i64"])).prop_map(
        |(kind, shape, element)| json!({ "kind": kind, "shape": shape, "element": element, "space": "vmem" }),
    )
}

const NAMES: &str = "arith.constant tpu.iota vector.broadcast vector.load tpu.strided_store \
    vector.shape_cast tpu.bitcast vector.extract_strided_slice vector.extract tpu.concatenate \
    tpu.transpose tpu.dynamic_gather tpu.dynamic_rotate tpu.rotate";
const ATTRIBUTES: &str = "value dimension dimensions strides offsets static_position permutation \
    amount stride stride_dimension";

proptest! {
    #![proptest_config(Config { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_op_that_makes_no_sense_still_says_how_it_is_known(
        arguments in prop::collection::vec(types(), 3),
        ops in prop::collection::vec((
            select(Vec::from_iter(NAMES.split(' '))),
            prop::collection::vec(0..100_usize, 0..5),
            types(),
            select(vec!["0", "1", "2", "[1, 0]", "[2, 0, 1]", "[-3, 200]", "9223372036854775807", ""]),
        ), 1..4),
    ) {
        let mut kernel = Kernel::default();
        arguments.into_iter().for_each(|of| _ = kernel.argument(of));
        let mut with_vectors = Vec::new();
        for (id, (name, operands, result, value)) in (0..).map(OpId).zip(ops) {
            let operands = Vec::from_iter(operands.into_iter().map(|it| it % kernel.types.len()));
            with_vectors.extend((result["kind"] == "vector").then_some(id));
            let result = (!name.ends_with("store") || result["kind"] == "vector").then_some(result);
            kernel.op(name, &operands, result, Value::from_iter(ATTRIBUTES.split(' ').map(|it| (it, value))));
        }
        let code = kernel.code();
        prop_assert!(code.is_full() || with_vectors.iter().all(|op| code.known.contains_key(op)));
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reshape_keeps_the_order_of_the_elements(
        from in select(vec![32, 16, 8]).prop_flat_map(layouts),
        shapes in Just(vec![
            [1, 48, 128], [3, 16, 128], [12, 4, 128], [4, 12, 128], [1, 24, 256], [2, 3, 1024],
            [1, 4, 1536], [3, 1, 2048], [4, 16, 96], [8, 8, 96], [4, 1536, 1], [48, 128, 1],
        ]).prop_shuffle(),
    ) {
        let (old, new) = (&shapes[0], &shapes[1]);
        let plan = Plan::new(from, old, new);
        check((from, &from.full_shape(old)), (plan.to, &plan.to.full_shape(new)), |shuffler, vregs| {
            plan.apply(shuffler, vregs, old, new)
        });
    }
}
