import math
from dataclasses import replace

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.cpu.recurrent.gate_products import IntegerWeights
from lanewise.cpu.recurrent.lowering import packed_integer_gates
from lanewise.graph import constant
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.lang.host import find_target
from lanewise.ops.recurrent import GRU, LSTM, RNN, Activation
from tests.quantized import VARIANTS
from tests.support import (
    TARGETS,
    assert_close,
    check,
    compiled,
    examples,
    graph_of,
    noise,
    run_guarded,
)

HARD = Activation("hard_sigmoid", 0.2, 0.5)
LAYERS = [
    (LSTM(), ()),
    (LSTM(reverse=True, cell_clip=0.4, derived="input"), ("peepholes",)),
    (LSTM(projection_clip=0.3, derived="forget"), ("projection", "projection_bias")),
    (LSTM(reverse=True, gate=HARD, gate_clip=0.7), ("lengths",)),
    (GRU(), ("recurrent_bias",)),
    (GRU(resets_product=True, reverse=True), ("recurrent_bias", "lengths")),
    (RNN(activation=Activation("relu")), ()),
]


def layer(op, extras, time, batch, units, seed=0):
    """A function that builds the layer with random weights, and arrays to run it on."""
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.normal(0, 0.3, shape).astype("f4")

    size, width = units + 3 * ("projection" in extras), op.gate_count * units
    weights = constant(normal(width, size))
    shapes = op.extra_shapes(units, size)
    fixed = {name: constant(normal(*shapes[name])) for name in extras if name in shapes}

    def build(b, x, lengths, *states):
        given = (fixed.get(name, lengths) for name in extras)
        return b.apply_all(replace(op, extras=extras), x, weights, *states, *given)

    states = [normal(batch, size), normal(batch, units)][: op.state_count]
    return build, [normal(time, batch, width), rng.integers(time + 1, size=batch), *states]


@pytest.mark.parametrize("seed", range(examples(2 * len(LAYERS))))
def test_kernels_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    time, batch, units = (int(rng.choice(x)) for x in ([1, 4, 7], [1, 1, 2, 7], [3, 16, 37]))
    build, arrays = layer(*LAYERS[seed % len(LAYERS)], time, batch, units, seed)
    check(build, *arrays, target=TARGETS[seed % len(TARGETS)])


@pytest.mark.parametrize(("time", "batch"), [(0, 1), (30, 15)])
def test_open_sizes_and_threads(time, batch):
    build, arrays = layer(LSTM(), (), time, batch, 32)
    t, n = symbol("time"), symbol("batch")
    shapes = [(t, n, 128), (n,), (n, 32), (n, 32)]
    one, three = (check(build, *arrays, shapes=shapes, threads=count) for count in (1, 3))
    for pair in zip(one, three, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_is_an_error(length):
    build, arrays = layer(RNN(), ("lengths",), 4, 2, 3)
    arrays[1][1] = length
    with pytest.raises(ArgumentError, match="from 0 to 4"):
        compiled(graph_of(build, *arrays)).run(arrays)


def test_a_state_of_the_wrong_size_is_refused():
    build, arrays = layer(GRU(), (), 4, 2, 3)
    with pytest.raises(ArgumentError, match="shapes of the state"):
        graph_of(build, *arrays[:2], np.zeros((2, 4), "f4"))


@pytest.mark.parametrize("op", [LSTM(), GRU(resets_product=True, reverse=True)])
def test_threads_share_the_units_of_a_large_layer(op):
    units = math.isqrt(find_target(None).l2_bytes // 16) | 1
    shapes = [(symbol("time"), 2, op.gate_count * units), (2,), *[(2, units)] * op.state_count]
    for time in (0, 3):
        build, arrays = layer(op, (), time, 2, units)
        one, three = (check(build, *arrays, shapes=shapes, threads=count) for count in (1, 3))
        np.testing.assert_array_equal(one[0], three[0])
    steps = compiled(graph_of(build, *arrays, shapes=shapes)).steps()
    assert "recur_once" in [step.kernel for step in steps]


@pytest.mark.parametrize("target", [*VARIANTS, "simulated-neon"])
@pytest.mark.parametrize(("units", "batch", "most"), [(64, 1, 127), (67, 5, 255), (301, 2, 127)])
def test_weights_of_8_bits_meet_a_state_of_16(target, units, batch, most):
    rng = np.random.default_rng(units)
    scales = rng.uniform(0.1, 1, 4 * units).astype("f4") / (most * units**0.5)
    steps = rng.integers(-most, most + 1, (4 * units, units))
    steps[0] = most  # With a state of ones, this is the largest sum that there can be.
    weights = steps.astype("f4") * scales[:, None]
    x, cell = noise(3, batch, 4 * units), noise(batch, units)

    def build(b, x, *states):
        return b.apply_all(LSTM(extras=("scales",)), x, weights, *states, scales)

    graph = graph_of(build, x, cell, cell)
    executable = compiled(graph, target)
    for output in (np.ones_like(cell), np.zeros_like(cell), np.where(cell > 2, np.nan, cell)):
        arrays = [x, output, cell]
        for pair in zip(run_guarded(executable, *arrays), interpret(graph, arrays), strict=True):
            assert_close(*pair, tolerance=1e-4)
    assert isinstance(
        packed_integer_gates(weights.reshape(4, units, -1), scales, 8), IntegerWeights
    )
