"""A seed's model: its scheme, its inputs, and a few motifs one after another."""

import contextlib

import numpy as np

from tests.generated.comparing import RuntimeRefusesError
from tests.generated.tflite import control, layers, movement  # noqa: F401
from tests.generated.tflite.files import Function
from tests.generated.tflite.motifs import MOTIFS, need
from tests.generated.tflite.network import INTEGER_SCHEMES, Network

_SCHEMES = {
    "float": 0.5,
    "float16": 0.06,
    "dynamic": 0.12,
    "int8": 0.17,
    "uint8": 0.08,
    "int16": 0.07,
}
_ATTEMPTS = 20


def generate(seed):
    """The model, and whether it is spelled as the first converter did."""
    rng = np.random.default_rng(seed)
    scheme = rng.choice([*_SCHEMES], p=[*_SCHEMES.values()]).item()
    is_open, is_large = rng.random() < 0.3, rng.random() < 0.08
    net = Network(rng, scheme, 3 if is_open else 1, scheme == "uint8" or rng.random() < 0.25)
    hazard = net.pick(None, None, "zeros", "offset", "wide", "nan", "infinite")
    hazard = hazard if scheme not in INTEGER_SCHEMES or hazard == "zeros" else None
    x = _first(net, [_values(net, shape, hazard) for shape in _shapes(net, is_large)])
    opening = [layers.centring] * (hazard == "offset" and net.chance(0.7))
    if is_large:
        opening += [layers.wide_convolution if x.shape[-1] > 16 else layers.inverted_residual]
        opening += [layers.partial_convolution] * (x.shape[-1] > 16 and net.chance(0.2))
    length = len(opening) + net.pick(0, 1) if is_large else len(opening) + net.pick(1, 1, 2, 2, 3)
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(RuntimeRefusesError):
            y = (opening.pop(0) if opening else _motif_for(net, x))(net, x)
            need(0 < y.rank <= 4)
            net.earlier.append(x := y)
        if len(net.earlier) >= length:
            break
    outputs = [y for y in net.earlier[:-1] if net.chance(0.25)]
    outputs.append(net.dequantized(x) if net.chance(0.3) else x)
    if net.chance(0.3):
        with contextlib.suppress(RuntimeRefusesError):
            outputs += layers.ranking(net, net.pick(x, net.inputs[0]))
    return Function(net.inputs, list(dict.fromkeys(outputs))), net.is_old


def _motif_for(net, x):
    weights = np.array([each.weight * (x.rank in each.ranks) for each in MOTIFS])
    return MOTIFS[net.rng.choice(len(MOTIFS), p=weights / weights.sum())].build


def _shapes(net, is_large):
    """One for each run. After the first, the open sizes are tiny."""
    if is_large:
        shape = net.pick(
            [1, net.size(16, 30), net.size(16, 30), net.pick(32, 48)],
            [1, net.size(40, 44), net.size(40, 44), net.pick(8, 16)],
        )
    else:
        sides = [net.pick(1, 2, 3, 5, 8, 13, net.size(1, 40)) for _ in range(net.pick(0, 1, 2, 2))]
        shape = [net.pick(1, 1, 2, 5), *sides, net.pick(1, 2, 3, 4, 8, 16, 19)]
    opened = [net.chance(0.6) for _ in shape[:-1]] + [net.chance(0.1)]
    tiny = (0, 1, 1, 2, 2, 3, 7)
    others = (
        [net.pick(*tiny) if is_open else size for size, is_open in zip(shape, opened, strict=True)]
        for _ in range(net.runs - 1)
    )
    return [shape, *others]


def _values(net, shape, hazard):
    x = net.normal(*shape)
    few = net.rng.random(shape) < max(2 / max(x.size, 8), 1e-4)
    match hazard:
        case "zeros":
            x[net.rng.random(shape[: net.pick(-1, len(shape))]) < 0.8] = 0
        case "offset":
            x += 4096
        case "wide":
            x[few] *= 1e9
        case "nan":
            x[few] = np.nan
        case "infinite":
            x[few] *= np.inf
    return x


def _first(net, runs):
    """The input. That of an integer model is quantised by its caller, or by its first operator."""
    x = net.given(runs)
    if net.scheme in INTEGER_SCHEMES and net.chance(0.3):
        return net.quantized(x)
    if net.scheme in INTEGER_SCHEMES:
        x.quant = net.fitted(x)
        x.runs = [net.steps(run, x.quant) for run in x.runs]
    return x
