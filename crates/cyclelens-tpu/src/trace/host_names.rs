//! What the name of an event on a host's thread means.
//!
//! JAX and XLA mark spans with names such as `PjitFunction(step)`. The Python tracer adds
//! `$train.py:17 batch` for a function and the line of its `def`, and `$time sleep` for one in C.
//! `cyclelens capture` writes the same form, with a whole path and the line that was running.

use cyclelens_model::Place;
use cyclelens_model::timeline::{Call, Cause};
use cyclelens_text::frames::is_library;

/// `cyclelens capture` waits for the devices at its end. The wait and its program have this name.
pub(super) const BARRIER: &str = "cyclelens_barrier";
/// `cyclelens capture` writes this event on each thread that it samples.
const THREAD: &str = "cyclelens_thread";

/// JAX's own functions, which it compiles for each new shape while a program sets up its arrays.
const SETTING_UP: [&str; 21] = [
    "_identity_fn",
    "_multi_slice",
    "_normal",
    "_threefry_seed",
    "_threefry_split",
    "_truncated_normal",
    "_uniform",
    "add",
    "broadcast_in_dim",
    "concatenate",
    "convert_element_type",
    "copy",
    "dynamic_slice",
    "iota",
    "multiply",
    "reshape",
    "squeeze",
    "stage",
    "subtract",
    "transpose",
    "true_divide",
];

const SYNCS: [&str; 12] = [
    "__array__",
    "__bool__",
    "__float__",
    "__int__",
    "_value",
    "block_until_ready",
    "device_get",
    "effects_barrier",
    "float",
    "item",
    "np.asarray(jax.Array)",
    "try_to_block",
];
const TRANSFERS: [&str; 7] = [
    "BatchedDevicePut",
    "DevicePut",
    "batched_device_put",
    "device_put",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "shard_args",
];
const WAITS: [&str; 7] = ["acquire", "poll", "recv", "recv_bytes", "select", "sleep", "wait"];

/// What an event tells besides where the time went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A call of a jitted function.
    Jitted,
    /// The runtime launches a program.
    Execute,
    /// JAX calls the compiler.
    Compile,
    /// The runtime's own span of a compile, which may be on another line than JAX's.
    RuntimeCompile,
    /// `cyclelens capture` names the function that is compiled inside this event.
    Compiling,
    Barrier,
    /// `cyclelens capture` gives the number by which its samples name this thread.
    Thread,
    Allocation,
    Other,
}

pub(super) fn role_of(name: &str) -> Role {
    match name {
        BARRIER => Role::Barrier,
        THREAD => Role::Thread,
        "MemoryAllocation" | "MemoryDeallocation" => Role::Allocation,
        "backend_compile" | "backend_compile_and_load" => Role::Compile,
        _ if name.starts_with('$') => match name.rsplit(' ').next() {
            Some("backend_compile" | "backend_compile_and_load") => Role::Compile,
            _ => Role::Other,
        },
        _ if name.starts_with("PjitFunction(") => Role::Jitted,
        _ if name.starts_with("cyclelens_compile(") => Role::Compiling,
        _ if name == "PJRT_Client_Compile" || name.ends_with("Compiler::Compile") => {
            Role::RuntimeCompile
        }
        _ if name.contains("Executable::Execute") || name.starts_with("ExecuteReplicated") => {
            Role::Execute
        }
        _ => Role::Other,
    }
}

/// Returns the `step` of `PjitFunction(step)`, and of `PjitFunction(jit(step))`.
pub(super) fn function_in(name: &str) -> &str {
    let inside = name.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')).unwrap_or(name);
    inside.strip_prefix("jit(").and_then(|rest| rest.strip_suffix(')')).unwrap_or(inside)
}

/// A program's name has underscores where its function's has other marks, so only these compare.
pub(super) fn letters(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

/// Returns the letters of a program's function. A program is named `jit_` and the function's name.
pub(super) fn function_of(program: &str) -> String {
    letters(program.split_once('_').map_or(program, |(_, function)| function))
}

/// Whether this is the name, or its letters, of a function with which JAX sets up arrays.
pub(super) fn sets_up(function: &str) -> bool {
    let is_letter = |letter: &char| letter.is_alphanumeric();
    SETTING_UP.iter().any(|it| it.chars().filter(is_letter).eq(function.chars().filter(is_letter)))
}

pub(super) fn call_of(event: &str) -> Call {
    let Some((origin, function)) = event.strip_prefix('$').and_then(|it| it.rsplit_once(' '))
    else {
        let (name, cause) = match role_of(event) {
            Role::Jitted => (format!("jit({})", function_in(event)), Cause::Dispatch),
            Role::Execute => (event.to_owned(), Cause::Dispatch),
            _ => (event.to_owned(), cause_of("", event)),
        };
        return Call { name, cause, ..Call::default() };
    };
    let place = origin.rsplit_once(':').and_then(|(file, line)| {
        let file = file.strip_prefix("./").unwrap_or(file).to_owned();
        Some(Place { file, line: line.parse().ok().filter(|&line| line > 0)? })
    });
    let name = match (origin, &place) {
        ("<unknown>" | "builtins" | "", _) | (_, Some(_)) => function.to_owned(),
        (module, None) => format!("{module}.{function}"),
    };
    let is_users =
        place.as_ref().is_some_and(|it| origin.contains(['/', '\\']) && !is_library(&it.file));
    Call { name, place, is_users, cause: cause_of(origin, function) }
}

fn cause_of(origin: &str, function: &str) -> Cause {
    match function {
        "get" if origin.starts_with("queue") => Cause::Wait,
        "__next__" => Cause::Input,
        _ if function.starts_with("IteratorGetNext") => Cause::Input,
        _ if SYNCS.contains(&function) => Cause::Sync,
        _ if TRANSFERS.contains(&function) => Cause::Transfer,
        _ if WAITS.contains(&function) => Cause::Wait,
        _ => Cause::Other,
    }
}
