"""There is no backward pass. Asking for one is an error, and never gives partial gradients."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from lanewise.base.errors import UnsupportedError

_ADVICE = "lanewise computes no gradients: use torch.no_grad(), and train the uncompiled module"


class _WithoutBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, results: Sequence[Any], *sources: Any) -> tuple[Any, ...]:
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise UnsupportedError(f"a gradient is needed of a compiled graph, but {_ADVICE}")


def refuse_sources(arguments: Sequence[Any]) -> None:
    """Parameters require gradients by default, even in a module that only infers. Any other leaf
    does so because its owner wants them."""
    for x in arguments:
        if type(x) is torch.Tensor and x.requires_grad and x.is_leaf:
            raise UnsupportedError(f"an input {tuple(x.shape)} requires a gradient, but {_ADVICE}")


def mark(results: Sequence[Any], arguments: Sequence[Any]) -> None:
    """Makes these new tensors require gradients, as PyTorch's would, and raise if asked for one."""
    sources = [x for x in arguments if getattr(x, "requires_grad", False)]
    with torch.enable_grad():
        _WithoutBackward.apply(results, *sources)
