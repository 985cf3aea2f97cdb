"""What many tests share: arrays against unreadable pages, and a graph held to its reference."""

import ctypes
import mmap
import os

import numpy as np

from lanewise.api.backends import compile
from lanewise.graph import Builder, Tensor
from lanewise.graph.interpreter import interpret
from lanewise.graph.nodes import as_sequence
from lanewise.lang.host import available_targets, find_target
from lanewise.runtime.machine import Machine

TARGETS = available_targets()


def examples(count):
    """How many cases a property test tries: LANEWISE_TEST_EFFORT multiplies it, for a long run."""
    return count * int(os.environ.get("LANEWISE_TEST_EFFORT", "1"))


#: For tests that need new numbers each time. `conftest` starts it afresh for each of them.
rng = np.random.default_rng(0)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


class OnlyDLPack:
    """Another library's tensor."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def guarded(array, *, at_start=False):
    """A dense copy that ends right at an unreadable page, or starts right after one."""
    array = np.asarray(array)
    page = mmap.PAGESIZE
    inner = max(-(-array.nbytes // page), 1) * page
    private = {} if os.name == "nt" else {"flags": mmap.MAP_PRIVATE}
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page, **private), np.uint8)
    for guard in (0, page + inner):
        _forbid(ctypes.c_void_p(block.ctypes.data + guard), ctypes.c_size_t(page))
    start = page if at_start else page + inner - array.nbytes
    copy = block[start : start + array.nbytes].view(array.dtype.str).reshape(array.shape)
    copy[...] = array
    return copy


def _forbid(address, size):
    if os.name == "nt":
        no_access, before = 0x1, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def poisoned(shape, dtype):
    """What a kernel's output holds before it runs."""
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fc" else 0x55).astype(dtype)


def graph_of(build, *arrays, shapes=None):
    """The graph of `build(builder, *tensors)`. `shapes` may give the inputs open dimensions."""
    shapes = shapes or [x.shape for x in arrays]
    inputs = [Tensor(tuple(shape), x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
    builder = Builder()
    return builder.finish(inputs, as_sequence(build(builder, *inputs)))


def compiled(graph, target=None, threads=1, precision="float32"):
    return compile(graph, Machine(find_target(target), threads, precision=precision))


def kernels_of(build, *arrays, target=None, shapes=None):
    """The kernel of each step."""
    return [x.kernel for x in compiled(graph_of(build, *arrays, shapes=shapes), target).steps()]


def run_guarded(executable, *arrays):
    """Runs wholly on kernels, with every array against an unreadable page on each side in turn."""
    executable.sizes_of([x.shape for x in arrays])
    whole = executable.whole
    assert whole is not None, "a step runs on NumPy"
    runs = []
    for at_start in (False, True):
        given = [*arrays, *(poisoned(x.shape, x.dtype) for x in whole.linked.results(arrays))]
        placed = [guarded(x, at_start=at_start) for x in given]
        assert whole.write(placed[: len(arrays)], placed[len(arrays) :])
        runs.append([x.copy() for x in placed[len(arrays) :]])
    for first, second in zip(*runs, strict=True):
        np.testing.assert_array_equal(first, second)
    return runs[0]


def assert_close(got, expected, tolerance=1e-5):
    """Integers are equal. Floats are within `tolerance` of the largest expected magnitude, plus
    their own last place."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    last_place = float(np.finfo(got.dtype).eps)
    np.testing.assert_allclose(
        got.astype(float), expected.astype(float), rtol=last_place, atol=tolerance * largest
    )


def check(build, *arrays, target=None, threads=1, shapes=None, tolerance=1e-5):
    """Holds the compiled graph of `build` to its reference, and returns its results."""
    graph = graph_of(build, *arrays, shapes=shapes)
    results = run_guarded(compiled(graph, target, threads), *arrays)
    for got, expected in zip(results, interpret(graph, arrays), strict=True):
        assert_close(got, expected, tolerance)
    return results
