"""Grid sampling, RoI align, unpooling and caches, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, integers, one_node

F, I64 = np.float32, np.int64
IMAGES = floats(2, 3, 9, 11)


def check(operator, *operands, **attributes):
    for target in ("reference", None):
        check_with_peer(*one_node(operator, *operands, **attributes), target=target)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding, align_corners):
    how = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    for sizes in [(4, 5), (1, 2), (3, 1, 4)][: 2 if mode == "cubic" else 3]:
        grid = floats(2, *[6] * len(sizes), len(sizes)) * 3
        grid[0] = np.round(grid[0], 1)  # Many of these lie halfway between two pixels.
        grid[1].flat[[0, 5, 10]] = np.nan, np.inf, -np.inf
        check("GridSample", floats(2, 3, *sizes), Fed(grid), **how)


@pytest.mark.parametrize("operator", ["GridSample", "com.microsoft.GridSample"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample_by_its_older_names(operator, mode):
    check(operator, IMAGES, Fed(floats(2, 3, 4, 2)), mode=mode, version=16)


@pytest.mark.parametrize(("padding", "expected"), [("zeros", [0, 0]), ("border", [3, np.nan])])
def test_a_far_point_is_padding_whatever_the_image_holds(padding, expected):
    grid = Fed(F([[[[1e30, 0], [-1e30, 0]]]]))
    data, feeds = one_node("GridSample", F([[[[np.nan, 2, 3]]]]), grid, padding_mode=padding)
    np.testing.assert_array_equal(lw.load(data).run(feeds)["y"].ravel(), expected)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(
    ("version", "centres"), [(10, None), (16, None), (16, "output_half_pixel")]
)
def test_roi_align(version, centres, mode, samples):
    # Some are outside the image, and some less than a pixel wide.
    boxes = np.sort(np.round(floats(30, 2, 2) * 16 + 10), 1).reshape(-1, 4)
    check(
        "RoiAlign", IMAGES, Fed(boxes), Fed(integers(I64, 30, low=0, high=1)), version=version,
        mode=mode, sampling_ratio=samples, output_height=2, output_width=3, spatial_scale=0.5,
        coordinate_transformation_mode=centres,
    )  # fmt: skip


ROIS = from_text(
    """g (float[2, 3, H, W] x, float[N, 4] boxes, int64[N] images) => (float[N, 3, 2, 1] y)
       { z = RoiAlign <output_height = 2> (x, boxes, images) y = Relu(z) }"""
)


def test_roi_align_takes_any_number_of_boxes():
    boxes = F([[0, 0, 3, 4], [1, 2, 9, 5]])
    feeds = ({"x": IMAGES, "boxes": boxes[:n], "images": I64([1, 0])[:n]} for n in (2, 0, 1))
    check_with_peer(ROIS, *feeds)


@pytest.mark.parametrize(
    ("right", "image", "message"),
    [(3, 2, "outside the batch"), (3, -1, "outside"), (np.nan, 0, "finite"), (1e12, 0, "limit")],
)
def test_a_box_that_makes_no_sense_is_an_error(right, image, message):
    with pytest.raises(lw.Error, match=message):
        lw.load(ROIS)(IMAGES, F([[0, 0, right, 4]]), I64([image]))


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 3, 1, 2), (2, 1, 3, 1, 2)])
def test_affine_grid(size, align_corners):
    theta = floats(2, len(size) - 2, len(size) - 1)
    check("AffineGrid", theta, I64(size), align_corners=align_corners)


@pytest.mark.parametrize("shape", [None, I64([1, 2, 5, 5]), Fed(I64([1, 2, 4, 5]))])
def test_max_unpool_counts_its_indices_in_the_result(shape):
    indices = Fed(I64([0, 3, 8, 15, 17, 18, 24, 30]).reshape(1, 2, 2, 2))
    given = () if shape is None else (shape,)
    check("MaxUnpool", floats(1, 2, 2, 2), indices, *given, kernel_shape=[2, 2], strides=[2, 2])


@pytest.mark.parametrize(
    ("mode", "starts"),
    [("linear", None), ("linear", [0, 1, 1, 0, 1]), ("circular", [0, 1, 2, 5, 0])],
)
def test_a_cache_is_updated_even_if_its_batch_is_longer_than_its_sequence(mode, starts):
    operands = floats(5, 3, 2), Fed(floats(5, 2, 2)), starts and Fed(I64(starts))
    check("TensorScatter", *operands, axis=1, mode=mode, version=24)
