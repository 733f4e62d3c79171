//! Matches each wait to the transfers that signal its semaphore.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{HbmTraffic, StallReason};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::chronicle::{Chronicle, Transferred, Waited};
use crate::cores::HbmShare;
use crate::dma::{Direction, Engine, Shape, Ticket};
use crate::meter::Meter;
use crate::network::{Link, Network};
use crate::waits::{Clock, Wait, Waits};

/// One core's transfers. `S` names a semaphore.
pub struct Transfers<'a, S> {
    machine: &'a Machine,
    network: Network<'a>,
    engine: Engine<'a>,
    /// When each of this chip's links has carried all that it was given.
    links_free: FxHashMap<Link, f64>,
    /// Operands can share a semaphore, so its transfers are awaited in order.
    semaphores: FxHashMap<S, VecDeque<Pending>>,
    /// The length of all those queues together.
    unawaited: usize,
    /// What each semaphore holds from signals, rather than transfers.
    signals: FxHashMap<S, Signals>,
    /// The kernel has waited for its first block. Transfers started before that fill the pipeline.
    is_filled: bool,
    /// The instructions that have had their one wait for such a transfer.
    has_filled: FxHashSet<usize>,
    /// The waits for writes since the last transfer started. If no other transfer follows them,
    /// they are the pipeline draining.
    trailing: Vec<(Wait, f64)>,
    waits: Waits,
    traffic: HbmTraffic,
    by_operand: BTreeMap<u32, HbmTraffic>,
    chronicled: Option<Vec<Waited>>,
}

/// What a core's transfers came to.
pub struct Moved {
    pub waits: Waits,
    /// The cycles in which some transfer moved data.
    pub busy_cycles: f64,
    pub traffic: HbmTraffic,
    /// The part of `traffic` that belongs to each operand, by its index.
    pub by_operand: BTreeMap<u32, HbmTraffic>,
}

#[derive(Default)]
struct Signals {
    sum: f64,
    /// What was added, and no wait for a transfer has used yet.
    unclaimed: u32,
}

/// A transfer reads HBM, writes it, does both, or stays within the chip.
pub struct Start<S> {
    pub semaphore: S,
    /// What it adds to the semaphore, if known.
    pub granules: Option<u32>,
    pub size: Bytes,
    pub read: Option<InHbm>,
    pub write: Option<InHbm>,
    /// A copy to another device signals this semaphore too. All devices run the same program, so
    /// its twin from another device is taken to arrive here, and to signal `semaphore`.
    pub sender: Option<S>,
    /// The number of the chip that such a copy goes to.
    pub peer: u32,
    pub to_smem: bool,
}

/// An end of a transfer that lies in HBM.
#[derive(Clone, Copy)]
pub struct InHbm {
    pub shape: Shape,
    pub operand: Option<u32>,
}

#[derive(Clone, Copy)]
struct Pending {
    /// A copy within HBM has one for each direction.
    tickets: [Option<Ticket>; 2],
    /// When its last byte has crossed the link, if it takes one.
    crossed: f64,
    granules: Option<u32>,
    operand: Option<u32>,
    to_smem: bool,
    /// It was started before the kernel waited for any block.
    is_early: bool,
}

impl<'a, S: Copy + Eq + Hash> Transfers<'a, S> {
    pub fn new(network: Network<'a>, share: HbmShare) -> Self {
        let machine = network.machine;
        Transfers {
            machine,
            network,
            engine: Engine::new(machine, share),
            links_free: FxHashMap::default(),
            semaphores: FxHashMap::default(),
            unawaited: 0,
            signals: FxHashMap::default(),
            is_filled: false,
            has_filled: FxHashSet::default(),
            trailing: Vec::new(),
            waits: Waits::new(),
            traffic: HbmTraffic::default(),
            by_operand: BTreeMap::new(),
            chronicled: None,
        }
    }

