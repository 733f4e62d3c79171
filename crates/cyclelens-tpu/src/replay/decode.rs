//! Decodes the instructions that the replay executes: the scalar unit's, and DMAs.

use cyclelens_timing::arithmetic::{Arithmetic, Relation};

use super::route::Route;
use super::value::{Base, Value};
use crate::bundles::{Instruction, leading_number};
use crate::opcode::Class;

/// Scalar registers, then predicate registers.
pub(super) const REGISTERS: usize = 256;
pub(super) const FIRST_PREDICATE: u32 = 128;
/// No chip has this many predicates, so the last stands for the constant in a guard such as `(!1)`.
pub(super) const ALWAYS_TRUE: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Register(u8),
    Constant(Value),
}

/// A base and an offset.
pub(super) type Argument = [Source; 2];

/// The instruction runs only if the predicate register holds `expected`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Guard {
    pub(super) register: u8,
    pub(super) expected: bool,
}

#[derive(Debug)]
pub(super) struct Operation {
    /// Its index in the program.
    pub(super) instruction: usize,
    pub(super) guard: Option<Guard>,
    pub(super) result: Option<u8>,
    pub(super) kind: Kind,
    pub(super) arguments: Vec<Argument>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// The kernel's operand with this index, by address or by value.
    Operand {
        index: u32,
        by_value: bool,
    },
    Move,
    Binary(Arithmetic),
    /// A bitwise or.
    SetBits,
    Compare(Relation),
    Not,
    /// Or, with either its inputs or its output negated: every form of predicate logic.
    Or {
        negate_inputs: bool,
        negate_result: bool,
    },
    Select,
    Load,
    Store,
    Divide,
    /// The pops after a division give its quotient, if it has one, and then its remainder.
    PopDivision(u32),
    Branch,
    DmaStart(Route),
    DmaWait,
    /// Adds to a semaphore. The compiler makes up for a partial block with one.
    Signal,
    /// A wait for a semaphore that this core, another core or another device signals.
    SemaphoreWait,
    /// Holds the vector side for a number of cycles.
    Delay,
    /// Its result comes from the vector side, or from floating point.
    Data,
    /// cyclelens does not know this mnemonic.
    Unsupported,
    /// cyclelens does not know this mnemonic, and it has no result. It may wait or move data.
    UnknownEffect,
}

/// The instructions without a result that take only their bundle. A `shalt` ends a faulty kernel.
const HARMLESS: [&str; 13] = [
    "sfence", "vstfence", "shalt", "snop", "vnop", "vint", "vtrace", "vsettm", "vsetiar",
    "vsyncadd", "vsyncmov", "vsyncpa", "vsyncset",
];

/// An instruction that writes a register, or feeds a unit, is timed by the schedule. Any other
/// could do anything, unless we know it.
pub(super) fn has_unknown_effect(instruction: &Instruction) -> bool {
    let stem = instruction.mnemonic().split('.').next().unwrap_or_default();
    matches!(instruction.class, Class::Scalar | Class::Control | Class::Valu)
        && !instruction.name().starts_with("%v")
        && !HARMLESS.contains(&stem)
        // These write the random generator's seed, or one of tpu7x's vector accumulators.
        && !["rngseed", ".vacc"].iter().any(|part| instruction.mnemonic().contains(part))
}

