//! The expressions, scopes and bindings of some Python files, as flat tables.
//!
//! This is as much of Python as is needed to follow a value from where it is written to where it is
//! used. A statement leaves only its expressions and what it binds.

mod constants;
mod reader;
mod tables;

pub use reader::read;
pub use tables::{
    Argument, Binding, BindingId, Code, Expression, ExpressionId, Form, Parameter, Passing, Place,
    Scope, ScopeId, ScopeKind, Source, Step, Store,
};
