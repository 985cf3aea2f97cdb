"""Elementwise operators on mixed types, by NumPy's rules."""

import numpy as np

from lanewise.graph import Builder, Op, Tensor
from lanewise.graph.tensor import BOOL, F32, F64, U64
from lanewise.ops import activations, arithmetic, elementary, rounding
from lanewise.ops.casts import cast
from lanewise.tracing import numbers


def promoted(b: Builder, *operands: Tensor) -> list[Tensor]:
    """The operands in the one type that NumPy would compute in."""
    dtype = np.result_type(*(x.dtype for x in operands))
    return [cast(b, x, dtype) for x in operands]


def compute(b: Builder, *operands: Tensor, op: Op) -> Tensor:
    """An elementwise operator as NumPy spells it: types mix, and `/` is true division."""
    if op in _COMPARISONS and {x.dtype.kind for x in operands} == {"i", "u"}:
        return _compare_across_signs(b, *operands, op=op)
    same = promoted(b, *operands)
    dtype = same[0].dtype
    if op is arithmetic.divide and dtype.kind in "biu":
        same = [cast(b, x, F32 if dtype.itemsize <= 2 else F64) for x in same]
    if op is elementary.power:
        return elementary.raise_to(b, *same)
    if op is rounding.floor_divide and dtype == F64:
        return _floor_of_exact_quotient(b, *same)
    if dtype.kind in "iu" and op in _ROUNDINGS:
        return same[0]
    return b.apply(_ON_BOOLS.get(op, op) if dtype == BOOL else op, *same)


def _floor_of_exact_quotient(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """7 // 0.1 is 69, though 7 / 0.1 rounds up to 70."""
    rough = b.apply(rounding.floor_divide, x, y)
    multiple = b.apply(arithmetic.subtract, x, b.apply(rounding.remainder, x, y))
    exact = b.apply(rounding.round_even, b.apply(arithmetic.divide, multiple, y))
    return b.apply(arithmetic.Where(), b.apply(arithmetic.less, exact, rough), exact, rough)


def _compare_across_signs(b: Builder, *operands: Tensor, op: Op) -> Tensor:
    """Exact also for uint64, which shares no integer type with a signed one."""
    rough = b.apply(op, *promoted(b, *operands))
    if all(x.dtype != U64 for x in operands):
        return rough
    signed = next(x for x in operands if x.dtype.kind == "i")
    is_negative = b.apply(arithmetic.less, signed, np.zeros((), signed.dtype))
    exact = b.apply(op, *(cast(b, x, U64) for x in operands))
    return b.apply(arithmetic.Where(), is_negative, rough, exact)


_ROUNDINGS = (rounding.floor, rounding.ceil, rounding.trunc, rounding.round_even)
_ON_BOOLS: dict[Op, Op] = {
    arithmetic.add: arithmetic.bitwise_or,
    arithmetic.multiply: arithmetic.bitwise_and,
}

#: The NumPy functions that take traced values. Python's operators are spelled with them.
UFUNCS: dict[np.ufunc, Op] = {
    np.add: arithmetic.add,
    np.subtract: arithmetic.subtract,
    np.multiply: arithmetic.multiply,
    np.divide: arithmetic.divide,
    np.negative: arithmetic.negative,
    np.maximum: arithmetic.maximum,
    np.minimum: arithmetic.minimum,
    np.equal: arithmetic.equal,
    np.not_equal: arithmetic.not_equal,
    np.less: arithmetic.less,
    np.less_equal: arithmetic.less_equal,
    np.greater: arithmetic.greater,
    np.greater_equal: arithmetic.greater_equal,
    np.bitwise_and: arithmetic.bitwise_and,
    np.bitwise_or: arithmetic.bitwise_or,
    np.bitwise_xor: arithmetic.bitwise_xor,
    np.invert: arithmetic.bitwise_not,
    np.power: elementary.power,
    np.square: elementary.square,
    np.sqrt: elementary.sqrt,
    np.exp: elementary.exp,
    np.log: elementary.log,
    np.sin: elementary.sin,
    np.cos: elementary.cos,
    np.tanh: activations.tanh,
    np.absolute: rounding.absolute,
    np.sign: rounding.sign,
    np.isnan: rounding.is_nan,
    np.isinf: rounding.is_inf,
    np.floor: rounding.floor,
    np.ceil: rounding.ceil,
    np.trunc: rounding.trunc,
    np.rint: rounding.round_even,
    np.floor_divide: rounding.floor_divide,
    np.remainder: rounding.remainder,
    np.left_shift: rounding.left_shift,
    np.right_shift: rounding.right_shift,
}

_RELATIONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = [UFUNCS[x] for x in _RELATIONS]
#: Those that take a Python number in a way of their own.
TYPINGS: dict[np.ufunc, numbers.Typing] = {
    np.divide: numbers.for_division,
    **dict.fromkeys(_RELATIONS, numbers.for_comparison),
}
