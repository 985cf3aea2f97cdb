"""Every elementwise function's kernel, held to its NumPy definition on awkward values."""

import itertools

import numpy as np
import pytest

from lanewise.graph import Builder, Tensor
from lanewise.graph.interpreter import interpret
from lanewise.graph.tensor import F32, constant
from lanewise.ops import activations, arithmetic, elementary, rounding
from lanewise.ops.elementwise import Function
from tests.support import TARGETS, compiled, graph_of, run_guarded

KERNELS = {
    op.name: op
    for module in (activations, arithmetic, elementary, rounding)
    for op in vars(module).values()
    if isinstance(op, Function) and op.body
}
#: Their tails are differences of numbers near 1, so the error is a share of the argument.
CANCELLING = {"gelu", "hard_swish", "hard_sigmoid"}
#: Their exponents are rounded before they are raised to, and so hold a larger share of error.
STEEP = {"swish": 1e-5, "gelu_tanh": 3e-5}

SIZES = [0, 1e-45, 1e-39, 1e-20, 1e-4, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7, 18, 87, 88.7, 104, 3e6, 1e30]


def values_of(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = np.array([*SIZES, np.finfo(dtype).max, np.inf, np.nan]).astype(dtype)
        return np.concatenate([sizes, -sizes])
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def operands_of(op, dtype):
    values = values_of(dtype)
    others = [values] * (op.arity - 1)
    if op in vars(activations).values():  # Their other operands are finite parameters.
        others = [np.array([-0.5, 0.2, 1.7], dtype)] * (op.arity - 1)
    return [np.array(x, dtype) for x in zip(*itertools.product(values, *others), strict=True)]


def check_function(op, dtype, target):
    with np.errstate(all="ignore"):
        operands = operands_of(op, np.dtype(dtype))
        graph = graph_of(lambda b, *x: b.apply(op, *x), *operands)
        (got,), (want,) = (
            run_guarded(compiled(graph, target), *operands),
            interpret(graph, operands),
        )
        if got.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            return
        limits = np.finfo(dtype)
        relative = max(STEEP.get(op.name, 1e-6) if dtype != "f8" else 0, 2 * float(limits.eps))
        scale = np.abs(operands[0], dtype="f8") if op.name in CANCELLING else np.abs(want)
        floor = 128 * float(limits.tiny) if dtype == "f4" else float(limits.smallest_subnormal)
        allowed = relative * np.maximum(scale, np.abs(want)) + floor
        is_near = np.isfinite(want) & (np.abs(got.astype("f8") - want) <= allowed)
    wrong = ~(is_near | (got == want) | np.isnan(got) & np.isnan(want))
    assert not wrong.any(), np.stack([x[wrong] for x in (*operands, got, want)], axis=1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name, op in KERNELS.items() if "f" in op.kinds])
def test_float32(name, target):
    check_function(KERNELS[name], "f4", target)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, op in KERNELS.items()
        for dtype in ("i4", "u1", "i8", "b1", "f8")
        if dtype[0] in op.kinds and (op.exact or dtype != "f8")
    ],
)
def test_other_types(name, dtype):
    check_function(KERNELS[name], dtype, None)


@pytest.mark.parametrize(
    ("exponent", "names"),
    [
        (1, []),
        (2, ["square"]),
        (3, ["square", "multiply"]),
        (4, ["square", "square"]),
        (0.5, ["sqrt", "equal", "absolute", "where"]),
        (-0.5, ["rsqrt", "equal", "absolute", "where"]),
        (-1, ["reciprocal"]),
        (1.7, ["power"]),
        ([[2]], ["power"]),
    ],
)
def test_a_simple_exponent_is_cheap(exponent, names):
    b, x, values = Builder(), Tensor((3,), F32), np.array([0.3, 2, 50], F32)
    graph = b.finish([x], [elementary.raise_to(b, x, constant(exponent, F32))])
    assert [node.op.name for node in graph.nodes] == names
    np.testing.assert_allclose(interpret(graph, [values])[0], values ** np.array(exponent), 1e-6)


def test_a_power_of_a_variance_is_a_bare_root():
    b, x = Builder(), Tensor((3,), F32)
    variance = b.apply(arithmetic.add, b.apply(elementary.square, x), 1e-5)
    graph = b.finish([x], [elementary.raise_to(b, variance, constant(-0.5, F32))])
    assert [node.op.name for node in graph.nodes] == ["square", "add", "rsqrt"]
