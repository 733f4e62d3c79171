//! The DMA engine: one queue for reads and one for writes, which share HBM. Times are in cycles.
//!
//! When both queues are ready, the machine says what part of HBM's time the writes get.

use std::collections::VecDeque;

use cyclelens_machine::{Bytes, Dma, Machine, Nanoseconds};

use crate::chronicle::Transferred;
use crate::cores::HbmShare;
use crate::meter::Meter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Names a started transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    direction: Direction,
    number: u64,
}

/// How a transfer's data lies in HBM: in pieces that start a stride apart, or with no piece, whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub size: Bytes,
    pub piece: Bytes,
    pub stride: Bytes,
}

pub(crate) struct Engine<'a> {
    machine: &'a Machine,
    share: HbmShare,
    now: f64,
    queues: [Queue; 2],
    /// Cycles in which data moved.
    pub(crate) busy: f64,
    /// The reads and the writes, each in the order of their tickets, if they are chronicled.
    pub(crate) chronicled: Option<[Vec<Transferred>; 2]>,
}

#[derive(Default)]
struct Queue {
    transfers: VecDeque<Transfer>,
    finished: u64,
}

struct Transfer {
    /// When its start-up ends.
    ready: f64,
    /// For how much longer writes may still delay the end of its start-up.
    patience: f64,
    /// The time that its data would still need if nothing else used HBM.
    remaining: f64,
}

/// Below this, a time counts as over, so that rounding cannot keep the simulation from ending.
const NEGLIGIBLE: f64 = 1e-3;

impl<'a> Engine<'a> {
    pub(crate) fn new(machine: &'a Machine, share: HbmShare) -> Self {
        Engine { machine, share, now: 0.0, queues: Default::default(), busy: 0.0, chronicled: None }
    }

    pub(crate) fn start(&mut self, time: f64, direction: Direction, shape: Shape) -> Ticket {
        self.run_until(time);
        let Machine { dma, hbm, clock, .. } = self.machine;
        let size = shape.size.0 as f64;
        let (start_up, patience, bandwidth) = match direction {
            Direction::Read => {
                (dma.read_start_for(shape.size), dma.read_pause.value, hbm.read.value)
            }
            Direction::Write => (dma.write_start.value, Nanoseconds(0.0), hbm.write.value),
        };
        let mut moving = bandwidth.time_to_move(shape.size);
        let (piece, stride) = (shape.piece.0 as f64, shape.stride.0 as f64);
        if piece > 0.0 && stride >= dma.wide_stride.value * piece {
            moving += dma.wide_piece.value * (size / piece);
        }
        let cycles = |time| clock.value.cycles_in(time).0;
        let queue = &mut self.queues[direction as usize];
        queue.transfers.push_back(Transfer {
            ready: self.now + cycles(start_up),
            patience: cycles(patience),
            remaining: cycles(moving) / self.share.0,
        });
        Ticket { direction, number: queue.finished + queue.transfers.len() as u64 }
    }

    /// Returns the time at which a wait for `ticket` ends, if it begins at `time`.
    pub(crate) fn wait(&mut self, time: f64, ticket: Ticket) -> f64 {
        self.run_until(time);
        while self.queues[ticket.direction as usize].finished < ticket.number {
            self.advance(f64::INFINITY);
        }
        self.now.max(time)
    }

    pub(crate) fn run_until(&mut self, time: f64) {
        while self.now + NEGLIGIBLE < time {
            self.advance(time);
        }
    }

    /// Returns how many transfers of its queue have yet to end before `ticket` is served.
    pub(crate) fn place_of(&self, ticket: Ticket) -> usize {
        ticket.number.saturating_sub(self.queues[ticket.direction as usize].finished) as usize
    }

    pub(crate) fn show(&mut self, meter: &mut Meter) {
        meter.moment(&mut self.now);
        meter.sums([&mut self.busy]);
        for queue in &mut self.queues {
            meter.exactly(queue.transfers.len());
            for transfer in &mut queue.transfers {
                meter.moment(&mut transfer.ready);
                meter.fixed(transfer.patience);
                meter.fixed(transfer.remaining);
            }
        }
    }

