//! Parses the text of a compiled HLO module.
//!
//! ```text
//! ENTRY %main (x: f32[8]) -> f32[8] {
//!   %x = f32[8]{0:T(128)} parameter(0)
//!   ROOT %fusion = f32[8]{0:T(128)} fusion(%x), kind=kLoop, calls=%fused, metadata={stack_frame_id=3}
//! }
//! ```
//!
//! An op comes after its operands, and a computation before the ops that call it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Damage;
use crate::bundles::leading_number;

/// Real programs nest a few levels deep. The limit keeps recursion over them within the stack.
const DEEPEST: usize = 64;
const CALLS: [&str; 9] = [
    "calls",
    "to_apply",
    "condition",
    "body",
    "branch_computations",
    "true_computation",
    "false_computation",
    "called_computations",
    "select",
];

#[derive(Default)]
pub(super) struct Module<'a> {
    pub(super) ops: Vec<Op<'a>>,
    pub(super) computations: Vec<Computation<'a>>,
    pub(super) entry: usize,
}

pub(super) struct Computation<'a> {
    pub(super) name: &'a str,
    pub(super) ops: Range<usize>,
    pub(super) root: usize,
    depth: usize,
}

pub(super) struct Op<'a> {
    pub(super) name: &'a str,
    /// The type of its result, with the layout.
    pub(super) result: &'a str,
    pub(super) opcode: &'a str,
    /// What stands in its brackets: its operands, a parameter's number or a constant's value.
    pub(super) arguments: &'a str,
    pub(super) attributes: Vec<(&'a str, &'a str)>,
    pub(super) operands: Vec<usize>,
    pub(super) users: Vec<usize>,
    /// The computations that it calls, in the order in which it names them.
    pub(super) called: Vec<usize>,
    pub(super) computation: usize,
}

impl<'a> Module<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Module<'a>, Damage> {
        let (mut module, mut entry) = (Module::default(), None);
        let (mut ops, mut computations) = (FxHashMap::default(), FxHashMap::default());
        let mut open: Option<Computation> = None;
        for (line, statement) in statements(text) {
            let bad = || Damage::BadOp(line);
            let index = module.ops.len();
            if let Some(head) = statement.strip_prefix("ENTRY %").or(statement.strip_prefix('%')) {
                let name = head.split(' ').next().unwrap_or_default();
                open = Some(Computation { name, ops: index..index, root: index, depth: 0 });
                ops.clear();
                entry = if statement.starts_with('E') {
                    Some(module.computations.len())
                } else {
                    entry
                };
            } else if statement.starts_with('}') {
                let closed = open.take().filter(|it| !it.ops.is_empty()).ok_or_else(bad)?;
                computations.insert(closed.name, module.computations.len());
                module.computations.push(closed);
            } else {
                let computation = open.as_mut().ok_or_else(bad)?;
                let rooted = statement.strip_prefix("  ROOT %");
                let written = rooted.or(statement.strip_prefix("  %")).ok_or_else(bad)?;
                let op = Op::parse(written, module.computations.len(), &ops, &computations)
                    .ok_or_else(bad)?;
                for &called in &op.called {
                    computation.depth =
                        computation.depth.max(module.computations[called].depth + 1);
                }
                if computation.depth > DEEPEST {
                    return Err(Damage::TooDeep);
                }
                op.operands.iter().for_each(|&operand| module.ops[operand].users.push(index));
                computation.root = if rooted.is_some() { index } else { computation.root };
                computation.ops.end = index + 1;
                ops.insert(op.name, index);
                module.ops.push(op);
            }
        }
        module.entry =
            entry.filter(|&entry| entry < module.computations.len()).ok_or(Damage::NoEntry)?;
        Ok(module)
    }

    /// Lists the ops inside `op`, at any depth, without those of a reduction's or a sort's function.
    pub(super) fn inside(&self, op: &Op) -> Vec<&Op<'a>> {
        let (mut found, mut seen) = (Vec::new(), Vec::new());
        let mut callers = vec![op];
        while let Some(caller) = callers.pop() {
            for &called in caller.called.iter().filter(|_| caller.wraps_others()) {
                if !seen.contains(&called) {
                    seen.push(called);
                    let ops = &self.ops[self.computations[called].ops.clone()];
                    found.extend(ops);
                    callers.extend(ops);
                }
            }
        }
        found
    }

    pub(super) fn operands<'m>(&'m self, op: &'m Op) -> impl Iterator<Item = &'m Op<'a>> {
        op.operands.iter().map(|&operand| &self.ops[operand])
    }
}

