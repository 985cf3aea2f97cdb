"""The primitives that an instruction set may override, each in code that any target runs.

A lane's result never depends on its neighbours or on the width of its vector.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from lanewise.graph import DType
from lanewise.graph.tensor import F32, I8, I16, I32, U8, U32
from lanewise.lang.control import Var, loop, when
from lanewise.lang.conversions import clamped_to, convert, to_bfloat16_bits
from lanewise.lang.floats import ROUNDER, SMALLEST_NORMAL, power_of_two
from lanewise.lang.index import Condition, Size
from lanewise.lang.isa.instructions import Instruction, dot_by_lanes, pick_one_by_one
from lanewise.lang.memory import Array
from lanewise.lang.shuffles import any_lane, join, shuffle
from lanewise.lang.targets import Target
from lanewise.lang.vec import Vec, lanes_of, round_even, select

#: The bytes within which shuffles are cheapest, however wide the registers are.
SECTION = 16
#: By the types of the inputs and the weights, `(total, inputs, weights)` to the new total.
Dots: TypeAlias = Mapping[tuple[DType, DType], Callable[[Vec, Vec, Vec], Vec]]
_THREE_QUARTERS = 0x3F40_0000
_FRACTION = 0x007F_FFFF


@dataclass(frozen=True)
class Portable:
    target: Target

    #: Whether `byte_pair_sums` and `shuffle_bytes` are one instruction each.
    sums_byte_pairs: ClassVar[bool] = False
    #: How many of the instructions of `add_int16_dot` multiply.
    int16_multiplies: ClassVar[int] = 2
    #: Whether `look_up_floats` is one instruction, and scaling and estimates take every float.
    has_float_instructions: ClassVar[bool] = False

    def instructions(self) -> list[Instruction]:
        """Those of the class's module that the target has."""
        defined = vars(inspect.getmodule(type(self))).values()
        return [x for x in defined if isinstance(x, Instruction) and x.exists_on(self.target)]

    def fused_dots(self) -> Dots:
        """The dot products of packed numbers that multiply and accumulate in one instruction."""
        return {}

    def add_int16_dot(self, total: Vec, inputs: Vec, weights: Vec) -> Vec:
        """A register of int32 plus the dot product of each lane's two int16."""
        return total + dot_by_lanes(inputs.bits_as(I16), weights.bits_as(I16), 2)

    def byte_pair_sums(self, inputs: Vec, weights: Vec) -> Vec:
        """The dot product of each two uint8 with two int8, saturated to int16."""
        return clamped_to(dot_by_lanes(inputs.bits_as(U8), weights.bits_as(I8), 2), I16)

    def bfloat16_inputs(self, x: Vec) -> Vec:
        """The bits of `x` for a dot product of bfloat16, to which a subnormal number may be 0."""
        return to_bfloat16_bits(x)

    def bfloat16_pairs(self, low: Vec, high: Vec) -> Vec:
        """The lanes of such a dot product, from a register of floats for each half."""
        halves = self.bfloat16_inputs(join([low, high]))
        return shuffle(
            halves, (at // 2 + at % 2 * low.width for at in range(halves.width))
        ).bits_as(I32)

    def nearest_int32(self, x: Vec) -> Vec:
        """For one register."""
        return convert(round_even(x), I32)

    def saturate(self, x: Vec, dtype: DType) -> Vec:
        return clamped_to(x, dtype)

    def shuffle_bytes(self, section: Vec, index: Vec) -> Vec:
        """`section[index]` for a register of uint8 below `SECTION`."""
        return pick_one_by_one(section, index.bits_as(U8))

    def table_part(self) -> int:
        """How many bytes of its table `look_up_bytes` takes in one vector."""
        return SECTION

    def look_up_bytes(self, table: Sequence[Vec], index: Vec) -> Vec:
        """`table[index]` for a register of uint8. The 256 entries come in parts."""
        return pick_one_by_one(join(table), index)

    def look_up_floats(self, table: Sequence[float], index: Vec) -> Vec:
        """One of 32 numbers, by the lowest five bits of each lane."""
        return pick_one_by_one(lanes_of(table, F32), index.bits_as(I32) & 31)

    def times_power_of_two(self, x: Vec, n: Vec) -> Vec:
        """x·2ⁿ, for whole n from −252 to 254. With float instructions, x·2^⌊n⌋ for any n."""
        half = n * 0.5 + ROUNDER
        return x * power_of_two(half) * power_of_two(n - (half - ROUNDER) + ROUNDER)

    def split_exponent(self, x: Vec) -> tuple[Vec, Vec]:
        """m and n with x = m·2ⁿ, where m is from 0.75 to 1.5.

        Where x is not a positive finite number, log(m) + n is what log(x) should be.
        """
        m, n = map(Var, _split_normal(x))
        smallest, infinity = 1 << 23, 255 << 23
        is_rare = x.bits_as(U32) - smallest >= infinity - smallest
        with when(any_lane(is_rare), rarely=True):
            small_m, small_n = _split_normal(x * 2.0**24)
            special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
            is_subnormal = (x > 0) & (x < SMALLEST_NORMAL)
            m.value = select(is_subnormal, small_m, m.value)
            n.value = select(is_subnormal, small_n - 24, select(is_rare, special, n.value))
        return m.value, n.value

    def rsqrt_estimate(self, x: Vec) -> Vec | None:
        """1/√x to 11 bits or more, if the target has that. A subnormal may count as 0."""
        return None

    def moves_block_quickly(self, destination: Size, source: Size) -> Condition:
        """Whether `move_block` beats a loop of vectors, for a page or more of whole cache lines."""
        return False

    def move_block(self, destination: Size, source: Size, count: Size) -> None:
        y, x = (Array.at_address(address, U8, (count,)) for address in (destination, source))
        for at in loop(count):
            y[at] = x[at]

    def pause(self) -> None:
        """Tells the CPU that this thread is spinning."""


def _split_normal(x: Vec) -> tuple[Vec, Vec]:
    above = x.bits_as(I32) - _THREE_QUARTERS
    return ((above & _FRACTION) + _THREE_QUARTERS).bits_as(F32), convert(above >> 23, F32)
