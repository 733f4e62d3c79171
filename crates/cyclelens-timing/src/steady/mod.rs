//! Skips the periods of a loop that are proven to repeat the one before.
//!
//! A period is a few iterations, such as two for a pipeline with two buffers. The replay watches one
//! period, and supposes that every scalar moves on by as much in each of the next. It then follows
//! a second period, and works out the stride of each result (`proof`). A comparison of `i` with 256,
//! where `i` is 6 and moves by 2, comes out the same for 125 periods, and that bounds the horizon
//! (`stride`). If the strides come out as supposed, and the clock and the transfers stand to each
//! other as they did a period ago (`meter`), all periods up to the horizon go as this one.
//!
//! A grid of several axes is one loop. An iteration in which an index wraps around has other
//! comparisons than the rest, so each pattern of comparisons is an anchor with periods of its own.
//! The proof of a long period survives a skip within it: its strides are linear, so what holds in
//! the first and the last of the short periods holds between them. The last one is always run.

mod proof;
mod stride;

use rustc_hash::FxHashMap;

pub use self::proof::{Cell, Proof, Snapshot, Strides};
pub use self::stride::{Horizon, Stride, Term};
use crate::meter::{Meter, Role};

/// The numbers of visits to an anchor that are tried as its period, in turn.
const SPANS: [u64; 14] = [2, 2, 6, 2, 6, 4, 12, 6, 16, 2, 60, 6, 720, 7200];
/// A period may be followed this often in a row, while the timing settles.
const ATTEMPTS: u32 = 3;
/// Each skipped period lets an anchor fail once more before it gives up its span, up to this often.
const MOST_CREDIT: u64 = 4096;
const MOST_PROOFS: usize = 4;
const MOST_ANCHORS: usize = 256;
/// The proven period and the last one are run, so a shorter horizon leaves nothing to skip.
const SHORTEST_HORIZON: u64 = 3;
/// Two timings are in step if they differ by no more than this share of the period. Reads and writes
/// that share HBM may settle only slowly, or never quite.
const TOLERANCE: f64 = 1e-4;
/// Sums stay well within the integers that a float holds exactly.
const LARGEST_SUM: f64 = (1_u64 << 50) as f64;

/// The replay, as far as a skip reads and changes it.
pub trait State<S: Snapshot> {
    fn snapshot(&self) -> S;
    /// Returns how far each scalar has moved. There is nothing if one has changed otherwise.
    fn strides_since(&self, start: &S) -> Option<Strides<S::Word>>;
    fn bits(&mut self, cell: Cell<S::Word>) -> Option<&mut u32>;
    /// Shows the clock first, and then all else that has nothing to do with transfers.
    fn show_core(&mut self, meter: &mut Meter);
    fn show_transfers(&mut self, meter: &mut Meter);
}

pub struct Skipper<S: Snapshot> {
    /// For each loop, a digest of the comparisons in its current iteration.
    patterns: Vec<u64>,
    anchors: FxHashMap<(usize, u64), Anchor<S>>,
    /// The periods that are being followed, oldest first.
    periods: Vec<Period<S>>,
    /// The visits to all anchors so far.
    visits: u64,
}

struct Anchor<S> {
    /// The visits that must pass before its next stage.
    wait: u64,
    successes: u64,
    credit: u64,
    /// The failures since its credit ran out.
    failures: u32,
    /// The index of the span that it is trying.
    tried: usize,
    /// The scalars at the start of the period that is being watched or followed.
    start: Option<S>,
    is_followed: bool,
    last_visit: u64,
}

struct Period<S: Snapshot> {
    anchor: (usize, u64),
    proof: Proof<S>,
    attempt: u32,
    began: u64,
    /// The meter's readings at its start: the core's, and those of the transfers.
    readings: [Readings; 2],
    /// The strides that each older proof had then, by the visit at which that one began.
    around: Vec<(u64, Strides<S::Word>)>,
}

type Readings = Vec<(Role, f64)>;

impl<S: Snapshot> Skipper<S> {
    /// The engine numbers its loops, and has fewer than `loops`.
    pub fn new(loops: usize) -> Self {
        let patterns = vec![0; loops];
        Skipper { patterns, anchors: FxHashMap::default(), periods: Vec::new(), visits: 0 }
    }

    /// Lets the engine take each proof through what it is about to do.
    pub fn follow(&mut self, mut follow: impl FnMut(&mut Proof<S>)) {
        self.periods.iter_mut().for_each(|period| follow(&mut period.proof));
    }

    /// Drops the proofs that can no longer skip anything.
    pub fn drop_failed(&mut self) {
        self.periods.retain(|period| period.proof.horizon.0 >= SHORTEST_HORIZON);
    }

    /// Takes the outcome of a comparison, whose innermost loop has this `number`.
    pub fn note_comparison(&mut self, number: usize, outcome: u32) {
        let pattern = &mut self.patterns[number];
        *pattern = pattern.wrapping_mul(31).wrapping_add(u64::from(outcome) + 1);
    }

    /// Something has happened that no proof covers.
    pub fn give_up(&mut self) {
        self.periods.clear();
    }