    /// Call this before any transfer starts.
    pub fn begin_chronicle(&mut self) {
        self.chronicled = Some(Vec::new());
        self.engine.chronicled = Some(Default::default());
    }

    pub fn chronicled_waits(&self) -> usize {
        self.chronicled.as_ref().map_or(0, Vec::len)
    }

    /// Gives `chronicle`, which must have its cycles, its transfers and its waits.
    pub fn end_chronicle(mut self, chronicle: &mut Chronicle) {
        self.engine.run_until(chronicle.cycles);
        chronicle.transfers = self.engine.chronicled.into_iter().flatten().flatten().collect();
        chronicle.waits = self.chronicled.unwrap_or_default();
    }

    pub fn start(&mut self, time: f64, start: Start<S>) {
        self.close_trailing(StallReason::DmaWait);
        let Start { granules, read, write, to_smem, .. } = start;
        // A copy that touches no HBM takes the start-up of a read.
        let nothing = InHbm { shape: Shape::default(), operand: None };
        let read = read.or(write.is_none().then_some(nothing));
        let tickets =
            [(Direction::Read, read), (Direction::Write, write)].map(|(direction, end)| {
                let InHbm { shape, operand } = end?;
                let moved = match direction {
                    Direction::Read => HbmTraffic { read: shape.size, written: Bytes(0) },
                    Direction::Write => HbmTraffic { read: Bytes(0), written: shape.size },
                };
                self.traffic += moved;
                if let Some(operand) = operand {
                    *self.by_operand.entry(operand).or_default() += moved;
                }
                if let Some(chronicled) = &mut self.engine.chronicled {
                    chronicled[direction as usize].push(Transferred {
                        operand,
                        is_write: direction == Direction::Write,
                        started: time,
                        moving: Vec::new(),
                        ended: None,
                    });
                }
                Some(self.engine.start(time, direction, shape))
            });
        let crossed = start.sender.map_or(0.0, |_| self.cross(time, start.peer, start.size));
        let operand = read.or(write).and_then(|end| end.operand);
        let is_early = !self.is_filled;
        let pending = Pending { tickets, crossed, granules, operand, to_smem, is_early };
        for semaphore in [start.semaphore].into_iter().chain(start.sender) {
            self.semaphores.entry(semaphore).or_default().push_back(pending);
            self.unawaited += 1;
        }
    }

    pub fn cycles_to_read(&self, size: Bytes) -> f64 {
        self.machine.clock.value.cycles_in(self.machine.hbm.read.value.time_to_move(size)).0
    }

    pub fn signal(&mut self, semaphore: S, amount: i32) {
        let signals = self.signals.entry(semaphore).or_default();
        signals.sum += f64::from(amount);
        // The compiler resets a semaphore with a negative amount after each wait for a transfer.
        // Our wait has taken that amount off already.
        signals.unclaimed = signals.unclaimed.saturating_add(amount.max(0).cast_unsigned());
    }

    /// Whether this core's own signals have brought a semaphore to at least this value.
    pub fn has(&self, semaphore: S, least: u32) -> bool {
        self.signalled(semaphore) >= f64::from(least.cast_signed())
    }

    /// Returns the sum of this core's own signals to a semaphore.
    pub fn signalled(&self, semaphore: S) -> f64 {
        self.signals.get(&semaphore).map_or(0.0, |signals| signals.sum)
    }

    /// Returns how many transfers have been started, and not yet been waited for.
    pub fn unawaited(&self) -> usize {
        self.unawaited
    }

