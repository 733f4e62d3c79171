//! Predicts the kernels in some folders, each with a `graph.json` and a `launch.json`.
//!
//! `cargo run -p cyclelens-predict --example price -- [--lines] [--ops] [--target CHIP] FOLDER…`

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use cyclelens_machine::{Bytes, Machine};
use cyclelens_model::{Kernel, Span, Thresholds, summarize};
use cyclelens_predict::{Graph, predict};
use cyclelens_timing::{Launch, Operand};
use serde_json::{Value, from_value};

fn main() {
    let mut arguments = Vec::from_iter(std::env::args().skip(1));
    let at = arguments.iter().position(|it| it == "--target");
    let target = at.and_then(|at| arguments.drain(at..at + 2).next_back());
    let has = |flag: &str| arguments.iter().any(|it| it == flag);
    let mut errors = Vec::new();
    for folder in arguments.iter().filter(|it| !it.starts_with("--")).map(Path::new) {
        let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
        let stored: Value = serde_json::from_slice(&read("launch.json")).unwrap();
        let machine =
            Machine::named(target.as_deref().or(stored["target"].as_str()).unwrap()).unwrap();
        let mut changed = serde_json::to_value(machine).unwrap();
        for pair in std::env::var("SET").unwrap_or_default().split_whitespace() {
            let (name, value) = pair.split_once('=').unwrap();
            *changed.pointer_mut(&format!("/core/{}/value", name.replace('.', "/"))).unwrap() =
                serde_json::from_str(value).unwrap();
        }
        let machine = &from_value::<Machine>(changed).unwrap();
        let mut kernel = Kernel::default();
        kernel.call.stack.push(Span::at_line(kernel.sources.file_id("launch"), 1));
        let began = Instant::now();
        predict(&Graph::read(&read("graph.json")).unwrap(), machine, &launch(&stored), &mut kernel);
        let took = began.elapsed().as_secs_f64() * 1e3;
        let (cycles, time) =
            (kernel.total.map_or(0.0, |it| it.count()), kernel.time().unwrap_or_default().0);
        print!(
            "{:22} {cycles:12.0} cy {time:10.2} us {took:7.1} ms",
            folder.file_name().unwrap().display()
        );
        if let Some(measured) = stored["measured_us"].as_f64() {
            let error = 100.0 * (time / measured - 1.0);
            errors.push(error.abs());
            print!(
                " measured {measured:9.2} {error:+7.1}% {} {}",
                stored["kernel"], stored["config"]
            );
        }
        let imbalance =
            summarize(&kernel, &[], &Thresholds::DEFAULT).imbalance.map(|it| it.to_string());
        let error = kernel.compile_error.clone().map(|it| it.message);
        println!(
            " {:?} {}",
            kernel.origin.certainty().unwrap(),
            error.or(imbalance).unwrap_or_default()
        );
        if has("--lines") || has("--ops") {
            println!(
                "    {:?} {:?} {:?}",
                kernel.work.flops,
                kernel.work.hbm,
                kernel.hardware.vmem()
            );
            kernel.origin.assumptions.iter().for_each(|assumption| println!("    {assumption}"));
            print_costs(&kernel, has("--ops"));
        }
    }
    errors.sort_by(f64::total_cmp);
    if let Some(worst) = errors.last() {
        let at = |share: f64| errors[(share * errors.len() as f64) as usize];
        println!("median {:.1}%, 90% within {:.1}%, worst {worst:.1}%", at(0.5), at(0.9));
    }
}

fn launch(stored: &Value) -> Launch {
    let operand = |(index, it): (usize, &Value)| Operand {
        name: it["name"].as_str().map(str::to_owned),
        shape: from_value(it["shape"].clone()).unwrap(),
        dtype: from_value(it["dtype"].clone()).unwrap(),
        is_output: it["is_output"] == true,
        is_made_by_xla: it["is_made_by_xla"] == true,
        is_used_by_xla: it["is_used_by_xla"] == true,
        memory_space: it["memory_space"].as_str().map(str::to_owned),
        values: from_value(stored["values"][index.to_string()].clone()).ok(),
        ..Operand::default()
    };
    Launch {
        operands: stored["operands"].as_array().unwrap().iter().enumerate().map(operand).collect(),
        aliases: from_value(stored["aliases"].clone()).unwrap_or_default(),
        requested_vmem: stored["vmem_limit"].as_u64().map(Bytes),
        ..Launch::default()
    }
}

/// Prints the work and the stalls of each line, or of each op and unit on it. A stall is on its cause.
fn print_costs(kernel: &Kernel, by_op: bool) {
    let all = &kernel.code.instructions;
    let mut costs: BTreeMap<_, BTreeMap<String, f64>> = BTreeMap::new();
    let mut add = |index: usize, part: String, cycles: f64| {
        let line = kernel.frames(&all[index]).first().map(|span| (span.file, span.line));
        let op = if by_op { &*all[index].text } else { "" };
        *costs.entry((line, op)).or_default().entry(part).or_default() += cycles;
    };
    for (index, instruction) in all.iter().enumerate() {
        if let Some(unit) = instruction.unit {
            add(index, unit.label_on_tpu().to_owned(), instruction.work);
            if by_op {
                add(index, format!("#{}", unit.label_on_tpu()), instruction.executions);
            }
        }
        for stall in &instruction.stalls {
            add(stall.cause.unwrap_or(index), stall.reason.label().to_owned(), stall.cost);
        }
    }
    for ((line, op), parts) in costs {
        let (path, line) = line.map_or(("", 0), |(file, line)| (kernel.sources.path(file), line));
        let sum: f64 = parts.iter().filter(|it| !it.0.starts_with('#')).map(|it| it.1).sum();
        let parts =
            Vec::from_iter(parts.iter().map(|(part, cycles)| format!("{part} {cycles:.0}")));
        println!(
            "    {sum:12.0} {}:{line} {op} ({})",
            path.rsplit('/').next().unwrap_or(path),
            parts.join(", ")
        );
    }
}
