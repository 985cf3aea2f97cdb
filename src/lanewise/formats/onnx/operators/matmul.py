"""Matrix products."""

from collections import Counter

from lanewise.formats.onnx.signatures import NoTranslationError, translates
from lanewise.graph import Builder, Dim, Tensor
from lanewise.graph.dims import product
from lanewise.graph.tensor import F64
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import cast
from lanewise.ops.matmul import MatMul, matmul
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import move_axis, reshape, transpose


@translates("MatMul")
def _matmul(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return matmul(b, left, right)


def flipped(b: Builder, x: Tensor, flip: bool = True) -> Tensor:
    """With its last two axes swapped, if it has two."""
    return move_axis(b, x, -1, -2) if flip and x.rank > 1 else x


def scaled(b: Builder, x: Tensor, factor: float) -> Tensor:
    b.check.that(factor == 1 or x.dtype.kind == "f", f"{x.dtype} can't take a factor of {factor}")
    return x if factor == 1 else b.apply(multiply, x, factor)


@translates("Gemm")
def gemm(
    b: Builder,
    left: Tensor,
    right: Tensor,
    addend: Tensor | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    b.check.that(right.rank == 2, f"the second operand must be a matrix, but is {right.shape}")
    left, right = flipped(b, left, trans_a), flipped(b, right, trans_b)
    if left.dtype.kind in "iu" and (alpha, beta) != (1, 1):
        real = (cast(b, left, F64), cast(b, right, F64), addend and cast(b, addend, F64))
        return cast(b, gemm(b, *real, alpha=alpha, beta=beta), left.dtype)
    if addend is None or beta == 0:
        return scaled(b, matmul(b, left, right), alpha)
    addend = scaled(b, addend, beta)
    if alpha == 1 and left.rank > 1 and addend.shape == right.shape[1:]:
        return b.apply(MatMul(), left, right, addend)
    products = scaled(b, matmul(b, left, right), alpha)
    total = b.apply(add, products, addend)
    b.check.same_shape(total.shape, products.shape, "the sum and the product")
    return total


@translates("Einsum")
def _einsum(b: Builder, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    """As matrix products, from left to right."""
    terms, result = _labels(b, equation, [first, *others])
    x, labels = first, terms[0]
    for at, y in enumerate(others, 1):
        later = set(result).union(*terms[at + 1 :])
        x, labels = _summed(b, x, labels, later.union(terms[at]))
        y, others_labels = _summed(b, y, terms[at], later.union(labels))
        x, labels = _contracted(b, x, labels, y, others_labels, later)
    x, labels = _summed(b, x, labels, set(result))
    return transpose(b, x, [labels.index(label) for label in result])


def _labels(b: Builder, equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """A character for each axis of each operand, and of the result. "..." becomes digits."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    b.check.that(len(terms) == len(operands), f"{equation!r} is not for {len(operands)} operands")
    pairs = list(zip(terms, operands, strict=True))
    extras = [x.rank + 3 - len(term) if "..." in term else 0 for term, x in pairs]
    digits = "0123456789"[: max(*extras, 0)]
    terms = [
        t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, extras, strict=True)
    ]
    counts = Counter("".join(terms))
    once = "".join(sorted(x for x, count in counts.items() if count == 1 and x not in digits))
    result = wanted.replace("...", digits) if arrow else digits + once
    fits = [len(term) for term in terms] == [x.rank for x in operands]
    fits = fits and set(result) <= set(counts) and len(set(result)) == len(result)
    b.check.that(fits, f"{equation!r} does not fit the shapes {[x.shape for x in operands]}")
    if any(len(set(term)) < len(term) for term in terms):
        raise NoTranslationError("a diagonal")
    return terms, result


def _summed(b: Builder, x: Tensor, labels: str, kept: set[str]) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    left = "".join(label for label in labels if label in kept)
    return reduce(b, "sum", x, axes, keep=False) if axes else x, left


def _contracted(
    b: Builder, x: Tensor, xs: str, y: Tensor, ys: str, kept: set[str]
) -> tuple[Tensor, str]:
    batch = [label for label in xs if label in ys and label in kept]
    inner = [label for label in xs if label in ys and label not in kept]
    rows, columns = [a for a in xs if a not in ys], [a for a in ys if a not in xs]

    def sizes(tensor: Tensor, labels: str, chosen: list[str]) -> list[Dim]:
        return [tensor.shape[labels.index(label)] for label in chosen]

    def matrices(tensor: Tensor, labels: str, down: list[str], across: list[str]) -> Tensor:
        ordered = transpose(b, tensor, [labels.index(label) for label in batch + down + across])
        sides = (product(sizes(tensor, labels, side)) for side in (down, across))
        return reshape(b, ordered, (*sizes(tensor, labels, batch), *sides))

    if sizes(x, xs, inner) != sizes(y, ys, inner) and 1 in sizes(x, xs, inner) + sizes(
        y, ys, inner
    ):
        raise NoTranslationError("a sum over an axis that is broadcast")
    products = b.apply(MatMul(), matrices(x, xs, rows, inner), matrices(y, ys, inner, columns))
    shape = (*products.shape[:-2], *sizes(x, xs, rows), *sizes(y, ys, columns))
    return reshape(b, products, shape), "".join(batch + rows + columns)
