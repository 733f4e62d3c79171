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
    let mut programs = Programs::default();
    dumps.iter().for_each(|dump| programs.add(dump, settings.dump_target, 1));
    // One process compiles for one chip, and only some of its programs tell which.
    let told: BTreeSet<&String> =
        programs.distinct.iter().filter_map(|it| it.kernel.identity.target.as_ref()).collect();
    if let (1, Some(chip)) = (told.len(), Machine::all().find(|chip| told.contains(&chip.name))) {
        let untold = programs.distinct.extract_if(.., |it| it.kernel.identity.target.is_none());
        for Compiled { dump, compiles, .. } in Vec::from_iter(untold) {
            programs.add(dump, Some(chip), compiles);
        }
    }
    let kernels = programs.distinct.into_iter().map(|it| Ok(it.into_kernel()));
    Data::of_kernels(kernels.chain(programs.errors.into_iter().map(Err)), Path::new("the dump"))
}

/// libtpu dumps a kernel each time that it compiles it. The compiles that came out the same are kept
/// once, so that hundreds of them take no more memory than one.
#[derive(Default)]
struct Programs<'a> {
    distinct: Vec<Compiled<'a>>,
    errors: Vec<LoadError>,
}

struct Compiled<'a> {
    dump: &'a Dump,
    kernel: Kernel,
    compiles: u64,
}

impl<'a> Programs<'a> {
    fn add(&mut self, dump: &'a Dump, chip: Option<&Machine>, compiles: u64) {
        let kernel = match estimate(dump, chip) {
            Ok(kernel) => kernel,
            Err(error) => return self.errors.push(error),
        };
        match self.distinct.iter_mut().find(|known| is_same_code(&known.kernel, &kernel)) {
            Some(known) => known.compiles += compiles,
            None => self.distinct.push(Compiled { dump, kernel, compiles }),
        }
    }
}

impl Compiled<'_> {
    fn into_kernel(self) -> Kernel {
        let Compiled { mut kernel, compiles, .. } = self;
        if compiles > 1 {
            let said = kernel.origin.method.take().map_or(String::new(), |said| said + " ");
            kernel.origin.method = Some(format!(
                "{said}`{}` was compiled {compiles} times, to the same code.",
                kernel.identity.name
            ));
        }
        kernel
    }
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
