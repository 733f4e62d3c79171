//! Runs one trial as the tuner does, for `tests/test_trials.py` and `tests/test_tiling.py`.
//!
//! It reads what to run as JSON, and prints what the draft of the capture holds.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{fs, io};

use cyclelens_capture::{
    Command, Engine, Host, KernelRecord, Observer, Options, Request, Targets, Task, Trial,
    find_interpreter,
};
use cyclelens_machine::Target;
use cyclelens_text::decode_python;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Asked {
    root: PathBuf,
    python: String,
    target: String,
    engine: Engine,
    command: Command,
    texts: BTreeMap<String, String>,
}

struct Echo;

impl Observer for Echo {
    fn progress(&self, _: &str) {}

    fn output(&self, line: &str) {
        eprintln!("{line}");
    }

    fn is_cancelled(&self) -> bool {
        false
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let Asked { root, python, target, engine, command, texts } =
        serde_json::from_reader(io::stdin().lock())?;
    let targets = Targets::choose(Some(Target::named(&target)?), None);
    let request = Request {
        host: Host::Here(find_interpreter(Some(&python), None, &root, &root)?),
        root,
        command,
        kernel: None,
        task: Task::Estimate { targets, options: Options { engine, ..Options::default() } },
        writable: Vec::new(),
        trial: Some(Trial { texts, ..Trial::default() }),
    };
    let draft = cyclelens_capture::run(&request, &Echo)?;
    let (capture, manifest) = (&draft.capture, &draft.capture.manifest);
    let mut sources = BTreeMap::new();
    for (name, copy) in &manifest.sources {
        if let Some(copy) = copy {
            sources.insert(name, decode_python(&fs::read(capture.folder.join(copy))?).into_owned());
        }
    }
    let describe = |kernel: &KernelRecord| -> Result<Value, Box<dyn Error>> {
        let file = fs::read(capture.kernel_folder(kernel.number).join("tiling.json"))?;
        let tiling: Value = serde_json::from_slice(&file)?;
        Ok(json!({ "name": kernel.name, "has_failed": kernel.error.is_some(), "tiling": tiling }))
    };
    let kernels: Vec<Value> = manifest.kernels.iter().map(describe).collect::<Result<_, _>>()?;
    let held = json!({ "warnings": manifest.warnings, "sources": sources, "kernels": kernels });
    Ok(serde_json::to_writer(io::stdout(), &held)?)
}
