//! Follows a value back from where it is used to where it is written.
//!
//! In `pl.BlockSpec((config.tiling[0], 128), …)`, the shape's first item is item 0 of the field
//! `tiling` of `config`. Those two steps are carried along while `config` is followed through
//! assignments, parameters and imports. At `Config(tiling=(256, 512))` they select `256`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cyclelens_source::code::{BindingId, ExpressionId, Form, ScopeId, ScopeKind, Source, Step};

use super::calls::{Calls, Part};
use super::program::Program;
use super::reach::Reach;
use super::vocabulary::{is_fact_of_array, option, passes_sizes_on};

/// No more steps are carried along, so that following `node = node.next` ends.
const MOST_STEPS: usize = 5;

/// Objects that hold each other give countless ways to go. Only so many of the shortest are taken.
const MOST_LEADS: usize = 30_000;

/// What arithmetic adds to a distance. A plain hand-over adds 1.
const ARITHMETIC: u32 = 4;

pub(super) struct Flow<'a> {
    program: &'a Program<'a>,
    calls: &'a Calls<'a>,
    reach: &'a Reach<'a>,
    /// What is stored under each name: in attributes, and as the defaults of options.
    stored: BTreeMap<String, Vec<Part>>,
    /// What is given under each name: to a library's function as a keyword, or as a dict's entry.
    given: BTreeMap<&'a str, Vec<ExpressionId>>,
}

/// A part of an expression, and the call whose result that expression helps to make.
type Lead = (Part, Option<ExpressionId>);

