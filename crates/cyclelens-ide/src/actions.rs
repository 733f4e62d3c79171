//! What can be done on a line. Actions stand on a kernel's `def` and its launch, and on the `def`
//! of a jitted function, so that editors do not put a light bulb on every line.

use cyclelens_model::{FrontEnd, ListingKind, Place};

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

/// With `is_asked`, the user has opened the menu, and a line with figures offers its code too.
pub fn actions(file: &File, line: u32, is_asked: bool) -> Vec<Action> {
    let site = site(file, line);
    let mut actions = Vec::new();
    if let Some(site) = &site {
        // A function that has no figures may well have no kernel either.
        actions.extend((!site.is_program || site.shown.is_some()).then_some(Action::Estimate));
        actions.extend(site.function.clone().map(Action::EstimateOnly));
        actions.extend((!site.is_triton).then_some(Action::EstimatePrograms));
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
