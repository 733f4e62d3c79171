//! The scalar unit's operations on two integers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// The upper 32 bits of the product.
    MultiplyHigh,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight {
        is_signed: bool,
    },
    LeadingZeros,
    Minimum {
        is_signed: bool,
    },
    Maximum {
        is_signed: bool,
    },
}

/// It holds when the first integer is less than, equal to or greater than the second, as listed.
#[derive(Clone, Copy, Debug)]
pub struct Relation {
    holds: [bool; 3],
    pub is_signed: bool,
}

impl Arithmetic {
    pub fn apply(self, a: u32, b: u32) -> u32 {
        match self {
            Arithmetic::Add => a.wrapping_add(b),
            Arithmetic::Subtract => a.wrapping_sub(b),
            Arithmetic::Multiply => a.wrapping_mul(b),
            Arithmetic::MultiplyHigh => ((u64::from(a) * u64::from(b)) >> 32) as u32,
            Arithmetic::And => a & b,
            Arithmetic::Or => a | b,
            Arithmetic::Xor => a ^ b,
            Arithmetic::ShiftLeft => a.checked_shl(b).unwrap_or(0),
            Arithmetic::ShiftRight { is_signed } => (widen(a, is_signed) >> b.min(32)) as u32,
            Arithmetic::LeadingZeros => a.leading_zeros(),
            Arithmetic::Minimum { is_signed } => {
                widen(a, is_signed).min(widen(b, is_signed)) as u32
            }
            Arithmetic::Maximum { is_signed } => {
                widen(a, is_signed).max(widen(b, is_signed)) as u32
            }
        }
    }
}

impl Relation {
    pub const EQUAL: Relation = Relation { holds: [false, true, false], is_signed: true };
    pub const LESS: Relation = Relation { holds: [true, false, false], is_signed: true };

    pub fn named(name: &str, is_signed: bool) -> Option<Relation> {
        let holds = match name {
            "eq" => [false, true, false],
            "ne" => [true, false, true],
            "lt" => [true, false, false],
            "le" => [true, true, false],
            "gt" => [false, false, true],
            "ge" => [false, true, true],
            _ => return None,
        };
        Some(Relation { holds, is_signed })
    }

    pub fn holds(self, a: u32, b: u32) -> bool {
        let order = widen(a, self.is_signed).cmp(&widen(b, self.is_signed));
        self.holds[(order as isize + 1) as usize]
    }
}

/// Returns the number that these bits stand for.
pub fn widen(bits: u32, is_signed: bool) -> i64 {
    if is_signed { bits.cast_signed().into() } else { bits.into() }
}