/// Returns nothing for an instruction that cannot affect control flow or transfers.
pub(super) fn operation(index: usize, instruction: &Instruction) -> Option<Operation> {
    let result = register(instruction.name());
    let kind = kind(instruction, result.is_some())?;
    if let Some(arguments) = conditional_move(instruction) {
        return Some(Operation {
            instruction: index,
            guard: None,
            result,
            kind: Kind::Select,
            arguments,
        });
    }
    let (guard, rest) = split_guard(instruction.operands());
    let arguments = match kind {
        Kind::Operand { .. } | Kind::Branch => Vec::new(),
        Kind::Data | Kind::Unsupported | Kind::UnknownEffect => Vec::new(),
        // An address calculation may end in a note of its allocation, which is no argument.
        _ if instruction.mnemonic().starts_with("scalar_lea") => {
            rest.into_iter().flat_map(arguments).take(2).collect()
        }
        _ => rest.into_iter().flat_map(arguments).collect(),
    };
    // A known mnemonic with unexpected arguments is treated as unsupported, and not half executed.
    let is_understood = match kind {
        _ if rest.iter().any(|text| text.contains('(')) => false,
        Kind::Move | Kind::Not | Kind::Load => arguments.len() == 1,
        Kind::Binary(_) => arguments.len() == 2 || instruction.mnemonic().starts_with("sclz"),
        Kind::SetBits | Kind::Compare(_) | Kind::Or { .. } => arguments.len() == 2,
        Kind::Select => arguments.len() == 3,
        _ => true,
    };
    let kind = match (kind, result) {
        _ if is_understood => kind,
        (Kind::Branch, _) => kind,
        (_, Some(_)) => Kind::Unsupported,
        (_, None) => Kind::UnknownEffect,
    };
    let operation = Operation { instruction: index, guard, result, kind, arguments };
    // A cast within one register can share a bundle with the instruction that writes that register.
    // Executing it would put the old value back, so it is left out.
    let stays = matches!(operation.arguments[..], [[Source::Register(r), _]] if Some(r) == result);
    (!(instruction.class == Class::Pseudo && stays)).then_some(operation)
}

/// Returns the names of an instruction's arguments, for one whose arguments have no commas inside.
pub(super) fn argument_names(instruction: &Instruction) -> impl Iterator<Item = &str> {
    let words = split_guard(instruction.operands()).1.into_iter().flat_map(|text| text.split(','));
    words.map(str::trim).filter(|word| !word.is_empty())
}

pub(super) fn guard(instruction: &Instruction) -> Option<Guard> {
    split_guard(instruction.operands()).0
}

/// `smov (%p, old), new` moves only if the predicate holds. Returns the arguments of a select.
fn conditional_move(instruction: &Instruction) -> Option<Vec<Argument>> {
    let operands = instruction
        .operands()
        .strip_prefix(" (")
        .filter(|_| instruction.mnemonic().starts_with("smov"))?;
    let (condition, new) = operands.split_once(')')?;
    let (predicate, old) = condition.split_once(',')?;
    let order = if predicate.starts_with('!') { [old, new] } else { [new, old] };
    Some([predicate.trim_start_matches('!')].into_iter().chain(order).flat_map(arguments).collect())
}

fn kind(instruction: &Instruction, has_result: bool) -> Option<Kind> {
    let mnemonic = instruction.mnemonic();
    let mut parts = mnemonic.split('.');
    let stem = parts.next()?;
    let signed = mnemonic.contains(".s32");
    Some(match (instruction.class, stem) {
        (Class::Branch, _) => Kind::Branch,
        (Class::DmaWait, _) => Kind::DmaWait,
        (Class::DmaStart, _) => Route::named(parts.next().unwrap_or_default())
            .map_or(Kind::UnknownEffect, Kind::DmaStart),
        (_, "vsyncadd") if !mnemonic.contains(".remote") => Kind::Signal,
        (_, "vwait") => Kind::SemaphoreWait,
        (_, "vdelay") => Kind::Delay,
        (_, "sst") => Kind::Store,
        (_, "sdivrem") if !signed => Kind::Divide,
        _ if !has_result && has_unknown_effect(instruction) => Kind::UnknownEffect,
        _ if !has_result => return None,
        (_, "sphi" | "pphi") => return None,
        (_, "inlined_call_operand") => Kind::Operand {
            index: leading_number(instruction.operands().split_once(", index: ")?.1)?,
            by_value: mnemonic.contains("<no"),
        },
        (Class::ScalarPop, _) => Kind::Data,
        _ if mnemonic.contains(".f32") && stem != "smov" => Kind::Data,
        (_, "spop") => Kind::PopDivision(instruction.inputs().last()?),
        (_, "smov" | "pmov" | "int_to_ptr") => Kind::Move,
        (_, "sor") => Kind::SetBits,
        (_, "sld") => Kind::Load,
        (_, "scalar_select") => Kind::Select,
        (_, "pneg") => Kind::Not,
        (_, "por") => Kind::Or { negate_inputs: false, negate_result: false },
        (_, "pnand") => Kind::Or { negate_inputs: true, negate_result: false },
        (_, "pand") => Kind::Or { negate_inputs: true, negate_result: true },
        (_, "scmp") => {
            Relation::named(parts.next()?, signed).map_or(Kind::Unsupported, Kind::Compare)
        }
        _ => arithmetic_named(stem, signed).map_or(Kind::Unsupported, Kind::Binary),
    })
}

