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
    """Plain loops take half the time of `dict` and `zip`, for the usual few keys."""
    maps = []
    for row in rows.tolist():
        entries, at = {}, 0
        for key in keys:
            entries[key] = row[at]
            at += 1  # noqa: SIM113
        maps.append(entries)
    return maps
