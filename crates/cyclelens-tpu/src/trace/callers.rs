//! Ends each op's stack at its jitted function, and leaves only the user's frames in it.
//!
//! JAX records an op's stack when it traces the function, which it does only at the first call. The
//! frames around the function would therefore give that call the time of all the later ones.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_text::frames::{fold, is_library};

use super::frames::Frame;
use super::totals::Totals;

/// Cuts the stacks, and returns the names of the programs that are only ever one of JAX's own
/// functions, called outside any `jit`. Such an op keeps the line that first ran it.
pub(super) fn cut(totals: &mut Totals) -> BTreeSet<String> {
    let has_functions =
        totals.ops.values().flat_map(|op| &op.stack).any(|frame| !frame.function.is_empty());
    let mut programs: BTreeMap<(&str, u64), Vec<&mut Vec<Frame>>> = BTreeMap::new();
    for op in totals.ops.values_mut().filter(|op| !op.module.is_empty()) {
        let stacks = programs.entry((&op.module, op.program)).or_default();
        stacks.extend(Some(&mut op.stack).filter(|stack| !stack.is_empty()));
    }
    let mut is_eager: BTreeMap<&str, bool> = BTreeMap::new();
    for ((module, _), mut stacks) in programs {
        let function = letters(module.split_once('_').map_or(module, |(_jit, name)| name));
        let is_jitted = |frame: &Frame| {
            let own = frame.function.rsplit('.').next().unwrap_or_default();
            !own.is_empty() && letters(own) == function
        };
        let is_outside = |frame: &Frame| !frame.function.is_empty() && !is_jitted(frame);
        *is_eager.entry(module).or_insert(has_functions) &=
            stacks.iter().all(|stack| **stack == *stacks[0] && stack.iter().all(is_outside));
        let shared = shared_callers(&stacks);
        stacks.iter_mut().for_each(|stack| cut_stack(stack, &shared, is_jitted));
    }
    let eager = is_eager.into_iter().filter(|(_, is)| *is).map(|(name, _)| name.to_owned());
    let eager = eager.collect();
    totals.ops.values_mut().for_each(|op| fold(&mut op.stack, |frame| &frame.file));
    eager
}

/// A program's name has underscores where its function's has other marks, as in `<lambda>`.
fn letters(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "")
}

/// Returns the outer frames that all of a program's stacks have. JAX limits the length of a stack,
/// so the longest ones may lack them.
fn shared_callers(stacks: &[&mut Vec<Frame>]) -> Vec<Frame> {
    let shared_below = |length: usize| {
        let shorter = stacks.iter().map(|stack| &stack[..]).filter(|stack| stack.len() < length);
        let shared = shorter.reduce(|shared, stack| {
            let pairs = shared.iter().rev().zip(stack.iter().rev());
            &shared[shared.len() - pairs.take_while(|(a, b)| a == b).count()..]
        });
        shared.filter(|shared| !shared.is_empty()).map(<[Frame]>::to_vec)
    };
    let longest = stacks.iter().map(|stack| stack.len()).max().unwrap_or(0);
    shared_below(usize::MAX).or_else(|| shared_below(longest)).unwrap_or_default()
}

/// Where no frame is known to be the jitted function's, any shared one may be outside it.
fn cut_stack(stack: &mut Vec<Frame>, shared: &[Frame], is_jitted: impl Fn(&Frame) -> bool) {
    let own = (0..stack.len()).take_while(|&at| !shared.starts_with(&stack[at..])).count();
    // A shared frame of that name can also be a method that calls a jitted function of its own name.
    let jitted = (0..own).rev().chain(own..stack.len()).find(|&at| is_jitted(&stack[at]));
    // A library's function works for the line that calls it, even if that function is the jitted one.
    let nearest = stack.iter().position(|frame| !is_library(&frame.file)).unwrap_or(0);
    let Some(jitted) = jitted.filter(|&jitted| jitted >= nearest) else {
        return stack.truncate(if jitted.is_some() { nearest + 1 } else { own.max(nearest + 1) });
    };
    stack.truncate(jitted + 1);
    // JAX also lowers a loop's body only once, and its later uses keep the frames of the first.
    // Different classes have methods such as `__call__`, though, which can call each other.
    let outermost = &stack[jitted];
    let is_first_use = |frame: &&Frame| {
        (&frame.file, &frame.function) == (&outermost.file, &outermost.function)
            && !frame.function.starts_with(['_', '<'])
    };
    let first_uses = stack[..jitted].iter().rev().take_while(is_first_use).count();
    stack.drain(jitted - first_uses..jitted);
}
