"""Checks a model step by step."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.backends import compile
from lanewise.api.feeding import checked_inputs, in_order
from lanewise.api.model import Model
from lanewise.arena.measuring import Finding, Tolerance, measure, merged, poisoned
from lanewise.base.errors import ArgumentError
from lanewise.cpu.families import CPU
from lanewise.cpu.schedule.compiler import is_all_native, native_stage
from lanewise.gpu.executable import GpuExecutable
from lanewise.gpu.lowering import GPU
from lanewise.graph import DType, Graph, NDArray, Node, OpenSizeError, Tensor, constant
from lanewise.graph.checks import SizeError, require_all
from lanewise.graph.dims import fixed
from lanewise.graph.interpreter import interpret, run_node
from lanewise.graph.tensor import F16
from lanewise.lang.host import REFERENCE, WEBGPU, find_target
from lanewise.ops.casts import Quantize
from lanewise.ops.generators import Random
from lanewise.passes.pipeline import optimise
from lanewise.runtime.machine import Machine
from lanewise.runtime.stepwise import Stepwise

#: After these operators, a value that is a last place off can be a whole step off.
_HAS_STEPS = re.compile(r"\b(quantize|cast|floor|ceil|round_even|trunc|sign|less|greater|equal)")
_OUTLIERS = 1e-3


def check_model(model: Model, inputs: Mapping[str, Any]) -> Iterator[Finding]:
    """A finding for each compiled step in its order, and then one for each output of a whole run.

    Each step gets its operands from the NumPy definitions of the steps before it, so the first
    that fails is itself at fault. The outputs are held to the graph as the file has it, before any
    pass. The model runs on its own target, from a fresh state. Where it runs step by step, having
    no one graph for these inputs, only its outputs are checked.

    >>> from lanewise import arena
    >>> inputs = {"Input3": np.ones((1, 1, 28, 28), np.float32)}
    >>> [x.name for x in arena.check_model(lw.load("mnist.onnx"), inputs) if not x.passed]
    []
    """
    if not isinstance(model, Model):
        raise ArgumentError(f"check_model takes a Model, but got {type(model).__name__}")
    arrays = checked_inputs(in_order(inputs, model.inputs), model.inputs)
    return _checked(model, list(map(np.asarray, arrays)))


def _checked(model: Model, arrays: Sequence[NDArray]) -> Iterator[Finding]:
    source = model.source
    machine = Machine(find_target(model.target), model.threads, limits=model.settings.limits)
    names = [info.name for info in model.outputs]
    ports = [Tensor(x.shape, x.dtype) for x in arrays]
    given = [constant(x) if at in source.steering else ports[at] for at, x in enumerate(arrays)]
    try:
        graph = replace(source.graph(given), inputs=tuple(ports))
        yield from _findings(graph, [*arrays, *(x.initial for x in graph.states)], names, machine)
    except (OpenSizeError, SizeError):
        if machine.target == WEBGPU:
            model(*arrays)  # It says why it can't run there.
        results = Stepwise(source, None, partial(compile, machine=machine)).run(arrays)
        truths = Stepwise(source, None, partial(compile, machine=Machine(REFERENCE))).run(arrays)
        yield from _of_outputs(names, results, truths, machine, drifts=False)


def _findings(
    graph: Graph, arrays: Sequence[NDArray], names: Sequence[str], machine: Machine
) -> Iterator[Finding]:
    optimised = optimise(graph, GPU if machine.target == WEBGPU else CPU)
    given = (*optimised.inputs, *(state.before for state in optimised.states))
    values, sizes = dict(zip(given, arrays, strict=True)), dict[str, int]()
    readers = optimised.reader_counts.copy()
    for node in optimised.nodes:
        require_all(optimised.requirements, sizes)
        run_node(node, values, sizes)
        operands = tuple(dict.fromkeys(x for x in node.inputs if x.value is None))
        step = Graph(operands, node.outputs, (node,))
        if machine.target == WEBGPU or is_all_native(step, machine):
            yield _check_step(step, node, values, sizes, machine)
        readers.subtract(operands)
        values = {tensor: x for tensor, x in values.items() if readers[tensor] > 0}
    if any(isinstance(node.op, Random) for node in graph.nodes):
        return

    # Each quantised layer may round a step apart, and those steps add up without bound.
    drifts = any(isinstance(node.op, Quantize) for node in graph.nodes)
    results = compile(graph, machine).run([x.copy() for x in arrays])
    yield from _of_outputs(names, results, interpret(graph, arrays), machine, drifts=drifts)


def _of_outputs(
    names: Sequence[str],
    results: Sequence[NDArray],
    truths: Sequence[NDArray],
    machine: Machine,
    *,
    drifts: bool,
) -> Iterator[Finding]:
    for name, got, truth in zip(names, results, truths, strict=False):
        if got.dtype.kind in "biufc":
            tolerance = Tolerance(math.inf) if drifts else _for_output(got.dtype)
            about = Finding(f"output {name!r}", machine.target.name, str(got.dtype))
            yield measure(about, "the whole run", got, truth, tolerance)


def _check_step(
    step: Graph, node: Node, values: dict[Tensor, NDArray], sizes: dict[str, int], machine: Machine
) -> Finding:
    if machine.target == WEBGPU:
        operands = [values[x] for x in step.inputs]
        outs = GpuExecutable(step, machine).run(operands)
    else:
        stage = native_stage(step, machine)
        operands = stage.arguments(values, sizes)
        outs = [poisoned(fixed(x.shape), x.dtype) for x in stage.linked.results(operands)]
        stage.write(operands, outs)
    about = Finding(node.op.name, machine.target.name, str(outs[0].dtype), origin=node.origin)
    has_steps = bool(_HAS_STEPS.search(node.op.name))
    first = operands[0] if step.inputs else None
    return merged(
        measure(about, "its result", got, values[x], _for_step(got.dtype, has_steps), first)
        for got, x in zip(outs, node.outputs, strict=True)
    )


def _for_step(dtype: DType, has_steps: bool) -> Tolerance:
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return Tolerance(absolute=1)
    share = 0 if dtype.kind not in "fc" else 2e-3 if dtype == F16 else 1e-4
    return Tolerance(of_largest=share, outliers=_OUTLIERS if has_steps else 0)


def _for_output(dtype: DType) -> Tolerance:
    if dtype.kind in "fc":
        return Tolerance(of_largest=1e-2 if dtype == F16 else 1e-3)
    return Tolerance(outliers=_OUTLIERS)
