//! Compares a trace's Pallas calls with the predictions of the same kernels.

use cyclelens_model::{
    Agreement, Assumption, Clue, Distance, Fact, KernelReport, Origin, Place, WithoutCompiler,
};
use cyclelens_source::{Dependencies, LineMap};

use crate::Profile;
use crate::matching::{Estimate, MeasuredCall, Refusal};

/// A predicted kernel that is launched where a measured one is.
struct Candidate<'a> {
    kernel: &'a KernelReport,
    estimate: Estimate<'a>,
    distance: u8,
    /// Why it is not known to be the kernel that ran.
    refusal: Option<Refusal>,
}

impl Profile {
    /// Compares this trace's Pallas call of that `number` with its prediction in `predicted`.
    pub fn against_predictions(&self, number: usize, predicted: &Profile) -> Option<Agreement> {
        let call = self.measured_calls.get(number)?;
        let candidates = candidates(call, self, predicted);
        let closest = candidates.iter().max_by_key(|it| (it.refusal.is_none(), &it.refusal))?;
        Some(closest.agreement(call, false))
    }

    /// Compares `kernel`, if it is a prediction of this profile's, with each of its calls in `trace`.
    pub fn against_trace(&self, kernel: &KernelReport, trace: &Profile) -> Vec<Agreement> {
        let pair = |call| {
            let own = candidates(call, trace, self)
                .into_iter()
                .find(|it| std::ptr::eq(it.kernel, kernel));
            Some((call, own?))
        };
        let mut pairs = Vec::from_iter(trace.measured_calls.iter().filter_map(pair));
        pairs.sort_by_key(|(_, own)| {
            (own.refusal.is_some(), std::cmp::Reverse(own.refusal.clone()))
        });
        let has_several = pairs.iter().filter(|(_, own)| own.refusal.is_none()).count() > 1;
        pairs.iter().take(MOST_OPS).map(|(call, own)| own.agreement(call, has_several)).collect()
    }
}

/// A prediction is compared with at most this many of a trace's ops.
const MOST_OPS: usize = 3;

fn candidates<'a>(
    call: &MeasuredCall,
    trace: &Profile,
    predicted: &'a Profile,
) -> Vec<Candidate<'a>> {
    let candidate = |kernel: &'a KernelReport| {
        let capture = predicted.capture.as_ref().filter(|_| kernel.origin.is_predicted())?;
        let record = capture.manifest.kernels.iter().find(|it| Some(it.number) == kernel.record)?;
        let estimate = Estimate { capture, record, placement: 0 };
        let launch = kernel
            .launch
            .first()
            .filter(|it| call.launch.as_ref().is_some_and(|own| own.file == it.file))?;
        let distance = estimate.distance(&as_traced(launch, predicted, trace), call)?;
        let refusal = (call.target.is_none().then_some(Refusal::UnknownTarget))
            .or_else(|| estimate.check(call).err())
            .or_else(|| has_other_source(kernel, predicted, trace).then_some(Refusal::OtherSource));
        Some(Candidate { kernel, estimate, distance, refusal })
    };
    let mut all = Vec::from_iter(predicted.report.kernels.iter().filter_map(candidate));
    let nearest = all.iter().filter(|it| it.refusal.is_none()).min_by_key(|it| it.distance);
    if let Some(&Candidate { estimate: first, distance, .. }) = nearest {
        all.retain(|it| it.refusal.is_some() || it.distance == distance);
        let fitting = Vec::from_iter(all.iter_mut().filter(|it| it.refusal.is_none()));
        if !fitting.iter().all(|it| {
            it.estimate.record.number == first.record.number || it.estimate.repeats(&first)
        }) {
            fitting.into_iter().for_each(|it| it.refusal = Some(Refusal::Ambiguous));
        }
    }
    all
}

/// Finds a line of the prediction's text in the trace's text, which may have other comments.
fn as_traced(place: &Place, predicted: &Profile, trace: &Profile) -> Place {
    let texts = predicted.texts.get(&place.file).zip(trace.texts.get(&place.file));
    let differing = texts.filter(|(ours, theirs)| ours.as_str() != theirs.as_str());
    let moved =
        differing.and_then(|(ours, theirs)| LineMap::new(ours, theirs).fate(place.line).line());
    Place { file: place.file.clone(), line: moved.unwrap_or(place.line) }
}

/// Whether one of the kernel's files differs between the two, in a way that can matter.
fn has_other_source(kernel: &KernelReport, predicted: &Profile, trace: &Profile) -> bool {
    let lines = || kernel.places().map(|place| (place.file.as_str(), place.line));
    predicted.texts.iter().filter(|(path, _)| lines().any(|(file, _)| file == *path)).any(
        |(path, ours)| {
            let theirs = trace.texts.get(path).filter(|theirs| theirs.as_str() != ours.as_str());
            trace.changed_files.contains(path)
                || theirs.is_some_and(|it| {
                    Dependencies::of(&predicted.texts, lines(), None).changed_in(path, it)
                })
        },
    )
}

impl Candidate<'_> {
    fn agreement(&self, call: &MeasuredCall, names_op: bool) -> Agreement {
        match self.refusal.clone().map_or_else(|| self.distance_from(call, names_op), Err) {
            Ok(distance) => Agreement::Compared(distance),
            Err(refusal) => Agreement::NotCompared(refusal.to_string()),
        }
    }

    fn distance_from(&self, call: &MeasuredCall, names_op: bool) -> Result<Distance, Refusal> {
        let in_vmem = &call.signature.in_vmem;
        let is_as_shown = in_vmem.is_empty() && has_all_in_hbm(&self.kernel.origin);
        let (time, origin) = match is_as_shown {
            true => (self.kernel.time, self.kernel.origin.clone()),
            false => self.estimate.predict(call).map(|kernel| (kernel.time(), kernel.origin))?,
        };
        let operands = in_vmem.iter().filter_map(|&index| self.estimate.record.operands.get(index));
        Ok(Distance {
            measured: call.time.filter(|time| time.0 > 0.0).ok_or(Refusal::Unreadable)?,
            predicted: time.ok_or(Refusal::OtherClock)?,
            certainty: origin.certainty().ok_or(Refusal::Unreadable)?,
            range: origin.range(),
            in_vmem: (!is_as_shown).then(|| operands.map(|operand| operand.name.clone()).collect()),
            has_integers: self.kernel.identity.variant.clues.contains_key(&Clue::Integers),
            op: names_op.then(|| call.name.clone()),
        })
    }
}

/// Whether a prediction's figure and its range are both for the case of no operand in VMEM.
fn has_all_in_hbm(origin: &Origin) -> bool {
    let is_open = |assumption: &Assumption| {
        matches!(
            assumption,
            Assumption::Predicted(WithoutCompiler::OperandsMayBeInVmem { .. })
                | Assumption::Floor(_)
        )
    };
    !origin.assumptions.iter().any(is_open)
        && !origin.facts.iter().any(|fact| matches!(fact, Fact::KeptInVmem(_)))
}
