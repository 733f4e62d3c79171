//! Finds the line that caused each compile, and the program that it made.
//!
//! A program's ops have the stack in which its function was traced. So the frame outside that
//! function is the call that caused the compile.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::timeline::{Compile, Interval};
use cyclelens_model::{Place, Steps};
use cyclelens_text::frames::is_library;

use super::functions::{Functions, jitted_frame};
use super::host_names::{function_of, letters, sets_up};
use super::recompiles::{Judge, Known};
use super::totals::Op;
use super::usage::Usage;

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
            let jitted = jitted_frame(&op.stack, &function);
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
            let votes = votes.into_iter().filter(|((is, _, line), _)| *is == is_users && *line > 0);
            if let Some(((_, file, line), _)) = votes.max_by_key(|(_, count)| *count) {
                places.insert(program, Place { file: file.to_owned(), line });
            }
        }
        Callers { places, users }
    }

    /// Returns the compiles of a device's host.
    pub(super) fn compiles(
        &self,
        device: &Usage,
        steps: &Steps,
        functions: &Functions,
    ) -> Option<Vec<Compile>> {
        let compiles = device.host.compiles.clone()?;
        let compiled = compiles.iter().map(|(compile, _)| letters(&compile.name));
        let names = compiled.chain(device.host.launches.keys().cloned());
        let eager = steps.programs.iter().filter(|program| program.is_eager);
        let eager = BTreeSet::from_iter(eager.map(|program| function_of(&program.name)));
        let is_jaxs = |it: &String| !self.users.contains(it) && (sets_up(it) || eager.contains(it));
        let jaxs = BTreeSet::from_iter(names.filter(is_jaxs));

        let mut made = BTreeSet::new();
        let known = compiles.into_iter().map(|(mut compile, end)| {
            let during = Interval { start: end - (compile.time.0 * 1e6) as i64, end };
            let name = letters(&compile.name);
            // The program that a compile made is the next of its name to run for the first time.
            let runs = functions.named(&name).filter(|(id, _)| !made.contains(id));
            let runs = runs.filter_map(|(id, it)| Some((*device.first_runs.get(&id)?, id, it)));
            let program = runs.filter(|&(start, ..)| start >= during.start.midpoint(end)).min();
            made.extend(program.map(|(_, id, _)| id));
            let is_jaxs = jaxs.contains(&name);
            // Without the function's own frame, a line may just as well be inside it.
            if compile.place.is_none() && (is_jaxs || self.users.contains(&name)) {
                compile.place =
                    program.and_then(|(_, id, _)| self.places.get(&(name, id)).cloned());
            }
            let first_run = program.map(|(start, ..)| start);
            let function = program.and_then(|(.., function)| function);
            Known { compile, during, first_run, function, is_jaxs }
        });
        let repeated = steps.repeated_program().filter(|program| !program.is_eager);
        let loop_start = repeated.and_then(|program| {
            let name = function_of(&program.name);
            functions.named(&name).filter_map(|(id, _)| device.first_runs.get(&id).copied()).min()
        });
        Some(Judge { device, functions, jaxs: &jaxs, loop_start }.decide(known.collect()))
    }
}
