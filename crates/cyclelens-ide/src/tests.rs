//! Each feature, on a small report whose file is then edited.

use std::sync::Arc;

use cyclelens_machine::Microseconds;
use cyclelens_model::{
    Code, Cost, Finding, Identity, KernelReport, LineReport, ListingKind, LoopReport, Measure,
    Place, Related, Severity, Utilization, Variant,
};
use cyclelens_source::{LineMap, Text};

use crate::{
    Action, File, HintOptions, OutOfDate, Shown, actions, diagnostics, hints, hottest, hover,
};

const SOURCE: &str = "\
def kernel(x_ref, o_ref):
    def body(i, c):
        s = dot(x)
        return c + s
    fori_loop(0, 8, body, 0)
";

fn at(line: u32) -> Place {
    Place { file: "k.py".to_owned(), line }
}

fn report() -> KernelReport {
    let line = |line, own, inclusive: u64| LineReport {
        place: at(line),
        own: Cost(own),
        inclusive: Cost(inclusive),
        per_iteration: Some(inclusive as f64 / 8.0),
        ..LineReport::default()
    };
    KernelReport {
        identity: Identity {
            id: "k.py::kernel".to_owned(),
            name: "kernel".to_owned(),
            variant: Variant::labelled("f32[8,*x*]"),
            target: Some("v6e".to_owned()),
            ..Identity::default()
        },
        total: Some(Cost(10_000)),
        time: Some(Microseconds(5.0)),
        definition: Some(at(1)),
        lines: vec![line(3, 7_500, 7_500), line(4, 50, 50), line(5, 450, 8_000)],
        loops: vec![LoopReport {
            place: at(5),
            body_line: Some(2),
            iterations: Some(8),
            cost: Cost(8_000),
            per_iteration: Some(1_000.0),
            utilization: Utilization { mxu: Some(0.33), ..Utilization::default() },
            ..LoopReport::default()
        }],
        findings: vec![Finding {
            code: Code::Stall,
            severity: Severity::Warning,
            place: Some(at(3)),
            message: "stalled".to_owned(),
            related: vec![Related { place: at(4), message: "waits".to_owned() }],
            ..Finding::default()
        }],
        ..KernelReport::default()
    }
}

/// Calls `look` on the file with `text` in place of `SOURCE`.
fn with<T>(text: &str, look: impl FnOnce(&File) -> T) -> T {
    let (kernel, now) = (report(), Text::new(text));
    let maps = [("k.py", Arc::new(LineMap::new(&Text::new(SOURCE), &now)))].into();
    let shown = Shown {
        kernel: &kernel,
        configurations: Vec::new(),
        age: Some(120),
        out_of_date: text.contains("exp").then(|| OutOfDate::Changed("k.py".to_owned())),
        maps,
        texts: [("k.py", Arc::new(Text::new(text)))].into(),
        texts_then: &Default::default(),
        change: None,
    };
    look(&File { path: "k.py", text: &now, kernels: vec![shown] })
}

/// `annotated` is the present text, with each expected hint after ` #> `.
fn check(measure: Measure, annotated: &str) {
    let lines = || annotated.lines().map(|line| line.split_once(" #> ").unwrap_or((line, "")));
    let text: String = lines().map(|(code, _)| format!("{code}\n")).collect();
    let expected: Vec<_> = (1..)
        .zip(lines())
        .filter(|(_, (_, hint))| !hint.is_empty())
        .map(|(n, (_, hint))| (n, hint.to_owned()))
        .collect();
    let found = with(&text, |file| hints(file, HintOptions { floor: 0.01, measure }));
    assert_eq!(found.into_iter().map(|hint| (hint.line, hint.label)).collect::<Vec<_>>(), expected);
}

#[test]
fn hints_show_lines_above_the_floor_and_totals() {
    check(
        Measure::Cycles,
        "\
def kernel(x_ref, o_ref): #> 10k cy · 5.00 µs · v6e estimated
    def body(i, c): #> 8.0k cy · MXU 33%
        s = dot(x) #> 7.5k cy 75% ████▌
        return c + s
    fori_loop(0, 8, body, 0) #> 8.0k cy · MXU 33%",
    );
}

#[test]
fn a_changed_line_is_stale_and_a_new_one_gets_nothing() {
    check(
        Measure::PerIteration,
        "\
import jax
def kernel(x_ref, o_ref): #> 10k cy · out of date · v6e estimated
    def body(i, c): #> 1.0k cy/it · out of date
        t = exp(y) + 1
        s = dot(x, t) #> stale
        return c + s
    fori_loop(0, 8, body, 0) #> 1.0k cy/it · out of date",
    );
}

