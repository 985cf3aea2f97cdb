"""Activations, norms and quantisation, in the ways that exporters spell them."""

import numpy as np


def plain_activation(g, x):
    return g(g.pick("Relu", "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Elu", "Softplus"), x)


def relu6(g, x):
    return g("Clip", x, min=0.0, max=6.0)


def silu(g, x):
    return x * g("Sigmoid", x * 1.702 if g.chance(0.3) else x)


def hard_swish(g, x):
    match g.between(0, 2):
        case 0:
            return x * relu6(g, x + 3.0) / 6.0
        case 1 if g.has("HardSwish"):
            return g("HardSwish", x)
    return x * g("HardSigmoid", x, alpha=1 / 6)


def gelu(g, x):
    if g.has("Gelu") and g.chance():
        return g("Gelu", x, approximate=g.pick("none", "tanh"))
    if g.has("Erf") and g.chance():
        return x * (g("Erf", x / 2**0.5) + 1.0) * 0.5
    return 0.5 * x * (1.0 + g("Tanh", (x + x**3.0 * 0.044715) * (2 / np.pi) ** 0.5))


def mish(g, x):
    return x * g("Tanh", g("Softplus", x))


def identity(g, x):
    return g(g.pick("Identity", "Dropout"), x)


ACTIVATIONS = (*[plain_activation] * 4, relu6, silu, hard_swish, gelu, mish, identity)


def activated(g, x):
    return g.one_of(ACTIVATIONS, x)


def layer_norm(g, x):
    scale, bias, epsilon = g.scales(x.features), g.weights(x.features), g.pick(1e-5, 1e-3)
    if g.has("LayerNormalization") and g.chance():
        return g("LayerNormalization", x, scale, bias if g.chance(0.8) else None, epsilon=epsilon)
    mean = g("ReduceMean", x, axes=[-1])
    centred = x - mean
    variance = g("ReduceMean", centred**2.0 if g.chance() else centred * centred, axes=[-1])
    deviation = g("Sqrt", variance + epsilon)
    if g.chance(0.7):
        return centred / deviation * scale + bias
    factor = g("Reciprocal", deviation) * scale  # As tf2onnx has it.
    return x * factor + (g.constant(bias) - mean * factor)


def rms_norm(g, x):
    scale = g.scales(x.features)
    if g.has("RMSNormalization") and g.chance():
        return g("RMSNormalization", x, scale)
    wide = x.cast(np.float32) if g.chance() else x
    deviation = g("Sqrt", g("ReduceMean", wide**2.0, axes=[-1]) + 1e-4)
    y = wide * g("Reciprocal", deviation) if g.chance() else wide / deviation
    return (y if wide is x else y.cast(x.dtype)) * scale


def unit_length(g, x):
    return x / g("Clip", g("ReduceL2", x, axes=[-1]), min=1e-4)


NORMS = (layer_norm, layer_norm, rms_norm, unit_length)


def linear(g, x, features):
    y = x @ g.weights(x.features, features, fan_in=x.features)
    return (y + g.weights(features) if g.chance(0.8) else y).having(features)


def rounded(g, x, integers):
    """Through QuantizeLinear and DequantizeLinear."""
    limits = np.iinfo(integers)
    zero = integers(g.pick(limits.min, limits.min + 128, g.between(limits.min, limits.max)))
    scale = g.dtype.type(g.rng.uniform(0.01, 0.06))
    steps = g("QuantizeLinear", x, scale, zero, dtype=integers)
    return g("DequantizeLinear", steps, scale, zero, dtype=g.dtype)


def rounded_weights(g, *shape, fan_in, axis):
    """Behind DequantizeLinear, with one scale or with one for each channel."""
    by_channel = g.has("DequantizeLinear", "axis") and g.chance()
    scale = g.scales(*shape[axis : axis + by_channel]) / g.dtype.type(64 * fan_in**0.5)
    steps = g.rng.integers(-127, 128, shape, np.int8)
    operands = (steps, scale, np.zeros(scale.shape, np.int8))
    return g("DequantizeLinear", *operands, axis=axis if by_channel else None, dtype=g.dtype)
