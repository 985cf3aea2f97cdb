"""The linear models and support vector machines of `ai.onnx.ml`."""

from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.ml_scores import (
    Classes,
    best,
    of_two_classes,
    rows_of,
    transformed,
)
from lanewise.formats.onnx.signatures import AttributeGroup, Floats, Ints, choice, translates
from lanewise.graph import Builder, NDArray, Tensor, constant
from lanewise.graph.tensor import F32, I32, I64
from lanewise.ops.activations import sigmoid, tanh
from lanewise.ops.arithmetic import Where, add, clip, equal, greater, greater_equal, multiply
from lanewise.ops.casts import cast
from lanewise.ops.elementary import exp, raise_to
from lanewise.ops.indexing import Gather
from lanewise.ops.matmul import MatMul
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import concat, split
from lanewise.ops.support_vectors import PairwiseCoupling, SquaredDistances

#: LIBSVM keeps a pair's probability this far from 0 and 1.
_LEAST_CHANCE = 1e-7
_KERNELS = {name: name for name in ("LINEAR", "POLY", "RBF", "SIGMOID")}


def _matrix(name: str, values: Floats, rows: int) -> NDArray:
    if rows < 1 or not values or len(values) % rows:
        raise ArgumentError(f"the {len(values)} {name} are not {rows} rows")
    return np.array(values, F32).reshape(rows, -1)


def _first(name: str, values: Floats, count: int) -> NDArray:
    if len(values) < count:
        raise ArgumentError(f"{name!r} must have {count} numbers, but has {len(values)}")
    return np.array(values[:count], F32)


def _linear(b: Builder, x: Tensor, coefficients: Floats, intercepts: Floats) -> Tensor:
    weights = _matrix("coefficients", coefficients, len(intercepts))
    return b.apply(MatMul(), rows_of(b, x), weights.T, np.array(intercepts, F32))


