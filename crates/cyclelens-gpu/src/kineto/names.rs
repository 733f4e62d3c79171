//! What the name of one of the host's events says.

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Name {
    Function(Frame),
    /// A function that has no Python source.
    Builtin(String),
    /// The class of an `nn.Module` that is called.
    Module(String),
    /// What the program, or PyTorch, has given to `record_function`.
    Annotation(String),
    Op(String),
    /// A call of CUDA or HIP.
    Runtime(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Frame {
    pub(super) file: String,
    /// Its `def`, or else the line that it was on when the profiler started.
    pub(super) line: u32,
    pub(super) function: String,
}

impl Name {
    /// Reads `model.py(12): forward`, `nn.Module: Linear_3` or `<built-in function sleep>`.
    pub(super) fn of_python(name: &str) -> Name {
        if let Some(module) = name.strip_prefix("nn.Module: ") {
            // Instances are numbered in the order of their first calls, which tells a reader nothing.
            return Name::Module(module.rsplit_once('_').map_or(module, |it| it.0).to_owned());
        }
        let parts = || {
            let (place, function) = name.rsplit_once("): ")?;
            let (file, line) = place.rsplit_once('(')?;
            Some((file, line.parse().ok()?, function))
        };
        match parts() {
            Some((file, line @ 1.., function)) if is_source(file) => {
                Name::Function(Frame { file: file.to_owned(), line, function: function.to_owned() })
            }
            Some((.., function)) => Name::Builtin(function.to_owned()),
            None => {
                let own =
                    name.strip_prefix("<built-in ").and_then(|it| it.split([' ', '>']).nth(1));
                Name::Builtin(own.unwrap_or(name).to_owned())
            }
        }
    }

    pub(super) fn text(&self) -> &str {
        match self {
            Name::Function(Frame { function: text, .. })
            | Name::Builtin(text)
            | Name::Module(text)
            | Name::Annotation(text)
            | Name::Op(text)
            | Name::Runtime(text) => text,
        }
    }

    /// Returns what it adds to the scope of the kernels that it launches.
    pub(super) fn scope(&self) -> Option<&str> {
        // PyTorch's own annotations of these kinds hold a hash, or repeat the op's name.
        let is_noise = |name: &str| {
            ["## Call CompiledFxGraph", "nccl:", "Torch-Compiled Region"]
                .iter()
                .any(|start| name.starts_with(start))
                || name.ends_with("(dynamo_timed)")
        };
        match self {
            Name::Module(class) => Some(class),
            Name::Annotation(name) if name.starts_with(DATA_LOADER) => Some("DataLoader"),
            Name::Annotation(name) if !is_noise(name) => Some(name),
            _ => None,
        }
    }
}

/// How the annotation starts that PyTorch puts around the fetch of each batch.
pub(super) const DATA_LOADER: &str = "enumerate(DataLoader)";

/// The code that Inductor generates to launch a graph's kernels only passes the call on.
fn is_source(file: &str) -> bool {
    file.ends_with(".py")
        && !["torchinductor_", "inductor_cache"].iter().any(|it| file.contains(it))
}
