"""The most that this machine can compute and read, as measured on the spot.

The loops do nothing but arithmetic, or nothing but reading, which no kernel can beat.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import accumulate
from operator import add, or_
from threading import Barrier
from timeit import timeit

from lanewise.base.memory import aligned_zeros
from lanewise.base.system import usable_cores
from lanewise.cpu.prefetching import fetch_stream
from lanewise.graph import DType, NDArray
from lanewise.graph.dims import ceil_div, round_up
from lanewise.graph.tensor import F32, I32
from lanewise.lang import Array, Lanes, Size, Target, Var, Vec, fma, splat, target
from lanewise.lang.control import loop, when
from lanewise.lang.dots import BFLOAT16, INT16, Dot, byte_dot
from lanewise.lang.host import REFERENCE, WEBGPU, find_target
from lanewise.llvm.code import Routine, load

#: Sizes that lie in the first, second and third cache of most CPUs, and beyond them.
_READ_SIZES = (16 << 10, 128 << 10, 4 << 20, 64 << 20)
#: A larger block lies in a cache that the cores share, so the threads divide it among them.
_PRIVATE_BYTES = 1 << 20
#: A larger one comes from memory, which is read faster with prefetches.
_SHARED_CACHE_BYTES = 4 << 20
#: No cache holds a noticeable part of this.
_LARGEST_BLOCK = 1 << 30
#: `read_memory` takes sizes that are a multiple of this.
_READ_BLOCK_BYTES = 512
#: Many short tries, of which one at least should go undisturbed.
_TRIES, _ROUNDS, _BYTES_READ = 12, 500_000, 64 << 20


@dataclass(frozen=True)
class Roofs:
    """The peak rates of a roofline chart."""

    #: Float32 operations a second, with a multiply-add as two.
    flops: float
    #: The same for 8-bit integers.
    byte_operations: float
    #: Bytes read a second, by the size of what is read over and over.
    bandwidths: dict[int, float]
    #: As `flops`, for 16-bit numbers.
    half_operations: float = 0

    def peak(self, arithmetic: str) -> float:
        narrow = {"16-bit": self.half_operations, "8-bit": self.byte_operations}
        return narrow.get(arithmetic, self.flops)

    def bandwidth(self, size: int) -> float:
        """That of the nearest size below, so that it errs towards a limit that can't be met."""
        below = (each for each in self.bandwidths if each <= size)
        return self.bandwidths[max(below, default=min(self.bandwidths))]


@cache
def measured_roofs(target: str, threads: int) -> Roofs | None:
    """None for a target that generates no code for the CPU."""
    on = find_target(target)
    if on in (REFERENCE, WEBGPU):
        return None
    threads = min(threads, usable_cores())
    codes = load(
        [Routine(x) for x in (multiply_floats, multiply_bytes, multiply_halves, read_memory)], on
    )
    word = ctypes.c_int64
    products = [ctypes.CFUNCTYPE(word, word, word)(code.address) for code in codes[:-1]]
    read = ctypes.CFUNCTYPE(word, word, word, word)(codes[-1].address)

    flops, byte_operations, half_operations = (
        _calls_per_second(threads, call, 4096, _ROUNDS) * _ROUNDS * count
        for call, count in zip(products, operations_per_round(on), strict=True)
    )

    def bandwidth(size: int) -> float:
        share = size if size < _PRIVATE_BYTES else size // threads
        share -= share % _READ_BLOCK_BYTES
        rounds = _BYTES_READ // size * (4 if size < _PRIVATE_BYTES else 1)
        return _calls_per_second(threads, read, share, share, rounds) * share * rounds

    # A smaller block can be read at least as fast as a larger one, whatever noise says.
    sizes = _READ_SIZES[::-1]
    bandwidths = zip(sizes, accumulate(map(bandwidth, sizes), max), strict=True)
    return Roofs(flops, byte_operations, dict(sorted(bandwidths)), half_operations)


