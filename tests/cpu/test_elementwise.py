"""Maps and copies between views of every layout, held to NumPy's own views."""

from dataclasses import dataclass

import numpy as np
import pytest

from lanewise.cpu.elementwise import kernel as elementwise
from lanewise.cpu.elementwise.maps import copy, map_launch, run_map
from lanewise.cpu.lowering import CPU
from lanewise.cpu.output import Output
from lanewise.graph import Op, Tensor, View
from lanewise.graph.backend import always
from lanewise.graph.dims import symbol
from lanewise.lang.host import find_target
from lanewise.ops.arithmetic import subtract
from lanewise.ops.movement import Slice
from tests.support import TARGETS, check, compiled, graph_of, noise, poisoned, run_guarded


@dataclass(frozen=True)
class Layout:
    """Where a view lies in a dense array: the axes' order in memory, and each one's step and
    margin. A step of 0 broadcasts."""

    order: tuple = ()
    steps: tuple = ()
    margin: int = 0

    def _axes(self, rank):
        return self.order or tuple(range(rank)), (1,) * (rank - len(self.steps)) + self.steps

    def storage(self, shape):
        order, steps = self._axes(len(shape))
        sizes = [(size - 1) * abs(step) + 1 for size, step in zip(shape, steps, strict=True)]
        sizes[order[-1]] += self.margin
        return tuple(sizes[axis] for axis in order)

    def view(self, stored, shape):
        order, steps = self._axes(len(shape))
        view = stored.transpose(np.argsort(order).tolist())
        for axis, (size, step) in enumerate(zip(shape, steps, strict=True)):
            start = max(-step, 0) * (size - 1)
            if isinstance(view, View):
                view = view.slice(axis, start, size, step)
            else:
                view = view[(slice(None),) * axis + (slice(start, None, step or None),)]
                view = view[(slice(None),) * axis + (slice(size if step else 1),)]
        return view


@dataclass(frozen=True)
class Between(Op):
    """Copies one operand or subtracts two. The last layout is the result's."""

    shape: tuple
    layouts: tuple

    def infer(self, check, x, *others):
        return Tensor(self.layouts[-1].storage(self.shape), x.dtype)

    def reference(self, *operands):
        shape = operands[-1].shape[1:]
        x, *others = map(Layout.view, self.layouts, operands[:-1], [shape] * 2)
        out = poisoned(self.layouts[-1].storage(shape), x.dtype)
        self.layouts[-1].view(out, shape)[...] = x - others[0] if others else x
        return out


@CPU.lowers(Between, when=always)
def lower_between(op, plan, *operands, out):
    x, *others, y = map(Layout.view, op.layouts, [*operands[:-1], out.array], [op.shape] * 3)
    if others:
        run_map(plan, x, Output(y, subtract, tuple(others)))
    else:
        copy(plan, x, y)


def check_between(shapes, layouts, dtype, target, *, open_axes=(), threads=1):
    """All of `shapes` run on one program, in which `open_axes` are open."""
    dims = tuple(symbol(f"n{at}") if at in open_axes else n for at, n in enumerate(shapes[0]))
    op, random, executable = Between(dims, layouts), np.random.default_rng(0), None
    for shape in shapes:
        arrays = [random.integers(0, 250, x.storage(shape)).astype(dtype) for x in layouts[:-1]]
        arrays.append(np.empty((0, *shape), dtype))  # It tells the program the open sizes.
        declared = [(0, *dims), *(x.storage(dims) for x in layouts[:-1])]
        given = [arrays[-1], *arrays[:-1]]
        executable = executable or compiled(
            graph_of(lambda b, sizes, *x: b.apply(op, *x, sizes), *given, shapes=declared),
            target,
            threads,
        )
        np.testing.assert_array_equal(run_guarded(executable, *given)[0], op.reference(*arrays))


DENSE, PLANAR = Layout(), Layout(order=(0, 2, 1))
PER_CHANNEL, PER_PIXEL = Layout(steps=(0, 0, 1)), Layout(steps=(0,))

