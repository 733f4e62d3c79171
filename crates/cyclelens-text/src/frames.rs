//! Tells the user's frames in a Python stack from those of the libraries that run their code.
//!
//! A trace records whatever was on the stack when an op was made:
//!
//! ```text
//! site-packages/torchax/ops/jaten.py:334       a library's work
//! site-packages/torchax/tensor.py:602          a wrapper
//! site-packages/vllm/layers/layernorm.py:171   the user's
//! site-packages/torch/nn/modules/module.py     a wrapper
//! ```
//!
//! Only the third line says what the model does, so the op's time belongs there. Being installed
//! decides nothing: models and kernels are installed too. A frame is the user's unless its path is
//! known to be Python's own, a framework's or a tool's.

use crate::{file_name, installed_name};

/// These do work for the line that calls them, as a layer or an optimizer does.
const FRAMEWORKS: [&str; 17] = [
    "chex",
    "einops",
    "equinox",
    "flax",
    "functorch",
    "haiku",
    "jax",
    "jaxlib",
    "jmp",
    "keras",
    "numpy",
    "optax",
    "torch",
    "torch_xla",
    "torch_xla2",
    "torchax",
    "triton",
];

/// How the paths begin of tools that start a program, or wrap its functions and loops. Some models
/// have a tool's name, and of those tools only the files that pass calls on are listed.
const TOOLS: [&str; 21] = [
    "IPython/",
    "_pytest/",
    "absl/",
    "beartype/",
    "click/core.py",
    "click/decorators.py",
    "debugpy/",
    "decorator.py",
    "fire/core.py",
    "gin/config.py",
    "hydra/_internal/",
    "hydra/core/",
    "hydra/main.py",
    "ipykernel",
    "jaxtyping/",
    "pluggy/",
    "tornado/",
    "tqdm/",
    "traitlets/",
    "typeguard/",
    "wrapt/",
];

/// How the paths begin of the frameworks' files that only pass a call on.
const WRAPPERS: [&str; 31] = [
    "cyclelens_driver/",
    "equinox/_ad.py",
    "equinox/_jit.py",
    "equinox/_module",
    "equinox/_vmap_pmap.py",
    "flax/core/",
    "flax/linen/module.py",
    "flax/linen/transforms.py",
    "flax/nnx/graph",
    "flax/nnx/transforms/",
    "haiku/_src/module.py",
    "haiku/_src/transform.py",
    "jax/_src/api.py",
    "jax/_src/core.py",
    "jax/_src/custom_derivatives.py",
    "jax/_src/interpreters/",
    "jax/_src/linear_util.py",
    "jax/_src/pjit.py",
    "jax/_src/profiler.py",
    "jax/_src/shard_map.py",
    "jax/_src/traceback_util.py",
    "torch/_compile.py",
    "torch/_dynamo/",
    "torch/_library/",
    "torch/_ops.py",
    "torch/nn/modules/container.py",
    "torch/nn/modules/module.py",
    "torch/overrides.py",
    "torch/utils/_contextlib.py",
    "torchax/interop.py",
    "torchax/tensor.py",
];

/// A framework may be a checkout, or be in Bazel's runfiles. Projects have folders called `jax` and
/// `torch` too, as in `models/jax/qwen3.py`, so there it takes one of these to tell.
const FRAMEWORK_PARTS: [&str; 21] = [
    "equinox/_",
    "equinox/internal/",
    "equinox/nn/",
    "flax/linen/",
    "flax/nnx/",
    "haiku/_src/",
    "jax/_src/",
    "jax/experimental/shard_map.py",
    "optax/_src/",
    "torch/_decomp/",
    "torch/_functorch/",
    "torch/_higher_order_ops/",
    "torch/_inductor/",
    "torch/_refs/",
    "torch/_tensor.py",
    "torch/autograd/",
    "torch/nn/functional.py",
    "torch/nn/modules/",
    "torch/nn/parallel/",
    "torch/utils/checkpoint.py",
    "torchax/ops/",
];

/// The kernels that frameworks ship are profiled and tuned like anyone's.
const KERNELS: [&str; 2] =
    ["jax/experimental/pallas/ops/", "jax/experimental/mosaic/gpu/examples/"];

/// The modules of the standard library that run other code, or that a program waits in. PyTorch's
/// profiler names a file by its path from `sys.path`, and then the name is all that there is to go by.
const STANDARD_MODULES: &str = "\
    _collections_abc abc asyncio bdb cProfile collections concurrent contextlib copy dataclasses \
    enum functools gzip http importlib inspect json logging multiprocessing os pathlib pdb \
    pickle queue random re runpy selectors shutil socket ssl subprocess tempfile threading \
    traceback typing unittest urllib warnings weakref";

/// Whose a frame is. A stack keeps the frames of the first of these that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    User,
    /// It does work for its caller.
    Library,
    /// It only passes a call on.
    Wrapper,
}

/// Whether a frame in this file is folded away, in favour of the nearest of the user's.
pub fn is_library(path: &str) -> bool {
    role(path) != Role::User
}

/// Whether the functions in this file only pass a call on, so that their names tell a user nothing.
/// XProf's Python tracer gives only a file's last name, which will do.
pub fn only_passes_on(path: &str) -> bool {
    let is_listed = |it: &&str| path.contains(it) || it.rsplit('/').next() == Some(path);
    let is_pythons = ["<frozen runpy>", "contextlib.py", "runpy.py"].contains(&file_name(path));
    is_pythons || WRAPPERS.iter().any(is_listed)
}

