import numpy as np
import pytest

import lanewise as lw
from lanewise.cli.inputs.made_up import feeds_for_timing
from tests.formats.onnx.models import floats, parsed

PATCHES = """g (float[batch, channels, height, width] x) => (float[batch, 4, 49] y) {
    p = Conv<strides=[16, 16]>(x, w) flat = Reshape(p, sizes) y = Add(flat, places) }"""
CACHED = """g (float[batch, new] x, float[batch, past] old, float[batch, total] mask)
    => (float[batch, total] y) { all = Concat<axis=1>(old, x) y = Mul(all, mask) }"""


def made_up(model, *shapes):
    loaded = lw.load(model, target="reference")
    feeds = feeds_for_timing(loaded, (), shapes).arrays
    loaded.run(feeds)
    return feeds


def test_sizes_that_the_file_leaves_open_and_the_graph_does_not():
    weights = {"w": floats(4, 3, 16, 16), "sizes": np.int64([0, 4, -1]), "places": floats(49)}
    assert made_up(parsed(PATCHES, **weights))["x"].shape == (1, 3, 112, 112)


@pytest.mark.parametrize("shapes", [(), ("x=2x5", "old=2x9")])
def test_sizes_that_depend_on_each_other(shapes):
    x, old, mask = made_up(parsed(CACHED), *shapes).values()
    assert mask.shape == (len(x), x.shape[1] + old.shape[1])


def test_values_that_a_name_or_a_type_calls_for():
    text = """g (float[1, n] x, int64[1] lengths, int64 sample_rate, string[2] words,
        seq(float[3]) rows, optional(float[3]) maybe) => (float[1, n] y) { y = Neg(x) }"""
    feeds = made_up(parsed(text))
    assert (feeds["lengths"].tolist(), feeds["sample_rate"].tolist()) == ([64], 16000)
    assert (feeds["words"][0], feeds["rows"][0].shape, feeds["maybe"]) == ("text", (3,), None)


def test_a_rank_that_is_left_open():
    model = parsed("g (float[] x) => (float[] y) { y = Transpose<perm=[0, 2, 1]>(x) }")
    assert made_up(model)["x"].ndim == 3
    assert made_up(model, "2x3x4")["x"].shape == (2, 3, 4)


@pytest.mark.slow
def test_a_detector_of_speech_is_profiled_and_raced(lanewise, zoo):
    assert "sr is 16000" in lanewise("profile", zoo("silero_vad.onnx"), "--repeats", "1")
    lanewise("bench", zoo("silero_vad.onnx"), "--against", "onnxruntime", "--repeats", "1")
