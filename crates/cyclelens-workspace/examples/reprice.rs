//! Predicts stored captures again with other constants. The accuracy benchmark fits those with it.
//!
//! Each line of its input is JSON such as `{"capture": "…", "changes": {"core.overhead.step": 30}}`,
//! and names parameters as `chips.toml` does. It answers each with a line about the capture's first
//! kernel.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use cyclelens_capture::Capture;
use cyclelens_machine::Machine;
use cyclelens_predict::kind_of;
use cyclelens_workspace::predict_on;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Request {
    capture: PathBuf,
    changes: BTreeMap<String, Value>,
}

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let Request { capture, changes } = serde_json::from_str(&line?)?;
        let capture = Capture::open(&capture)?;
        let record = capture.manifest.kernels.first().ok_or("a capture has no kernel")?;
        let mut machine = serde_json::to_value(Machine::named(&capture.manifest.target))?;
        for (name, value) in changes {
            let pointer = format!("/{}/value", name.replace('.', "/"));
            *machine.pointer_mut(&pointer).ok_or(format!("no parameter is named {name}"))? = value;
        }
        let kernel = predict_on(&serde_json::from_value(machine)?, &capture, record)?;
        let (kind, is_uncertain) = (kind_of(&kernel), kernel.origin.is_uncertain());
        println!(
            "{}",
            json!({ "time_us": kernel.time(), "kind": kind, "is_uncertain": is_uncertain })
        );
    }
    Ok(())
}
