"""The private parts of PyTorch that the driver relies on.

No other module names one. `tests/test_internals.py` says which a version lacks.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cyclelens_driver.host.parts import Parts

if TYPE_CHECKING:
    from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
    from torch.fx import Node

# Inductor takes seconds to import, so its parts are apart from those that every program needs.
FOR_ESTIMATES, FOR_INDUCTOR, FOR_RECORDINGS = Parts(), Parts(), Parts()

_part = FOR_ESTIMATES.add
init_device_context = _part("torch.utils._device:DeviceContext.__init__")
run_backward = _part("torch.autograd.function:BackwardCFunction.apply")
register_kernel = _part("torch._library.custom_ops:CustomOpDef.register_kernel")
disable_torch_function = _part("torch._C:DisableTorchFunction")
generator = _part("torch._C:Generator")
start_cuda = _part("torch.cuda:_lazy_init")
exchange_device = _part("torch.cuda:_exchange_device")
maybe_exchange_device = _part("torch.cuda:_maybe_exchange_device")
tree_map = _part("torch.utils._pytree:tree_map")
tree_leaves = _part("torch.utils._pytree:tree_leaves")
lacks_gpu_for_autocast = _part("torch.cuda.amp.common:amp_definitely_not_available")
cast_for_autocast = _part("torch.amp.autocast_mode:_cast")
ops_with_kernel = _part("torch._C:_dispatch_get_registrations_for_dispatch_key")
_exclude_keys = _part("torch._C:_ExcludeDispatchKeyGuard")
_key_set = _part("torch._C:DispatchKeySet")
_cpu_autocast = _part("torch._C:DispatchKey.AutocastCPU")
register_autocast = _part("torch._library.custom_ops:CustomOpDef.register_autocast")

_part = FOR_INDUCTOR.add
compile_graph = _part("torch._inductor.compile_fx:_compile_fx_inner")
boxed_bool = _part("torch._inductor.compile_fx:BoxedBool")
inductor_config = _part("torch._inductor:config")
define_kernel = _part("torch._inductor.codegen.triton:TritonScheduling.define_kernel")
aggregate_origins = _part("torch._inductor.utils:aggregate_origins")
set_driver_to_gpu = _part("torch._inductor.runtime.triton_helpers:set_driver_to_gpu")
time_candidate = _part(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner.bench"
)
interface_stream = _part("torch._dynamo.device_interface:CudaInterface.get_raw_stream")
empty_on_gpu = _part("torch._C:_dynamo.guards._empty_strided_cuda")
traced_is_cuda = _part("torch._dynamo.variables:TensorVariable.method_attr_is_cuda")
traced_device = _part("torch._dynamo.variables:TensorVariable.method_attr_device")
traced_constant = _part("torch._dynamo.variables:ConstantVariable.create")
tracing_context = _part("torch._guards:TracingContext.get")
detect_fake_mode = _part("torch._guards:detect_fake_mode")
fake_tensor = _part("torch._subclasses.fake_tensor:FakeTensor")
inside_kernel = _part("torch._subclasses.fake_tensor:in_kernel_invocation_manager")
# A PyTorch that was built for the CPU lacks this.
current_stream = _part("torch._C:_cuda_getCurrentRawStream", is_optional=True)

_part = FOR_RECORDINGS.add
init_profile = _part("torch.profiler.profiler:_KinetoProfile.__init__")
start_trace = _part("torch.profiler.profiler:_KinetoProfile.start_trace")
stop_trace = _part("torch.profiler.profiler:_KinetoProfile.stop_trace")
# The methods in which Inductor times its candidates, by module and class. Each version
# has some of them.
TRIALS = {
    "torch._inductor.runtime.triton_heuristics": {"CachingAutotuner": "bench"},
    "torch._inductor.runtime.benchmarking": {
        "TritonBenchmarker": "benchmark_gpu",
        "InductorBenchmarker": "benchmark_gpu",
        "TorchProfilerBenchmarker": "benchmark_gpu",
    },
}
# Inductor's hooks are installed once the program has imported this.
INDUCTOR = "torch._inductor.compile_fx"
# The parts of PyTorch that choose types or generate kernels for the GPU, and so must see it.
SEE_THE_GPU = (
    "torch.amp.autocast_mode",
    "torch._inductor",
    "torch._dynamo.device_interface",
    "torch._dynamo.variables",
    "torch.utils._triton",
)


def without_cpu_autocast() -> Any:
    return _exclude_keys(_key_set(_cpu_autocast.get()))


def place_in_graph(node: Node) -> Any:
    return node._sort_key