#[test]
fn nothing_of_a_kernel_that_is_out_of_date_looks_fresh() {
    with(&format!("{SOURCE}exp = 1\n"), |file| {
        let all = hints(file, HintOptions { floor: 0.01, measure: Measure::Cycles });
        assert_eq!(all[2].label, "7.5k cy · out of date");
        for hint in all {
            assert!(hint.stale && hint.heat.is_none() && hint.label.contains("out of date"));
            let text = hover(file, hint.line, &|_| Vec::new()).unwrap();
            assert!(text.starts_with("**Out of date.** `k.py` has changed."), "{text}");
        }
        let hot =
            hottest(&file.kernels, HintOptions { floor: 0.01, measure: Measure::Cycles }, None)
                .remove(0);
        assert!(hot.lines.iter().chain([&hot]).all(|hot| hot.label.ends_with("out of date")));
    });
}

#[test]
fn lines_that_a_formatter_joins_show_their_sum() {
    let (kernel, now) = (report(), Text::new("def kernel():\n    s = (dot(x) + c)\n"));
    let old = Text::new("def kernel():\n\n    s = (dot(x)\n        + c)\n");
    let maps = [("k.py", Arc::new(LineMap::new(&old, &now)))].into();
    let shown = Shown {
        kernel: &kernel,
        configurations: Vec::new(),
        age: None,
        out_of_date: None,
        maps,
        texts: Default::default(),
        texts_then: &Default::default(),
        change: None,
    };
    let file = File { path: "k.py", text: &now, kernels: vec![shown] };
    let hint = hints(&file, HintOptions { floor: 0.01, measure: Measure::Cycles }).remove(1);
    assert_eq!((hint.line, hint.heat, hint.stale), (2, Some(0.755), false));
}

#[test]
fn hints_can_show_time_or_share() {
    let label = |measure| {
        with(SOURCE, |file| hints(file, HintOptions { floor: 0.01, measure }).remove(2).label)
    };
    assert_eq!([Measure::Time, Measure::Share].map(label), ["3.75 µs 75% ████▌", "75% ████▌"]);
}

#[test]
fn a_diagnostic_moves_with_its_line_and_goes_when_that_is_edited() {
    let moved = with(&format!("\n\n{SOURCE}"), diagnostics);
    assert_eq!((moved[0].line, moved[0].related[0].place.line), (5, 6));
    assert_eq!(with(&SOURCE.replace("dot", "exp"), diagnostics), []);
}

#[test]
fn a_hover_names_its_basis_and_gives_no_figure_for_a_changed_line() {
    let text = with(SOURCE, |file| hover(file, 2, &|_| Vec::new())).unwrap();
    assert!(
        text.contains("8 iterations of 1,000 cycles") && text.contains("MXU     33%"),
        "{text}"
    );
    assert!(text.contains(r"f32\[8,\*x\*\] · estimated for v6e · 2 min ago"), "{text}");
    let stale =
        with(&SOURCE.replace("dot", "exp"), |file| hover(file, 3, &|_| Vec::new())).unwrap();
    assert!(stale.starts_with("**Stale.**") && !stale.contains("7,500"), "{stale}");
}

#[test]
fn actions_stand_on_the_def_and_elsewhere_only_when_asked_for() {
    assert_eq!(
        with(SOURCE, |file| actions(file, 1, false))[..2],
        [Action::Estimate, Action::EstimateOnly("kernel".to_owned())]
    );
    assert_eq!(with(SOURCE, |file| actions(file, 3, false)), []);
    assert_eq!(with(SOURCE, |file| actions(file, 3, true))[0], Action::ShowCode(ListingKind::Llo));
}

#[test]
fn hot_lines_are_ranked_by_their_own_cycles() {
    let hot = with(SOURCE, |file| {
        hottest(&file.kernels, HintOptions { floor: 0.01, measure: Measure::Cycles }, None)
    });
    let lines: Vec<_> =
        hot[0].lines.iter().map(|line| (line.label.as_str(), line.text.as_str())).collect();
    assert_eq!(lines, [("75% 7.5k cy", "s = dot(x)"), ("4% 450 cy", "fori_loop(0, 8, body, 0)")]);
}
