//! Tells whether a compile or a prediction is of the Pallas kernel that a trace has measured.

use std::fs;

use cyclelens_capture::{Capture, KernelRecord};
use cyclelens_machine::{Gigahertz, Machine, Microseconds};
use cyclelens_model::{Kernel, Place, Shape};
use cyclelens_tpu::{Body, Signature};

use crate::data::PallasCall;
use crate::{from_capture, variants};

/// The target of a trace that does not say which TPU it is from, as no `trace.json` does.
const ANY_TPU: &str = "TPU";

/// Why an estimate is not used. The later ones come closer to it, and the closest is told.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is for {estimated}, and the trace is from {traced}")]
    OtherTarget { estimated: String, traced: String },
    #[error("the trace does not say which chip ran it")]
    UnknownTarget,
    #[error("its operands have other shapes or types")]
    OtherTypes,
    #[error("it has another grid")]
    OtherGrid,
    #[error("it has other blocks or buffers")]
    OtherBlocks,
    #[error("it has other loops, or another grid in an `emit_pipeline`")]
    OtherLoops,
    #[error("its code is not the code that ran")]
    OtherCode,
    #[error("XLA kept other operands in VMEM for it")]
    OtherPlacement,
    #[error("its p-state has another clock rate than the one that the trace is read at")]
    OtherClock,
    #[error("the trace does not say which grid and blocks ran")]
    UnknownBlocks,
    #[error("it cannot be read")]
    Unreadable,
    #[error("the source has changed since it was made")]
    OtherSource,
    #[error("it is only a lower bound or a guess")]
    Uncertain,
    #[error("several differing estimates fit, and the trace does not say which of them ran")]
    Ambiguous,
    #[error("its {0} would have to run above the chip's peak to end in the measured time")]
    AbovePeak(&'static str),
    #[error("its time, {0}, is too far from the measured one for its lines to be trusted")]
    TooFar(String),
}

/// What a trace tells of one Pallas call.
#[derive(Clone, Debug)]
pub(crate) struct MeasuredCall {
    /// The name of its op.
    pub(crate) name: String,
    pub(crate) launch: Option<Place>,
    pub(crate) signature: Signature,
    /// It is `None` if the trace does not say.
    pub(crate) target: Option<String>,
    clock: Option<Gigahertz>,
    pub(crate) time: Option<Microseconds>,
    /// An estimate could say more about it.
    pub(crate) lacks_code: bool,
}

/// One kernel of a stored estimate.
#[derive(Clone, Copy)]
pub(crate) struct Estimate<'a> {
    pub(crate) capture: &'a Capture,
    pub(crate) record: &'a KernelRecord,
    /// Which of the record's compiles it is.
    pub(crate) placement: usize,
}

impl MeasuredCall {
    /// The files of `kernels` must have their paths on this machine.
    pub(crate) fn of(call: PallasCall, kernels: &[Kernel]) -> MeasuredCall {
        let kernel = &kernels[call.kernel];
        MeasuredCall {
            name: kernel.identity.name.clone(),
            launch: kernel.call.stack.first().map(|span| Place {
                file: kernel.sources.path(span.file).to_owned(),
                line: span.line,
            }),
            signature: call.signature,
            target: kernel.identity.target.clone().filter(|target| target != ANY_TPU),
            clock: kernel.clock,
            time: kernel.time(),
            lacks_code: call.lacks_code,
        }
    }
}

