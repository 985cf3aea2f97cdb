"""Deformable convolution and col2im, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node

I64 = np.int64


def on_kernels(data, *feeds):
    check_with_peer(data, *feeds, target="reference")
    assert {step.runs_on for step in check_with_peer(data, *feeds).steps()} == {"kernel"}


@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (6, 2)])
def test_deform_conv(group, offset_group):
    offsets, mask = floats(2, 12 * offset_group, 3, 3) * 3, floats(2, 6 * offset_group, 3, 3)
    offsets[0] = np.round(offsets[0])  # Some taps then lie just on the edge.
    operands = floats(2, 6, 5, 6), floats(6, 6 // group, 2, 3), Fed(offsets), floats(6), Fed(mask)
    how = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    on_kernels(*one_node("DeformConv", *operands, group=group, offset_group=offset_group, **how))


def test_deform_conv_of_any_size_with_offsets_that_make_no_sense():
    text = """g (float[N, 3, H, W] x, float[N, 18, H, W] offsets) => (float[N, 4, H, W] y)
        { y = DeformConv<pads = [1, 1, 1, 1]>(x, w, offsets) }"""
    feeds = []
    for batch, *sizes in [(1, 7, 9), (2, 1, 1), (0, 3, 3)]:
        offsets = floats(batch, 18, *sizes)
        offsets.flat[::7] = [np.inf, -np.inf, 1e30, -1e10, np.nan]
        feeds.append({"x": floats(batch, 3, *sizes), "offsets": offsets})
    on_kernels(from_text(text, 19, w=floats(4, 3, 3, 3)), *feeds)


@pytest.mark.parametrize(
    ("shape", "image", "block", "how"),
    [
        (
            (2, 12, 9),
            [5, 6],
            [2, 3],
            {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]},
        ),
        ((2, 4, 3), [4], [2], {}),
        ((1, 18, 57), [5, 37], [3, 3], {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 8, 12), [4, 3, 10], [2, 1, 2], {"strides": [2, 2, 3]}),
    ],
)
def test_col2im(shape, image, block, how):
    on_kernels(*one_node("Col2Im", floats(*shape), I64(image), I64(block), **how))


def test_col2im_to_a_size_from_data():
    text = """g (float[1, 16, N] x, int64[2] size) => (float[1, 1, H, W] y)
        { y = Col2Im<strides = [1, 4]>(x, size, block) }"""
    feeds = ({"x": floats(1, 16, n), "size": I64([1, 4 * n + 12 + n % 3])} for n in (1, 2, 21))
    model = check_with_peer(from_text(text, block=I64([1, 16])), *feeds)
    with pytest.raises(lw.Error, match="numbers of positions"):
        model(floats(1, 16, 2), I64([1, 99]))
