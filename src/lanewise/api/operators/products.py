"""Products of matrices and vectors, and attention."""

import math
from typing import Any

from numpy import ndarray

from lanewise.api.eager import Operator, operators
from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Tensor
from lanewise.ops import shapes
from lanewise.ops.activations import relu as rectify
from lanewise.ops.attention import Attention
from lanewise.ops.matmul import MatMul
from lanewise.tracing import spellings
from lanewise.tracing.parameters import finite, flag


def _matmul_patterns(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[str, str]:
    return "... rows depth" if len(a) > 1 else "depth", "... depth columns" if b[1:] else "depth"


_matmul = Operator(spellings.product, _matmul_patterns)


def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """The matrix product, as `numpy.matmul`: leading axes broadcast, and either may be a vector.

    Integers of 8 and 16 bits give int32.

    >>> lw.matmul(np.float32([[1, 2]]), np.float32([[3], [4]]))
    array([[11.]], dtype=float32)
    """
    return _matmul.run(a, b, out)


def gemv(
    a: Any, x: Any, bias: Any = None, trans: bool = False, relu: bool = False, *, out: Any = None
) -> Any:
    """a·x + bias, and then max(·, 0) if `relu`. `a` is M×K, or K×M if `trans`, and x has K values.

    >>> a = np.float32([[1, 2], [3, -4]])
    >>> lw.gemv(a, np.float32([1, 1]), bias=[0.5, 0.5], relu=True)
    array([3.5, 0. ], dtype=float32)
    """
    if type(trans) is not bool or type(relu) is not bool:
        trans, relu = flag(trans, "trans"), flag(relu, "relu")
    if type(a) is ndarray and a.flags.fnc and a.ndim == 2:
        a, trans = a.T, not trans  # Reading it where it lies takes less time than a copy would.
    return _GEMVS[trans][relu].run(a, x, bias, out)


def _build_gemv(
    b: Builder, a: Tensor, x: Tensor, bias: Tensor | None = None, *, trans: bool, relu: bool
) -> Tensor:
    if (a.rank, x.rank) != (2, 1):
        raise ArgumentError(
            f"gemv takes a matrix and a vector, but a has shape {a.shape} and x has {x.shape}"
        )
    columns = a if trans else shapes.transpose(b, a, (1, 0))
    depth, rows = columns.shape
    b.check.equal(x.shape[0], depth, f"for M = {rows} and K = {depth}, the length of x and K")
    biases = [] if bias is None else [bias]
    for given in biases:
        b.check.same_shape(given.shape, (rows,), "the bias and the result")
    b.check.same_type(a, x, *biases, kinds="f")
    y = b.apply(MatMul(), shapes.expand_dims(b, x, [0]), columns, *biases)
    return shapes.reshape(b, b.apply(rectify, y) if relu else y, (rows,))


_gemv = operators(
    _build_gemv, lambda *_, trans, relu: ("k m" if trans else "m k", "k", "m"), optional=1
)
_GEMVS = [[_gemv(trans=trans, relu=relu) for relu in (False, True)] for trans in (False, True)]


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    out: Any = None,
) -> Any:
    """softmax(scale · q kᵀ + mask) v, without ever storing all the scores.

    q is (…, queries, depth), k is (…, keys, depth) and v is (…, keys, width), where the leading
    axes broadcast. `scale` is 1/√depth by default. The mask broadcasts to (…, queries, keys): a
    float one is added, and a bool one hides keys where it is false. With `causal`, query i sees
    keys 0 to i. A hidden key has no effect, whatever it and its value hold. A query that sees no
    key gives NaN.

    >>> q = k = np.zeros((2, 4), np.float32)
    >>> lw.attention(q, k, np.float32([[2], [4]]), causal=True).tolist()
    [[2.0], [3.0]]
    """
    scale = None if scale is None else finite(scale, "scale")
    return _attention(scale=scale, causal=flag(causal, "causal")).run(q, k, v, mask, out)


def _build_attention(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None,
    causal: bool,
) -> Tensor:
    if scale is None:
        scale = 1 / math.sqrt(max(int(q.shape[-1]), 1)) if q.rank else 1
    return b.apply(Attention(scale, causal), q, k, v, *([] if mask is None else [mask]))


def _attention_patterns(*given: tuple[int, ...] | None, **_: Any) -> list[str]:
    q, k, _v, mask = (shape or () for shape in given)
    sides = zip(("keys", "queries"), mask[::-1], (k[-2:-1], q[-2:-1]), strict=False)
    words = [name if (size,) == full else "#" for name, size, full in sides][::-1]
    return ["... queries #", "... keys #", "... keys #", " ".join(["...", *words])]


_attention = operators(_build_attention, _attention_patterns, optional=1)
