"""The arithmetic of products: a multiply-add of floats, or a dot product of packed numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.graph import DType
from lanewise.graph.tensor import F32, I8, I16, I32, U8, U16
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import target
from lanewise.lang.isa import isa
from lanewise.lang.isa.instructions import add_dot_by_lanes
from lanewise.lang.isa.portable import SECTION
from lanewise.lang.shuffles import join, shuffle
from lanewise.lang.targets import Target
from lanewise.lang.vec import Vec, fma, select, splat

#: With inputs up to 255, this is the most weight of one sign that a 16-bit sum can take.
MOST_PAIR_WEIGHT = 128
#: A lane may pick its inputs out of this many neighbours.
PICKED_FROM = SECTION


@dataclass(frozen=True)
class Dot:
    """Adds to each lane of sums the products of the inputs and weights that are packed into it."""

    inputs: DType
    weights: DType
    sums: DType
    #: Whether neighbours are first summed in int16. Of each two weights, those of one sign must
    #: then not add up to more than `MOST_PAIR_WEIGHT`.
    in_pairs: bool = False
    #: Whether a weight of 0 adds nothing even against NaN or an infinity.
    skips_zeros: bool = False

    @property
    def depth(self) -> int:
        """The products in one lane."""
        return self.sums.itemsize // self.inputs.itemsize

    @property
    def name(self) -> str:
        """As a recipe has it."""
        names = {F32: "float32", U16: "bfloat16", I16: "int16"}
        return names.get(self.inputs, "paired-int8" if self.in_pairs else "int8")

    def is_fused(self, target: Target) -> bool:
        """Whether it is one instruction. Otherwise it takes a spare register, too."""
        if self.inputs == F32:
            return target.has_fma
        return (self.inputs, self.weights) in isa(target).fused_dots() and not self.in_pairs

    def add(self, total: Vec, inputs: Vec, weights: Vec) -> Vec:
        """For whole registers. A sum of integers is exact, and wraps around."""
        if self.inputs == F32:
            if self.skips_zeros:
                inputs = select(weights.spread(total.width).equals(0), 0, inputs)
            return fma(inputs, weights, total)
        if self.is_fused(target()):
            return isa().fused_dots()[self.inputs, self.weights](total, inputs, weights)
        if self.inputs == I16:
            return isa().add_int16_dot(total, inputs, weights)
        if self.in_pairs:
            return add_halves(total, half_sums(inputs, weights))
        return add_dot_by_lanes(total, inputs.bits_as(self.inputs), weights.bits_as(self.weights))


FLOAT32 = Dot(F32, F32, F32)
FLOAT32_SKIPPING_ZEROS = Dot(F32, F32, F32, skips_zeros=True)
#: NumPy has no such type, so its values are held as their bits. Only some targets have this one.
BFLOAT16 = Dot(U16, U16, F32)
INT16 = Dot(I16, I16, I32)
INT8 = Dot(I8, I8, I32)
UINT8 = Dot(U8, I8, I32)
UINT8_IN_PAIRS = Dot(U8, I8, I32, in_pairs=True)


def byte_dot(target: Target) -> Dot | None:
    """The dot product of bytes that the target has instructions for. `INT16` serves on any."""
    fused = (dot for dot in (UINT8, INT8) if dot.is_fused(target))
    return next(fused, UINT8_IN_PAIRS if isa(target).sums_byte_pairs else None)


def narrow_dots(target: Target) -> list[Dot]:
    """Those that may be quicker than float32."""
    has_int16 = isa(target).int16_multiplies < INT16.depth
    dots = (has_int16 and INT16, BFLOAT16.is_fused(target) and BFLOAT16, byte_dot(target))
    return [dot for dot in dots if dot]


def half_sums(inputs: Vec, weights: Vec) -> Vec:
    """The first part of a dot product of `UINT8_IN_PAIRS`: an int16 for each half of a lane.

    Those of several steps may be added up, if all their weights together are small enough.
    """
    return isa().byte_pair_sums(inputs, weights)


def add_halves(total: Vec, halves: Vec) -> Vec:
    return isa().add_int16_dot(total, halves, splat(1, I16, halves.width))


def paired_int16(a: Vec, b: Vec) -> list[Vec]:
    """The inputs for `INT16`, from one, two or four uint8 of `a` and of `b` for each lane.

    No byte leaves its section of the register, so the lanes come in `paired_order`.
    """
    count = a.width // target().lanes
    if count == 1:
        return [convert(a, I32) | convert(b, I32) << 16]
    if count == 2:
        return _interleaved_in_sections(convert(a, I16), convert(b, I16))
    zeros = splat(0, U8, a.width)
    return [x for ab in _interleaved_in_sections(a, b) for x in _interleaved_in_sections(ab, zeros)]


def paired_order(count: int, lanes: int) -> list[int]:
    """Which of the bytes each lane of `count` registers of `paired_int16` holds."""
    return [(i // 4 * count + at) * 4 + i % 4 for at in range(count) for i in range(lanes)]


def in_plain_order(registers: Sequence[Vec]) -> list[Vec]:
    """Undoes `paired_order`."""
    lanes, whole = target().lanes, join(registers)
    order = paired_order(len(registers), lanes)
    places = sorted(range(len(order)), key=order.__getitem__)
    return [shuffle(whole, places[at : at + lanes]) for at in range(0, len(order), lanes)]


def _interleaved_in_sections(a: Vec, b: Vec) -> list[Vec]:
    size = SECTION // a.dtype.itemsize
    low = [i - i % size + i % size // 2 + i % 2 * a.width for i in range(a.width)]
    return [shuffle(a, (at + half for at in low), b) for half in (0, size // 2)]