impl<'a> Flow<'a> {
    pub(super) fn new(
        program: &'a Program<'a>,
        calls: &'a Calls<'a>,
        reach: &'a Reach<'a>,
    ) -> Flow<'a> {
        let (mut stored, mut given) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for store in &program.code.stores {
            stored.entry(store.field.clone()).or_default().push((store.value, store.steps.clone()));
        }
        for (name, default) in program.expressions().filter_map(|it| option(program, it)) {
            stored.entry(name).or_default().push((default, Vec::new()));
        }
        for id in reach.relevant.iter().filter(|it| calls.callees(**it).is_empty()) {
            for (name, value) in fields(program, *id) {
                given.entry(name).or_default().push(value);
            }
        }
        Flow { program, calls, reach, stored, given }
    }

    /// Finds the expressions that may give their value to some parts. Each part has a distance and a
    /// tag, and each expression gets the least distance and the tag of the part that has it.
    pub(super) fn sources<T: Copy + Ord>(
        &self,
        parts: impl IntoIterator<Item = (u32, T, Part)>,
    ) -> BTreeMap<ExpressionId, (u32, T)> {
        let leads = parts.into_iter().map(|(distance, tag, part)| (distance, tag, (part, None)));
        let mut pending: BTreeSet<(u32, T, Lead)> = leads.collect();
        let (mut found, mut seen) = (BTreeMap::new(), HashSet::new());
        while let Some((distance, tag, lead)) = pending.pop_first()
            && seen.len() < MOST_LEADS
        {
            let ((id, steps), caller) = &lead;
            if steps.len() > MOST_STEPS
                || self.reach.is_unlikely_entry(*id)
                || !seen.insert(lead.clone())
            {
                continue;
            }
            if steps.iter().all(|step| *step == Step::AnyItem) {
                found.entry(*id).or_insert((distance, tag));
            }
            let is_arithmetic = matches!(self.program.form(*id), Form::Arithmetic(..));
            let distance = distance + if is_arithmetic { ARITHMETIC } else { 1 };
            pending.extend(
                self.earlier(*id, steps, *caller).into_iter().map(|it| (distance, tag, it)),
            );
        }
        found
    }

    /// Takes one step back.
    fn earlier(&self, id: ExpressionId, steps: &[Step], caller: Option<ExpressionId>) -> Vec<Lead> {
        let program = self.program;
        let bindings = program.bindings(id);
        if !bindings.is_empty() {
            let mut leads =
                Vec::from_iter(bindings.iter().flat_map(|it| self.held(*it, steps, caller)));
            if let Form::Attribute(_, name) = program.form(id) {
                leads.extend(self.stored(name, steps).map(|part| (part, None)));
            }
            return leads;
        }
        let all = |ids: &[ExpressionId], steps: &[Step]| {
            Vec::from_iter(ids.iter().map(|it| (*it, steps.to_vec())))
        };
        let rest = steps.get(1..).unwrap_or_default();
        let parts = match program.form(id) {
            Form::Attribute(_, name) if is_fact_of_array(name) && !self.is_field(name) => {
                Vec::new()
            }
            Form::Attribute(owner, name) => self.field(*owner, name, steps),
            Form::Subscript(owner, index) => self.item(*owner, *index, steps),
            Form::Sequence(items) => {
                let is_unpacked =
                    |it: &ExpressionId| matches!(program.form(*it), Form::Unpacked(_));
                match steps.first() {
                    Some(Step::Item(index)) if !items.iter().any(is_unpacked) => {
                        all(items.get(*index..=*index).unwrap_or_default(), rest)
                    }
                    _ => all(items, rest),
                }
            }
            Form::Dict(entries) => {
                let parts = entries.iter().filter_map(|(key, value)| match (key, steps.first()) {
                    (None, _) => Some((*value, steps.to_vec())),
                    (Some(key), Some(Step::Field(name))) if program.string(*key) != Some(name) => {
                        None
                    }
                    _ => Some((*value, rest.to_vec())),
                });
                parts.collect()
            }
            Form::Comprehension(item) => all(&[*item], rest),
            Form::Unpacked(inner) => all(&[*inner], steps),
            Form::Either(options) => all(options, steps),
            // Tuples that are joined or repeated no longer have their items' positions.
            Form::Arithmetic(left, _, right) => match steps.first() {
                Some(Step::Item(_)) => all(&[*left, *right], &inside(Step::AnyItem, rest)),
                _ => all(&[*left, *right], steps),
            },
            Form::Slice(parts) | Form::Other(parts) => all(parts, steps),
            Form::Call(callee, _) if self.calls.callees(id).is_empty() => {
                self.result(id, *callee, steps)
            }
            Form::Call(..) => {
                let callees = self.calls.callees(id).iter();
                return callees.flat_map(|it| self.returned(*it, id, steps)).collect();
            }
            _ => self.by_name(steps),
        };
        parts.into_iter().map(|part| (part, caller)).collect()
    }

    fn held(&self, id: BindingId, steps: &[Step], caller: Option<ExpressionId>) -> Vec<Lead> {
        let binding = &self.program.code[id];
        let parts = match (&binding.source, steps) {
            (Source::Value(value, first), _) => {
                return vec![((*value, [first, steps].concat()), caller)];
            }
            (Source::Appended(item), _) => {
                return vec![((*item, steps.get(1..).unwrap_or_default().to_vec()), caller)];
            }
            (Source::Parameter(index), _) => {
                let mut given = self.calls.given(binding.scope, *index, steps, caller);
                if given.is_empty() {
                    // It is `self`, or a library calls the function, perhaps with an option.
                    given = self.by_name(steps);
                    if !self.program.code[binding.scope].decorators.is_empty() {
                        given.extend(self.stored(&binding.name, steps));
                    }
                }
                given
            }
            (Source::Definition(class), [Step::Field(name), rest @ ..]) => {
                self.member(*class, name, rest, None)
            }
            _ => Vec::new(),
        };
        parts.into_iter().map(|part| (part, None)).collect()
    }

    fn field(&self, owner: ExpressionId, name: &str, steps: &[Step]) -> Vec<Part> {
        let own = (owner, inside(Step::Field(name.to_owned()), steps));
        self.stored(name, steps).chain([own]).collect()
    }

    fn item(&self, owner: ExpressionId, index: ExpressionId, steps: &[Step]) -> Vec<Part> {
        let index = self.program.resolved(index);
        let is_list = |it: ExpressionId| matches!(self.program.form(it), Form::Sequence(_));
        let step = match self.program.form(index) {
            Form::String(name) => return self.field(owner, name, steps),
            Form::Count(at) if *at < 16 || is_list(self.program.resolved(owner)) => {
                Step::Item(*at as usize)
            }
            Form::Slice(_) => {
                return vec![(owner, inside(Step::AnyItem, steps.get(1..).unwrap_or_default()))];
            }
            _ => Step::AnyItem,
        };
        vec![(owner, inside(step, steps))]
    }

    /// Follows the result of one of the user's functions or classes.
    fn returned(&self, callee: ScopeId, call: ExpressionId, steps: &[Step]) -> Vec<Lead> {
        let scope = &self.program.code[callee];
        if scope.kind == ScopeKind::Function && scope.name != "__init__" {
            return scope.results.iter().map(|it| ((*it, steps.to_vec()), Some(call))).collect();
        }
        let given = |index, steps| self.calls.given(callee, index, steps, Some(call));
        let parts = match steps {
            [Step::Field(name), rest @ ..] => match self.program.keyword(call, name) {
                Some(value) => vec![(value, rest.to_vec())],
                None if self.program.bound_in(callee, name).is_empty() => self.by_name(steps),
                None => self.member(callee, name, rest, Some(call)),
            },
            [Step::Item(index), rest @ ..] if *index < scope.parameters.len() => {
                given(*index, rest)
            }
            _ => (0..scope.parameters.len()).flat_map(|index| given(index, &[])).collect(),
        };
        parts.into_iter().map(|part| (part, None)).collect()
    }

    /// Follows a class's field, constant or property.
    fn member(
        &self,
        class: ScopeId,
        name: &str,
        steps: &[Step],
        call: Option<ExpressionId>,
    ) -> Vec<Part> {
        let code = &self.program.code;
        let parts =
            self.program.bound_in(class, name).iter().flat_map(|it| match &code[*it].source {
                Source::Value(value, first) => vec![(*value, [first, steps].concat())],
                Source::Parameter(index) => self.calls.given(class, *index, steps, call),
                Source::Definition(method) => {
                    code[*method].results.iter().map(|it| (*it, steps.to_vec())).collect()
                }
                _ => Vec::new(),
            });
        parts.collect()
    }

    /// Follows the result of a function that is not the user's.
    fn result(&self, call: ExpressionId, callee: ExpressionId, steps: &[Step]) -> Vec<Part> {
        let program = self.program;
        if let Some((_, default)) = option(program, call) {
            return vec![(default, steps.get(1..).unwrap_or_default().to_vec())];
        }
        if !passes_sizes_on(program, call) {
            return Vec::new();
        }
        let owner = match program.form(callee) {
            Form::Attribute(owner, _) => Some(*owner),
            _ => None,
        };
        let positional = Vec::from_iter(program.positional(call));
        let with = |it: &ExpressionId| (*it, steps.to_vec());
        match (program.called(call), owner, &positional[..]) {
            ("get" | "pop" | "setdefault", Some(owner), &[key, ref default @ ..])
            | ("getattr", _, &[owner, key, ref default @ ..]) => {
                return self
                    .item(owner, key, steps)
                    .into_iter()
                    .chain(default.iter().map(with))
                    .collect();
            }
            ("field", ..) => {
                let made =
                    program.keyword(call, "default_factory").map(|it| self.calls.functions(it));
                let made = made.into_iter().flatten().flat_map(|it| &program.code[it].results);
                return made.chain(&program.keyword(call, "default")).map(with).collect();
            }
            _ => {}
        }
        let keywords = fields(program, call);
        let mut parts = match steps {
            [Step::Field(name), rest @ ..] => match program.keyword(call, name) {
                Some(value) => return vec![(value, rest.to_vec())],
                None if positional.is_empty() && program.called(call) != "replace" => {
                    self.by_name(steps)
                }
                None => positional.iter().chain(&owner).map(with).collect(),
            },
            // Such functions as `zip` and `product` rearrange their arguments' items.
            _ => {
                let field = steps.iter().position(|step| matches!(step, Step::Field(_)));
                let steps = field.map_or(Vec::new(), |at| inside(Step::AnyItem, &steps[at..]));
                let all = positional.iter().chain(keywords.iter().map(|it| &it.1)).chain(&owner);
                all.map(|it| (*it, steps.clone())).collect()
            }
        };
        parts.dedup();
        parts
    }

    /// Where it is not known which object has a field, any field of that name may be meant.
    fn by_name(&self, steps: &[Step]) -> Vec<Part> {
        let [Step::Field(name), rest @ ..] = steps else { return Vec::new() };
        let given =
            self.given.get(name.as_str()).into_iter().flatten().map(|it| (*it, rest.to_vec()));
        self.classes().flat_map(|class| self.member(class, name, rest, None)).chain(given).collect()
    }

    fn is_field(&self, name: &str) -> bool {
        self.stored.contains_key(name)
            || self.classes().any(|it| !self.program.bound_in(it, name).is_empty())
    }

    fn classes(&self) -> impl Iterator<Item = ScopeId> {
        let code = &self.program.code;
        (0..code.scopes.len()).map(ScopeId).filter(|it| code[*it].kind == ScopeKind::Class)
    }

    fn stored(&self, name: &str, steps: &[Step]) -> impl Iterator<Item = Part> {
        let stored = self.stored.get(name).into_iter().flatten();
        stored.map(move |(value, first)| (*value, [first, steps].concat()))
    }
}

/// Lists a call's keyword arguments, or a dict's entries that have strings as their keys.
pub(super) fn fields<'a>(program: &'a Program, id: ExpressionId) -> Vec<(&'a str, ExpressionId)> {
    match program.form(id) {
        Form::Dict(entries) => entries
            .iter()
            .filter_map(|(key, value)| Some((program.string((*key)?)?, *value)))
            .collect(),
        _ => (program.arguments(id).iter())
            .filter_map(|argument| Some((argument.keyword.as_deref()?, argument.value)))
            .collect(),
    }
}

fn inside(step: Step, rest: &[Step]) -> Vec<Step> {
    [&[step], rest].concat()
}
