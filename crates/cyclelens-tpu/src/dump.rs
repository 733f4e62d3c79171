//! Finds the files of each program in a folder that libtpu dumped to.
//!
//! They are named `<nanoseconds>-<program>-<pass number>-<label>`. From libtpu 0.0.55 on, the pass
//! number comes before the program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::Damage;
use crate::cache::Key;

/// The program that calls the ops of a jitted program.
const CALLER: &str = "TLP";
/// Programs of the runtime, not of the user.
const RUNTIME_PROGRAMS: [&str; 3] = [CALLER, "<late-initialization>", "<late-finalization>"];

/// The files of one compiled program.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    pub program: String,
    /// One bundle for each cycle, empty ones included.
    schedule: Option<PathBuf>,
    /// The same without most empty bundles, which the hardware's interlocks replace.
    final_bundles: Option<PathBuf>,
    occupancy: Option<PathBuf>,
    module: Option<PathBuf>,
}

/// What the compiler made of one program, in memory.
#[derive(Clone, Debug)]
pub struct Artefacts {
    pub bundles: Artefact,
    /// The listing is the post-RA schedule, which has a bundle for each cycle, and not the final one.
    pub has_waits: bool,
    pub module: Option<Artefact>,
    pub occupancy: Option<Artefact>,
    /// The compiled HLO, which has the operands' layouts. It is empty where it was not kept.
    pub hlo: String,
    /// cyclelens ran the compiler itself, and so knows which chip it asked for.
    pub is_own: bool,
}

#[derive(Clone, Debug)]
pub struct Artefact {
    /// What errors call it.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error(
        "{} is truncated or damaged: {reason}. Dump it again, and copy it once the compile has \
         ended",
        path.display()
    )]
    Damaged { path: PathBuf, reason: Damage },
}

impl Dump {
    /// The programs in `folder` that have bundles, oldest first.
    pub fn find(folder: &Path) -> Result<Vec<Dump>, DumpError> {
        Dump::find_named(folder, |program| !RUNTIME_PROGRAMS.contains(&program))
    }

    /// The program in `folder` that calls all the others.
    pub(crate) fn caller(folder: &Path) -> Result<Option<Dump>, DumpError> {
        Ok(Dump::find_named(folder, |program| program == CALLER)?.pop())
    }

    /// Names the programs whose bundles should be in `folder` and are not: those that have other
    /// files there, and the kernels that a jitted program there calls.
    pub fn missing(folder: &Path) -> Result<BTreeSet<String>, DumpError> {
        let [mut expected, mut present, mut partial] = [const { BTreeSet::<String>::new() }; 3];
        for dump in Dump::all_in(folder, |program| {
            program == CALLER || !RUNTIME_PROGRAMS.contains(&program)
        })? {
            match (dump.program == CALLER, dump.bundles()) {
                (true, Some(path)) => {
                    let file = Artefact::read(path)?;
                    let text = cyclelens_text::decode(&file.bytes);
                    let calls = text
                        .lines()
                        .filter_map(|line| line.split_once("inlined_call")?.1.split_once("/* %"));
                    let kernels = calls.filter_map(|(_, op)| op.split_once(" = custom-call("));
                    expected.extend(kernels.map(|(name, _)| name.to_owned()));
                }
                (true, None) => {}
                (false, Some(_)) => drop(present.insert(stem(&dump.program).to_owned())),
                (false, None) => drop(partial.insert(dump.program)),
            }
        }
        // XLA compiles only one of several ops that are alike, and those differ in their number.
        expected.retain(|name| !present.contains(stem(name)));
        Ok(&expected | &partial)
    }

