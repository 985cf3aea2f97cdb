"""Resize and Upsample, where ONNX Runtime's float32 decides."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.agreeing import agrees
from tests.formats.onnx.models import check_with_peer, floats, from_text


def ramp(length):
    return np.arange(length, dtype=np.float32).reshape(1, 1, -1)


@pytest.mark.parametrize(
    ("coordinates", "rounding"),
    [
        ("asymmetric", "floor"),
        ("asymmetric", "ceil"),
        ("half_pixel", "round_prefer_floor"),
        ("pytorch_half_pixel", "round_prefer_ceil"),
        ("align_corners", "round_prefer_floor"),
        ("half_pixel_symmetric", "floor"),
    ],
)
def test_nearest_takes_the_same_elements(coordinates, rounding):
    pairs = [(416, 320), (224, 192), (1920, 224), (14, 46), (26, 22), (6, 20), (5, 1), (7, 7)]
    text = f"""g (float[1, 1, N] x, float[1, 1, M] like) => (float[1, 1, M] y) {{ s = Shape(like)
        y = Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">
            (x, "", "", s) }}"""
    agrees(from_text(text, 19), *({"x": ramp(n), "like": ramp(m)} for n, m in pairs))
    for n, m in pairs:
        fixed = from_text(text.replace("N]", f"{n}]").replace("M]", f"{m}]"), 19)
        agrees(fixed, {"x": ramp(n), "like": ramp(m)}, target="reference")


@pytest.mark.parametrize("scale", [0.7, 1 / 41, 1.1, 10 / 3, 1.5])
def test_the_size_is_the_floor_of_a_float32_product(scale):
    text = 'g (float[1, 1, N] x) => (float[1, 1, M] y) { y = Resize(x, "", s) }'
    feeds = [{"x": ramp(n)} for n in (0, 3, 10, 41, 82, 90)]
    agrees(from_text(text, s=np.float32([1, 1, scale])), *feeds, target="reference")


@pytest.mark.parametrize(
    ("opset", "call", "counts"),
    [
        (9, 'Upsample<mode="nearest">', [(6, 10), (7, 13)]),
        (10, 'Resize<mode="nearest">', [(7, 13), (2, 3), (3, 5)]),
        (10, 'Resize<mode="linear">', [(7, 13), (2, 3)]),
    ],
)
def test_old_opsets_compute_their_scales(opset, call, counts):
    text = f"""g (float[1, 2, H, W] x, float[1, 2, P, Q] like) => (float[1, 2, P, Q] y) {{
        a = Shape(x) b = Shape(like) c = Cast<to=1>(a) d = Cast<to=1>(b) s = Div(d, c)
        y = {call}(x, s) }}"""
    feeds = [{"x": floats(1, 2, 3, 5), "like": floats(1, 2, *count)} for count in counts]
    agrees(from_text(text, opset), *feeds)


def test_a_blend_of_integers_is_truncated():
    text = 'g (int32[1, 3] x) => (int32[1, 12] y) { y = Resize<mode="linear">(x, "", s) }'
    agrees(from_text(text, s=np.float32([1, 4])), {"x": np.int32([[-5, 3, 10]])})


@pytest.mark.parametrize("shape", ["1, 1, 3, 4", "1, 1, H, W"])
@pytest.mark.parametrize("value", [np.float32(np.inf), np.uint8(255), np.uint8(77)])
def test_a_blend_leaves_a_flat_picture_as_it_is(shape, value):
    kind = "float" if value.dtype.kind == "f" else "uint8"
    text = f'g ({kind}[{shape}] x) => ({kind}[] y) {{ y = Resize<mode="linear">(x, "", "", s) }}'
    for size in [(9, 12), (37, 59)]:
        model = lw.load(from_text(text, s=[1, 1, *size]))
        np.testing.assert_array_equal(model(np.full((1, 1, 3, 4), value)), value)


def test_a_loop_crops_each_box():
    text = """g (float[1, 1, 9, 7] x, float[N, 8] boxes) => (float[N, 1, 1, 3, 4] y) {
        s = Shape(boxes) n = Gather(s, zero)
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[1, 1, 3, 4] crop) {
            d = Identity(c) roi = Gather(boxes, i)
            crop = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">
                (x, roi, "", size) }> }"""
    boxes = np.float32([[0, 0, 0.1, 0.3, 1, 1, 0.7, 1], [0, 0, -0.2, 0, 1, 1, 1, 1.2]])
    feeds = [{"x": floats(1, 1, 9, 7), "boxes": boxes[:count]} for count in (2, 0, 1)]
    agrees(from_text(text, zero=0, size=[1, 1, 3, 4]), *feeds)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_of_any_size_runs_on_kernels(mode):
    text = f"""g (float[1, 2, H, W] x) => (float[1, 2, 9, 20] y) <int64[4] sizes = {{1, 2, 9, 20}}>
        {{ y = Resize<mode = "{mode}", antialias = 1, exclude_outside = 1>(x, "", "", sizes) }}"""
    feeds = ({"x": floats(1, 2, *sizes)} for sizes in [(40, 77), (3, 150), (10, 21), (1, 1)])
    model = check_with_peer(from_text(text), *feeds)
    assert {step.runs_on for step in model.steps()} == {"kernel"}
