"""Finds layer and RMS normalisation where they are spelled out in means and a square root."""

from dataclasses import dataclass
from itertools import permutations

from lanewise.graph import Node, Tensor
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.elementary import rsqrt, sqrt
from lanewise.ops.normalization import Norm, Normalize
from lanewise.ops.reduction import Reduce
from lanewise.passes.algebra import Polynomial, behind, between, expand, is_arithmetic, sources
from lanewise.passes.rewriting import Rewriter, rewriting


@dataclass(frozen=True)
class _Spread:
    """A root mean square, and the normalisation of `x` that divides by it."""

    x: Tensor
    op: Normalize
    #: That normalisation in terms of x, its mean and the root.
    normal: Polynomial


@rewriting
def find_norms(b: Rewriter, node: Node) -> Tensor | None:
    if not is_arithmetic(node):
        return None
    for root in sources(b, node.inputs, sqrt, rsqrt):
        for spread in _spreads(b, root):
            if spread.x.shape == node.output.shape and (found := _match(b, node, spread)):
                return found
    return None


def _match(b: Rewriter, node: Node, spread: _Spread) -> Tensor | None:
    """Keras multiplies the scale into the root, so it and the shift may be inside the pattern."""
    whole = expand(b, node, [spread.x])
    others = whole.variables - spread.normal.variables
    if len(others) > 2 or any(x.value is None for x in others):
        return None
    for operands in permutations(others):
        expected = spread.normal * operands[0] if operands else spread.normal
        if whole.is_close(expected + operands[1] if len(operands) == 2 else expected):
            b.absorb(*between(b, spread.x, node))
            y = b.apply(spread.op, spread.x)
            for op, operand in zip((multiply, add), operands, strict=False):
                y = b.apply(op, y, operand)
            return y
    return None


def _spreads(b: Rewriter, root: Node) -> list[_Spread]:
    """The ways to read the root as √(mean of d² + ε), where d is some x or x less its mean."""
    radicand = expand(b, root.inputs[0], [])
    epsilon, variables = radicand.constant, list(radicand.variables)
    if len(variables) != 1 or not (variance := _mean(b, variables[0])) or not epsilon >= 0:
        return []
    if not radicand.is_close(Polynomial.of(variables[0]) + epsilon):
        return []
    axes, squares = variance
    factor = Polynomial.of(root.output)
    factor = factor if root.op is rsqrt else factor.inverse()
    standard: list[_Spread] = []
    rms: list[_Spread] = []
    for earlier in behind(b, [squares]):
        if (mean := _mean(b, earlier)) and mean[0] == axes:
            x, norm, found = mean[1], Norm.STANDARD, standard
            deviation = Polynomial.of(x) - earlier
        else:
            x, norm, found = earlier, Norm.RMS, rms
            deviation = Polynomial.of(x)
        if x.shape == squares.shape and expand(b, squares, [x]).is_close(deviation * deviation):
            found.append(_Spread(x, Normalize(axes, epsilon, norm), deviation * factor))
    # A layer norm is also the RMS norm of x less its mean, which would leave that to be computed.
    return standard + rms


def _mean(b: Rewriter, x: Tensor) -> tuple[tuple[int, ...], Tensor] | None:
    """The axes and the operand, if `x` is a mean."""
    made = b.made_by(x, Reduce)
    return (made[0].axes, made[1].inputs[0]) if made and made[0].kind == "mean" else None
