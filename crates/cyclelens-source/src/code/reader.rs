//! Fills the tables from tree-sitter's trees.

use tree_sitter::Node;

use super::constants;
use super::tables::{
    Argument, Binding, Code, Expression, ExpressionId, Form, Parameter, Passing, Place, Scope,
    ScopeId, ScopeKind, Source, Step, Store,
};
use crate::syntax::tree;

/// Generated code can nest deeper than the stack allows. What lies deeper than this is not read.
const MOST_DEPTH: usize = 100;

const OPERATORS: [&str; 13] = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "@"];

/// Reads files, given as their paths and texts. Code with syntax errors gives what it can.
pub fn read<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Code {
    let mut code = Code::default();
    for (path, text) in files {
        let Some(tree) = tree(text) else { continue };
        let scope = ScopeId(code.scopes.len());
        let mut reader = Reader { code: &mut code, text, scope, is_certain: true, depth: 0 };
        reader.open(ScopeKind::File, path, tree.root_node());
        reader.statement(tree.root_node());
    }
    code
}

struct Reader<'a> {
    code: &'a mut Code,
    text: &'a str,
    scope: ScopeId,
    /// The statement is under no branch or loop of its scope.
    is_certain: bool,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn statement(&mut self, node: Node) {
        if self.depth >= MOST_DEPTH {
            return;
        }
        self.depth += 1;
        let was_certain = self.is_certain;
        match node.kind() {
            "function_definition" | "class_definition" => self.definition(node, node),
            "decorated_definition" => {
                if let Some(definition) = node.child_by_field_name("definition") {
                    self.definition(definition, node);
                }
            }
            "import_statement" | "import_from_statement" => self.import(node),
            "assignment" | "augmented_assignment" => drop(self.assignment(node)),
            "return_statement" => {
                let results = self.expressions(node);
                self.code.scopes[self.scope.0].results.extend(results);
            }
            "for_statement" => {
                self.is_certain = false;
                self.iteration(node);
                let blocks = ["body", "alternative"].map(|field| node.child_by_field_name(field));
                blocks.into_iter().flatten().for_each(|block| self.statement(block));
            }
            // Neither has a part in what the program computes.
            "assert_statement" | "raise_statement" => {}
            "module" | "block" | "expression_statement" | "with_statement" | "ERROR" => {
                children(node).into_iter().for_each(|child| self.statement(child));
            }
            kind if kind.ends_with("_statement") || kind.ends_with("_clause") => {
                self.is_certain = false;
                children(node).into_iter().for_each(|child| self.statement(child));
            }
            _ => drop(self.expression(node)),
        }
        self.is_certain = was_certain;
        self.depth -= 1;
    }

    /// Reads a function, a lambda or a class. `whole` has its decorators too.
    fn definition(&mut self, node: Node, whole: Node) {
        let name = node.child_by_field_name("name").map_or("", |name| self.of(name));
        let is_class = node.kind() == "class_definition";
        let id =
            self.open(if is_class { ScopeKind::Class } else { ScopeKind::Function }, name, whole);
        if !name.is_empty() {
            self.bind(name, Source::Definition(id), whole);
        }
        for decorator in children(whole).into_iter().filter(|it| it.kind() == "decorator") {
            let expressions = self.expressions(decorator);
            self.code.scopes[id.0].decorators.extend(expressions);
        }
        let parameters = node.child_by_field_name("parameters").map(|list| self.parameters(list));
        let outer = (self.scope, self.is_certain);
        (self.scope, self.is_certain) = (id, true);
        for parameter in parameters.into_iter().flatten() {
            self.add_parameter(parameter);
        }
        match node.child_by_field_name("body") {
            Some(body) if node.kind() == "lambda" => {
                let result = self.expression(body);
                self.code.scopes[id.0].results.push(result);
            }
            Some(body) => self.statement(body),
            None => {}
        }
        (self.scope, self.is_certain) = outer;
    }

    fn open(&mut self, kind: ScopeKind, name: &str, node: Node) -> ScopeId {
        let id = ScopeId(self.code.scopes.len());
        let parent = (kind != ScopeKind::File).then_some(self.scope);
        self.code.scopes.push(Scope {
            kind,
            name: name.to_owned(),
            parent,
            file: parent.map_or(id, |parent| self.code[parent].file),
            place: place(node),
            parameters: Vec::new(),
            decorators: Vec::new(),
            results: Vec::new(),
        });
        id
    }

    fn parameters(&mut self, list: Node) -> Vec<Parameter> {
        let (mut parameters, mut usual) = (Vec::new(), Passing::ByPositionOrKeyword);
        for node in children(list) {
            let head = match node.kind() {
                "typed_parameter" => node.named_child(0),
                _ => node.child_by_field_name("name"),
            };
            let head = head.unwrap_or(node);
            let passing = match head.kind() {
                "identifier" => Some(usual),
                "list_splat_pattern" => Some(Passing::OtherPositions),
                "dictionary_splat_pattern" => Some(Passing::OtherKeywords),
                _ => None,
            };
            if matches!(head.kind(), "list_splat_pattern" | "keyword_separator") {
                usual = Passing::ByKeyword;
            }
            let name = self.of(head).trim_start_matches('*').to_owned();
            let default = node.child_by_field_name("value").map(|value| self.expression(value));
            parameters.extend(passing.map(|passing| Parameter { name, passing, default }));
        }
        parameters
    }

    fn add_parameter(&mut self, parameter: Parameter) {
        let scope = &mut self.code.scopes[self.scope.0];
        self.code.bindings.push(Binding {
            name: parameter.name.clone(),
            scope: self.scope,
            source: Source::Parameter(scope.parameters.len()),
            from: scope.place.start,
            is_certain: true,
        });
        scope.parameters.push(parameter);
    }

    fn import(&mut self, node: Node) {
        let module = node.child_by_field_name("module_name").map(|module| self.of(module));
        let inside = |name: &str| match module {
            Some(module) if module.ends_with('.') => format!("{module}{name}"),
            Some(module) => format!("{module}.{name}"),
            None => name.to_owned(),
        };
        if children(node).iter().any(|child| child.kind() == "wildcard_import") {
            self.bind("*", Source::Import(inside("*")), node);
        }
        for imported in node.children_by_field_name("name", &mut node.walk()) {
            let (name, path) = match ["alias", "name"].map(|it| imported.child_by_field_name(it)) {
                [Some(alias), Some(path)] => (self.of(alias), self.of(path)),
                // `import a.b` binds `a`.
                _ => [self.of(imported).split('.').next().unwrap_or_default(); 2].into(),
            };
            self.bind(name, Source::Import(inside(path)), node);
        }
    }

    /// Returns the value that is assigned.
    fn assignment(&mut self, node: Node) -> Option<ExpressionId> {
        let target = node.child_by_field_name("left")?;
        let value = node.child_by_field_name("right").map(|value| self.expression(value));
        let is_in_class = self.code[self.scope].kind == ScopeKind::Class;
        if is_in_class && node.child_by_field_name("type").is_some() {
            let name = self.of(target).to_owned();
            self.add_parameter(Parameter {
                name,
                passing: Passing::ByPositionOrKeyword,
                default: value,
            });
        } else if node.kind() == "augmented_assignment" {
            let old = self.expression(target);
            let form = Form::Arithmetic(old, self.operator(node), value?);
            let new = self.add(form, node);
            self.assign(target, new, Vec::new(), node);
        } else {
            self.assign(target, value?, Vec::new(), node);
        }
        value
    }

    /// Reads the head of a `for`, in a statement or a comprehension.
    fn iteration(&mut self, node: Node) {
        if let [Some(target), Some(items)] =
            ["left", "right"].map(|it| node.child_by_field_name(it))
        {
            let value = self.expression(items);
            self.assign(target, value, vec![Step::AnyItem], items);
        }
    }

    fn assign(&mut self, target: Node, value: ExpressionId, steps: Vec<Step>, statement: Node) {
        match target.kind() {
            "identifier" => self.bind(self.of(target), Source::Value(value, steps), statement),
            "pattern_list" | "tuple_pattern" | "list_pattern" if steps.len() < MOST_DEPTH => {
                let targets = children(target);
                let has_rest = targets.iter().any(|it| it.kind() == "list_splat_pattern");
                let items = match &self.code[value].form {
                    Form::Sequence(items) if steps.is_empty() && items.len() == targets.len() => {
                        items.clone()
                    }
                    _ => Vec::new(),
                };
                for (index, target) in targets.into_iter().enumerate() {
                    let step = if has_rest { Step::AnyItem } else { Step::Item(index) };
                    match items.get(index) {
                        Some(item) => self.assign(target, *item, Vec::new(), statement),
                        None => {
                            self.assign(target, value, [&steps[..], &[step]].concat(), statement)
                        }
                    }
                }
            }
            _ => {
                let target = self.expression(target);
                let field = match &self.code[target].form {
                    Form::Attribute(_, field) => field.clone(),
                    Form::Subscript(_, key) => match &self.code[*key].form {
                        Form::String(field) => field.clone(),
                        _ => return,
                    },
                    _ => return,
                };
                self.code.stores.push(Store { field, value, steps });
            }
        }
    }

    fn bind(&mut self, name: &str, source: Source, statement: Node) {
        let is_certain = self.is_certain && !matches!(source, Source::Appended(_));
        let (name, from) = (name.to_owned(), place(statement).end);
        self.code.bindings.push(Binding { name, scope: self.scope, source, from, is_certain });
    }

    fn expressions(&mut self, node: Node) -> Vec<ExpressionId> {
        children(node).into_iter().map(|child| self.expression(child)).collect()
    }

    fn expression(&mut self, node: Node) -> ExpressionId {
        if self.depth >= MOST_DEPTH {
            return self.add(Form::Other(Vec::new()), node);
        }
        self.depth += 1;
        let first = self.code.expressions.len();
        let inner = match node.kind() {
            "parenthesized_expression" => children(node).first().map(|it| self.expression(*it)),
            "assignment" => self.assignment(node),
            _ => None,
        };
        let id = inner.unwrap_or_else(|| {
            let form = self.form(node).unwrap_or(Form::Other(Vec::new()));
            if let Form::Count(_) = form {
                // The operands of a constant expression are no values of their own.
                self.code.expressions.truncate(first);
            }
            self.add(form, node)
        });
        self.depth -= 1;
        id
    }

    fn form(&mut self, node: Node) -> Option<Form> {
        let field = |name| node.child_by_field_name(name);
        Some(match node.kind() {
            "integer" => Form::Count(constants::literal(self.of(node))?),
            "true" | "false" => Form::Flag(node.kind() == "true"),
            "identifier" => Form::Name(self.of(node).to_owned()),
            "string" => {
                let content = children(node).into_iter().find(|it| it.kind() == "string_content");
                Form::String(content.map_or("", |it| self.of(it)).to_owned())
            }
            "attribute" => {
                let name = self.of(field("attribute")?).to_owned();
                Form::Attribute(self.expression(field("object")?), name)
            }
            "subscript" => match self.expressions(node)[..] {
                [value, index] => Form::Subscript(value, index),
                [value, ref indices @ ..] => {
                    Form::Subscript(value, self.add(Form::Other(indices.to_vec()), node))
                }
                [] => return None,
            },
            "slice" => Form::Slice(self.expressions(node)),
            "tuple" | "list" | "set" | "expression_list" => Form::Sequence(self.expressions(node)),
            "dictionary" => Form::Dict(Vec::from_iter(children(node).into_iter().map(|entry| {
                let key = entry.child_by_field_name("key").map(|key| self.expression(key));
                (key, self.expression(entry.child_by_field_name("value").unwrap_or(entry)))
            }))),
            "list_comprehension"
            | "set_comprehension"
            | "dictionary_comprehension"
            | "generator_expression" => {
                let was_certain = std::mem::replace(&mut self.is_certain, false);
                for clause in children(node).into_iter().filter(|it| it.kind() == "for_in_clause") {
                    self.iteration(clause);
                }
                self.is_certain = was_certain;
                let body = field("body")?;
                Form::Comprehension(
                    self.expression(body.child_by_field_name("value").unwrap_or(body)),
                )
            }
            "call" => self.call(node)?,
            "list_splat" | "dictionary_splat" => Form::Unpacked(*self.expressions(node).first()?),
            "binary_operator" => {
                let (left, right) =
                    (self.expression(field("left")?), self.expression(field("right")?));
                let operator = self.operator(node);
                let folded = match (&self.code[left].form, &self.code[right].form) {
                    (Form::Count(left), Form::Count(right)) => {
                        constants::fold(*left, operator, *right)
                    }
                    _ => None,
                };
                folded.map_or(Form::Arithmetic(left, operator, right), Form::Count)
            }
            "comparison_operator" => Form::Comparison(self.expressions(node)),
            "boolean_operator" => Form::Either(self.expressions(node)),
            "conditional_expression" => match self.expressions(node)[..] {
                [then, _, otherwise] => Form::Either(vec![then, otherwise]),
                _ => return None,
            },
            "named_expression" => {
                let value = self.expression(field("value")?);
                self.assign(field("name")?, value, Vec::new(), node);
                Form::Either(vec![value])
            }
            "lambda" => {
                let id = ScopeId(self.code.scopes.len());
                self.definition(node, node);
                Form::Lambda(id)
            }
            _ => Form::Other(self.expressions(node)),
        })
    }

    fn call(&mut self, node: Node) -> Option<Form> {
        let callee = self.expression(node.child_by_field_name("function")?);
        let list = node.child_by_field_name("arguments")?;
        let nodes = if list.kind() == "argument_list" { children(list) } else { vec![list] };
        let arguments = Vec::from_iter(nodes.into_iter().map(|node| {
            match ["name", "value"].map(|field| node.child_by_field_name(field)) {
                [Some(name), Some(value)] if node.kind() == "keyword_argument" => Argument {
                    keyword: Some(self.of(name).to_owned()),
                    value: self.expression(value),
                },
                _ => Argument { keyword: None, value: self.expression(node) },
            }
        }));
        if let (Form::Attribute(list, method), [item]) = (&self.code[callee].form, &arguments[..])
            && let Form::Name(name) = &self.code[*list].form
            && method == "append"
        {
            self.bind(&name.clone(), Source::Appended(item.value), node);
        }
        Some(Form::Call(callee, arguments))
    }

    fn operator(&self, node: Node) -> &'static str {
        let text = node.child_by_field_name("operator").map_or("", |operator| self.of(operator));
        OPERATORS.into_iter().find(|known| *known == text.trim_end_matches('=')).unwrap_or("")
    }

    fn add(&mut self, form: Form, node: Node) -> ExpressionId {
        let id = ExpressionId(self.code.expressions.len());
        for part in form.parts() {
            self.code.expressions[part.0].parent = Some(id);
        }
        let (place, bytes) = (place(node), node.byte_range());
        self.code.expressions.push(Expression {
            form,
            place,
            bytes,
            scope: self.scope,
            parent: None,
        });
        id
    }

    fn of(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }
}

/// Lists a node's named children, without comments.
fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|it| !it.is_extra() || it.is_error()).collect()
}

fn place(node: Node) -> Place {
    let [start, end] = [node.start_position(), node.end_position()];
    (start.row as u32 + 1, start.column as u32)..(end.row as u32 + 1, end.column as u32)
}
