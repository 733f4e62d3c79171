//! The picture of which units are busy, in the order of the schedule.
//!
//! Each bundle is as wide as the time that it takes in one iteration, on average. So a bundle of an
//! inner loop is wide, and one under a rare `pl.when` is narrow.

use super::drawing::{Picture, Stroke};
use crate::format::exact;
use crate::{Elapsed, Hold, Kernel, KernelReport, Place, Unit, words};

/// Strokes that are closer than this many cycles touch.
const TOUCHING: f64 = 1e-6;

impl Picture {
    /// Draws one iteration of the compiled loop at `at`, or the whole launch if no loop is there.
    /// There is none where the schedule does not tell how long units are held.
    pub fn of_units(report: &KernelReport, kernel: &Kernel, at: Option<&Place>) -> Option<Picture> {
        let code = &kernel.code;
        let elapsed = code.elapsed.as_ref().filter(|_| code.capacity[Unit::Mxu] > 0.0)?;
        let chosen = kernel.loop_at(at);
        let bundles = chosen.map_or(0..code.bundles, |entry| entry.bundles.clone());
        let cost = chosen.map_or(kernel.total?.count(), |entry| entry.cost);
        let cores = f64::from(report.hardware.cores());
        let iterations = chosen.map_or(1.0, |entry| entry.iterations as f64 / cores);

        let waits = elapsed.waits.iter().filter_map(|&(index, cycles)| {
            Some((code.instructions.get(index).filter(|it| bundles.contains(&it.bundle))?, cycles))
        });
        let mut waits = Vec::from_iter(waits);
        waits.sort_by_key(|(instruction, _)| instruction.bundle);
        let issuing = elapsed.bundles.get(bundles.start as usize..bundles.end as usize)?;
        let replayed: f64 = issuing.iter().chain(waits.iter().map(|(_, cycles)| cycles)).sum();
        if replayed <= 0.0 || iterations <= 0.0 {
            return None;
        }
        // The cost differs from the replay's where the kernel was stretched to a measured time.
        let scale = cost / replayed / iterations;

        let mut picture = Picture { cycles: cost / iterations, ..Picture::default() };
        let (mut starts, mut waiting, mut now) = (Vec::new(), Vec::new(), 0.0);
        let mut waits = waits.into_iter().peekable();
        for (bundle, cycles) in bundles.clone().zip(issuing) {
            while let Some((waiter, cycles)) = waits.next_if(|(it, _)| it.bundle == bundle) {
                let place = picture.place(kernel, kernel.frames(waiter).first());
                waiting.push(Stroke::solid(&(now..now + cycles * scale), place));
                now += cycles * scale;
            }
            starts.push(now);
            now += cycles * scale;
        }
        for unit in Unit::ALL.into_iter().filter(|&unit| code.capacity[unit] > 0.0) {
            let mut lanes = vec![Vec::new(); code.capacity[unit] as usize];
            for hold in holds_of(unit, kernel, elapsed).filter(|it| bundles.contains(&it.bundle)) {
                let Some(instruction) = code.instructions.get(hold.instruction) else { continue };
                let index = (hold.bundle - bundles.start) as usize;
                let (start, length) = (starts[index], hold.busy / iterations);
                // A predicted op is many instructions, which run side by side within their slice.
                let abreast = match elapsed.holds.is_empty() {
                    true => 1,
                    false => ((length / (issuing[index] * scale)).ceil() as usize)
                        .clamp(1, lanes.len().max(1)),
                };
                let time = start..start + length / abreast as f64;
                let place = picture.place(kernel, kernel.frames(instruction).first());
                (0..abreast)
                    .for_each(|_| add_to_first_free(&mut lanes, Stroke::solid(&time, place)));
            }
            lanes.iter_mut().for_each(|lane| end_by(lane, picture.cycles));
            picture.add_track(report, unit.label_on_tpu(), lanes.len() as u32, lanes.concat());
        }
        if !waiting.is_empty() {
            picture.add_track(report, "waits", 1, waiting);
        }
        picture.caption = caption(report, picture.cycles, chosen.is_some());
        Some(picture)
    }
}

/// Lists when `unit` is held. A compiled instruction holds it from its own bundle on.
fn holds_of(unit: Unit, kernel: &Kernel, elapsed: &Elapsed) -> impl Iterator<Item = Hold> {
    let compiled = if elapsed.holds.is_empty() { &kernel.code.instructions[..] } else { &[] };
    let compiled = compiled.iter().enumerate().map(move |(index, it)| Hold {
        instruction: index,
        unit,
        bundle: it.bundle,
        busy: it.busy[unit],
    });
    let all = compiled.chain(elapsed.holds.iter().copied());
    all.filter(move |hold| hold.unit == unit && hold.busy > 0.0)
}

/// Puts `stroke` in the first lane that is free, or else at the end of the one that frees first.
fn add_to_first_free(lanes: &mut [Vec<Stroke>], stroke: Stroke) {
    let start_in = |lane: &[Stroke]| lane.last().map_or(0.0, Stroke::end).max(stroke.start);
    let indexed = lanes.iter_mut().enumerate();
    let Some((index, lane)) = indexed.min_by(|a, b| start_in(a.1).total_cmp(&start_in(b.1))) else {
        return;
    };
    let start = start_in(lane);
    match lane.last_mut() {
        Some(last) if last.place == stroke.place && start - last.end() < TOUCHING => {
            last.length += stroke.length;
        }
        _ => lane.push(Stroke { start, lane: index as u32, ..stroke }),
    }
}

/// The scalar unit runs ahead of its bundles, so work that would overhang the end began earlier.
fn end_by(lane: &mut [Stroke], mut limit: f64) {
    for stroke in lane.iter_mut().rev() {
        stroke.start = stroke.start.min(limit - stroke.length);
        limit = stroke.start;
    }
}

fn caption(report: &KernelReport, cycles: f64, is_loop: bool) -> String {
    let (mark, part) = match is_loop {
        true => (words::ratio_mark(report), "an average iteration"),
        false => (words::mark(report), "the whole launch"),
    };
    let stretched = match report.origin.has_estimated_lines {
        true => " It is an estimate's schedule, stretched to the measured time.",
        false => "",
    };
    let whose = if report.origin.has_predicted_code() { "predicted " } else { "" };
    format!(
        "These {mark}{} cycles are {part}, in the order of the {whose}schedule. Code that runs more often \
         is drawn wider, and empty space is an idle unit.{stretched}",
        exact(cycles.round() as u64)
    )
}
