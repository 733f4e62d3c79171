//! The launch that is tuned, and the values in its sources.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use cyclelens_capture::{Engine, Error, Observer, Trial, digest};
use cyclelens_model::KernelReport;
use cyclelens_source::{Text, Texts};
use cyclelens_text::is_installed;
use cyclelens_tune::values::{self, Written};
use cyclelens_tune::{Axis, Outcome};

use super::request::Vary;
use super::trials::{Launch, Ran, Trials, refusal};
use crate::{LoadError, TuneError};

/// `--vary` may give this many combinations.
const MOST_COMBINATIONS: usize = 10_000;

pub(super) struct Subject {
    /// The unchanged program's run. Unless the user has named a kernel, it went to its end.
    pub(super) first: Ran,
    /// The launch's place among those of `first`.
    place: usize,
    /// How many launches of the same kernel come before it.
    pub(super) namesakes: usize,
    /// The name at which a trial stops the program. It runs to its end if it launches the kernel in
    /// several ways, which only their order tells apart.
    stop_at: Option<String>,
    pub(super) original: Outcome,
    /// The user's own files, by their names in the capture.
    texts: Texts,
    /// Those of `texts`, by their absolute paths.
    pub(super) digests: BTreeMap<String, String>,
}

impl Subject {
    /// With no kernel named, it takes one that fails, or else the one that takes most time.
    pub(super) fn find(trials: &Trials, observer: &dyn Observer) -> Result<Subject, LoadError> {
        let named = trials.request.kernel.as_deref();
        let first = match trials.run(Trial::default(), named, Engine::Predict, observer) {
            Err(LoadError::Capture(Error::OnlyUnsupported(_))) => Err(TuneError::NoPallasKernel)?,
            first => first?,
        };
        let launches = first.launches();
        let urgency = |it: &Launch| (it.report.failed_to_compile(), it.report.weight());
        let more_urgent = |a: usize, b: usize| {
            if named.is_none() && urgency(&launches[b]) > urgency(&launches[a]) { b } else { a }
        };
        let place = (0..launches.len()).reduce(more_urgent).ok_or(TuneError::NoPallasKernel)?;
        let launch = &launches[place];
        let identity = &launch.report.identity;
        let namesakes =
            launches[..place].iter().filter(|it| it.report.identity.id == identity.id).count();
        let is_alone = first.launches_of(&identity.id).len() == 1;
        let stop_at = named.or(is_alone.then_some(&identity.id)).map(str::to_owned);
        let (original, texts) = (first.outcome(launch), own_texts(&first));
        let digests = (texts.iter())
            .map(|(name, text)| (first.path(name), digest(text.as_str().as_bytes())))
            .collect();
        Ok(Subject { first, place, namesakes, stop_at, original, texts, digests })
    }

    pub(super) fn launch(&self) -> Launch<'_> {
        self.first.launches().swap_remove(self.place)
    }

    pub(super) fn report(&self) -> &KernelReport {
        self.launch().report
    }

    /// Finds the same launch in another run.
    fn launch_in<'a>(&self, ran: &'a Ran) -> Option<Launch<'a>> {
        let id = &self.report().identity.id;
        let all = ran.launches_of(id);
        let has_all = self.stop_at.is_some() || all.len() == self.first.launches_of(id).len();
        all.into_iter().nth(self.namesakes).filter(|_| has_all)
    }

    /// Estimates the launch with the trial's texts.
    pub(super) fn estimate(
        &self,
        trials: &Trials,
        trial: Trial,
        engine: Engine,
        observer: &dyn Observer,
    ) -> Result<Outcome, LoadError> {
        let ran = match trials.run(trial, self.stop_at.as_deref(), engine, observer) {
            Ok(ran) => ran,
            Err(error) => return refusal(error),
        };
        Ok(match self.launch_in(&ran) {
            Some(launch) => ran.outcome(&launch),
            None => {
                Outcome::refused("The program does not launch the kernel in as many ways as before")
            }
        })
    }

    pub(super) fn trial(&self, edits: &[(&Written, &str)]) -> Trial {
        let mut by_file: BTreeMap<&String, Vec<_>> = BTreeMap::new();
        for &(written, new) in edits {
            let places = written.places.iter().map(|place| (place.clone(), new));
            by_file.entry(&written.file).or_default().extend(places);
        }
        let edited = |(file, edits): (&String, Vec<_>)| {
            (file.clone(), values::replace(&self.texts[file], &edits))
        };
        Trial { texts: by_file.into_iter().map(edited).collect(), ..Trial::default() }
    }

    pub(super) fn axes(&self, vary: &[Vary]) -> Result<Vec<Axis>, TuneError> {
        let lines = &self.lines();
        if vary.is_empty() {
            let lengths = self.original.tiling.as_ref().map(|it| it.lengths()).unwrap_or_default();
            let suspects = values::suspects(&self.texts, lines).into_iter();
            return Ok(suspects.filter_map(|written| Axis::suspected(written, &lengths)).collect());
        }
        let combinations =
            vary.iter().fold(1, |all: usize, it| all.saturating_mul(it.values.len()));
        if combinations > MOST_COMBINATIONS {
            return Err(TuneError::TooManyCombinations(MOST_COMBINATIONS));
        }
        let mut axes: Vec<Axis> = Vec::new();
        for Vary { name, values } in vary {
            let written = values::named(&self.texts, lines, name)?;
            if let Some(earlier) = axes.iter().find(|axis| overlap(&axis.written, &written)) {
                return Err(TuneError::VariedTwice(earlier.written.name.clone(), name.clone()));
            }
            axes.push(Axis::given(written, values));
        }
        Ok(axes)
    }

    /// Says which launch is tuned, if the user has not chosen among several.
    pub(super) fn remark(&self) -> Option<String> {
        let (launches, identity) = (self.first.launches(), &self.report().identity);
        let why =
            if self.report().failed_to_compile() { "does not compile" } else { "takes most time" };
        (launches.len() > 1 && self.first.draft.capture.manifest.kernel.is_none()).then(|| {
            format!(
                "Of the program's {} kernels, `{}` {} is tuned, since it {why}. `--kernel` names another.",
                launches.len(),
                identity.name,
                identity.variant.plain()
            )
        })
    }

    pub(super) fn texts(&self) -> &Texts {
        &self.texts
    }

    /// Lists the lines of the kernel, of its launch and of that one's callers.
    fn lines(&self) -> Vec<(String, u32)> {
        let record = self.launch().record;
        let specs = record.operands.iter().filter_map(|operand| operand.block_spec.as_ref());
        let frames = [&record.definition].into_iter().chain(&record.launch).chain(specs);
        frames.map(|frame| (frame.file.clone(), frame.line)).collect()
    }
}

fn overlap(a: &Written, b: &Written) -> bool {
    let meets = |own: &std::ops::Range<_>| {
        b.places.iter().any(|it| own.start < it.end && it.start < own.end)
    };
    a.file == b.file && a.places.iter().any(meets)
}

/// A module that the program generates, or that is installed, is not the user's to edit.
fn own_texts(ran: &Ran) -> Texts {
    let capture = &ran.draft.capture;
    let is_own = |name: &&String| {
        !is_installed(name) && !capture.manifest.followed.generated.contains(*name)
    };
    let text = |name: &String| {
        Some((name.clone(), Arc::new(Text::from_bytes(&fs::read(capture.source(name)?).ok()?))))
    };
    capture.manifest.sources.keys().filter(is_own).filter_map(text).collect()
}
