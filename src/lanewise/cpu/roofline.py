"""The most that this machine can compute and read, as measured on the spot."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np

from lanewise.base.cores import usable_cores
from lanewise.base.memory import aligned_zeros
from lanewise.cpu.roofline_kernel import (
    READ_BLOCK_BYTES,
    multiply_bytes,
    multiply_floats,
    operations_per_round,
    read_memory,
)
from lanewise.lang.host import REFERENCE, find_target
from lanewise.llvm.code import Routine, load

#: Sizes that lie in the first, second and third cache of most CPUs, and beyond them.
_READ_SIZES = (16 << 10, 128 << 10, 4 << 20, 64 << 20)
#: A larger block lies in a cache that the cores share, so the threads divide it among them.
_PRIVATE_BYTES = 1 << 20
#: Many short tries, of which one at least should go undisturbed.
_TRIES, _ROUNDS, _BYTES_READ = 12, 500_000, 64 << 20


@dataclass(frozen=True)
class Limits:
    """The roofs of a roofline chart."""

    #: Float32 operations a second, with a multiply-add as two.
    flops: float
    #: The same for 8-bit integers.
    byte_operations: float
    #: Bytes read a second, by the size of what is read over and over.
    bandwidths: dict[int, float]

    def bandwidth(self, size: int) -> float:
        """That of the nearest size below, so that it errs towards a limit that can't be met."""
        below = (each for each in self.bandwidths if each <= size)
        return self.bandwidths[max(below, default=min(self.bandwidths))]


@cache
def measured_limits(target: str, threads: int) -> Limits | None:
    """None for the reference target, which generates no code."""
    on = find_target(target)
    if on == REFERENCE:
        return None
    threads = min(threads, usable_cores())
    codes = load([Routine(x) for x in (multiply_floats, multiply_bytes, read_memory)], on)
    word = ctypes.c_int64
    products = [ctypes.CFUNCTYPE(word, word, word)(code.address) for code in codes[:2]]
    read = ctypes.CFUNCTYPE(word, word, word, word)(codes[2].address)

    flops, byte_operations = (
        _calls_per_second(threads, call, 4096, _ROUNDS) * _ROUNDS * count
        for call, count in zip(products, operations_per_round(on), strict=True)
    )

    def bandwidth(size: int) -> float:
        share = size if size < _PRIVATE_BYTES else size // threads
        share -= share % READ_BLOCK_BYTES
        rounds = _BYTES_READ // size * (4 if size < _PRIVATE_BYTES else 1)
        return _calls_per_second(threads, read, share, share, rounds) * share * rounds

    # A smaller block can be read at least as fast as a larger one, whatever noise says.
    sizes = _READ_SIZES[::-1]
    bandwidths = zip(sizes, accumulate(map(bandwidth, sizes), max), strict=True)
    return Limits(flops, byte_operations, dict(sorted(bandwidths)))


def _calls_per_second(threads: int, call: Callable[..., int], size: int, *arguments: int) -> float:
    """Of all threads together, each with a block of `size` bytes as its first argument."""
    blocks = [aligned_zeros(size) for _ in range(threads)]
    for block in blocks:
        block.fill(0)  # Untouched pages would all be the system's one page of zeros.

    def span(address: int) -> tuple[float, float]:
        start = time.perf_counter()
        call(address, *arguments)
        return start, time.perf_counter()

    addresses = [block.ctypes.data for block in blocks]
    with ThreadPoolExecutor(threads) as pool:
        tries = (list(pool.map(span, addresses)) for _ in range(_TRIES))
        return threads / min(float(np.ptp(spans)) for spans in tries)
