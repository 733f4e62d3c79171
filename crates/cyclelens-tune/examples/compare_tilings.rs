//! Judges launches as the tuner does, for `tests/test_tiling.py`.
//!
//! It reads a JSON list of the contents of `tiling.json`, and compares each with the first.

use cyclelens_tune::tiling::Tiling;
use serde_json::{Value, json};

fn main() -> serde_json::Result<()> {
    let launches: Vec<Tiling> = serde_json::from_reader(std::io::stdin().lock())?;
    let judge = |it: &Tiling| {
        let original = &launches[0];
        json!({
            "effects": it.effects(original),
            "fault": it.fault(original),
            "unchecked": it.unchecked(original),
            "lengths": it.lengths(),
        })
    };
    serde_json::to_writer(std::io::stdout(), &Value::from_iter(launches.iter().map(judge)))
}
