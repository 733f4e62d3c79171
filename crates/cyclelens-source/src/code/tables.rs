//! What [`read`](super::read) makes of the files.

use std::ops::{Index, Range};

/// Lines from 1, and byte columns from 0.
pub type Place = Range<(u32, u32)>;

#[derive(Debug, Default)]
pub struct Code {
    /// Each comes after its parts.
    pub expressions: Vec<Expression>,
    pub scopes: Vec<Scope>,
    pub bindings: Vec<Binding>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExpressionId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BindingId(pub usize);

#[derive(Debug)]
pub struct Expression {
    pub form: Form,
    pub place: Place,
    pub bytes: Range<usize>,
    pub scope: ScopeId,
    pub parent: Option<ExpressionId>,
}

#[derive(Debug)]
pub enum Form {
    /// A whole number that is not negative, or arithmetic on literals that gives one.
    Count(u64),
    Flag(bool),
    String(String),
    Name(String),
    Attribute(ExpressionId, String),
    /// What is subscripted, and the subscript.
    Subscript(ExpressionId, ExpressionId),
    /// The bounds and the step that are written in `a:b:c`.
    Slice(Vec<ExpressionId>),
    /// A tuple, a list or a set.
    Sequence(Vec<ExpressionId>),
    /// Its keys and values. `**other` has no key.
    Dict(Vec<(Option<ExpressionId>, ExpressionId)>),
    /// A comprehension, with what it makes of each item.
    Comprehension(ExpressionId),
    Call(ExpressionId, Vec<Argument>),
    /// `*items` or `**entries`.
    Unpacked(ExpressionId),
    Arithmetic(ExpressionId, &'static str, ExpressionId),
    Comparison(Vec<ExpressionId>),
    /// It is one of these, as with `a or b` and `a if c else b`.
    Either(Vec<ExpressionId>),
    Lambda(ScopeId),
    Other(Vec<ExpressionId>),
}

#[derive(Debug)]
pub struct Argument {
    pub keyword: Option<String>,
    pub value: ExpressionId,
}

#[derive(Debug)]
pub struct Scope {
    pub kind: ScopeKind,
    /// A file's scope has the file's path, and a lambda has no name.
    pub name: String,
    pub parent: Option<ScopeId>,
    /// The scope of its file.
    pub file: ScopeId,
    /// With its decorators.
    pub place: Place,
    /// A class has its annotated fields here, as a dataclass takes them.
    pub parameters: Vec<Parameter>,
    pub decorators: Vec<ExpressionId>,
    /// What it returns or yields.
    pub results: Vec<ExpressionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeKind {
    File,
    Function,
    Class,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub passing: Passing,
    pub default: Option<ExpressionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    ByPositionOrKeyword,
    ByKeyword,
    /// `*args`
    OtherPositions,
    /// `**kwargs`
    OtherKeywords,
}

#[derive(Debug)]
pub struct Binding {
    /// `from module import *` binds `*`.
    pub name: String,
    pub scope: ScopeId,
    pub source: Source,
    /// From where on it holds.
    pub from: (u32, u32),
    /// It replaces the name's earlier bindings whenever its scope runs that far.
    pub is_certain: bool,
}

#[derive(Debug)]
pub enum Source {
    /// The part of the expression that the steps lead to. `a, b = pair` binds `b` to item 1.
    Value(ExpressionId, Vec<Step>),
    /// `name.append(item)` adds to what the name holds.
    Appended(ExpressionId),
    /// An index into its scope's parameters.
    Parameter(usize),
    /// A function or a class.
    Definition(ScopeId),
    /// The dotted path of a module or of a name in one. A relative path starts with its dots.
    Import(String),
}

/// Leads from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Item(usize),
    AnyItem,
    /// An attribute, or the entry of a dict that has this string as its key.
    Field(String),
}

/// `anything.field = value`, or `anything["field"] = value`.
#[derive(Debug)]
pub struct Store {
    pub field: String,
    pub value: ExpressionId,
    pub steps: Vec<Step>,
}

impl Form {
    /// Lists the expressions that stand directly in it. A lambda's body is in its own scope.
    pub fn parts(&self) -> Vec<ExpressionId> {
        match self {
            Form::Count(_) | Form::Flag(_) | Form::String(_) | Form::Name(_) | Form::Lambda(_) => {
                Vec::new()
            }
            Form::Attribute(part, _) | Form::Comprehension(part) | Form::Unpacked(part) => {
                vec![*part]
            }
            Form::Subscript(left, right) | Form::Arithmetic(left, _, right) => vec![*left, *right],
            Form::Slice(parts)
            | Form::Sequence(parts)
            | Form::Comparison(parts)
            | Form::Either(parts)
            | Form::Other(parts) => parts.clone(),
            Form::Dict(entries) => {
                entries.iter().flat_map(|(key, value)| key.iter().chain([value])).copied().collect()
            }
            Form::Call(callee, arguments) => {
                [*callee].into_iter().chain(arguments.iter().map(|it| it.value)).collect()
            }
        }
    }
}

impl Index<ExpressionId> for Code {
    type Output = Expression;

    fn index(&self, id: ExpressionId) -> &Expression {
        &self.expressions[id.0]
    }
}

impl Index<ScopeId> for Code {
    type Output = Scope;

    fn index(&self, id: ScopeId) -> &Scope {
        &self.scopes[id.0]
    }
}

impl Index<BindingId> for Code {
    type Output = Binding;

    fn index(&self, id: BindingId) -> &Binding {
        &self.bindings[id.0]
    }
}
