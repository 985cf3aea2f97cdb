"""Convolutional networks: a stem, a few blocks and a head."""

import numpy as np

from tests.generated.onnx.drafting import I64, UnsuitableError
from tests.generated.onnx.layers import activated, layer_norm, linear, rounded, rounded_weights
from tests.generated.onnx.values import offset_for

_CHANNELS = (4, 8, 16, 16, 19, 32)


def write(g):
    # The larger images are computed by Winograd's algorithm, and in chains of layers.
    sides, channels = g.pick(((6, 7, 9), (1, 3, 8)), ((12, 17), (3, 16)), ((40, 57), (16, 32)))
    x = g.one_of(STEMS, g.size(1, 1, 2), g.pick(*channels), g.size(*sides), g.size(*sides))
    for _ in range(g.pick(1, 1, 2, 3)):
        x = g.one_of(BLOCKS, x)
    return g.one_of(HEADS, x)


def channels_first(g, *shape):
    return g.input(*shape, features=shape[1])


def channels_last(g, batch, channels, *space):
    return g("Transpose", g.input(batch, *space, channels, features=channels), perm=[0, 3, 1, 2])


def normalised(g, *shape):
    """Straight into a convolution, which tempts one to fold the mean into its bias."""
    x = channels_first(g, *shape)
    mean = g.weights(*g.pick((), (x.features, 1, 1)))
    mean = np.asarray(mean + (offset_for(g.dtype) if g.palette == "offset" else 0), g.dtype)
    x = (x - mean) / g.scales(*mean.shape) if g.chance() else (x + -mean) * 0.5
    return conv(g, x, pads=g.pick(None, [0] * 4))


def from_bytes(g, batch, channels, *space):
    def pixels(shape):
        return g.rng.integers(256, size=shape)

    x = g.input(batch, *space, channels, dtype=np.uint8, values=pixels, features=channels)
    return g("Transpose", x.cast(g.dtype) / 127.5 - 1.0, perm=[0, 3, 1, 2])


STEMS = (channels_first, channels_first, channels_last, normalised, from_bytes)


