//! Keeps the budgets of a project from being lost where one project lies inside another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cyclelens_capture::repository_of;
use cyclelens_model::{Budget, Report};

use super::layers::ProjectFiles;
use super::{Problem, Settings};

/// Finds a folder above `root`, in the same repository, whose budgets or baseline a check in `root`
/// would leave out. A root that sets its own has replaced them on purpose.
pub fn overlooked_project(root: &Path) -> Option<&Path> {
    let own = ProjectFiles::read(root, &mut Settings::default());
    if own.sets("budgets") {
        return None;
    }
    let top = repository_of(root);
    let mut above =
        root.ancestors().skip(1).take_while(|folder| top.is_none_or(|top| folder.starts_with(top)));
    above.find(|folder| {
        let mut theirs = Settings::default();
        ProjectFiles::read(folder, &mut theirs);
        !theirs.budgets.0.is_empty() || (theirs.baseline.is_some() && !own.sets("baseline"))
    })
}

/// Holds each kernel to the budgets of the subfolders of `root` that it is defined in. `outer` are
/// the root's own, which may accept a doubt for those too.
pub fn apply_inner_budgets(
    report: &mut Report,
    root: &Path,
    outer: &[Budget],
) -> Result<(), (PathBuf, Box<Problem>)> {
    let mut known: BTreeMap<PathBuf, Vec<Budget>> = BTreeMap::new();
    for kernel in report.kernels.iter_mut().filter(|kernel| !kernel.failed_to_compile()) {
        let Some(file) = kernel.definition.as_ref().map(|it| PathBuf::from(&it.file)) else {
            continue;
        };
        let is_inner = |folder: &&Path| folder.starts_with(root) && *folder != root;
        for folder in file.ancestors().skip(1).take_while(is_inner) {
            if !known.contains_key(folder) {
                let mut settings = Settings::default();
                if let Some(problem) = ProjectFiles::read(folder, &mut settings).problems.pop() {
                    return Err((folder.to_owned(), problem.into()));
                }
                known.insert(folder.to_owned(), settings.budgets.0);
            }
            let applies = |budget: &&Budget| budget.applies_to(kernel);
            let all = Vec::from_iter(known[folder].iter().chain(outer).filter(applies));
            let inner = known[folder].iter().filter(applies);
            for finding in Vec::from_iter(inner.flat_map(|budget| budget.broken_by(kernel, &all))) {
                if !kernel.findings.contains(&finding) {
                    kernel.findings.insert(0, finding);
                }
            }
        }
    }
    Ok(())
}
