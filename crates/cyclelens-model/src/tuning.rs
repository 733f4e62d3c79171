//! What a search over a kernel's block sizes, buffer counts and unroll factors has found.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Basis, Certainty};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    /// The kernel's id and its name.
    pub kernel: String,
    pub name: String,
    pub target: String,
    /// The values that were varied.
    pub tunables: Vec<Tunable>,
    /// The fastest first, and then those that are rejected.
    pub candidates: Vec<Candidate>,
    /// This and the next two are indices of `candidates`.
    pub original: usize,
    /// It is the original if nothing is clearly faster, and none if all are rejected.
    pub best: Option<usize>,
    /// If the original overflows VMEM, this is the nearest candidate that fits.
    pub smallest_fit: Option<usize>,
    /// Candidates that are slower than the fastest by at most this share are a tie.
    pub tie: f64,
    /// Whether the best candidate's results equal the original's.
    pub results: Check,
    /// Whether the program's other launches do the same work with the best candidate.
    pub other_launches: Check,
    /// Whether libtpu has compiled the best candidate.
    pub compile: Check,
    pub ending: Ending,
    /// Whole sentences on what else the user should know.
    pub remarks: Vec<String>,
    /// The digest of each of the user's files that the original ran, by its absolute path.
    pub digests: BTreeMap<String, String>,
}

/// A value in the user's source that can be replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tunable {
    /// No other tunable has it, and `--vary` takes it.
    pub name: String,
    /// What changing it was seen to change.
    pub effects: Vec<Effect>,
    /// An absolute path.
    pub file: String,
    /// Where the value is written, as lines from 1 and byte columns from 0.
    pub places: Vec<Range<(u32, u32)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    /// The shape of a block, of a scratch buffer, or of a slice that is loaded or copied.
    Blocks,
    Buffers,
    Unrolling,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// One for each tunable, as Python source.
    pub values: Vec<String>,
    pub figures: Option<Figures>,
    pub rejected: Option<Rejection>,
}

/// What one launch takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub cycles: u64,
    pub time_us: f64,
    /// A prediction's range, as factors of its time.
    pub range: Option<(f64, f64)>,
    pub certainty: Certainty,
    pub basis: Basis,
    /// For a prediction, these are its buffers and what it is expected to spill.
    pub vmem_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub cause: Cause,
    /// A whole sentence. It may quote the user's text.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// The kernel's operands have other shapes or types.
    OtherProblem,
    LessWork,
    /// A block lies outside its array, or it cannot be told what the kernel reads and writes.
    UnknownWork,
    /// The program raises, or JAX or the compiler refuses the kernel.
    Refused,
    /// The figure is a guess or a lower bound.
    Uncertain,
    Vmem,
    OtherResults,
    /// Another launch of the program fails, does less work, or loses more than this one gains.
    OtherLaunch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Check {
    /// No edit is proposed, or there is nothing of the kind to check.
    #[default]
    NotNeeded,
    Passed,
    /// It has the reason, as a clause that can follow "because".
    NotMade(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// No promising candidate was left.
    #[default]
    Exhausted,
    OutOfTime,
    Cancelled,
}

impl Candidate {
    pub fn cause(&self) -> Option<Cause> {
        self.rejected.as_ref().map(|rejection| rejection.cause)
    }
}

impl Tuning {
    /// Returns the best candidate, unless that is the original.
    pub fn proposal(&self) -> Option<&Candidate> {
        self.candidates.get(self.best.filter(|&best| best != self.original)?)
    }

    /// Returns how many times as fast as the original `candidate` is. Only sure figures of one engine
    /// are compared, and only for the same work.
    pub fn speed_up(&self, candidate: &Candidate) -> Option<f64> {
        let original = &self.candidates[self.original];
        let sure = |it: &Candidate| {
            let is_alike = matches!(it.cause(), None | Some(Cause::Vmem));
            it.figures.filter(|figures| is_alike && figures.certainty == Certainty::Modelled)
        };
        let (before, after) = (sure(original)?, sure(candidate)?);
        (before.basis == after.basis).then(|| before.time_us / after.time_us)
    }

    /// Whether the model cannot tell `candidate` from the fastest.
    pub fn is_tied(&self, candidate: &Candidate) -> bool {
        let accepted = |it: &Candidate| it.figures.filter(|_| it.rejected.is_none());
        accepted(&self.candidates[0]).zip(accepted(candidate)).is_some_and(|(fastest, own)| {
            own.basis == fastest.basis && own.time_us <= fastest.time_us * (1.0 + self.tie)
        })
    }

    /// Lists the tunables to which `candidate` gives another value, with the old and the new one.
    pub fn changes<'a>(
        &'a self,
        candidate: &'a Candidate,
    ) -> impl Iterator<Item = (&'a Tunable, &'a str, &'a str)> {
        let values = self.candidates[self.original].values.iter().zip(&candidate.values);
        (self.tunables.iter().zip(values))
            .filter(|(_, (old, new))| old != new)
            .map(|(tunable, (old, new))| (tunable, old.as_str(), new.as_str()))
    }
}
