//! The clock rate of a chip that has p-states, and baselines of an earlier model of a chip.
//!
//! The captures are real. These tests edit their records to name a p-state. The traces are
//! assembled.

use serde_json::{Value, json};

use crate::support::xspace::{Event, Plane, Stat, US};
use crate::support::{
    Json, Workspace, assert_has, assert_lacks, assert_near, fixture, read_json, text_of,
};

/// Has one capture of `name` for each p-state, oldest first.
fn estimated_in(name: &str, p_states: &[Option<&str>]) -> Workspace {
    let workspace = Workspace::with_captures(&vec![name; p_states.len()]);
    for (index, p_state) in p_states.iter().enumerate() {
        let path = format!(".cyclelens/captures/{index}-{name}/manifest.json");
        let mut manifest = read_json(&workspace.path(&path));
        manifest["kernels"][0]["p_state"] = json!(p_state);
        workspace.write(&path, manifest.to_string());
    }
    workspace
}

fn pipeline_in(p_state: Option<&str>) -> Value {
    estimated_in("pipeline-tpu7x", &[p_state]).report(&[])["kernels"].only().clone()
}

fn gigahertz(kernel: &Value) -> f64 {
    kernel["cycles"].whole() as f64 / kernel["time_us"].as_f64().unwrap() / 1e3
}

#[test]
fn an_estimate_runs_at_the_clock_of_its_p_state() {
    let [usual, third, fastest] = [None, Some("3"), Some("7")].map(pipeline_in);
    for (kernel, clock) in [(&usual, 1.9), (&third, 1.9), (&fastest, 2.2)] {
        assert_near(gigahertz(kernel), clock, 0.001);
        assert_has(kernel["facts"].to_string(), format!("{clock} GHz"));
        assert_eq!(kernel["certainty"], "modelled");
    }
    // HBM is no faster, so a faster clock waits for more cycles.
    assert!(fastest["cycles"].whole() > usual["cycles"].whole());
    assert!(fastest["time_us"].as_f64() < usual["time_us"].as_f64());
}

#[test]
fn an_unknown_p_state_gives_no_time_and_keeps_no_limit_on_it() {
    let kernel = pipeline_in(Some("5"));
    assert_eq!((&kernel["time_us"], kernel["certainty"].text()), (&Value::Null, "guessed"));
    assert_has(kernel["assumptions"].to_string(), "clock rate of p-state 5 is not known");
    let workspace = estimated_in("pipeline-tpu7x", &[Some("5")]);
    workspace.try_run(&["check", "@0", "--max-time", "1s", "--accept", "guessed"]).with_status(1);
}

#[test]
fn a_chip_with_one_clock_rate_ignores_the_flag() {
    let workspace = estimated_in("findings-v5e", &[None, Some("5")]);
    assert_eq!(workspace.report(&["@0"])["kernels"], workspace.report(&["@1"])["kernels"]);
}

#[test]
fn a_trace_is_read_at_the_clock_of_each_programs_p_state() {
    let trace = Plane::device("/device:TPU:0", "TPU v7x")
        .describe("%a = f()", "program_id", Stat::Number(1))
        .describe("%b = f()", "program_id", Stat::Number(2))
        .line(
            "XLA Modules",
            [Event::new("jit_a(1)", 0, 10 * US), Event::new("jit_b(2)", 10 * US, 10 * US)],
        )
        .line(
            "XLA Ops",
            [Event::new("%a = f()", 0, 10 * US), Event::new("%b = f()", 10 * US, 10 * US)],
        );
    let workspace = Workspace::new();
    let trace = workspace.write("capture/profile/trace.xplane.pb", trace.finish());
    let cycles = |profile: &str| {
        let report = workspace.report(&[profile]);
        ["a", "b"].map(|name| {
            let op = report["kernels"].with("name", name);
            assert_eq!(op["time_us"], 10.0);
            op["cycles"].as_u64()
        })
    };
    assert_eq!(cycles(text_of(&trace)), [Some(19_000); 2]);

    let mut manifest = read_json(&fixture("captures/pipeline-tpu7x/manifest.json"));
    (manifest["recording"], manifest["kernels"], manifest["sources"]) =
        (json!({}), json!([]), json!({}));
    for (asked, right) in [
        (json!({}), [Some(19_000); 2]),
        (json!({ "flag": "7" }), [Some(22_000); 2]),
        (json!({ "flag": "5" }), [None; 2]),
        (json!({ "options": { "jit_a": ["7"], "jit_b": [null] } }), [Some(22_000), Some(19_000)]),
    ] {
        manifest["p_states"] = asked;
        workspace.write("capture/manifest.json", manifest.to_string());
        assert_eq!(cycles("capture"), right, "{}", manifest["p_states"]);
    }
}

#[test]
fn two_p_states_are_compared_by_time() {
    let workspace = estimated_in("pipeline-tpu7x", &[Some("7"), None]);
    let change = workspace.run(&["diff", "@1", "@0", "--format", "json"]).json();
    let change = change["kernels"].only();
    assert_eq!((change["unit"].text(), change["verdict"].text()), ("time_us", "slower"));
    workspace.try_run(&["check", "@0", "--baseline", "@1"]).with_status(1);
}

#[test]
fn a_baseline_of_an_earlier_model_neither_passes_nor_shows_a_change() {
    let releases = std::fs::read_dir(fixture("released")).unwrap();
    let first = releases.map(|entry| entry.unwrap().path()).min().unwrap();
    for (name, chip) in [("pipeline-tpu7x", "tpu7x"), ("fast-v6e", "v6e")] {
        let workspace = Workspace::with_captures(&[name]);
        let released = first.join(format!("reports/captures--{name}.json"));
        let baseline = workspace.write("baseline.json", std::fs::read(released).unwrap());
        let check = ["check", "@0", "--baseline", text_of(&baseline)];
        let said = workspace.try_run(&check).with_status(1).stdout;
        let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(&words, format!("model of {chip} has changed"));
        assert_has(&words, "--write-baseline");
        let diff = workspace.run(&["diff", text_of(&baseline), "@0"]).stdout;
        assert_has(&diff, "not comparable");
        ["▲", "▼"].iter().for_each(|arrow| assert_lacks(said.clone() + &diff, arrow));

        workspace.run(&["check", "@0", "--write-baseline", text_of(&baseline)]);
        workspace.run(&check);
    }
}

#[test]
fn a_baseline_of_a_chip_whose_model_has_stayed_still_judges() {
    let workspace = Workspace::with_captures(&["findings-v5e"]);
    let mut report = workspace.report(&[]);
    for kernel in report["kernels"].as_array_mut().unwrap() {
        kernel.as_object_mut().unwrap().remove("model_revision").unwrap();
    }
    let check = ["check", "@0", "--baseline", "baseline.json", "--accept", "lower-bound,guessed"];
    workspace.write("baseline.json", report.to_string());
    workspace.run(&check);
    let kernel = &mut report["kernels"][0];
    kernel["cycles"] = json!(kernel["cycles"].whole() / 2);
    kernel["time_us"] = json!(kernel["time_us"].as_f64().unwrap() / 2.0);
    workspace.write("baseline.json", report.to_string());
    assert_has(workspace.try_run(&check).with_status(1).stdout, "went from 77k cy to 154k cy");
}
