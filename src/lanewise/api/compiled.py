"""What eager calls, `jit` and `prepare` share: a built graph, run on arrays of any layout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.backends import compile
from lanewise.api.outputs import as_returned, checked_out, checked_outs
from lanewise.api.places import written_on_device
from lanewise.api.size_patterns import Template, open_shape
from lanewise.base import limits, scopes, settings
from lanewise.base.errors import ArgumentError, needing_memory
from lanewise.graph import Builder, Graph, NDArray, OpenSizeError, Tensor
from lanewise.graph.dims import evaluate_all
from lanewise.graph.nodes import as_sequence
from lanewise.graph.tensor import OnDevice
from lanewise.lang.host import WEBGPU
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.specialiser import Found, Specialiser
from lanewise.tracing.recording import Build


@scopes.once_per_scope
def in_force(scope: scopes.Scope) -> tuple[scopes.Scope, Machine]:
    """The caller's scope, and its machine. Another thread may change the defaults at any time."""
    chosen = settings.of(scope)
    if not isinstance(chosen.precision, str):  # A recipe says nothing of operators and functions.
        chosen = chosen.overridden(precision="float32")
    return scope, Machine.of(chosen)


default_machine = scopes.once_per_scope(lambda _: in_force()[1])
#: For arrays that are on the GPU, whatever the target is.
gpu_machine = scopes.once_per_scope(lambda _: replace(default_machine(), target=WEBGPU))


def graph_of(build: Build, inputs: Sequence[Tensor]) -> Graph:
    b = Builder()
    return b.finish(inputs, as_sequence(build(b, *inputs)))


def general(
    build: Build, shapes: Sequence[Template], arrays: Sequence[NDArray], machine: Machine
) -> Executable | None:
    """None if it takes fixed sizes to build the graph, or to say what is wrong with it."""
    inputs = [Tensor(open_shape(n), x.dtype) for n, x in zip(shapes, arrays, strict=True)]
    try:
        return compile(graph_of(build, inputs), machine)
    except (OpenSizeError, ArgumentError):
        return None


def exact(build: Build, arrays: Sequence[NDArray], machine: Machine) -> Executable:
    return compile(graph_of(build, [Tensor(x.shape, x.dtype) for x in arrays]), machine)


def attempted(specialiser: Specialiser, operands: tuple[Any, ...], out: Any) -> Any:
    """As `specialiser.attempt`, but for a single result `out` may have any layout."""
    results = specialiser.attempt(operands, out)
    if results is None and type(out) is np.ndarray:
        result = specialiser.attempt(operands, None)
        if type(result) is np.ndarray:
            np.copyto(checked_out(out, result.shape, result.dtype), result)
            return out
    return results


def results_of(found: Found, arrays: Sequence[NDArray], out: Any, *, is_single: bool) -> Any:
    """One array or else a tuple, as `out` must be too."""
    executable, sizes = found
    with needing_memory("for the result"), limits.applied(executable.machine.limits):
        if out is None:
            results: Sequence[Any] = executable.run(arrays, sizes)
        elif any(isinstance(x, OnDevice) for x in arrays):
            results = written_on_device(out, executable.run(arrays), is_single=is_single)
        else:
            outs = _written(found, arrays, out, is_single)
            results = as_returned(out, outs, is_single=is_single)
    return results[0] if is_single else tuple(results)


def _written(found: Found, arrays: Sequence[NDArray], out: Any, is_single: bool) -> list[NDArray]:
    executable, sizes = found
    if (whole := executable.whole) and not whole.linked.program.failures:
        shapes = [Tensor(tuple(evaluate_all(x.shape, sizes)), x.dtype) for x in executable.outputs]
        outs = checked_outs(out, shapes, is_single=is_single)
        if whole.write(arrays, outs):
            return outs
    # Going through new arrays is what makes any overlap with the inputs harmless.
    results = executable.run(arrays, sizes)
    outs = checked_outs(out, results, is_single=is_single)
    for destination, result in zip(outs, results, strict=True):
        np.copyto(destination, result)
    return outs
