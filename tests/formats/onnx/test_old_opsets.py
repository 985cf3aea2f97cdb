"""Forms that ONNX's node cases don't cover, most of all those of old opsets."""

import numpy as np
import pytest

from tests.formats.onnx.models import Fed, check_with_peer, floats, integers, one_node

F = np.float32
IMAGE, BLOCK, ROWS = floats(2, 4, 5, 6), floats(2, 3, 4, low=-0.6), floats(5, 2, 3)
POSITIVE = floats(4, low=0.5)
EMPTY = F([])


def form(operator, opset, *operands, **attributes):
    return pytest.param(operator, opset, operands, attributes, id=f"{operator}-{opset}")


def recurrent(operator, opset, gates, directions, *extras, **attributes):
    weights = [floats(directions, gates * 4, size) for size in (3, 4)]
    bias, lengths = floats(directions, gates * 8), Fed(np.int32([5, 3]))
    states = [Fed(floats(directions, 2, 4)) for _ in range(1 + (gates == 4))]
    outputs = ("y", "h", "c")[: 1 + len(states)]
    operands = (ROWS, *weights, bias, lengths, *states, *extras)
    return form(operator, opset, *operands, hidden_size=4, outputs=outputs, **attributes)


def resize(opset, scales=EMPTY, sizes=None, places="half_pixel", **attributes):
    attributes["coordinate_transformation_mode"] = places
    return form("Resize", opset, IMAGE, EMPTY, F(scales), *[sizes] * bool(sizes), **attributes)


