//! Estimates the programs of a dump that libtpu has written for someone else.

use std::collections::BTreeSet;
use std::path::Path;

use cyclelens_machine::Machine;
use cyclelens_model::{Assumption, Kernel};
use cyclelens_tpu::{Cache, Dump, Launch};

use crate::data::Data;
use crate::{FileProblem, LoadError, Settings};

/// There is no data if `folder` has no file of a dump.
pub(crate) fn of_folder(folder: &Path, settings: &Settings) -> Result<Option<Data>, LoadError> {
    let (dumps, missing) = (Dump::find(folder)?, Vec::from_iter(Dump::missing(folder)?));
    let lack = (!missing.is_empty()).then(|| LoadError::Bad {
        path: folder.to_owned(),
        problem: FileProblem::DumpLacks(missing),
    });
    if dumps.is_empty() {
        return lack.map_or(Ok(None), Err);
    }
    let mut data = read(&dumps, settings)?;
    data.report.warnings.extend(lack.map(|lack| format!("{lack}.")));
    Ok(Some(data))
}

pub(crate) fn read(dumps: &[Dump], settings: &Settings) -> Result<Data, LoadError> {
    let mut read: Vec<_> = dumps.iter().map(|dump| estimate(dump, settings.dump_target)).collect();
    // One process compiles for one chip, and only some of its programs tell which.
    let told: BTreeSet<String> =
        read.iter().flatten().filter_map(|it| it.identity.target.clone()).collect();
    if let (1, Some(chip)) = (told.len(), Machine::all().find(|chip| told.contains(&chip.name))) {
        for (dump, result) in dumps.iter().zip(&mut read) {
            if result.as_ref().is_ok_and(|kernel| kernel.identity.target.is_none()) {
                *result = estimate(dump, Some(chip));
            }
        }
    }
    let mut data = Data::of_kernels(read, Path::new("the dump"))?;
    data.kernels = without_repeats(data.kernels);
    Ok(data)
}

/// libtpu dumps a kernel each time that it compiles it. The compiles that came out the same become
/// one kernel, which says how many they were.
fn without_repeats(kernels: Vec<Kernel>) -> Vec<Kernel> {
    let mut distinct: Vec<(Kernel, u64)> = Vec::new();
    for kernel in kernels {
        match distinct.iter_mut().find(|(known, _)| is_same_code(known, &kernel)) {
            Some((_, compiles)) => *compiles += 1,
            None => distinct.push((kernel, 1)),
        }
    }
    let counted = |(mut kernel, compiles): (Kernel, u64)| {
        if compiles > 1 {
            let said = kernel.origin.method.take().map_or(String::new(), |said| said + " ");
            kernel.origin.method = Some(format!(
                "{said}`{}` was compiled {compiles} times, to the same code.",
                kernel.identity.name
            ));
        }
        kernel
    };
    distinct.into_iter().map(counted).collect()
}

fn is_same_code(a: &Kernel, b: &Kernel) -> bool {
    let (ours, theirs) = (&a.code.instructions, &b.code.instructions);
    a.identity == b.identity
        && a.total == b.total
        && a.sources.files == b.sources.files
        && ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(|(ours, theirs)| {
            (&ours.text, ours.bundle, a.frames(ours))
                == (&theirs.text, theirs.bundle, b.frames(theirs))
        })
}

fn estimate(dump: &Dump, chip: Option<&Machine>) -> Result<Kernel, LoadError> {
    let mut kernel = Kernel::default();
    kernel.identity.id.clone_from(&dump.program);
    kernel.identity.name.clone_from(&dump.program);
    cyclelens_tpu::estimate(
        dump.read()?,
        chip,
        &Launch::default(),
        &Cache::default(),
        &mut kernel,
    )?;
    kernel.origin.assumptions.push(match kernel.sources.files.is_empty() {
        true => Assumption::DumpLacksLocations,
        false => Assumption::DumpIsUnrepaired,
    });
    Ok(kernel)
}