impl<'a> Op<'a> {
    pub(super) fn attribute(&self, name: &str) -> Option<&'a str> {
        self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, value)| value)
    }

    pub(super) fn target(&self) -> Option<&'a str> {
        Some(self.attribute("custom_call_target")?.trim_matches('"'))
    }

    /// XLA has Mosaic kernels of its own too, which come from no `pallas_call`.
    pub(super) fn is_kernel(&self) -> bool {
        let is_pallas = |text: &str| text.contains("pallas");
        self.target() == Some("tpu_custom_call")
            && (is_pallas(self.name) || self.attribute("metadata").is_some_and(is_pallas))
    }

    pub(super) fn stack_id(&self) -> Option<u32> {
        leading_number(self.attribute("metadata")?.rsplit_once("stack_frame_id=")?.1)
    }

    fn wraps_others(&self) -> bool {
        matches!(
            self.opcode,
            "fusion" | "call" | "fusion-start" | "call-start" | "custom-call-start" | "async-start"
        )
    }

    fn parse(
        written: &'a str,
        computation: usize,
        ops: &FxHashMap<&str, usize>,
        computations: &FxHashMap<&str, usize>,
    ) -> Option<Op<'a>> {
        let (name, rest) = written.split_once(" = ")?;
        let (result, rest) = split_outside(rest, b' ')?;
        let (opcode, rest) = rest.split_once('(')?;
        let (arguments, mut rest) = split_outside(rest, b')')?;
        let mut attributes = Vec::new();
        while !rest.is_empty() {
            let (attribute, after) = split_outside(rest, b',').unwrap_or((rest, ""));
            attributes.extend(attribute.trim().split_once('='));
            rest = after;
        }
        let calls = attributes.iter().filter(|(name, _)| CALLS.contains(name));
        let called = calls.flat_map(|(_, value)| names(value));
        Some(Op {
            name,
            result,
            opcode,
            arguments,
            operands: names(arguments).map(|name| ops.get(name).copied()).collect::<Option<_>>()?,
            users: Vec::new(),
            called: called.map(|name| computations.get(name).copied()).collect::<Option<_>>()?,
            attributes,
            computation,
        })
    }
}

/// Splits at the first `separator` that is outside all brackets and quotes.
pub(crate) fn split_outside(text: &str, separator: u8) -> Option<(&str, &str)> {
    let (mut depth, mut is_quoted, mut is_escaped) = (0_usize, false, false);
    let at = text.bytes().position(|byte| {
        let is_outside = depth == 0 && !is_quoted;
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = is_quoted,
            b'"' => is_quoted ^= true,
            b'(' | b'[' | b'{' if !is_quoted => depth += 1,
            b')' | b']' | b'}' if !is_quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_outside && byte == separator
    })?;
    Some((&text[..at], &text[at + 1..]))
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split('%').skip(1).filter_map(|name| name.split([',', ' ', '}']).next())
}

/// Lists each op, and each head and end of a computation, with the number of its first line.
/// A kernel's metadata spreads its op over several lines.
fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let begins = |line: &str| {
        ["  %", "  ROOT %", "%", "ENTRY %", "}, execution_thread"]
            .iter()
            .any(|start| line.starts_with(start))
            || line.trim_end() == "}"
    };
    let (mut starts, mut at) = (Vec::new(), 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        starts.extend(begins(line).then_some((number, at)));
        at += line.len();
    }
    (0..starts.len()).map(move |index| {
        let end = starts.get(index + 1).map_or(text.len(), |next| next.1);
        (starts[index].0, text[starts[index].1..end].trim_end())
    })
}