/// Leaves only the user's frames in `stack`.
///
/// JAX may record only ten frames, so a stack may have none of those. It then keeps the frames that
/// do the work, such as a layer's. A stack of nothing but wrappers ends empty.
pub fn fold<T>(stack: &mut Vec<T>, path_of: impl Fn(&T) -> &str) {
    let roles = Vec::from_iter(stack.iter().map(|frame| role(path_of(frame))));
    let kept = roles.iter().copied().min().filter(|&role| role != Role::Wrapper);
    let mut roles = roles.into_iter();
    stack.retain(|_| roles.next() == kept);
}

fn role(path: &str) -> Role {
    let path = &*path.replace('\\', "/");
    let is_relative = !path.starts_with(['/', '<']) && !path.contains(':');
    // Its path from the folder that Python imports it from.
    let imported = installed_name(path).or(is_relative.then_some(path));
    let top = imported.and_then(|path| path.split('/').next()).unwrap_or_default();
    let has = |part: &&str| match installed_name(path) {
        Some(imported) => imported.starts_with(part),
        None => path.match_indices(part).any(|(at, _)| at == 0 || path[..at].ends_with('/')),
    };
    let is_tool = imported.is_some_and(|path| TOOLS.iter().any(|it| path.starts_with(it)));
    let is_generated = path.starts_with("<frozen ") || path.starts_with("<@beartype");
    let is_standard = is_in_standard_library(path)
        || (is_relative && STANDARD_MODULES.split(' ').any(|it| it == top.trim_end_matches(".py")));
    if KERNELS.iter().any(has) {
        Role::User
    } else if is_generated || is_standard || is_tool || WRAPPERS.iter().any(has) {
        Role::Wrapper
    } else if FRAMEWORKS.contains(&top) || FRAMEWORK_PARTS.iter().any(has) {
        Role::Library
    } else {
        Role::User
    }
}

/// That is `lib/python3.12`, or on Windows `Lib` in a folder such as `Python312`.
fn is_in_standard_library(path: &str) -> bool {
    let is_python = |folder: &str, name: &str| {
        let version = folder.strip_prefix(name).map(|version| version.trim_end_matches('t'));
        version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
    };
    let folders = Vec::from_iter(path.split('/'));
    let is_home = |pair: &[&str]| match *pair {
        ["lib" | "lib64", folder] => is_python(folder, "python3."),
        [folder, "Lib"] => is_python(folder, "Python3"),
        _ => false,
    };
    installed_name(path).is_none() && folders.windows(2).any(is_home)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frameworks_are_told_wherever_they_are_kept() {
        for path in [
            "/venv/lib/python3.12/site-packages/torch/nn/modules/module.py",
            "/usr/lib/python3/dist-packages/torch/optim/adam.py",
            r"C:\venv\Lib\site-packages\flax\linen\linear.py",
            "/src/pytorch/torch/overrides.py",
            "/b/train.runfiles/third_party/py/jax/_src/nn/functions.py",
            "/home/me/xla/torchax/torchax/ops/jaten.py",
            "torch/_ops.py",
            "torch/cuda/graphs.py",
            "/usr/lib/python3.12/contextlib.py",
            "/opt/conda/lib/python3.13t/concurrent/futures/thread.py",
            r"C:\Python312\Lib\functools.py",
            "runpy.py",
            "queue.py",
            "hydra/main.py",
            "<frozen runpy>",
        ] {
            assert!(is_library(path), "{path}");
        }
    }

    #[test]
    fn models_and_kernels_are_the_users_even_if_installed() {
        for path in [
            "/venv/lib/python3.12/site-packages/vllm/model_executor/models/qwen3.py",
            "/venv/lib/python3.12/site-packages/transformers/models/llama/modeling_llama.py",
            "/venv/lib/python3.12/site-packages/MaxText/layers/attentions.py",
            "/venv/lib/python3.12/site-packages/torchvision/models/resnet.py",
            "/venv/lib/python3.12/site-packages/mine/torch/nn/modules/module.py",
            "/venv/lib/python3.12/site-packages/jax/experimental/pallas/ops/tpu/matmul.py",
            "/home/me/tpu_inference/models/jax/qwen3.py",
            "/home/me/jax/train.py",
            "/home/me/mytorch/nn/modules/module.py",
            "/home/me/project/nn/modules/module.py",
            "/home/me/project/functools.py",
            "/home/me/lib/python/model.py",
            "module.py",
            "gin/model.py",
            "<ipython-input-3-0a1b>",
        ] {
            assert!(!is_library(path), "{path}");
        }
    }

    #[test]
    fn a_stack_keeps_the_users_frames_or_else_those_that_do_the_work() {
        let (layer, wrapper) = ("torch/nn/modules/linear.py", "torch/nn/modules/module.py");
        let folded = |mut stack: Vec<&'static str>| {
            fold(&mut stack, |path| path);
            stack
        };
        assert_eq!(folded(vec![layer, wrapper, "a.py", wrapper, "b.py"]), ["a.py", "b.py"]);
        assert_eq!(folded(vec![wrapper, layer, wrapper]), [layer]);
        assert_eq!(folded(vec![wrapper, "runpy.py"]), [""; 0]);
    }
}
