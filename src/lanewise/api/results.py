"""From a graph's arrays to what the caller gets, where that is strings, lists or dicts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from lanewise.graph import NDArray, TensorInfo
from lanewise.graph.containers import OBJECT, as_maps, unboxed


def finisher(info: TensorInfo) -> Callable[[NDArray], Any] | None:
    """None for an output of numbers."""
    if not info.labels:
        return unboxed if info.dtype == OBJECT else None
    if info.container:
        return partial(as_maps, info.labels)
    names = np.array(info.labels, OBJECT)
    return lambda indices: np.asarray(names[indices], OBJECT)


def as_arrays(results: Mapping[Any, Any]) -> dict[str, NDArray]:
    """Maps become rows of their values, and a sequence becomes `name[0]` and so on."""
    arrays = {}
    for name, y in results.items():
        if isinstance(y, dict) or (isinstance(y, list) and y and isinstance(y[0], dict)):
            rows = [y] if isinstance(y, dict) else y
            arrays[str(name)] = np.array([[*row.values()] for row in rows])
        elif isinstance(y, list):
            arrays |= {f"{name}[{at}]": item for at, item in enumerate(y)}
        elif y is not None:
            arrays[str(name)] = y
    return arrays
