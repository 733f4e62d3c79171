//! The user's files, and which bindings each name in them may mean.

use std::collections::{BTreeMap, HashMap};

use cyclelens_source::Texts;
use cyclelens_source::code::{
    self, Argument, BindingId, Code, ExpressionId, Form, Place, ScopeId, ScopeKind, Source,
};

/// How many aliases, imports or wrappers are followed in a row. They can form a circle.
pub(super) const MOST_HOPS: usize = 8;

pub(super) struct Program<'a> {
    pub(super) code: Code,
    texts: &'a Texts,
    /// The lines of the kernel, of its launch and of that one's callers, each with its file.
    pub(super) lines: Vec<(ScopeId, u32)>,
    bound: HashMap<ScopeId, BTreeMap<String, Vec<BindingId>>>,
    /// Each file's path as a module's name, from the root: `.home.me.ops.matmul`.
    modules: Vec<(String, ScopeId)>,
}

impl<'a> Program<'a> {
    pub(super) fn new(texts: &'a Texts, lines: &[(String, u32)]) -> Program<'a> {
        let code = code::read(texts.iter().map(|(path, text)| (path.as_str(), text.as_str())));
        let mut bound = HashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (index, binding) in code.bindings.iter().enumerate() {
            let names = bound.entry(binding.scope).or_default();
            names.entry(binding.name.clone()).or_default().push(BindingId(index));
        }
        let files = code.scopes.iter().filter(|scope| scope.kind == ScopeKind::File);
        let lines = lines.iter().filter_map(|(path, line)| {
            Some((files.clone().find(|file| file.name == *path)?.file, *line))
        });
        let lines = lines.collect();
        let modules = files
            .map(|file| (dotted(&file.name).trim_end_matches(".__init__").to_owned(), file.file));
        let modules = modules.collect();
        Program { code, texts, lines, bound, modules }
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = ExpressionId> + use<> {
        (0..self.code.expressions.len()).map(ExpressionId)
    }

    pub(super) fn form(&self, id: ExpressionId) -> &Form {
        &self.code[id].form
    }

    pub(super) fn count(&self, id: ExpressionId) -> Option<u64> {
        if let Form::Count(count) = self.form(id) { Some(*count) } else { None }
    }

    pub(super) fn string(&self, id: ExpressionId) -> Option<&str> {
        if let Form::String(text) = self.form(id) { Some(text) } else { None }
    }

    pub(super) fn path(&self, id: ExpressionId) -> &str {
        &self.code[self.code[self.code[id].scope].file].name
    }

    pub(super) fn text(&self, id: ExpressionId) -> &str {
        self.texts[self.path(id)].as_str().get(self.code[id].bytes.clone()).unwrap_or_default()
    }

    /// Lists the expression, and those that it stands in.
    pub(super) fn outwards(&self, id: ExpressionId) -> impl Iterator<Item = ExpressionId> {
        std::iter::successors(Some(id), |id| self.code[*id].parent)
    }

    /// Lists the scope, and those that it stands in.
    pub(super) fn scopes_around(&self, id: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(id), |id| self.code[*id].parent)
    }

    /// Lists the expression, and all that stand in it.
    pub(super) fn inwards(&self, id: ExpressionId) -> Vec<ExpressionId> {
        let (mut all, mut done) = (vec![id], 0);
        while let Some(next) = all.get(done) {
            all.extend(self.form(*next).parts());
            done += 1;
        }
        all
    }

    pub(super) fn is_on_lines(&self, id: ExpressionId) -> bool {
        self.lines_in(self.code[id].scope, &self.code[id].place).next().is_some()
    }

    pub(super) fn holds_lines(&self, id: ScopeId) -> bool {
        self.lines_in(id, &self.code[id].place).next().is_some()
    }

    fn lines_in(&self, scope: ScopeId, place: &Place) -> impl Iterator<Item = u32> {
        let (file, span) = (self.code[scope].file, place.start.0..=place.end.0);
        self.lines.iter().filter(move |it| it.0 == file && span.contains(&it.1)).map(|it| it.1)
    }

    /// Returns no arguments for what is not a call.
    pub(super) fn arguments(&self, call: ExpressionId) -> &[Argument] {
        if let Form::Call(_, arguments) = self.form(call) { arguments } else { &[] }
    }

    pub(super) fn positional(&self, call: ExpressionId) -> impl Iterator<Item = ExpressionId> {
        self.arguments(call).iter().filter(|it| it.keyword.is_none()).map(|it| it.value)
    }

    pub(super) fn keyword(&self, call: ExpressionId, name: &str) -> Option<ExpressionId> {
        let is_it = |argument: &&Argument| argument.keyword.as_deref() == Some(name);
        self.arguments(call).iter().find(is_it).map(|it| it.value)
    }

    pub(super) fn argument(
        &self,
        call: ExpressionId,
        at: usize,
        name: &str,
    ) -> Option<ExpressionId> {
        self.keyword(call, name).or_else(|| self.positional(call).nth(at))
    }

    /// Returns the last part of the name of what is called, such as `BlockSpec`, or else nothing.
    pub(super) fn called(&self, call: ExpressionId) -> &str {
        if let Form::Call(callee, _) = self.form(call) { self.last_name(*callee) } else { "" }
    }

    /// Returns the last part of a name. What was imported has the name that its module gives it.
    pub(super) fn last_name(&self, id: ExpressionId) -> &str {
        let mut id = id;
        for _ in 0..MOST_HOPS {
            let name = match self.form(id) {
                Form::Attribute(_, name) => return name,
                Form::Name(name) => name,
                _ => break,
            };
            match self.in_effect(id, name).first().map(|it| &self.code[*it].source) {
                Some(Source::Import(path)) => return path.rsplit('.').next().unwrap_or(name),
                Some(Source::Value(alias, steps))
                    if steps.is_empty() && matches!(self.form(*alias), Form::Attribute(..)) =>
                {
                    id = *alias;
                }
                _ => return name,
            }
        }
        ""
    }

    /// For a name that comes from an import, returns its whole path: `jax.numpy.ones`.
    pub(super) fn import_path(&self, id: ExpressionId) -> Option<String> {
        match self.form(id) {
            Form::Attribute(owner, name) => Some(format!("{}.{name}", self.import_path(*owner)?)),
            Form::Name(name) => self.in_effect(id, name).iter().find_map(|it| self.imported(*it)),
            _ => None,
        }
    }

    /// Lists what a name may be bound to in the user's files. The name may be a module's attribute.
    pub(super) fn bindings(&self, id: ExpressionId) -> Vec<BindingId> {
        match self.form(id) {
            Form::Name(name) => {
                let file = self.code[self.code[id].scope].file;
                self.through_imports(self.in_effect(id, name), file, name, MOST_HOPS)
            }
            _ => self.import_path(id).map_or(Vec::new(), |path| self.exported(&path, MOST_HOPS)),
        }
    }

    /// Follows a name that has one value to that value.
    pub(super) fn resolved(&self, id: ExpressionId) -> ExpressionId {
        let value = |id: &ExpressionId| match self.bindings(*id)[..] {
            [only] => match &self.code[only].source {
                Source::Value(value, steps) if steps.is_empty() => Some(*value),
                _ => None,
            },
            _ => None,
        };
        std::iter::successors(Some(id), value).take(MOST_HOPS).last().unwrap_or(id)
    }

    pub(super) fn bound_in(&self, scope: ScopeId, name: &str) -> &[BindingId] {
        self.bound.get(&scope).and_then(|names| names.get(name)).map_or(&[], Vec::as_slice)
    }

    /// Lists the bindings of a name that can hold where `user` stands.
    fn in_effect(&self, user: ExpressionId, name: &str) -> Vec<BindingId> {
        let user = &self.code[user];
        let binds = |scope: &ScopeId| {
            let is_seen = *scope == user.scope || self.code[*scope].kind != ScopeKind::Class;
            let is_bound = |it: &BindingId| !matches!(self.code[*it].source, Source::Appended(_));
            is_seen && self.bound_in(*scope, name).iter().any(is_bound)
        };
        let Some(scope) = self.scopes_around(user.scope).find(binds) else { return Vec::new() };
        self.holding(scope, name, (scope == user.scope).then_some(user.place.start))
    }

    /// Lists the bindings that can hold at a point of a scope, or else when it launches the kernel.
    pub(super) fn holding(
        &self,
        scope: ScopeId,
        name: &str,
        at: Option<(u32, u32)>,
    ) -> Vec<BindingId> {
        let all = self.bound_in(scope, name);
        if all.len() < 2 {
            return all.to_vec();
        }
        let at = at.unwrap_or_else(|| (self.last_own_line(scope).unwrap_or(u32::MAX), 0));
        let is_before = |id: &BindingId| self.code[*id].is_certain && self.code[*id].from <= at;
        let Some(last) = all.iter().rposition(is_before) else { return all.to_vec() };
        let later = all[last + 1..].iter().filter(|id| !self.code[**id].is_certain);
        [&all[last]].into_iter().chain(later).copied().collect()
    }

    /// Finds the last of the lines that is in the scope, and in no function of it.
    fn last_own_line(&self, id: ScopeId) -> Option<u32> {
        let inner =
            self.code.scopes.iter().filter(|it| it.parent == Some(id) && !it.name.is_empty());
        let is_own = |line: &u32| {
            !inner.clone().any(|it| (it.place.start.0..=it.place.end.0).contains(line))
        };
        self.lines_in(id, &self.code[id].place).filter(is_own).max()
    }

    fn imported(&self, id: BindingId) -> Option<String> {
        let Source::Import(path) = &self.code[id].source else { return None };
        let rest = path.trim_start_matches('.');
        if rest.len() == path.len() {
            return Some(path.clone());
        }
        let file = dotted(&self.code[self.code[self.code[id].scope].file].name);
        let package = file.rsplitn(path.len() - rest.len() + 1, '.').last()?;
        Some(format!("{package}.{rest}"))
    }

    /// Finds the bindings that a path such as `ops.matmul.BLOCK` means.
    fn exported(&self, path: &str, hops: usize) -> Vec<BindingId> {
        let Some((module, name)) = path.rsplit_once('.').filter(|_| hops > 0) else {
            return Vec::new();
        };
        let ending = format!(".{}", module.trim_start_matches('.'));
        let files = self.modules.iter().filter(|(whole, _)| whole.ends_with(&ending));
        let found = files.flat_map(|(_, file)| {
            self.through_imports(self.holding(*file, name, None), *file, name, hops - 1)
        });
        found.collect()
    }

    fn through_imports(
        &self,
        own: Vec<BindingId>,
        file: ScopeId,
        name: &str,
        hops: usize,
    ) -> Vec<BindingId> {
        // Only a name that the file does not bind can come from `import *`.
        let bindings = if own.is_empty() { self.bound_in(file, "*") } else { &own };
        let followed = bindings.iter().flat_map(|id| match self.imported(*id) {
            Some(path) => self.exported(&path.replace('*', name), hops),
            None => vec![*id],
        });
        followed.collect()
    }
}

fn dotted(path: &str) -> String {
    let path = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
    format!(".{}", path.trim_start_matches('/').replace(['/', '\\'], "."))
}
