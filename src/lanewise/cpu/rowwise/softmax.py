"""Softmax and its logarithm."""

from dataclasses import dataclass

import numpy as np

from lanewise.cpu.rowwise.rows import Rows
from lanewise.graph import DType
from lanewise.graph.tensor import I32
from lanewise.lang import Array, Vec, Work, convert, fma, kernel, maximum, minimum, select
from lanewise.lang.math import exp_nonpositive, log1p
from lanewise.ops.softmax import LOWEST, STEPS

#: Its last place is 1, so adding it rounds a small float, and leaves that in the lowest bits.
_ROUNDER = 1.5 * 2**23


@kernel
def softmax_rows(work: Work, rows: Rows[Array], scale: Array | None = None) -> None:
    """The softmax of each row, or of each row times a positive `scale`."""
    factor = None if scale is None else scale[()]

    def weight(x: Vec, peak: Vec) -> Vec:
        return exp_nonpositive(x - peak if factor is None else (x - peak) * factor)

    for bundle in rows.bundles(work):
        total = bundle.total(weight, bundle.peak(), replace=True)
        bundle.store(lambda weight, share: weight * share, 1 / total)


@kernel
def safe_softmax_rows(work: Work, rows: Rows[Array]) -> None:
    """The softmax of each row, but a row of only −inf gives zeros."""
    for bundle in rows.bundles(work):
        peak = maximum(bundle.peak(), LOWEST)
        total = bundle.total(lambda x, peak: exp_nonpositive(x - peak), peak, replace=True)
        bundle.store(lambda weight, share: weight * share, select(total.equals(0), 0, 1 / total))


@kernel
def log_softmax_rows(work: Work, rows: Rows[Array]) -> None:
    def weight_below(x: Vec, peak: Vec) -> Vec:
        return select((x - peak).equals(0), 0, exp_nonpositive(x - peak))

    for bundle in rows.bundles(work):
        peak = bundle.peak()
        # The peak's own weight of 1 stays out of the sum, where it would swallow tiny ones.
        ties = bundle.total(lambda x, peak: select(x.equals(peak), 1, 0), peak) - 1
        others = bundle.total(weight_below, peak) + ties
        # Two subtractions, since a large peak would swallow the logarithm.
        bundle.store(lambda x, peak, rest: x - peak - rest, peak, log1p(others))


@dataclass(frozen=True)
class AsByte:
    """The epilogue that makes a byte of a probability."""

    dtype: DType

    def vector(self, *operands: Vec) -> Vec:
        rounded = fma(operands[0], STEPS, _ROUNDER + np.iinfo(self.dtype).min)
        capped = minimum(rounded, _ROUNDER + np.iinfo(self.dtype).max)
        return convert(capped.bits_as(I32), self.dtype)
