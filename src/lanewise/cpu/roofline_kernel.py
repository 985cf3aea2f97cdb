"""Loops that do nothing but arithmetic, or nothing but reading: what no kernel can beat."""

from collections.abc import Callable
from functools import reduce
from operator import add, or_

from lanewise.graph import DType
from lanewise.graph.tensor import F32, I32
from lanewise.lang import Array, Lanes, Size, Target, Var, Vec, fma, splat, target
from lanewise.lang.control import loop
from lanewise.lang.dots import INT16, Dot, byte_dot

#: `read_memory` takes sizes that are a multiple of this.
READ_BLOCK_BYTES = 512


def operations_per_round(on: Target) -> tuple[int, int]:
    """Those of `multiply_floats` and of `multiply_bytes`, with a multiply-add as two."""
    floats = 2 * on.lanes * _chains(on)
    return floats, floats * _best_dot(on).depth


def _chains(on: Target) -> int:
    """Enough independent sums to hide the latency, and few enough to stay in registers."""
    return on.registers * 3 // 4


def _best_dot(on: Target) -> Dot:
    return byte_dot(on) or INT16


def multiply_floats(address: Size, rounds: Size) -> None:
    _accumulate(address, F32, rounds, lambda total, factor: fma(total, factor, factor))


def multiply_bytes(address: Size, rounds: Size) -> None:
    dot = _best_dot(target())
    _accumulate(address, I32, rounds, lambda total, factor: dot.add(total, total, factor))


def _accumulate(address: Size, dtype: DType, rounds: Size, step: Callable[[Vec, Vec], Vec]) -> None:
    """`address` holds zeros, and takes the result so that the work can't be optimised away."""
    memory, lanes = Array.at_address(address, dtype, (1024,)), target().lanes
    factor = memory[Lanes.whole()]
    sums = [Var(memory[Lanes.whole(lanes * (1 + n))]) for n in range(_chains(target()))]
    for _ in loop(rounds):
        for total in sums:
            total.value = step(total.value, factor)
    memory[Lanes.whole()] = reduce(add, (total.value for total in sums))


def read_memory(address: Size, size: Size, rounds: Size) -> None:
    memory, lanes = Array.at_address(address, I32, (size // 4,)), target().lanes
    block = READ_BLOCK_BYTES // 4
    seen = [Var(splat(0, I32)) for _ in range(8)]
    for _ in loop(rounds):
        for start in loop(0, size // 4, block):
            for n in range(block // lanes):
                seen[n % len(seen)].value |= memory[Lanes.whole(start + n * lanes)]
    memory[Lanes.whole()] = reduce(or_, (each.value for each in seen))
