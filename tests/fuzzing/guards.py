"""Makes every native run in this process show a stray read or write.

Weights, arenas, inputs and outputs lie against unreadable pages. Each run is made twice, against
the pages behind and before, and on other leftovers: results that differ came from stale memory.
"""

import mmap
import sys
from functools import lru_cache

import numpy as np

from lanewise.base import memory
from lanewise.runtime.cpython import entry
from tests.support import guarded


class UnsteadyError(Exception):
    """A result depends on what its memory held before the run."""


def install():
    """For a process that does nothing else. Call it once the runtime has been imported."""
    for name, module in list(sys.modules.items()):
        if name.startswith("lanewise.runtime.") and hasattr(module, "aligned_zeros"):
            module.aligned_zeros = _guarded_zeros
    make_call = entry.Call.__init__

    def make_guarded_call(call, *arguments, arenas, **others):
        make_call(call, *arguments, arenas=arenas, **others)
        call.run = _Guarded(call, arenas)

    entry.Call.__init__ = make_guarded_call


def _guarded_zeros(size):
    return guarded(np.zeros(size + -size % memory.ALIGNMENT, np.uint8))[:size]


@lru_cache(maxsize=64)
def _region(purpose, pages):
    return guarded(np.zeros(pages * mmap.PAGESIZE, np.uint8))


def _placed(purpose, size, at_start, fill):
    region = _region(purpose, size // mmap.PAGESIZE + 1)
    block = region[:size] if at_start else region[len(region) - size :]
    block[:] = fill
    return block


class _Guarded:
    def __init__(self, call, arenas):
        self._run, self._arenas = call.run, arenas
        self._inputs, self._ports = call.inputs, [*call.inputs, *call.outputs]

    def __call__(self, *given):
        if [(x.shape, x.dtype) for x in given] != [(x.shape, x.dtype) for x in self._inputs]:
            return None
        first, second = self._once(given, False, 0x55), self._once(given, True, 0xFF)
        if [x.tobytes() for x in first] != [x.tobytes() for x in second]:
            raise UnsteadyError
        for array, after in zip(given, first, strict=False):
            if array.tobytes() != after.tobytes():  # It is a state.
                array[...] = after
        results = first[len(given) :]
        return results[0] if len(results) == 1 else tuple(results)

    def _once(self, given, at_start, fill):
        def new_arena(size):
            arena = _placed("arena", size, at_start, fill)
            arena[: entry.arena_header_bytes(len(self._ports))] = 0
            return arena

        arrays = [
            _placed(at, port.bytes, at_start, fill).view(port.dtype.str).reshape(port.shape)
            for at, port in enumerate(self._ports)
        ]
        for array, value in zip(arrays, given, strict=False):
            array[...] = value
        entry.aligned_zeros = new_arena
        self._arenas.all.clear()
        assert self._run(*arrays) is not None
        return [array.copy() for array in arrays]
