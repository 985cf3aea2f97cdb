"""Constants, ranges and random values."""

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.signatures import (
    Floats,
    Ints,
    NoTranslationError,
    Sizes,
    Texts,
    translates,
)
from lanewise.formats.onnx.structure import Call
from lanewise.formats.onnx.tensors import is_plain
from lanewise.graph import Builder, DType, NDArray, Shape, Tensor, constant
from lanewise.graph.tensor import F32, I32, I64
from lanewise.ops.arithmetic import add, equal, less, less_equal, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.generators import Random, Series, arange, counting
from lanewise.ops.movement import Slice
from lanewise.ops.reduction import CumulativeSum, reduce
from lanewise.ops.shapes import broadcast_to, reshape
from lanewise.ops.softmax import softmax


@translates("Constant")
def _constant(
    b: Builder,
    *,
    value: NDArray | None = None,
    sparse_value: NDArray | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Texts | None = None,
) -> Tensor:
    forms: list[tuple[Any, Any]] = [
        (value, None), (sparse_value, None), (value_float, F32), (value_floats, F32),
        (value_int, I64), (value_ints, I64), (value_string, object), (value_strings, object),
    ]  # fmt: skip
    arrays = [np.asarray(given, dtype) for given, dtype in forms if given is not None]
    if len(arrays) != 1:
        raise ArgumentError(f"exactly one value must be given, not {len(arrays)}")
    return Tensor(arrays[0].shape, arrays[0].dtype, arrays[0])


@translates("ConstantOfShape")
def _filled(b: Builder, shape: Sizes, *, value: NDArray | None = None) -> Tensor:
    value = np.zeros((), F32) if value is None else value
    return broadcast_to(b, reshape(b, constant(value), ()), shape)


@translates("Range", "com.microsoft.Range")
def _range(b: Builder, start: Tensor, stop: Tensor, step: Tensor, *, stash_type: int = 1) -> Tensor:
    return arange(b, start, stop, step)


@translates("EyeLike")
def _eye(b: Builder, x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    b.check.that(x.rank == 2, f"the shape {x.shape} is not that of a matrix")
    diagonals = b.apply(subtract, counting(b, x.shape[1]), counting(b, x.shape[0], trailing=1))
    return cast(b, b.apply(equal, diagonals, k), _plain(dtype or x.dtype))


@translates("RandomNormal", "RandomNormalLike", repeatable=False)
def _normal(
    b: Builder,
    like: Tensor | None,
    *,
    shape: Ints | None = None,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    values = b.apply(Random("normal", *_result(like, shape, dtype), _generator(seed)))
    return _spread(b, values, scale, mean)


@translates("RandomUniform", "RandomUniformLike", repeatable=False)
def _uniform(
    b: Builder,
    like: Tensor | None,
    *,
    shape: Ints | None = None,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    values = b.apply(Random("uniform", *_result(like, shape, dtype), _generator(seed)))
    return _spread(b, values, high - low, low)


@translates("Bernoulli", repeatable=False)
def _bernoulli(
    b: Builder, chances: Tensor, *, dtype: DType | None = None, seed: float | None = None
) -> Tensor:
    draws = _uniform(b, chances, seed=seed)
    return cast(b, b.apply(less, draws, chances), _plain(dtype or chances.dtype))


@translates("Multinomial", repeatable=False)
def _multinomial(
    b: Builder,
    logits: Tensor,
    *,
    dtype: DType = I32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tensor:
    b.check.that(logits.rank == 2, f"the shape {logits.shape} is not (batch, classes)")
    batch, classes = logits.shape
    ceilings = b.apply(CumulativeSum(1), softmax(b, cast(b, logits, F32)))
    # The last ceiling is 1, but for rounding.
    ceilings = reshape(b, b.apply(Slice(1, 0, classes - 1), ceilings), (batch, 1, classes - 1))
    draws = b.apply(Random("uniform", (batch, sample_size, 1), F32, _generator(seed)))
    passed = cast(b, b.apply(less_equal, ceilings, draws), _plain(dtype or I32))
    return reduce(b, "sum", passed, [2], keep=False)


@translates("Dropout", repeatable=False)
def _dropout(
    b: Builder,
    x: Tensor,
    ratio: Tensor | None,
    training_mode: bool = False,
    *,
    seed: int = 0,
    is_test: bool = True,
    call: Call,
) -> tuple[Tensor, Tensor]:
    if training_mode and (ratio is None or ratio.data is None or ratio.data.any()):
        raise NoTranslationError("training_mode")
    return x, broadcast_to(b, constant(1, x.dtype if call.opset < 10 else bool), x.shape)


def _plain(dtype: DType) -> DType:
    if not is_plain(dtype):
        raise NoTranslationError(f"the type {dtype}")
    return dtype


def _result(like: Tensor | None, shape: Ints | None, dtype: DType | None) -> tuple[Shape, DType]:
    if like is not None:
        return like.shape, _plain(dtype or like.dtype)
    if shape is None:
        raise ArgumentError("'shape' is missing")
    return shape, _plain(dtype or F32)


def _generator(seed: float | None) -> Series:
    return Series(None if seed is None else int(np.float32(seed).view(np.uint32)))


def _spread(b: Builder, x: Tensor, scale: float, shift: float) -> Tensor:
    x = x if scale == 1 else b.apply(multiply, x, scale)
    return x if shift == 0 else b.apply(add, x, shift)
