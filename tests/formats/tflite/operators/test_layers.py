import struct
from dataclasses import replace

import numpy as np
import pytest

from lanewise.graph import Quant
from tests.formats.tflite.models import (
    OneOperator,
    as_uint8,
    assert_close,
    check,
    const,
    given,
    given_ints,
    ints,
    like,
    litert,
    ours,
)  # fmt: skip

#: The types of the input and of the weights, and whether each channel has a scale of its own.
SCHEMES = ["float32 float32", "uint8 uint8", "int8 int8", "int8 int8 each", "int16 int8 each"]
DYNAMIC_RANGE = ["float32 int8", "float32 int8 each"]


def layer(draw, scheme, shape, weights_shape, axis=0):
    """The operands, the output, and how closely the result must agree."""
    dtype, weights_type, *each = scheme.split()
    x = draw.operand(shape, dtype)
    weights = draw.weights(weights_shape, weights_type, axis if each else None)
    bias = draw.bias(weights_shape[axis], x, weights)
    # LiteRT rounds the input of a dynamic-range layer to 8 bits.
    closeness = {"error": 1 / 32} if scheme in DYNAMIC_RANGE else {"steps": 1}
    return [x, weights, bias], [(dtype, draw.quant(dtype, 8))], closeness


def strided(draw, axes="hw"):
    strides = {f"stride_{axis}": draw.size(1, 3) for axis in axes}
    return {"padding": draw.size(0, 1), "fused_activation_function": draw.size(0, 3), **strides}


def dilated(draw, axes="hw"):
    return {f"dilation_{axis}_factor": draw.size(1, 2) for axis in axes}


@pytest.mark.parametrize("scheme", SCHEMES + DYNAMIC_RANGE)
def test_conv_2d(draw, scheme):
    shape, window = (2, *draw.sizes(2, 7, 10), 3), draw.sizes(2, 1, 4)
    inputs, outputs, closeness = layer(draw, scheme, shape, (draw.size(2, 20), *window, 3))
    options = strided(draw) | dilated(draw)
    if scheme in DYNAMIC_RANGE:
        options["fused_activation_function"] = 1
    check("CONV_2D", inputs, outputs, **closeness, **options)


@pytest.mark.parametrize("scheme", ["float32 float32", "int8 int8 each"])
def test_conv_2d_in_groups(draw, scheme):
    inputs, outputs, closeness = layer(draw, scheme, (1, 6, 7, 6), (4, 3, 3, 3))
    check("CONV_2D", inputs, outputs, **closeness, **strided(draw))


@pytest.mark.parametrize("scheme", [*SCHEMES, "float32 int8 each"])
def test_depthwise_conv_2d(draw, scheme):
    shape, multiplier = (2, *draw.sizes(2, 7, 10), 5), draw.size(1, 3)
    filters = (1, *draw.sizes(2, 1, 4), 5 * multiplier)
    inputs, outputs, closeness = layer(draw, scheme, shape, filters, axis=3)
    options = strided(draw) | dilated(draw) | {"depth_multiplier": multiplier}
    check("DEPTHWISE_CONV_2D", inputs, outputs, **closeness, **options)


@pytest.mark.parametrize("padding", [0, 1])
def test_conv_3d_and_its_transpose(draw, padding):
    options = strided(draw, "dhw") | dilated(draw, "dhw") | {"padding": padding}
    x, filters = draw.operand((1, 6, 7, 8, 3)), draw.weights((*draw.sizes(3, 1, 3), 3, 4))
    forward = OneOperator("CONV_3D", [x, filters, draw.bias(4)], ["float32"], options)
    expected = litert(forward.to_bytes(), forward.feeds)
    assert_close(ours(forward.to_bytes(), forward.feeds), expected)
    inputs = [ints(x.value.shape), filters, draw.operand(expected[0].shape), draw.bias(3)]
    check("CONV_3D_TRANSPOSE", inputs, ["float32"], **options)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("padding", [0, 1])
