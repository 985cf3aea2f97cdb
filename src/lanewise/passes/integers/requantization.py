"""Merges the scales, zero points, biases and clamps before a `Quantize` into one multiply-add for
each tensor of integers that feeds it.

That may round the other way where the exact result is all but halfway between two steps. Floats
that don't come from integers, such as a model's input, keep the division that the formats define.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph import DType, NDArray, Node, Tensor, constant
from lanewise.graph.builder import fold
from lanewise.graph.tensor import F32, F64
from lanewise.ops.activations import relu, relu6
from lanewise.ops.arithmetic import add, clip, maximum, minimum, multiply, subtract
from lanewise.ops.casts import Cast, Dequantize, Quantize, cast
from lanewise.ops.movement import Parameter
from lanewise.ops.pooling import AveragePool
from lanewise.ops.requantization import Saturate, multiply_add
from lanewise.ops.resize import Resize
from lanewise.ops.rounding import round_even
from lanewise.passes.algebra import number
from lanewise.passes.rewriting import Rewriter, rewriting

#: Each with its bounds, unless those are its operands.
CLAMPS = {relu: (0, np.inf), relu6: (0, 6), clip: None}

#: `Saturate` needs an operand within int32.
_MOST_STEPS = 2.0**30
#: Past this, an offset and x·scale would cancel to an error that is a noticeable part of a step.
_MOST_CANCELLED = 2.0**17
#: Smaller factors change no result, and some CPUs are slow on subnormals.
_NEGLIGIBLE = 2.0**-100
_DEPTH = 8


class _Term(NamedTuple):
    """(x − zero) · scale, where |x| is at most `largest`."""

    x: Tensor
    scale: NDArray
    zero: NDArray
    largest: float


@dataclass(frozen=True)
class _Sum:
    terms: tuple[_Term, ...]
    shift: NDArray

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.terms + other.terms, self.shift + other.shift)

    def times(self, factor: NDArray | float) -> _Sum:
        terms = tuple(term._replace(scale=term.scale * factor) for term in self.terms)
        return _Sum(terms, self.shift * factor)

    @property
    def largest(self) -> float:
        sizes = (abs(term.scale) * (term.largest + abs(term.zero)) for term in self.terms)
        return float(np.max(sum(sizes, abs(self.shift)), initial=0))


def known(b: Rewriter, x: Tensor) -> NDArray | None:
    """The value of a constant, or of a dequantised one."""
    found = b.made_by(x, Dequantize)
    folded = found and fold(found[1])
    return folded[0].data if folded else x.data


@rewriting
def simplify_requantization(b: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, Quantize) or node.output.dtype.itemsize > 2:
        return None
    x, scale, zero = node.inputs[0], number(node.inputs[1]), number(node.inputs[2])
    if scale is None or zero is None or not scale > 0 or x.shape != node.output.shape:
        return None
    x, low, high = _unclamped(b, x)
    with np.errstate(all="ignore"):
        real = _as_sum(b, x, _DEPTH)
        if real is None or not real.terms:
            return None
        steps = real.times(1 / scale) + _Sum((), np.array(zero))
        bounds = np.rint(np.array([low, high], F32) / np.float32(scale)) + zero
        return _saturated(b, steps, bounds, node.output) if _is_accurate(steps) else None


def _unclamped(b: Rewriter, x: Tensor) -> tuple[Tensor, float, float]:
    node = b.producer(x)
    if node and node.op in CLAMPS:
        low, high = CLAMPS[node.op] or map(number, node.inputs[1:])
        if low is not None and high is not None and low <= high and node.inputs[0].shape == x.shape:
            b.absorb(node)
            return node.inputs[0], low, high
    return x, -np.inf, np.inf


def _as_sum(b: Rewriter, x: Tensor, depth: int) -> _Sum | None:
    """None unless `x` is made of integers and constants, so that it is known to be finite."""
    if (values := known(b, x)) is not None:
        return _Sum((), values.astype(F64))
    node = b.producer(x)
    if node is None or depth == 0 or x.dtype != F32:
        return None
    if isinstance(node.op, Cast | Dequantize):
        return _of_integers(b, node)
    is_blend = isinstance(node.op, AveragePool | Resize)
    if not is_blend and node.op not in (add, subtract, multiply):
        return None
    parts = [part for y in node.inputs if (part := _as_sum(b, y, depth - 1))]
    if len(parts) < len(node.inputs):
        return None
    first, last = parts[0], parts[-1]
    if is_blend:
        return _single(x, first.largest)
    if node.op is multiply and first.terms and last.terms:
        return _single(x, first.largest * last.largest)
    b.absorb(node)
    if node.op is multiply:
        return first.times(last.shift) if first.terms else last.times(first.shift)
    return first + (last if node.op is add else last.times(-1))


def _single(x: Tensor, largest: float) -> _Sum:
    return _Sum((_Term(x, np.ones(()), np.zeros(()), largest),), np.zeros(()))


def _of_integers(b: Rewriter, node: Node) -> _Sum | None:
    q, *parameters = node.inputs
    arrays = [x.data.astype(F64) for x in parameters if x.data is not None]
    if q.dtype.kind not in "iu" or len(arrays) < len(parameters):
        return None
    scale, zero = arrays or (np.ones(()), np.zeros(()))
    largest = 2.0 ** (8 * q.dtype.itemsize)
    made = b.made_by(q, Saturate)
    if made and b.has_one_reader(q) and b.has_one_reader(node.output):
        # Nothing else needs the integers, so the same rounding can be done without packing them.
        limits, origin = np.iinfo(q.dtype), b.origin
        b.origin = made[1].origin
        q = b.apply(round_even, b.apply(clip, made[1].inputs[0], limits.min, limits.max))
        b.origin = origin
    return _Sum((_Term(q, scale, zero, largest),), np.zeros(()))


def _is_accurate(steps: _Sum) -> bool:
    offsets = (steps.shift, *(term.scale * term.zero for term in steps.terms))
    cancelled = max(np.max(abs(offset), initial=0) for offset in offsets)
    return bool(cancelled <= _MOST_CANCELLED and steps.largest < np.finfo(F32).max)


def _saturated(b: Rewriter, steps: _Sum, bounds: NDArray, like: Tensor) -> Tensor:
    shift = steps.shift - sum(term.scale * term.zero for term in steps.terms)
    first, *others = steps.terms
    is_same = first.x.dtype == like.dtype and first.x.shape == like.shape and not others
    if is_same and (abs(first.scale - 1) < 1e-12).all() and (abs(shift) < 1e-6).all():
        q = first.x
    else:
        y = _parameter(b, shift, F32)
        for term in steps.terms:
            y = b.apply(multiply_add, cast(b, term.x, F32), _parameter(b, term.scale, F32), y)
        if steps.largest > _MOST_STEPS:
            y = b.apply(clip, y, -_MOST_STEPS, _MOST_STEPS)
        q = b.apply(Saturate(like.dtype), y)
    limits = np.iinfo(like.dtype)
    low, high = bounds.clip(limits.min, limits.max)
    if low > limits.min:
        q = b.apply(maximum, q, _parameter(b, low, like.dtype))
    return b.apply(minimum, q, _parameter(b, high, like.dtype)) if high < limits.max else q


def _parameter(b: Rewriter, values: NDArray, dtype: DType) -> Tensor:
    tensor = constant(np.where(abs(values) < _NEGLIGIBLE, 0, values), dtype)
    return b.apply(Parameter(), tensor) if tensor.size == 1 else tensor
