//! The instructions that the compiler makes of one function of one vreg.
//!
//! Unless a function says otherwise, they were seen in schedules for v4, v6e or tpu7x. A constant
//! operand is part of its instruction, so it is left out here.

use cyclelens_machine::Machine;

use crate::code::{Code, Kind, Known, Node};
use crate::expand::expander::Expander;
use crate::layout::SUBLANES;
use crate::shuffle::Shuffler;

pub(super) struct Alu<'a> {
    pub(super) code: &'a mut Code,
    pub(super) machine: &'a Machine,
}

/// A long routine, of which only the size and the critical path matter.
#[derive(Clone, Copy)]
pub(super) struct Routine {
    pub(super) name: &'static str,
    pub(super) instructions: u64,
    /// The length of its longest chain, where a comparison or a select counts as half, since it takes
    /// half the time. It is more than a third of `instructions`.
    pub(super) depth: u64,
}

impl Routine {
    pub(super) const fn new(name: &'static str, instructions: u64, depth: u64) -> Routine {
        Routine { name, instructions, depth }
    }
}

impl<'a> Alu<'a> {
    pub(super) fn of(ex: &'a mut Expander) -> Alu<'a> {
        Alu { code: &mut ex.code, machine: ex.machine }
    }

    pub(super) fn valu(&mut self, name: &'static str, inputs: &[Node]) -> Node {
        self.code.valu(name, inputs)
    }

    pub(super) fn select(&mut self, mask: Node, inputs: &[Node]) -> Node {
        self.valu("select", &[mask, inputs[0], inputs[inputs.len() - 1]])
    }

    pub(super) fn run(&mut self, routine: Routine, inputs: &[Node]) -> Node {
        let Routine { name, instructions, depth } = routine;
        let mut last = self.code.add(Kind::Valu, name, 0, inputs);
        let (mut before_last, mut made) = (last, 1);
        for step in 2..=depth {
            // What is not on the longest chain is spread evenly beside it.
            let (mut inputs, mut count) = ([last; 3], 1);
            while count < 3 && made + 1 < (instructions * step).div_ceil(depth) {
                inputs[count] = self.code.add(Kind::Valu, name, made, &[before_last]);
                (count, made) = (count + 1, made + 1);
            }
            (before_last, last) = (last, self.code.add(Kind::Valu, name, made, &inputs[..count]));
            made += 1;
        }
        last
    }

    /// No instruction gives the larger or the smaller of two signed integers.
    pub(super) fn compare_and_select(&mut self, comparison: &'static str, pair: &[Node]) -> Node {
        let mask = self.code.mask(comparison, pair);
        self.select(mask, pair)
    }

    pub(super) fn shuffler(&mut self) -> Shuffler<'_> {
        Shuffler { code: self.code, machine: self.machine }
    }

    /// Moves each sublane to the one that is `by` lower.
    pub(super) fn rotate_down(&mut self, x: Node, by: usize) -> Node {
        self.shuffler().rotate_sublanes(x, SUBLANES - by)
    }

    pub(super) fn exp(&mut self, x: Node) -> Node {
        let scaled = self.valu("mul.log2e", &[x]);
        self.code.eup("exp2", scaled)
    }

    /// The sign goes into the constant factor.
    pub(super) fn exp_of_negative(&mut self, x: Node) -> Node {
        let scaled = self.valu("mul.minus_log2e", &[x]);
        self.code.eup("exp2", scaled)
    }

    pub(super) fn log(&mut self, x: Node) -> Node {
        let binary = self.code.eup("log2", x);
        self.valu("mul.ln2", &[binary])
    }

    /// Near zero, a short series takes the logarithm's place.
    pub(super) fn log1p(&mut self, x: Node) -> Node {
        let sum = self.valu("add.one", &[x]);
        let logarithm = self.log(sum);
        let series = self.run(Routine::new("log1p.series", 3, 3), &[x]);
        let size = self.valu("abs", &[x]);
        let is_small = self.code.mask("is_small", &[size]);
        self.select(is_small, &[series, logarithm])
    }

    pub(super) fn logistic(&mut self, x: Node) -> Node {
        let power = self.exp_of_negative(x);
        let sum = self.valu("add.one", &[power]);
        self.reciprocal(sum)
    }

    pub(super) fn reciprocal(&mut self, x: Node) -> Node {
        if self.machine.arithmetic.refines_reciprocals.value {
            self.refined_reciprocal(x)
        } else {
            self.code.eup("reciprocal", x)
        }
    }

    pub(super) fn refined_reciprocal(&mut self, x: Node) -> Node {
        let coarse = self.code.eup("reciprocal", x);
        self.run(Routine::new("reciprocal.newton", 6, 5), &[x, coarse])
    }

    pub(super) fn divide(&mut self, x: Node, by: Node) -> Node {
        let reciprocal = self.reciprocal(by);
        self.valu("mul.float", &[x, reciprocal])
    }

    pub(super) fn remainder(&mut self, x: Node, by: Node) -> Node {
        let [size, divisor] = [x, by].map(|it| self.valu("abs", &[it]));
        let quotient = self.divide(size, divisor);
        self.run(Routine::new("remainder", 8, 7), &[quotient, x, divisor])
    }

