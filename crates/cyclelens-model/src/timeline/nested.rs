//! Divides a stretch of one thread's time among its nested events.
//!
//! If `main` calls `load` for 50 ms and then `save` for 40 ms, those two are the parts of its time.
//! If it calls them for only 5 ms each, its time is one part.

use rustc_hash::FxHashMap;

use super::interval::Interval;

/// A call is a part of its own if it takes one in this many parts of the time.
const MOST_PARTS: i64 = 20;

/// A thread's events are in the order of their starts.
pub(super) struct Nested {
    pub(super) during: Interval,
    pub(super) key: u64,
    /// The index of the event around it.
    pub(super) parent: Option<usize>,
}

/// A call from one stack of callers, with its repeats.
#[derive(Default)]
struct Path {
    /// The index of its longest event. The path around all others has none.
    longest: Option<usize>,
    time: i64,
    callees: Vec<usize>,
}

/// Lists an event and those around it, the innermost first.
pub(super) fn outward(events: &[Nested], from: Option<usize>) -> impl Iterator<Item = usize> {
    std::iter::successors(from, |&at| events[at].parent)
}

/// Returns the index of each part's longest event, and its time. No instant is in two parts.
///
/// A time of up to `doubt` may be an error of measurement. A call whose key `is_whole` is not
/// divided, though a call inside it that takes most of the time stands for it.
pub(super) fn divide(
    events: &[Nested],
    during: Interval,
    doubt: i64,
    is_whole: impl Fn(u64) -> bool,
) -> Vec<(usize, i64)> {
    let paths = paths(events, during);
    let is_notable = |time: i64| time - doubt > during.length() / MOST_PARTS;
    let is_most = |time: i64| time - doubt > during.length() / 2;
    let (mut parts, mut open) = (Vec::new(), vec![0]);
    while let Some(path) = open.pop() {
        let Path { longest, time, ref callees } = paths[path];
        let is_whole = longest.is_some_and(|at| is_whole(events[at].key));
        let counts = |time| if is_whole { is_most(time) } else { is_notable(time) };
        let callees = callees.iter().copied().filter(|&callee| counts(paths[callee].time));
        let mut called: i64 = callees.clone().map(|callee| paths[callee].time).sum();
        match longest.is_none() || called > time / 2 {
            true => open.extend(callees),
            false => called = 0,
        }
        parts.extend(longest.zip(Some(time - called).filter(|&rest| is_notable(rest))));
    }
    parts
}

/// The first path is the one around all others.
fn paths(events: &[Nested], during: Interval) -> Vec<Path> {
    let first = events.partition_point(|event| event.during.start <= during.start);
    let end = events.partition_point(|event| event.during.start < during.end);
    let mut begun = Vec::from_iter(outward(events, first.checked_sub(1)));
    begun.reverse();
    let mut paths = vec![Path::default()];
    let mut numbers: FxHashMap<(usize, u64), usize> = FxHashMap::default();
    // Rounding can make events overlap, so each gets only what is left of the one around it.
    let mut seen = FxHashMap::from_iter([(None, (0, during))]);
    for at in begun.into_iter().chain(first..end) {
        let event = &events[at];
        let Some((caller, left)) = seen.get_mut(&event.parent) else { continue };
        let start = event.during.start.max(left.start);
        let own = Interval { start, end: event.during.end.min(left.end).max(start) };
        left.start = own.end;
        let path = *numbers.entry((*caller, event.key)).or_insert(paths.len());
        if path == paths.len() {
            paths[*caller].callees.push(path);
            paths.push(Path::default());
        }
        seen.insert(Some(at), (path, own));
        let Path { longest, time, .. } = &mut paths[path];
        *time += own.length();
        if longest.is_none_or(|it| event.during.overlap(during) > events[it].during.overlap(during))
        {
            *longest = Some(at);
        }
    }
    paths
}
