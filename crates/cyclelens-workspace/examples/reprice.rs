//! Predicts stored captures again with other constants. The accuracy benchmark fits those with it.
//!
//! Usage: `reprice CHANGES CAPTURE…`, where `CHANGES` is JSON such as `{"core.overhead.step": 30}`
//! and names parameters as `chips.toml` does. It prints the time and the kind of each capture's first
//! kernel.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use cyclelens_capture::Capture;
use cyclelens_machine::Machine;
use cyclelens_predict::kind_of;
use cyclelens_workspace::predict_on;
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let changes: BTreeMap<String, Value> =
        serde_json::from_str(&arguments.next().ok_or("usage: reprice CHANGES CAPTURE…")?)?;
    for folder in arguments {
        let capture = Capture::open(Path::new(&folder))?;
        let record = capture.manifest.kernels.first().ok_or("a capture has no kernel")?;
        let mut machine = serde_json::to_value(Machine::named(&capture.manifest.target))?;
        for (name, value) in &changes {
            let pointer = format!("/{}/value", name.replace('.', "/"));
            *machine.pointer_mut(&pointer).ok_or(format!("no parameter is named {name}"))? =
                value.clone();
        }
        let kernel = predict_on(&serde_json::from_value(machine)?, &capture, record)?;
        println!("{}", json!({ "time_us": kernel.time(), "kind": kind_of(&kernel) }));
    }
    Ok(())
}
