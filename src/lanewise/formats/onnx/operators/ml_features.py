"""The operators of `ai.onnx.ml` that prepare features: scaling, imputing, encoding and choosing."""

from typing import Any

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.ml_scores import rows_of
from lanewise.formats.onnx.signatures import AnyTensor, Floats, Ints, Texts, choice, translates
from lanewise.formats.onnx.structure import Call
from lanewise.formats.onnx.tensors import TEXT
from lanewise.graph import Builder, DType, NDArray, Tensor, constant
from lanewise.graph.dims import product
from lanewise.graph.tensor import F32, F64, I64
from lanewise.ops.arithmetic import Where, divide, equal, greater, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.indexing import Gather
from lanewise.ops.lookup import Find
from lanewise.ops.movement import Pad
from lanewise.ops.normalization import l2_norm
from lanewise.ops.reduction import reduce
from lanewise.ops.rounding import absolute, is_nan
from lanewise.ops.shapes import concat, expand_dims, reshape, slice_axis


def _by_feature(b: Builder, x: Tensor, values: Floats | Ints) -> Tensor:
    """One value for all features, or one for each."""
    if len(values) != 1:
        b.check.that(x.rank > 0, "the input must not be one number")
        b.check.equal(x.shape[-1], len(values), "the numbers of features and of their values")
    return constant(values[0] if len(values) == 1 else values, x.dtype)


@translates("ai.onnx.ml.Scaler")
def _scaler(b: Builder, x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    x = x if x.dtype == F64 else cast(b, x, F32)
    centred = b.apply(subtract, x, _by_feature(b, x, offset))
    return cast(b, b.apply(multiply, centred, _by_feature(b, x, scale)), F32)


@translates("ai.onnx.ml.Normalizer")
def _normalizer(b: Builder, x: Tensor, *, norm: str = "MAX") -> Tensor:
    rows = rows_of(b, x)
    if norm == "L2":
        return reshape(b, l2_norm(b, rows), x.shape)
    kind = choice("norm", norm, {"MAX": "max", "L1": "sum"})
    size = reduce(b, kind, b.apply(absolute, rows) if norm == "L1" else rows, [1], keep=True)
    divisor = b.apply(Where(), b.apply(equal, size, 0), 1, size)
    return reshape(b, b.apply(divide, rows, divisor), x.shape)


@translates("ai.onnx.ml.Binarizer")
def _binarizer(b: Builder, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    real = x if x.dtype.kind == "f" else cast(b, x, F64)
    return cast(b, b.apply(greater, real, threshold), x.dtype)


@translates("ai.onnx.ml.Imputer")
def _imputer(
    b: Builder,
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    is_real = x.dtype.kind == "f"
    values = imputed_value_floats if is_real else imputed_value_int64s
    b.check.that(bool(values), f"there are no values to impute for the type {x.dtype}")
    marker = replaced_value_float if is_real else replaced_value_int64
    missing = b.apply(is_nan, x) if np.isnan(marker) else b.apply(equal, x, marker)
    return b.apply(Where(), missing, _by_feature(b, x, values), x)


@translates("ai.onnx.ml.ArrayFeatureExtractor")
def _extract(b: Builder, x: AnyTensor, indices: Tensor) -> Tensor:
    b.check.that(x.rank > 0, "the input must not be one number")
    x = expand_dims(b, x, [0]) if x.rank == 1 else x
    return b.apply(Gather(x.rank - 1), x, reshape(b, indices, (indices.size,)))


@translates("ai.onnx.ml.FeatureVectorizer")
def _join(b: Builder, *parts: Tensor, inputdimensions: Ints) -> Tensor:
    """Each part is cut to its stated width, or filled with zeros."""
    b.check.equal(len(parts), len(inputdimensions), "the numbers of inputs and of their widths")
    fitted = []
    for x, width in zip(parts, inputdimensions, strict=True):
        b.check.that(width >= 0, f"an input can't have the width {width}")
        x = reshape(b, x, (x.shape[0], product(x.shape[1:]))) if x.rank > 2 else x
        x = slice_axis(b, rows_of(b, x), 1, 0, width)
        missing = width - x.shape[1]
        fitted.append(x if missing == 0 else b.apply(Pad(((0, 0), (0, missing))), x))
    return concat(b, fitted, 1)


def _mapped(b: Builder, x: Tensor, keys: NDArray, values: NDArray, default: Any = None) -> Tensor:
    """Of equal keys, the last counts. Without a `default`, every element must be a key."""
    b.check.equal(len(keys), len(values), "the numbers of keys and of values")
    distinct, places = np.unique(keys[::-1], return_index=True)
    table = values[::-1][places]
    if default is not None:
        table = np.append(table, np.array([default], values.dtype))
    return b.apply(Gather(0), table, b.apply(Find(), x, distinct))


@translates("ai.onnx.ml.OneHotEncoder")
def _one_hot_encoder(
    b: Builder,
    x: AnyTensor,
    *,
    cats_int64s: Ints = (),
    cats_strings: Texts = (),
    zeros: bool = True,
) -> Tensor:
    """`zeros` allows an element that is of no category."""
    is_text = x.dtype == TEXT
    categories = np.array(cats_strings, TEXT) if is_text else np.array(cats_int64s, I64)
    columns = np.arange(len(categories))
    found = _mapped(
        b, x if is_text else cast(b, x, I64), categories, columns, -1 if zeros else None
    )
    return cast(b, b.apply(equal, expand_dims(b, found, [-1]), columns), F32)


@translates("ai.onnx.ml.CategoryMapper")
def _category_mapper(
    b: Builder,
    x: AnyTensor,
    *,
    cats_int64s: Ints,
    cats_strings: Texts,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, names = np.array(cats_int64s, I64), np.array(cats_strings, TEXT)
    if x.dtype == TEXT:
        return _mapped(b, x, names, numbers, default_int64)
    return _mapped(b, x, numbers, names, default_string)


@translates("ai.onnx.ml.LabelEncoder")
def _label_encoder(
    b: Builder,
    x: AnyTensor,
    *,
    classes_strings: Texts = (),
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Texts = (),
    keys_tensor: NDArray | None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Texts = (),
    values_tensor: NDArray | None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: NDArray | None,
    call: Call,
) -> Tensor:
    if classes_strings:  # Opset 1 maps these to their indices, or back.
        names, numbers = np.array(classes_strings, TEXT), np.arange(len(classes_strings))
        keys, values = (names, numbers) if x.dtype == TEXT else (numbers, names)
    else:
        keys = _given("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
        values = _given("values", values_floats, values_int64s, values_strings, values_tensor)
        if call.opset < 4:  # Only since then does the last of equal keys count.
            keys, values = keys[::-1], values[::-1]
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        fits = (default_tensor.size, default_tensor.dtype) == (1, values.dtype)
        b.check.that(fits, f"the default must be one value of the type {values.dtype}")
        default = default_tensor.item()
    return _mapped(b, x, keys, values, default)


def _given(
    what: str, reals: Floats, numbers: Ints, names: Texts, tensor: NDArray | None
) -> NDArray:
    lists: list[tuple[Any, DType]] = [(reals, F32), (numbers, I64), (names, TEXT)]
    found = [np.array(*pair) for pair in lists if pair[0]] + ([] if tensor is None else [tensor])
    if len(found) != 1:
        raise ArgumentError(f"the {what} must be given in one attribute, but are in {len(found)}")
    return found[0].ravel()
