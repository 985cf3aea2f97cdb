"""Mends those of the exporter's translations that fall short of PyTorch's operators."""

from collections.abc import Sequence
from typing import Any

import torch

from lanewise.base.extras import import_extra

_script = import_extra("onnxscript", "torch")
_usual = import_extra("onnxscript.function_libs.torch_lib.ops.nn", "torch")
ir, op = _script.ir, _script.opset18


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The exporter's needs four axes, and gives NaN or the values' mean where no key is seen."""
    operands = map(_with_four_axes, (query, key, value))
    y = _usual.aten_scaled_dot_product_attention(
        *operands, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if attn_mask is not None:
        hidden = 0.0 if attn_mask.dtype == ir.DataType.BOOL else -torch.inf
        highest = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT), [-1])
        y = op.Where(op.Equal(highest, hidden), op.CastLike(0.0, y), y)
    added = [*range(4 - max(len(x.shape) for x in (query, key, value)))]
    return op.Squeeze(y, added) if added else y


def _with_four_axes(x: Any) -> Any:
    if (missing := 4 - len(x.shape)) <= 0:
        return x
    y = op.Unsqueeze(x, [*range(missing)])
    y.dtype, y.shape = x.dtype, ir.Shape([*[1] * missing, *x.shape])
    return y


def _adaptive_mean(x: Any, output_size: Sequence[Any]) -> Any:
    """The exporter's keeps the example's longest window, even where the sizes are open."""
    pairs = [*zip([*x.shape][-len(output_size) :], output_size, strict=True)]
    is_even = all(type(n) is type(count) is int and n % count == 0 for n, count in pairs)
    if is_even and len(x.shape) == len(pairs) + 2:
        window = [n // count for n, count in pairs]
        return op.AveragePool(x, kernel_shape=window, strides=window)
    for axis, count in enumerate(output_size, -len(output_size)):
        x = _means_along(x, axis, count)
    return x


def _means_along(x: Any, axis: int, count: Any) -> Any:
    """Window i is from ⌊i·n / count⌋ to ⌈(i + 1)·n / count⌉, and `axis` counts from the end."""
    n, count = op.Gather(op.Shape(x), axis), op.Cast(count, to=ir.DataType.INT64)
    scaled = op.Unsqueeze(op.Range(0, count, 1), [1]) * n
    start, stop = scaled / count, (scaled + n + count - 1) / count
    places = start + op.Range(0, n / count + 2, 1)
    inside, length = op.Less(places, stop), op.CastLike(stop - start, x)
    if trailing := [*range(axis + 1, 0)]:
        inside, length = op.Unsqueeze(inside, trailing), op.Unsqueeze(length, trailing)
    taps = op.Where(inside, op.Gather(x, op.Min(places, n - 1), axis=axis), op.CastLike(0.0, x))
    return op.Squeeze(op.ReduceSum(taps, [axis]) / length, [axis])


TRANSLATIONS = {
    torch.ops.aten.scaled_dot_product_attention.default: _attention,
    torch.ops.aten._adaptive_avg_pool2d.default: _adaptive_mean,
    torch.ops.aten._adaptive_avg_pool3d.default: _adaptive_mean,
}
