"""Spells out the fused operators that PyTorch's transformer layers call when no gradient is needed.
The exporter has no translation of them. Parameters are in the order of PyTorch's."""

from typing import Any

import torch
from torch.nn import functional

#: The `mask_type` of a mask (batch, keys). Any other broadcasts as it is.
_OF_PADDING = 1


def _attention(
    query: Any, key: Any, value: Any, width: int, heads: int,
    weights: Any, biases: Any, out_weights: Any, out_bias: Any,
    mask: Any = None, need_weights: bool = True, average: bool = True, mask_type: int | None = None,
) -> tuple[Any, Any]:  # fmt: skip
    q, k, v = (
        functional.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weights.chunk(3), biases.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _OF_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    y = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weights, out_bias)
    if not need_weights:
        return y, None
    return y, shares.mean(1) if average else shares


def _encoder_layer(
    x: Any, width: int, heads: int, weights: Any, biases: Any, out_weights: Any, out_bias: Any,
    uses_gelu: bool, norms_first: bool, epsilon: float,
    scale_1: Any, shift_1: Any, scale_2: Any, shift_2: Any,
    weights_1: Any, bias_1: Any, weights_2: Any, bias_2: Any,
    mask: Any = None, mask_type: int | None = None,
) -> Any:  # fmt: skip
    def attend(x: Any) -> Any:
        operands = (weights, biases, out_weights, out_bias, mask)
        return _attention(x, x, x, width, heads, *operands, False, False, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(
            activation(functional.linear(x, weights_1, bias_1)), weights_2, bias_2
        )

    for block, scale, shift in ((attend, scale_1, shift_1), (feed_forward, scale_2, shift_2)):
        if norms_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


_SPELLED: dict[Any, Any] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


class SpelledOut(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _SPELLED.get(function, function)(*args, **kwargs or {})
