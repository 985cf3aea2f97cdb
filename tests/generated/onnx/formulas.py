"""Random formulas of elementwise steps and reductions, which fuse, and tempt algebra."""

import numpy as np

from tests.generated.onnx.drafting import BOOL, I32
from tests.generated.onnx.layers import NORMS, activated, linear

#: Not zero: a factor may be folded into weights, and a weight of zero may be skipped.
_NUMBERS = (1.0, -1.0, 2.0, 0.5, 0.1, -3.0, 255.0)


def write(g):
    width = g.pick(3, 8, 19)
    terms = [g.input(g.size(1, 2), g.size(3, 7), width, features=width)]
    for _ in range(g.between(2, 6)):
        y = g.one_of(STEPS, terms[-1], g.pick(*terms))
        # A root or a quotient may be NaN.
        g.is_finite &= g.motifs[-1] not in (with_earlier, function, undone, against_a_reduction)
        # The runtime's Where, Max, Min and Sign may lose the sign of a zero, which a later
        # division would show. Adding zero makes it positive.
        picks = g.motifs[-1] in (with_constant, with_earlier, function, chosen)
        terms.append(y + 0.0 if picks else y)
    return terms[-1:]


def _constant(g, x):
    return g.pick(g.pick(*_NUMBERS), g.weights(x.features), g.scales(1, 1, 1))


def with_constant(g, x, y):
    operands = [x, _constant(g, x)][:: g.pick(1, 1, -1)]
    return g(g.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), *operands)


def with_earlier(g, x, y):
    """Often x itself: x − x and x / x are no constants where it is infinite."""
    return g(g.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), x, y)


def function(g, x, y):
    return g(g.pick("Abs", "Neg", "Sqrt", "Reciprocal", "Floor", "Sign", "Softsign", "Exp"), x)


def undone(g, x, y):
    """Pairs that cancel on paper, but not for a negative or a huge x."""
    match g.between(0, 3):
        case 0:
            return g("Sqrt", x) ** 2.0
        case 1:
            return g("Sqrt", x * x)
        case 2:
            return x * 0.0 + y
    return x ** g.pick(0.0, 0.5, -0.5, -1.0, 3.0)


def chosen(g, x, y):
    condition = g.pick(x < y, x > 0.0, g("IsNaN", x), y.cast(BOOL))
    return g("Where", condition, g.pick(x, 0.0), y) if g.chance() else x * condition.cast(x.dtype)


def narrowed(g, x, y):
    if g.chance():
        return x.cast(g.pick(np.float16, np.float32, np.float64)).cast(x.dtype)
    return g("Where", g("Abs", x) < 1e4, x, 0.0).cast(I32).cast(x.dtype)


def against_a_reduction(g, x, y):
    reduction = g.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2")
    reduced = g(reduction, x, axes=g.pick([2], [1], [1, 2], [0]))
    return y - reduced if g.chance() else y / reduced


def spelled_softmax(g, x, y):
    axes = g.pick([2], [1])
    powers = g("Exp", x - g("ReduceMax", x, axes=axes))
    return powers / g("ReduceSum", powers, axes=axes)


def layer(g, x, y):
    match g.between(0, 2):
        case 0:
            return activated(g, x)
        case 1:
            return g.one_of(NORMS, x)
    return linear(g, x, x.features)


STEPS = (
    *(with_constant, with_constant, with_earlier, with_earlier, function, undone, chosen),
    *(narrowed, against_a_reduction, spelled_softmax, layer, layer, layer),
)
