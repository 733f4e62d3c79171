//! Removes the ops that have no effect and whose results nothing uses.

use super::{Graph, Op, OpId};

/// These have results, and an effect besides.
const WITH_EFFECTS: [&str; 4] =
    ["tpu.prng_random_bits", "tpu.fetch_and_add_sync", "tpu.matmul_pop", "tpu.matmul_pop_fifo"];

/// The ops stay in the graph's table, but no region lists them any more.
pub(super) fn remove_unused_ops(graph: &mut Graph) {
    let mut is_used = vec![false; graph.values.len()];
    for function in graph.functions.clone() {
        keep(graph, function, &mut is_used);
    }
}

/// Marks what an op uses. It goes backwards through each region, so it meets all uses of a value first.
fn keep(graph: &mut Graph, id: OpId, is_used: &mut [bool]) {
    graph.op(id).operands.iter().for_each(|value| is_used[value.0 as usize] = true);
    let mut regions = std::mem::take(&mut graph.ops[id.0 as usize].regions);
    for region in &mut regions {
        region.ops.reverse();
        region.ops.retain(|&inner| {
            let op = graph.op(inner);
            let is_needed = op.ends_region()
                || op.results.iter().any(|value| is_used[value.0 as usize])
                || has_effect(graph, op);
            if is_needed {
                keep(graph, inner, is_used);
            }
            is_needed
        });
        region.ops.reverse();
    }
    graph.ops[id.0 as usize].regions = regions;
}

fn has_effect(graph: &Graph, op: &Op) -> bool {
    match op.name.as_str() {
        "scf.if" | "scf.for" => {
            let mut inner =
                op.regions.iter().flat_map(|region| &region.ops).map(|&id| graph.op(id));
            inner.any(|op| !op.ends_region() && has_effect(graph, op))
        }
        name => op.results.is_empty() || !op.regions.is_empty() || WITH_EFFECTS.contains(&name),
    }
}
