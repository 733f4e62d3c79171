//! Finds what was running on the host at each launch: the op, the Python functions and the scopes.

use std::collections::BTreeMap;

use cyclelens_text::frames::fold;
use rustc_hash::{FxHashMap, FxHashSet};

use super::events::{Events, Moment, Span};
use super::names::{Frame, Name};
use super::table::Table;

/// Annotations that differ only in their numbers, as `layer_7`, are one scope from this many on.
const MOST_NUMBERED: usize = 8;
/// Python's own limit on recursion is about this.
const DEEPEST: usize = 1024;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Site {
    /// The user's functions, innermost first.
    pub(super) stack: Vec<Frame>,
    /// The modules and the annotations, outermost first.
    pub(super) scopes: Vec<String>,
    /// Triton's runtime is on the stack.
    pub(super) is_in_triton: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) site: u32,
    /// The innermost op.
    pub(super) op: Option<u32>,
}

#[derive(Default)]
pub(super) struct Contexts {
    pub(super) sites: Table<Site>,
    pub(super) at: FxHashMap<Moment, Context>,
    /// The ops that leave their matrix products to ops inside them.
    pub(super) delegating: FxHashSet<u32>,
}

impl Contexts {
    pub(super) fn of(events: &Events, launches: impl Iterator<Item = Moment>) -> Contexts {
        let scopes = scopes(events);
        let pairs = events.gradients.values().filter_map(|[forward, back]| back.zip(*forward));
        let forward_of: FxHashMap<Moment, Moment> = pairs.collect();
        let mut contexts = Contexts::default();
        let mut known = FxHashMap::<(Vec<u32>, Option<u32>), u32>::default();
        let mut site_of = |sites: &mut Table<Site>, open: &[Span], forward: Option<u32>| {
            let counts = |&name: &u32| {
                scopes[name as usize].is_some() || matches!(*events.names[name], Name::Function(_))
            };
            let names = open.iter().map(|span| span.name).filter(counts).collect();
            *known.entry((names, forward)).or_insert_with_key(|(names, _)| {
                let own = Site::of(names, events, &scopes);
                let site = match forward {
                    Some(forward) => own.behind(&sites[forward]),
                    None => own,
                };
                sites.number(site)
            })
        };

        let mut forward_sites = FxHashMap::default();
        sweep(events, forward_of.values().copied().collect(), |moment, open| {
            forward_sites.insert(moment, site_of(&mut contexts.sites, open, None));
        });
        sweep(events, launches.collect(), |moment, open| {
            let is_op = |span: &&Span| matches!(*events.names[span.name], Name::Op(_));
            let mut ops = open.iter().rev().filter(is_op).map(|span| span.op);
            let forward =
                |op: u32| forward_sites.get(forward_of.get(&events.ops[op as usize].start)?);
            let forward = ops.clone().find_map(forward).copied();
            let op = ops.next();
            let work = op.and_then(|op| events.details[events.ops[op as usize].detail].work);
            if work.is_some_and(|work| work.flops > Some(0)) {
                contexts.delegating.extend(ops);
            }
            let site = site_of(&mut contexts.sites, open, forward);
            contexts.at.insert(moment, Context { site, op });
        });
        contexts
    }
}

impl Site {
    fn of(names: &[u32], events: &Events, scopes: &[Option<String>]) -> Site {
        let frames = names.iter().rev().filter_map(|&name| match &*events.names[name] {
            Name::Function(frame) => Some(frame),
            _ => None,
        });
        let mut stack = Vec::from_iter(frames);
        let is_in_triton = stack.iter().any(|it| it.file.ends_with("triton/runtime/jit.py"));
        fold(&mut stack, |frame| &frame.file);
        let mut scopes = Vec::from_iter(names.iter().filter_map(|&it| scopes[it as usize].clone()));
        scopes.dedup();
        Site { stack: stack.into_iter().cloned().collect(), scopes, is_in_triton }
    }

    /// The backward pass runs on a thread of its own, where none of the model's code is on the
    /// stack. So its kernels stand where the forward op does, unless the user wrote their backward.
    fn behind(self, forward: &Site) -> Site {
        let is_users = |frame: &Frame| !cyclelens_text::frames::is_library(&frame.file);
        let has_own = self.stack.first().is_some_and(is_users);
        let scopes = ["backward".to_owned()].into_iter().chain(forward.scopes.iter().cloned());
        Site {
            stack: if has_own { self.stack } else { forward.stack.clone() },
            scopes: scopes.collect(),
            is_in_triton: self.is_in_triton,
        }
    }
}

/// Gives `visit` each moment, with the events that are under way then, the outermost first.
fn sweep(events: &Events, mut moments: Vec<Moment>, mut visit: impl FnMut(Moment, &[Span])) {
    moments.sort_unstable();
    moments.dedup();
    for moments in moments.chunk_by(|a, b| a.thread == b.thread) {
        let mut spans = events.threads[moments[0].thread as usize].iter().peekable();
        let mut open: Vec<Span> = Vec::new();
        for &moment in moments {
            let is_open = |span: &Span| moment.time < span.during.end;
            open.retain(is_open);
            let begun = std::iter::from_fn(|| spans.next_if(|it| it.during.start <= moment.time));
            open.extend(begun.copied().filter(is_open));
            open.truncate(DEEPEST);
            visit(moment, &open);
        }
    }
}

/// Returns the scope of each name.
fn scopes(events: &Events) -> Vec<Option<String>> {
    let pattern = |scope: &str| {
        let mut marks =
            Vec::from_iter(scope.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }));
        marks.dedup_by(|a, b| a == b && *a == '*');
        String::from_iter(marks)
    };
    let mut counts = BTreeMap::<String, usize>::new();
    for scope in events.names.iter().filter_map(Name::scope) {
        *counts.entry(pattern(scope)).or_default() += 1;
    }
    let shown = |scope: &str| {
        let joined = Some(pattern(scope)).filter(|it| counts[it] >= MOST_NUMBERED);
        // In a scope, parentheses stand for a transform, as in `jit(step)`.
        joined.as_deref().unwrap_or(scope).replace('(', "[").replace(')', "]")
    };
    events.names.iter().map(|name| name.scope().map(shown)).collect()
}
