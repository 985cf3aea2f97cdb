"""Exact dot products of the small integers that are packed into each 32-bit lane."""

import enum
from collections.abc import Sequence

from lanewise.graph import DType
from lanewise.graph.tensor import I8, I16, I32, U8
from lanewise.lang.conversions import convert
from lanewise.lang.emitter import target
from lanewise.lang.isa import isa
from lanewise.lang.isa.instructions import add_dot_by_lanes
from lanewise.lang.isa.portable import SECTION
from lanewise.lang.shuffles import join, shuffle
from lanewise.lang.targets import Target
from lanewise.lang.vec import Vec, fma, splat

#: With inputs up to 255, this is the most weight of one sign that a 16-bit sum can take.
MOST_PAIR_WEIGHT = 128
PICKED_FROM = SECTION


class Dot(enum.Enum):
    """What a lane holds: the type of its inputs, and that of its weights."""

    BYTES = (U8, I8)
    #: As `BYTES`, but neighbours are first summed in 16 bits. Of each two weights, those of one
    #: sign must therefore not add up to more than `MOST_PAIR_WEIGHT`.
    LIGHT_BYTES = (U8, I8, MOST_PAIR_WEIGHT)
    SIGNED_BYTES = (I8, I8)
    WORDS = (I16, I16)

    def __init__(self, inputs: DType, weights: DType, *_: int) -> None:
        self.inputs, self.weights = inputs, weights

    @property
    def depth(self) -> int:
        """The products in one lane."""
        return I32.itemsize // self.inputs.itemsize

    def is_one_instruction(self, target: Target) -> bool:
        """Otherwise it takes a spare register, too."""
        is_fused = (self.inputs, self.weights) in isa(target).fused_dots()
        return is_fused and self is not Dot.LIGHT_BYTES


def byte_dot(target: Target) -> Dot | None:
    """The form for bytes that the target has instructions for. `WORDS` serves on any."""
    fused = (form for form in (Dot.BYTES, Dot.SIGNED_BYTES) if form.is_one_instruction(target))
    return next(fused, Dot.LIGHT_BYTES if isa(target).sums_byte_pairs else None)


def add_dot(form: Dot, total: Vec, inputs: Vec, weights: Vec) -> Vec:
    """`total`, a register of int32, plus the dot product in each lane. The sum wraps around."""
    if form.is_one_instruction(target()):
        return isa().fused_dots()[form.inputs, form.weights](total, inputs, weights)
    if form is Dot.WORDS:
        return isa().add_int16_dot(total, inputs, weights)
    if form is Dot.LIGHT_BYTES:
        return add_halves(total, half_sums(inputs, weights))
    return add_dot_portably(form, total, inputs, weights)


def add_product(total: Vec, x: Vec, weights: Vec) -> Vec:
    """For kernels that take floats, and also `WORDS` as int32."""
    return add_dot(Dot.WORDS, total, x, weights) if x.dtype == I32 else fma(x, weights, total)


def half_sums(inputs: Vec, weights: Vec) -> Vec:
    """The first part of a dot product of `LIGHT_BYTES`: an int16 for each half of a lane.

    Those of several steps may be added up, if all their weights together are light enough.
    """
    return isa().byte_pair_sums(inputs, weights)


def add_halves(total: Vec, halves: Vec) -> Vec:
    return isa().add_int16_dot(total, halves, splat(1, I16, halves.width))


def pick_inputs(neighbours: Vec, picks: Vec) -> Vec:
    """A register of the bytes at `picks`, out of `PICKED_FROM` neighbours."""
    return isa().shuffle_bytes(neighbours, picks)


def paired_words(a: Vec, b: Vec) -> list[Vec]:
    """The inputs for `WORDS`, from one, two or four uint8 of `a` and of `b` for each lane.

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
    """Which of the bytes each lane of `count` registers of `paired_words` holds."""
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


def add_dot_portably(form: Dot, total: Vec, inputs: Vec, weights: Vec) -> Vec:
    """What `add_dot` gives, from instructions that every target has."""
    return add_dot_by_lanes(total, inputs.bits_as(form.inputs), weights.bits_as(form.weights))