    /// Moves time on to the next start or end of a transfer's data, or to `limit` if that is sooner.
    fn advance(&mut self, limit: f64) {
        let now = self.now;
        let [can_read, writing] = [0, 1].map(|side| {
            self.queues[side].transfers.front().is_some_and(|head| head.ready <= now + NEGLIGIBLE)
        });
        let Dma { write_share, turnaround, .. } = &self.machine.dma;
        let rates = match can_read && writing {
            true => [1.0 - write_share.value, write_share.value]
                .map(|share| share / (1.0 + turnaround.value)),
            false => [can_read, writing].map(f64::from),
        };
        let moving = rates.map(|rate| rate > 0.0);

        let mut step = limit - now;
        for (queue, rate) in self.queues.iter().zip(rates) {
            step = step.min(match queue.transfers.front() {
                Some(head) if rate > 0.0 => head.remaining / rate,
                Some(head) if head.ready > now + NEGLIGIBLE => {
                    head.ready - now + if writing { head.patience } else { 0.0 }
                }
                _ => f64::INFINITY,
            });
        }
        if writing {
            let reads = self.queues[Direction::Read as usize].transfers.iter_mut().rev();
            for read in reads.take_while(|read| read.ready > now + NEGLIGIBLE) {
                let pause = read.patience.min(step);
                read.ready += pause;
                read.patience -= pause;
            }
        }
        for (side, queue) in self.queues.iter_mut().enumerate() {
            let Some(head) = queue.transfers.front_mut().filter(|_| moving[side]) else { continue };
            head.remaining -= step * rates[side];
            let has_ended = head.remaining < NEGLIGIBLE;
            if let Some(chronicled) = &mut self.chronicled {
                let transfer = &mut chronicled[side][queue.finished as usize];
                transfer.note_moving(now..now + step);
                transfer.ended = has_ended.then_some(now + step);
            }
            if has_ended {
                queue.transfers.pop_front();
                queue.finished += 1;
            }
        }
        if moving.contains(&true) {
            self.busy += step;
        }
        self.now += step;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nanoseconds(transfers: &[(Direction, u64)]) -> f64 {
        nanoseconds_on("v5e", transfers)
    }

    fn nanoseconds_on(chip: &str, transfers: &[(Direction, u64)]) -> f64 {
        let chip = Machine::named(chip).unwrap();
        let mut engine = Engine::new(chip, HbmShare::WHOLE);
        let start = |&(direction, bytes)| {
            engine.start(0.0, direction, Shape { size: Bytes(bytes), ..Shape::default() })
        };
        let tickets: Vec<Ticket> = transfers.iter().map(start).collect();
        tickets.into_iter().fold(0.0, |time, ticket| engine.wait(time, ticket)) / chip.clock.value.0
    }

    #[test]
    fn single_transfers_take_their_measured_times() {
        for (bytes, measured) in [(512, 301.0), (524_288, 1114.0), (4_194_304, 5972.0)] {
            let time = nanoseconds(&[(Direction::Read, bytes)]);
            assert!((time / measured - 1.0).abs() < 0.015, "{bytes} bytes took {time} ns");
        }
    }

    #[test]
    fn long_copies_and_reads_reach_their_measured_speeds() {
        const BLOCK: u64 = 4 << 20;
        let (read, write) = ((Direction::Read, BLOCK), (Direction::Write, BLOCK));
        for (chip, step, measured) in [
            ("v6e", &[read][..], 1530.0),
            ("v6e", &[read, write], 1430.0),
            ("tpu7x", &[read, write], 3200.0),
        ] {
            let transfers = step.repeat(64);
            let speed = (BLOCK * transfers.len() as u64) as f64 / nanoseconds_on(chip, &transfers);
            assert!((speed / measured - 1.0).abs() < 0.01, "{chip} reached {speed} GB/s");
        }
    }

    #[test]
    fn a_short_read_gets_past_a_long_write_except_on_v5e() {
        for (name, passes) in [("v5e", false), ("v5p", true), ("v6e", true), ("tpu7x", true)] {
            let mut engine = Engine::new(Machine::named(name).unwrap(), HbmShare::WHOLE);
            let [write, read] =
                [(Direction::Write, 64 << 20), (Direction::Read, 4 << 20)].map(|(side, bytes)| {
                    engine.start(0.0, side, Shape { size: Bytes(bytes), ..Shape::default() })
                });
            let read_ends = engine.wait(0.0, read);
            assert_eq!(read_ends < engine.wait(read_ends, write), passes, "{name}");
        }
    }

    #[test]
    fn start_ups_overlap_but_directions_share_the_memory() {
        let read = (Direction::Read, 751_000);
        assert!((nanoseconds(&[read, read]) - 2404.0).abs() < 1.0);
        let mixed = nanoseconds(&[read, (Direction::Write, 655_000)]);
        assert!((2230.0..2404.0).contains(&mixed), "{mixed}");
    }
}
