//! The names that a logical line binds and uses. Names are kept as hashes.

use crate::literals;
use crate::tokens::{Kind, Token, hash};

/// Code that finds functions by computed names counts as using this one.
pub(crate) const ANY: u64 = 0;

/// Decorators that neither call their function nor hand it to anything that will.
const PASSIVE_DECORATORS: [&[u8]; 16] = [
    b"jit",
    b"vmap",
    b"checkpoint",
    b"remat",
    b"custom_vjp",
    b"custom_jvp",
    b"named_call",
    b"autotune",
    b"heuristics",
    b"cache",
    b"lru_cache",
    b"contextmanager",
    b"dataclass",
    b"staticmethod",
    b"classmethod",
    b"property",
];

/// What `unittest` and pytest look for at the top of a module, apart from its tests.
const FIXTURES: [&[u8]; 9] = [
    b"setUpModule",
    b"tearDownModule",
    b"load_tests",
    b"setup_module",
    b"teardown_module",
    b"setup_function",
    b"teardown_function",
    b"collect_ignore",
    b"collect_ignore_glob",
];

/// Appends the names through which the line may reach a function or read a variable.
pub(crate) fn add_used(tokens: &[Token], names: &mut Vec<u64>) {
    let is_import = is_import(tokens);
    let own = definition(tokens).or(constant(tokens));
    let is_parameter = |index: usize| {
        tokens[0].text == b"def"
            && tokens[index].depth == 1
            && matches!(tokens[index - 1].text, b"(" | b",")
    };
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            // Importing a function does not call it. Only a new name for it must be followed.
            _ if is_import && tokens.get(index + 1).is_none_or(|next| next.text != b"as") => {}
            Kind::Word if own == Some(index) || is_parameter(index) => {}
            Kind::Word if looks_up_names(tokens, index) => names.push(ANY),
            Kind::Word => names.push(hash(token.text)),
            // A string can name a function, as in `getattr(ops, "add")`.
            Kind::String | Kind::Template => {
                let (_, body) = literals::split_string(token.text);
                if token.kind == Kind::Template || !body.contains(&b' ') {
                    let words = body.split(|&byte| !literals::is_in_word(byte));
                    names.extend(words.filter(|word| !word.is_empty()).map(hash));
                }
            }
            _ => {}
        }
    }
}

/// Appends the names that the line binds, and perhaps others that stand among them.
pub(crate) fn add_bound(tokens: &[Token], names: &mut Vec<u64>) {
    let assigns = |token: &Token| {
        token.depth == 0 && token.kind == Kind::Operator && token.text.ends_with(b"=")
    };
    let targets = match tokens[0].text {
        b"import" | b"from" | b"for" | b"with" | b"del" => tokens,
        _ if definition(tokens).is_some() => &tokens[1..2],
        _ => &tokens[..tokens.iter().rposition(assigns).unwrap_or(0)],
    };
    let words = targets.iter().filter(|token| token.kind == Kind::Word);
    names.extend(words.map(|token| hash(token.text)));
}

pub(crate) fn is_import(tokens: &[Token]) -> bool {
    matches!(tokens[0].text, b"import" | b"from")
}

/// For the head of a function or a class, returns the index of its name.
pub(crate) fn definition(tokens: &[Token]) -> Option<usize> {
    let keyword = usize::from(tokens[0].text == b"async");
    let name = keyword + 1;
    (name < tokens.len() && matches!(tokens[keyword].text, b"def" | b"class")).then_some(name)
}

/// For `NAME = value`, where the value calls nothing, returns the index of the name.
pub(crate) fn constant(tokens: &[Token]) -> Option<usize> {
    let [name, next, ..] = tokens else { return None };
    if name.kind != Kind::Word || !matches!(next.text, b"=" | b":") {
        return None;
    }
    let assignments = tokens.iter().filter(|token| matches!(token.text, b"=" | b":=")).count();
    (assignments == 1 && count_calls(tokens) == 0).then_some(0)
}

/// Counts what looks like a call. That includes the parameters of a `def`.
pub(crate) fn count_calls(tokens: &[Token]) -> usize {
    let is_call = |pair: &&[Token]| {
        pair[1].kind == Kind::Template
            || (pair[1].text == b"(" && matches!(pair[0].kind, Kind::Word | Kind::Close))
    };
    tokens.windows(2).filter(is_call).count()
}

/// `tokens` start with `@`. `partial(jax.jit, …)` counts as `jax.jit`.
pub(crate) fn is_passive_decorator(tokens: &[Token]) -> bool {
    let mut paths = tokens.split(|token| matches!(token.text, b"(" | b"," | b")"));
    let mut next_name = || paths.next().and_then(|path| Some(path.last()?.text));
    let name =
        next_name().and_then(|name| if name == b"partial" { next_name() } else { Some(name) });
    name.is_some_and(|name| PASSIVE_DECORATORS.contains(&name))
}

/// Whether something outside the program's own code looks for this name: Python, or a test runner
/// that prepares to run any of a module's tests.
pub(crate) fn is_hook(name: &[u8]) -> bool {
    let starts: [&[u8]; 2] = [b"__", b"pytest"];
    starts.iter().any(|start| name.starts_with(start)) || FIXTURES.contains(&name)
}

/// Whether a test runner would call a function or a class of this name.
pub(crate) fn is_test(name: &[u8]) -> bool {
    let starts: [&[u8]; 4] = [b"test", b"Test", b"setup_", b"teardown_"];
    starts.iter().any(|start| name.starts_with(start))
}

fn looks_up_names(tokens: &[Token], index: usize) -> bool {
    let is_attribute = || index > 0 && tokens[index - 1].text == b".";
    match tokens[index].text {
        b"globals" | b"locals" | b"vars" | b"eval" | b"exec" => !is_attribute(),
        b"__dict__" | b"getmembers" | b"attrgetter" | b"Fire" => true,
        // These return all of a module's names.
        b"run_path" | b"run_module" => true,
        b"getattr" => {
            let rest = &tokens[index..];
            let depth = rest[0].depth + 1;
            let comma = rest.iter().position(|token| token.text == b"," && token.depth == depth);
            let is_literal = comma.is_some_and(|comma| match &rest[comma + 1..] {
                [name, end, ..] => name.kind == Kind::String && matches!(end.text, b"," | b")"),
                _ => false,
            });
            !is_literal
        }
        _ => false,
    }
}
