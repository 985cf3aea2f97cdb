"""Runs a pointwise convolution on the smaller side of a resize or an average.

Those give each pixel a weighted mean of others, alike in all channels, so the order is free.
"""

from functools import reduce
from itertools import accumulate

import numpy as np

from lanewise.graph import Dim, Node, Tensor
from lanewise.graph.dims import bounds, is_fixed, typical
from lanewise.ops.arithmetic import add
from lanewise.ops.convolution import Conv
from lanewise.ops.movement import Concat
from lanewise.ops.pooling import AveragePool
from lanewise.ops.reduction import Reduce
from lanewise.ops.resize import Resize
from lanewise.ops.shapes import concat
from lanewise.ops.windows import Window
from lanewise.passes.layers import has_constant_weights, parameters
from lanewise.passes.rewriting import Rewriter, rewriting

#: With fewer input channels, resizing the results costs about what their sums would have.
_FEWEST_CHANNELS = 12


@rewriting
def convolve_fewer_pixels(b: Rewriter, node: Node) -> Tensor | None:
    if _is_pointwise(node):
        return _before_enlarging(b, node)
    return _after_averaging(b, node) if _averages_pixels(node) else None


def _is_pointwise(node: Node) -> bool:
    op = node.op
    is_one_pixel = isinstance(op, Conv) and op.groups == 1 and set(op.windows) == {Window(1)}
    return is_one_pixel and has_constant_weights(node)


def _shrinks(large: Tensor, small: Tensor) -> bool:
    return 2 * typical(small.size) <= typical(large.size)


def _enlargement(b: Rewriter, x: Tensor) -> Node | None:
    found = b.made_by(x, Resize)
    is_worthwhile = found and x.shape[-1] >= _FEWEST_CHANNELS and _shrinks(x, found[1].inputs[0])
    return found[1] if found and is_worthwhile else None


def _before_enlarging(b: Rewriter, conv: Node) -> Tensor | None:
    """Of joined channels, each enlarged part gets a convolution of its own."""
    x, joining = conv.inputs[0], b.producer(conv.inputs[0])
    is_joined = joining and joining.op == Concat(x.rank - 1) and b.has_one_reader(x)
    parts = joining.inputs if joining and is_joined else (x,)
    sizes = [part.shape[-1] for part in parts]
    if not is_fixed(sizes) or not any(resizes := [_enlargement(b, part) for part in parts]):
        return None

    weights, bias = parameters(conv)
    by_part = np.split(weights, list(accumulate(map(int, sizes[:-1]))), -1)
    terms: list[Tensor] = []
    plain = []
    for part, resize, own in zip(parts, resizes, by_part, strict=True):
        if resize:
            b.absorb(resize)
            small = b.apply(conv.op, resize.inputs[0], own, *([] if terms else [bias]))
            terms.append(b.apply(resize.op, small))
        else:
            plain.append((part, own))
    if plain:
        others, theirs = zip(*plain, strict=True)
        terms.append(b.apply(conv.op, concat(b, others, -1), np.concatenate(theirs, -1)))
    return reduce(lambda total, term: b.apply(add, total, term), terms)


def _averages_pixels(node: Node) -> bool:
    op = node.op
    if isinstance(op, Reduce):
        return op.kind == "mean" and op.dtype is None and node.output.rank - 1 not in op.axes
    if not isinstance(op, AveragePool) or not set(op.counted or ()) <= {(0, 0)}:
        return False
    return all(map(_always_holds_pixels, op.windows, node.inputs[0].shape[1:-1]))


def _always_holds_pixels(window: Window, length: Dim) -> bool:
    """A window without any gives 0, and not the layer's bias."""
    pads = (window.before, window.after)
    is_small = window.dilation == 1 and all(bounds(pad)[1] < window.size for pad in pads)
    return pads == (0, 0) or (is_small and bounds(length)[0] > 0)


def _after_averaging(b: Rewriter, average: Node) -> Tensor | None:
    (x,) = average.inputs
    conv = b.producer(x)
    if not (conv and _is_pointwise(conv) and b.has_one_reader(x) and _shrinks(x, average.output)):
        return None
    b.absorb(conv)
    return b.apply(conv.op, b.apply(average.op, conv.inputs[0]), *conv.inputs[1:])
