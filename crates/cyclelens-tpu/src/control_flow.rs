//! The loops and the conditions of a Mosaic kernel, as far as its constants tell them.
//!
//! One version of JAX writes a loop's bound as `16`, and another as `4 * 2 * 2`, so constants are
//! folded. The branches around no arithmetic are left out, since those are a pipeline's bookkeeping.

/// The predicates of `arith.cmpi`, in the order of their numbers.
pub(crate) const PREDICATES: [&str; 10] =
    ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];

/// What is known of an `i32` or an `i1`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Scalar {
    Constant(i32),
    /// A comparison by this predicate, with those of its sides that are constant.
    Comparison(&'static str, [Option<i32>; 2]),
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ControlFlow {
    /// The iterations of each loop, where its bounds are constant.
    pub(crate) loops: Vec<Option<i64>>,
    /// The condition of each branch around arithmetic.
    pub(crate) conditions: Vec<Scalar>,
}

/// Takes a kernel's ops in the order of its text.
#[derive(Default)]
pub(crate) struct Follower {
    pub(crate) flow: ControlFlow,
    /// The depth and the condition of each branch that is open, and has had no arithmetic yet.
    open: Vec<(usize, Scalar)>,
}

impl Follower {
    pub(crate) fn follow(&mut self, op: &str, depth: usize, operands: &[Scalar], computes: bool) {
        self.open.retain(|&(own, _)| own < depth);
        match (op, operands) {
            ("scf.for", _) => self.flow.loops.push(iterations(operands)),
            ("scf.while", _) => self.flow.loops.push(None),
            ("scf.if", [Scalar::Constant(1)]) => {}
            ("scf.if", &[condition]) => self.open.push((depth, condition)),
            _ if computes => self.flow.conditions.extend(self.open.drain(..).map(|it| it.1)),
            _ => {}
        }
    }
}

fn iterations(operands: &[Scalar]) -> Option<i64> {
    let [start, end, step] = operands.first_chunk()?.map(|it| it.constant().map(i64::from));
    let step = step.filter(|&step| step > 0)?;
    Some((end? - start? + step - 1).max(0) / step)
}

impl Scalar {
    /// Returns the result of an op that has no attributes.
    pub(crate) fn of(op: &str, operands: &[Scalar]) -> Scalar {
        let folded = match (op, operands) {
            ("arith.extui", &[only]) => return only,
            (_, &[Scalar::Constant(a), Scalar::Constant(b)]) => match op {
                "arith.addi" => a.checked_add(b),
                "arith.subi" => a.checked_sub(b),
                "arith.muli" => a.checked_mul(b),
                "arith.divsi" => a.checked_div(b),
                "arith.remsi" => a.checked_rem(b),
                "arith.minsi" => Some(a.min(b)),
                "arith.maxsi" => Some(a.max(b)),
                _ => None,
            },
            _ => None,
        };
        folded.map_or(Scalar::Unknown, Scalar::Constant)
    }

    pub(crate) fn compared(predicate: &'static str, operands: &[Scalar]) -> Scalar {
        match (predicate, operands) {
            // JAX widens a condition, and compares it with zero.
            ("ne", &[condition @ Scalar::Comparison(..), Scalar::Constant(0)]) => condition,
            (_, &[Scalar::Constant(a), Scalar::Constant(b)]) => {
                let order = match predicate.starts_with('u') {
                    true => a.cast_unsigned().cmp(&b.cast_unsigned()),
                    false => a.cmp(&b),
                };
                Scalar::Constant(i32::from(match predicate.trim_start_matches(['s', 'u']) {
                    "eq" => order.is_eq(),
                    "ne" => order.is_ne(),
                    "lt" => order.is_lt(),
                    "le" => order.is_le(),
                    "gt" => order.is_gt(),
                    _ => order.is_ge(),
                }))
            }
            (_, &[a, b]) => Scalar::Comparison(predicate, [a.constant(), b.constant()]),
            _ => Scalar::Unknown,
        }
    }

    fn constant(self) -> Option<i32> {
        if let Scalar::Constant(value) = self { Some(value) } else { None }
    }
}
