//! How two traces differ: in all, and in each group of ops that come from one place.
//!
//! One trace may have ten steps and the other twenty, and an edit renumbers XLA's ops. So
//! [`pace`] finds the steps, and [`groups`] pairs the ops by their sources and scopes.

mod groups;
mod pace;
mod sums;

use std::collections::BTreeMap;

pub use self::groups::kind_of;
use self::groups::{Class, Group, Key};
pub use self::pace::Pace;
use self::sums::Part;
use crate::{Clue, KernelChange, KernelReport, OtherProblem, Place, Steps, Unlike};

/// One side of a comparison.
pub struct Traced<'a> {
    pub ops: Vec<&'a KernelReport>,
    /// There is none where only some of the ops were asked for.
    pub overview: Option<&'a KernelReport>,
    pub steps: &'a Steps,
}

pub struct TraceChange {
    pub pace: Pace,
    /// All the ops together, in a step or else in the whole trace.
    pub total: Compared,
    /// The total is that of both overviews, and not of some chosen ops.
    pub has_overview: bool,
    /// The microseconds, before and after, that are no part of any step and so not in the total.
    pub outside_steps: [f64; 2],
    /// What gained or lost most time comes first, and what is outside the steps last.
    pub ops: Vec<OpChange>,
}

/// A change, and the reports that it is between. Those are sums, which no profile holds.
pub struct Compared {
    pub change: KernelChange,
    pub before: Option<KernelReport>,
    pub after: Option<KernelReport>,
}

/// A group of ops. Each pair is before and after.
pub struct OpChange {
    pub compared: Compared,
    /// What the figures in `compared` are for: a `launch`, a `step` or the `trace`.
    pub per: &'static str,
    /// The indices of its ops.
    pub ops: [Vec<usize>; 2],
    /// In microseconds. Like `launches`, this is for a step wherever the group is part of one.
    pub times: [f64; 2],
    pub launches: [f64; 2],
    pub is_outside_steps: bool,
}

/// What is compared of an op where the traces have no steps.
#[derive(Clone, Copy, PartialEq)]
pub enum WithoutSteps {
    /// Its time in all, which tells where the time has gone.
    WholeTrace,
    /// One launch, which is the same however long each trace is.
    OneLaunch,
}

impl TraceChange {
    /// `moved` says where a line of the earlier trace is in the later one.
    pub fn of(
        sides: [&Traced; 2],
        without_steps: WithoutSteps,
        moved: &dyn Fn(&Place) -> Option<Place>,
    ) -> Option<TraceChange> {
        let pace = Pace::of(sides.map(|side| side.steps));
        let stays = |place: &Place| Some(place.clone());
        // A report of an earlier release has no scopes.
        let has_scopes =
            sides.iter().all(|side| side.ops.iter().any(|op| op.runs.traced.is_some()));
        let keys = [(sides[0], moved), (sides[1], &stays)].map(|(side, moved)| {
            let keys = side.ops.iter().map(|op| Key::of(op, side.class_of(op, &pace), moved));
            Vec::from_iter(keys.map(|key| if has_scopes { key } else { key.without_scope() }))
        });
        let is_by_launch = pace.steps.is_none() && without_steps == WithoutSteps::OneLaunch;
        let mut ops: Vec<OpChange> = (groups::pair(&keys).into_iter())
            .filter_map(|group| OpChange::of(sides, group, &pace, is_by_launch, moved))
            .collect();
        ops.sort_by(|a, b| {
            let by_size = b.difference().abs().total_cmp(&a.difference().abs());
            a.is_outside_steps.cmp(&b.is_outside_steps).then(by_size)
        });

        let outside = sides.map(|side| side.parts(&pace, |share_outside| share_outside));
        let totals = [0, 1].map(|at| match sides[at].overview {
            Some(overview) => Some(sums::one_step(overview, &outside[at], pace.divisor(at))),
            None => {
                let inside = sides[at].parts(&pace, |outside| (1.0 - outside) / pace.divisor(at));
                let mut sum = sums::sum(&inside)?;
                sum.lines.clear();
                Some(sums::one_step(&sum, &[], 1.0))
            }
        });
        let outside_steps = outside.each_ref().map(|parts| sums::time_of(parts));
        let has_overview = sides.iter().all(|side| side.overview.is_some());
        Some(TraceChange {
            total: Compared::of(totals, moved)?,
            has_overview,
            outside_steps,
            ops,
            pace,
        })
    }
}

impl<'a> Traced<'a> {
    fn class_of(&self, op: &'a KernelReport, pace: &Pace) -> Class<'a> {
        let target = &op.identity.target;
        let is_beside = self.overview.is_some_and(|all| all.identity.target != *target);
        Class {
            is_outside_steps: pace.is_outside_steps(op),
            side_core: target.as_ref().filter(|_| is_beside && op.runs.traced.is_some()),
        }
    }

    /// Lists the ops that the overview sums. `share` gets an op's share outside the steps, and says
    /// what share of it counts.
    fn parts(&self, pace: &Pace, share: impl Fn(f64) -> f64) -> Vec<Part<'a>> {
        let summed = self.ops.iter().filter(|op| self.class_of(op, pace).side_core.is_none());
        summed.map(|&op| (op, launches(op) * share(pace.shares_outside(op)[0]))).collect()
    }
}

