"""Runs of layers that go through a large image row by row, so that it never leaves the cache.

An inner tensor of a chain is a ring of just the rows that its readers' windows cover. Each thread
has its own rings, and computes again the rows at the top of its share.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from lanewise.cpu.costs import Cpu
from lanewise.cpu.lowering import CPU
from lanewise.cpu.schedule.chain_kernel import Link, Reach, chain
from lanewise.cpu.schedule.steps import Step
from lanewise.graph import Buffer, Graph, Node, Tensor, View
from lanewise.graph.dims import typical
from lanewise.ops.windows import Window

_LONGEST = 8
#: A narrower row leaves too much of its tiles empty.
_NARROWEST = 24
#: A thread's share is long enough that the rows it repeats are at most this part of it.
_OVERLAP_SHARE = 0.04


@dataclass(frozen=True)
class Chain:
    nodes: tuple[Node, ...]
    reaches: tuple[Reach, ...]
    #: The rows that each inner tensor keeps.
    rings: dict[Tensor, int]

    @property
    def overlap(self) -> float:
        """The work that a thread repeats at the start of its share, in rows of the result."""
        work = [_flops(node) for node in self.nodes]
        extra = (max(x.last - x.first, 0) / x.rate for x in self.reaches)
        return sum(a * b for a, b in zip(work, extra, strict=True)) / max(sum(work), 1)

    def gain(self, target: Cpu) -> float:
        """The cycles saved. The thread count plays no part, or results could vary with it."""
        constants = (x for node in self.nodes for x in node.inputs if x.value is not None)
        rings = (_bytes(x) * rows // _rows(x) for x, rows in self.rings.items())
        narrowest = min(typical(node.output.shape[2]) for node in self.nodes)
        if (
            sum(map(_bytes, constants)) + sum(rings) > target.l2_bytes // 2
            or narrowest < _NARROWEST
        ):
            return -math.inf
        costs, near = target.costs, target.l2_bytes // 3
        sizes = map(_bytes, self.rings)
        saved = sum(n / (costs.ring_far_rate if n > near else costs.ring_l2_rate) for n in sizes)
        calls = costs.layer_call * sum(_rows(node.output) for node in self.nodes)
        cycles = sum(map(_flops, self.nodes)) / (4 * target.lanes)
        return saved - calls - cycles * self.overlap / _rows(self.nodes[-1].output)

    def ring_views(self) -> dict[Tensor, View]:
        def ring(x: Tensor, rows: int) -> View:
            _, _, width, channels = x.shape
            buffer = Buffer(rows * width * channels * x.dtype.itemsize, per_thread=True)
            return View(buffer, x.dtype, x.shape, (0, width * channels, channels, 1), ring=rows)

        return {x: ring(x, rows) for x, rows in self.rings.items()}

    def joined(self, steps: Sequence[Step]) -> Step:
        """The one step that calls those of the nodes."""
        nodes, result = self.nodes, self.nodes[-1].output
        links = []
        for node, step, reach in zip(nodes, steps, self.reaches, strict=True):
            batch, rows = node.output.shape[:2]
            links.append(Link(step.launch, step.items // (batch * rows), rows, reach))
        outer = {x for node in nodes for x in (*node.inputs, node.output)} - self.rings.keys()
        info = replace(
            steps[0].info,
            name=" > ".join(node.op.name for node in nodes),
            origin=tuple(dict.fromkeys(name for node in nodes for name in node.origin)),
            kernel="chain",
            output_shape=result.shape,
            flops=sum(node.op.flops(node.inputs, node.outputs) for node in nodes),
            bytes=sum(x.size * x.dtype.itemsize for x in outer),
        )
        items, cycles = result.shape[0] * result.shape[1], sum(step.cycles for step in steps)
        grain = max(math.ceil(self.overlap / _OVERLAP_SHARE), 1)
        return Step(chain(links=tuple(links)), items, cycles, "", None, info, grain)


def find_chains(graph: Graph, placed: Collection[Tensor], target: Cpu) -> list[Node | Chain]:
    """The nodes in order, with runs of them replaced by the chains that save the most in all."""
    # For each number of nodes, the most that they can save, and the last piece of that cut.
    gains: list[float] = [0]
    lasts: list[Node | Chain] = []
    for stop, node in enumerate(graph.nodes, 1):
        options: list[tuple[float, Node | Chain]] = [(gains[-1], node)]
        for found in filter(None, map(_chain_of, _closed_runs(graph, stop, placed))):
            options.append((gains[stop - len(found.nodes)] + found.gain(target), found))
        gain, last = max(options, key=lambda option: option[0])
        gains.append(gain)
        lasts.append(last)
    pieces = []
    while lasts:
        pieces.append(lasts[-1])
        del lasts[-1 if isinstance(pieces[-1], Node) else -len(pieces[-1].nodes) :]
    return pieces[::-1]


def _closed_runs(graph: Graph, stop: int, placed: Collection[Tensor]) -> Iterator[tuple[Node, ...]]:
    """The runs that end before `stop`, of which only the last node's result is read elsewhere."""
    if _windows(graph.nodes[stop - 1]) is None:
        return
    for start in reversed(range(max(stop - _LONGEST, 0), stop - 1)):
        first, *later = run = graph.nodes[start:stop]
        if _windows(first) is None or first.output in placed:
            return
        if sum(first.output in node.inputs for node in later) != graph.reader_counts[first.output]:
            return
        yield run


def _windows(node: Node) -> Sequence[Window | None] | None:
    is_image = len(node.outputs) == 1 and node.output.rank == 4 and node.output.size != 0
    return CPU[node.op].row_windows(node.op, *node.inputs) if is_image else None


def _chain_of(run: tuple[Node, ...]) -> Chain | None:
    inner = [node.output for node in run[:-1]]
    if any(x.shape[0] != run[-1].output.shape[0] for x in inner):
        return None
    reaches = {run[-1].output: Reach()}
    lowest: dict[Tensor, int] = {}  # The first row that a turn reads, counted as `Reach.last` is.
    for node in reversed(run):
        own = reaches[node.output]
        for tensor, window in zip(node.inputs, _windows(node) or (), strict=True):
            if tensor not in inner:
                continue
            if window is None or not isinstance(window.before, int):
                return None
            first, low = (row * window.stride - window.before for row in (own.first, own.last))
            new = Reach(own.rate * window.stride, first, low - window.stride + window.extent)
            old = reaches.get(tensor, new)
            if old.rate != new.rate:
                return None
            reaches[tensor] = Reach(new.rate, min(old.first, new.first), max(old.last, new.last))
            lowest[tensor] = min(lowest.get(tensor, low), low)
    rings = {x: reaches[x].rate + reaches[x].last - lowest[x] for x in inner}
    return Chain(run, tuple(reaches[node.output] for node in run), rings)


def _rows(x: Tensor) -> int:
    return max(typical(x.shape[0] * x.shape[1]), 1)


def _bytes(x: Tensor) -> int:
    return typical(x.size) * x.dtype.itemsize


def _flops(node: Node) -> int:
    return typical(node.op.flops(node.inputs, node.outputs))