CASES = {
    "one run": ((1, 1, 5003), (DENSE, DENSE, DENSE), "f4", "map_long_rows"),
    "long rows": ((1, 2, 4203), (DENSE, PER_CHANNEL, Layout(margin=1)), "f4", "map_long_rows"),
    "bytes": ((1, 3, 333), (Layout(margin=2), DENSE), "u1", "map_short_rows"),
    "heads": ((7, 3, 32), (Layout(order=(1, 0, 2)), DENSE), "f4", "map_short_rows"),
    "into a gap": ((1, 37, 3), (DENSE, Layout(margin=2)), "f4", "map_short_rows"),
    "reversed": (
        (1, 1, 77),
        (Layout(steps=(-1,)), Layout(steps=(2,)), DENSE),
        "f4",
        "map_long_rows",
    ),
    "far apart": (
        (1, 1, 37),
        (Layout(steps=(11,)), DENSE, Layout(steps=(3,))),
        "f2",
        "map_long_rows",
    ),
    "per channel": ((2, 37, 3), (DENSE, PER_CHANNEL, DENSE), "f4", "map_joined_rows"),
    "per pixel": ((2, 37, 5), (DENSE, PER_PIXEL, DENSE), "f4", "map_joined_rows"),
    "dropped channel": ((1, 37, 3), (Layout(margin=1), DENSE), "u1", "map_joined_rows"),
    "swapped channels": ((1, 37, 3), (Layout(steps=(-1,)), DENSE), "f4", "map_joined_rows"),
    "planes to pixels": ((2, 37, 3), (PLANAR, PER_CHANNEL, DENSE), "f4", "map_joined_rows"),
    "pixels to planes": ((2, 3, 37), (PLANAR, DENSE), "f4", "map_transposing"),
    "transposed floats": ((2, 70, 37), (PLANAR, DENSE), "f4", "map_transposing"),
    "transposed bytes": ((1, 19, 70), (DENSE, PLANAR), "u1", "map_transposing"),
    "transposed halves": ((1, 11, 21), (PLANAR, DENSE), "f2", "map_transposing"),
    "transposed doubles": ((17, 2, 13), (Layout(order=(2, 1, 0)), DENSE), "f8", "map_transposing"),
    "competing rows": ((1, 18, 512), (PLANAR, DENSE), "f4", "map_transposing"),
    "few transposed rows": ((1, 3, 1411), (PLANAR, PLANAR, DENSE), "f2", "map_transposing"),
    "transposed operand": ((1, 67, 69), (DENSE, PLANAR, DENSE), "f4", "map_transposing"),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_layout(case, target):
    shape, layouts, dtype, kernel = CASES[case]
    check_between([shape], layouts, dtype, target)

    x, *others, y = (x.view(View.fresh(x.storage(shape), np.dtype(dtype)), shape) for x in layouts)
    out = Output(y, subtract if others else None, tuple(others))
    assert map_launch(x, out, find_target(target))[0].body.__name__ == kernel


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("case", "open_axes"),
    [
        ("one run", (2,)),
        ("bytes", (1, 2)),
        ("reversed", (2,)),
        ("planes to pixels", (0, 1)),
        ("pixels to planes", (2,)),
        ("transposed operand", (1, 2)),
    ],
)
def test_one_program_takes_every_size(case, open_axes, target):
    shape, layouts, dtype, _ = CASES[case]
    shapes = [
        tuple(size + at if at in open_axes else n for at, n in enumerate(shape))
        for size in (1, 14, 63, 130)
    ]
    check_between(shapes, layouts, dtype, target, open_axes=open_axes)


@pytest.mark.parametrize("case", ["one run", "per channel", "heads", "transposed operand"])
def test_threads_share_a_large_map(case):
    shape, layouts, dtype, _ = CASES[case]
    longer = (shape[0], shape[1] * (400_000 // np.prod(shape).item()), shape[2])
    check_between([longer], layouts, dtype, None, threads=3)


@pytest.mark.parametrize("target", TARGETS)
def test_a_result_too_large_for_the_caches(target):
    shape = (1, 1, elementwise.STREAMING_BYTES // 4 + 5)
    check_between([shape], (DENSE, Layout(steps=(0,)), DENSE), "f4", target)


def test_a_slice_of_one_element_may_have_any_step():
    check(lambda b, x: b.apply(Slice(1, 2, 1, 2**70), x), noise(2, 3))
