"""Normalisations. The variance comes from a second pass, so a large mean costs it no digits."""

from lanewise.cpu.rowwise.rows import Bundle, Rows
from lanewise.graph.tensor import F32
from lanewise.lang import Array, Var, Vec, Work, as_scalar, convert, kernel, maximum, select, sqrt
from lanewise.lang.control import when
from lanewise.lang.shuffles import any_lane

#: From this many standard deviations on, the rounding errors of a mean's sum could show.
_LARGE_MEAN = 16


@kernel
def layer_norm_rows(work: Work, rows: Rows[Array], epsilon: Array) -> None:
    for bundle in rows.bundles(work):
        mean, variance = _moments(bundle)
        factor = 1 / sqrt(variance + epsilon[()])
        bundle.store(lambda x, mean, factor: (x - mean) * factor, mean, factor)


@kernel
def rms_norm_rows(work: Work, rows: Rows[Array], epsilon: Array) -> None:
    for bundle in rows.bundles(work):
        mean_square = bundle.total(_square) / _length(bundle)
        bundle.store(lambda x, factor: x * factor, 1 / sqrt(mean_square + epsilon[()]))


@kernel
def l2_norm_rows(work: Work, rows: Rows[Array], epsilon: Array) -> None:
    for bundle in rows.bundles(work):
        length = maximum(sqrt(bundle.total(_square)), epsilon[()])
        bundle.store(lambda x, factor: x * factor, select(length.equals(0), 0, 1 / length))


def _moments(bundle: Bundle) -> tuple[Vec, Vec]:
    """The mean and the variance, by the corrected two-pass algorithm where that is needed."""
    length = _length(bundle)
    mean = Var(bundle.total(lambda x: x) / length)
    variance = Var(bundle.total(lambda x, mean: _square(x - mean), mean.value) / length)
    is_offset = _square(mean.value) > variance.value * _LARGE_MEAN**2
    with when(any_lane(is_offset), rarely=True):
        error = select(is_offset, bundle.total(lambda x, mean: x - mean, mean.value) / length, 0)
        mean.value += error
        variance.value = maximum(variance.value - _square(error), 0)
    return mean.value, variance.value


def _square(x: Vec) -> Vec:
    return x * x


def _length(bundle: Bundle) -> Vec:
    return convert(as_scalar(bundle.length), F32)
