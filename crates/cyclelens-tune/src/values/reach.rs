//! The part of the program that concerns the one kernel that is meant.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cyclelens_source::code::{ExpressionId, Form, ScopeId, ScopeKind, Source};

use super::calls::Calls;
use super::program::Program;
use super::vocabulary::is_launch;

/// Of a table of tuned sizes, this many entries are followed.
const MOST_ENTRIES: usize = 4;

pub(super) struct Reach<'a> {
    program: &'a Program<'a>,
    calls: &'a Calls<'a>,
    /// The expressions that may have a part in the launch.
    pub(super) relevant: BTreeSet<ExpressionId>,
    /// The user's own code launches the kernel, and not a library's.
    pub(super) has_launch: bool,
    /// The functions of any kernel, and those that they call.
    kernels: HashSet<ScopeId>,
    /// The entries of large tables that are unlikely to be the one that is looked up.
    unlikely: HashSet<ExpressionId>,
    /// Each scope's expressions that stand in no other, and the scopes that it defines.
    contents: HashMap<ScopeId, (Vec<ExpressionId>, Vec<ScopeId>)>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(program: &'a Program<'a>, calls: &'a Calls<'a>) -> Reach<'a> {
        let code = &program.code;
        let mut contents = HashMap::<_, (Vec<_>, Vec<_>)>::new();
        let outermost =
            Vec::from_iter(program.expressions().filter(|it| code[*it].parent.is_none()));
        for id in &outermost {
            contents.entry(code[*id].scope).or_default().0.push(*id);
        }
        for (index, scope) in code.scopes.iter().enumerate() {
            if let Some(parent) = scope.parent.filter(|_| !scope.name.is_empty()) {
                contents.entry(parent).or_default().1.push(ScopeId(index));
            }
        }
        let (relevant, kernels) = Default::default();
        let unlikely = unlikely_entries(program);
        let mut reach =
            Reach { program, calls, relevant, has_launch: false, kernels, unlikely, contents };

        let launches = program.expressions().filter(|it| is_launch(program, *it));
        let launches = BTreeMap::from_iter(launches.map(|it| (it, reach.launched(it))));
        reach.find_kernels(launches.values().flatten().copied().collect());
        let those = |is_it: &dyn Fn(ExpressionId, &[ScopeId]) -> bool| {
            let found = launches.iter().filter(|(call, kernels)| is_it(**call, kernels));
            Some(Vec::from_iter(found.map(|it| *it.0))).filter(|found| !found.is_empty())
        };
        let meant = those(&|call, _| program.is_on_lines(call))
            .or_else(|| those(&|_, kernels| kernels.iter().any(|it| program.holds_lines(*it))));
        let others =
            launches.keys().filter(|it| meant.as_ref().is_some_and(|meant| !meant.contains(it)));
        let others = BTreeSet::from_iter(others.copied());

        let scopes = (0..code.scopes.len()).map(ScopeId);
        let functions = scopes.filter(|it| code[*it].kind == ScopeKind::Function);
        let functions = Vec::from_iter(functions.filter(|it| program.holds_lines(*it)));
        let mut start =
            Vec::from_iter(outermost.iter().copied().filter(|it| program.is_on_lines(*it)));
        if start.is_empty() && functions.is_empty() {
            start = outermost;
        }
        reach.has_launch = meant.is_some();
        start.extend(meant.into_iter().flatten());
        reach.spread(start, functions, &others);
        reach
    }

    pub(super) fn is_in_kernel(&self, id: ExpressionId) -> bool {
        self.program.scopes_around(self.program.code[id].scope).any(|it| self.kernels.contains(&it))
    }

    pub(super) fn is_unlikely_entry(&self, id: ExpressionId) -> bool {
        self.unlikely.contains(&id)
    }

    /// Lists the functions that a launch may run. It is handed one, or it decorates one.
    fn launched(&self, launch: ExpressionId) -> Vec<ScopeId> {
        let scopes = self.program.code.scopes.iter().enumerate();
        let decorated = scopes.filter(|(_, scope)| scope.decorators.contains(&launch));
        let handed = self.program.argument(launch, 0, "kernel").into_iter();
        let handed =
            handed.flat_map(|it| self.program.inwards(it)).flat_map(|it| self.calls.functions(it));
        handed.chain(decorated.map(|it| ScopeId(it.0))).collect()
    }

    fn find_kernels(&mut self, mut pending: Vec<ScopeId>) {
        let program = self.program;
        let takes_refs =
            |it: &ScopeId| program.code[*it].parameters.iter().any(|it| it.name.ends_with("_ref"));
        pending.extend((0..program.code.scopes.len()).map(ScopeId).filter(takes_refs));
        while let Some(function) = pending.pop() {
            if self.kernels.insert(function)
                && let Some((own, inner)) = self.contents.get(&function)
            {
                let all = own.iter().flat_map(|it| program.inwards(*it));
                pending.extend(all.flat_map(|it| self.calls.callees(it)).chain(inner));
            }
        }
    }

    /// Marks these expressions and functions, and all that they use, but for the other launches.
    fn spread(
        &mut self,
        mut pending: Vec<ExpressionId>,
        mut functions: Vec<ScopeId>,
        others: &BTreeSet<ExpressionId>,
    ) {
        let (program, code) = (self.program, &self.program.code);
        let foreign =
            others.iter().flat_map(|it| self.launched(*it).into_iter().chain([code[*it].scope]));
        let mut done =
            HashSet::<ScopeId>::from_iter(foreign.filter(|it| !program.holds_lines(*it)));
        // The kernel that is meant may be the very function that another launch runs.
        for launch in pending.iter().filter(|it| is_launch(program, **it)) {
            self.launched(*launch).iter().for_each(|it| _ = done.remove(it));
            functions.extend(self.launched(*launch));
        }
        let mut followed = HashSet::new();
        loop {
            while let Some(function) = functions.pop() {
                if done.insert(function)
                    && let Some((own, inner)) = self.contents.get(&function)
                {
                    pending.extend(own.iter().chain(&code[function].decorators));
                    functions.extend(inner);
                }
            }
            let Some(id) = pending.pop() else { return };
            if others.contains(&id) || self.unlikely.contains(&id) || !self.relevant.insert(id) {
                continue;
            }
            pending.extend(program.form(id).parts());
            if matches!(program.form(id), Form::Lambda(_) | Form::Attribute(..)) {
                functions.extend(self.calls.functions(id));
            }
            if let Form::Attribute(_, field) = program.form(id) {
                pending
                    .extend(code.stores.iter().filter(|it| it.field == *field).map(|it| it.value));
            }
            for binding in program.bindings(id).into_iter().filter(|it| followed.insert(*it)) {
                match &code[binding].source {
                    Source::Value(value, _) | Source::Appended(value) => pending.push(*value),
                    Source::Parameter(index) => {
                        let given = self.calls.given(code[binding].scope, *index, &[], None);
                        pending.extend(given.into_iter().map(|it| it.0));
                    }
                    Source::Definition(function) => functions.push(*function),
                    Source::Import(_) => {}
                }
            }
        }
    }
}

