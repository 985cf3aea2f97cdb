"""Makes every native run in this process show a stray read or write.

Weights, workspaces, inputs and outputs lie against unreadable pages. Each run is made twice,
against the pages behind and before, and on other leftovers: results that differ came from stale
memory.
"""

import mmap
from functools import lru_cache

import numpy as np

from lanewise.base.errors import Error
from lanewise.base.memory import ALIGNMENT, address_of
from lanewise.cpu.schedule import tables
from lanewise.runtime.cpython.calls import builtin_of
from lanewise.runtime.linking import Workspace
from lanewise.runtime.program import MEMORY_BASE, WORKSPACE
from lanewise.runtime.specialiser import Specialiser
from lanewise.runtime.stages import NativeStage
from tests.support import guarded


class UnsteadyError(Exception):
    """A result depends on what its memory held before the run."""


def install():
    """For a process that does nothing else."""
    tables.aligned_zeros = _guarded_zeros
    Specialiser.admit = lambda *_: None
    NativeStage.attempt = property(lambda stage: _Guarded(stage))


def _guarded_zeros(size):
    return guarded(np.zeros(size + -size % ALIGNMENT, np.uint8))[:size]


@lru_cache(maxsize=64)
def _region(purpose, pages):
    return guarded(np.zeros(pages * mmap.PAGESIZE, np.uint8))


def _placed(purpose, size, at_start, fill):
    region = _region(purpose, size // mmap.PAGESIZE + 1)
    block = region[:size] if at_start else region[len(region) - size :]
    block[:] = fill
    return block


class _Guarded:
    def __init__(self, stage):
        self._run, self._linked = builtin_of([stage.call]), stage.linked

    def __call__(self, given, out):
        try:
            ports = [*given, *self._linked.results(given)]
        except Error:
            return None
        if out is not None or any(
            x.dtype != y.dtype for x, y in zip(given, self._linked.program.ports, strict=False)
        ):
            return None
        first, second = self._once(given, ports, False, 0x55), self._once(given, ports, True, 0xFF)
        if [x.tobytes() for x in first] != [x.tobytes() for x in second]:
            raise UnsteadyError
        for array, after in zip(given, first, strict=False):
            if array.tobytes() != after.tobytes():  # It is a state.
                array[...] = after
        results = first[len(given) :]
        return results[0] if len(results) == 1 else tuple(results)

    def _once(self, given, ports, at_start, fill):
        def grow(workspace):
            """It leaves the capacity at 0, so that every run asks again."""
            memory = _placed("workspace", int(workspace.fields["memory_bytes"]), at_start, fill)
            workspace.tables[WORKSPACE.itemsize // 8 + MEMORY_BASE] = address_of(memory)

        arrays = [
            _placed(at, x.size * x.dtype.itemsize, at_start, fill).view(x.dtype).reshape(x.shape)
            for at, x in enumerate(ports)
        ]
        for array, value in zip(arrays, given, strict=False):
            array[...] = value
        Workspace.grow = grow
        outs = tuple(arrays[len(given) :])
        assert (
            self._run(tuple(arrays[: len(given)]), outs[0] if len(outs) == 1 else outs) is not None
        )
        return [array.copy() for array in arrays]
