"""Sort keys: a value's rank and its position in one int64, so that no two are equal.

A better value has a larger key, and of equal values the earlier one does. Every key is also the
bits of a positive, normal float64. Most targets have a one-instruction maximum only for those.
"""

from lanewise.graph.tensor import I32, I64, U32
from lanewise.lang import Size, Vec, as_scalar, convert, is_nan, select
from lanewise.lang.index import as_index

_POSITION_BITS = 30
#: The most elements that keys can tell apart.
LONGEST_ROW = 1 << _POSITION_BITS
#: Makes an int32 positive, and then the exponent of the float64 more than 0.
_BIAS = (1 << 31) + (1 << 52 - _POSITION_BITS)
_LARGEST = (1 << 31) - 1


def key_of(x: Vec, position: Vec | Size, *, largest: bool = True) -> Vec:
    """For types of up to 32 bits. NaN is the largest value, and −0 equals 0."""
    rank = _rank(x) if largest else ~_rank(x)
    position = convert(position, I64) if isinstance(position, Vec) else as_scalar(position)
    return (convert(rank, I64) + _BIAS) << _POSITION_BITS | (LONGEST_ROW - 1 - position)


def position_of(key: Vec) -> Size:
    return as_index(~key & LONGEST_ROW - 1)


def _rank(x: Vec) -> Vec:
    """An int32 that is in the same order."""
    if x.dtype.kind != "f":
        return convert(x ^ 1 << 31 if x.dtype == U32 else x, I32)
    bits = x.bits_as(I32)
    return select(is_nan(x), _LARGEST, select(bits < 0, -(bits & _LARGEST), bits))