FORMS = [
    form("Clip", 7, BLOCK, min=-0.5, max=0.25),
    form("Clip", 9, BLOCK, max=0.25),
    form("Clip", 11, BLOCK, F(0.1)),
    form("Pad", 7, IMAGE, pads=[0, 0, 1, 2, 0, 0, 2, -1], value=1.5),
    form("Pad", 10, IMAGE, pads=[0, 0, 2, 1, 0, 0, 1, -2], mode="reflect"),
    form("Pad", 11, IMAGE, [0, 1, 0, -1, 0, 0, 2, 3], mode="edge"),
    form("Slice", 7, BLOCK, starts=[1, -3], ends=[9, -1], axes=[1, 2]),
    form("Slice", 9, BLOCK, starts=[1], ends=[2]),
    form("Slice", 10, BLOCK, [-1], [-(2**63)], [2], [-2]),
    form("Slice", 11, BLOCK, [-9], [-(2**63)], [2], [-1]),
    form("Squeeze", 7, floats(1, 3, 1), axes=[2]),
    form("Squeeze", 11, floats(1, 3, 1)),
    form("Unsqueeze", 11, BLOCK, axes=[-1, 0]),
    form("Split", 7, IMAGE, axis=3, split=[1, 5], outputs=("a", "b")),
    form("Split", 11, IMAGE, axis=-3, outputs=("a", "b")),
    form("Reshape", 7, IMAGE, [0, -1, 3]),
    form("Flatten", 7, IMAGE, axis=4),
    form("Tile", 7, BLOCK, [2, 1, 2]),
    form("Expand", 8, floats(3, 1), [2, 1, 4]),
    form("DepthToSpace", 7, IMAGE, blocksize=2),
    form("SpaceToDepth", 7, floats(1, 2, 4, 6), blocksize=2),
    form("ReduceSum", 11, BLOCK, axes=[-1, 0], keepdims=0),
    form("ReduceMean", 7, BLOCK),
    form("ReduceMax", 12, integers(np.int32, 3, 4), axes=[1]),
    form("ReduceL2", 13, BLOCK, axes=[1]),
    form("ReduceLogSumExp", 11, BLOCK * 200, axes=[2]),
    form("ArgMax", 7, BLOCK, axis=1, keepdims=0),
    form("Softmax", 7, BLOCK),
    form("Softmax", 11, IMAGE, axis=-2),
    form("LogSoftmax", 11, BLOCK, axis=0),
    form("Hardmax", 11, BLOCK),
    form("TopK", 7, BLOCK, k=2, axis=1, outputs=("values", "indices")),
    form("TopK", 10, BLOCK, [3], outputs=("values", "indices")),
    form("Scatter", 9, BLOCK, [[[1], [0]]], floats(1, 2, 1), axis=2),
    form("OneHot", 9, np.int64([[0, 2]]), np.int64(3), F([-1, 5]), axis=1),
    form("Dropout", 7, BLOCK, ratio=0.3),
    form("Gemm", 7, floats(3, 2), floats(4, 3), floats(2, 1), transA=1, transB=1, alpha=2.0),
    form("Sum", 8, BLOCK, floats(4), floats(3, 1)),
    form("PRelu", 7, IMAGE, floats(4, 1, 1)),
    form("Pow", 12, BLOCK, np.int64(3)),
    form("Einsum", 12, BLOCK, Fed(floats(4, 5)), floats(2, 5), equation="bij,jk,bk->ib"),
    form("BatchNormalization", 7, IMAGE, floats(4), floats(4), floats(4), POSITIVE, spatial=1),
    form("BatchNormalization", 9, floats(3, 4), floats(4), floats(4), floats(4), POSITIVE),
    form("InstanceNormalization", 7, IMAGE, floats(4), floats(4)),
    form("LRN", 7, IMAGE * 50, size=3),
    form("Conv", 7, IMAGE, floats(6, 2, 2, 3), group=2, auto_pad="SAME_LOWER", strides=[2, 1]),
    form("Conv", 11, BLOCK, floats(5, 3, 2), floats(5), pads=[3, 0], dilations=[2]),
    form("ConvTranspose", 7, IMAGE, floats(4, 3, 3, 2), floats(6), group=2, strides=[2, 3],
         pads=[1, 0, 0, 1], output_padding=[1, 0]),
    form("ConvTranspose", 11, BLOCK, floats(3, 2, 3), strides=[2], auto_pad="SAME_UPPER"),
    form("ConvTranspose", 11, BLOCK, floats(3, 2, 3), strides=[2], output_shape=[8]),
    form("MaxPool", 8, IMAGE, kernel_shape=[2, 3], pads=[1, 1, 0, 1], outputs=("y", "where")),
    form("MaxPool", 10, IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    form("AveragePool", 7, IMAGE, kernel_shape=[3, 2], pads=[1, 0, 1, 1], count_include_pad=1),
    form("AveragePool", 11, IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    form("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    form("Upsample", 9, IMAGE, F([1, 1, 2, 3]), mode="linear"),
    form("Resize", 10, IMAGE, F([1, 1, 0.6, 0.75])),
    form("Resize", 10, IMAGE, F([1, 1, 1.5, 0.5]), mode="linear"),
    resize(11, [1, 1, 2, 2], places="asymmetric", nearest_mode="floor"),
    resize(11, sizes=[2, 4, 3, 11], places="tf_half_pixel_for_nn", nearest_mode="floor"),
    resize(11, sizes=[2, 4, 1, 9], places="pytorch_half_pixel", mode="linear"),
    resize(11, sizes=[2, 4, 8, 3], places="align_corners", mode="linear"),
    resize(11, [1, 2, 3, 1], mode="linear"),
    resize(11, [2, 1, 1, 2]),
    resize(13, [1, 1, 1.5, 2], mode="cubic"),
    form("QuantizeLinear", 10, BLOCK, F(0.01), np.uint8(100)),
    form("DequantizeLinear", 10, integers(np.int8, 3, 4), F(0.5)),
    recurrent("LSTM", 7, 4, 2, floats(2, 12), direction="bidirectional", clip=0.75),
    recurrent("LSTM", 14, 4, 1, input_forget=1, activation_alpha=[0.3], activation_beta=[0.4],
              activations=["HardSigmoid", "Tanh", "Tanh"]),
    recurrent("GRU", 7, 3, 1, direction="reverse"),
    recurrent("GRU", 14, 3, 2, direction="bidirectional", linear_before_reset=1),
    recurrent("RNN", 7, 1, 1, activations=["Relu"]),
]  # fmt: skip


@pytest.mark.parametrize(("operator", "opset", "operands", "attributes"), FORMS)
def test_a_form_agrees_with_onnx_runtime(operator, opset, operands, attributes):
    # What is in doubt is the translation, and on this target it compiles nothing.
    check_with_peer(*one_node(operator, *operands, version=opset, **attributes), target="reference")
