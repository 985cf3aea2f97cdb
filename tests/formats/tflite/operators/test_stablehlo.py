"""The StableHLO operators that LiteRT runs, against it."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.tflite.models import (
    ORDINARY,
    OneOperator,
    assert_close,
    check,
    const,
    given,
    litert,
    ours,
)


def with_body(kind, inputs, body, **options):
    """The operator's bytes and feeds. Its subgraph is the one operator `body`, or else none."""
    dtype = inputs[0].value.dtype.name
    index = "body" if kind == "REDUCE_WINDOW" else "update_computation"
    one = OneOperator(
        f"STABLEHLO_{kind}", inputs, [dtype], options | {f"{index}_subgraph_index": 1}
    )
    model = one.assemble()
    graph = model.subgraph()
    old, new, result = (graph.tensor((), dtype) for _ in range(3))
    if body:
        graph.operator(body, [old, new], [result])
    graph.connect([old, new], [result if body else new])
    return model.to_bytes(), one.feeds


def check_with_body(*arguments, **options):
    data, feeds = with_body(*arguments, **options)
    assert_close(ours(data, feeds), litert(data, feeds, kernels=ORDINARY))
    assert {step.runs_on for step in lw.load(data).steps()} <= {"kernel"}


@pytest.mark.parametrize("kind", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"])
def test_arithmetic(draw, kind):
    operands = [draw.operand((2, 3), "int32", low=0), draw.operand((2, 3), "int32", low=0, high=1)]
    check(f"STABLEHLO_{kind}", operands, ["int32"], kernels=ORDINARY)


@pytest.mark.parametrize(
    ("low", "high", "between"),
    [((1, 0), (0, 2), (0, 0)), ((0, 2), (1, -1), (2, 1)), ((-3, -1), (2, -2), (1, 0))],
)
def test_pad(draw, low, high, between):
    widths = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": between}
    operands = [draw.operand((3, 5)), given(np.float32(7))]
    check("STABLEHLO_PAD", operands, ["float32"], kernels=ORDINARY, **widths)


@pytest.mark.parametrize(
    ("shape", "dtype", "body", "initial", "sizes", "strides", "dilations", "factors", "padding"),
    [
        ((2, 5, 6, 7), "float32", "MAXIMUM", -np.inf, (1, 2, 3, 3), (1, 2, 2, 1), (1, 1, 1, 2),
         (1, 1, 1, 1), (0, 0, 1, 0, 1, 1, 2, 2)),
        ((4, 5), "float32", "STABLEHLO_ADD", 0.5, (2, 3), (1, 2), (1, 1), (2, 3), (1, -1, -2, 3)),
        ((2, 170), "int32", "ADD", 0, (1, 75), (1, 3), (1, 2), (1, 1), (0, 0, 9, 0)),
        ((9,), "bool", "LOGICAL_AND", True, (2,), (1,), (1,), (1,), (1, 0)),
    ],
)  # fmt: skip
def test_reduce_window(
    draw, shape, dtype, body, initial, sizes, strides, dilations, factors, padding
):
    check_with_body(
        "REDUCE_WINDOW", [draw.operand(shape, dtype), const(np.array(initial, dtype))], body,
        window_dimensions=sizes, window_strides=strides, window_dilations=dilations,
        base_dilations=factors, padding=padding,
    )  # fmt: skip


def windows(draw):
    """An operand, indices that may lie outside it, and how windows of it are laid out."""
    shape, batch = draw.sizes(draw.size(1, 3), 1, 4), draw.sizes(draw.size(0, 2), 1, 3)
    axes = range(len(shape))
    dropped = tuple(axis for axis in axes if draw.flag())
    sizes = tuple(1 if axis in dropped else draw.size(1, shape[axis]) for axis in axes)
    indexed = tuple(draw.rng.permutation(len(shape))[: draw.size(1, len(shape))].tolist())
    along = draw.size(0, len(batch))
    indices = draw.rng.integers(-1, 4, (*batch[:along], len(indexed), *batch[along:]), np.int32)
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    places = sorted(draw.rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    moved = list(batch)
    for place, size in zip(places, kept, strict=True):
        moved.insert(place, size)
    return draw.operand(shape), given(indices), along, indexed, dropped, sizes, places, moved


@pytest.mark.parametrize("case", range(10))
def test_gather(draw, case):
    x, indices, along, indexed, dropped, sizes, places, moved = windows(draw)
    options = {"index_vector_dim": along, "start_index_map": indexed, "slice_sizes": sizes}
    options |= {"collapsed_slice_dims": dropped, "offset_dims": places}
    one = OneOperator("STABLEHLO_GATHER", [x, indices], ["float32"], options)
    model = one.assemble()
    model.subgraphs[0].tensors[-1].shape = tuple(moved)  # LiteRT takes the rank from the file.
    data = model.to_bytes()
    assert_close(ours(data, one.feeds), litert(data, one.feeds, kernels=ORDINARY))


def test_vectors_of_one_index_need_no_axis():
    """LiteRT reads past the indices' shape here, so it is no judge."""
    options = {"index_vector_dim": 1, "start_index_map": (0,), "slice_sizes": (2,)}
    operands = [given(np.float32([5, 6, 7, 8])), given(np.int32([1, 9]))]
    one = OneOperator("STABLEHLO_GATHER", operands, ["float32"], options | {"offset_dims": (1,)})
    assert ours(one.to_bytes(), one.feeds)[0].tolist() == [[6, 7], [7, 8]]


@pytest.mark.parametrize("case", range(3))
@pytest.mark.parametrize("body", [None, "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MINIMUM"])
def test_scatter(draw, body, case):
    x, indices, along, indexed, dropped, _, places, moved = windows(draw)
    # The order of updates that meet is not defined, so those that replace are all equal.
    updates = draw.operand(moved) if body else given(np.full(moved, 9, np.float32))
    check_with_body(
        "SCATTER", [x, indices, updates], body, index_vector_dim=along, update_window_dims=places,
        scatter_dims_to_operand_dims=indexed, inserted_window_dims=dropped,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("body", "change", "error", "message"),
    [
        ("SUB", {}, lw.UnsupportedError, "a body that is not one sum"),
        (None, {"inserted_window_dims": (1,)}, lw.ModelError, "not distinct axes below 1"),
        (None, {"update_window_dims": (0,)}, lw.ModelError, "a window has 0 axes"),
        (None, {"index_vector_dim": 3}, lw.ModelError, "lack axis 3"),
    ],
)
def test_a_wrong_scatter_is_refused(draw, body, change, error, message):
    options = {"inserted_window_dims": (0,), "scatter_dims_to_operand_dims": (0,)}
    operands = [draw.operand((3,)), given(np.int32([[1]])), draw.operand((1,))]
    data, _ = with_body("SCATTER", operands, body, **options | {"index_vector_dim": 1} | change)
    with pytest.raises(error, match=message):
        lw.load(data)
