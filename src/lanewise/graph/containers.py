"""Inputs and outputs that are no tensors. A graph holds each in a box."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.tensor import DType, NDArray

OBJECT: DType = np.dtype(object)


def boxed(content: object) -> NDArray:
    """An array without axes, whose one element is `content`."""
    box = np.empty((), OBJECT)
    box[()] = content
    return box


def unboxed(array: NDArray) -> Any:
    """What is in a box. Any other array stays as it is, even one of a single string."""
    is_box = array.dtype.kind == "O" and not array.ndim and not isinstance(array[()], str)
    return array[()] if is_box else array


def as_maps(keys: Sequence[int | str], rows: NDArray) -> list[dict[int | str, float]]:
    return [dict(zip(keys, row)) for row in rows.tolist()]  # noqa: B905  A keyword costs a third.