    fn find_named(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Dump>, DumpError> {
        Ok(Dump::all_in(folder, is_wanted)?
            .into_iter()
            .filter(|dump| dump.bundles().is_some())
            .collect())
    }

    fn all_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Dump>, DumpError> {
        let failed = |source| DumpError::Io { path: folder.to_owned(), source };
        let mut dumps: BTreeMap<(String, String), Dump> = BTreeMap::new();
        for entry in std::fs::read_dir(folder).map_err(failed)? {
            let path = entry.map_err(failed)?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
            let Some((stamp, program, label)) = split_name(name) else { continue };
            if !is_wanted(program) || !path.is_file() {
                continue;
            }
            let dump = dumps.entry((stamp.to_owned(), program.to_owned())).or_default();
            dump.program = program.to_owned();
            let slot = match label {
                Label::Schedule => &mut dump.schedule,
                Label::Final => &mut dump.final_bundles,
                Label::Occupancy => &mut dump.occupancy,
                Label::Module => &mut dump.module,
            };
            *slot = Some(path);
        }
        Ok(dumps.into_values().collect())
    }

    /// The program that `file` is part of, whatever the file's name.
    pub fn around(file: &Path) -> Result<Option<Dump>, DumpError> {
        let folder = file.parent().filter(|parent| !parent.as_os_str().is_empty());
        let named = Dump::find(folder.unwrap_or(Path::new(".")))?.into_iter().find(|dump| {
            [&dump.schedule, &dump.final_bundles, &dump.occupancy, &dump.module]
                .iter()
                .any(|path| path.as_deref().and_then(Path::file_name) == file.file_name())
        });
        if named.is_some() {
            return Ok(named);
        }
        let mut head = Vec::new();
        std::fs::File::open(file)
            .and_then(|file| {
                std::io::Read::read_to_end(&mut std::io::Read::take(file, 64), &mut head)
            })
            .map_err(|source| DumpError::Io { path: file.to_owned(), source })?;
        if !cyclelens_text::decode(&head).contains(crate::bundles::HEADER) {
            return Ok(None);
        }
        // Only its name tells a schedule from final bundles. If the name does not, the file is taken
        // for final bundles, since the lower bound that those give holds for both.
        let program = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut dump = Dump { program, ..Dump::default() };
        let is_schedule = dump.program.contains("post-ra");
        *(if is_schedule { &mut dump.schedule } else { &mut dump.final_bundles }) =
            Some(file.to_owned());
        Ok(Some(dump))
    }

    /// Reads its files. A dump alone has no HLO.
    pub fn read(&self) -> Result<Artefacts, DumpError> {
        let optional = |path: &Option<PathBuf>| path.as_deref().map(Artefact::read).transpose();
        Ok(Artefacts {
            is_own: false,
            bundles: Artefact::read(self.bundles().unwrap_or(Path::new(&self.program)))?,
            has_waits: self.schedule.is_some(),
            module: optional(&self.module)?,
            occupancy: optional(&self.occupancy)?,
            hlo: String::new(),
        })
    }

    fn bundles(&self) -> Option<&Path> {
        self.schedule.as_deref().or(self.final_bundles.as_deref())
    }
}

impl Artefacts {
    pub(crate) fn add_to(&self, key: &mut Key) {
        for file in [Some(&self.bundles), self.module.as_ref(), self.occupancy.as_ref()] {
            key.add(&file.map(|file| &file.bytes));
        }
        key.add(&self.has_waits);
    }
}

impl Artefact {
    pub(crate) fn read(path: &Path) -> Result<Artefact, DumpError> {
        let failed = |source| DumpError::Io { path: path.to_owned(), source };
        Ok(Artefact { path: path.to_owned(), bytes: std::fs::read(path).map_err(failed)? })
    }

    /// Calls `parse` with the bytes, and names this file in its error.
    pub(crate) fn parse<T>(
        &self,
        parse: impl FnOnce(&[u8]) -> Result<T, Damage>,
    ) -> Result<T, DumpError> {
        parse(&self.bytes).map_err(|reason| DumpError::Damaged { path: self.path.clone(), reason })
    }
}

#[derive(Clone, Copy)]
enum Label {
    Schedule,
    Final,
    Occupancy,
    Module,
}

/// Returns an op's name without its number.
fn stem(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('.').unwrap_or(name)
}

/// A program's name can hold `-`, so the name is taken apart from both ends.
fn split_name(name: &str) -> Option<(&str, &str, Label)> {
    let (rest, label) = [
        ("-packed-bundles-post-ra.txt", Label::Schedule),
        ("-final_bundles.txt", Label::Final),
        ("-pre-delay_hlo-static-per-bundle-utilization.txt", Label::Occupancy),
        ("-llo_module.pb", Label::Module),
    ]
    .into_iter()
    .find_map(|(suffix, label)| Some((name.strip_suffix(suffix)?, label)))?;
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (stamp, rest) = rest.split_once('-').filter(|(stamp, _)| is_number(stamp))?;
    let before_pass =
        rest.rsplit_once('-').filter(|(_, pass)| is_number(pass)).map(|parts| parts.0);
    let after_pass = rest.split_once('-').filter(|(pass, _)| is_number(pass)).map(|parts| parts.1);
    Some((stamp, before_pass.or(after_pass)?, label))
}

#[cfg(test)]
mod tests {
    use super::split_name;

    #[test]
    fn the_pass_number_may_stand_on_either_side_of_the_program() {
        for name in ["17-my-op.1-65-llo_module.pb", "17-65-my-op.1-llo_module.pb"] {
            assert_eq!(split_name(name).map(|parts| (parts.0, parts.1)), Some(("17", "my-op.1")));
        }
        assert!(split_name("17-my-op.1-llo_module.pb").is_none());
    }
}
