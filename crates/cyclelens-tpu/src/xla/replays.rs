//! Replays the schedules of a program's ops, each as seldom as it can.

use std::collections::BTreeMap;
use std::rc::Rc;

use cyclelens_model::{Guess, Omission, PerUnit, Unit};
use cyclelens_timing::network::Network;
use rustc_hash::FxHashMap;

use super::launch::Figures;
use super::scalars::Value;
use crate::{Artefacts, Dump, DumpError, Inputs, Schedule, parse, simulate};

/// An op is replayed for at most this many values of its integer operands. After that they count as
/// unknown, and whatever that forces the replay to guess is reported.
const MOST_VARIANTS: usize = 1024;

pub(super) struct Replayed {
    pub(super) figures: Figures,
    /// For each guess, the most cycles by which it can move the op's time.
    pub(super) guesses: BTreeMap<Guess, f64>,
    pub(super) omissions: Vec<Omission>,
}

pub(super) struct Replays<'a> {
    dumps: &'a [Dump],
    network: Network<'a>,
    slice: &'a [u32],
    known: FxHashMap<usize, Known>,
    /// How many of each unit a core has, and the length of the longest code so far.
    pub(super) capacity: PerUnit,
    pub(super) longest_code: usize,
}

struct Known {
    /// The replay in which no operand is known.
    blind: Rc<Replayed>,
    /// It is kept only if that replay had to guess.
    schedule: Option<Schedule>,
    variants: FxHashMap<Vec<Option<i64>>, Rc<Replayed>>,
}

impl<'a> Replays<'a> {
    pub(super) fn new(dumps: &'a [Dump], network: Network<'a>, slice: &'a [u32]) -> Self {
        Replays {
            dumps,
            network,
            slice,
            known: FxHashMap::default(),
            capacity: PerUnit::default(),
            longest_code: 0,
        }
    }

    /// Returns what the dump with this `index` takes when it is given these `operands`.
    pub(super) fn get(
        &mut self,
        index: usize,
        operands: &[Value],
    ) -> Result<Rc<Replayed>, DumpError> {
        let (network, slice) = (self.network, self.slice);
        let known = match self.known.entry(index) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                let artefacts = Artefacts { is_own: true, ..self.dumps[index].read()? };
                let schedule = parse(&artefacts, Some(network.machine))?;
                self.capacity =
                    schedule.occupancy.as_ref().map_or(self.capacity, |table| table.capacity);
                self.longest_code =
                    self.longest_code.max(schedule.program.filled_bundles().count());
                let blind = replay(&schedule, network, slice, &[]);
                let schedule = Some(schedule).filter(|_| !blind.guesses.is_empty());
                entry.insert(Known { blind, schedule, variants: FxHashMap::default() })
            }
        };
        let Some(schedule) = &known.schedule else { return Ok(known.blind.clone()) };
        let integers: Vec<Option<i64>> = operands.iter().map(Value::integer).collect();
        let has_room =
            known.variants.len() < MOST_VARIANTS || known.variants.contains_key(&integers);
        if integers.iter().all(Option::is_none) || !has_room {
            return Ok(known.blind.clone());
        }
        let variant = known.variants.entry(integers);
        Ok(variant
            .or_insert_with_key(|integers| replay(schedule, network, slice, integers))
            .clone())
    }
}

fn replay(
    schedule: &Schedule,
    network: Network,
    slice: &[u32],
    integers: &[Option<i64>],
) -> Rc<Replayed> {
    let images =
        (0..).zip(integers).filter_map(|(index, value)| Some((index, vec![(*value)? as u32])));
    let timing = simulate(
        schedule,
        network.machine,
        &Inputs { images: images.collect(), slice: slice.to_vec() },
    );
    let (mut busy, mut guesses) = (PerUnit::default(), BTreeMap::new());
    for run in &timing.runs {
        for (guessed, at_most) in &run.guesses {
            *guesses.entry(guessed.guess).or_default() += at_most;
        }
        let Some(table) = &schedule.occupancy else { continue };
        for unit in Unit::ALL {
            let held = run
                .issued
                .iter()
                .enumerate()
                .map(|(bundle, &runs)| runs as f64 * table.busy(unit, bundle) as f64);
            busy[unit] += held.sum::<f64>() / timing.runs.len() as f64;
        }
    }
    let figures = Figures {
        cycles: timing.cycles().0,
        dma_busy: timing.slowest().dma_busy_cycles,
        traffic: timing.traffic().unwrap_or_default(),
        busy,
    };
    Rc::new(Replayed { figures, guesses, omissions: timing.omissions })
}
