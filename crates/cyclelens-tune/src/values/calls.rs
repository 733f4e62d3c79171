//! Which of the user's functions each call may run, and what it hands to their parameters.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cyclelens_source::code::{ExpressionId, Form, Passing, ScopeId, ScopeKind, Source, Step};

use super::program::{MOST_HOPS, Program};

pub(super) struct Calls<'a> {
    program: &'a Program<'a>,
    methods: BTreeMap<&'a str, Vec<ScopeId>>,
    sites: BTreeMap<ScopeId, Vec<Site>>,
    callees: HashMap<ExpressionId, Vec<ScopeId>>,
}

/// One way in which a function or a class is called.
#[derive(Clone)]
struct Site {
    function: ScopeId,
    /// The calls that give it arguments: those of `partial` and of wrappers, and then its own.
    calls: Vec<ExpressionId>,
    /// It is called on an object, which is its first argument.
    is_bound: bool,
}

/// The part of an expression that the steps lead to.
pub(super) type Part = (ExpressionId, Vec<Step>);

impl<'a> Calls<'a> {
    pub(super) fn new(program: &'a Program<'a>) -> Calls<'a> {
        let mut methods = BTreeMap::<_, Vec<_>>::new();
        for (index, scope) in program.code.scopes.iter().enumerate() {
            if scope.parent.is_some_and(|parent| program.code[parent].kind == ScopeKind::Class) {
                methods.entry(scope.name.as_str()).or_default().push(ScopeId(index));
            }
        }
        let mut calls = Calls { program, methods, sites: BTreeMap::new(), callees: HashMap::new() };
        let (mut direct, mut wrapped) = (Vec::new(), Vec::new());
        for call in program.expressions() {
            let Form::Call(callee, _) = program.form(call) else { continue };
            for mut site in calls.meant(*callee, MOST_HOPS) {
                calls.callees.entry(call).or_default().push(site.function);
                site.calls.push(call);
                direct.push(site);
            }
            wrapped.extend(calls.wrapped(call, MOST_HOPS));
        }
        // A wrapped function that is not seen to be called, such as a kernel, is called as it is.
        let inner = |site: &Site| {
            Vec::from_iter(site.calls.iter().rev().skip(1).map(|it| (site.function, *it)))
        };
        let continued = BTreeSet::from_iter(direct.iter().chain(&wrapped).flat_map(inner));
        wrapped.retain(|site| {
            site.calls.last().is_some_and(|it| !continued.contains(&(site.function, *it)))
        });
        for site in direct.into_iter().chain(wrapped) {
            calls.sites.entry(site.function).or_default().push(site);
        }
        calls
    }

    /// Lists the user's functions and classes that a call may run.
    pub(super) fn callees(&self, call: ExpressionId) -> &[ScopeId] {
        self.callees.get(&call).map_or(&[], Vec::as_slice)
    }

    /// Lists the user's functions and classes that an expression may be, wrapped or not.
    pub(super) fn functions(&self, id: ExpressionId) -> Vec<ScopeId> {
        self.meant(id, MOST_HOPS).iter().map(|site| site.function).collect()
    }

    /// Lists what a parameter may hold, or the part of that which `steps` lead to. `caller` is the
    /// call that is meant, where that is known.
    pub(super) fn given(
        &self,
        function: ScopeId,
        parameter: usize,
        steps: &[Step],
        caller: Option<ExpressionId>,
    ) -> Vec<Part> {
        let all = Vec::from_iter(self.sites.get(&function).into_iter().flatten());
        let those = |is_it: &dyn Fn(ExpressionId) -> bool| {
            let sites = all.iter().filter(|site| site.calls.last().is_some_and(|it| is_it(*it)));
            Some(Vec::from_iter(sites.copied())).filter(|sites| !sites.is_empty())
        };
        let sites = those(&|call| Some(call) == caller)
            .or_else(|| those(&|call| self.program.is_on_lines(call)))
            .unwrap_or_else(|| all.clone());
        let (mut parts, mut takes_default) = (Vec::new(), sites.is_empty());
        for site in sites {
            takes_default |= !self.hands(site, parameter, steps, &mut parts);
        }
        let default = self.program.code[function].parameters[parameter].default;
        parts.extend(default.filter(|_| takes_default).map(|value| (value, steps.to_vec())));
        parts
    }

    /// Lists the positional arguments that go to the user's functions, each with its parameter's name.
    pub(super) fn positional_names(&self) -> Vec<(ExpressionId, ScopeId, &'a str)> {
        let named = self.sites.values().flatten().flat_map(|site| {
            let parameters = self.program.code[site.function].parameters.iter();
            let parameters = parameters.take_while(|it| it.passing == Passing::ByPositionOrKeyword);
            (self.positional(site).into_iter().take_while(|it| !self.is_unpacked(*it)))
                .zip(parameters.skip(site.is_bound.into()))
                .map(|(value, parameter)| (value, site.function, parameter.name.as_str()))
        });
        named.collect()
    }

    /// Adds what a site may hand to a parameter, and tells whether it surely hands it something.
    fn hands(&self, site: &Site, index: usize, steps: &[Step], parts: &mut Vec<Part>) -> bool {
        let program = self.program;
        let parameter = &program.code[site.function].parameters[index];
        let positional = self.positional(site);
        let plain = positional.iter().take_while(|it| !self.is_unpacked(**it)).count();
        let Some(position) = index.checked_sub(site.is_bound.into()) else { return true };
        let arguments = || site.calls.iter().rev().flat_map(|call| program.arguments(*call));
        let inside = |step: Step| [&[step], steps].concat();
        let (keyword, steps) = match (parameter.passing, steps) {
            (Passing::OtherPositions, _) => {
                let steps = steps.get(1..).unwrap_or_default();
                parts.extend(positional.iter().skip(position).map(|it| (*it, steps.to_vec())));
                return true;
            }
            (Passing::OtherKeywords, [Step::Field(name), rest @ ..]) => (name, rest),
            (Passing::OtherKeywords, _) => {
                let named =
                    arguments().filter(|it| it.keyword.is_some() || self.is_mapping(it.value));
                parts.extend(named.map(|it| (it.value, Vec::new())));
                return true;
            }
            _ => (&parameter.name, steps),
        };
        let by_position = parameter.passing == Passing::ByPositionOrKeyword;
        let value = arguments().find(|it| it.keyword.as_ref() == Some(keyword)).map(|it| it.value);
        let value = value.or(positional[..plain].get(position).copied().filter(|_| by_position));
        if let Some(value) = value {
            parts.push((value, steps.to_vec()));
            return true;
        }
        if by_position && let Some(unpacked) = positional.get(plain) {
            parts.push((*unpacked, inside(Step::Item(position - plain))));
            let later = positional[plain + 1..].iter();
            parts.extend(later.map(|it| (*it, steps.to_vec())));
        }
        let mut is_sure = false;
        for mapping in arguments().map(|it| it.value).filter(|it| self.is_mapping(*it)) {
            parts.push((mapping, [&[Step::Field(keyword.clone())], steps].concat()));
            is_sure |= self.has_key(mapping, keyword);
        }
        is_sure
    }

    fn positional(&self, site: &Site) -> Vec<ExpressionId> {
        let program = self.program;
        let all = site.calls.iter().flat_map(|call| {
            let is_own = self.callees(*call).contains(&site.function);
            let count = if is_own || program.called(*call) == "partial" { usize::MAX } else { 0 };
            program.positional(*call).skip((!is_own).into()).take(count)
        });
        all.filter(|it| !self.is_mapping(*it)).collect()
    }

    fn is_unpacked(&self, id: ExpressionId) -> bool {
        matches!(self.program.form(id), Form::Unpacked(_))
    }

    fn is_mapping(&self, id: ExpressionId) -> bool {
        self.is_unpacked(id) && self.program.text(id).starts_with("**")
    }

    fn has_key(&self, unpacked: ExpressionId, key: &str) -> bool {
        let program = self.program;
        let Form::Unpacked(mapping) = program.form(unpacked) else { return false };
        let mapping = program.resolved(*mapping);
        match program.form(mapping) {
            Form::Dict(entries) => {
                entries.iter().any(|it| it.0.and_then(|it| program.string(it)) == Some(key))
            }
            _ => program.called(mapping) == "dict" && program.keyword(mapping, key).is_some(),
        }
    }

    /// Lists the functions that an expression may be, each with the arguments that it has so far.
    fn meant(&self, id: ExpressionId, hops: usize) -> Vec<Site> {
        let program = self.program;
        let Some(hops) = hops.checked_sub(1) else { return Vec::new() };
        let plain = |function, is_bound| Site { function, calls: Vec::new(), is_bound };
        match program.form(id) {
            Form::Lambda(function) => return vec![plain(*function, false)],
            Form::Call(..) => return self.wrapped(id, hops),
            Form::Either(options) => {
                return options.iter().flat_map(|it| self.meant(*it, hops)).collect();
            }
            Form::Attribute(_, name) if program.import_path(id).is_none() => {
                let methods = self.methods.get(name.as_str()).into_iter().flatten();
                let is_static = |method: ScopeId| {
                    program.code[method]
                        .decorators
                        .iter()
                        .any(|it| program.last_name(*it) == "staticmethod")
                };
                return methods.map(|method| plain(*method, !is_static(*method))).collect();
            }
            _ => {}
        }
        let (mut sites, mut values) = (Vec::new(), Vec::new());
        for binding in program.bindings(id) {
            match &program.code[binding].source {
                Source::Definition(scope) => {
                    let constructor = self.method_of(*scope, "__init__");
                    sites.push(plain(constructor.unwrap_or(*scope), constructor.is_some()));
                }
                Source::Value(value, steps) if steps.is_empty() => values.push(*value),
                _ => {}
            }
        }
        // A name that is assigned over and over holds data, and following each value would not end.
        let hops = if values.len() > 1 { hops / values.len() } else { hops };
        sites.extend(values.into_iter().flat_map(|value| self.meant(value, hops)));
        sites
    }

    fn method_of(&self, class: ScopeId, name: &str) -> Option<ScopeId> {
        let mut methods = self.methods.get(name).into_iter().flatten().copied();
        methods.find(|method| self.program.code[*method].parent == Some(class))
    }

    /// A call whose first argument is a function, as in `partial(f, …)` and `jit(f)`, is taken to
    /// wrap it, and to pass its keywords on.
    fn wrapped(&self, call: ExpressionId, hops: usize) -> Vec<Site> {
        let first = self.program.positional(call).next();
        let mut sites = first.map_or(Vec::new(), |first| self.meant(first, hops));
        if self.program.called(call) != "partial" {
            sites.retain(|site| self.program.code[site.function].kind == ScopeKind::Function);
        }
        sites.iter_mut().for_each(|site| site.calls.push(call));
        sites
    }
}
