"""The parts of an array along an axis, as views."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lanewise.api.compiled import default_machine
from lanewise.graph import NDArray
from lanewise.lang.host import REFERENCE
from lanewise.runtime.cpython.slicing import slicing_builtin


def cut(x: Any, axis: Any, sizes: Sequence[Any]) -> list[NDArray] | None:
    """The views, if native code finds the arguments plain and right."""
    if type(x) is not np.ndarray or not x.itemsize or default_machine().target is REFERENCE:
        return None
    return slicing_builtin()(x, tuple(sizes), axis)


def views(x: NDArray, axis: int, sizes: Sequence[int]) -> list[NDArray]:
    """For an axis from 0 up, and sizes that add up."""
    whole, edges = (slice(None),) * axis, pairwise(accumulate(sizes, initial=0))
    return cut(x, axis, sizes) or [x[*whole, start:stop] for start, stop in edges]
