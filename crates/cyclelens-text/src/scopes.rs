//! Names a line after the scopes of its ops, for traces that record no functions.

/// JAX adds these to a scope for its own control flow and transforms.
const STRUCTURE: [&str; 12] = [
    "body",
    "checkpoint",
    "closed_call",
    "cond",
    "custom_jvp_call",
    "custom_vjp_call",
    "main",
    "pallas_call",
    "rematted_computation",
    "scan",
    "shard_map",
    "while",
];

/// One step of a scope, without the transforms around it: `mlp` in `transpose(jvp(mlp))`.
#[derive(Clone, Copy, PartialEq)]
pub struct Part<'a> {
    pub name: &'a str,
    pub is_function: bool,
}

/// Returns the most telling name that all of `scopes` have, such as `mlp` for
/// `jit(step)/layer_0/mlp/jit(gelu)` and `jit(step)/layer_1/mlp`.
///
/// That is the innermost named scope, or else the innermost jitted function.
pub fn shared_name<'a>(scopes: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let shared = scopes.into_iter().map(parts).reduce(|mut shared, other| {
        shared.retain(|part| other.contains(part));
        shared
    })?;
    shared.iter().rfind(|part| !part.is_function).or(shared.last()).map(|part| part.name)
}

/// Returns the scope that an op is in, given its own, which ends in its primitive. A Pallas call's
/// has the kernel's name before that.
pub fn around_op(scope: &str) -> &str {
    let outer = |scope| str::rsplit_once(scope, '/').map_or("", |(outer, _)| outer);
    let around = outer(scope);
    if scope.ends_with("/pallas_call") && !around.ends_with(')') { outer(around) } else { around }
}

/// Lists the named scopes and the jitted functions in a scope, the outermost first.
pub fn parts(scope: &str) -> Vec<Part<'_>> {
    let parts = scope.split('/').map(|written| Part {
        name: written.rsplit('(').next().unwrap_or(written).trim_end_matches(')'),
        is_function: written.contains("jit("),
    });
    // An einsum's scope is its subscripts.
    let is_name = |name: &str| !name.is_empty() && !name.contains("->");
    let is_structure = |name: &str| STRUCTURE.contains(&name) || name.starts_with("branch_");
    parts.filter(|part| is_name(part.name) && !is_structure(part.name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_named_after_what_all_its_ops_share() {
        let name = |scopes: &[&'static str]| shared_name(scopes.iter().copied().map(around_op));
        let layers = ["jit(f)/l0/mlp/jit(gelu)/tanh", "jit(f)/transpose(jvp(l1))/mlp/mul"];
        assert_eq!(name(&layers), Some("mlp"));
        assert_eq!(name(&["jit(f)/a/add", "jit(f)/b/add"]), Some("f"));
        assert_eq!(name(&["jit(f)/jit(main)/while/body/ij,jk->ik/dot_general"]), Some("f"));
        assert_eq!(name(&["jit(f)/Linear/shard_map/matmul_512/pallas_call"]), Some("Linear"));
        assert_eq!(name(&["jit(f)/add", "jit(g)/add"]), None);
        assert_eq!(name(&[]), None);
    }
}
