//! The names under which kernels and scopes that differ only in their numbers are joined.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_text::scopes::{around_op, parts};

/// After one of these words, a number names a type or an architecture, and is no size.
const NO_SIZE_AFTER: [&str; 14] =
    ["bf", "bfloat", "c", "f", "float", "fp", "gfx", "i", "int", "s", "sm", "tf", "u", "uint"];

/// A scope that is one of these words and a number is one of a model's layers.
const LAYERS: [&str; 4] = ["block", "blocks", "layer", "layers"];

/// PyTorch puts these around a model's own modules.
const WRAPPERS: [&str; 5] = [
    "CheckpointWrapper",
    "DistributedDataParallel",
    "FullyShardedDataParallel",
    "OptimizedModule",
    "backward",
];

/// No model nests deeper.
const LONGEST_REPEAT: usize = 32;

/// Returns `matmul_*` for `matmul_512_1024`. The numbers of `conv2d` and `gemm_bf16` stay. So does a
/// name's only number, as in `stage_2` or `sha256`, unless it stands apart and could be a block's size.
pub(super) fn without_sizes(name: &str) -> String {
    let (mut pattern, mut rest, mut sizes) = (String::new(), name, Vec::new());
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, from) = rest.split_at(start);
        let (number, after) =
            from.split_at(from.find(|c: char| !c.is_ascii_digit()).unwrap_or(from.len()));
        let word = before.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_size = word.is_empty() && !after.starts_with(['d', 'D'])
            || number.len() > 1 && !NO_SIZE_AFTER.contains(&word.to_ascii_lowercase().as_str());
        let is_block = word.is_empty() && number.parse().is_ok_and(|it: u64| it.is_multiple_of(8));
        sizes.extend(is_size.then_some(is_block));
        let follows_size = pattern.ends_with('*') && ["_", "-", "x"].contains(&before);
        if !follows_size {
            pattern += before;
            pattern += if is_size { "*" } else { number };
        }
        rest = after;
    }
    if sizes == [false] { name.to_owned() } else { pattern + rest }
}

/// Where an op is in its program, as a person would say it. It is empty if nothing tells.
pub(super) struct ScopePath {
    /// As in `layers_3/mlp`.
    pub exact: String,
    /// As in `layers_*/mlp`.
    pub joined: String,
}

/// Takes each op's scope and program. The outer scopes that all named ones share are left out.
pub(super) fn scope_paths<'a>(
    ops: BTreeSet<(&'a str, &'a str)>,
) -> BTreeMap<(&'a str, &'a str), ScopePath> {
    let named = |scope| {
        let named = parts(around_op(scope)).into_iter().filter(|part| {
            !part.is_function && !WRAPPERS.contains(&part.name.trim_end_matches(".forward"))
        });
        without_repeats(named.map(|part| part.name))
    };
    let paths = Vec::from_iter(ops.iter().map(|&(scope, _)| named(scope)));
    let shared = (paths.iter().map(Vec::as_slice).filter(|path| !path.is_empty()))
        .reduce(|shared, path| {
            &shared[..shared.iter().zip(path).take_while(|(a, b)| a == b).count()]
        })
        .map_or(0, <[_]>::len);
    let path = |(&(scope, program), path): (&(&'a str, &'a str), &Vec<&'a str>)| {
        let own = match path.len() {
            0 => &[function(scope, program)],
            length => &path[shared.min(length - 1)..],
        };
        let joined = Vec::from_iter(own.iter().map(|name| without_index(name))).join("/");
        ((scope, program), ScopePath { exact: own.join("/"), joined })
    };
    ops.iter().zip(&paths).map(path).collect()
}

/// In a backward pass, JAX writes the scopes around a `jax.checkpoint` twice: `a/b/a/b/c`.
fn without_repeats<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut path = Vec::new();
    for name in names {
        path.push(name);
        let is_repeated =
            |&length: &usize| path[..path.len() - length].ends_with(&path[path.len() - length..]);
        let repeated = (1..=LONGEST_REPEAT.min(path.len() / 2)).find(is_repeated);
        path.truncate(path.len() - repeated.unwrap_or(0));
    }
    path
}

/// An op in no named scope belongs to the function that its program calls, or else to the program.
fn function<'a>(scope: &'a str, program: &'a str) -> &'a str {
    let functions = parts(around_op(scope));
    let program = program.strip_prefix("jit_").unwrap_or(program);
    functions.get(1).or(functions.first()).map_or(program, |part| part.name)
}

/// Returns `layers_*` for `layers_12` and `h.*.mlp` for `h.3.mlp`. `fc1` stays as it is.
fn without_index(name: &str) -> String {
    let is_separator = |c: char| !c.is_alphanumeric();
    let word = |written: &str| {
        let word = written.trim_end_matches(is_separator);
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_index = stem.len() < word.len()
            && (stem.is_empty() || LAYERS.contains(&stem.to_ascii_lowercase().as_str()));
        if is_index { format!("{stem}*{}", &written[word.len()..]) } else { written.to_owned() }
    };
    name.split_inclusive(is_separator).map(word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_left_out_and_types_are_not() {
        for (name, expected) in [
            ("quantized_matmul_kernel_512_6400_1024", "quantized_matmul_kernel_*"),
            ("RPA-bq_32-bkvp_8-p_128-", "RPA-bq_*-bkvp_*-p_*-"),
            ("gemm_bf16_128x64x8_tn", "gemm_bf16_*_tn"),
            ("flash_bq128_bk64", "flash_bq*_bk*"),
            ("matmul_512", "matmul_*"),
            ("stage_2", "stage_2"),
            ("sha256", "sha256"),
            ("conv2d_f32", "conv2d_f32"),
            ("pool_3d", "pool_3d"),
            ("attention_v2", "attention_v2"),
        ] {
            assert_eq!(without_sizes(name), expected);
        }
    }

    #[test]
    fn pytorchs_wrappers_and_its_backward_pass_make_no_scopes_of_their_own() {
        let forward = "DistributedDataParallel/DistributedDataParallel.forward/Net/Linear/aten::mm";
        let backward = format!("backward/{forward}");
        let ops = [forward, &backward, "Net/ReLU/aten::relu"].map(|scope| (scope, ""));
        let paths = scope_paths(ops.into());
        assert_eq!(ops.map(|op| paths[&op].exact.as_str()), ["Linear", "Linear", "ReLU"]);
    }

    #[test]
    fn only_the_numbers_of_layers_are_left_out_of_a_scope() {
        let joined = ["layers_12", "h.3.mlp", "layer7", "fc1", "Conv2d", "é_1"].map(without_index);
        assert_eq!(joined, ["layers_*", "h.*.mlp", "layer*", "fc1", "Conv2d", "é_*"]);
    }
}
