//! The outline of a Mosaic kernel, which shows whether two launches run the same code.
//!
//! A compile and a trace have the kernel as bytecode inside HLO, and a prediction has it as text.
//! Both forms of one kernel give the same outline, wherever its source lines are.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::bytecode::{ShapedType, Tables};
use crate::control_flow::{ControlFlow, Follower, PREDICATES, Scalar};

/// The op that allocates scratch memory within a kernel, such as the buffers of an `emit_pipeline`.
const ALLOCATION: &str = "memref.alloca";
const CONSTANT: &str = "arith.constant";
const COMPARISON: &str = "arith.cmpi";
const MATMUL: &str = "tpu.matmul";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// A bound that is only known when the kernel runs is negative.
    grid: Vec<i64>,
    /// For each axis, whether two cores may share it.
    parallel: Vec<bool>,
    /// The operands that the compiler's own pipeline copies.
    windows: Vec<Window>,
    /// In the order of the code, which tells whose buffers each one holds.
    allocations: Vec<ShapedType>,
    /// These include scratch memory, and every slice of a buffer.
    buffers: BTreeSet<ShapedType>,
    vectors: BTreeSet<ShapedType>,
    /// How many it has of each op that [computes](is_arithmetic).
    arithmetic: BTreeMap<String, usize>,
    matmuls: Vec<Matmul>,
    flow: ControlFlow,
}

/// An op that feeds the MXU.
#[derive(Clone, Debug, PartialEq)]
struct Matmul {
    /// The elements of its first two vectors.
    types: Vec<String>,
    precision: Option<String>,
}