    pub(super) fn rsqrt(&mut self, x: Node) -> Node {
        let coarse = self.code.eup("rsqrt", x);
        if !self.machine.arithmetic.refines_reciprocals.value {
            return coarse;
        }
        // Only the step for a reciprocal was seen.
        self.code.known_by(Known::Guess);
        self.run(Routine::new("rsqrt.newton", 7, 6), &[x, coarse])
    }

    /// It is `x * rsqrt(x)`, mended at zero and at infinity.
    pub(super) fn sqrt(&mut self, x: Node) -> Node {
        let inverse = self.rsqrt(x);
        let root = self.valu("mul.float", &[x, inverse]);
        let is_infinite = self.code.mask("is_infinite", &[x]);
        let root = self.select(is_infinite, &[x, root]);
        let (is_zero, sign) = (self.code.mask("is_zero", &[x]), self.valu("sign", &[x]));
        self.select(is_zero, &[sign, root])
    }

    /// Most of it deals with signs, zeros and infinities.
    pub(super) fn pow(&mut self, base: Node, exponent: Node) -> Node {
        let size = self.valu("abs", &[base]);
        let logarithm = self.code.eup("log2", size);
        let product = self.valu("mul.float", &[logarithm, exponent]);
        let power = self.code.eup("exp2", product);
        let cases = self.run(Routine::new("pow.cases", 30, 12), &[base, exponent]);
        self.run(Routine::new("pow.choice", 10, 10), &[power, cases])
    }

    pub(super) fn sin(&mut self, x: Node) -> Node {
        self.by_quadrant(x, Routine::new("sin.quadrant", 5, 3))
    }

    pub(super) fn cos(&mut self, x: Node) -> Node {
        self.by_quadrant(x, Routine::new("cos.quadrant", 4, 2))
    }

    /// The EUP takes only angles of one quadrant. A sine and a cosine of one angle share all but the
    /// tests of that `quadrant`, and the choice between the EUP's two results.
    fn by_quadrant(&mut self, x: Node, quadrant: Routine) -> Node {
        let angle = self.run(Routine::new("angle.reduce", 60, 30), &[x]);
        let [sine, cosine] = ["sin", "cos"].map(|name| {
            let result = self.code.eup(name, angle);
            self.valu("flip_sign", &[result])
        });
        // A table of the digits of pi is made once, and early enough that nothing waits for it.
        let table = self.run(Routine::new("angle.table", 16, 6), &[]);
        let tests = self.run(quadrant, &[angle, table]);
        self.run(Routine::new("angle.choice", 4, 2), &[sine, cosine, tests])
    }

    pub(super) fn high_product(&mut self, pair: &[Node]) -> Node {
        let low = self.valu("mul.wide.low", pair);
        self.valu("mul.wide.high", &[pair[0], pair[1], low])
    }

    /// There is no instruction for it, so it is a long division, of one bit in each of 32 rounds.
    /// For a constant divisor, compilers shift, or multiply by an inverse. That was not seen.
    pub(super) fn divide_integers(&mut self, division: Division, pair: &[Node]) -> Node {
        let Division { is_signed, is_remainder, divisor } = division;
        let magnitudes = [0, 1].map(|side| match (is_signed, side, divisor) {
            (false, ..) | (_, 1, Some(_)) => pair[side],
            _ => self.integer_abs(pair[side]),
        });
        let result = match divisor {
            None => {
                let rounds = self.run(Routine::new("divide.rounds", 282, 128), &magnitudes);
                self.code.add(Kind::Valu, "divide.last", u64::from(is_remainder), &[rounds])
            }
            Some(divisor) if divisor.is_power_of_two() => {
                self.valu(if is_remainder { "and" } else { "shift.right" }, &magnitudes)
            }
            Some(_) => {
                let high = self.high_product(&magnitudes);
                let quotient = self.valu("shift.right", &[high]);
                let rest = Routine::new("divide.rest", 2, 2);
                if is_remainder { self.run(rest, &[quotient, magnitudes[0]]) } else { quotient }
            }
        };
        if divisor.is_some() {
            self.code.known_by(Known::Guess);
        }
        if !is_signed {
            return result;
        }
        let is_negative = match (is_remainder, divisor) {
            (false, None) => self.run(Routine::new("divide.sign", 4, 3), pair),
            _ => self.code.mask("is_negative", &pair[..1]),
        };
        let negative = self.valu("negate.integer", &[result]);
        self.select(is_negative, &[negative, result])
    }

    pub(super) fn integer_abs(&mut self, x: Node) -> Node {
        let negative = self.valu("negate.integer", &[x]);
        self.valu("min.unsigned", &[x, negative])
    }

    /// Packs one element of each of `parts`, which is not empty, into every word.
    pub(super) fn pack(&mut self, parts: &[Node]) -> Node {
        let all = Vec::from_iter(parts.iter().copied().map(Some));
        self.shuffler().pack(&all, "interleaved").unwrap_or(parts[0])
    }
}

#[derive(Clone, Copy)]
pub(super) struct Division {
    pub(super) is_signed: bool,
    pub(super) is_remainder: bool,
    /// Its size, if it is a constant.
    pub(super) divisor: Option<u64>,
}
