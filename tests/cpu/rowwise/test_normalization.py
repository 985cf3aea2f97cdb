import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph.dims import symbol
from lanewise.ops.normalization import group_norm, instance_norm, l2_norm, layer_norm, rms_norm
from tests.passes.spelling import normal
from tests.support import TARGETS, check, graph_of


def standardised(x, axes):
    x = x.astype(float)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("length", [2, 24, 300])
@pytest.mark.parametrize("target", TARGETS)
def test_layer_norm(target, length):
    x, scale, shift = normal((19, length), length, length)
    (got,) = check(layer_norm, x, scale, shift, target=target)
    np.testing.assert_allclose(got, standardised(x, -1) * scale + shift, atol=2e-5)


def test_a_large_mean_does_not_swallow_the_variance():
    (x,) = normal((3, 300))
    check(layer_norm, x + 1000, shapes=[(symbol("rows"), symbol("length"))], tolerance=1e-4)


def test_layer_norm_over_two_axes_with_a_scale_for_one():
    x, scale = normal((3, 5, 7), 7, dtype=np.float16)
    check(lambda b, x, scale: layer_norm(b, x, scale, axis=1), x, scale)


@pytest.mark.parametrize("target", TARGETS)
def test_rms_norm(target):
    x, scale = normal((3, 70), 70)
    (got,) = check(rms_norm, x, scale, target=target)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_l2_norm_leaves_zeros_alone():
    (got,) = check(l2_norm, np.array([[3, 4], [0, 0]], np.float32))
    np.testing.assert_allclose(got, [[0.6, 0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("channel_axis", [1, 3])
def test_instance_norm(channel_axis):
    x, scale, shift = normal((2, 18, 5, 18), 18, 18)
    (got,) = check(lambda b, *x: instance_norm(b, *x, channel_axis=channel_axis), x, scale, shift)
    expected = standardised(np.moveaxis(x, channel_axis, -1), (1, 2)) * scale + shift
    np.testing.assert_allclose(np.moveaxis(got, channel_axis, -1), expected, atol=1e-5)


@pytest.mark.parametrize("channel_axis", [1, 2])
def test_group_norm(channel_axis):
    x, scale = normal((2, 6, 6), 6)
    (got,) = check(lambda b, *x: group_norm(b, *x, groups=3, channel_axis=channel_axis), x, scale)
    groups = np.moveaxis(x, channel_axis, 1).reshape(2, 3, -1)
    expected = standardised(groups, -1).reshape(x.shape) * scale[:, None]
    np.testing.assert_allclose(np.moveaxis(got, channel_axis, 1), expected, atol=1e-5)


def test_groups_must_be_equal():
    with pytest.raises(ArgumentError, match="6 channels can't be cut into 4"):
        graph_of(lambda b, x: group_norm(b, x, groups=4, channel_axis=1), *normal((2, 6, 6)))
