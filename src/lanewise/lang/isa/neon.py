"""NEON: the instructions of arm64 that LLVM can't be relied on to find in portable code."""

from collections.abc import Callable, Sequence

from lanewise.graph import DType
from lanewise.graph.tensor import F32, I8, I16, I32, U8, U16
from lanewise.lang.conversions import clamped_to, convert
from lanewise.lang.emitter import code, target
from lanewise.lang.isa.instructions import (
    add_bfloat16_dot,
    add_dot_by_lanes,
    instruction,
    pick_one_by_one,
)
from lanewise.lang.isa.portable import SECTION, Dots, Portable
from lanewise.lang.shuffles import join, part, shuffle
from lanewise.lang.vec import (
    Vec,
    by_lane,
    in_first_lane,
    intrinsic,
    is_nan,
    lanes_of,
    round_even,
    select,
)


class Neon(Portable):
    def fused_dots(self) -> Dots:
        dots: dict[tuple[DType, DType], Callable[[Vec, Vec, Vec], Vec]] = {}
        if sdot.exists_on(self.target):
            dots[I8, I8] = lambda total, inputs, weights: sdot(total, weights, by_lane(inputs))
        if bfdot.exists_on(self.target):
            dots[U16, U16] = lambda total, inputs, weights: bfdot(total, weights, _by_pair(inputs))
        return dots

    def add_int16_dot(self, total: Vec, inputs: Vec, weights: Vec) -> Vec:
        """As `smlal` and `smlal2`."""
        x, w = inputs.bits_as(I16), shuffle(weights.bits_as(I16), [0, 2, 4, 6, 1, 3, 5, 7])
        if inputs.scalar is not None:
            x = in_first_lane(inputs.scalar).bits_as(I16)
        for half in (0, 1):
            factors = shuffle(x, range(half, 8, 2) if inputs.scalar is None else [half] * 4)
            total += convert(part(w, 4 * half, 4), I32) * convert(factors, I32)
        return total

    def nearest_int32(self, x: Vec) -> Vec:
        return fcvtns(x)

    def saturate(self, x: Vec, dtype: DType) -> Vec:
        # Each halving is one instruction.
        return clamped_to(clamped_to(x, I16) if dtype.itemsize == 1 else x, dtype)

    def look_up_bytes(self, table: Sequence[Vec], index: Vec) -> Vec:
        # An index past the four registers gives 0.
        quarters = [tbl(*table[at : at + 4], index - at * SECTION) for at in (0, 4, 8, 12)]
        return quarters[0] | quarters[1] | quarters[2] | quarters[3]

    def pause(self) -> None:
        # A yield does nothing on most ARM cores, but an instruction barrier takes about as long.
        if not self.target.simulates:
            code().do(code().call_text("llvm.aarch64.isb", "void", [("i32", "15")]))


@instruction(I32, I8, I8, needs="dotprod", like=add_dot_by_lanes)
def sdot(total: Vec, a: Vec, b: Vec) -> Vec:
    """`b` may be `by_lane`."""
    return intrinsic("aarch64.neon.sdot.v4i32.v16i8", I32, 4, total, a, b)


@instruction(F32, U16, U16, needs="bf16", like=add_bfloat16_dot, tolerance=2.0**-12)
def bfdot(total: Vec, a: Vec, b: Vec) -> Vec:
    """With the bytes that older versions of LLVM took, which later ones upgrade."""
    return intrinsic("aarch64.neon.bfdot.v4f32.v16i8", F32, 4, total, a.bits_as(I8), b.bits_as(I8))


def _by_pair(x: Vec) -> Vec:
    """As `by_lane`. LLVM finds the lane only in a register that it takes to hold bfloat16."""
    if x.scalar is None or not target().register_class:
        return x
    kind, pure = "<8 x bfloat>", code().pure
    typed = pure(f"bitcast {in_first_lane(x.scalar)} to {kind}")
    hidden = pure(code().call_text("llvm.arithmetic.fence.v8bf16", kind, [(kind, typed)]))
    pairs = pure(f"shufflevector {kind} {hidden}, {kind} poison, {lanes_of([0, 1] * 4, I32)}")
    return Vec(pure(f"bitcast {kind} {pairs} to {x.type}"), x.dtype, x.width)


def _nearest_in_range(x: Vec) -> Vec:
    beyond = select(x > 0, (1 << 31) - 1, select(is_nan(x), 0, convert(x < 0, I32) << 31))
    return select(abs(x) < 2.0**31, convert(round_even(x), I32), beyond)


@instruction(F32, needs="neon", like=_nearest_in_range)
def fcvtns(x: Vec) -> Vec:
    return intrinsic("aarch64.neon.fcvtns.v4i32.v4f32", I32, 4, x)


def _picked_or_zero(*operands: Vec) -> Vec:
    *table, index = operands
    return select(index < 64, pick_one_by_one(join(table), index & 63), 0)


@instruction(U8, U8, U8, U8, U8, needs="neon", like=_picked_or_zero)
def tbl(*table_and_index: Vec) -> Vec:
    return intrinsic("aarch64.neon.tbl4.v16i8", U8, 16, *table_and_index)