@translates("ai.onnx.ml.LinearRegressor")
def _linear_regressor(
    b: Builder,
    x: Tensor,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    zeros = (0.0,) * len(_matrix("coefficients", coefficients, targets))
    b.check.that(len(intercepts) in (0, targets), f"{targets} targets need as many intercepts")
    return transformed(b, _linear(b, x, coefficients, intercepts or zeros), post_transform)


@translates("ai.onnx.ml.LinearClassifier")
def _linear_classifier(
    b: Builder,
    x: Tensor,
    *,
    classes: Classes,
    coefficients: Floats,
    intercepts: Floats = (),
    multi_class: bool = False,
    post_transform: str = "NONE",
) -> list[Tensor]:
    """`multi_class` tells how the model was trained, and changes nothing."""
    scores = _linear(b, x, coefficients, intercepts or (0.0,) * len(classes))
    if (scores.shape[1], len(classes)) == (1, 2):
        chosen = b.apply(greater, scores, 0)
        return classes.results(b, chosen, of_two_classes(b, scores, post_transform, signed=False))
    b.check.at_least(len(classes), scores.shape[1], "the number of labels")
    return classes.results(b, best(b, scores), transformed(b, scores, post_transform))


@dataclass(frozen=True)
class Support(AttributeGroup):
    support_vectors: Floats = ()
    kernel_type: str = "LINEAR"
    #: Gamma, the constant term and the degree.
    kernel_params: Floats = (0.0, 0.0, 0.0)

    def similarities(self, b: Builder, x: Tensor, count: int) -> Tensor:
        """The kernel function of each row and each of the `count` vectors."""
        x, vectors = rows_of(b, x), _matrix("support vectors", self.support_vectors, count)
        gamma, offset, degree = _first("kernel_params", self.kernel_params, 3).tolist()
        kind = choice("kernel_type", self.kernel_type, _KERNELS)
        if kind == "RBF":
            return b.apply(exp, b.apply(multiply, b.apply(SquaredDistances(), x, vectors), -gamma))
        products = b.apply(MatMul(), x, vectors.T)
        if kind == "LINEAR":
            return products
        base = b.apply(add, b.apply(multiply, products, gamma), offset)
        return raise_to(b, base, constant(degree, F32)) if kind == "POLY" else b.apply(tanh, base)


@translates("ai.onnx.ml.SVMRegressor")
def _support_regressor(
    b: Builder,
    x: Tensor,
    *,
    support: Support,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    one_class: bool = False,
    post_transform: str = "NONE",
) -> Tensor:
    x = support.similarities(b, x, n_supports) if n_supports else x
    y = _linear(b, x, coefficients, rho[:1])
    if one_class:
        y = b.apply(Where(), b.apply(greater, y, 0), 1.0, -1.0)
    return transformed(b, y, post_transform)


@translates("ai.onnx.ml.SVMClassifier")
def _support_classifier(
    b: Builder,
    x: Tensor,
    *,
    classes: Classes,
    support: Support,
    coefficients: Floats,
    rho: Floats,
    prob_a: Floats = (),
    prob_b: Floats = (),
    vectors_per_class: Ints = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    if not any(vectors_per_class):
        scores = _linear(b, x, coefficients, rho[:1] * len(classes))
        chosen = best(b, scores)
        if len(classes) == 2 and not prob_a:
            chosen = _second_if_high(b, scores, chosen, min(coefficients) < 0)
        return classes.results(b, chosen, transformed(b, scores, post_transform))
    b.check.equal(len(vectors_per_class), len(classes), "the classes with vectors and with labels")
    similarities = support.similarities(b, x, sum(vectors_per_class))
    scores = _margins(b, similarities, vectors_per_class, coefficients, rho)
    chosen = best(b, _votes(b, scores, len(classes)))
    if prob_a:
        pairs = int(scores.shape[1])
        slope, offset = -_first("prob_a", prob_a, pairs), -_first("prob_b", prob_b, pairs)
        chances = b.apply(sigmoid, b.apply(add, b.apply(multiply, scores, slope), offset))
        chances = b.apply(clip, chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
        scores = b.apply(PairwiseCoupling(len(classes)), chances)
    elif len(classes) == 2:
        return classes.results(
            b, chosen, of_two_classes(b, scores, post_transform, signed=post_transform == "NONE")
        )
    return classes.results(b, chosen, transformed(b, scores, post_transform))


def _second_if_high(b: Builder, scores: Tensor, chosen: Tensor, signed: bool) -> Tensor:
    """ONNX Runtime's rule for two classes and no vectors, whichever of the two scores is high."""
    top = reduce(b, "max", scores, [1], keep=True)
    is_high = b.apply(greater, top, 0) if signed else b.apply(greater_equal, top, 0.5)
    return b.apply(Where(), is_high, constant(1, I64), chosen)


def _margins(
    b: Builder, similarities: Tensor, counts: Ints, coefficients: Floats, rho: Floats
) -> Tensor:
    """Of class i over class j, for all pairs i < j. A vector has a weight for each other class."""
    others = len(counts) - 1
    weights = constant(_matrix("coefficients", coefficients, others).T)
    offsets = _first("rho", rho, len(counts) * others // 2)
    parts = zip(split(b, similarities, counts, 1), split(b, weights, counts, 0), strict=True)
    shares = concat(b, [b.apply(MatMul(), *part) for part in parts], 1)
    i, j = np.triu_indices(len(counts), 1)
    first, second = (b.apply(Gather(1), shares, at) for at in (i * others + j - 1, j * others + i))
    return b.apply(add, b.apply(add, first, second), offsets)


def _votes(b: Builder, margins: Tensor, classes: int) -> Tensor:
    """How many of its pairs each class wins."""
    pair, (i, j) = np.zeros((classes, classes), I64), np.triu_indices(classes, 1)
    pair[i, j] = pair[j, i] = np.arange(len(i))
    own, other = np.reshape(np.nonzero(~np.eye(classes, dtype=bool)), (2, classes, -1))
    first_wins = b.apply(greater, b.apply(Gather(1), margins, pair[own, other]), 0)
    wins = b.apply(equal, cast(b, first_wins, I32), (own < other).astype(I32))
    return reduce(b, "sum", cast(b, wins, I32), [2], keep=False)
