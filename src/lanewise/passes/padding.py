"""Turns zero padding before a convolution into the padding of its windows."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.graph import Dim, Node, Tensor
from lanewise.ops.convolution import Conv
from lanewise.ops.movement import Pad
from lanewise.ops.windows import Window
from lanewise.passes.rewriting import Rewriter, rewriting


def pads_with_zeros(node: Node) -> bool:
    is_zero = all(x.data is not None and not x.data.any() for x in node.inputs[1:])
    return isinstance(node.op, Pad) and node.op.mode == "constant" and is_zero


def padded_windows(
    windows: Sequence[Window], widths: Sequence[tuple[Dim, Dim]]
) -> tuple[Window, ...]:
    return tuple(
        replace(window, before=window.before + before, after=window.after + after)
        for window, (before, after) in zip(windows, widths, strict=True)
    )


@rewriting
def absorb_padding(b: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, Conv) or not (found := b.made_by(node.inputs[0], Pad)):
        return None
    pad, pad_node = found
    batch, *spatial, channels = pad.widths
    if not pads_with_zeros(pad_node) or batch != (0, 0) or channels != (0, 0):
        return None
    windows = padded_windows(node.op.windows, spatial)
    b.absorb(pad_node)
    return b.apply(replace(node.op, windows=windows), pad_node.inputs[0], *node.inputs[1:])
