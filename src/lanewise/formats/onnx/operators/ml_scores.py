"""What the classifiers and regressors of `ai.onnx.ml` share: rows in, labels and scores out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.signatures import AttributeGroup, Ints, NoTranslationError, Texts, choice
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F32, F64, I64
from lanewise.ops.activations import sigmoid
from lanewise.ops.arithmetic import Where, greater, negative, subtract
from lanewise.ops.casts import cast
from lanewise.ops.indexing import Gather
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.reduction import ArgExtreme
from lanewise.ops.rounding import absolute
from lanewise.ops.shapes import concat, reshape
from lanewise.ops.softmax import softmax

_Transform = Callable[[Builder, Tensor], Tensor]


def rows_of(b: Builder, x: Tensor, dtype: DType = F32) -> Tensor:
    """As (rows, features). A list is one row."""
    b.check.that(x.rank in (1, 2), f"the input {x.shape} is not (rows, features)")
    return cast(b, x if x.rank == 2 else reshape(b, x, (1, x.size)), dtype)


@dataclass(frozen=True)
class Classes(AttributeGroup):
    classlabels_strings: Texts = ()
    classlabels_ints: Ints = ()
    classlabels_int64s: Ints = ()

    def __len__(self) -> int:
        return len(self.classlabels_strings or self.classlabels_ints or self.classlabels_int64s)

    def results(self, b: Builder, chosen: Tensor, scores: Tensor) -> list[Tensor]:
        """The labels, the scores and the labels' indices, for a column of those. Of two classes,
        True is the second."""
        numbers = np.array(self.classlabels_ints or self.classlabels_int64s, I64)
        names = np.array(self.classlabels_strings, object) if self.classlabels_strings else numbers
        if not len(names):
            raise ArgumentError("the classes have no labels")
        indices = cast(b, reshape(b, chosen, chosen.shape[:1]), I64)
        if names is numbers and np.array_equal(names, range(len(names))):
            return [indices, scores, indices]
        return [b.apply(Gather(0), names, indices), scores, indices]


def best(b: Builder, scores: Tensor) -> Tensor:
    return b.apply(ArgExtreme("max", 1), scores)


def of_two_classes(b: Builder, score: Tensor, post_transform: str, *, signed: bool) -> Tensor:
    """Both classes' scores from the second's, which is a margin, or else a probability.

    The format is silent here. As in ONNX Runtime, a softmax is not applied.
    """
    if post_transform == "LOGISTIC":
        return b.apply(sigmoid, concat(b, [b.apply(negative, score), score], 1))
    if post_transform not in ("NONE", "SOFTMAX", "SOFTMAX_ZERO"):
        raise NoTranslationError(f"post_transform={post_transform!r} on one score for two classes")
    return concat(
        b, [b.apply(negative, score) if signed else b.apply(subtract, 1, score), score], 1
    )


def transformed(b: Builder, scores: Tensor, post_transform: str) -> Tensor:
    transform: _Transform = choice("post_transform", post_transform, TRANSFORMS)
    return transform(b, scores)


def _softmax_of_nonzero(b: Builder, scores: Tensor) -> Tensor:
    counts = b.apply(greater, b.apply(absolute, scores), 1e-7)
    return softmax(b, b.apply(Where(), counts, scores, -np.inf))


def _probit(p: NDArray) -> NDArray:
    """By Winitzki's formula for the inverse of erf, as in ONNX Runtime. It is good to 0.2%."""
    p = p.astype(F64)
    log = np.log(4 * p * (1 - p))
    half = 2 / (np.pi * 0.147) + log / 2
    return np.asarray(np.sign(p - 0.5) * np.sqrt(2 * (np.sqrt(half**2 - log / 0.147) - half)))


#: In the order in which `TreeEnsemble` numbers them.
TRANSFORMS: dict[str, _Transform] = {
    "NONE": lambda b, x: x,
    "SOFTMAX": softmax,
    "LOGISTIC": lambda b, x: b.apply(sigmoid, x),
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": lambda b, x: b.apply(OnNumpy("probit", _probit, ((x.shape, x.dtype),)), x),
}