    /// Call this when the loop with this `number` is back at its head.
    pub fn at_head(&mut self, number: usize, state: &mut impl State<S>) {
        let key = (number, std::mem::take(&mut self.patterns[number]));
        if self.anchors.len() >= MOST_ANCHORS && !self.anchors.contains_key(&key) {
            return;
        }
        self.visits += 1;
        let anchor = self.anchors.entry(key).or_insert_with(Anchor::new);
        anchor.last_visit = self.visits;
        if anchor.wait > 0 {
            anchor.wait -= 1;
            return;
        }
        let was_following = anchor.is_followed;
        let Some(start) = anchor.start.take() else { return anchor.begin(state.snapshot(), false) };
        let position = self.periods.iter().position(|period| period.anchor == key);
        let period = position.map(|position| self.periods.remove(position));
        let Some(mut strides) = state.strides_since(&start) else { return anchor.back_off() };
        let readings = read(state);
        let mut attempt = 0;
        match period {
            Some(period) => {
                if period.proof.holds(&strides) && self.skip(&period, &readings, state) {
                    return;
                }
                attempt = period.attempt + 1;
                strides.learn_from(&period.proof.derived);
            }
            None if was_following => return anchor.back_off(),
            None => {}
        }
        let anchor = self.anchors.entry(key).or_insert_with(Anchor::new);
        if attempt >= ATTEMPTS {
            return anchor.back_off();
        }
        anchor.begin(state.snapshot(), true);
        // The oldest proofs have come furthest, and must not keep out the short ones within them.
        self.periods.truncate(MOST_PROOFS - 1);
        let around = self.periods.iter().map(|it| (it.began, it.proof.derived.clone())).collect();
        let (proof, began) = (Proof::new(strides), self.visits);
        self.periods.push(Period { anchor: key, proof, attempt, began, readings, around });
    }

    /// Skips up to the last period within the horizon, if the timing is in step.
    fn skip(&mut self, period: &Period<S>, now: &[Readings; 2], state: &mut impl State<S>) -> bool {
        let parts = if period.proof.has_transfers { 2 } else { 1 };
        let (before, now) = (period.readings[..parts].concat(), now[..parts].concat());
        let periods = period.proof.horizon.0 - 2;
        let Some(gains) = gains(&before, &now, periods) else { return false };
        let mut gains = gains.into_iter();
        let meter = &mut Meter(&mut |_, number| *number += gains.next().unwrap_or(0.0));
        state.show_core(meter);
        if period.proof.has_transfers {
            state.show_transfers(meter);
        }
        // The irregular scalars are now wrong, until one more period has run.
        for (cell, stride) in period.proof.supposed.moving() {
            if let (Some(bits), Stride::By(stride)) = (state.bits(cell), stride) {
                *bits = bits.wrapping_add(stride.cast_unsigned().wrapping_mul(periods as u32));
            }
        }

        // A longer period stays provable if this one lies within it, and leaves its strides alone.
        self.periods.retain(|outer| {
            self.anchors[&outer.anchor].last_visit < period.began
                && period.around.iter().any(|(began, strides)| {
                    *began == outer.began && *strides == outer.proof.derived
                })
        });
        self.anchors.entry(period.anchor).or_insert_with(Anchor::new).succeed(periods);
        true
    }
}

impl<S> Anchor<S> {
    fn new() -> Self {
        Anchor {
            wait: 0,
            successes: 0,
            credit: 0,
            failures: 0,
            tried: 0,
            start: None,
            is_followed: false,
            last_visit: 0,
        }
    }

    fn begin(&mut self, scalars: S, is_followed: bool) {
        self.start = Some(scalars);
        self.wait = SPANS[self.tried] - 1;
        self.is_followed = is_followed;
    }

    /// A shorter span may have failed only by chance, so those are tried again, ever more rarely.
    fn succeed(&mut self, periods: u64) {
        self.rest(SPANS[self.tried]);
        (self.successes, self.failures) = (self.successes + 1, 0);
        self.credit = self.credit.saturating_add(periods).min(MOST_CREDIT);
        if self.successes.is_power_of_two() && SPANS[self.tried] > SPANS[0] {
            (self.tried, self.credit) = (0, 0);
        }
    }

    /// A failure may only mean that the period crossed the end of a row. Once the credit is used up,
    /// other spans are tried, ever more rarely, so that a loop that never repeats is hardly slowed.
    fn back_off(&mut self) {
        if self.credit > 0 {
            self.credit -= 1;
            return self.rest(0);
        }
        self.failures += 1;
        self.tried = (self.tried + 1) % SPANS.len();
        self.rest(1 << (self.failures / 2).min(40));
    }

    fn rest(&mut self, visits: u64) {
        (self.start, self.wait) = (None, visits);
    }
}

fn read<S: Snapshot>(state: &mut impl State<S>) -> [Readings; 2] {
    let (mut core, mut transfers) = (Vec::new(), Vec::new());
    state.show_core(&mut Meter(&mut |role, number| core.push((role, *number))));
    state.show_transfers(&mut Meter(&mut |role, number| transfers.push((role, *number))));
    [core, transfers]
}

/// Returns what each number gains in this many more periods, if the two readings are in step.
fn gains(before: &Readings, now: &Readings, periods: u64) -> Option<Vec<f64>> {
    let elapsed = now.first()?.1 - before.first()?.1;
    let gain = |(&(role, before), &(same_role, now)): (&(Role, f64), &(Role, f64))| {
        let expected = match role {
            Role::Moment => elapsed,
            Role::Fixed => 0.0,
            Role::Sum => now - before,
        };
        let gain = expected * periods as f64;
        let is_in_step =
            role == same_role && (now - before - expected).abs() <= TOLERANCE * elapsed;
        (is_in_step && gain.abs() < LARGEST_SUM).then_some(gain)
    };
    if before.len() == now.len() { before.iter().zip(now).map(gain).collect() } else { None }
}
