import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Tensor, constant
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.ops.arithmetic import negative
from lanewise.ops.indexing import (
    DynamicSlice,
    DynamicUpdate,
    Gather,
    GatherElements,
    GatherND,
    ScatterElements,
    ScatterND,
)
from lanewise.ops.shapes import shape_of
from tests.support import TARGETS, check, compiled, examples, graph_of

COMBINES = ["replace", "add", "multiply", "max", "min"]


def sizes(rng, rank):
    return tuple(rng.choice([1, 2, 3, 5, 19], rank).tolist())


def positions(rng, limits, shape, wraps):
    return rng.integers(-np.array(limits) * wraps, limits, shape).astype(rng.choice(["i4", "i8"]))


def values(rng, shape, dtype):
    return rng.integers(-2, 3, shape).astype(dtype)


def gather(rng, x, wraps):
    axis = int(rng.integers(x.ndim))
    batch = int(rng.integers(axis + 1))
    shape = x.shape[:batch] + sizes(rng, rng.integers(3))
    return Gather(axis, batch, wraps), positions(rng, x.shape[axis], shape, wraps)


def gather_nd(rng, x, wraps, batch=None):
    batch = int(rng.integers(x.ndim)) if batch is None else batch
    limits = x.shape[batch : rng.integers(batch, x.ndim) + 1]
    shape = (*x.shape[:batch], *sizes(rng, rng.integers(3)), len(limits))
    return GatherND(batch, wraps), positions(rng, limits, shape, wraps)


def gather_elements(rng, x, wraps):
    axis = int(rng.integers(x.ndim))
    shape = [int(rng.integers(1, 8 if at == axis else n + 1)) for at, n in enumerate(x.shape)]
    return GatherElements(axis, wraps), positions(rng, x.shape[axis], shape, wraps)


def dynamic_slice(rng, x, clamps):
    block = rng.integers(1, np.add(x.shape, 1))
    starts = rng.integers(-9, 20, x.ndim) if clamps else rng.integers(x.shape - block + 1)
    return DynamicSlice(tuple(block.tolist()), clamps), starts


def scatter_nd(rng, x, wraps):
    op, indices = gather_nd(rng, x, wraps, batch=0)
    updates = values(rng, op.reference(x, indices).shape, x.dtype)
    return ScatterND(str(rng.choice(COMBINES)), wraps), indices, updates


def scatter_elements(rng, x, wraps):
    op, indices = gather_elements(rng, x, wraps)
    updates = values(rng, indices.shape, x.dtype)
    return ScatterElements(op.axis, str(rng.choice(COMBINES)), wraps), indices, updates


def dynamic_update(rng, x, clamps):
    op, starts = dynamic_slice(rng, x, clamps)
    return DynamicUpdate(clamps), values(rng, op.shape, x.dtype), starts


CASES = [
    gather, gather_nd, gather_elements, dynamic_slice, scatter_nd, scatter_elements, dynamic_update,
]  # fmt: skip


@pytest.mark.parametrize("seed", range(examples(8)))
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_their_definitions(case, seed):
    rng = np.random.default_rng([seed, CASES.index(case)])
    x = rng.integers(-99, 99, sizes(rng, rng.integers(1, 4)))
    x = x.astype(rng.choice(["f4", "f8", "i1", "i8"]))
    op, *others = case(rng, x, bool(seed % 2))
    declared = [symbol(f"n{at}") if rng.random() < 0.3 else n for at, n in enumerate(x.shape)]
    shapes = [declared, *(other.shape for other in others)]
    target = TARGETS[seed % len(TARGETS)]
    check(lambda b, *xs: b.apply(op, *xs), x, *others, shapes=shapes, target=target)


@pytest.mark.parametrize(
    ("wraps", "index"),
    [
        (False, 3),
        (False, -1),
        (True, 3),
        (True, -4),
        (True, -(2**63)),
        (True, np.uint64(2**64 - 1)),
    ],
)
def test_an_index_out_of_range_is_an_error_and_the_model_goes_on(wraps, index):
    x, indices = np.arange(3, dtype="f4"), np.array([index])
    graph = graph_of(lambda b, *xs: b.apply(Gather(0, wraps=wraps), *xs), x, indices)
    model = compiled(graph)
    for run in (model.run, lambda arrays: interpret(graph, arrays)):
        with pytest.raises(ArgumentError, match=r"gather: .*index"):
            run([x, indices])
        assert run([x, np.full_like(indices, 2)])[0].tolist() == [2]


@pytest.mark.parametrize(
    ("op", "others"),
    [
        (ScatterND(), ([[4]], [1])),
        (ScatterElements(0), ([-1], [1])),
        (DynamicUpdate(), ([1, 1], [3])),
        (DynamicSlice((2,)), ([3],)),
        (GatherND(), ([[4]],)),
        (GatherElements(0), ([4],)),
    ],
)
def test_every_kind_checks_its_indices(op, others):
    arrays = [np.arange(4), *map(np.array, others)]
    with pytest.raises(ArgumentError, match="out of range"):
        compiled(graph_of(lambda b, *xs: b.apply(op, *xs), *arrays)).run(arrays)


@pytest.mark.parametrize("index", [1, -1, [2]])
def test_one_constant_index_is_only_addressing(index):
    x = np.arange(24, dtype="f4").reshape(2, 3, 4)

    def build(b, x):
        return b.apply(negative, b.apply(Gather(1, wraps=True), x, np.array(index)))

    np.testing.assert_array_equal(check(build, x)[0], -x.take(index, 1))


def test_gather_folds_on_open_sizes():
    n = symbol("n")
    size = Builder().apply(Gather(0), shape_of(Tensor((2, n), np.dtype("f4"))), constant(1))
    assert size.value.item() == n
