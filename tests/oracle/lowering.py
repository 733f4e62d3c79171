"""Lowers a case to a Mosaic module, with whichever JAX this Python has."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

# isort: split
from jax._src.pallas.mosaic import pallas_call_registration

from oracle.case import Array, Case

_LIBRARIES = {"jnp": jnp, "lax": lax, "pl": pl, "pltpu": pltpu}
# What names a device grew by a platform after jax 0.8.
_PLATFORM = () if jax.__version_info__ < (0, 9) else ("tpu",)


class _Lowered(BaseException):
    """It carries the module out of JAX, before that is serialized."""


def module_of(case: Case) -> Any:
    names = "xyz"[: len(case.inputs)]
    arrays = [_abstract(array) for array in case.inputs]
    if case.output:
        output = _abstract(case.output)
    else:
        function = eval(f"lambda {', '.join(names)}: {case.expression}", _LIBRARIES)
        output = jax.eval_shape(function, *arrays)
    used = [name for name in names if re.search(rf"\b{name}\b", case.expression)]
    statements = [f"{name} = {name}_ref[...]" for name in used]
    statements.append(f"{case.target} = {case.expression}")
    refs = "".join(f"{name}_ref, " for name in names)
    scope = dict(_LIBRARIES)
    exec(f"def kernel({refs}o_ref): {'; '.join(statements)}", scope)

    pallas_call_registration.mosaic.lower_module_to_custom_call = _hand_over
    device = jax.sharding.AbstractDevice("TPU v6 lite", 1, *_PLATFORM)
    mesh = jax.sharding.AbstractMesh((), (), abstract_device=device)
    try:
        with jax.sharding.use_abstract_mesh(mesh):
            traced = jax.jit(pl.pallas_call(scope["kernel"], output)).trace(*arrays)
            traced.lower(lowering_platforms=("tpu",))
    except _Lowered as lowered:
        return lowered.args[0]
    raise AssertionError(f"JAX made no module of {case}")


def _abstract(array: Array) -> jax.ShapeDtypeStruct:
    shape, dtype = array
    return jax.ShapeDtypeStruct(tuple(shape), getattr(jnp, dtype))


def _hand_over(*_: object, module: Any, **__: object) -> None:
    raise _Lowered(module)


def serve(answer: Callable[[Any], object]) -> None:
    """Reads a case from each line, and prints what `answer` makes of its module."""
    for line in sys.stdin:
        try:
            module = module_of(Case(*json.loads(line)))
        except Exception as error:
            print(json.dumps({"refused": f"JAX {jax.__version__}: {error}"}))
        else:
            print(json.dumps(answer(module)))
