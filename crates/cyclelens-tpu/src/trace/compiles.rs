//! Finds the line that caused each compile, and decides which are recompiles.
//!
//! A program's ops have the stack in which its function was traced. So the frame outside that
//! function is the call that caused the compile.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::timeline::Compile;
use cyclelens_model::{Place, Steps};
use cyclelens_text::frames::is_library;

use super::frames::Frame;
use super::host_names::letters;
use super::totals::Op;
use super::usage::Usage;

/// JAX's own functions, which it compiles for each new shape while a program sets up its arrays.
const SETTING_UP: [&str; 21] = [
    "_identity_fn",
    "_multi_slice",
    "_normal",
    "_threefry_seed",
    "_threefry_split",
    "_truncated_normal",
    "_uniform",
    "add",
    "broadcast_in_dim",
    "concatenate",
    "convert_element_type",
    "copy",
    "dynamic_slice",
    "iota",
    "multiply",
    "reshape",
    "squeeze",
    "stage",
    "subtract",
    "transpose",
    "true_divide",
];

/// How many ops name each caller: whether they have the user's function, then a file and a line.
type Votes<'a> = BTreeMap<(bool, &'a str, u32), u64>;

/// The first call of each program.
pub(super) struct Callers {
    /// By the letters of the program's name, and its id.
    places: BTreeMap<(String, u64), Place>,
    /// The programs whose jitted function is in the user's code.
    users: BTreeSet<String>,
}

impl Callers {
    /// Takes the ops with their whole stacks.
    pub(super) fn of<'a>(ops: impl Iterator<Item = &'a Op>) -> Callers {
        // An inner function that was traced before keeps its old callers, so most ops decide.
        let mut votes: BTreeMap<(String, u64), Votes> = BTreeMap::new();
        for op in ops.filter(|op| op.stack.iter().any(|frame| !frame.function.is_empty())) {
            let function = function_of(&op.module);
            let is_jitted = |frame: &Frame| {
                letters(frame.function.rsplit('.').next().unwrap_or_default()) == function
            };
            let jitted = op.stack.iter().rposition(is_jitted);
            let mut outside = op.stack[jitted.map_or(0, |at| at + 1)..].iter();
            let caller = outside.find(|frame| !is_library(&frame.file));
            let is_users = jitted.is_some_and(|at| !is_library(&op.stack[at].file));
            let (file, line) = caller.map_or(("", 0), |frame| (&*frame.file, frame.line));
            *votes
                .entry((function, op.program))
                .or_default()
                .entry((is_users, file, line))
                .or_default() += 1;
        }
        let (mut places, mut users) = (BTreeMap::new(), BTreeSet::new());
        for (program, votes) in votes {
            let is_users = votes.keys().any(|(is_users, ..)| *is_users);
            users.extend(is_users.then(|| program.0.clone()));
            // Without the function's own frame, a line may just as well be inside it.
            let is_clear = is_users || SETTING_UP.iter().any(|name| letters(name) == program.0);
            let votes = votes.into_iter().filter(|((is, _, line), _)| *is == is_users && *line > 0);
            if let Some(((_, file, line), _)) =
                votes.max_by_key(|(_, count)| *count).filter(|_| is_clear)
            {
                places.insert(program, Place { file: file.to_owned(), line });
            }
        }
        Callers { places, users }
    }

    /// Returns the compiles of a device's host.
    pub(super) fn compiles(&self, device: &Usage, steps: &Steps) -> Option<Vec<Compile>> {
        let first_step = device.host.first_step.map(|step| step.during.end);
        let mut seen: BTreeMap<(String, Option<Place>), u64> = BTreeMap::new();
        let mut has_begun = false;
        let compiles = device.host.compiles.clone()?.into_iter().map(|(mut compile, end)| {
            if compile.place.is_none() {
                compile.place = self.caller(&compile, end, device);
            }
            let times = seen.entry((compile.name.clone(), compile.place.clone())).or_default();
            *times += 1;
            // Where the line is not known, two may be different functions that share a name.
            let is_from_same_line = *times > 1 + u64::from(compile.place.is_none());
            let is_jaxs = self.is_jaxs(&compile.name, steps);
            compile.is_recompile &= match first_step {
                // The first step compiles all that a step needs, which may share names.
                Some(first_step) if end <= first_step => false,
                Some(_) if is_jaxs => compile.step.is_some(),
                None if is_jaxs => has_begun && is_from_same_line,
                _ => is_from_same_line || !compile.name.starts_with('<'),
            };
            has_begun |= !is_jaxs;
            compile
        });
        Some(compiles.collect())
    }

    /// The program that a compile made is the next of its name to run for the first time.
    fn caller(&self, compile: &Compile, end: i64, device: &Usage) -> Option<Place> {
        let (function, middle) =
            (letters(&compile.name), end - (compile.time.0 * 1e6 / 2.0) as i64);
        let named = self.places.range((function.clone(), 0)..=(function, u64::MAX));
        let runs = named.filter_map(|((_, id), place)| Some((*device.first_runs.get(id)?, place)));
        runs.filter(|&(start, _)| start >= middle).min().map(|(_, place)| place.clone())
    }

    fn is_jaxs(&self, function: &str, steps: &Steps) -> bool {
        let name = letters(function);
        let mut programs = steps.programs.iter().filter(|it| function_of(&it.name) == name);
        !self.users.contains(&name)
            && (SETTING_UP.contains(&function) || programs.any(|program| program.is_eager))
    }
}

/// A program is named `jit_` and its function's name, with underscores for any other marks.
fn function_of(program: &str) -> String {
    letters(program.split_once('_').map_or(program, |(_, function)| function))
}
