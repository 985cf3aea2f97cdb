"""The cases of the operators that are not elementwise."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.operators import images, products, reductions, rows
from lanewise.api.operators.splitting import split_v
from lanewise.arena.measuring import Case, Tolerance
from lanewise.graph import DType, NDArray, Quant
from lanewise.graph.tensor import F16, F32, F64, I8, U8

_SUMS = {F32: Tolerance(of_largest=1e-5), F16: Tolerance(of_largest=2e-3)}
_ROWS = tuple(itertools.product((1, 3), (*range(1, 101), 1000, 4099)))


def uniform(shape: tuple[int, ...], dtype: DType, low: float = -1, high: float = 1) -> NDArray:
    return np.random.default_rng([len(shape), *shape]).uniform(low, high, shape).astype(dtype)


def _softmax(x: NDArray, axis: int = -1, scale: float = 1) -> NDArray:
    weights = np.exp((x.astype(F64) - x.max(axis, keepdims=True)) * scale)
    return np.asarray(weights / weights.sum(axis, keepdims=True))


def _quantized_softmax(q: NDArray, axis: int, scale: float) -> NDArray:
    return np.asarray(np.minimum(_softmax(q, axis, scale) * 256, 255) + np.iinfo(q.dtype).min)


def _softmax_cases() -> Iterator[Case]:
    # Far from 0, where a plain eˣ overflows.
    floats = ((F32, 90, 100, Tolerance(relative=1e-5)), (F16, 15, 20, Tolerance(1e-4, 5e-3)))
    for shape, axis in (*((shape, -1) for shape in _ROWS), ((3, 21, 35), 1), ((70, 5), 0)):
        label, call = f"{shape}, axis {axis}", partial(rows.softmax, axis=axis)
        for dtype, low, high, tolerance in floats:
            x = uniform(shape, dtype, low, high)
            yield Case(label, call, (x,), tolerance, partial(_softmax, axis=axis))
        for dtype, scale in itertools.product((U8, I8), (0.176080093, 0.01, 3.0)):
            q, quant = uniform(shape, U8, 0, 256).view(dtype), Quant(scale, 121)
            truth = partial(_quantized_softmax, axis=axis, scale=scale)
            quantized = partial(call, quant=quant)
            yield Case(f"{label}, scale {scale}", quantized, (q,), Tolerance(0.6), truth)


def _gemv(a: NDArray, x: NDArray, bias: Any = 0, *, trans: bool, relu: bool) -> NDArray:
    y = ((a.T if trans else a) * x.astype(F64)).sum(1) + bias
    return np.asarray(np.maximum(y, 0) if relu else y)


def _gemv_cases() -> Iterator[Case]:
    sizes = itertools.product((1, 3, 8, 21, 32, 397), (1, 3, 8, 17, 59, 234))
    both = (False, True)
    for (m, k), trans, has_bias, relu in itertools.product(sizes, both, both, both):
        shapes = [(k, m) if trans else (m, k), (k,), (m,)][: 2 + has_bias]
        call, truth = (partial(f, trans=trans, relu=relu) for f in (products.gemv, _gemv))
        label = f"M {m}, K {k}, trans {trans}, bias {has_bias}, relu {relu}"
        arrays = tuple(uniform(x, F32) for x in shapes)
        yield Case(label, call, arrays, Tolerance(5e-5, 1e-4), truth)


def _split_cases() -> Iterator[Case]:
    for dtype, axis, sizes in itertools.product((F32, U8), range(3), ([1, 0, 30, 6], [37])):
        call = partial(split_v, sizes=sizes, axis=axis, copy=True)
        truth = partial(np.split, indices_or_sections=np.cumsum(sizes[:-1], dtype=int), axis=axis)
        x = uniform((37, 37, 37), dtype, 0, 256)
        yield Case(f"sizes {sizes}, axis {axis}", call, (x,), Tolerance(), truth)


def _on_shapes(
    function: Callable[..., Any], *calls: tuple[list[tuple[int, ...]], dict[str, Any]]
) -> Iterator[Case]:
    for dtype, (shapes, options) in itertools.product(_SUMS, calls):
        label = ", ".join([*map(str, shapes), *(f"{name} {x}" for name, x in options.items())])
        arrays = tuple(uniform(shape, dtype) for shape in shapes)
        yield Case(label, partial(function, **options), arrays, _SUMS[dtype])


_IMAGE = (2, 13, 21, 19)
_POOLS = ([_IMAGE], {"size": 2}), ([_IMAGE], {"size": 3, "stride": 2, "padding": "same"})
_NORMS: Any = ([(5, 77), (77,)], {}), ([(3, 1031), (1031,)], {})
_REDUCTIONS = tuple(([_IMAGE], {"axis": axis}) for axis in (-1, (1, 2), None))
_CALLS: dict[Callable[..., Any], Any] = {
    rows.log_softmax: (([(5, 77)], {}), ([(5, 77)], {"axis": 0})),
    rows.layer_norm: _NORMS,
    rows.rms_norm: _NORMS,
    products.attention: (
        ([(2, 35, 24), (2, 41, 24), (2, 41, 17)], {"causal": x}) for x in (False, True)
    ),
    products.matmul: (([(37, 129), (129, 53)], {}), ([(3, 5, 7), (3, 7, 70)], {})),
    images.conv2d: (
        ([_IMAGE, (37, 1, 1, 19), (37,)], {}),
        ([_IMAGE, (37, 3, 3, 19)], {"stride": 2, "padding": "same"}),
    ),
    images.depthwise_conv2d: (([_IMAGE, (3, 3, 19), (19,)], {"padding": 1}),),
    images.conv2d_transpose: (([_IMAGE, (5, 3, 3, 19)], {"stride": 2}),),
    images.max_pool2d: _POOLS,
    images.avg_pool2d: _POOLS,
    images.resize: [([_IMAGE], {"size": (20, 9), "mode": mode}) for mode in ("linear", "nearest")],
    reductions.sum: _REDUCTIONS,
    reductions.mean: _REDUCTIONS,
    reductions.max: _REDUCTIONS,
}

#: What makes the cases of each operator.
CASES: dict[str, Callable[[], Iterator[Case]]] = {
    "softmax": _softmax_cases,
    "gemv": _gemv_cases,
    "split_v": _split_cases,
    **{f.__name__: partial(_on_shapes, f, *calls) for f, calls in _CALLS.items()},
}
