"""The public activations whose arguments differ from their operators' operands.

Each takes an array of float16, float32 or float64 and returns one of the same type, in `out` if
that is given. Float16 is computed in float32 and rounded once.
"""

import math
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from lanewise.api.devices import to_device
from lanewise.api.eager import operators
from lanewise.api.maps import Map, apply_to_floats, check_floats
from lanewise.api.places import are_on_device
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import OnDevice
from lanewise.lang import register_type
from lanewise.ops import activations, arithmetic
from lanewise.ops.movement import Reshape
from lanewise.runtime.cpython.arguments import finiteness_builtin
from lanewise.tracing.arrays import as_array
from lanewise.tracing.parameters import flag, one_of
from lanewise.tracing.traced import Traced, as_operand

_clip = Map(arithmetic.clip, "low", "coef", allows_infinity=True)


def relu_clipped(x: Any, coef: float = 6.0, *, out: Any = None) -> Any:
    """min(max(x, 0), coef).

    >>> lw.relu_clipped(np.float32([-1, 2, 7]), coef=3)
    array([0., 2., 3.], dtype=float32)
    """
    return _clip.run(x, 0.0, coef, out)


_gelu, _gelu_tanh = Map(activations.gelu), Map(activations.gelu_tanh)


def gelu(x: Any, approximate: bool = False, *, out: Any = None) -> Any:
    """x·(1 + erf(x / √2)) / 2, or with `approximate` the usual form with tanh.

    >>> lw.gelu(np.float32([-1, 2])).round(4)
    array([-0.1587,  1.9545], dtype=float32)
    """
    return (_gelu_tanh if flag(approximate, "approximate") else _gelu).run(x, out)


_MODES = ("all", "channel", "element")


def _apply_prelu(b: Builder, x: Tensor, alpha: Tensor, mode: str) -> Tensor:
    check_floats(x.dtype)
    given = f"alpha has shape {alpha.shape} and x has {x.shape}, but mode {mode!r} takes"
    if mode == "element":
        if alpha.shape not in (x.shape, x.shape[1:]):
            raise ArgumentError(f"{given} an alpha of shape {x.shape} or {x.shape[1:]}")
    elif mode == "all":
        if alpha.size != 1:
            raise ArgumentError(f"{given} one value")
        alpha = b.apply(Reshape(()), alpha) if alpha.rank else alpha
    elif x.rank < 2 or alpha.size != x.shape[1]:
        raise ArgumentError(f"{given} an x of shape (N, C, ...) and C values")
    else:
        alpha = b.apply(Reshape((alpha.size, *[1] * (x.rank - 2))), alpha)
    return apply_to_floats(b, activations.leaky_relu, x, alpha)


def _prelu_patterns(x: tuple[int, ...], alpha: tuple[int, ...], mode: str) -> tuple[str, str]:
    axes = [f"axis{axis}" for axis in range(len(x))]
    if mode == "channel":
        if math.prod(x[2:]) == 1:  # Then the lanes can go along the channels.
            axes[2:] = "#" * len(axes[2:])
        slopes = ("#" if n == 1 and len(alpha) > 1 else "axis1" for n in alpha)
        return " ".join(axes), " ".join(slopes)
    return " ".join(axes), "#..." if mode == "all" else " ".join(axes[len(x) - len(alpha) :])


_prelu = {mode: operators(_apply_prelu, _prelu_patterns)(mode=mode) for mode in _MODES}
#: For each mode that has run natively, a native check that the slopes need no conversion.
_checks: dict[str, Callable[[Any], bool]] = {}


def prelu(x: Any, alpha: Any, mode: str = "channel", *, out: Any = None) -> Any:
    """x where it is positive, and otherwise alpha·x, for x of shape (N, C, ...).

    By `mode`, alpha holds one finite value for "all", one for each "channel", or one for each
    "element", in the shape of x with or without N.

    >>> lw.prelu(np.float32([[-4, -4], [4, 4]]), [0.25, 0.5])
    array([[-1., -2.],
           [ 4.,  4.]], dtype=float32)
    """
    if type(mode) is str and type(x) is ndarray and mode in _checks and _checks[mode](alpha):
        return _prelu[mode].run(x, alpha, out)
    operator = _prelu[mode := one_of(mode, "mode", _MODES)]
    if isinstance(operator.run, BuiltinFunctionType):
        _checks[mode] = finiteness_builtin()
    if not isinstance(alpha, Traced | OnDevice):
        x = as_operand(x, "x")
        check_floats(x.dtype)
        is_on_device, alpha = are_on_device([x, alpha]), _slopes(as_array(alpha, "alpha"), x.dtype)
        alpha = to_device(alpha) if is_on_device else alpha
    return operator.run(x, alpha, out)


def _slopes(given: NDArray, dtype: DType) -> NDArray:
    if given.dtype.kind not in "fiu":
        raise ArgumentError(f"alpha is {given.dtype}, but must hold real numbers")
    with np.errstate(over="ignore"):
        alpha = given if given.dtype == dtype else given.astype(register_type(dtype))
    if not (is_finite := np.isfinite(alpha)).all():
        raise ArgumentError(
            f"alpha holds {given[~is_finite][0]}, but must be finite as {alpha.dtype}"
        )
    return alpha
