//! A damaged graph is refused with its reason, or predicted. It never causes a panic.

use cyclelens_machine::Machine;
use cyclelens_model::Kernel;
use cyclelens_predict::{Graph, predict};
use serde_json::{Value, json};

use crate::support::{Case, said};

fn refusal(change: impl FnOnce(&mut Case)) -> String {
    let mut case = Case::named("halving");
    change(&mut case);
    Graph::read(case.graph.to_string().as_bytes()).unwrap_err().to_string()
}

#[test]
fn each_kind_of_damage_has_its_reason() {
    assert!(Graph::read(b"{\"ops\": [").unwrap_err().to_string().contains("not a graph's JSON"));
    assert!(
        refusal(|it| it.graph = json!({"format": 2, "ops": 1})).contains("from a newer cyclelens")
    );
    assert!(refusal(|it| it.graph["functions"] = json!([])).contains("no kernel"));
    assert!(refusal(|it| it.graph["values"][0] = json!(999)).contains("no type"));
    assert!(refusal(|it| it.op("arith.mulf")["stack"] = json!(999)).contains("call stack"));
    assert!(refusal(|it| it.op("scf.while")["operands"] = json!([])).contains("incomplete"));
    let uses_itself = |case: &mut Case| {
        let op = case.op("arith.mulf");
        op["operands"][0] = op["results"][0].clone();
    };
    assert!(refusal(uses_itself).contains("not defined"));
    let holds_itself = |case: &mut Case| {
        case.op("func.func")["regions"][0]["ops"] = case.graph["functions"].clone()
    };
    assert!(refusal(holds_itself).contains("two places"));
    let huge = json!({"kind": "vector", "shape": [1_u64 << 40, 1_u64 << 40], "element": "f32"});
    assert!(refusal(|it| it.graph["types"][0] = huge).contains("impossible size"));
}

#[test]
fn a_launch_that_lacks_operands_is_not_taken_to_copy_nothing() {
    let mut case = Case::named("overlapped");
    case.launch.operands.clear();
    assert!(said(&case.predict()).contains("not modelled"));
}

/// Lists the JSON pointers to all lists of values and to all sizes.
fn lists(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Array(items) if items.iter().all(Value::is_number) => found.push(path),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, it)| lists(it, format!("{path}/{at}"), found))
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| lists(it, format!("{path}/{name}"), found))
        }
        _ => {}
    }
}

#[test]
fn no_shortened_or_reversed_list_causes_a_panic() {
    let mut predicted = 0;
    for name in ["elements", "unrolled", "by_hand", "to_neighbour"] {
        let (case, mut paths) = (Case::named(name), Vec::new());
        lists(&case.graph, String::new(), &mut paths);
        let changes: [fn(&mut Vec<Value>); 3] =
            [|it| drop(it.pop()), |it| it.reverse(), Vec::clear];
        for (path, change) in paths.iter().flat_map(|path| changes.map(|change| (path, change))) {
            let mut damaged = case.graph.clone();
            change(damaged.pointer_mut(path).unwrap().as_array_mut().unwrap());
            if let Ok(graph) = Graph::read(damaged.to_string().as_bytes()) {
                predict(
                    &graph,
                    Machine::named("v5p").unwrap(),
                    &case.launch,
                    &mut Kernel::default(),
                );
                predicted += 1;
            }
        }
    }
    assert!(predicted > 100, "{predicted}");
}
