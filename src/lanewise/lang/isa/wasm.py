"""WebAssembly: the instructions of SIMD128 that LLVM can't be relied on to find in portable code.

An engine compiles them again for its own CPU. These are the ones that stay short on x86 and ARM.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from lanewise.graph import DType
from lanewise.graph.tensor import I8, I16, I32, U8, U16
from lanewise.lang.conversions import clamped_to
from lanewise.lang.isa.instructions import dot_by_lanes, instruction, pick_one_by_one
from lanewise.lang.isa.portable import SECTION, Portable
from lanewise.lang.shuffles import join, part, registers_of
from lanewise.lang.vec import Vec, intrinsic, maximum, select

#: Added to a float below 2²², this leaves the nearest integer in its low bits.
_MAGIC, _MAGIC_BITS = 1.5 * 2**23, 0x4B40_0000


class Wasm(Portable):
    int16_multiplies = 1

    def add_int16_dot(self, total: Vec, inputs: Vec, weights: Vec) -> Vec:
        return total + dot(inputs, weights)

    def nearest_int32(self, x: Vec) -> Vec:
        """The conversion proper saturates and looks for NaN, which takes x86 eight instructions."""
        return maximum((x + _MAGIC).bits_as(I32), 0) - _MAGIC_BITS

    def saturate(self, x: Vec, dtype: DType) -> Vec:
        if x.width not in (4, 8, 16):
            return super().saturate(x, dtype)
        registers = registers_of(x)
        pairs = zip(registers[::2], registers[1::2] or registers, strict=True)
        halves = [(narrow_to_uint16 if dtype == U16 else narrow_to_int16)(*pair) for pair in pairs]
        if dtype.itemsize == 1:
            halves = [(narrow_to_int8 if dtype == I8 else narrow_to_uint8)(halves[0], halves[-1])]
        return part(join(halves), 0, x.width)

    def shuffle_bytes(self, section: Vec, index: Vec) -> Vec:
        return swizzle(section, index)

    def look_up_bytes(self, table: Sequence[Vec], index: Vec) -> Vec:
        found = (swizzle(x, index ^ at * SECTION) for at, x in enumerate(table))
        return reduce(operator.or_, found)


@instruction(I16, I16, needs="simd128", like=lambda x, w: dot_by_lanes(x, w, 2))
def dot(x: Vec, w: Vec) -> Vec:
    return intrinsic("wasm.dot", I32, 4, x, w)


def _narrow(dtype: DType, a: Vec, b: Vec) -> Vec:
    sign, width = "signed" if dtype.kind == "i" else "unsigned", 2 * a.width
    name = f"wasm.narrow.{sign}.v{width}i{8 * dtype.itemsize}.{a.suffix}"
    return intrinsic(name, dtype, width, a, b)


@instruction(I32, I32, needs="simd128", like=lambda *x: clamped_to(join(x), I16))
def narrow_to_int16(a: Vec, b: Vec) -> Vec:
    return _narrow(I16, a, b)


@instruction(I32, I32, needs="simd128", like=lambda *x: clamped_to(join(x), U16))
def narrow_to_uint16(a: Vec, b: Vec) -> Vec:
    return _narrow(U16, a, b)


@instruction(I16, I16, needs="simd128", like=lambda *x: clamped_to(join(x), I8))
def narrow_to_int8(a: Vec, b: Vec) -> Vec:
    return _narrow(I8, a, b)


@instruction(I16, I16, needs="simd128", like=lambda *x: clamped_to(join(x), U8))
def narrow_to_uint8(a: Vec, b: Vec) -> Vec:
    return _narrow(U8, a, b)


def _picked_or_zero(table: Vec, index: Vec) -> Vec:
    return select(index < SECTION, pick_one_by_one(table, index & SECTION - 1), 0)


@instruction(U8, U8, needs="simd128", like=_picked_or_zero)
def swizzle(table: Vec, index: Vec) -> Vec:
    return intrinsic("wasm.swizzle", U8, 16, table, index)
