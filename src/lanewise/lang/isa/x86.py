"""x86: the instructions that LLVM can't be relied on to find in portable code."""

import math
from collections.abc import Callable, Sequence

from lanewise.graph import DType
from lanewise.graph.tensor import F32, F64, I8, I16, I32, I64, U8, U16
from lanewise.lang.conversions import clamped_to, convert, to_bfloat16_bits
from lanewise.lang.emitter import code, target
from lanewise.lang.floats import SMALLEST_NORMAL
from lanewise.lang.index import Condition, Size, as_scalar
from lanewise.lang.isa.instructions import (
    add_bfloat16_dot,
    add_dot_by_lanes,
    dot_by_lanes,
    instruction,
    pick_one_by_one,
)
from lanewise.lang.isa.portable import SECTION, Dots, Portable
from lanewise.lang.shuffles import join, part, registers_of, repeat, shuffle
from lanewise.lang.targets import CACHE_LINE
from lanewise.lang.vec import (
    Vec,
    clamp,
    floor,
    intrinsic,
    is_nan,
    lanes_of,
    round_even,
    select,
    splat,
    sqrt,
)

_PAGE = 4096
_VNNI = "avx512vnni|avxvnni"
_CURRENT_ROUNDING = 4
#: For `vgetmantps`: from 0.75 to 1.5, positive, and NaN for a negative number.
_AROUND_ONE = 0b1111


