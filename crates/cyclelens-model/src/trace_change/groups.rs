//! Pairs the ops of two traces by where they come from.
//!
//! XLA numbers its ops anew at each compile, and may split the same code into more of them or fewer.
//! So all the ops that come from one place form a group, and groups are paired. The first round asks
//! most of a pair. Each later one asks less, of the ops that are still left.

use std::collections::BTreeMap;

use crate::{Clue, KernelReport, Place, is_generic, unnumbered};

/// The indices of its ops in the earlier trace, and in the later one. One list may be empty.
pub(super) type Group = [Vec<usize>; 2];

/// Where an op comes from. The fields that a round does not ask about are empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key<'a> {
    /// Ops of different classes are never paired.
    class: Class<'a>,
    /// Its name without its number. XLA names a fusion after what is in it, so all have the same.
    kind: &'a str,
    scope: &'a str,
    stack: Vec<Frame<'a>>,
    /// Its program, or a GPU kernel's grid.
    variant: String,
    types: Option<&'a String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Frame<'a> {
    /// A line of the later trace.
    At(Place),
    /// A line of the earlier one, which the later has no more.
    Gone(&'a Place),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class<'a> {
    pub(super) is_outside_steps: bool,
    /// The kind of core that it runs on, if that works beside the main ones.
    pub(super) side_core: Option<&'a String>,
}

/// Returns the part of a key that must be equal, or None if the op takes no part in this round.
type Round = for<'a> fn(&Key<'a>) -> Option<Key<'a>>;

const ROUNDS: [Round; 8] = [
    |key| Some(key.clone()),
    // Its shapes or its program have changed.
    |key| Some(key.loose()),
    // XLA has made another kind of op of it.
    |key| key.has_source().then(|| Key { kind: "", ..key.loose() }),
    // It is called from elsewhere.
    |key| key.has_source().then(|| key.innermost()),
    // A scope was renamed.
    |key| key.has_source().then(|| key.loose().without_scope()),
    |key| key.has_source().then(|| key.innermost().without_scope()),
    // Its source has moved where it cannot be followed.
    |key| {
        let is_named = !key.scope.is_empty() || !is_generic(key.kind);
        is_named.then(|| Key { stack: Vec::new(), ..key.loose() })
    },
    // It has a name of its own, and no source or scope that can be followed.
    |key| (!is_generic(key.kind)).then(|| Key { stack: Vec::new(), ..key.loose().without_scope() }),
];

impl<'a> Key<'a> {
    /// `moved` says where one of its lines is in the later trace.
    pub(super) fn of(
        op: &'a KernelReport,
        class: Class<'a>,
        moved: &dyn Fn(&Place) -> Option<Place>,
    ) -> Key<'a> {
        let (name, variant) = (&op.identity.name, &op.identity.variant);
        let frame = |place| moved(place).map_or(Frame::Gone(place), Frame::At);
        Key {
            class,
            kind: kind_of(op),
            scope: op.runs.traced.as_ref().map_or("", |traced| &traced.scope),
            stack: op.launch.iter().map(frame).collect(),
            variant: variant.plain(),
            types: variant.clues.get(&Clue::Types).filter(|_| !is_generic(name)),
        }
    }

    pub(super) fn without_scope(self) -> Key<'a> {
        Key { scope: "", ..self }
    }

    fn has_source(&self) -> bool {
        !self.stack.is_empty()
    }

    fn loose(&self) -> Key<'a> {
        Key { variant: String::new(), types: None, ..self.clone() }
    }

    fn innermost(&self) -> Key<'a> {
        Key { stack: self.stack.iter().take(1).cloned().collect(), ..self.loose() }
    }
}

/// Returns the op's name without its number, or `fusion` for any of XLA's fusions.
pub fn kind_of(op: &KernelReport) -> &str {
    let name = &op.identity.name;
    if name.contains("fusion") && !op.is_annotated() { "fusion" } else { unnumbered(name) }
}

/// Every op ends in exactly one group.
pub(super) fn pair(keys: &[Vec<Key>; 2]) -> Vec<Group> {
    let mut left: Group = keys.each_ref().map(|keys| Vec::from_iter(0..keys.len()));
    let mut groups = Vec::new();
    for round in ROUNDS {
        for group in alike(keys, &mut left, round) {
            if group.iter().any(Vec::is_empty) {
                left.iter_mut().zip(group).for_each(|(left, ops)| left.extend(ops));
            } else {
                groups.push(group);
            }
        }
    }
    groups.extend(alike(keys, &mut left, |key| Some(key.loose())));
    groups
}

/// Takes out of `left` the ops that have a part in `round`, in groups of equals.
fn alike(keys: &[Vec<Key>; 2], left: &mut Group, round: Round) -> Vec<Group> {
    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    for (side, left) in left.iter_mut().enumerate() {
        left.retain(|&op| {
            let key = round(&keys[side][op]);
            key.map(|key| groups.entry(key).or_default()[side].push(op)).is_none()
        });
    }
    groups.into_values().collect()
}
