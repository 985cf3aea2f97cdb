import pytest

from lanewise.graph.interpreter import interpret
from lanewise.ops.convolution import Conv
from lanewise.ops.movement import Concat
from lanewise.ops.pooling import AveragePool, MaxPool
from lanewise.ops.reduction import Reduce
from lanewise.ops.resize import Resize
from lanewise.ops.resize_positions import Sampling
from lanewise.ops.windows import Window
from lanewise.passes.resampling import convolve_fewer_pixels
from tests.support import assert_close, graph_of, noise

X = noise(1, 4, 4, 16)
PADDED = (Window(3, 2, before=1, after=1),) * 2


def convolved(b, x, size=1):
    return b.apply(Conv((Window(size),) * 2), x, noise(5, size, size, x.shape[-1]), noise(5))


def resized(b, x, side, mode="linear"):
    return b.apply(Resize((Sampling.half_pixel(x.shape[1], side),) * 2, mode), x)


def sides_of_convolutions(build):
    before = graph_of(build, X)
    after = convolve_fewer_pixels(before)
    assert_close(interpret(after, [X])[0], interpret(before, [X])[0])
    return [node.output.shape[1] for node in after.nodes if isinstance(node.op, Conv)]


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(("side", "size", "expected"), [(9, 1, 4), (3, 1, 3), (9, 3, 7)])
def test_a_pointwise_layer_goes_before_an_enlargement(mode, side, size, expected):
    sides = sides_of_convolutions(lambda b, x: convolved(b, resized(b, x, side, mode), size))
    assert sides == [expected]


def test_each_enlarged_part_of_joined_channels_is_convolved_apart():
    def build(b, x):
        parts = (
            noise(1, 8, 8, 3),
            resized(b, x, 8),
            noise(1, 8, 8, 2),
            resized(b, x, 8, "nearest"),
        )
        skip = b.apply(Concat(3), b.apply(MaxPool((Window(1),) * 2), parts[1]), parts[2])
        return convolved(b, b.apply(Concat(3), *parts, skip))

    assert sides_of_convolutions(build) == [4, 4, 8]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (AveragePool(PADDED), 2),
        (Reduce("mean", (1, 2)), 1),
        (AveragePool(PADDED, ((1, 1),) * 2), 4),  # Zeros that count would thin out the bias.
        (AveragePool((Window(2, 4, before=2),) * 2), 4),  # So would a window without pixels.
        (Reduce("mean", (2, 3)), 4),
        (Reduce("sum", (1, 2)), 4),
        (MaxPool(PADDED), 4),
    ],
)
def test_a_pointwise_layer_goes_after_an_average(op, expected):
    assert sides_of_convolutions(lambda b, x: b.apply(op, convolved(b, x))) == [expected]
