//! Gives AMDGCN's spills the line of the value that is spilled.
//!
//! The compiler gives them no line, or that of whatever comes next.

use cyclelens_model::StackId;
use rustc_hash::FxHashMap;

use crate::isa::mnemonic;
use crate::op::Op;

/// `v` or `a`, and the number.
type Register = (char, u16);

const WIDEST: usize = 32;

pub(crate) fn locate(ops: &mut [Op]) {
    let mut values: FxHashMap<Register, Option<StackId>> = FxHashMap::default();
    let mut slots: FxHashMap<String, Option<StackId>> = FxHashMap::default();
    for op in ops {
        let code = op.text.split(';').next().unwrap_or_default();
        let name = mnemonic(code);
        let mut operands = code.split([' ', '\t', ',']).filter_map(registers);
        let Some(first) = operands.next() else { continue };
        let value_of = |registers: &[Register]| *values.get(registers.first()?)?;
        let slot = code.split_once("offset:").map_or("", |(_, offset)| offset.trim()).to_owned();
        let origin =
            match (op.class.is_spill(), name.contains("store") || name.contains("ds_write")) {
                (true, true) => {
                    op.stack = value_of(&first).or(op.stack);
                    slots.insert(slot, op.stack);
                    continue;
                }
                (false, true) => continue,
                (true, false) => {
                    op.stack = slots.get(&slot).copied().flatten().or(op.stack);
                    op.stack
                }
                _ if name.contains("_mov_") || name.contains("_accvgpr_") => {
                    operands.next().and_then(|source| value_of(&source)).or(op.stack)
                }
                _ => op.stack,
            };
        values.extend(first.into_iter().map(|register| (register, origin)));
    }
}

/// From `v4` or `a[4:7]`.
fn registers(word: &str) -> Option<Vec<Register>> {
    let file = word.chars().next().filter(|file| matches!(file, 'v' | 'a'))?;
    let numbers = word[1..].trim_matches(['[', ']']);
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    let numbers = first.parse().ok()?..=last.parse().ok()?;
    Some(numbers.take(WIDEST).map(|number| (file, number)).collect())
}