impl Matmul {
    /// `precision` starts with that attribute's value, which has two spellings.
    fn new(types: impl Iterator<Item = ShapedType>, precision: Option<&str>) -> Matmul {
        let word = |text: &str| {
            let text = text.trim_start_matches("#tpu.contract_precision<");
            text.chars().take_while(char::is_ascii_alphanumeric).collect()
        };
        let types = types.filter(|it| it.is_vector).take(2).map(|it| it.element).collect();
        Matmul { types, precision: precision.map(word) }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Window {
    block: Option<Vec<i64>>,
    has_one_buffer: bool,
}

impl Body {
    /// `text` holds a call's `backend_config`.
    pub(crate) fn of(text: &str) -> Option<Body> {
        let encoded = text.split_once("\"body\":")?.1.split('"').nth(1)?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let tables = Tables::read(&bytes)?;
        // Every kernel has this, so without it the attributes are in a form that is not understood.
        tables.find("scalar_prefetch")?;
        let array = |name| tables.find(name).map_or(Some(Vec::new()), |it| tables.array(it));
        let window = |window| Window {
            block: tables.field(window, "window_bounds").and_then(|it| tables.integers(it)),
            has_one_buffer: (tables.field(window, "pipeline_mode").and_then(|it| tables.text(it)))
                .is_some_and(is_synchronous),
        };
        let axis = |axis| tables.text(axis).is_some_and(is_parallel);
        let mut body = Body {
            grid: tables
                .find("iteration_bounds")
                .map_or(Some(Vec::new()), |it| tables.integers(it))?,
            parallel: array("dimension_semantics")?.into_iter().map(axis).collect(),
            windows: array("window_params")?.into_iter().map(window).collect(),
            ..Body::default()
        };
        tables.shaped_types().for_each(|shaped| body.add_type(shaped));
        let (mut follower, mut results) = (Follower::default(), Vec::new());
        for op in tables.ops()? {
            let field = |name| tables.field(op.attributes?, name);
            let known = |maker: Option<usize>| maker.and_then(|it| results.get(it).copied());
            let operands =
                Vec::from_iter(op.operands.iter().map(|it| known(it.maker).unwrap_or_default()));
            let result = match op.name {
                CONSTANT => (field("value").and_then(|it| tables.integer(it, "i32")))
                    .map(|value| Scalar::Constant(value as i32)),
                COMPARISON => (field("predicate").and_then(|it| tables.integer(it, "i64")))
                    .and_then(|number| PREDICATES.get(usize::try_from(number).ok()?))
                    .map(|predicate| Scalar::compared(predicate, &operands)),
                name => Some(Scalar::of(name, &operands)),
            };
            results.push(result.unwrap_or_default());
            follower.follow(op.name, op.depth, &operands, is_arithmetic(op.name));
            body.add_op(op.name, || tables.shaped_type(op.result?));
            if feeds_mxu(op.name, op.result.is_some()) {
                let types = op.operands.iter().filter_map(|it| tables.shaped_type(it.of));
                let precision = field("precision").and_then(|it| tables.text(it));
                body.matmuls.push(Matmul::new(types, precision));
            }
        }
        body.flow = follower.flow;
        Some(body)
    }

    /// Reads a Mosaic module as MLIR prints it, with one op on each line.
    pub fn of_mlir(text: &str) -> Option<Body> {
        let function = text.lines().find(|line| line.contains("scalar_prefetch = "))?;
        let list = |name: &str, separator| {
            let items = function.split_once(name).map_or("", |(_, rest)| bracketed(rest));
            items.split_terminator(separator)
        };
        let window = |window: &str| Window {
            block: integers(window, "window_bounds"),
            has_one_buffer: is_synchronous(window),
        };
        let mut body = Body {
            grid: integers(function, "iteration_bounds").unwrap_or_default(),
            parallel: list("dimension_semantics = [", ',').map(is_parallel).collect(),
            windows: list("window_params = [", '}').map(window).collect(),
            ..Body::default()
        };
        let (mut follower, mut values) = (Follower::default(), HashMap::new());
        for indented in text.lines().filter(|line| !line.starts_with("#loc")) {
            let line = indented.trim_start();
            shaped_types(line).for_each(|shaped| body.add_type(shaped));
            if line.is_empty() || line.starts_with(['}', '^']) {
                continue;
            }
            let (result, op) =
                line.split_once(" = ").filter(|_| line.starts_with('%')).unwrap_or(("", line));
            let name = op.trim_start_matches('"').split([' ', '(', '"']).next().unwrap_or_default();
            body.add_op(name, || shaped_types(line).next());
            if feeds_mxu(name, !result.is_empty()) {
                let precision = op.split_once("precision = ").map(|it| it.1);
                body.matmuls.push(Matmul::new(shaped_types(line), precision));
            }

            let words = op.split(" loc(").next().unwrap_or_default().split([' ', ',', '(', ')']);
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            // A loop names its counter before its bounds.
            let operands = words.iter().filter(|word| word.starts_with('%'));
            let operands = operands.skip(usize::from(op.starts_with("scf.for")));
            let operands =
                Vec::from_iter(operands.map(|word| values.get(word).copied().unwrap_or_default()));
            let scalar = match words[..] {
                [CONSTANT, value, ":", "i32"] => value.parse().ok().map(Scalar::Constant),
                [COMPARISON, predicate, ..] => (PREDICATES.iter().find(|it| **it == predicate))
                    .map(|predicate| Scalar::compared(predicate, &operands)),
                _ => Some(Scalar::of(name, &operands)),
            };
            values.insert(result, scalar.unwrap_or_default());
            follower.follow(name, indented.len() - line.len(), &operands, is_arithmetic(name));
        }
        body.flow = follower.flow;
        Some(body)
    }

    /// Whether it multiplies a type of 8 bits or fewer, which an MXU may do faster than `bf16`.
    pub(crate) fn has_narrow_matmul(&self) -> bool {
        self.matmuls.iter().flat_map(|matmul| &matmul.types).any(|name| is_narrow(name))
    }

    pub fn has_loops_of(&self, other: &Body) -> bool {
        self.flow.loops == other.flow.loops
    }

    pub fn has_dynamic_grid(&self) -> bool {
        self.grid.iter().any(|&bound| bound < 0)
    }

    pub fn has_grid_of(&self, other: &Body) -> bool {
        self.grid == other.grid && self.parallel == other.parallel
    }

    pub fn has_blocks_of(&self, other: &Body) -> bool {
        self.windows == other.windows
            && self.allocations == other.allocations
            && self.buffers == other.buffers
    }

    fn add_type(&mut self, shaped: ShapedType) {
        if shaped.is_vector { &mut self.vectors } else { &mut self.buffers }.insert(shaped);
    }

    fn add_op(&mut self, name: &str, result: impl FnOnce() -> Option<ShapedType>) {
        if name == ALLOCATION {
            self.allocations.extend(result());
        } else if is_arithmetic(name) {
            *self.arithmetic.entry(name.to_owned()).or_default() += 1;
        }
    }
}

/// Integer ops are left out, since versions of JAX write a pipeline's bookkeeping differently.
fn is_arithmetic(op: &str) -> bool {
    op == MATMUL || op.starts_with("math.") || (op.starts_with("arith.") && op.ends_with('f'))
}

/// Of the ops that drive the MXU by hand, only the one that pops it has a result.
fn feeds_mxu(op: &str, has_result: bool) -> bool {
    op == MATMUL || (op.starts_with(MATMUL) && !has_result)
}

/// Whether a number type, as MLIR or HLO names it, has 8 bits or fewer.
pub(crate) fn is_narrow(name: &str) -> bool {
    let bits = name.split(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse::<u32>().ok());
    bits.is_some_and(|bits| bits <= 8)
}

fn is_parallel(semantics: &str) -> bool {
    semantics.contains("parallel>")
}

fn is_synchronous(mode: &str) -> bool {
    mode.contains("<synchronous>")
}

/// Reads the attribute with this `name`, which is an `array<i64: …>`.
fn integers(text: &str, name: &str) -> Option<Vec<i64>> {
    let items = bracketed(text.split_once(&format!("{name} = array<i64"))?.1);
    items.trim_start_matches(':').split_terminator(',').map(|it| it.trim().parse().ok()).collect()
}

/// `text` follows an opening bracket. Returns it up to the bracket that closes that one.
fn bracketed(text: &str) -> &str {
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(matches!(c, '<' | '[')) - i32::from(matches!(c, '>' | ']'));
        depth < 0
    };
    text.split(closes).next().unwrap_or_default()
}

/// Lists the types such as `memref<2x?xf32, …>` and `vector<8x128xbf16>` on a line.
fn shaped_types(line: &str) -> impl Iterator<Item = ShapedType> {
    line.match_indices('<').filter_map(|(at, _)| {
        let is_vector = line[..at].ends_with("vector");
        let is_shaped = is_vector || line[..at].ends_with("memref");
        let mut rest = is_shaped.then(|| bracketed(&line[at + 1..]))?.split(',').next()?;
        let mut sizes = Vec::new();
        while let Some((size, after)) = rest.split_once('x')
            && (size == "?" || size.parse::<u64>().is_ok())
        {
            sizes.push(size.parse().ok());
            rest = after;
        }
        Some(ShapedType { is_vector, sizes, element: rest.to_owned() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! recorded {
        ($kernel:literal, $file:literal) => {
            include_str!(concat!("../../../fixtures/captures/", $kernel, "/", $file))
        };
        ($kernel:literal) => {
            [recorded!($kernel, "hlo.txt"), recorded!($kernel, "mlir.txt")]
        };
    }

    const HLO: &str = recorded!("steered-v4/kernels/0", "hlo.txt");
    const PIPELINE: [&str; 2] = recorded!("pipeline-tpu7x/kernels/0");

    #[test]
    fn a_module_tells_its_grid_its_blocks_and_its_arithmetic() {
        let body = Body::of(HLO).unwrap();
        let window = Window { block: Some(vec![8, 128]), has_one_buffer: false };
        assert_eq!((body.grid, body.windows), (vec![4], vec![window; 2]));
        assert_eq!((body.buffers.len(), body.vectors.len()), (2, 1));
        assert_eq!(body.arithmetic, BTreeMap::from([("math.tanh".to_owned(), 1)]));
    }

    #[test]
    fn the_text_and_the_bytecode_of_a_kernel_give_one_outline() {
        for [hlo, mlir] in [
            PIPELINE,
            recorded!("fast-v6e/kernels/0"),
            recorded!("findings-v5e/kernels/0"),
            recorded!("findings-v5e/kernels/1"),
            recorded!("findings-v5e/kernels/2"),
            recorded!("findings-v5e/kernels/3"),
            recorded!("steered-v4/kernels/0"),
            recorded!("steered-v4/kernels/1"),
            recorded!("steered-v4/kernels/2"),
            recorded!("two-cores-v5p/kernels/0"),
        ] {
            assert_eq!(Body::of_mlir(mlir).unwrap(), Body::of(hlo).unwrap());
        }
    }

    #[test]
    fn loops_conditions_and_precisions_are_told_apart() {
        let module = |bound: &str, predicate: &str, attributes: &str| {
            let text = format!(
                "func.func @k() attributes {{scalar_prefetch = 0 : i64}} {{
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %0 = {bound} : i32 loc(#loc1)
  scf.for %arg0 = %c0 to %0 step %c1  : i32 {{
    %1 = arith.cmpi {predicate}, %arg0, %c0 : i32
    %2 = arith.extui %1 : i1 to i32
    %3 = arith.cmpi ne, %2, %c0 : i32
    scf.if %3 {{
      %4 = tpu.matmul %a, %b, %c {attributes} : vector<8x8xf32>, vector<8x8xf32>, vector<8x8xf32>
    }}
  }}
}}"
            );
            Body::of_mlir(&text).unwrap()
        };
        let body = module("arith.constant 16", "sgt", "");
        assert_eq!(body.flow.loops, [Some(16)]);
        assert_eq!(body.flow.conditions, [Scalar::Comparison("sgt", [None, Some(0)])]);
        assert_eq!(body, module("arith.muli %c4, %c4", "sgt", ""));
        assert!(!body.has_loops_of(&module("arith.addi %c4, %c4", "sgt", "")));
        assert_ne!(body, module("arith.constant 16", "sge", ""));
        let [new, old] = ["<precision = fp32>", "{precision = #tpu.contract_precision<fp32>}"]
            .map(|attributes| module("arith.constant 16", "sgt", attributes));
        assert_eq!(new, old);
        assert_ne!(new, body);
    }

    #[test]
    fn a_narrow_matmul_is_told_by_either_operand() {
        for (types, is_narrow) in [
            (["bf16", "f32"], false),
            (["bf16", "f8E4M3FN"], true),
            (["i8", "i8"], true),
            (["f4E2M1FN", "bf16"], true),
        ] {
            let [left, right] = types.map(|it| format!("vector<8x8x{it}>"));
            let text = format!("scalar_prefetch = 0\n%0 = tpu.matmul %a, %b : {left}, {right}");
            assert_eq!(Body::of_mlir(&text).unwrap().has_narrow_matmul(), is_narrow, "{types:?}");
        }
    }

    #[test]
    fn buffers_that_only_change_their_operands_are_told_apart() {
        let [hlo, mlir] = PIPELINE;
        let mut lines = Vec::from_iter(mlir.lines());
        let allocations =
            Vec::from_iter((0..lines.len()).filter(|&at| lines[at].contains(ALLOCATION)));
        lines.swap(allocations[0], allocations[allocations.len() - 1]);
        assert!(!Body::of_mlir(&lines.join("\n")).unwrap().has_blocks_of(&Body::of(hlo).unwrap()));
    }

    #[test]
    fn a_damaged_body_is_read_without_a_panic() {
        let encoded = HLO.split_once("\"body\":\"").unwrap().1.split('"').next().unwrap();
        let bytes = BASE64_STANDARD.decode(encoded).unwrap();
        let read =
            |bytes: &[u8]| Body::of(&format!("\"body\":\"{}\"", BASE64_STANDARD.encode(bytes)));
        assert_eq!(read(&bytes[..bytes.len() / 2]), None);
        for (index, value) in (0..bytes.len()).flat_map(|index| [(index, 0), (index, 0xff)]) {
            let mut damaged = bytes.clone();
            damaged[index] = value;
            read(&damaged);
        }
    }
}
