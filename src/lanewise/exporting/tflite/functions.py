"""Elementwise operators that the format lacks, spelled with those that it has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph import Builder, Node, Tensor
from lanewise.graph.tensor import BOOL, F32
from lanewise.ops import activations, arithmetic, elementary
from lanewise.ops.casts import Dequantize, Quantize
from lanewise.ops.elementwise import Function
from lanewise.tracing.functions import inline
from lanewise.tracing.traced import record


def spelled_function(b: Builder, node: Node) -> Tensor | None:
    formula = _formula(node)
    return inline(b, formula, node.inputs)[0] if formula else None


def _formula(node: Node) -> Callable[..., Any] | None:
    op, (x, *others) = node.op, node.inputs
    if isinstance(op, Quantize | Dequantize):
        return _quantize if isinstance(op, Quantize) else _dequantize
    if not isinstance(op, Function):
        return None
    if op.name == "elu" and x.shape == node.output.shape and np.all(others[0].data == 1):
        return None
    if op.name == "leaky_relu" and x.shape == node.output.shape and x.dtype == F32:
        return None
    special = _ON_BOOLS if x.dtype == BOOL else {} if x.dtype.kind == "f" else _ON_INTEGERS
    return special.get(op.name) or _FORMULAS.get(op.name)


def _applying(op: Any) -> Callable[..., Any]:
    return lambda *operands: record(lambda b, *tensors: b.apply(op, *tensors), *operands)


_sigmoid, _elu = _applying(activations.sigmoid), _applying(activations.elu)
_choose, _atan2 = _applying(arithmetic.Where()), _applying(elementary.atan2)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def _softplus(x: Any) -> Any:
    # log(1 + e) loses a small e, which is then the result itself, to first order and second.
    e = np.exp(-abs(x))
    return np.maximum(x, 0) + _choose(e < 0.01, e * (1 - e * (0.5 - e / 3)), np.log(1 + e))


def _quantize(x: Any, scale: Any, zero_point: Any) -> Any:
    """QUANTIZE rounds halves away from zero, and would tie a scale to the result's tensor."""
    limits = np.iinfo(zero_point.dtype)
    steps = np.rint(_choose(x == x, x, 0) / scale) + zero_point.astype(x.dtype)
    return _clip(steps, limits.min, limits.max).astype(zero_point.dtype)


def _dequantize(q: Any, scale: Any, zero_point: Any) -> Any:
    return (q.astype(scale.dtype) - zero_point.astype(scale.dtype)) * scale


_FORMULAS: dict[str, Callable[..., Any]] = {
    "atan": lambda x: _atan2(x, x * 0 + 1),
    "clip": _clip,
    "elu": lambda x, alpha: _choose(x > 0, x, alpha * _elu(x, 1)),
    "hard_sigmoid": lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1),
    "is_inf": lambda x: abs(x) == math.inf,
    "is_nan": lambda x: x != x,
    "leaky_relu": lambda x, alpha: _choose(x > 0, x, alpha * x),
    "mish": lambda x: x * np.tanh(_softplus(x)),
    "reciprocal": lambda x: 1 / x,
    "selu": lambda x, alpha, gamma: gamma * _choose(x > 0, x, alpha * _elu(x, 1)),
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "swish": lambda x, beta: x * _sigmoid(beta * x),
    "trunc": lambda x: _choose(x < 0, np.ceil(x), np.floor(x)),
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "absolute": lambda x: np.maximum(x, -x),
    "bitwise_not": lambda x: x ^ ~np.zeros((), x.dtype),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: _clip(x, 0, 6),
    "sign": lambda x: _clip(x, -1, 1),
    "square": lambda x: x * x,
    "squared_difference": lambda a, b: (a - b) * (a - b),
}
_ON_BOOLS: dict[str, Callable[..., Any]] = {"bitwise_xor": lambda a, b: a != b}
