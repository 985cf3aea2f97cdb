"""Lowers a graph to a list of kernel launches over views."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from lanewise.base.trees import leaves
from lanewise.cpu.costs import Cpu
from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.families import CPU
from lanewise.cpu.lowering import Label, Made, Plan, RowItems
from lanewise.cpu.output import Output
from lanewise.cpu.schedule.chains import Chain, find_chains
from lanewise.cpu.schedule.steps import Step
from lanewise.graph import Checks, Dim, Graph, Node, Tensor, View
from lanewise.graph.destination import places_for
from lanewise.graph.dims import is_fixed, larger, smaller
from lanewise.lang import Array, Callee, Launch, Size, Target, Work, as_scalar, convert, kernel
from lanewise.runtime.steps import StepInfo


class Planner(Plan):
    def __init__(self, target: Target) -> None:
        self.target = Cpu.of(target)
        self.steps: list[Step] = []
        self._node: Node | None = None
        self._shared: dict[Hashable, object] = {}

    def run(
        self,
        launch: Launch,
        *,
        items: Dim,
        cycles: Dim,
        fails: str = "",
        jumps: Label | None = None,
        grain: int = 1,
        makes: RowItems | None = None,
    ) -> None:
        info = self._describe(launch)
        self.steps.append(Step(launch, items, cycles, fails, jumps, info, grain, makes))
        if jumps:
            self._shared = {}

    def append_to_maker(self, x: View, build: Callable[[RowItems], Launch], cycles: Dim) -> bool:
        at = self._shared.get((RowItems, x.buffer))
        if not isinstance(at, int) or not (rows := (step := self.steps[at]).makes):
            return False
        if rows.view.shape[-1] != x.shape[-1] or not x.is_dense or rows.view.size != x.size:
            return False
        if not rows.view.is_dense or rows.view.offset != x.offset:
            return False
        launch = build(rows)
        own = self._describe(launch)
        info = replace(
            step.info, name=f"{step.info.name}+{own.name}", bytes=step.info.bytes + own.bytes
        )
        both = in_turn(first=step.launch, second=launch)
        self.steps[at] = replace(step, launch=both, cycles=step.cycles + cycles, info=info)
        return True

    def by_size(self, size: Dim, most: int) -> Iterator[bool]:
        is_small = smaller(larger(most + 1 - size, 0), 1)
        if isinstance(is_small, int):
            yield bool(is_small)
            return
        for answer, times in ((True, is_small), (False, 1 - is_small)):
            first, shared = len(self.steps), dict(self._shared)
            yield answer
            self._shared = shared
            self.steps[first:] = [
                replace(step, items=step.items * times, cycles=step.cycles * times, makes=None)
                for step in self.steps[first:]
            ]

    def mark(self, label: Label) -> None:
        label.step = len(self.steps)
        self._shared = {}

    def shared(self, key: Hashable, build: Callable[[], Made]) -> Made:
        if key not in self._shared:
            self._shared[key] = build()
        return cast("Made", self._shared[key])

    def dense(self, view: View, *, rows_only: bool = False) -> View:
        if view.is_dense or (rows_only and view.has_dense_rows):
            return view
        if (data := view.data) is not None:
            return View.of(data)

        def copied() -> View:
            fresh = View.fresh(view.shape, view.dtype)
            copy(self, view, fresh)
            return fresh

        return self.shared(view, copied)

    def inline(self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        outer = self._node
        self._shared = {}  # The inputs' memory may have changed since a copy of it was made.
        views = dict(zip(graph.inputs, inputs, strict=True))
        places = places_for(graph, outputs)

        def view_of(tensor: Tensor) -> View:
            if tensor not in views:
                views[tensor] = self._constant(tensor)
            return views[tensor]

        for piece in find_chains(graph, places, self.target):
            if isinstance(piece, Node):
                self._node = piece
                results = self._lower(piece, [view_of(x) for x in piece.inputs], places)
                views.update(zip(piece.outputs, results, strict=True))
            else:
                last = piece.nodes[-1].output
                views[last] = places.get(last) or View.fresh(last.shape, last.dtype)
                self._lower_chain(piece, view_of, views[last])
        self._node = outer
        for tensor, destination in zip(graph.outputs, outputs, strict=True):
            copy(self, view_of(tensor), destination)
        self._shared = {}

    def _lower(self, node: Node, operands: list[View], places: dict[Tensor, View]) -> list[View]:
        if node.outputs[0] not in places and (alias := node.op.alias(*operands)):
            return [alias]
        results = [places.get(x) or View.fresh(x.shape, x.dtype) for x in node.outputs]
        if any(result.size != 0 for result in results):
            outputs = tuple(map(Output, results))
            first = len(self.steps)
            operands = _pinned(node, operands)
            CPU[node.op].lower(
                node.op, self, *operands, out=outputs[0] if len(outputs) == 1 else outputs
            )
            self._credit(node, first)
            if self.steps[first:] and (rows := self.steps[-1].makes):
                self._shared[RowItems, rows.view.buffer] = len(self.steps) - 1
        return results

    def _lower_chain(self, found: Chain, view_of: Callable[[Tensor], View], out: View) -> None:
        own = {**found.ring_views(), found.nodes[-1].output: out}
        steps = []
        for node in found.nodes:
            operands = _pinned(node, [own.get(x) or view_of(x) for x in node.inputs])
            self._node, self.works_by_rows = node, True
            CPU[node.op].lower(node.op, self, *operands, out=Output(own[node.output]))
            steps.append(self.steps.pop())  # Any steps that prepare for it stay as they are.
        self.works_by_rows = False
        self.steps.append(found.joined(steps))

    def _constant(self, tensor: Tensor) -> View:
        assert tensor.value is not None, "a tensor is read before anything makes it"
        if not tensor.holds_sizes:
            return View.of(tensor.value)
        view = View.fresh(tensor.shape, tensor.dtype)
        sizes = tuple(np.ravel(tensor.value).tolist())
        self.run(write_sizes(out=view, sizes=sizes), items=1, cycles=len(sizes))
        return view

    def _describe(self, launch: Launch) -> StepInfo:
        views = leaves(launch.arguments, View)
        size = sum(_footprint(view) for view in views)
        name = launch.body.__name__
        if self._node is None:
            return StepInfo("copy", (), "kernel", name, (), views[-1].shape, 0, size)
        node = self._node
        shapes = tuple(x.shape for x in node.inputs)
        return StepInfo(
            node.op.name, node.origin, "kernel", name, shapes, node.outputs[0].shape, 0, size
        )

    def _credit(self, node: Node, first: int) -> None:
        """Gives the node's arithmetic to its last step, unless inner nodes have had it."""
        if len(self.steps) > first and all(step.info.flops == 0 for step in self.steps[first:]):
            info = replace(self.steps[-1].info, flops=node.op.flops(node.inputs, node.outputs))
            self.steps[-1] = replace(self.steps[-1], info=info)


@kernel
def in_turn(work: Work, first: Callee, second: Callee) -> None:
    first(work.start, work.stop)
    second(work.start, work.stop)


@kernel
def write_sizes(work: Work, out: Array, sizes: tuple[Size, ...]) -> None:
    for position, size in enumerate(sizes):
        out.flat(len(sizes))[position] = convert(as_scalar(size), out.dtype)


def _pinned(node: Node, operands: list[View]) -> list[View]:
    """With a number for each open size that the operator requires to equal one, such as the depth
    of an input against its weights'. A kernel then finds the same size in whichever it asks."""
    if all(is_fixed(view.shape) for view in operands):
        return operands
    check = Checks()
    node.op.infer(check, *node.inputs)

    def pinned(view: View) -> View:
        shape, strides = (tuple(map(check.pinned, dims)) for dims in (view.shape, view.strides))
        return replace(view, shape=shape, strides=strides)

    return list(map(pinned, operands)) if check.requirements else operands


def _footprint(view: View) -> Dim:
    size: Dim = view.dtype.itemsize
    for length, stride in zip(view.shape, view.strides, strict=True):
        size = size if stride == 0 else size * length
    return size
