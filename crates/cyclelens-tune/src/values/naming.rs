//! What a user would call each expression.

use std::collections::{BTreeMap, HashMap};

use cyclelens_source::code::{ExpressionId, Form, ScopeId, ScopeKind, Source};

use super::calls::Calls;
use super::flow::fields;
use super::program::Program;
use super::vocabulary::option;

pub(super) struct Names<'a> {
    program: &'a Program<'a>,
    /// The expressions that the source itself gives a name.
    given: HashMap<ExpressionId, Name>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Name {
    pub(super) short: String,
    /// The function, class or variable that it belongs to.
    pub(super) owner: String,
}

impl<'a> Names<'a> {
    pub(super) fn new(program: &'a Program<'a>, calls: &Calls<'a>) -> Names<'a> {
        let code = &program.code;
        let mut names = Names { program, given: HashMap::new() };
        for binding in &code.bindings {
            let value = match &binding.source {
                Source::Value(value, _) => Some(*value),
                Source::Parameter(index) => code[binding.scope].parameters[*index].default,
                _ => None,
            };
            if let Some(value) = value {
                names.give(value, &binding.name, scope_name(program, binding.scope));
            }
        }
        for store in &code.stores {
            names.give(store.value, &store.field, scope_name(program, code[store.value].scope));
        }
        for (value, function, name) in calls.positional_names() {
            names.give(value, name, scope_name(program, function));
        }
        // From the outside in, since a part is called after what it stands in.
        for id in program.expressions().collect::<Vec<_>>().into_iter().rev() {
            names.give_parts(id);
        }
        names
    }

    /// Returns the name of an expression that is the whole of a named value.
    pub(super) fn given(&self, id: ExpressionId) -> Option<&Name> {
        self.given.get(&id)
    }

    /// Also names a literal that is only a part of a value, as in `rows = min(512, m)`.
    pub(super) fn of(&self, id: ExpressionId) -> Option<Name> {
        let program = self.program;
        let whole = program.outwards(id).find(|it| self.given.contains_key(it))?;
        let mut name = self.given[&whole].clone();
        let mut between = program.outwards(id).take_while(|it| *it != whole);
        match between.next().and_then(|it| program.code[it].parent).map(|it| program.form(it)) {
            Some(Form::Arithmetic(_, "//" | "/", right)) if *right == id => {
                name.short += ".divisor"
            }
            Some(Form::Arithmetic(_, "*", _)) => name.short += ".factor",
            _ => {}
        }
        Some(name)
    }

    /// Lists the ways to write a name, from the shortest to one that no other expression has.
    pub(super) fn spellings(&self, id: ExpressionId, Name { short, owner }: &Name) -> Vec<String> {
        let file = cyclelens_text::file_name(self.program.path(id));
        let module = file.split('.').next().unwrap_or(file);
        let owner = if owner.is_empty() { module } else { owner };
        let (line, column) = self.program.code[id].place.start;
        vec![
            short.clone(),
            format!("{owner}.{short}"),
            format!("{short}@{line}"),
            format!("{short}@{file}:{line}"),
            format!("{short}@{line}:{}", column + 1),
            format!("{short}@{}:{line}:{}", self.program.path(id), column + 1),
        ]
    }

    /// Spells each name in the shortest way that is no spelling of another.
    pub(super) fn apart(&self, named: &[(ExpressionId, Name)]) -> Vec<String> {
        let spellings = Vec::from_iter(named.iter().map(|(id, name)| self.spellings(*id, name)));
        let mut counts = BTreeMap::<&str, usize>::new();
        spellings.iter().flatten().for_each(|it| *counts.entry(it).or_default() += 1);
        let shortest = |all: &Vec<String>| {
            all.iter().find(|it| counts[it.as_str()] == 1).or(all.last()).cloned()
        };
        spellings.iter().filter_map(shortest).collect()
    }

    fn give(&mut self, id: ExpressionId, short: &str, owner: &str) {
        self.given
            .entry(id)
            .or_insert_with(|| Name { short: short.to_owned(), owner: owner.to_owned() });
    }

    fn give_parts(&mut self, id: ExpressionId) {
        let program = self.program;
        let own = self.given.get(&id).cloned();
        let Name { short, owner } = own.clone().unwrap_or_default();
        if let Some((name, default)) = option(program, id) {
            return self.give(default, &name, "default");
        }
        match (program.called(id), program.form(id)) {
            ("field", _) => {
                if let Some(default) = program.keyword(id, "default").filter(|_| own.is_some()) {
                    self.given.remove(&id);
                    self.give(default, &short, &owner);
                }
            }
            ("Buffered", _) => {
                let spec = program.outwards(id).find(|it| program.called(*it) == "BlockSpec");
                let name = match spec {
                    Some(spec) => self.given.get(&spec).cloned(),
                    None => own,
                };
                let short = name
                    .as_ref()
                    .map_or("buffers".to_owned(), |it| format!("{}.buffers", it.short));
                if let Some(count) = program.argument(id, 0, "buffer_count") {
                    self.give(count, &short, &name.unwrap_or_default().owner);
                }
            }
            (_, Form::Sequence(items)) if own.is_some() => {
                for (at, item) in items.iter().enumerate() {
                    self.give(*item, &format!("{short}[{at}]"), &owner);
                }
            }
            (_, Form::Dict(entries)) if own.is_some() => {
                for (key, value) in entries {
                    let Some(key) = key.filter(|it| !program.string(*it).is_some_and(is_word))
                    else {
                        continue;
                    };
                    let words =
                        program.text(key).split(|it: char| !it.is_alphanumeric() && it != '_');
                    let key = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-");
                    self.give(*value, &format!("{short}[{key}]"), &owner);
                }
            }
            _ => {}
        }
        let holds_values = matches!(program.form(id), Form::Dict(_))
            || program.called(id) == "dict"
            || program.called(id).starts_with(char::is_uppercase);
        let owner = match program.called(id) {
            _ if holds_values && !short.is_empty() => &short,
            "partial" => program.positional(id).next().map_or("", |it| program.last_name(it)),
            called => called,
        };
        for (name, value) in fields(program, id).into_iter().filter(|it| is_word(it.0)) {
            self.give(value, name, owner);
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_')
}

/// A constructor goes by the name of its class, and a file has none.
fn scope_name<'a>(program: &'a Program, id: ScopeId) -> &'a str {
    let mut scopes = program.scopes_around(id).map(|it| &program.code[it]);
    let named = scopes.find(|it| !matches!(it.name.as_str(), "" | "_" | "__init__"));
    named.filter(|it| it.kind != ScopeKind::File).map_or("", |it| &it.name)
}