/// Which entry of a table is looked up shows only when the program runs. The likeliest are those
/// whose keys are made of numbers and strings that also stand outside of any table.
fn unlikely_entries(program: &Program) -> HashSet<ExpressionId> {
    let is_compound = |id: ExpressionId| {
        matches!(program.form(id), Form::Sequence(_) | Form::Dict(_) | Form::Call(..))
    };
    let tables = Vec::from_iter(program.expressions().filter_map(|id| {
        let entries = match program.form(id) {
            // A dict of names and numbers is one configuration, however long it is.
            Form::Dict(entries)
                if entries.iter().all(|(key, value)| {
                    is_compound(*value) || key.is_some_and(|key| program.string(key).is_none())
                }) =>
            {
                Vec::from_iter(entries.iter().map(|(key, value)| (key.unwrap_or(*value), *value)))
            }
            Form::Sequence(items) if items.len() > MOST_ENTRIES * MOST_ENTRIES => {
                let is_spec = |it: &ExpressionId| {
                    program.called(*it) == "BlockSpec" || matches!(program.form(*it), Form::Name(_))
                };
                if items.iter().any(is_spec) || program.code[id].parent.is_some() {
                    return None;
                }
                items.iter().map(|it| (*it, *it)).collect()
            }
            _ => return None,
        };
        (entries.len() > MOST_ENTRIES).then_some((id, entries))
    }));
    let word = |id: ExpressionId| match program.form(id) {
        Form::Count(count) => Some(count.to_string()),
        Form::String(word) | Form::Attribute(_, word) => Some(word.clone()),
        _ => None,
    };
    let inside = HashSet::<_>::from_iter(tables.iter().flat_map(|it| program.inwards(it.0)));
    let outside = program.expressions().filter(|it| !inside.contains(it));
    let known = HashSet::<String>::from_iter(outside.filter_map(word));
    let unlikely = tables.into_iter().flat_map(|(_, mut entries)| {
        entries.sort_by_cached_key(|(key, _)| {
            let words = Vec::from_iter(program.inwards(*key).into_iter().filter_map(word));
            let unknown = words.iter().filter(|it| !known.contains(*it)).count();
            // Of keys that fit equally well, the one with more distinct parts fits less by chance.
            (unknown, std::cmp::Reverse(BTreeSet::from_iter(words).len()))
        });
        entries.into_iter().skip(MOST_ENTRIES).map(|it| it.1)
    });
    unlikely.collect()
}
