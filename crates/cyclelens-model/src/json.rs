//! The report as JSON.
//!
//! Inside cyclelens, a kernel's figures count whatever its data measures. In JSON, a field with
//! `cycles` in its name holds cycles or null, and other quantities move to a twin named `cost`.

use serde_json::{Map, Value};

use crate::{KernelReport, Quantity, Report};

const TWINS: [(&str, &str); 7] = [
    ("cycles", "cost"),
    ("inclusive_cycles", "inclusive_cost"),
    ("stall_cycles", "stall_cost"),
    ("unattributed_cycles", "unattributed_cost"),
    ("cycles_per_iteration", "cost_per_iteration"),
    ("stalls", "stall_costs"),
    ("units", "unit_costs"),
];

impl Report {
    pub fn to_json(&self) -> Value {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        for (kernel, report) in kernels(&mut json).zip(self.kernels.iter().chain(&self.overview)) {
            if report.quantity != Quantity::Cycles {
                each_object(kernel, &|object| move_to_twins(object, report));
            }
        }
        json
    }

    pub fn from_json(mut json: Value) -> Result<Report, serde_json::Error> {
        for kernel in kernels(&mut json) {
            each_object(kernel, &|object| {
                for (name, twin) in TWINS {
                    object.remove(twin).map(|value| object.insert(name.to_owned(), value));
                }
            });
        }
        serde_json::from_value(json)
    }
}

fn move_to_twins(object: &mut Map<String, Value>, kernel: &KernelReport) {
    for (name, twin) in TWINS {
        let Some(value) = object.get_mut(name) else { continue };
        let empty = if value.is_object() { Value::Object(Map::new()) } else { Value::Null };
        let value = std::mem::replace(value, empty);
        object.insert(twin.to_owned(), value);
    }
    // A share of the instructions must not pass for a share of the time.
    if let (Quantity::Instructions, Some(share)) = (kernel.quantity, object.get_mut("share")) {
        *share = Value::Null;
    }
}

/// The kernels, then the overview.
fn kernels(json: &mut Value) -> impl Iterator<Item = &mut Value> {
    let (mut listed, mut overview) = (None, None);
    for (key, value) in json.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "kernels" => listed = value.as_array_mut(),
            "overview" => overview = Some(value),
            _ => {}
        }
    }
    listed.into_iter().flatten().chain(overview)
}

/// The objects that hold figures: the kernel, its lines and loops, and their expressions and waits.
fn each_object(value: &mut Value, change: &dyn Fn(&mut Map<String, Value>)) {
    let Some(object) = value.as_object_mut() else { return };
    for list in ["lines", "loops", "expressions", "waiters", "waits_for"] {
        let items = object.get_mut(list).and_then(Value::as_array_mut);
        items.into_iter().flatten().for_each(|item| each_object(item, change));
    }
    change(object);
}
