//! How a launch divides its work, and how much of each operand it reads and writes.

use cyclelens_model::tuning::{Cause, Effect, Rejection};
use serde::{Deserialize, Serialize};

/// A trial leaves this file in each kernel's folder.
pub const FILE: &str = "tiling.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    operands: Vec<Operand>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Operand {
    name: String,
    dtype: String,
    shape: Vec<u64>,
    block: Option<Vec<u64>>,
    covered: Option<u64>,
}

impl Tiling {
    /// Lists what differs from `other` in how the work is divided.
    pub fn effects(&self, other: &Tiling) -> Vec<Effect> {
        let differ = self.operands.iter().zip(&other.operands).any(|(a, b)| a.block != b.block);
        Vec::from_iter(differ.then_some(Effect::Blocks))
    }

    /// Tells why this launch cannot take the place of `original`, if it cannot.
    pub fn fault(&self, original: &Tiling) -> Option<Rejection> {
        let pairs = || self.operands.iter().zip(&original.operands);
        if self.operands.len() != original.operands.len()
            || pairs().any(|(a, b)| (&a.dtype, &a.shape) != (&b.dtype, &b.shape))
        {
            let message = "Its operands have other shapes or types.".to_owned();
            return Some(Rejection { cause: Cause::OtherProblem, message });
        }
        let (less, _) = pairs().find(|(a, b)| a.covered < b.covered)?;
        let message = format!("Its grid covers less of `{}`.", less.name);
        Some(Rejection { cause: Cause::LessWork, message })
    }

    /// Lists the lengths of the operands' axes, which good block sizes divide.
    pub fn lengths(&self) -> Vec<u64> {
        let mut lengths = Vec::from_iter(self.operands.iter().flat_map(|it| it.shape.clone()));
        lengths.sort_unstable();
        lengths.dedup();
        lengths
    }

    /// Tells what `fault` could not compare, as a clause that can follow "because".
    pub fn unchecked(&self, original: &Tiling) -> Option<String> {
        let (_, unknown) =
            self.operands.iter().zip(&original.operands).find(|(_, it)| it.covered.is_none())?;
        Some(format!("it cannot be told how much of `{}` the kernel covers", unknown.name))
    }
}
