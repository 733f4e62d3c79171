//! What the ops on two integer scalars of 32 bits compute.

use cyclelens_timing::arithmetic::{Arithmetic, Relation, widen};

use super::Op;

#[derive(Clone, Copy, Debug)]
pub(crate) enum IntegerOp {
    Binary(Arithmetic),
    /// It rounds towards zero.
    Divide {
        is_signed: bool,
        gives_remainder: bool,
    },
    Compare(Relation),
}

/// The predicates of `arith.cmpi`, in the order of their numbers. The first six are signed.
const PREDICATES: [&str; 10] = ["eq", "ne", "lt", "le", "gt", "ge", "lt", "le", "gt", "ge"];

impl IntegerOp {
    pub(crate) fn of(op: &Op) -> Option<IntegerOp> {
        let name = op.name.strip_prefix("arith.")?;
        let is_signed = name.ends_with("si");
        Some(IntegerOp::Binary(match name {
            "addi" => Arithmetic::Add,
            "subi" => Arithmetic::Subtract,
            "muli" => Arithmetic::Multiply,
            "andi" => Arithmetic::And,
            "ori" => Arithmetic::Or,
            "xori" => Arithmetic::Xor,
            "shli" => Arithmetic::ShiftLeft,
            "shrsi" | "shrui" => Arithmetic::ShiftRight { is_signed },
            "minsi" | "minui" => Arithmetic::Minimum { is_signed },
            "maxsi" | "maxui" => Arithmetic::Maximum { is_signed },
            "divsi" | "divui" | "remsi" | "remui" => {
                let gives_remainder = name.starts_with("rem");
                return Some(IntegerOp::Divide { is_signed, gives_remainder });
            }
            "cmpi" => {
                let number = usize::try_from(op.integer("predicate")?).ok()?;
                return Relation::named(PREDICATES.get(number)?, number < 6)
                    .map(IntegerOp::Compare);
            }
            _ => return None,
        }))
    }

    /// A division by zero has no result.
    pub(crate) fn apply(self, a: u32, b: u32) -> Option<u32> {
        match self {
            IntegerOp::Binary(arithmetic) => Some(arithmetic.apply(a, b)),
            IntegerOp::Compare(relation) => Some(relation.holds(a, b).into()),
            IntegerOp::Divide { is_signed, gives_remainder } => {
                let (a, b) = (widen(a, is_signed), widen(b, is_signed));
                let result = if gives_remainder { a.checked_rem(b) } else { a.checked_div(b) };
                result.map(|result| result as u32)
            }
        }
    }

    /// Returns which operand the result equals, if the `constants` among them tell that.
    pub(crate) fn passes_on(self, constants: [Option<u32>; 2], is_boolean: bool) -> Option<usize> {
        let ones = if is_boolean { 1 } else { u32::MAX };
        let (neutral, decisive, commutes) = match self {
            IntegerOp::Binary(Arithmetic::Add | Arithmetic::Xor) => (0, None, true),
            IntegerOp::Binary(Arithmetic::Multiply) => (1, Some(0), true),
            IntegerOp::Binary(Arithmetic::And) => (ones, Some(0), true),
            IntegerOp::Binary(Arithmetic::Or) => (0, Some(ones), true),
            IntegerOp::Binary(
                Arithmetic::Subtract | Arithmetic::ShiftLeft | Arithmetic::ShiftRight { .. },
            ) => (0, None, false),
            IntegerOp::Divide { gives_remainder: false, .. } => (1, None, false),
            _ => return None,
        };
        [1, 0].into_iter().take(1 + usize::from(commutes)).find_map(|side| {
            let constant = constants[side]?;
            (constant == neutral)
                .then_some(1 - side)
                .or((Some(constant) == decisive).then_some(side))
        })
    }
}

impl Op {
    /// Returns the bits of an `arith.constant` that is an integer or a boolean.
    pub(crate) fn constant_bits(&self) -> Option<u32> {
        match self.attribute("value")?.split(' ').next()? {
            "true" => Some(1),
            "false" => Some(0),
            number => number.parse::<i64>().ok().map(|number| number as u32),
        }
    }
}
