"""Mends those of the exporter's translations that fall short of PyTorch's operators."""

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


TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