def test_transpose_conv(draw, scheme, padding):
    options, window, lengths = strided(draw), draw.sizes(2, 1, 4), draw.sizes(2, 5, 9)
    axes = zip(lengths, window, (options["stride_h"], options["stride_w"]), strict=True)
    grid = [(length - (size if padding else 1)) // stride + 1 for length, size, stride in axes]
    (x, filters, bias), outputs, closeness = layer(draw, scheme, (1, *grid, 3), (4, *window, 3))
    inputs = [ints([1, *lengths, 4]), filters, x, bias]
    check("TRANSPOSE_CONV", inputs, outputs, **closeness, **options | {"padding": padding})


@pytest.mark.parametrize("scheme", SCHEMES + DYNAMIC_RANGE)
def test_fully_connected(draw, scheme):
    inputs, outputs, closeness = layer(draw, scheme, (2, 3, 21), (draw.size(2, 20), 21))
    options = {"keep_num_dims": draw.flag(), "fused_activation_function": draw.size(0, 1)}
    check("FULLY_CONNECTED", inputs, outputs, **closeness, **options)


def test_fully_connected_without_bias_and_with_computed_weights(draw):
    check("FULLY_CONNECTED", [draw.operand((2, 2, 6)), draw.operand((5, 12)), None], ["float32"])


def test_fully_connected_with_shuffled_weights(draw):
    x = draw.operand((4, 32), "uint8", Quant(1 / 64, 128))
    weights = const(draw.rng.integers(0, 128, (8, 32)).astype("uint8"), Quant(1 / 256, 128))
    outputs = [("int16", Quant(1 / 2048)), "uint8"]
    model = OneOperator("FULLY_CONNECTED", [x, weights, draw.bias(8, x, weights)], outputs)
    model.options = {"weights_format": 1}
    assembled = model.assemble()
    main = assembled.subgraphs[0]
    main.tensors[main.outputs[1]].shape = (4, 32)
    main.outputs = main.outputs[:1]
    data = assembled.to_bytes()
    assert_close(ours(data, model.feeds), litert(data, model.feeds), steps=1)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize(("adj_x", "adj_y"), [(False, False), (True, False), (False, True)])
def test_batch_matmul(draw, dtype, adj_x, adj_y):
    a = draw.operand((2, 1, *((7, 5) if adj_x else (5, 7))), dtype)
    b = draw.operand((3, *((4, 7) if adj_y else (7, 4))), dtype)
    output = (dtype, draw.quant(dtype, 10))
    check("BATCH_MATMUL", [a, b], [output], steps=1, adj_x=adj_x, adj_y=adj_y)


def test_batch_matmul_with_dynamic_range_weights(draw):
    inputs = [draw.operand((2, 5, 7)), draw.weights((4, 7), "int8")]
    check("BATCH_MATMUL", inputs, ["float32"], error=1 / 32, adj_y=True)


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_pool(draw, kind, dtype):
    x = draw.operand((2, 8, 9, 5), dtype)
    window = {"filter_height": draw.size(1, 4), "filter_width": draw.size(1, 4)}
    check(kind, [x], [like(x)], steps=kind != "MAX_POOL_2D", **window, **strided(draw))


def test_l2_pool(draw):
    x = draw.operand((2, 8, 9, 5))
    check("L2_POOL_2D", [x], ["float32"], filter_height=3, filter_width=2, **strided(draw))


@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("option", [None, "align_corners", "half_pixel_centers"])
def test_resize(draw, kind, dtype, option):
    x = draw.operand((2, 5, 9, 3), dtype)
    check(kind, [x, ints([16, 4])], [like(x)], steps=1, **({option: True} if option else {}))


def test_resize_to_a_size_from_data(draw):
    inputs = [draw.operand((1, 5, 9, 3)), given_ints([8, 1])]
    check("RESIZE_BILINEAR", inputs, ["float32"], half_pixel_centers=True)
    check("RESIZE_NEAREST_NEIGHBOR", inputs, ["float32"], align_corners=True)


@pytest.mark.parametrize("padding", [0, 1])
def test_mediapipe_transposed_convolution(draw, padding):
    x, filters, bias = draw.operand((1, 4, 6, 3)), draw.weights((2, 4, 3, 3)), draw.bias(2)
    custom = struct.pack("<3i", padding + 1, 3, 2)
    model = OneOperator("Convolution2DTransposeBias", [x, filters, bias], ["float32"], {}, custom)
    size = ints([1, 10, 18, 2] if padding else [1, 8, 18, 2])
    options = {"padding": padding, "stride_w": 3, "stride_h": 2}
    builtin = OneOperator("TRANSPOSE_CONV", [size, filters, x, bias], ["float32"], options)
    assert_close(ours(model.to_bytes(), [x.value]), litert(builtin.to_bytes(), [x.value]))


def test_mediapipe_pooling_pair(draw):
    x, options = draw.operand((2, 4, 9, 3)), struct.pack("<6i", 1, 3, 2, 3, 2, 0)
    pool = OneOperator("MaxPoolingWithArgmax2D", [x], ["float32", "float32"], {}, options)
    largest, indices = ours(pool.to_bytes(), pool.feeds)
    windows = x.value.reshape(2, 2, 2, 3, 3, 3).transpose(0, 1, 3, 5, 2, 4).reshape(2, 2, 3, 3, 6)
    assert_close([largest, indices], [windows.max(-1), np.float32(windows.argmax(-1) + 0.1)])

    unpool = OneOperator(
        "MaxUnpooling2D", [given(largest), given(indices)], ["float32"], {}, options
    )
    is_largest = x.value == largest.repeat(2, axis=1).repeat(3, axis=2)
    assert_close(ours(unpool.to_bytes(), unpool.feeds), [x.value * is_largest])


def test_mediapipe_pooling_counts_padding_in_its_indices():
    x = given(-np.arange(1, 10, dtype="float32").reshape(1, 3, 3, 1))
    options = struct.pack("<6i", 1, 2, 2, 3, 3, 0)
    pool = OneOperator("MaxPoolingWithArgmax2D", [x], ["float32", "float32"], {}, options)
    largest, indices = ours(pool.to_bytes(), pool.feeds)
    assert largest.ravel().tolist() == [-1, -2, -4, -5]
    assert indices.astype(int).ravel().tolist() == [4, 3, 1, 0]


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        (26, 22, {}),
        (416, 320, {}),
        (14, 49, {"half_pixel_centers": True}),
        (1920, 224, {"half_pixel_centers": True}),
        (8, 47, {"align_corners": True}),
        (14, 46, {"align_corners": True, "half_pixel_centers": True}),
    ],
)
def test_nearest_positions_are_rounded_as_float32(old, new, options):
    x = given(np.arange(2 * old, dtype=np.float32).reshape(1, 2, old, 1))
    for size in (ints, given_ints):
        check("RESIZE_NEAREST_NEIGHBOR", [x, size([3, new])], ["float32"], error=0, **options)


