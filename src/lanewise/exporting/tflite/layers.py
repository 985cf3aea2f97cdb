"""Products, convolutions, pools, resizing and softmax."""

from collections.abc import Sequence

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.exporting.tflite.subgraph import Subgraph, Writer, ints, like
from lanewise.formats.tflite.builtins import SAME, VALID
from lanewise.graph import Node, Quant, Tensor, constant
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.pooling import AveragePool, MaxPool, Pool
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Sampling
from lanewise.ops.softmax import STEPS, QuantizedSoftmax, Softmax
from lanewise.ops.windows import Window


def padding_of(windows: Sequence[Window], x: Tensor) -> int | None:
    """The format's padding that gives these windows, if one does."""
    lengths = x.shape[1:-1]

    def reach(these: Sequence[Window]) -> list[object]:
        return [(w.before, w.outputs(n)) for w, n in zip(these, lengths, strict=True)]

    valid = [Window(w.size, w.stride, w.dilation) for w in windows]
    same = [
        Window.same(n, w.size, w.stride, w.dilation) for w, n in zip(valid, lengths, strict=True)
    ]
    return (
        VALID if reach(windows) == reach(valid) else SAME if reach(windows) == reach(same) else None
    )


def _strides(windows: Sequence[Window]) -> dict[str, int]:
    if len(windows) != 2:
        raise UnsupportedError(f"over {len(windows)} axes")
    return {"stride_h": windows[0].stride, "stride_w": windows[1].stride}


def _transposed(subgraph: Subgraph, x: Tensor, order: tuple[int, ...]) -> Tensor:
    if x.value is not None:
        return constant(x.value.transpose(order))
    return subgraph.write("TRANSPOSE", [x, ints(order)], like(x, tuple(x.shape[n] for n in order)))


def _matmul(subgraph: Subgraph, op: MatMul, node: Node) -> None:
    a, b, *bias = node.inputs
    if a.dtype.kind != "f":
        raise UnsupportedError(f"of {a.dtype}")
    if b.rank == 2 and b.value is not None:
        operands = [a, _transposed(subgraph, b, (1, 0)), bias[0] if bias else None]
        subgraph.write("FULLY_CONNECTED", operands, node.output, keep_num_dims=a.rank > 2)
    elif bias:
        products = subgraph.write("BATCH_MATMUL", [a, b], like(a, node.output.shape))
        subgraph.write("ADD", [products, *bias], node.output)
    else:
        subgraph.write("BATCH_MATMUL", [a, b], node.output)


def _conv(subgraph: Subgraph, op: Conv, node: Node) -> None:
    x, filters, *bias = node.inputs
    options = _strides(op.windows) | {
        "padding": padding_of(op.windows, x),
        "dilation_h_factor": op.windows[0].dilation,
        "dilation_w_factor": op.windows[1].dilation,
    }
    outputs = int(filters.shape[0])
    bias = bias or [constant(np.zeros(outputs, x.dtype))]
    if op.groups > 1 and filters.shape[-1] == 1:
        operands = [x, _transposed(subgraph, filters, (3, 1, 2, 0)), *bias]
        options["depth_multiplier"] = outputs // op.groups
        subgraph.write("DEPTHWISE_CONV_2D", operands, node.output, **options)
    else:
        subgraph.write("CONV_2D", [x, filters, *bias], node.output, **options)


def _conv_transpose(subgraph: Subgraph, op: ConvTranspose, node: Node) -> None:
    """Its padding and bias have been spelled out."""
    x, filters = node.inputs
    if op.groups > 1 or any(window.dilation > 1 for window in op.windows):
        raise UnsupportedError("with groups or dilation")
    operands = [ints(node.output.shape), filters, x]
    subgraph.write("TRANSPOSE_CONV", operands, node.output, padding=VALID, **_strides(op.windows))


def _pool(subgraph: Subgraph, op: Pool, node: Node) -> None:
    if any(window.dilation > 1 for window in op.windows):
        raise UnsupportedError("with dilation")
    options = _strides(op.windows) | {
        "padding": padding_of(op.windows, node.inputs[0]),
        "filter_height": op.windows[0].size,
        "filter_width": op.windows[1].size,
    }
    builtin = "MAX_POOL_2D" if isinstance(op, MaxPool) else "AVERAGE_POOL_2D"
    subgraph.write(builtin, node.inputs, node.output, **options)


def _resize(subgraph: Subgraph, op: Resize, node: Node) -> None:
    """Nearest resizing has been spelled out, since the format finds its positions in floats."""
    (x,) = node.inputs
    counts = node.output.shape[1:-1]
    for sample in (Sampling.from_origin, Sampling.half_pixel, Sampling.align_corners):
        if x.rank == 4 and op.samplings == tuple(map(sample, x.shape[1:-1], counts)):
            corners, centres = sample is Sampling.align_corners, sample is Sampling.half_pixel
            options = {"align_corners": corners, "half_pixel_centers": centres}
            subgraph.write("RESIZE_BILINEAR", [x, ints(counts)], node.output, **options)
            return
    raise UnsupportedError("at these positions")


def _softmax(subgraph: Subgraph, op: Softmax, node: Node) -> None:
    if op.log:
        subgraph.write("LOG_SOFTMAX", node.inputs, node.output)
    else:
        subgraph.write("SOFTMAX", node.inputs, node.output, beta=1.0)


def _quantized_softmax(subgraph: Subgraph, op: QuantizedSoftmax, node: Node) -> None:
    """It stands alone between an input and an output, so it may choose their scales."""
    q, scale = node.inputs
    lowest = int(np.iinfo(q.dtype).min)
    subgraph.quants[q] = Quant(float(np.asarray(scale.value)), lowest + STEPS // 2)
    subgraph.quants[node.output] = Quant(1 / STEPS, lowest)
    subgraph.write("SOFTMAX", [q], node.output, beta=1.0)


WRITERS: dict[type, Writer] = {
    MatMul: _matmul,
    Conv: _conv,
    ConvTranspose: _conv_transpose,
    MaxPool: _pool,
    AveragePool: _pool,
    Resize: _resize,
    Softmax: _softmax,
    QuantizedSoftmax: _quantized_softmax,
}