def conv(g, x, features=None, size=None, group=1, pads=None, **attributes):
    features, size = features or g.pick(*_CHANNELS), size or g.pick(1, 3, 3, 3, 5)
    depth = x.features // group
    filters = g.weights(features, depth, size, size, fan_in=depth * size * size)
    bias = g.weights(features) if g.chance(0.7) else None
    pads = None if "auto_pad" in attributes else pads or [size // 2] * 4
    return g("Conv", x, filters, bias, group=group, pads=pads, **attributes).having(features)


def batch_norm(g, x):
    n = x.features
    return g("BatchNormalization", x, g.weights(n), g.weights(n), g.weights(n), g.scales(n))


def conv_block(g, x):
    padding = g.pick({}, {}, {"auto_pad": "SAME_UPPER"}, {"pads": [0, 0, 1, 1]})
    steps = g.pick({}, {}, {}, {"strides": [2, 2]}, {"dilations": [2, 2]})
    y = conv(g, x, **padding, **steps)
    return activated(g, batch_norm(g, y) if g.chance() else y)


def residual(g, x):
    y = conv(g, activated(g, batch_norm(g, x) if g.chance() else conv(g, x)), x.features)
    return activated(g, x + y)


def inverted_bottleneck(g, x):
    wide = activated(g, conv(g, x, 2 * x.features, 1))
    stride = g.pick(1, 1, 2)
    y = conv(g, wide, wide.features, g.pick(3, 5), wide.features, strides=[stride] * 2)
    y = conv(g, activated(g, y), x.features, 1)
    return x + y if stride == 1 else y


def squeeze_and_excite(g, x):
    means = g("GlobalAveragePool", x) if g.chance() else g("ReduceMean", x, axes=[2, 3])
    gates = conv(g, g("Relu", conv(g, means, 4, 1)), x.features, 1)
    return x * g(g.pick("Sigmoid", "HardSigmoid"), gates)


def pool(g, x):
    size, operator = g.pick(2, 3, 3), g.pick("MaxPool", "AveragePool")
    return g(
        operator,
        x,
        kernel_shape=[size] * 2,
        strides=[g.pick(1, 2, size)] * 2,
        pads=g.pick(None, [1] * 4),
        ceil_mode=g.pick(None, None, 1),
        count_include_pad=g.pick(None, 1) if operator == "AveragePool" else None,
    )


def padded(g, x):
    """Before a window, into which the padding may or may not be folded."""
    top, left, bottom, right = (g.pick(0, 1, 1, 2) for _ in range(4))
    mode = g.pick("constant", "constant", "reflect", "edge")
    key = "value" if g.has("Pad", "value") else "constant_value"
    fill = {key: g.pick(None, None, 0.0, -1.5) if mode == "constant" else None}
    x = g("Pad", x, pads=[0, 0, top, left, 0, 0, bottom, right], mode=mode, **fill)
    return pool(g, x) if g.chance(0.4) else conv(g, x, pads=[0] * 4)


def resized(g, x, scales=None, sizes=None):
    mode = g.pick("nearest", "linear")
    if g.opset < 11:
        return g("Upsample" if g.opset < 10 else "Resize", x, scales=scales, mode=mode)
    transforms = ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
    unused = np.float32([]) if g.opset < 13 else None
    return g(
        "Resize",
        x,
        roi=unused,
        scales=unused if scales is None else scales,
        sizes=sizes,
        mode=mode,
        coordinate_transformation_mode=g.pick(*transforms),
        nearest_mode=g.pick("floor", "round_prefer_floor"),
    )


def upsampled(g, x):
    factor = g.pick(2, 2, 1.5, 0.5)
    x = resized(g, x, scales=np.float32([1, 1, factor, factor]))
    return conv(g, x, size=1) if g.chance() else x


def pyramid(g, x):
    """A coarser level, brought back to the size of the finer and joined to it."""
    coarse = conv(g, x, x.features, 3, strides=[2, 2])
    if g.opset < 11:
        raise UnsuitableError("a resize can't be given its sizes")
    y = resized(g, coarse, sizes=g.shape(g.dim(x, 0), x.features, g.dim(x, 2), g.dim(x, 3)))
    return x + y if g.chance() else g("Concat", x, y, axis=1).having(2 * x.features)


def transposed_conv(g, x):
    features, size = g.pick(*_CHANNELS), g.pick(2, 3, 4)
    filters = g.weights(x.features, features, size, size, fan_in=x.features)
    shaping = {"pads": [int(size > 2)] * 4, "output_padding": [size % 2] * 2, "strides": [2, 2]}
    return g("ConvTranspose", x, filters, g.weights(features), **shaping).having(features)


def pixel_shuffle(g, x):
    y = conv(g, x, 16)
    return g("DepthToSpace", y, blocksize=2, mode=g.pick(None, "CRD")).having(4)


def channel_shuffle(g, x):
    x = conv(g, x, 16, 1)
    batch, height, width = (g.dim(x, axis) for axis in (0, 2, 3))
    groups = g("Reshape", x, g.shape(batch, 2, 8, height, width))
    y = g(
        "Reshape", g("Transpose", groups, perm=[0, 2, 1, 3, 4]), g.shape(batch, 16, height, width)
    )
    kept, changed = g("Split", y, split=[8, 8], axis=1, dtype=[x.dtype] * 2)
    return g("Concat", kept, conv(g, changed.having(8), 8, group=2), axis=1).having(16)


def instance_norm(g, x):
    n = x.features
    if n % 2 or g.chance():
        return g("InstanceNormalization", x, g.scales(n), g.weights(n))
    groups = g("Reshape", x, [0, 2, -1])  # PyTorch's group norm.
    y = g("InstanceNormalization", groups, np.ones(2, x.dtype), np.zeros(2, x.dtype))
    return g("Reshape", y, g("Shape", x)) * g.scales(n, 1, 1) + g.weights(n, 1, 1)


def across_channels(g, x):
    """ConvNeXt's block, which goes channels-last and back."""
    y = g("Transpose", conv(g, x, x.features, 3, x.features), perm=[0, 2, 3, 1])
    y = linear(g, layer_norm(g, y), x.features)
    return x + g("Transpose", y, perm=[0, 3, 1, 2])


def scaled(g, x):
    """Constant factors and slopes beside a layer, some of them tiny or negative."""
    y = conv(g, x * g.weights(x.features, 1, 1) if g.chance() else x)
    each = g.weights(y.features, 1, 1)
    return g("PRelu", y, each) if g.chance() else y * each + g.weights(y.features, 1, 1)


def dilated_mask(g, x):
    """Partial convolutions count the pixels of a mask, and compare the count with zero."""
    ones = np.ones((16, x.features, 3, 3), x.dtype)
    counts = g("Conv", (x > g.pick(0.0, 2.5)).cast(x.dtype), ones, pads=[1] * 4)
    return (counts > 0.0).cast(x.dtype).having(16)


def quantised(g, x):
    integers = g.pick(np.uint8, np.int8)
    x = rounded(g, x, integers)
    features, size = g.pick(x.features, 16), g.pick(1, 3)
    group = g.pick(1, features) if features == x.features else 1
    depth = x.features // group
    filters = rounded_weights(g, features, depth, size, size, fan_in=depth * size**2, axis=0)
    y = g("Conv", x, filters, pads=[size // 2] * 4, group=group).having(features)
    y = rounded(g, g("Relu", y) if g.chance() else y, integers)
    match g.between(0, 4):
        case 0 if features == x.features:
            return rounded(g, x + y, integers)
        case 1:
            return rounded(g, pool(g, y), integers)
        case 2:
            return rounded(g, activated(g, y), integers)
        case 3:
            return rounded(g, g("Concat", x, y, axis=1).having(x.features + features), integers)
    return y


BLOCKS = (
    *(conv_block, conv_block, conv_block, residual, inverted_bottleneck, squeeze_and_excite, pool),
    *(padded, upsampled, pyramid, transposed_conv, pixel_shuffle, channel_shuffle, instance_norm),
    *(across_channels, scaled, dilated_mask, quantised, quantised),
)


def feature_map(g, x):
    return [x if g.chance(0.7) else g("Transpose", x, perm=[0, 2, 3, 1])]


def classifier(g, x):
    means = g("Flatten", g("GlobalAveragePool", x))
    scores = g("Gemm", means, g.weights(10, x.features, fan_in=x.features), g.weights(10), transB=1)
    return [g("Softmax", scores, axis=1) if g.chance() else scores]


def segmenter(g, x):
    return [g("ArgMax", x, axis=1, keepdims=0, dtype=I64), x]


def cropped(g, x):
    return [g("Slice", x, starts=[g.pick(0, 1), 1], ends=[g.pick(-1, 3), 2**31], axes=[1, 2])]


HEADS = (*[feature_map] * 5, classifier, segmenter, cropped)
