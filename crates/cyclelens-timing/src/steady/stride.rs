//! How a scalar changes from one period of a loop to the next, and for how long that holds.

use crate::arithmetic::{Arithmetic, widen};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    /// It grows by this much in each period, and wraps around as integers do.
    By(i32),
    /// It follows no such rule, but each period works it out anew from values that do.
    Irregular,
    /// It comes from an irregular value of the period before.
    Inherited,
}

/// A scalar in the period that is being followed.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub bits: u32,
    pub stride: Stride,
}

/// The number of periods, counting the one that is being followed, for which all strides hold.
#[derive(Clone, Copy, Debug)]
pub struct Horizon(pub u64);

/// A quotient that keeps its stride for fewer periods than this is better called irregular. It may
/// well be only part of an address, which does not matter.
const FEW_PERIODS: u64 = 8;

impl Stride {
    pub const STILL: Stride = Stride::By(0);

    /// Returns the stride of a result about which nothing else is known.
    pub fn mixed(self, other: Stride) -> Stride {
        match (self, other) {
            (Stride::STILL, Stride::STILL) => Stride::STILL,
            (Stride::Inherited, _) | (_, Stride::Inherited) => Stride::Inherited,
            _ => Stride::Irregular,
        }
    }

    pub fn plus(self, other: Stride) -> Stride {
        match (self, other) {
            (Stride::By(a), Stride::By(b)) => Stride::By(a.wrapping_add(b)),
            _ => self.mixed(other),
        }
    }

    pub fn times(self, factor: u32) -> Stride {
        if let Stride::By(a) = self {
            Stride::By(a.wrapping_mul(factor.cast_signed()))
        } else {
            self
        }
    }
}

impl Horizon {
    pub fn apply(&mut self, arithmetic: Arithmetic, a: Term, b: Term) -> Stride {
        let otherwise = a.stride.mixed(b.stride);
        if otherwise != Stride::Irregular {
            return otherwise;
        }
        let commutes =
            matches!(arithmetic, Arithmetic::Multiply | Arithmetic::MultiplyHigh | Arithmetic::And);
        let (a, b) = if commutes && a.stride == Stride::STILL { (b, a) } else { (a, b) };
        match arithmetic {
            Arithmetic::Add => a.stride.plus(b.stride),
            Arithmetic::Subtract => a.stride.plus(b.stride.times(u32::MAX)),
            Arithmetic::Minimum { is_signed } | Arithmetic::Maximum { is_signed } => {
                let chosen = if arithmetic.apply(a.bits, b.bits) == a.bits { a } else { b };
                let order = self.keep_order(a, b, is_signed);
                if order == Stride::STILL { chosen.stride } else { order }
            }
            _ if b.stride != Stride::STILL => otherwise,
            Arithmetic::Multiply => a.stride.times(b.bits),
            Arithmetic::ShiftLeft => a.stride.times(arithmetic.apply(1, b.bits)),
            Arithmetic::MultiplyHigh => self.divide(a, false, b.bits, 1 << 32)[0],
            Arithmetic::ShiftRight { is_signed } => {
                self.divide(a, is_signed, 1, 1 << b.bits.min(32))[0]
            }
            Arithmetic::And => self.mask(a, b.bits),
            Arithmetic::Or | Arithmetic::Xor | Arithmetic::LeadingZeros => otherwise,
        }
    }

    /// Ends the horizon before the two change their order. Returns the stride of their comparison.
    pub fn keep_order(&mut self, a: Term, b: Term, is_signed: bool) -> Stride {
        let (Stride::By(of_a), Stride::By(of_b)) = (a.stride, b.stride) else {
            return a.stride.mixed(b.stride);
        };
        if (of_a, of_b) == (0, 0) {
            return Stride::STILL;
        }
        let gap = i128::from(widen(a.bits, is_signed) - widen(b.bits, is_signed));
        let (low, high) = match gap.signum() {
            -1 => (i64::MIN.into(), -1),
            0 => (0, 0),
            _ => (1, i64::MAX.into()),
        };
        self.0 = (self.0.min(periods_within(gap, i128::from(of_a) - i128::from(of_b), low, high)))
            .min(periods_without_wrap(a.bits, of_a, is_signed))
            .min(periods_without_wrap(b.bits, of_b, is_signed));
        Stride::STILL
    }

    /// Returns the strides of the quotient and the remainder of `a` times `factor`, over `divisor`.
    pub fn divide(&mut self, a: Term, is_signed: bool, factor: u32, divisor: u64) -> [Stride; 2] {
        let (Stride::By(stride), 1..) = (a.stride, divisor) else {
            return [a.stride.mixed(Stride::STILL); 2];
        };
        let (factor, divisor) = (i128::from(factor), i128::from(divisor));
        let growth = i128::from(stride) * factor;
        // The quotient grows by the nearest whole number, and the remainder drifts by what is left.
        let of_quotient = (growth + divisor / 2).div_euclid(divisor);
        let drift = growth - of_quotient * divisor;
        let remainder = (i128::from(widen(a.bits, is_signed)) * factor).rem_euclid(divisor);
        let periods = periods_within(remainder, drift, 0, divisor - 1)
            .min(periods_without_wrap(a.bits, stride, is_signed));
        if periods < FEW_PERIODS {
            return [Stride::Irregular; 2];
        }
        self.0 = self.0.min(periods);
        [of_quotient, drift].map(|stride| Stride::By(stride as i32))
    }

    /// A run of bits is the difference of two remainders. Any other mask is irregular.
    fn mask(&mut self, a: Term, mask: u32) -> Stride {
        if mask == 0 {
            return Stride::STILL;
        }
        let (low, high) = (1 << mask.trailing_zeros(), 1_u64 << (32 - mask.leading_zeros()));
        if u64::from(mask) != high - low {
            return Stride::Irregular;
        }
        let [above, below] = [high, low].map(|divisor| self.divide(a, false, 1, divisor)[1]);
        above.plus(below.times(u32::MAX))
    }
}

/// Returns for how many periods a number stays between `low` and `high`, where it is in the first.
fn periods_within(number: i128, stride: i128, low: i128, high: i128) -> u64 {
    let room = if stride > 0 { high - number } else { number - low };
    room.checked_div(stride.abs()).map_or(u64::MAX, |more| (more as u64).saturating_add(1))
}

fn periods_without_wrap(bits: u32, stride: i32, is_signed: bool) -> u64 {
    let low = if is_signed { i32::MIN.into() } else { 0 };
    periods_within(widen(bits, is_signed).into(), stride.into(), low, low + i128::from(u32::MAX))
}
