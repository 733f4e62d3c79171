//! What can be done on a line. Actions stand on a kernel's `def` and its launch, and on the `def`
//! of a jitted function, so that editors do not put a light bulb on every line.

use cyclelens_model::{Finding, FrontEnd, ListingKind, Place};

use crate::File;
use crate::shown::is_overview;

/// A kernel's `def` or launch, or a jitted function's `def`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Site {
    /// The kernel function's qualified name, where it can be told.
    pub function: Option<String>,
    /// The index of the kernel among the file's, if it has figures or an error.
    pub shown: Option<usize>,
    pub is_triton: bool,
    /// It is a jitted function, and no kernel.
    pub is_program: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Run the whole program.
    Estimate,
    /// Do that with XLA's ops too, or without them again.
    EstimatePrograms,
    /// Stop the program at this kernel.
    EstimateOnly(String),
    EstimateForOtherTargets,
    /// Search for the best block sizes, buffer counts and unroll factors of a Pallas kernel.
    Tune,
    /// Do that for a kernel whose buffers overflow VMEM.
    Fit,
    /// Show the ranked table of the kernel with this index.
    ShowCandidates(usize),
    /// Profile the program on real hardware.
    Capture,
    /// Choose among the devices of the trace that the kernel with this index is from.
    ChooseDevice(usize),
    /// Choose among the captures and shapes of the kernel with this id.
    Choose(String),
    Clear(String),
    ShowCode(ListingKind),
    /// Show the summary of the trace that has figures in the file.
    ShowSummary,
    SwitchMeasure,
}

pub fn site(file: &File, line: u32) -> Option<Site> {
    let syntax = file.text.syntax();
    let function = syntax.function_at(line);
    let is_jitted = function.is_some_and(|function| function.is_jitted);
    let lines = [Some(line), function.map(|function| function.line)];
    let shown = file.kernels.iter().position(|shown| {
        let is_here = |place: &Place| {
            place.file == file.path
                && shown.moved(place).is_some_and(|now| lines.contains(&Some(now.line)))
        };
        shown.kernel.definition.iter().chain(shown.kernel.launch.first()).any(is_here)
    });
    let launch = syntax.launches.iter().find(|launch| launch.line == line);
    let launched = launch.and_then(|launch| syntax.functions.get(launch.kernel?));
    let written = launched.or(function.filter(|function| function.is_kernel));
    let recorded = shown
        .and_then(|index| file.kernels[index].kernel.identity.id.rsplit_once("::"))
        .map(|(_, name)| name);
    let function =
        written.map(|function| function.qualified_name.as_str()).or(recorded).map(str::to_owned);
    // A launch whose kernel cannot be told is Pallas's, since Triton's are found by their kernels.
    let is_triton = shown.map_or(written.is_some_and(|function| function.is_triton), |index| {
        file.kernels[index].kernel.identity.front_end == FrontEnd::Triton
    });
    let is_kernel = launch.is_some() || written.is_some();
    let is_program =
        shown.map_or(is_jitted && !is_kernel, |index| file.kernels[index].kernel.program.is_some());
    let function = if is_program { None } else { function };
    (shown.is_some() || is_kernel || is_program).then_some(Site {
        function,
        shown,
        is_triton,
        is_program,
    })
}

/// Like [`site`], but any line of a kernel stands for it, as does the line of one of its findings.
pub fn kernel_at(file: &File, line: u32) -> Option<Site> {
    let of_shown = || {
        let with_figures = || file.kernels_on(line).map(|(index, _)| index);
        let mut indices = findings_on(file, line).map(|(index, _)| index).chain(with_figures());
        let index = indices.find(|&index| {
            file.kernels[index].kernel.definition.is_some()
                && file.kernels[index].kernel.program.is_none()
        })?;
        let identity = &file.kernels[index].kernel.identity;
        Some(Site {
            function: Some(identity.id.rsplit_once("::")?.1.to_owned()),
            shown: Some(index),
            is_triton: identity.front_end == FrontEnd::Triton,
            is_program: false,
        })
    };
    let around = || {
        let mut functions = file.text.syntax().functions.iter();
        site(file, functions.find(|it| it.is_kernel && it.lines.contains(&line))?.line)
    };
    site(file, line).filter(|site| site.function.is_some()).or_else(of_shown).or_else(around)
}