class X86(Portable):
    sums_byte_pairs = True
    int16_multiplies = 1

    def fused_dots(self) -> Dots:
        has_vnni = vpdpbusd.exists_on(self.target)
        return {(U8, I8): vpdpbusd, (I16, I16): vpdpwssd} if has_vnni else {}

    def add_int16_dot(self, total: Vec, inputs: Vec, weights: Vec) -> Vec:
        return total + pmaddwd(inputs, weights)

    def byte_pair_sums(self, inputs: Vec, weights: Vec) -> Vec:
        return pmaddubsw(inputs, weights)

    def nearest_int32(self, x: Vec) -> Vec:
        return cvtps2dq(x)

    def saturate(self, x: Vec, dtype: DType) -> Vec:
        lanes = self.target.lanes
        if dtype.itemsize > 1 or x.width not in (2 * lanes, 4 * lanes):
            return super().saturate(x, dtype)
        registers = registers_of(x)
        halves = [packssdw(a, b) for a, b in zip(registers[::2], registers[1::2], strict=True)]
        packed = (packsswb if dtype == I8 else packuswb)(halves[0], halves[-1]).bits_as(I32)
        # Each section of the result now has four bytes from that section of every register.
        order = (4 * section + at for at in range(len(registers)) for section in range(lanes // 4))
        return shuffle(packed, order).bits_as(dtype)

    def shuffle_bytes(self, section: Vec, index: Vec) -> Vec:
        """Goes by an index's low four bits, and gives 0 if its top bit is set."""
        return pshufb(repeat(section, index.width), index)

    def table_part(self) -> int:
        return self.target.vector_bytes if vpermi2b.exists_on(self.target) else SECTION

    def look_up_bytes(self, table: Sequence[Vec], index: Vec) -> Vec:
        if vpermi2b.exists_on(self.target):
            low, high = (vpermi2b(table[at], index, table[at + 1]) for at in (0, 2))
            return select(index.bits_as(I8) < 0, high, low)
        found = [
            self.shuffle_bytes(low, index) | self.shuffle_bytes(high, index ^ 0x80)
            for low, high in zip(table[:8], table[8:], strict=True)
        ]
        for bit in (4, 5, 6):
            is_set = (index.bits_as(I16) << 7 - bit).bits_as(I8) < 0
            found = [select(is_set, b, a) for a, b in zip(found[::2], found[1::2], strict=True)]
        return found[0]

    def rsqrt_estimate(self, x: Vec) -> Vec:
        return _by_register(rsqrtps, x)

    def pause(self) -> None:
        if not self.target.simulates:
            code().do(code().call_text("llvm.x86.sse2.pause", "void", []))


class Avx512(X86):
    has_float_instructions = True

    def fused_dots(self) -> Dots:
        floats: Dots = {(U16, U16): vdpbf16ps} if vdpbf16ps.exists_on(self.target) else {}
        return {**super().fused_dots(), **floats}

    def bfloat16_inputs(self, x: Vec) -> Vec:
        if not vcvtne2ps2bf16.exists_on(self.target):
            return super().bfloat16_inputs(x)
        registers = registers_of(repeat(x, -(-x.width // 32) * 32))
        both = zip(registers[1::2], registers[::2], strict=True)
        return part(join([vcvtne2ps2bf16(high, low) for high, low in both]), 0, x.width)

    def look_up_floats(self, table: Sequence[float], index: Vec) -> Vec:
        low, high = lanes_of(table[:16], F32), lanes_of(table[16:], F32)
        return _by_register(lambda x: vpermi2ps(low, x, high), index.bits_as(I32))

    def times_power_of_two(self, x: Vec, n: Vec) -> Vec:
        return _by_register(vscalefps, x, n)

    def split_exponent(self, x: Vec) -> tuple[Vec, Vec]:
        scaled = _by_register(vgetmantps, x)
        before, after = (_by_register(vgetexpps, v) for v in (x, scaled))
        return scaled, before - after

    def moves_block_quickly(self, destination: Size, source: Size) -> Condition:
        """`rep movsb` need not read the lines that it overwrites. Older cores can't be relied on
        for that, and AMD's crawl where the destination is just ahead of the source in a page."""
        is_apart = (destination - source - 1) % _PAGE >= CACHE_LINE - 1
        return self.target.has_assembler and is_apart

    def move_block(self, destination: Size, source: Size, count: Size) -> None:
        if self.target.simulates or not self.target.has_assembler:
            super().move_block(destination, source, count)
            return
        operands = ", ".join(str(as_scalar(x)) for x in (destination, source, count))
        assembly = '"rep movsb", "={di},={si},={cx},0,1,2,~{memory}"'
        code().value(f"call {{i64, i64, i64}} asm sideeffect {assembly}({operands})")


def _by_register(instruction: Callable[..., Vec], *operands: Vec) -> Vec:
    """Applies an instruction for whole registers to vectors of any one width."""
    lanes, width = target().lanes, operands[0].width
    results = []
    for start in range(0, width, lanes):
        count = min(lanes, width - start)
        whole = instruction(*(repeat(part(x, start, count), lanes) for x in operands))
        results.append(part(whole, 0, count))
    return join(results)


def _call(name: str, dtype: DType, *operands: Vec) -> Vec:
    return intrinsic(f"x86.{name}", dtype, target().vector_bytes // dtype.itemsize, *operands)


def _by_width(sse: str, avx2: str, avx512: str) -> str:
    return {4: sse, 8: avx2, 16: avx512}[target().lanes]


def _unmasked(name: str, dtype: DType, *operands: Vec) -> Vec:
    """AVX-512's form with a mask and a rounding mode, of which neither is used."""
    unused = (splat(0, dtype), splat(0xFFFF, U16, 1), splat(_CURRENT_ROUNDING, I32, 1))
    return _call(f"avx512.mask.{name}.512", dtype, *operands, *unused)


@instruction(I16, I16, needs="ssse3", like=lambda x, w: dot_by_lanes(x, w, 2))
def pmaddwd(x: Vec, w: Vec) -> Vec:
    return _call(_by_width("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"), I32, x, w)


@instruction(U8, I8, needs="ssse3", like=lambda x, w: clamped_to(dot_by_lanes(x, w, 2), I16))
def pmaddubsw(x: Vec, w: Vec) -> Vec:
    name = _by_width("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512")
    return _call(name, I16, x, w)


@instruction(I32, U8, I8, needs=_VNNI, like=add_dot_by_lanes)
def vpdpbusd(*operands: Vec) -> Vec:
    return _vnni("vpdpbusd", *operands)


@instruction(I32, I16, I16, needs=_VNNI, like=add_dot_by_lanes)
def vpdpwssd(*operands: Vec) -> Vec:
    return _vnni("vpdpwssd", *operands)


def _vnni(name: str, *operands: Vec) -> Vec:
    """With the types of LLVM 20, which later versions upgrade."""
    return _call(f"avx512.{name}.{32 * target().lanes}", I32, *(x.bits_as(I32) for x in operands))


@instruction(F32, U16, U16, needs="avx512bf16", like=add_bfloat16_dot, tolerance=2.0**-12)
def vdpbf16ps(total: Vec, x: Vec, w: Vec) -> Vec:
    """With the integer types of older versions of LLVM, which later ones upgrade."""
    return _call("avx512bf16.dpbf16ps.512", F32, total, x.bits_as(I32), w.bits_as(I32))


def _flushed_bfloat16(high: Vec, low: Vec) -> Vec:
    x = join([low, high])
    return to_bfloat16_bits(select(abs(x) < SMALLEST_NORMAL, x * 0, x))


@instruction(F32, F32, needs="avx512bf16", like=_flushed_bfloat16)
def vcvtne2ps2bf16(high: Vec, low: Vec) -> Vec:
    return _call("avx512bf16.cvtne2ps2bf16.512", U16, high, low)


def _packed(dtype: DType) -> Callable[[Vec, Vec], Vec]:
    """Each section of the result has that section of `a` and then of `b`, saturated."""

    def pack(a: Vec, b: Vec) -> Vec:
        size = SECTION // a.dtype.itemsize
        starts = (side + at for at in range(0, a.width, size) for side in (0, a.width))
        return clamped_to(shuffle(a, (at + i for at in starts for i in range(size)), b), dtype)

    return pack


def _pack(kind: str, dtype: DType, a: Vec, b: Vec) -> Vec:
    name = _by_width("sse2.pack{}.128", "avx2.pack{}", "avx512.pack{}.512")
    return _call(name.format(kind), dtype, a, b)


@instruction(I32, I32, needs="ssse3", like=_packed(I16))
def packssdw(a: Vec, b: Vec) -> Vec:
    return _pack("ssdw", I16, a, b)


@instruction(I16, I16, needs="ssse3", like=_packed(I8))
def packsswb(a: Vec, b: Vec) -> Vec:
    return _pack("sswb", I8, a, b)


@instruction(I16, I16, needs="ssse3", like=_packed(U8))
def packuswb(a: Vec, b: Vec) -> Vec:
    return _pack("uswb", U8, a, b)


def _shuffled_in_sections(table: Vec, index: Vec) -> Vec:
    sections = lanes_of([at - at % SECTION for at in range(index.width)], U8)
    return select(index >= 0x80, 0, pick_one_by_one(table, sections | index & SECTION - 1))


@instruction(U8, U8, needs="ssse3", like=_shuffled_in_sections)
def pshufb(table: Vec, index: Vec) -> Vec:
    name = _by_width("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512")
    return _call(name, U8, table, index)


def _picked_from_two(low: Vec, index: Vec, high: Vec) -> Vec:
    return pick_one_by_one(join([low, high]), index & 2 * index.width - 1)


@instruction(U8, U8, U8, needs="avx512vbmi", like=_picked_from_two)
def vpermi2b(low: Vec, index: Vec, high: Vec) -> Vec:
    return _call("avx512.vpermi2var.qi.512", U8, low, index, high)


@instruction(F32, I32, F32, needs="avx512f", like=_picked_from_two)
def vpermi2ps(low: Vec, index: Vec, high: Vec) -> Vec:
    return _call("avx512.vpermi2var.ps.512", F32, low, index, high)


def _nearest_or_lowest(x: Vec) -> Vec:
    return select(abs(x) < 2.0**31, convert(round_even(x), I32), -(2**31))


@instruction(F32, needs="ssse3", like=_nearest_or_lowest)
def cvtps2dq(x: Vec) -> Vec:
    if target().has("avx512f"):
        return _unmasked("cvtps2dq", I32, x)
    return _call("avx.cvt.ps2dq.256" if target().has("avx") else "sse2.cvtps2dq", I32, x)


def _coarse_rsqrt(x: Vec) -> Vec:
    """With no more bits than the instruction has, so that code which needs more fails here too."""
    bits = 14 if target().has("avx512f") else 12
    return ((1 / sqrt(x)).bits_as(I32) & -1 << 23 - bits).bits_as(F32)


@instruction(F32, needs="ssse3", like=_coarse_rsqrt, tolerance=2.0**-10)
def rsqrtps(x: Vec) -> Vec:
    if target().has("avx512f"):
        return _call("avx512.rsqrt14.ps.512", F32, x, x, splat(0xFFFF, U16, 1))
    return _call("avx.rsqrt.ps.256" if target().has("avx") else "sse.rsqrt.ps", F32, x)


def _scaled(x: Vec, n: Vec) -> Vec:
    """x·2^⌊n⌋, rounded once. An infinite n makes even NaN infinite or 0."""
    whole = convert(convert(clamp(floor(n), -300, 300), I32), I64)
    product = convert(convert(x, F64) * ((whole + 1023) << 52).bits_as(F64), F32)
    extreme = select(n < 0, 0, n)
    return select(abs(n) < math.inf, product, select(is_nan(x), extreme, x * extreme))


@instruction(F32, F32, needs="avx512f", like=_scaled)
def vscalefps(x: Vec, n: Vec) -> Vec:
    return _unmasked("scalef.ps", F32, x, n)


def _exponent(x: Vec) -> Vec:
    """⌊log₂ |x|⌋. In float64, no float32 is subnormal."""
    n = convert(convert(convert(abs(x), F64).bits_as(I64) >> 52, I32) - 1023, F32)
    return select(x.equals(0), -math.inf, select(abs(x) < math.inf, n, abs(x)))


@instruction(F32, needs="avx512f", like=_exponent)
def vgetexpps(x: Vec) -> Vec:
    return _unmasked("getexp.ps", F32, x)


def _mantissa(x: Vec) -> Vec:
    """From 0.75 to 1.5. It is 1 for 0 and infinity, and NaN for a negative number."""
    fraction = convert(x, F64).bits_as(I64) & (1 << 52) - 1
    m = convert((fraction | 1023 << 52).bits_as(F64), F32)
    return select(x >= 0, select(m < 1.5, m, m * 0.5), math.nan)


@instruction(F32, needs="avx512f", like=_mantissa)
def vgetmantps(x: Vec) -> Vec:
    return _unmasked("getmant.ps", F32, x, splat(_AROUND_ONE, I32, 1))