@pytest.mark.parametrize(("old", "new"), [(8, 220), (416, 320), (251, 1999), (13, 26)])
def test_nearest_positions_of_uint8_are_in_fixed_point(old, new):
    x = given(np.arange(old).astype(np.uint8).reshape(1, 1, old, 1))
    for size in (ints, given_ints):
        check("RESIZE_NEAREST_NEIGHBOR", [x, size([2, new])], ["uint8"], kernels="AUTO")


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_uint8_weights_beside_floats_are_signed(draw, kind):
    spatial, options = ((2, 2), {"stride_w": 1, "stride_h": 1}) if kind == "CONV_2D" else ((), {})
    inputs = [draw.operand((2, *spatial, 9)), as_uint8(draw.weights((4, *spatial, 9), "int8"))]
    check(kind, [*inputs, draw.bias(4)], ["float32"], error=1 / 32, **options)


def test_uint8_weights_with_a_zero_point_stay_unsigned(draw):
    x, weights = draw.floats(2, 9), const(np.full((1, 9), 130, np.uint8), Quant(0.5, 128))
    model = OneOperator("FULLY_CONNECTED", [given(x), weights, None], ["float32"]).to_bytes()
    np.testing.assert_allclose(ours(model, [x])[0], x.sum(1, keepdims=True), atol=9 * 2 / 255)


@pytest.mark.parametrize("scheme", ["int8 int8 each", "int16 int8 each", "float32 int8 each"])
@pytest.mark.parametrize(("kind", "axis"), [("CONV_2D", 0), ("DEPTHWISE_CONV_2D", 3)])
def test_a_filter_of_zeros_may_have_a_scale_of_0(draw, kind, axis, scheme):
    shape = (1, 3, 3, 4) if axis else (4, 3, 3, 4)
    (x, weights, bias), output, closeness = layer(draw, scheme, (1, 5, 5, 4), shape, axis)
    np.moveaxis(weights.value, axis, 0)[0] = 0
    for each in filter(lambda each: each.quant, (weights, bias)):
        each.quant = replace(each.quant, scale=(0.0, *each.quant.scale[1:]))
    check(kind, [x, weights, bias], output, stride_w=1, stride_h=1, **closeness)


@pytest.mark.parametrize("quants", [(None, None), (Quant(0.0),) * 2, (Quant(0.1, 3), Quant(0.2))])
def test_pools_and_resizing_work_on_the_stored_integers(draw, quants):
    x, output = given(draw.operand((1, 4, 4, 2), "int8").value, quants[0]), [("int8", quants[1])]
    window = {"stride_w": 1, "stride_h": 1, "filter_width": 3, "filter_height": 3}
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        check(kind, [x], output, steps=1, **window)
    for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        check(kind, [x, ints([8, 8])], output, steps=1)
