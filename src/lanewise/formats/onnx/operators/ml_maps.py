"""The operators of `ai.onnx.ml` that make and read maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.formats.onnx.containers import Boxing
from lanewise.formats.onnx.operators.ml_scores import rows_of
from lanewise.formats.onnx.signatures import Ints, Maps, Texts, choice, translates
from lanewise.formats.onnx.tensors import TEXT
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.containers import OBJECT, as_maps, boxed
from lanewise.graph.tensor import F32, I64
from lanewise.ops.indexing import Gather
from lanewise.ops.long_tail import OnNumpy

#: As ONNX Runtime spells it.
_EMPTY_PLACE = "0.f"


@translates("ai.onnx.ml.ZipMap")
def _zip(
    b: Builder, x: Tensor, *, classlabels_strings: Texts = (), classlabels_int64s: Ints = ()
) -> tuple[Maps, Tensor]:
    """Also gives the maps' values as rows. As in ONNX Runtime, the keys are in rising order."""
    keys: tuple[Any, ...] = classlabels_strings or classlabels_int64s
    rows, order = rows_of(b, x), sorted(range(len(keys)), key=keys.__getitem__)
    b.check.equal(rows.shape[1], len(keys), "the numbers of scores and of labels")
    if order != sorted(order):
        rows = b.apply(Gather(1), rows, np.array(order, I64))
    box = b.apply(Boxing("zip_map", _zipped, attributes=(tuple(sorted(keys)),)), rows)
    return Maps(box, OBJECT), rows


def _zipped(rows: NDArray, keys: tuple[int | str, ...]) -> NDArray:
    return boxed(as_maps(keys, rows))


@translates("ai.onnx.ml.DictVectorizer")
def _vectorize(
    b: Builder, x: Maps, *, string_vocabulary: Texts = (), int64_vocabulary: Ints = ()
) -> Tensor:
    keys = string_vocabulary or int64_vocabulary
    step = OnNumpy("map_to_row", _values_of, (((1, len(keys)), x.dtype),), (keys, x.dtype))
    return b.apply(step, x.box)


def _values_of(box: NDArray, keys: tuple[Any, ...], dtype: DType) -> NDArray:
    entries, absent = _entries(box), "" if dtype == TEXT else 0
    return np.array([[entries.get(key, absent) for key in keys]], dtype)


def _entries(box: NDArray) -> Mapping[Any, Any]:
    entries = box[()]
    if not isinstance(entries, Mapping):
        raise TypeError("the input must be one map, not a sequence")
    return entries


@translates("ai.onnx.ml.CastMap")
def _cast_map(
    b: Builder, x: Maps, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    """A dense row has the values in the order of their keys, and a sparse one at their keys."""
    dtype = choice("cast_to", cast_to, {"TO_FLOAT": F32, "TO_INT64": I64, "TO_STRING": TEXT})
    length = choice("map_form", map_form, {"DENSE": None, "SPARSE": max_map})
    b.check.that(length is None or length > 0, f"a row can't have {max_map} places")
    step = OnNumpy("cast_map", _in_order, (((1, length), dtype),), (length, x.dtype, dtype))
    return b.apply(step, x.box)


def _in_order(box: NDArray, length: int | None, given: DType, dtype: DType) -> NDArray:
    entries = _entries(box)
    keys = sorted(key for key in entries if length is None or key < length)
    if length and keys and keys[0] < 0:
        raise ValueError(f"the key {keys[0]} is no place in a row")
    values = np.array([entries[key] for key in keys], given).tolist()
    if given != TEXT and dtype == TEXT:
        values = [f"{value:f}" for value in values]
    elif given == TEXT and dtype != TEXT:
        values = [*map(float, values)]
    row = np.full((1, length or len(keys)), _EMPTY_PLACE if dtype == TEXT else 0, dtype)
    row[0, keys if length else slice(None)] = values
    return row
