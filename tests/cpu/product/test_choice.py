"""Which algorithm a layer gets. Nothing is compiled."""

from dataclasses import replace

import numpy as np
import pytest

from lanewise.cpu.costs import Costs, Cpu
from lanewise.cpu.output import Output
from lanewise.cpu.product.choice import candidates, choose
from lanewise.cpu.product.layer import Layer
from lanewise.graph import View
from lanewise.graph.dims import symbol
from lanewise.lang.host import find_target
from lanewise.ops.windows import Window
from tests.support import noise

CPUS = [Cpu.of(find_target(f"simulated-{name}")) for name in ("avx512", "neon")]
CPUS += [replace(CPUS[1], lanes=8, registers=16)]


def layer_of(side, weights, stride=1):
    size, _, depth, channels = weights.shape
    window = Window.same(side, size, stride)
    outputs = (1, *[window.outputs(side)] * 2)
    is_integer = weights.dtype == np.int8
    x = View.fresh((1, side, side, depth), np.dtype("u1" if is_integer else "f4"))
    out = Output(View.fresh((*outputs, channels), np.dtype("i4" if is_integer else "f4")))
    zero = View.of(np.zeros((), "u1")).broadcast_to(outputs) if is_integer else None
    return Layer(x, View.of(weights[None]), None, out, (window,) * 2, zero=zero)


def matrix_layer(rows, weights):
    x, out = (View.fresh((rows, n), weights.dtype) for n in weights.shape)
    return Layer(x, View.of(weights[None]), None, Output(out))


def name_of(layer, cpu):
    return type(choose(layer, cpu)).__name__


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.lanes)
@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (layer_of(56, noise(3, 3, 64, 64)), "Winograd"),
        (layer_of(symbol("side"), noise(3, 3, 64, 64)), "Winograd"),
        (layer_of(1, noise(3, 3, 64, 64)), "Direct"),
        (layer_of(56, noise(3, 3, 64, 64), stride=2), "Direct"),
        (layer_of(56, noise(3, 3, 3, 64)), "Direct"),
        (layer_of(56, np.ones((3, 3, 64, 64), "f4")), "Direct"),
        (layer_of(56, (20 * noise(1, 1, 64, 64)).astype("i1")), "Int8Direct"),
        (matrix_layer(1024, noise(128, 128)), "Direct"),
        (matrix_layer(1, noise(2048, 2048)), "Direct"),
        (matrix_layer(1024, noise(128, 128) * (noise(128, 128) > 1.2)), "Sparse"),
    ],
)
def test_the_usual_layers(cpu, layer, expected):
    assert name_of(layer, cpu) == expected


def test_weights_that_are_not_constant_are_only_summed_directly():
    layer = layer_of(56, noise(3, 3, 64, 64))
    fed = replace(layer, weights=View.fresh(layer.weights.shape, layer.weights.dtype))
    assert [type(x).__name__ for x in candidates(fed, CPUS[0])] == ["Direct"]


def test_the_choice_follows_the_costs():
    layer, cpu = layer_of(56, noise(3, 3, 64, 64)), CPUS[0]
    assert name_of(layer, replace(cpu, costs=Costs(winograd_transform=100))) == "Direct"


def test_bytes_go_through_winograd_only_where_they_have_no_quicker_dot_product():
    layer, (vnni, dotprod, _) = layer_of(56, (20 * noise(3, 3, 64, 64)).astype("i1")), CPUS
    assert name_of(layer, dotprod) == "Int8Direct"
    assert name_of(layer, replace(dotprod, simulates=("neon",))) == "Winograd"
    assert len(candidates(layer, vnni)) == 2