impl Compared {
    fn of(
        [before, after]: [Option<KernelReport>; 2],
        moved: &dyn Fn(&Place) -> Option<Place>,
    ) -> Option<Compared> {
        let change = KernelChange::of(before.as_ref(), after.as_ref(), moved)?;
        Some(Compared { change, before, after })
    }

    /// Returns the line that calls it, or called it if it is gone.
    pub fn place(&self) -> Option<&Place> {
        self.after.as_ref().or(self.before.as_ref())?.launch.first()
    }

    pub fn scope(&self) -> Option<&str> {
        let traced = self.after.as_ref().or(self.before.as_ref())?.runs.traced.as_ref()?;
        Some(traced.scope.as_str()).filter(|scope| !scope.is_empty())
    }
}

impl OpChange {
    fn of(
        sides: [&Traced; 2],
        group: Group,
        pace: &Pace,
        is_by_launch: bool,
        moved: &dyn Fn(&Place) -> Option<Place>,
    ) -> Option<OpChange> {
        let ops = [0, 1].map(|at| Vec::from_iter(group[at].iter().map(|&op| sides[at].ops[op])));
        let all = || ops.iter().flatten();
        let is_outside_steps = all().all(|op| pace.is_outside_steps(op));
        let shares = |at: usize, op| match is_outside_steps {
            true => [1.0; 2],
            false => pace.shares_outside(op).map(|outside| (1.0 - outside) / pace.divisor(at)),
        };
        let parts = [0, 1].map(|at| {
            Vec::from_iter(ops[at].iter().map(|&op| (op, launches(op) * shares(at, op)[0])))
        });
        let launches: [f64; 2] =
            [0, 1].map(|at| ops[at].iter().map(|&op| launches(op) * shares(at, op)[1]).sum());
        // A kernel that has hints of its own shows one launch in them.
        let is_by_launch = is_by_launch || all().all(|op| op.is_annotated());
        let sums = [0, 1].map(|at| {
            let divisor = if is_by_launch { launches[at] } else { 1.0 };
            sums::sum(&Vec::from_iter(parts[at].iter().map(|&(op, count)| (op, count / divisor))))
        });
        let mut compared = Compared::of(sums, moved)?;
        if have_other_operands(&ops) {
            let unlike = compared.change.unlike.get_or_insert_with(Unlike::default);
            unlike.problem.get_or_insert(OtherProblem::Types("other operands".to_owned()));
        }
        let per = match () {
            () if is_by_launch => "launch",
            () if is_outside_steps => "trace",
            () => pace.per(),
        };
        let times = parts.each_ref().map(|parts| sums::time_of(parts));
        Some(OpChange { compared, per, ops: group, times, launches, is_outside_steps })
    }

    /// Returns the microseconds that it has gained.
    pub fn difference(&self) -> f64 {
        self.times[1] - self.times[0]
    }
}

fn launches(op: &KernelReport) -> f64 {
    op.runs.mean_launches().unwrap_or(1.0)
}

/// Whether a Pallas kernel was given other operands. XLA chooses those of its own ops.
fn have_other_operands([before, after]: &[Vec<&KernelReport>; 2]) -> bool {
    fn types<'a>(op: &&'a KernelReport) -> Option<&'a String> {
        let is_pallas = op.runs.traced.as_ref()?.scope.ends_with("pallas_call");
        op.identity.variant.clues.get(&Clue::Types).filter(|_| is_pallas)
    }
    let [before, after] = [before, after].map(|ops| Vec::from_iter(ops.iter().filter_map(types)));
    !before.is_empty() && !after.is_empty() && !before.iter().any(|old| after.contains(old))
}

/// Makes one op of each set that no comparison tells apart, and leaves out their lines. The editor
/// keeps a trace's ops in this form, which is much smaller.
pub fn condensed(ops: &[KernelReport]) -> Vec<KernelReport> {
    let mut sets = BTreeMap::<_, Vec<Part>>::new();
    for op in ops {
        let traced = op.runs.traced.as_ref().map(|it| {
            (&it.program, [it.time_before_steps, it.launches_before_steps].map(f64::to_bits))
        });
        let key = Key::of(op, Class::default(), &|place| Some(place.clone()));
        sets.entry((key, traced, &op.identity.target)).or_default().push((op, launches(op)));
    }
    let condense = |parts: Vec<Part>| {
        let mut sum = KernelReport { lines: Vec::new(), ..sums::sum(&parts)? };
        // Its time is now that of all the launches.
        sum.runs.launches = Some(1);
        sum.runs.traced.iter_mut().for_each(|traced| traced.launches = 1.0);
        Some(sum)
    };
    sets.into_values().filter_map(condense).collect()
}
