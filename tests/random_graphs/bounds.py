"""How far a right implementation of a graph may be from its reference, element by element.

This is a running error analysis. Each value carries a radius. An operator's rule gives the most
that its operands' radii can move its result, and adds its own rounding: for a sum of n terms in any
order, n·u times the sum of their magnitudes. A quantised value has a radius of 0 unless it lies
within its operand's radius of a tie, so most integers have to be exact.
"""

import itertools
import math
from dataclasses import replace
from functools import reduce, singledispatch
from typing import NamedTuple

import numpy as np

from lanewise.graph.dims import with_sizes
from lanewise.graph.interpreter import learn_sizes, value_of
from lanewise.graph.nodes import run_reference
from lanewise.ops.casts import Cast, Dequantize, Quantize
from lanewise.ops.control import If, While
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.elementwise import Elementwise, Function
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Movement
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.reduction import CumulativeSum, Reduce
from lanewise.ops.resize import Resize
from lanewise.ops.softmax import Softmax

#: The unit roundoff of float32, in which kernels compute.
U = 2.0**-24
#: The roundings of a step beside those of its sum: a pass may fold a scale into its constants,
#: and a division may be a reciprocal and a product.
FEW = 4
#: The relative error that the manual allows `exp`, `tanh` and the like.
APPROXIMATE = 1e-6
#: Minimal filtering transforms a patch of up to 36 points three times.
TRANSFORMS = 3 * 36


class Ball(NamedTuple):
    value: np.ndarray
    radius: np.ndarray

    @property
    def largest(self):
        return abs(self.value.astype(float)) + self.radius

    def widened(self, roundings):
        """The radius, with that many roundings of each element."""
        return self.radius + roundings * U * self.largest

    def ends(self):
        if not self.radius.any():
            return [self.value]
        if self.value.dtype == bool:
            return [self.value, self.value ^ (self.radius > 0)]
        return [self.value - self.radius, self.value + self.radius]


def exact(value):
    return Ball(np.asarray(value), np.zeros(np.shape(value)))


def enclose(graph, inputs, sizes=()):
    """A ball for each of the graph's results, given one for each input."""
    balls, sizes = dict(zip(graph.inputs, inputs, strict=True)), dict(sizes)
    for tensor, ball in balls.items():
        learn_sizes(tensor, ball.value.shape, sizes)

    def ball_of(tensor):
        return balls[tensor] if tensor.value is None else exact(value_of(tensor, {}, sizes))

    for node in graph.nodes:
        op, operands = with_sizes(node.op, sizes), [ball_of(x) for x in node.inputs]
        if isinstance(op, If | While):
            results = (_branch if isinstance(op, If) else _loop)(op, *operands)
        else:
            results = [_step(op, operands, node.outputs)]
        balls.update(zip(node.outputs, results, strict=True))
    return [ball_of(x) for x in graph.outputs]


def _step(op, operands, outputs):
    (y,) = run_reference(op, [x.value for x in operands], outputs)
    if y.size == 0:
        return exact(y)
    with np.errstate(all="ignore"):
        radius = np.broadcast_to(radius_of(op, y, *operands), y.shape)
        if y.dtype.kind == "f" and not isinstance(op, Movement | Gather):
            # Each side rounds to the tensor's type, or a fused step doesn't.
            limits = np.finfo(y.dtype)
            radius = radius + float(limits.eps) * (abs(y) + radius) + float(limits.tiny)
    return Ball(y, np.where(np.isnan(radius), np.inf, radius))


def _inside(op, body, operands):
    sizes = [exact(np.empty((size, 0), bool)) for size in op.sizes]
    return enclose(body.graph, [*sizes, *operands])


def _branch(op, condition, *operands):
    assert not condition.radius.any()
    return _inside(op, op.bodies[0 if condition.value else 1], operands)


def _loop(op, limit, condition, *operands):
    carried, others, stacked = operands[: op.carried], operands[op.carried :], []
    for trip in range(limit.value):
        _, *results = _inside(op, op.bodies[0], [exact(np.int64(trip)), *carried, *others])
        carried = results[: op.carried]
        stacked.append(results[op.carried :])
    stacks = (Ball(*map(np.stack, zip(*x, strict=True))) for x in zip(*stacked, strict=True))
    return [*carried, *stacks]


@singledispatch
def radius_of(op, y, *operands):
    raise NotImplementedError(f"{op.name} has no rule for its error")


