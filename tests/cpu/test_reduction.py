import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.ops.activations import relu
from lanewise.ops.arithmetic import add
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Reduce, reduce
from lanewise.ops.shapes import transpose
from tests.support import TARGETS, check, examples

SIZES = [1, 2, 3, 7, 16, 21, 67, 150]
TYPES = {
    "sum": ["f4", "f2", "f8", "i4", "i8", "u1"],
    "mean": ["f4", "f2"],
    "max": ["f4", "i1", "u4", "?"],
    "min": ["f4", "f2", "i8"],
    "product": ["f4", "i4"],
    "any": ["?"],
    "all": ["?"],
}


def random_case(seed, types):
    """An array, the order in which to view its axes, and its shape with some sizes open."""
    rng = np.random.default_rng(seed)
    shape = rng.permutation([rng.choice(SIZES), *rng.choice(SIZES[:6], rng.integers(4))]).tolist()
    dtype = np.dtype(rng.choice(types))
    if dtype.kind == "f":
        x = rng.uniform(0.98, 1.02, shape)
    else:
        x = rng.integers(-9, 9, shape) if dtype.kind != "b" else rng.random(shape) < rng.random()
    declared = [symbol(f"n{at}") if rng.random() < 0.3 else n for at, n in enumerate(shape)]
    return rng, x.astype(dtype), rng.permutation(len(shape)).tolist(), [declared]


def target_for(seed):
    return TARGETS[seed % len(TARGETS)]


@pytest.mark.parametrize("seed", range(examples(42)))
def test_reductions_match_their_definition(seed):
    kind = list(TYPES)[seed % len(TYPES)]
    rng, x, order, shapes = random_case(seed, TYPES[kind])
    axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)

    def build(b, x):
        return b.apply(Reduce(kind, axes), transpose(b, x, order))

    check(build, x, shapes=shapes, target=target_for(seed))


@pytest.mark.parametrize("target", TARGETS)
def test_spatial_mean_takes_an_epilogue(target):
    x, bias = np.random.default_rng(0).normal(size=(2, 2, 7, 5, 139)).astype("f4")

    def build(b, x, bias):
        return b.apply(relu, b.apply(add, b.apply(Reduce("mean", (1, 2)), x), bias))

    (y,) = check(build, x, bias[:, :1, :1].copy(), target=target)
    np.testing.assert_allclose(
        y, np.maximum(x.mean((1, 2), keepdims=True) + bias[:, :1, :1], 0), atol=1e-6
    )


@pytest.mark.parametrize(("shape", "axes"), [((1, 131, 127, 24), (1, 2)), ((400_003,), (0,))])
def test_a_long_sum_is_the_same_on_any_number_of_threads(shape, axes):
    x = np.random.default_rng(0).normal(1, size=shape).astype("f4")
    runs = [check(lambda b, x: b.apply(Reduce("mean", axes), x), x, threads=n) for n in (1, 3)]
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_from_every_position(kind, axis):
    x = np.where(np.eye(37, dtype=bool), np.nan, np.arange(37)).astype("f4")

    def build(b, x):
        return reduce(b, kind, x, [axis], keep=False), b.apply(ArgExtreme(kind, axis), x)

    values, indices = check(build, x)
    assert np.isnan(values).all()
    assert indices.ravel().tolist() == list(range(37))


@pytest.mark.parametrize(("kind", "result"), [("sum", 0), ("max", -np.inf), ("mean", np.nan)])
def test_no_elements_give_the_identity(kind, result):
    x = np.zeros((3, 0), "f4")
    for shape in [(3, 0), (3, symbol("n"))]:
        (y,) = check(lambda b, x: reduce(b, kind, x, [1], keep=False), x, shapes=[shape])
        np.testing.assert_array_equal(y, [result] * 3)


@pytest.mark.parametrize("seed", range(examples(18)))
def test_arg_extremes_match_their_definition(seed):
    rng, x, order, shapes = random_case(seed, ["f4", "f2", "i1", "u1", "i8", "?"])
    kind, index_type = str(rng.choice(["max", "min"])), np.dtype(rng.choice(["i4", "i8"]))
    op = ArgExtreme(kind, int(rng.integers(x.ndim)), bool(rng.integers(2)), index_type)
    check(
        lambda b, x: b.apply(op, transpose(b, x, order)), x, shapes=shapes, target=target_for(seed)
    )


@pytest.mark.parametrize("seed", range(examples(9)))
def test_cumulative_sums_match_their_definition(seed):
    rng, x, _, shapes = random_case(seed, ["f4", "f2", "i4", "i8"])
    op = CumulativeSum(int(rng.integers(x.ndim)), bool(rng.integers(2)), bool(rng.integers(2)))
    check(lambda b, x: b.apply(op, x), x, shapes=shapes, target=target_for(seed))


def test_definitions_on_small_examples():
    x = np.array([3, 1, 3, -12])
    assert Reduce("mean", (0,)).reference(x) == -1
    assert [ArgExtreme("max", 0, last).reference(x) for last in (False, True)] == [0, 2]
    assert CumulativeSum(0, exclusive=True, reverse=True).reference(x).tolist() == [-8, -9, -12, 0]
