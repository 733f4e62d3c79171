//! Checks the builder against a count of every instant.

use cyclelens_machine::Microseconds;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::timeline::{
    Call, CompileEvent, DeviceLog, DeviceUse, Durations, HostLog, Interval, Timeline, Work,
    findings,
};

const US: i64 = 1_000_000;
const WORKS: [Work; 5] =
    [Work::Compute, Work::Copy, Work::Container, Work::Collective, Work::InFlight];

fn during(start: i64, length: i64) -> Interval {
    Interval { start: start * US, end: (start + length) * US }
}

fn whole(time: Microseconds) -> usize {
    time.0.round() as usize
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(26), cases: 64, ..ProptestConfig::default() })]

    /// Each op starts a little before or after the one that is listed before it.
    #[test]
    fn every_instant_counts_once(listed in prop::collection::vec((-3..9_i64, 1..12_i64, 0..5_usize), 1..2500)) {
        let (mut ops, mut now) = (vec![(0, 1, Work::Compute)], 0);
        for (later, length, work) in listed {
            now = 0.max(now + later);
            ops.push((now, length, WORKS[work]));
        }
        let mut instants = vec![[false; 5]; ops.iter().map(|op| op.0 + op.1).max().unwrap() as usize];
        let mut log = DeviceLog::default();
        for &(start, length, work) in &ops {
            log.add(during(start, length), work, 0);
            (start..start + length).for_each(|at| instants[at as usize][work as usize] = true);
        }
        let timeline = Timeline::of(vec![log.finish("GPU:0".to_owned())]).unwrap();

        let is_busy = |instant: &[bool; 5]| instant[..4].contains(&true);
        let span = &instants[..=instants.iter().rposition(is_busy).unwrap()];
        let mut gaps = Vec::from_iter(span.split(is_busy).map(<[_]>::len).filter(|&it| it > 0));
        prop_assert_eq!((whole(timeline.span), whole(timeline.idle)), (span.len(), gaps.iter().sum()));
        gaps.sort_by(|a, b| b.cmp(a));
        gaps.truncate(10);
        prop_assert_eq!(Vec::from_iter(timeline.gaps.iter().map(|gap| whole(gap.time))), gaps);
        for gap in &timeline.gaps {
            prop_assert!(!span[whole(gap.start)..][..whole(gap.time)].iter().any(is_busy));
        }

        let count = |is: fn([bool; 5]) -> bool| instants.iter().filter(|&&it| is(it)).count();
        let collectives = timeline.collectives.unwrap_or_default();
        prop_assert_eq!(whole(collectives.time), count(|[.., waits, flies]| waits || flies));
        prop_assert_eq!(
            whole(collectives.exposed),
            count(|[computes, _, holds, waits, flies]| !computes && (waits || (flies && !holds)))
        );
        prop_assert_eq!(whole(timeline.only_copying), count(|it| it == [false, true, false, false, false]));
        prop_assert_eq!(
            whole(timeline.devices[0].computing),
            count(|[computes, _, holds, waits, _]| computes || (holds && !waits))
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(26), ..ProptestConfig::default() })]

    /// The events and the compiles of two threads overlap in any way.
    #[test]
    fn causes_never_add_up_to_more_than_the_idle_time(
        events in prop::collection::vec((0..2_usize, 0..1000_i64, 1..600_i64, 0..6_u64), 1..40),
    ) {
        let mut log = HostLog::default();
        log.add_dispatch(0, 1000 * US);
        log.add_dispatch(1, 600 * US);
        for (thread, start, length, key) in events {
            let during = during(start, length);
            match key {
                0 => log.add_compile(CompileEvent { thread, during, ..CompileEvent::default() }),
                _ => log.add(thread, during, key),
            }
        }
        let host = log.finish(|key| Call { name: key.to_string(), ..Call::default() });
        let ops = [0, 300, 990].map(|start| (during(start, 10), Work::Compute));
        let mut device = DeviceUse::of("GPU:0".to_owned(), ops.to_vec());
        host.explain(&mut device, 0);
        let timeline = Timeline::of(vec![device]).unwrap();
        let explained: usize = timeline.causes.iter().map(|cause| whole(cause.time)).sum();
        prop_assert!(explained <= 970, "{:?}", timeline.causes);
    }
}

#[test]
fn a_long_call_is_found_among_more_events_than_are_kept() {
    let mut log = HostLog::default();
    log.add(0, during(10, 980), 1);
    (0..300_000).for_each(|at| log.add(0, during(1000 + 3 * at, 1 + at % 2), 2));
    let host = log.finish(|key| Call { name: format!("call {key}"), ..Call::default() });
    let ops = [0, 990].map(|start| (during(start, 10), Work::Compute));
    let mut device = DeviceUse::of("GPU:0".to_owned(), ops.to_vec());
    host.explain(&mut device, 0);
    let timeline = Timeline::of(vec![device]).unwrap();
    assert_eq!(timeline.gaps[0].host.as_ref().unwrap().name, "call 1");
    assert!(findings(&timeline, true)[0].message.contains("For 980 µs, the host is in `call 1`"));
}

#[test]
fn the_median_of_more_steps_than_are_kept_is_not_that_of_the_first_ones() {
    let mut steps = Durations::default();
    (0..400_000).for_each(|step| steps.add(step * US, None));
    let times = steps.times().unwrap();
    assert_eq!((times.count, times.slowest_step), (400_000, 399_999));
    assert!((times.median.0 / 200_000.0 - 1.0).abs() < 0.01, "{times:?}");
}

#[test]
fn a_thread_that_only_waits_for_another_is_not_the_cause() {
    for lengths in [[980, 985], [985, 980]] {
        let mut log = HostLog::default();
        for (thread, length) in lengths.into_iter().enumerate() {
            log.add(thread, during(10, length), thread as u64);
            log.add_dispatch(thread, 1000 * US);
        }
        let names = ["result_iterator", "time.sleep"];
        let host = log.finish(|key| Call { name: names[key as usize].into(), ..Call::default() });
        let ops = [0, 990].map(|start| (during(start, 10), Work::Compute));
        let mut device = DeviceUse::of("GPU:0".to_owned(), ops.to_vec());
        host.explain(&mut device, 0);
        let timeline = Timeline::of(vec![device]).unwrap();
        assert_eq!(timeline.gaps[0].host.as_ref().unwrap().name, "time.sleep");
    }
}