impl Estimate<'_> {
    /// Says how well its `launch` matches the measured one, from 0 for the best, if it does at all.
    pub(crate) fn distance(&self, launch: &Place, measured: &MeasuredCall) -> Option<u8> {
        let call = measured.launch.as_ref()?;
        // XLA numbers an op's name and replaces its punctuation, and `vmap` and `grad` add to it.
        let letters = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "");
        let op = &measured.name;
        let numbered = op.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
        let (op, name) =
            (letters(numbered.map_or(op, |(stem, _)| stem)), letters(&self.record.name));
        let is_another = variants::launch_name(self.record).is_some() && !op.contains(&name);
        if is_another || call.file != launch.file {
            return None;
        }
        match (call.line == launch.line, op == name) {
            (true, true) => Some(0),
            (true, false) => Some(1),
            (false, true) => Some(2),
            (false, false) => None,
        }
    }

    /// Compares all that the trace says of the kernel with what was compiled or lowered.
    pub(crate) fn check(&self, measured: &MeasuredCall) -> Result<(), Refusal> {
        let require = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
        let (target, traced) = (measured.target.as_deref(), &measured.signature);
        let estimated = &self.capture.manifest.target;
        if let Some(traced) = target.filter(|it| it != estimated) {
            return Err(Refusal::OtherTarget {
                estimated: estimated.clone(),
                traced: traced.into(),
            });
        }

        let launched: Vec<_> = self.record.operands.iter().map(variants::shape).collect();
        let own = self.signature(&launched, traced).ok_or(Refusal::Unreadable)?;
        // Some versions of JAX widen a `bool` before the call, so both forms of the types count.
        require([&own.operands, &launched].contains(&&traced.operands), Refusal::OtherTypes)?;
        match (&own.body, &traced.body) {
            (Some(own), Some(traced)) => {
                require(own.has_grid_of(traced), Refusal::OtherGrid)?;
                require(own.has_blocks_of(traced), Refusal::OtherBlocks)?;
                require(own.has_loops_of(traced), Refusal::OtherLoops)?;
                require(own == traced, Refusal::OtherCode)?;
                require(!own.has_dynamic_grid(), Refusal::UnknownBlocks)?;
            }
            (None, Some(_)) => return Err(Refusal::Unreadable),
            (_, None) => require(self.has_no_blocks(), Refusal::UnknownBlocks)?,
        }
        require(own.in_vmem == traced.in_vmem, Refusal::OtherPlacement)?;
        let clock =
            target.and_then(Machine::named).map(|it| it.clock_in(self.record.p_state.as_deref()));
        require(clock.is_none_or(|clock| clock == measured.clock), Refusal::OtherClock)
    }

    /// Whether the kernel has no grid, no `BlockSpec` and no parameter. Its source and its types
    /// then decide all the rest.
    fn has_no_blocks(&self) -> bool {
        let KernelRecord { grid, pipelined, operands, parameters, scratch, .. } = self.record;
        grid.is_empty()
            && pipelined.is_empty()
            && parameters.is_empty()
            && scratch.is_empty()
            && operands.iter().all(|operand| operand.block_spec.is_none())
    }

    /// A prediction has no HLO. It can be made for any operands in VMEM, so it takes the `traced` ones.
    fn signature(&self, launched: &[Shape], traced: &Signature) -> Option<Signature> {
        let folder =
            from_capture::placement_folder(self.capture, self.record.number, self.placement);
        let read =
            |name| Some(cyclelens_text::decode(&fs::read(folder.join(name)).ok()?).into_owned());
        if !self.record.is_predicted {
            return Signature::of(&read("hlo.txt")?);
        }
        let widened =
            |shape: &Shape| Shape { dtype: shape.dtype.replace("bool", "i32"), ..shape.clone() };
        Some(Signature {
            operands: launched.iter().map(widened).collect(),
            in_vmem: traced.in_vmem.clone(),
            body: Body::of_mlir(&read("mlir.txt")?),
        })
    }

    /// Predicts the kernel with the operands in VMEM that the trace has there.
    pub(crate) fn predict(&self, measured: &MeasuredCall) -> Result<Kernel, Refusal> {
        let placed =
            from_capture::predict_placed(self.capture, self.record, &measured.signature.in_vmem);
        placed.map_err(|_| Refusal::Unreadable)?.ok_or(Refusal::OtherPlacement)
    }

    /// Whether the two are of the same code, chip and integer operands, as when a script is run twice.
    pub(crate) fn repeats(&self, other: &Estimate) -> bool {
        let (ours, theirs) = (self.record, other.record);
        let is_same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
        (is_same(&ours.key, &theirs.key) || is_same(&ours.code, &theirs.code))
            && self.capture.manifest.target == other.capture.manifest.target
            && self.file("scalars.json") == other.file("scalars.json")
    }

    fn file(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.capture.kernel_folder(self.record.number).join(name)).ok()
    }
}
