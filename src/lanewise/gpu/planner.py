"""Lowers a graph to dispatches over buffers, and lets buffers that never meet share memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.base.errors import UnsupportedError
from lanewise.gpu.kernels import products, resize, rowwise  # noqa: F401
from lanewise.gpu.kernels.maps import copy
from lanewise.gpu.lowering import GPU, Plan
from lanewise.gpu.wgsl.shader import Dispatch
from lanewise.graph import Buffer, Graph, Node, Tensor, View
from lanewise.graph.destination import Destination, places_for
from lanewise.runtime.steps import StepInfo


@dataclass(frozen=True)
class Program:
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    dispatches: tuple[Dispatch, ...]
    infos: tuple[StepInfo, ...]


def lowered(graph: Graph, plan: Plan) -> Program:
    _require_kernels(graph)
    inputs, outputs = (
        tuple(View.fresh(x.shape, x.dtype) for x in each) for each in (graph.inputs, graph.outputs)
    )
    views, places = dict(zip(graph.inputs, inputs, strict=True)), places_for(graph, outputs)
    infos: list[StepInfo] = []

    def view_of(tensor: Tensor) -> View:
        if tensor not in views and tensor.value is not None:
            views[tensor] = View.of(tensor.value)
        return views[tensor]

    for node in graph.nodes:
        operands, y = [view_of(x) for x in node.inputs], node.output
        if y not in places and (alias := node.op.alias(*operands)):
            views[y] = alias
            continue
        views[y] = places.get(y) or View.fresh(y.shape, y.dtype)
        if y.size != 0:
            GPU[node.op].lower(node.op, plan, *operands, out=Destination(views[y]))
            infos += _described(node, plan.dispatches[len(infos) :])
    for y, destination in zip(graph.outputs, outputs, strict=True):
        copy(plan, view_of(y), destination)
        moved = StepInfo("copy", (), "kernel", "map", (y.shape,), y.shape, 0, 2 * _bytes(y))
        infos += [moved] * (len(plan.dispatches) - len(infos))
    return Program(inputs, outputs, tuple(plan.dispatches), tuple(infos))


def _require_kernels(graph: Graph) -> None:
    missing: dict[str, str] = {}
    for node in graph.nodes:
        if node.unknowns or not GPU.has_kernel(node):
            types = " and ".join(dict.fromkeys(str(x.dtype) for x in node.inputs or node.outputs))
            name = f"{node.op.name} of {types}"
            missing.setdefault(name, f"{name} ({node.origin[0]})" if node.origin else name)
    if graph.states:
        missing["state"] = "state that is kept between runs"
    if missing:
        raise UnsupportedError(
            f"target 'gpu' has no kernel for {', '.join(missing.values())}: use a target of the CPU"
        )


def _bytes(tensor: Tensor) -> int:
    return int(tensor.size) * tensor.dtype.itemsize


def _described(node: Node, dispatches: Sequence[Dispatch]) -> list[StepInfo]:
    """Several dispatches of one node get equal shares of its work."""
    flops = node.op.flops(node.inputs, node.outputs)
    size, count = sum(map(_bytes, (*node.inputs, node.output))), len(dispatches)
    shapes = tuple(x.shape for x in node.inputs), node.output.shape
    return [
        StepInfo(
            node.op.name, node.origin, "kernel", x.name, *shapes, flops // count, size // count
        )
        for x in dispatches
    ]


def workspace(program: Program) -> tuple[dict[Buffer, int], list[int]]:
    """A slot for each buffer between the steps, and each slot's size.

    WebGPU orders steps by whole buffers, and lets no step both only read and write one. So these
    are separate buffers of the device, and not parts of one.
    """
    ports = {view.buffer for view in (*program.inputs, *program.outputs)}
    last = {x: at for at, step in enumerate(program.dispatches) for x in step.buffers}
    slots: dict[Buffer, int] = {}
    sizes: list[int] = []
    busy_until: list[int] = []
    for at, step in enumerate(program.dispatches):
        for buffer in step.buffers:
            if buffer in slots or buffer in ports or buffer.data is not None:
                continue
            size = int(buffer.size)
            free = (slot for slot, until in enumerate(busy_until) if until < at)
            slot = min(free, key=lambda slot: abs(sizes[slot] - size), default=len(sizes))
            if slot == len(sizes):
                sizes.append(0)
                busy_until.append(0)
            slots[buffer], sizes[slot], busy_until[slot] = (
                slot,
                max(sizes[slot], size),
                last[buffer],
            )
    return slots, sizes
