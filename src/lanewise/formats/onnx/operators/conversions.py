"""To and from the types that no operator computes on: bfloat16, 8 bits and fewer, and strings."""

from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.formats.onnx.operators.text import cast_text
from lanewise.formats.onnx.signatures import AnyTensor, choice, translates
from lanewise.formats.onnx.tensors import TEXT, is_plain
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F16, F32, F64, I8, U8, is_bfloat16
from lanewise.ops.bfloat16 import FromBfloat16, ToBfloat16
from lanewise.ops.casts import cast
from lanewise.ops.long_tail import OnNumpy

#: The least fraction from which `frexp`'s exponent is the result, and not the one below it.
_ROUNDS_UP_FROM = {"up": np.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


@dataclass(frozen=True)
class _Result(ToBfloat16):
    """The rounding of an operator's result, which the next operator may look behind."""


def operand(b: Builder, x: Tensor) -> Tensor:
    """`x` in a type to compute in. As for float16, float32 is kept between bfloat16 operators."""
    node = b.producer(x)
    if node and isinstance(node.op, _Result):
        return node.inputs[0]
    return converted(b, x, F32 if x.dtype == F16 else wide_type(x.dtype))


def result(b: Builder, y: Tensor, dtype: DType) -> Tensor:
    if is_bfloat16(dtype):
        return b.apply(_Result(dtype), cast(b, y, F32))
    return converted(b, y, dtype, saturate=False)


def wide_type(dtype: DType) -> DType:
    """The plain type that holds every number of this one."""
    if is_plain(dtype) or dtype == TEXT:
        return dtype
    return F32 if "float" in dtype.name else U8 if dtype.name.startswith("u") else I8


def widened(b: Builder, x: Tensor) -> Tensor:
    if is_plain(x.dtype) or x.dtype == TEXT:
        return x
    if is_bfloat16(x.dtype):
        return b.apply(FromBfloat16(), x)
    return b.apply(OnNumpy("widen", np.asarray, ((x.shape, wide_type(x.dtype)),)), x)


def converted(
    b: Builder, x: Tensor, dtype: DType, *, saturate: bool = True, round_mode: str = "up"
) -> Tensor:
    """From any type to any other. The keywords concern only 8-bit floats."""
    if dtype.names:  # How older versions of `onnx` mark their 4-bit weights.
        raise UnsupportedError(f"a result of the type {dtype.names[0]} needs onnx 1.19 or later")
    x, wide = widened(b, x), wide_type(dtype)
    if TEXT in (x.dtype, dtype):
        x = cast_text(b, x, wide)
    if wide == dtype:
        return cast(b, x, dtype)
    if is_bfloat16(dtype):
        return b.apply(ToBfloat16(dtype), cast(b, x, F32))
    settings = (dtype, saturate, choice("round_mode", round_mode, _ROUNDS_UP_FROM))
    return b.apply(OnNumpy("narrow", _narrowed, ((x.shape, dtype),), settings), x)


def _narrowed(x: NDArray, dtype: DType, saturate: bool, rounds_up_from: float) -> NDArray:
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x.astype(F64), saturate, rounds_up_from).view(dtype)
    if dtype.name.startswith("float8") and saturate:
        largest = np.arange(256, dtype=U8).view(dtype).astype(F64)
        largest = largest[np.isfinite(largest)].max()
        x = np.clip(x, -largest, largest)
    return x.astype(dtype)


def _power_of_two(x: NDArray, saturate: bool, rounds_up_from: float) -> NDArray:
    """The biased exponent, of which 255 is NaN."""
    fraction, exponent = np.frexp(abs(x))
    biased = np.where(x == 0, -1, np.where(np.isinf(x), 255, exponent + 126))
    biased += fraction >= rounds_up_from
    fitted = np.clip(biased, 0, 254)
    return np.where(np.isnan(x) | ((fitted != biased) & (not saturate)), 255, fitted).astype(U8)


@translates("BitCast")
def _reinterpret(b: Builder, x: AnyTensor, *, to: DType) -> Tensor:
    if to is None or TEXT in (x.dtype, to) or to.itemsize != x.dtype.itemsize:
        raise ArgumentError(f"the bits of {x.dtype} can't be read as {to}")
    return b.apply(OnNumpy("bit_cast", _viewed, ((x.shape, to),), (to,)), x)


def _viewed(x: NDArray, dtype: DType) -> NDArray:
    # Kernels take a bool to be 0 or 1.
    return np.asarray(x.view(U8) != 0) if dtype.kind == "b" else x.view(dtype).copy()
