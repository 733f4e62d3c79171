//! What happened when in the first part of a replay. Times are in cycles.

use std::collections::BTreeMap;
use std::ops::Range;

use cyclelens_model::{Kernel, Pipeline, Span, Stream};

use crate::launch::Launch;

/// A picture has no room for more waits than this.
pub const MOST_WAITS: usize = 2_000;
/// A launch of up to this many steps is followed to its end. Of a longer one, half as many are.
const MOST_STEPS: u64 = 24;

#[derive(Default)]
pub struct Chronicle {
    pub cycles: f64,
    pub has_ended: bool,
    pub steps: Vec<f64>,
    pub(crate) transfers: Vec<Transferred>,
    pub(crate) waits: Vec<Waited>,
}

pub(crate) struct Transferred {
    pub(crate) operand: Option<u32>,
    pub(crate) is_write: bool,
    pub(crate) started: f64,
    /// It has none if the chronicle ends before its data moves.
    pub(crate) moving: Vec<Range<f64>>,
    pub(crate) ended: Option<f64>,
}

pub(crate) struct Waited {
    pub(crate) instruction: usize,
    pub(crate) operand: Option<u32>,
    /// It is empty if the transfer had ended already.
    pub(crate) time: Range<f64>,
}

/// Returns how many of a launch's steps its picture shows at most.
pub fn steps_to_follow(step_count: u64) -> usize {
    (if step_count <= MOST_STEPS { MOST_STEPS } else { MOST_STEPS / 2 }) as usize
}

impl Chronicle {
    /// Gives each wait the instruction that `number` returns for the one that it has, or drops it.
    pub fn renumber(&mut self, number: impl Fn(usize) -> Option<usize>) {
        self.waits
            .retain_mut(|wait| number(wait.instruction).map(|it| wait.instruction = it).is_some());
    }

    /// Returns the picture's data, if anything moved. The core takes `step_count` steps in all, which
    /// are either the grid's or a loop's.
    pub fn into_pipeline(
        self,
        step_count: u64,
        is_grid: bool,
        launch: &Launch,
        kernel: &Kernel,
    ) -> Option<Pipeline> {
        let streams = streams(&self, launch, kernel);
        let waits = self.waits.into_iter().filter(|wait| !wait.time.is_empty());
        (!streams.is_empty() && self.cycles > 0.0).then(|| Pipeline {
            cycles: self.cycles,
            is_whole: self.has_ended,
            steps: self.steps,
            step_count,
            is_grid,
            streams,
            waits: waits.map(|wait| (wait.time, wait.instruction)).collect(),
        })
    }
}

impl Transferred {
    pub(crate) fn note_moving(&mut self, time: Range<f64>) {
        match self.moving.last_mut() {
            Some(last) if last.end == time.start => last.end = time.end,
            _ => self.moving.push(time),
        }
    }
}

fn streams(chronicle: &Chronicle, launch: &Launch, kernel: &Kernel) -> Vec<Stream> {
    let mut streams: BTreeMap<(Option<u32>, bool), Stream> = BTreeMap::new();
    for transfer in &chronicle.transfers {
        let (operand, is_write) = (transfer.operand, transfer.is_write);
        let stream = streams.entry((operand, is_write)).or_insert_with(|| Stream {
            operand: operand.map_or("other".to_owned(), |index| launch.name_of(index as usize)),
            is_write,
            span: operand.and_then(|index| span_of(index, chronicle, launch, kernel)),
            under_way: Vec::new(),
            moving: Vec::new(),
        });
        let end = transfer.ended.unwrap_or(chronicle.cycles);
        match stream.under_way.last_mut() {
            Some(last) if last.end >= transfer.started => last.end = last.end.max(end),
            _ => stream.under_way.push(transfer.started..end),
        }
        stream.moving.extend(transfer.moving.iter().cloned());
    }
    streams.into_values().collect()
}

/// The waits of `emit_pipeline` name its own `BlockSpec`s. The compiler's name only the launch.
fn span_of(operand: u32, chronicle: &Chronicle, launch: &Launch, kernel: &Kernel) -> Option<Span> {
    let waits = chronicle.waits.iter().filter(|wait| wait.operand == Some(operand));
    let mut spans =
        waits.filter_map(|wait| kernel.frames(&kernel.code.instructions[wait.instruction]).first());
    let call = kernel.call.stack.first();
    let own = spans.find(|&span| Some(span) != call).copied();
    own.or_else(|| launch.operands.get(operand as usize)?.block_spec).or(call.copied())
}
