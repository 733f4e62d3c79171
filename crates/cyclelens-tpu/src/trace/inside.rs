//! The times between the events inside a kernel's launches, summed by the path between them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::counters::Counted;
use super::samples::Samples;
use super::skeleton::Skeleton;

/// Times are in picoseconds.
#[derive(Default)]
pub(super) struct Inside {
    pub(super) launches: u64,
    /// Of all the launches, from their starts to their ends. The paths' times should add up to this.
    pub(super) time: f64,
    pub(super) paths: FxHashMap<Path, Passes>,
    pub(super) scopes: BTreeMap<String, Scope>,
    /// By the loop's index in the skeleton.
    pub(super) loop_counters: BTreeMap<usize, Counted>,
    pub(super) has_markers: bool,
    pub(super) has_lanes: bool,
}

/// From one bundle up to another, round a loop's end if that comes no later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Path {
    pub(super) from: usize,
    pub(super) to: usize,
    /// It took too little time for all its bundles, so a branch was taken.
    pub(super) is_short: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Passes {
    pub(super) count: u64,
    pub(super) time: f64,
    /// Of that, what sync tracing recorded as waits.
    pub(super) waited: f64,
}

#[derive(Default)]
pub(super) struct Scope {
    pub(super) runs: u64,
    pub(super) time: f64,
    pub(super) counters: Counted,
}

/// An event inside one launch.
#[derive(Clone, Copy)]
pub(super) enum Mark<'a> {
    Marker(i64),
    Scope(&'a str),
    /// An instruction's ordinal, or else its bundle.
    Lane(Option<i64>, Option<i64>),
    Wait,
}

/// Starts, ends, and what they are.
pub(super) type Marks<'a> = [(i64, i64, Mark<'a>)];

impl Inside {
    pub(super) fn add(&mut self, other: Inside) {
        self.launches += other.launches;
        self.time += other.time;
        self.has_markers |= other.has_markers;
        self.has_lanes |= other.has_lanes;
        for (path, passes) in other.paths {
            self.paths.entry(path).or_default().add(passes);
        }
        for (name, scope) in other.scopes {
            let known = self.scopes.entry(name).or_default();
            (known.runs, known.time) = (known.runs + scope.runs, known.time + scope.time);
            known.counters.add(&scope.counters);
        }
        for (index, counters) in other.loop_counters {
            self.loop_counters.entry(index).or_default().add(&counters);
        }
    }

    /// `marks` are in order of their starts.
    pub(super) fn add_launch(
        &mut self,
        skeleton: &Skeleton,
        (start, end): (i64, i64),
        marks: &Marks,
        samples: &Samples,
        clock_ghz: f64,
    ) {
        self.launches += 1;
        self.time += (end - start) as f64;
        let mut anchors = self.anchors(skeleton, marks, samples);
        anchors.iter_mut().for_each(|(time, _)| *time = (*time).clamp(start, end));
        anchors.sort_by_key(|&(time, _)| time);
        anchors.dedup();
        anchors.push((end, skeleton.length()));
        let mut waits = marks.iter().filter(|(.., mark)| matches!(mark, Mark::Wait)).peekable();
        let (mut then, mut from) = (start, 0);
        let (mut is_first, mut last_path) = (true, None);
        for &(now, to) in &anchors {
            let cycles = (now - then) as f64 * clock_ghz / 1000.0;
            let is_forward = to > from || std::mem::take(&mut is_first);
            let length = match skeleton.loop_around(from, to) {
                _ if is_forward => to - from,
                Some(around) => around.bundles.len() - (from - to),
                None => continue,
            };
            // Events of different lines can swap places by a fraction of a cycle.
            if !is_forward && cycles < 1.0 {
                continue;
            }
            is_first = false;
            let mut waited = 0;
            while let Some(&&(wait_start, wait_end, _)) = waits.peek().filter(|wait| wait.0 < now) {
                waited += (wait_end.min(now) - wait_start.max(then)).max(0);
                if wait_end > now {
                    break;
                }
                waits.next();
            }
            if length > 0 {
                let path = Path { from, to, is_short: 2.0 * cycles < length as f64 };
                let time = (now - then) as f64;
                self.paths.entry(path).or_default().add(Passes {
                    count: 1,
                    time,
                    waited: time.min(waited as f64),
                });
                (then, last_path) = (now, Some(path));
            }
            from = to;
        }
        // An event can stand at the very end of the code, and the op ends a little after it.
        if let Some(passes) = last_path.and_then(|path| self.paths.get_mut(&path)) {
            passes.time += (end - then) as f64;
        }
        for (index, entry) in skeleton.loops.iter().enumerate().filter(|_| !samples.is_empty()) {
            let is_inside = |anchor: &(i64, usize)| entry.bundles.contains(&anchor.1);
            for stay in anchors
                .chunk_by(|a, b| is_inside(a) == is_inside(b))
                .filter(|stay| is_inside(&stay[0]))
            {
                samples.add_between(
                    stay[0].0,
                    stay[stay.len() - 1].0,
                    self.loop_counters.entry(index).or_default(),
                );
            }
        }
    }

    /// The times at which the kernel is known to have been at some bundle.
    fn anchors(
        &mut self,
        skeleton: &Skeleton,
        marks: &Marks,
        samples: &Samples,
    ) -> Vec<(i64, usize)> {
        let (mut anchors, mut lanes) = (Vec::with_capacity(marks.len() * 2), Vec::new());
        let mut latest = 0;
        for &(start, end, mark) in marks {
            match mark {
                Mark::Marker(id) => {
                    let Some(&bundle) = skeleton.markers.get(&id) else { continue };
                    (self.has_markers, latest) = (true, bundle);
                    anchors.push((start, bundle));
                }
                Mark::Scope(name) => {
                    let Some(instances) = skeleton.scopes.get(name) else { continue };
                    // Of the scopes with one name, it is the next one, or the first round the loop.
                    let next = instances.iter().find(|(first, _)| *first > latest || latest == 0);
                    let again = || {
                        instances
                            .iter()
                            .find(|(first, _)| skeleton.loop_around(latest, *first).is_some())
                    };
                    let Some(&(first, last)) = next.or_else(again) else { continue };
                    latest = first;
                    anchors.extend([(start, first), (end, last)]);
                    if !self.scopes.contains_key(name) {
                        self.scopes.insert(name.to_owned(), Scope::default());
                    }
                    if let Some(scope) = self.scopes.get_mut(name) {
                        (scope.runs, scope.time) =
                            (scope.runs + 1, scope.time + (end - start) as f64);
                        samples.add_between(start, end, &mut scope.counters);
                    }
                }
                Mark::Lane(ordinal, bundle) => {
                    let scheduled = ordinal
                        .and_then(|ordinal| skeleton.bundle_of.get(&u32::try_from(ordinal).ok()?));
                    let named = || {
                        usize::try_from(bundle?).ok().filter(|&bundle| bundle < skeleton.length())
                    };
                    lanes.extend(scheduled.copied().or_else(named).map(|bundle| (start, bundle)));
                }
                Mark::Wait => {}
            }
        }
        // The lanes' times are interpolated, so other events may not fall in line with them.
        self.has_lanes |= !lanes.is_empty();
        if lanes.is_empty() { anchors } else { lanes }
    }
}

impl Passes {
    fn add(&mut self, other: Passes) {
        self.count += other.count;
        self.time += other.time;
        self.waited += other.waited;
    }
}