def memory_reader(
    target: str | None, threads: int, size: int, times: int
) -> Callable[[], object] | None:
    """A call that reads `size` bytes so many `times`, and does nothing else. It is for timing in
    turns with other work, since a shared machine's bandwidth changes from second to second."""
    if (on := find_target(target)) in (REFERENCE, WEBGPU):
        return None
    (code,), word = load([Routine(read_memory)], on), ctypes.c_int64
    passes = ceil_div(size, _LARGEST_BLOCK)
    share = round_up(size // passes // threads, _READ_BLOCK_BYTES)
    blocks, pool = [aligned_zeros(share) for _ in range(threads)], ThreadPoolExecutor(threads)
    for block in blocks:
        block.fill(0)

    def read(block: NDArray) -> object:
        call = ctypes.CFUNCTYPE(word, word, word, word)(code.address)
        return call(block.ctypes.data, share, passes * times)

    return lambda: list(pool.map(read, blocks))


def _calls_per_second(threads: int, call: Callable[..., int], size: int, *arguments: int) -> float:
    """Of all threads together, each with a block of `size` bytes as its first argument.

    Each goes on until all have had their tries, so none has the machine to itself. Its own best
    try counts, since a try that all must start together would measure how long they take to wake.
    """
    start, done = Barrier(threads), set[int]()
    blocks = [aligned_zeros(size) for _ in range(threads)]
    for block in blocks:
        block.fill(0)  # Untouched pages would all be the system's one page of zeros.

    def rate(thread: int) -> float:
        address, times = blocks[thread].ctypes.data, []
        start.wait()
        while len(done) < threads:
            times.append(timeit(partial(call, address, *arguments), number=1))
            if len(times) == _TRIES:
                done.add(thread)
        return 1 / min(times)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(rate, range(threads)))


def operations_per_round(on: Target) -> tuple[int, int, int]:
    """Those of multiplying floats, bytes and halves, with a multiply-add as two."""
    floats = 2 * on.lanes * _sum_count(on)
    return floats, floats * _best_dot(on).depth, floats * INT16.depth


def _sum_count(on: Target) -> int:
    """Enough independent sums to hide the latency, and few enough to stay in registers."""
    return on.registers * 3 // 4


def _best_dot(on: Target) -> Dot:
    return byte_dot(on) or INT16


def multiply_floats(address: Size, rounds: Size) -> None:
    _accumulate(address, F32, rounds, lambda total, factor: fma(total, factor, factor))


def multiply_bytes(address: Size, rounds: Size) -> None:
    dot = _best_dot(target())
    _accumulate(address, I32, rounds, lambda total, factor: dot.add(total, total, factor))


def multiply_halves(address: Size, rounds: Size) -> None:
    dot = BFLOAT16 if BFLOAT16.is_fused(target()) else INT16
    _accumulate(address, dot.sums, rounds, lambda total, factor: dot.add(total, total, factor))


def _accumulate(address: Size, dtype: DType, rounds: Size, step: Callable[[Vec, Vec], Vec]) -> None:
    """`address` holds zeros, and takes the result so that the work can't be optimised away."""
    memory, lanes = Array.at_address(address, dtype, (1024,)), target().lanes
    factor = memory[Lanes.whole()]
    sums = [Var(memory[Lanes.whole(lanes * (1 + n))]) for n in range(_sum_count(target()))]
    for _ in loop(rounds):
        for total in sums:
            total.value = step(total.value, factor)
    memory[Lanes.whole()] = reduce(add, (total.value for total in sums))


def read_memory(address: Size, size: Size, rounds: Size) -> None:
    memory, lanes = Array.at_address(address, I32, (size // 4,)), target().lanes
    block = _READ_BLOCK_BYTES // 4
    seen = [Var(splat(0, I32)) for _ in range(8)]
    for _ in loop(rounds):
        for start in loop(0, size // 4, block):
            with when(size > _SHARED_CACHE_BYTES):
                fetch_stream(memory.at(slice(start, None)), _READ_BLOCK_BYTES)
            for n in range(block // lanes):
                seen[n % len(seen)].value |= memory[Lanes.whole(start + n * lanes)]
    memory[Lanes.whole()] = reduce(or_, (each.value for each in seen))
