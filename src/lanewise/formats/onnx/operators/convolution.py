"""Convolutions, and the windows that they share with pools. Ours are channels-last."""

from dataclasses import dataclass, replace

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.movement import channels_first, channels_last
from lanewise.formats.onnx.signatures import AttributeGroup, Ints, choice, translates
from lanewise.graph import Builder, Dim, Tensor
from lanewise.graph.dims import ceil_div, fixed, larger
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.shapes import move_axis, reshape
from lanewise.ops.windows import Window

_ODD_BEFORE = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


@dataclass(frozen=True)
class Sliding(AttributeGroup):
    """An empty list stands for its default."""

    kernel_shape: Ints = ()
    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    auto_pad: str = "NOTSET"

    @property
    def odd_before(self) -> bool | None:
        """Whether an odd pixel of automatic padding goes before. None if the padding is given."""
        found: bool | None = choice("auto_pad", self.auto_pad, _ODD_BEFORE)
        return found

    def windows(self, x: Tensor, filters: Tensor | None = None) -> tuple[Window, ...]:
        """For channels-first operands."""
        windows, odd_before = self.as_stated(x, filters), self.odd_before
        if odd_before is None:
            return windows
        pairs = zip(windows, x.shape[2:], strict=True)
        return tuple(_same(w, n, odd_before, is_pool=filters is None) for w, n in pairs)

    def as_stated(self, x: Tensor, filters: Tensor | None) -> tuple[Window, ...]:
        sizes, count = fixed(filters.shape[2:]) if filters else self.kernel_shape, x.rank - 2
        if self.kernel_shape not in ((), sizes):
            raise ArgumentError(f"kernel_shape is {self.kernel_shape}, but the filters' is {sizes}")
        strides, dilations = self.strides or (1,) * count, self.dilations or (1,) * count
        pads = self.pads if self.pads and self.auto_pad != "VALID" else (0, 0) * count
        fits = 0 < count == len(sizes) == len(strides) == len(dilations) == len(pads) / 2
        if not fits or min(*sizes, *strides, *dilations) < 1 or min(pads) < 0:
            raise ArgumentError(
                f"the window {sizes}, strides {strides}, dilations {dilations} and pads {pads} "
                f"do not fit an input of shape {x.shape}"
            )
        return tuple(map(Window, sizes, strides, dilations, pads[:count], pads[count:]))


def _same(window: Window, length: Dim, odd_before: bool, *, is_pool: bool) -> Window:
    """With ⌈length / stride⌉ outputs."""
    needed = (ceil_div(length, window.stride) - 1) * window.stride + window.extent - length
    padded = _padded(window, larger(needed, 0), odd_before)
    if window.stride < window.extent + 2:
        return padded
    # Where a long stride leaves input over, ONNX Runtime skips about half of that at the start.
    spare = -needed - odd_before - (0 if is_pool else 1)
    return replace(padded, before=padded.before - larger(spare, 0) // 2)


def _padded(window: Window, total: Dim, odd_before: bool) -> Window:
    before = (total + odd_before) // 2
    return replace(window, before=before, after=total - before)


@translates("Conv")
def conv(
    b: Builder, x: Tensor, filters: Tensor, bias: Tensor | None, *, sliding: Sliding, group: int = 1
) -> Tensor:
    op = Conv(sliding.windows(x, filters), group)
    operands = (channels_last(b, x), channels_last(b, filters), *filter(None, [bias]))
    return channels_first(b, b.apply(op, *operands))


@translates("ConvTranspose")
def _conv_transpose(
    b: Builder,
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    *,
    sliding: Sliding,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    stated, odd_before = sliding.as_stated(x, filters), sliding.odd_before
    extras, lengths = output_padding or (0,) * len(stated), output_shape[-len(stated) :]
    fits = len(extras) == len(stated) and len(lengths) in (0, len(stated))
    b.check.that(fits, f"output_padding and output_shape must each have {len(stated)} numbers")
    windows = []
    for axis, (window, inputs, extra) in enumerate(zip(stated, x.shape[2:], extras, strict=True)):
        if lengths or odd_before is not None:
            full = (inputs - 1) * window.stride + window.extent + extra
            excess = full - (lengths[axis] if lengths else inputs * window.stride)
            window = _padded(window, larger(excess, 0), odd_before is not False)
            if lengths:  # A longer result than the input fills goes on as zeros.
                window = replace(window, after=excess - window.before)
        windows.append(replace(window, after=window.after - extra))
    op = ConvTranspose(tuple(windows), group)
    operands = (channels_last(b, x), _by_output(b, filters, group), *filter(None, [bias]))
    return channels_first(b, b.apply(op, *operands))


def _by_output(b: Builder, filters: Tensor, groups: int) -> Tensor:
    """(inputs, outputs / groups, *window) as (outputs, *window, inputs / groups)."""
    b.check.at_least(groups, 1, "the number of groups")
    inputs, outputs, *window = filters.shape
    if groups == 1:
        return move_axis(b, filters, 0, -1)
    grouped = reshape(b, filters, (groups, inputs // groups, outputs, *window))
    return reshape(b, move_axis(b, grouped, 1, -1), (groups * outputs, *window, inputs // groups))
