"""The arrays in which a model keeps its states between runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.base.errors import ModelError
from lanewise.graph import NDArray
from lanewise.graph.source import StateValues


def state_arrays(values: StateValues, initial: Mapping[Any, NDArray]) -> list[NDArray]:
    """The array of each of these states, to be updated in place. Adds those that are new."""
    for at, (key, first) in enumerate(initial.items()):
        if key not in values:  # A pickle of format 1 knows a state only by its position.
            values[key] = np.array(values.pop(at, first), first.dtype.str, order="C")
        if (values[key].shape, values[key].dtype) != (first.shape, first.dtype):
            raise ModelError(f"variable {key} has two shapes or types")
    return [values[key] for key in initial]
