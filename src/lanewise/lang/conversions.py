"""Conversions between types. Float16 is storage: in registers it is float32."""

import numpy as np

from lanewise.graph import DType
from lanewise.graph.tensor import F16, F32, I32, U16, U32
from lanewise.lang.emitter import code, target
from lanewise.lang.vec import Vec, clamp, ir_type, is_nan, select


def register_type(dtype: DType) -> DType:
    """The type of the lanes that are loaded from an array of `dtype`."""
    return F32 if dtype == F16 else dtype


def convert(x: Vec, dtype: DType) -> Vec:
    """As NumPy's `astype`: a float outside an integer type's range gives some value of it."""
    if x.dtype == dtype:
        return x
    if dtype == F16:
        return from_float16_bits(to_float16_bits(convert(x, F32)))
    if dtype.kind == "b":
        return ~x.equals(0)
    signed = x.dtype.kind == "i"
    if x.dtype.kind == "f" and dtype.kind == "f":
        return _cast("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", x, dtype)
    if x.dtype.kind == "f":
        if dtype.itemsize < 4:
            return convert(convert(x, I32), dtype)
        whole = _cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
        return Vec(code().pure(f"freeze {whole}"), dtype, x.width)
    if dtype.kind == "f":
        if x.dtype.itemsize < 4:
            return convert(convert(x, I32), dtype)
        return _cast("sitofp" if signed else "uitofp", x, dtype)
    if x.dtype.kind == "b" or dtype.itemsize > x.dtype.itemsize:
        return _cast("sext" if signed else "zext", x, dtype)
    return _cast("trunc", x, dtype) if dtype.itemsize < x.dtype.itemsize else x.bits_as(dtype)


def clamped_to(x: Vec, dtype: DType) -> Vec:
    """Integers as a narrower type, with those outside its range at its ends."""
    return convert(clamp(x, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def from_float16_bits(bits: Vec) -> Vec:
    if target().converts_float16:
        return _cast("fpext", bits.bits_as(F16), F32)
    wide = convert(bits, I32)
    shifted = (wide & 0x7FFF) << 13
    normal = shifted + (112 << 23)
    # A subnormal is its bits under the smallest normal exponent, less that exponent's implied 1.
    subnormal = ((normal + (1 << 23)).bits_as(F32) - 2.0**-14).bits_as(I32)
    magnitude = select(shifted < 1 << 23, subnormal, normal)
    magnitude = select(shifted >= 31 << 23, shifted | 0x7F80_0000, magnitude)
    return (magnitude | (wide & 0x8000) << 16).bits_as(F32)


def to_float16_bits(x: Vec) -> Vec:
    """Rounds to nearest, ties to even."""
    if target().converts_float16:
        return _cast("fptrunc", x, F16).bits_as(U16)
    bits = abs(x).bits_as(I32)
    normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
    # The last place of 0.5 is float16's smallest subnormal, so the addition does the rounding.
    subnormal = (abs(x) + 0.5).bits_as(I32) - 0x3F00_0000
    half = select(abs(x) < 2.0**-14, subnormal, normal)
    half = select(bits > 0x7F80_0000, 0x7E00, select(abs(x) >= 65536.0, 0x7C00, half))
    return convert(half.bits_as(U32) | x.bits_as(U32) >> 16 & 0x8000, U16)


def to_bfloat16_bits(x: Vec) -> Vec:
    """Rounds to nearest, ties to even."""
    bits = x.bits_as(U32)
    return convert(select(is_nan(x), bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1)) >> 16, U16)


def from_bfloat16_bits(bits: Vec) -> Vec:
    return (convert(bits, U32) << 16).bits_as(F32)


def _cast(opcode: str, x: Vec, dtype: DType) -> Vec:
    return Vec(code().pure(f"{opcode} {x} to {ir_type(dtype, x.width)}"), dtype, x.width)
