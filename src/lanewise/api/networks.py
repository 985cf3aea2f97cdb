"""Which of a model's graphs a library is made of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.engine import open_tensor, steered
from lanewise.api.feeding import check_shape, checked_inputs
from lanewise.base import limits
from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.exporting.library.building import Network
from lanewise.exporting.library.interface import require_numbers
from lanewise.exporting.library.plans import NotAllKernelsError, all_kernels
from lanewise.graph import Graph, NDArray, OpenSizeError, Source, TensorInfo
from lanewise.graph.checks import SizeError, require_all
from lanewise.graph.dims import evaluate
from lanewise.graph.interpreter import learn_sizes
from lanewise.runtime.machine import Machine


def network_of(
    source: Source, machine: Machine, shapes: Mapping[str, Any], values: Mapping[str, Any]
) -> Network:
    """The first of the model's graphs that is all kernels."""
    require_numbers("input", source.inputs)
    require_numbers("output", source.outputs)
    fixed = {
        at: checked_inputs([value], [source.inputs[at]])[0]
        for at, value in _by_position(values, source, "values").items()
    }
    given = _by_position(shapes, source, "shapes") | {at: x.shape for at, x in fixed.items()}
    inputs = [_declared(x, given.get(at)) for at, x in enumerate(source.inputs)]
    problem: Exception | None = None
    for infos in _attempts(source.inputs, inputs):
        try:
            graph = steered(source, [open_tensor(*pair) for pair in enumerate(infos)], fixed)
            _require_fit(all_kernels(graph, machine), inputs)
        except (OpenSizeError, SizeError, NotAllKernelsError) as error:
            problem = error
        else:
            return Network(graph, inputs, source.outputs, fixed)
    if isinstance(problem, SizeError):
        raise ArgumentError(f"the model can't run on these shapes: {problem}")
    raise UnsupportedError(f"{problem}{_advice(source, inputs, fixed)}")


def _attempts(
    own: Sequence[TensorInfo], inputs: Sequence[TensorInfo]
) -> Iterator[Sequence[TensorInfo]]:
    """As `load` does, first the graph for all sizes: a library is to give the same bits."""
    general = [
        replace(x, shape=(None,) * len(fixed.shape)) if x.any_rank else x
        for x, fixed in zip(own, inputs, strict=True)
    ]
    yield general
    if [x.shape for x in general] != [x.shape for x in inputs]:
        yield inputs


def _require_fit(graph: Graph, inputs: Sequence[TensorInfo]) -> None:
    sizes: dict[str, int] = {}
    for tensor, info in zip(graph.inputs, inputs, strict=True):
        shape = tuple(size for size in info.shape if isinstance(size, int))
        if len(shape) == tensor.rank:
            learn_sizes(tensor, shape, sizes)
            if tuple(evaluate(dim, sizes) for dim in tensor.shape) != shape:
                raise SizeError(f"input {info.name!r} has shape {shape}, not {tensor.shape}")
    require_all(graph.requirements, sizes)


def _by_position(named: Any, source: Source, what: str) -> dict[int, Any]:
    names = [x.name for x in source.inputs]
    if not isinstance(named, Mapping) or not all(name in names for name in named):
        raise ArgumentError(f"{what} is {named!r:.200}, but must be a dict with keys among {names}")
    return {names.index(name): value for name, value in named.items()}


def _declared(info: TensorInfo, shape: Any) -> TensorInfo:
    if shape is None:
        if info.any_rank:
            raise ArgumentError(f"the model leaves the rank of {info.name!r} open: give its shape")
        return info
    sizes = np.asarray(shape if isinstance(shape, Sequence | np.ndarray) else None, object)
    if sizes.ndim != 1 or not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes):
        raise ArgumentError(f"the shape of {info.name!r} is {shape!r:.80}, but must list sizes")
    shape = tuple(map(int, sizes))
    check_shape(shape, info)
    limits.require_tensor(shape, info.dtype.itemsize)
    return replace(info, shape=shape, any_rank=False)


def _advice(source: Source, inputs: Sequence[TensorInfo], fixed: Mapping[int, NDArray]) -> str:
    unsettled = [
        f"value of {x.name!r}"
        for at, x in enumerate(inputs)
        if at not in fixed and (at in source.steering or _may_hold_sizes(x))
    ]
    unsettled += [f"shape of {x.name!r}" for x in inputs if {*map(type, x.shape)} - {int}]
    return f". It may help to fix the {', the '.join(unsettled[:8])}" if unsettled else ""


def _may_hold_sizes(info: TensorInfo) -> bool:
    """As a reshape's shape does, or the k of a top-k."""
    is_short = len(info.shape) <= 1 and all(isinstance(size, int) for size in info.shape)
    return is_short and info.dtype.kind == "i"