/// Takes out `(%p1_p0)` or `(!%p1_p0)`, and returns the text on both sides of it.
fn split_guard(operands: &str) -> (Option<Guard>, [&str; 2]) {
    let found = operands.split_once('(').and_then(|(before, rest)| {
        let (inside, after) = rest.split_once(')')?;
        let expected = !inside.starts_with('!');
        let guard = match inside.trim_start_matches('!') {
            "1" | "true" => Guard { register: ALWAYS_TRUE, expected },
            "0" | "false" => Guard { register: ALWAYS_TRUE, expected: !expected },
            name => Guard { register: register(name)?, expected },
        };
        Some((Some(guard), [before, after]))
    });
    found.unwrap_or((None, [operands, ""]))
}

/// The register in a name such as `%s12_s3` or `%p7_p0`.
fn register(name: &str) -> Option<u8> {
    let (_, register) = name.strip_prefix('%')?.split_once('_')?;
    let (file, number) = register.split_at_checked(1)?;
    let number = number.parse::<u32>().ok().filter(|&number| number < FIRST_PREDICATE)?;
    match file {
        "s" => number.try_into().ok(),
        "p" => (FIRST_PREDICATE + number).try_into().ok().filter(|&index| index != ALWAYS_TRUE),
        _ => None,
    }
}

/// Splits at commas and spaces outside brackets, and leaves out notes such as `[thread:$0]`.
fn arguments(text: &str) -> Vec<Argument> {
    let mut depth = 0_usize;
    let at_top_level = |c: char| {
        depth = (depth + usize::from(c == '[')).saturating_sub(usize::from(c == ']'));
        depth == 0 && matches!(c, ',' | ' ')
    };
    let argument = |token: &str| {
        let inside = token.trim_start_matches("[smem:").trim_matches(['[', ']']);
        let (base, offset) = inside.split_once(" + ").unwrap_or((inside, "0"));
        (!inside.is_empty() && !inside.contains(':')).then(|| [source(base), source(offset)])
    };
    text.split(at_top_level).filter_map(argument).collect()
}

fn source(token: &str) -> Source {
    if let Some(register) = register(token) {
        return Source::Register(register);
    }
    if let Some(number) = token.strip_prefix("#allocation").and_then(leading_number) {
        return Source::Constant(Value::address(Base::Allocation(number)));
    }
    let token = token.trim_start_matches('$');
    let number = match token {
        "true" => Some(1),
        "false" => Some(0),
        _ => match token.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => token.parse().ok(),
        },
    };
    Source::Constant(number.map_or(Value::DATA, |number| Value::known(number as u32)))
}

fn arithmetic_named(stem: &str, is_signed: bool) -> Option<Arithmetic> {
    Some(match stem {
        "sadd" | "scalar_lea" => Arithmetic::Add,
        "ssub" => Arithmetic::Subtract,
        "smul" => Arithmetic::Multiply,
        "smulhi" if !is_signed => Arithmetic::MultiplyHigh,
        "sand" => Arithmetic::And,
        "sxor" => Arithmetic::Xor,
        "sshll" => Arithmetic::ShiftLeft,
        "sshrl" => Arithmetic::ShiftRight { is_signed: false },
        "sshra" => Arithmetic::ShiftRight { is_signed: true },
        "sclz" => Arithmetic::LeadingZeros,
        "smin" => Arithmetic::Minimum { is_signed },
        "smax" => Arithmetic::Maximum { is_signed },
        _ => return None,
    })
}
