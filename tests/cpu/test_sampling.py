"""Grid sampling and RoI align on their kernels, against their definitions."""

import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.ops.activations import relu
from lanewise.ops.sampling import GridSample, RoiAlign
from lanewise.ops.shapes import move_axis
from tests.formats.onnx.models import floats
from tests.support import TARGETS, check

FORMS = [
    GridSample(),
    GridSample("nearest", "reflection"),
    GridSample("cubic", "border", align_corners=True),
    GridSample(in_pixels=True),
]


@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)))
def test_no_point_reads_outside_the_image(number, target):
    x, points = floats(2, 5, 7, 19), floats(2, 37, 2) * 3
    points[0, :9, 0] = np.nan, np.inf, -np.inf, 1e9, -1e9, 1e20, -1e20, 3e38, -3e38
    x[1, 0, 0] = np.nan
    shapes = [tuple(map(symbol, "NHWC")), (symbol("N"), symbol("P"), 2)]
    op = FORMS[number % len(FORMS)]
    check(lambda b, *x: b.apply(relu, b.apply(op, *x)), x, points, target=target, shapes=shapes)


@pytest.mark.parametrize(("channels", "dtype"), [(1, "f4"), (3, "f2"), (20, "f4")])
def test_few_points_are_read_from_planes_as_they_lie(channels, dtype):
    x, points = floats(1, channels, 20, 30).astype(dtype), floats(1, 5, 2).astype(dtype)
    check(lambda b, x, at: b.apply(GridSample(), move_axis(b, x, 1, -1), at), x, points)


@pytest.mark.parametrize(("number", "target"), list(enumerate(TARGETS)))
def test_no_box_reads_outside_the_image(number, target):
    op = RoiAlign((2, 3), ("mean", "max")[number % 2], samples=number // 2 % 2 * 3)
    x, boxes, images = floats(2, 6, 7, 275), floats(20, 4) * 9 + 4, np.arange(20) % 2
    boxes[0] = -30, -20, 40, 50
    shapes = [(2, symbol("H"), symbol("W"), 275), (symbol("N"), 4), (symbol("N"),)]
    check(lambda b, *x: b.apply(op, *x), x, boxes, images, target=target, shapes=shapes)


def test_the_boxes_of_an_empty_image_are_zero():
    operands = floats(1, 0, 3, 4), np.float32([[0, 0, 1, 1]]), np.int64([0])
    (y,) = check(lambda b, *x: b.apply(RoiAlign((1, 1)), *x), *operands)
    assert not y.any()