    /// Holds `clock` until the semaphore has `granules`. Returns false if the transfers that this
    /// core started do not add up to that.
    pub fn wait(
        &mut self,
        instruction: usize,
        semaphore: S,
        granules: Option<u32>,
        clock: &mut impl Clock,
    ) -> bool {
        let may_fill = !self.has_filled.contains(&instruction);
        let queue = self.semaphores.entry(semaphore).or_default();
        // Where a size is unknown, one wait stands for one transfer.
        let mut missing = granules.unwrap_or(1);
        if let Some(Signals { unclaimed: held, .. }) =
            self.signals.get_mut(&semaphore).filter(|_| granules.is_some())
        {
            (missing, *held) = (missing.saturating_sub(*held), held.saturating_sub(missing));
        }
        while missing > 0 {
            let Some(mut pending) = queue.pop_front() else { return false };
            self.unawaited -= 1;
            let tickets = pending.tickets.into_iter().flatten();
            let moved = tickets.fold(clock.now(), |time, ticket| self.engine.wait(time, ticket));
            let until = moved.max(pending.crossed);
            let waited = clock.block_until(until);
            if let Some(chronicled) = &mut self.chronicled {
                let time = until - waited..until;
                chronicled.push(Waited { instruction, operand: pending.operand, time });
            }
            let fills = pending.is_early && may_fill;
            let reason = if fills { StallReason::DmaFill } else { StallReason::DmaWait };
            let wait = Wait { instruction, reason, operand: pending.operand };
            match pending.tickets {
                [_, Some(_write)] => self.trailing.push((wait, waited)),
                [_, None] => *self.waits.entry(wait).or_default() += waited,
            }
            if fills {
                self.has_filled.insert(instruction);
            }
            self.is_filled |= !pending.to_smem;
            let size = pending.granules.filter(|_| granules.is_some()).unwrap_or(missing);
            if size > missing {
                pending.granules = Some(size - missing);
                queue.push_front(pending);
                self.unawaited += 1;
            }
            missing = missing.saturating_sub(size);
        }
        true
    }

    /// Call this when the core has ended, after these `cycles`.
    pub fn finish(mut self, cycles: f64) -> Moved {
        self.close_trailing(StallReason::DmaDrain);
        self.engine.run_until(cycles);
        let Transfers { waits, traffic, by_operand, .. } = self;
        Moved { waits, busy_cycles: self.engine.busy, traffic, by_operand }
    }

    pub fn show(&mut self, meter: &mut Meter) {
        meter.exactly(self.semaphores.len());
        for queue in self.semaphores.values_mut() {
            meter.exactly(queue.len());
            for pending in queue {
                for ticket in pending.tickets {
                    meter.exactly(ticket.map_or(0, |ticket| 1 + self.engine.place_of(ticket)));
                }
                for number in [pending.granules, pending.operand] {
                    meter.exactly(number.map_or(0, |number| 1 + number as usize));
                }
                meter.exactly(usize::from(pending.is_early) + 2 * usize::from(pending.to_smem));
                meter.fixed(pending.crossed);
            }
        }
        for signals in self.signals.values_mut() {
            meter.exactly(signals.unclaimed as usize);
            meter.sums([&mut signals.sum]);
        }
        meter.exactly(self.has_filled.len() + usize::from(self.is_filled));
        meter.sums(self.trailing.iter_mut().map(|(_, cycles)| cycles));
        meter.sums(self.waits.values_mut());
        meter.traffic(&mut self.traffic);
        self.by_operand.values_mut().for_each(|traffic| meter.traffic(traffic));
        self.engine.show(meter);
    }

    /// Sends data from the first chip, and returns when it has arrived. All devices keep in step, so
    /// a copy that stays on this chip is taken to be as slow as a neighbour's that leaves its own.
    fn cross(&mut self, time: f64, peer: u32, size: Bytes) -> f64 {
        let peer = self.network.chip(peer).filter(|&chip| chip != [0; 3]);
        let route = self.network.route([0; 3], peer.unwrap_or([1, 0, 0]));
        let Some(&first) = route.first() else { return time };
        let free = self.links_free.entry(first).or_default();
        *free = free.max(time) + self.network.crossing(size.0 as f64);
        *free + self.network.latency(route.len())
    }

    fn close_trailing(&mut self, reason: StallReason) {
        for (wait, cycles) in self.trailing.drain(..) {
            *self.waits.entry(Wait { reason, ..wait }).or_default() += cycles;
        }
    }
}
