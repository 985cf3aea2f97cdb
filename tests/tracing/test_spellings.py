import numpy as np
import pytest

import lanewise as lw
from tests.support import TARGETS

pytestmark = pytest.mark.skipif(TARGETS[0] == "reference", reason="it looks at compiled steps")


@pytest.mark.parametrize(
    ("name", "dtype", "axis"),
    [
        ("sum", "u1", None), ("sum", "?", 0), ("sum", "i2", 1), ("sum", "f2", 1), ("prod", "i1", 0),
        ("mean", "u1", 1), ("mean", "i4", 0), ("cumsum", "i1", 0), ("cumsum", "?", 1),
        ("any", "f4", 1), ("all", "u1", 0),
    ],
)  # fmt: skip
def test_a_reduction_of_narrow_elements_is_one_step(name, dtype, axis):
    x = np.random.default_rng(0).integers(-3, 4, (7, 37)).astype(dtype)
    model = lw.trace(lambda x: getattr(lw, name)(x, axis), x)
    expected = getattr(np, name)(x, axis)
    assert len(model.steps()) == 1
    np.testing.assert_array_equal(
        model(x),
        expected.astype("f4") if (name, dtype) == ("mean", "u1") else expected,
        strict=True,
    )


def test_a_sum_of_bytes_needs_no_more_room_than_they_do():
    x = np.full(1 << 20, 255, np.uint8)
    with lw.configure(limits={"tensor_bytes": x.nbytes, "arena_bytes": x.nbytes}):
        assert (lw.sum(x), lw.jit(lambda x: x.mean())(x)) == (255 << 20, 255)


def test_the_mean_of_many_bytes_loses_no_digits():
    x = np.full((1 << 21, 2), 255, np.uint8)
    assert lw.mean(x, axis=0).tolist() == [255, 255]


def test_a_saved_sum_of_bytes_does_not_wrap_around(tmp_path):
    x = np.full((3, 4), 100, np.int8)
    lw.trace(lambda x: (x.sum(), lw.cumsum(x, 0), x.mean(1)), x).save(tmp_path / "sums.tflite")
    np.testing.assert_equal(lw.load(tmp_path / "sums.tflite")(x), (1200, x.cumsum(0), x.mean(1)))