@radius_of.register
def _moved(op: Movement, y, *operands):
    return op.reference(*(x.radius for x in operands))


@radius_of.register
def _gathered(op: Gather, y, x, indices):
    return op.reference(x.radius, indices.value)


def _farthest(op, y, operands):
    """A function that is monotonic, convex or concave near a point moves most at a corner."""
    corners = itertools.product(*(x.ends() for x in operands))
    moved = (abs(op.reference(*map(np.asarray, at)) - y.astype(float)) for at in corners)
    return reduce(np.maximum, moved)


@radius_of.register
def _elementwise(op: Elementwise, y, *operands):
    radius = _farthest(op, y, operands) if any(x.radius.any() for x in operands) else 0
    if y.dtype.kind != "f" or not isinstance(op, Function):
        return radius
    # Counting the operands covers terms that cancel, here or once a pass has reordered them.
    magnitude = reduce(np.maximum, (x.largest for x in operands), abs(y))
    return radius + (FEW * U if op.exact else FEW * U + APPROXIMATE) * magnitude


@radius_of.register
def _cast(op: Cast, y, x):
    assert y.dtype.kind == "f"
    return x.radius


@radius_of.register
def _quantized(op: Quantize, y, x, scale, zero_point):
    # The zero point may be added before the rounding.
    slack = FEW * U * scale.largest * 2.0 ** (8 * y.itemsize)
    return _farthest(op, y, [Ball(x.value, x.widened(FEW) + slack), scale, zero_point])


@radius_of.register
def _dequantized(op: Dequantize, y, q, scale, zero_point):
    # The integers and their zero point may be scaled apart, and both shifted to be unsigned.
    terms = q.largest + zero_point.largest + 256 * (q.value.dtype == np.int8)
    return (q.radius + FEW * U * terms) * scale.largest


@radius_of.register
def _product(op: Conv | ConvTranspose | MatMul, y, x, weights, *bias):
    is_matrix = isinstance(op, MatMul)
    terms = (x.value.shape[-1] if is_matrix else weights.value[0].size) + FEW
    spread = x.widened(terms)
    if not is_matrix and any(window.stride == 1 and window.size > 2 for window in op.windows):
        spread = spread + TRANSFORMS * U * x.largest.max(initial=0)
    radius = op.reference(spread, weights.largest, *(part.widened(terms) for part in bias))
    return radius + (op.reference(x.largest, weights.radius) if weights.radius.any() else 0)


@radius_of.register
def _largest_in_window(op: MaxPool, y, x):
    return op.reference(x.radius)


@radius_of.register
def _mean_of_window(op: AveragePool, y, x):
    return op.reference(x.widened(math.prod(window.size for window in op.windows) + FEW))


@radius_of.register
def _resized(op: Resize, y, x):
    # A rounded weight lets in a little of the neighbour, however large that is.
    blending = 2 * FEW * U * len(op.samplings) * x.largest.max() * (op.mode == "linear")
    return op.reference(x.radius) + blending


@radius_of.register
def _reduced(op: Reduce, y, x):
    if op.kind in ("max", "min"):
        return replace(op, kind="max").reference(x.radius)
    assert op.kind in ("sum", "mean")
    return op.reference(x.widened(x.value.size // y.size + FEW))


@radius_of.register
def _running_sum(op: CumulativeSum, y, x):
    return op.reference(x.widened(y.shape[op.axis]))


@radius_of.register
def _softmax(op: Softmax, y, x):
    """Moving every logit by d moves a weight's logarithm by at most 2d."""
    logits = x.widened(FEW).max(op.axis, keepdims=True) + APPROXIMATE
    moved = 2 * logits + (y.shape[op.axis] + FEW) * U
    return moved + APPROXIMATE * abs(y) if op.log else y * np.expm1(moved)


@radius_of.register
def _normalized(op: Normalize, y, x):
    """Moving every element by d moves its deviation, and their root mean square, by at most 2d."""
    assert op.norm is not Norm.L2
    count = math.prod(y.shape[axis] for axis in op.axes) + FEW
    moved = 2 * x.widened(count).max(op.axes, keepdims=True)
    values = x.value.astype(float)
    centred = values - values.mean(op.axes, keepdims=True) * (op.norm is Norm.STANDARD)
    root = np.sqrt(np.mean(centred**2, op.axes, keepdims=True) + op.epsilon)
    return moved * (1 + abs(y)) / np.maximum(root - moved, 0) + (count * U + APPROXIMATE) * abs(y)
