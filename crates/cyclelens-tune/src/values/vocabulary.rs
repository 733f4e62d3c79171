//! What the names of libraries' functions, and the words in the user's names, say of a value.

use cyclelens_source::code::{ExpressionId, Form};

use super::program::Program;

const LAUNCHES: &str = "pallas_call kernel core_map mpmd_map";

/// These take the shape of the array that they make.
const ARRAY_MAKERS: &str = "ones zeros empty full arange eye linspace iota broadcasted_iota \
    broadcast_to ShapeDtypeStruct normal uniform randint bernoulli bits truncated_normal rand randn \
    standard_normal integers random";

/// These give arrays or facts about them, whatever they are called on.
const ARRAY_METHODS: &str = "reshape astype transpose swapaxes sum mean len range key PRNGKey \
    default_rng block_until_ready print";

const ARRAY_FACTS: &str = "shape size ndim dtype itemsize nbytes T at";

/// The functions of NumPy and JAX with which programs also work out sizes.
const ARITHMETIC: &str = "minimum maximum min max clip prod gcd lcm ceil floor int32 cdiv \
    next_power_of_2 multiple_of align_to Element Blocked BoundedSlice";

/// Packages that launch no kernel of their own.
const GENERAL_PACKAGES: &str = "jax numpy math os sys time timeit json itertools argparse absl \
    logging pathlib random unittest pytest chex";

const TUNING_WORDS: &str = "block blocks blk tile tiles tiling chunk chunks unroll buffer buffers \
    stages bm bn bk bq bkv tm tn tk";

const PROBLEM_WORDS: &str = "window topk top heads head experts expert vocab batch seq seqlen \
    length len dim hidden groups group classes layers page pages stride dilation radius capacity \
    rank shards devices offset cap";

const UNRELATED_WORDS: &str = "seed key axis axes index idx id rtol atol tol tolerance eps epsilon \
    vmem bytes iters iterations repeats reps warmup trials runs argnums verbose debug interpret";

pub(super) fn is_launch(program: &Program, call: ExpressionId) -> bool {
    let Form::Call(callee, _) = program.form(call) else { return false };
    let function = match program.called(call) {
        "partial" => program.positional(call).next().unwrap_or(*callee),
        _ => *callee,
    };
    has(LAUNCHES, program.last_name(function))
        && program.import_path(function).is_some_and(|path| is_general(&path))
}

pub(super) fn makes_array(program: &Program, call: ExpressionId) -> bool {
    has(ARRAY_MAKERS, program.called(call))
}

/// Whether a call in a kernel gives an array, and not a size or a position in the grid.
pub(super) fn makes_data(program: &Program, call: ExpressionId) -> bool {
    !passes_sizes_on(program, call) && !has("program_id num_programs len", program.called(call))
}

pub(super) fn is_fact_of_array(attribute: &str) -> bool {
    has(ARRAY_FACTS, attribute)
}

/// Whether the result of a call into a library may hold its arguments, or follow from them.
pub(super) fn passes_sizes_on(program: &Program, call: ExpressionId) -> bool {
    let Form::Call(callee, _) = program.form(call) else { return false };
    let name = program.called(call);
    match program.import_path(*callee) {
        Some(path) if is_general(&path) && has("jax numpy", package(&path)) => {
            has(ARITHMETIC, name)
        }
        _ => !has(ARRAY_MAKERS, name) && !has(ARRAY_METHODS, name),
    }
}

/// Whether an import's path is that of something that has no kernel of its own.
pub(super) fn is_general(path: &str) -> bool {
    has(GENERAL_PACKAGES, package(path)) && !path.contains(".pallas.ops")
}

pub(super) fn suggests_tuning(name: &str) -> bool {
    words(name).any(|word| has(TUNING_WORDS, &word) || word.starts_with("block"))
}

/// Whether the name is one for a part of the problem, such as a window's length.
pub(super) fn suggests_problem(name: &str) -> bool {
    let is_share = words(name).any(|word| word == "per");
    !suggests_tuning(name) && !is_share && words(name).any(|word| has(PROBLEM_WORDS, &word))
}

/// Whether the name is one for a seed, an axis, a tolerance or the like.
pub(super) fn suggests_no_size(name: &str) -> bool {
    !suggests_tuning(name) && words(name).any(|word| has(UNRELATED_WORDS, &word))
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|letter: char| !letter.is_alphabetic()).map(str::to_lowercase)
}

fn package(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// For the definition of a command-line option, returns the option's name and its default.
pub(super) fn option(program: &Program, call: ExpressionId) -> Option<(String, ExpressionId)> {
    let default = match program.called(call) {
        "add_argument" | "add_option" | "option" => program.keyword(call, "default")?,
        name if name.starts_with("DEFINE_") => program.argument(call, 1, "default")?,
        _ => return None,
    };
    let spellings = program.positional(call).map_while(|it| program.string(it));
    let given =
        ["dest", "name"].into_iter().find_map(|it| program.string(program.keyword(call, it)?));
    let name = given.or(spellings.min_by_key(|it| !it.starts_with("--")))?;
    Some((name.trim_start_matches('-').replace('-', "_"), default))
}
