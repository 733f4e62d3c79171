use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::{Lease, Limits, Pool, Worker};

const LONG: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Counts {
    started: AtomicUsize,
    alive: AtomicUsize,
}

struct Fake {
    plan: &'static str,
    bytes: u64,
    is_broken: bool,
    counts: Arc<Counts>,
}

impl Worker for Fake {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn reset(&mut self) -> bool {
        !self.is_broken
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.counts.alive.fetch_sub(1, SeqCst);
    }
}

fn pool(workers: usize, bytes: u64) -> Pool<Fake> {
    Pool::new(Limits { workers, bytes, idle: LONG })
}

fn offer(pool: &Pool<Fake>, key: u64, plan: &'static str, bytes: u64) -> Arc<Counts> {
    let counts = Arc::new(Counts::default());
    let shared = counts.clone();
    pool.offer(key, plan.to_owned(), move |_| {
        shared.alive.fetch_add(1, SeqCst);
        shared.started.fetch_add(1, SeqCst);
        Some(Fake { plan, bytes, is_broken: false, counts: shared.clone() })
    });
    counts
}

fn take(pool: &Pool<Fake>, key: u64) -> Option<Lease<'_, Fake>> {
    pool.take(key, &|| false)
}

fn until(is_done: impl Fn() -> bool) {
    for _ in 0..60_000 {
        if is_done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("waited in vain");
}

#[test]
fn runs_in_turn_share_one_worker_and_an_unknown_program_gets_none() {
    let pool = pool(4, 100);
    let counts = offer(&pool, 1, "a", 10);
    for _ in 0..5 {
        assert_eq!(take(&pool, 1).unwrap().plan, "a");
        assert_eq!(offer(&pool, 1, "a", 10).started.load(SeqCst), 0);
    }
    assert_eq!(counts.started.load(SeqCst), 1);
    assert!(take(&pool, 2).is_none());
}

#[test]
fn runs_at_once_get_workers_up_to_each_limit() {
    for pool in [pool(3, 100), pool(9, 39)] {
        let counts = offer(&pool, 1, "a", 10);
        let leases = Vec::from_iter((0..5).filter_map(|_| take(&pool, 1)));
        assert_eq!((leases.len(), counts.alive.load(SeqCst)), (3, 3));
    }
}

#[test]
fn a_worker_that_is_too_large_is_ended_and_not_started_again() {
    let pool = pool(4, 100);
    let counts = offer(&pool, 1, "a", 101);
    assert!(take(&pool, 1).is_none() && take(&pool, 1).is_none());
    until(|| counts.alive.load(SeqCst) == 0);
    assert_eq!(counts.started.load(SeqCst), 1);
}

#[test]
fn the_longest_idle_worker_makes_room() {
    let pool = pool(2, 100);
    let is_idle =
        || pool.0.lock().slots.values().all(|it| matches!(it.stage, super::Stage::Idle(..)));
    let counts = [1, 2, 3].map(|key| {
        let counts = offer(&pool, key, "a", 10);
        until(is_idle);
        counts
    });
    until(|| counts[0].alive.load(SeqCst) == 0);
    assert_eq!(counts.map(|it| it.alive.load(SeqCst)), [0, 1, 1]);
}

#[test]
fn a_new_plan_replaces_even_a_worker_that_is_lent() {
    let pool = pool(4, 100);
    let old = offer(&pool, 1, "a", 10);
    let lease = take(&pool, 1);
    offer(&pool, 1, "b", 10);
    drop(lease);
    assert_eq!(take(&pool, 1).unwrap().plan, "b");
    until(|| old.alive.load(SeqCst) == 0);
}

#[test]
fn a_broken_worker_is_replaced() {
    let pool = pool(4, 100);
    let counts = offer(&pool, 1, "a", 10);
    take(&pool, 1).unwrap().is_broken = true;
    assert!(!take(&pool, 1).unwrap().is_broken);
    assert_eq!(counts.started.load(SeqCst), 2);
}

#[test]
fn a_failed_start_is_not_repeated_for_the_same_plan() {
    let pool = pool(4, 100);
    pool.offer(1, "a".to_owned(), |_| None);
    assert!(take(&pool, 1).is_none());
    offer(&pool, 1, "a", 10);
    assert!(take(&pool, 1).is_none());
    offer(&pool, 1, "b", 10);
    assert!(take(&pool, 1).is_some());
}

#[test]
fn an_idle_worker_ends() {
    let pool = Pool::new(Limits { workers: 4, bytes: 100, idle: Duration::from_millis(5) });
    let counts = offer(&pool, 1, "a", 10);
    until(|| counts.started.load(SeqCst) == 1 && counts.alive.load(SeqCst) == 0);
}

#[test]
fn dropping_the_pool_ends_its_workers_and_their_starts() {
    let pool = pool(4, 100);
    let counts = offer(&pool, 1, "a", 10);
    drop(take(&pool, 1));
    pool.offer(2, "a".to_owned(), |is_wanted| {
        until(|| !is_wanted());
        None
    });
    assert!(pool.take(2, &|| true).is_none());
    drop(pool);
    assert_eq!(counts.alive.load(SeqCst), 0);
}
