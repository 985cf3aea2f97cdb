"""Runs a softmax between `Dequantize` and `Quantize` straight on the bytes."""

import math

import numpy as np

from lanewise.graph import Node, Tensor
from lanewise.graph.tensor import F32, I8, U8
from lanewise.ops.casts import Dequantize, Quantize
from lanewise.ops.softmax import STEPS, QuantizedSoftmax, Softmax
from lanewise.passes.algebra import between, expand, number
from lanewise.passes.rewriting import Rewriter, rewriting


@rewriting
def find_quantized_softmax(b: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, Quantize) or node.output.dtype not in (I8, U8):
        return None
    made, dtype = b.made_by(node.inputs[0], Softmax), node.output.dtype
    in_steps = [number(x) for x in node.inputs[1:]] == [1 / STEPS, np.iinfo(dtype).min]
    if not made or made[0].log or not in_steps:
        return None
    # The formats' beta is a factor between the two.
    logits = expand(b, made[1].inputs[0], []).terms
    match [(list(powers), beta) for powers, beta in logits.items()]:
        case [([(Tensor() as real, 1)], float() | int() as beta)]:
            if not (source := b.made_by(real, Dequantize)):
                return None
        case _:
            return None
    q, scale, zero_point = source[1].inputs
    step = (number(scale) or math.nan) * beta
    fits = (q.dtype, q.shape) == (dtype, node.output.shape) and number(zero_point) is not None
    if not fits or not 0 < step <= float(np.finfo(F32).max):
        return None
    b.absorb(*between(b, q, node))
    return b.apply(QuantizedSoftmax(made[0].axis), q, np.array(step, F32))