/// Lists the findings that stand on `line`, each with the index of its kernel.
fn findings_on<'a>(file: &'a File, line: u32) -> impl Iterator<Item = (usize, &'a Finding)> {
    file.kernels.iter().enumerate().flat_map(move |(index, shown)| {
        let is_here = move |place: &Place| {
            place.file == file.path && shown.moved(place).is_some_and(|now| now.line == line)
        };
        let own = shown.kernel.findings.iter().filter(move |it| it.place.iter().any(is_here));
        own.map(move |finding| (index, finding))
    })
}

/// A search is offered where a Pallas kernel has its other actions, and on a VMEM overflow. A user
/// who asks also gets it on any other advice that it can try.
fn tuning_actions(file: &File, line: u32, site: Option<&Site>, is_asked: bool) -> Vec<Action> {
    let is_pallas = site.is_some_and(|site| !site.is_triton && !site.is_program);
    let counts = |it: &Finding| it.is_vmem_overflow() || (is_asked && it.suggestion.is_some());
    let advice = Vec::from_iter(findings_on(file, line).filter(|(_, it)| counts(it)));
    let mut actions = Vec::new();
    if advice.iter().any(|(_, finding)| finding.is_vmem_overflow()) {
        actions.push(Action::Fit);
    } else if is_pallas || !advice.is_empty() {
        actions.push(Action::Tune);
    }
    let id = |index: usize| &file.kernels[index].kernel.identity.id;
    let here = site.and_then(|site| site.shown).or(advice.first().map(|(index, _)| *index));
    let is_tuned =
        |&index: &usize| Some(id(index)) == here.map(id) && file.kernels[index].tuning().is_some();
    actions.extend((0..file.kernels.len()).find(is_tuned).map(Action::ShowCandidates));
    actions
}

/// With `is_asked`, the user has opened the menu, and a line with figures offers its code too.
pub fn actions(file: &File, line: u32, is_asked: bool) -> Vec<Action> {
    let site = site(file, line);
    let mut actions = Vec::new();
    if let Some(site) = &site {
        // A function that has no figures may well have no kernel either.
        actions.extend((!site.is_program || site.shown.is_some()).then_some(Action::Estimate));
        actions.extend(site.function.clone().map(Action::EstimateOnly));
        actions.extend((!site.is_triton).then_some(Action::EstimatePrograms));
    }
    actions.extend(tuning_actions(file, line, site.as_ref(), is_asked));
    if let Some(site) = &site {
        actions.extend([Action::EstimateForOtherTargets, Action::Capture]);
        if let Some(id) = site.shown.map(|index| &file.kernels[index].kernel.identity.id) {
            actions.extend([Action::Choose(id.clone()), Action::Clear(id.clone())]);
        }
    }
    // A program needs no kernel of its own to be profiled.
    if site.is_none()
        && is_asked
        && ["jax", "triton", "torch"].iter().any(|name| file.text.as_str().contains(name))
    {
        actions.extend(file.text.as_str().contains("jax").then_some(Action::EstimatePrograms));
        actions.push(Action::Capture);
    }
    if (is_asked || site.is_some())
        && let Some((index, _)) = file.kernels_on(line).next()
    {
        actions.extend(
            ListingKind::of(file.kernels[index].kernel).iter().copied().map(Action::ShowCode),
        );
        actions.extend([Action::SwitchMeasure, Action::ChooseDevice(index)]);
    }
    if (is_asked || site.is_some()) && file.kernels.iter().any(|it| is_overview(it.kernel)) {
        actions.push(Action::ShowSummary);
    }
    actions
}
