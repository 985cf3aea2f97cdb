"""Products in 16 and 8 bits, against float64."""

import numpy as np
import pytest

from lanewise.cpu.costs import Cpu
from lanewise.cpu.product.narrow import product_options
from lanewise.graph.dims import symbol
from lanewise.graph.interpreter import interpret
from lanewise.lang.dots import BFLOAT16, INT16, UINT8_IN_PAIRS, narrow_dots
from lanewise.lang.families import target_for
from lanewise.lang.host import find_target
from lanewise.ops.activations import relu
from lanewise.ops.bfloat16 import bfloat16_bits, bfloat16_values
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.matmul import MatMul
from lanewise.ops.rounded import Rounded, Rounding, depth_axis
from lanewise.ops.softmax import Softmax
from lanewise.ops.windows import Window
from lanewise.passes.narrowing import Option, narrow, worthwhile
from tests.support import TARGETS, check, compiled, graph_of, noise, rng, run_guarded

_PLAIN = ["avx2-avxvnni", "simulated-neon"] if "avx2" in TARGETS else []
#: Each arithmetic of the best target, and of those that have others.
WAYS = [
    pytest.param(target, dot, id=f"{target}-{dot.name}")
    for target in [TARGETS[0], *_PLAIN]
    for dot in narrow_dots(find_target(target))
]
#: On normal numbers.
ERRORS = {"int16": 2e-4, "bfloat16": 3e-3, "int8": 1e-2, "paired-int8": 1.3e-2}


def narrowed(build, dot, *arrays, shapes=None):
    """With every layer on `dot`, in short blocks."""

    def options(node):
        depth = node.inputs[1].shape[depth_axis(node.op)]
        return [
            Option(None, 2),
            Option(Rounding.of(dot, depth, depth if dot == BFLOAT16 else 72), 1),
        ]

    return narrow(graph_of(build, *arrays, shapes=shapes), "8-bit", options)


def run(build, target, dot, *arrays, shapes=None):
    graph = narrowed(build, dot, *arrays, shapes=shapes)
    assert any(isinstance(node.op, Rounded) for node in graph.nodes)
    return run_guarded(compiled(graph, target), *arrays)[0]


def error(got, expected, axis=None):
    expected = expected.astype(float)
    return np.max(np.linalg.norm(got - expected, axis=axis) / np.linalg.norm(expected, axis=axis))


def times(weights, *bias):
    return lambda b, x: b.apply(MatMul(), x, weights, *bias)


@pytest.mark.parametrize(("target", "dot"), WAYS)
def test_a_convolution_with_groups_edges_and_uneven_blocks(target, dot):
    x, op = noise(2, 4, 7, 2 * 82), Conv((Window(2, before=1), Window(3, 2, before=1, after=1)), 2)

    def build(b, x):
        return b.apply(op, x, noise(2 * 11, 2, 3, 82), noise(22))

    got = run(build, target, dot, x)
    assert error(got, *interpret(graph_of(build, x), [x])) < ERRORS[dot.name]
    assert error(got, *interpret(narrowed(build, dot, x), [x])) < ERRORS[dot.name] / 10


@pytest.mark.parametrize("precision", ["16-bit", "8-bit"])
@pytest.mark.parametrize("window", [Window(2, 2), Window(3, 2, before=1)])
def test_a_transposed_convolution(precision, window):
    x, op = noise(1, 40, 128), ConvTranspose((window,))
    graph = graph_of(lambda b, x: b.apply(op, x, noise(64, window.size, 128), noise(64)), x)
    executable = compiled(graph, precision=precision)
    assert executable.steps()[-1].name != op.name or not narrow_dots(find_target())
    assert error(*run_guarded(executable, x), *interpret(graph, [x])) < 1.3e-2


@pytest.mark.parametrize(("target", "dot"), WAYS)
def test_rows_keep_to_themselves_whatever_they_hold(target, dot):
    weights, x = noise(150, 20), noise(13, 150)
    x[:4] *= np.array([[1e-25], [1e25], [1e-3], [1e4]], "f4")
    x[4], x[5] = abs(x[4]), -abs(x[5])
    x[8], x[9, 149], x[10, 0], x[11, 75], x[12, 3] = 0, np.nan, np.inf, -np.inf, -np.nan
    got = run(times(weights), target, dot, x, shapes=[(symbol("n", 4), 150)])
    assert error(got[:8], x[:8].astype(float) @ weights, axis=1) < 2 * ERRORS[dot.name]
    assert not got[8].any()
    assert not np.isfinite(got[9:]).any()


@pytest.mark.parametrize(("target", "dot"), WAYS[:3])
def test_an_input_without_weights_may_be_of_any_size(target, dot):
    weights, x = noise(150, 20), noise(13, 150)
    weights[7], x[:, 7] = 0, 1e18
    assert error(run(times(weights), target, dot, x), x @ weights) < 1.5 * ERRORS[dot.name]


@pytest.mark.parametrize(("target", "dot"), WAYS)
def test_the_largest_sums_are_exact(target, dot):
    signs = np.where(rng.random((150, 20)) < [0, 1, *[0.5] * 18], 1, -1).astype("f4")
    x = signs.T[:13].copy()
    got = run(times(signs), target, dot, x, shapes=[(symbol("n", 4), 150)])
    np.testing.assert_allclose(got, x @ signs, atol=150 * ERRORS[dot.name])


@pytest.mark.parametrize(("target", "dot"), [x for x in WAYS if x.values[1] == BFLOAT16])
def test_a_product_of_two_activations(target, dot):
    a, b = noise(2, 5, 34), noise(2, 34, 19)
    got = run(lambda builder, a, b: builder.apply(MatMul(), a, b), target, dot, a, b)
    assert error(got, a @ b) < ERRORS[dot.name]


@pytest.mark.parametrize("target", [TARGETS[0], *_PLAIN[:1]])
def test_large_values_that_meet_zeros_spoil_no_others(target):
    a, b = noise(256, 256), noise(256, 256)
    a[:, 200:], b[200:] = 0, 1e6
    graph = graph_of(lambda builder, a, b: builder.apply(MatMul(), a, b), a, b)
    (got,) = compiled(graph, target, precision="16-bit").run([a, b])
    assert error(got, a @ b) < ERRORS["bfloat16"]


@pytest.mark.skipif(INT16 not in narrow_dots(find_target()), reason="int16 is no quicker here")
def test_int16_beats_bfloat16_where_large_inputs_meet_small_weights():
    sizes = np.exp2(rng.integers(-12, 13, 150)).astype("f4")
    x, weights = noise(13, 150) * sizes, noise(150, 20) / sizes[:, None]
    coarse = [bfloat16_values(bfloat16_bits(y)).astype(float) for y in (x, weights)]
    truth = x.astype(float) @ weights
    assert error(run(times(weights), None, INT16, x), truth) < error(np.matmul(*coarse), truth) / 4


@pytest.mark.parametrize(("target", "dot"), [x for x in WAYS if x.values[1].depth == 4])
def test_sums_of_bytes_are_exact(target, dot):
    rounding = Rounding.of(dot, 128, 64)
    x = rounding.activations(np.sign(noise(5, 128)))
    weights = rounding.weights(np.r_[np.ones((1, 128)), -np.ones((1, 128)), noise(9, 128)]).T
    check(lambda b, x: b.apply(Rounded(MatMul(), rounding), x, weights), x, target=target)


def test_pairs_of_weights_never_saturate():
    rounding = Rounding(UINT8_IN_PAIRS, 4)
    values = rounding.weights(noise(100_000, 4))[:, :1].copy().view("i1").reshape(-1, 2)
    assert values.clip(0, None).sum(1).max() <= 128
    assert values.clip(None, 0).sum(1).min() >= -128


@pytest.mark.parametrize("precision", ["16-bit", "8-bit"])
def test_a_chain_of_layers_gives_the_same_bits_on_any_threads(precision):
    x, same = noise(1, 48, 48, 64), Window(3, before=1, after=1)

    def build(b, x):
        x = b.apply(relu, b.apply(Conv((Window(1),) * 2), x, noise(128, 1, 1, 64)))
        return b.apply(Conv((Window(1), same)), x, noise(32, 1, 3, 128))

    graph = graph_of(build, x)
    alone, shared = (compiled(graph, None, n, precision).run([x])[0] for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    assert error(alone, *interpret(graph, [x])) < (5e-3 if precision == "16-bit" else 2e-2)


@pytest.mark.parametrize("precision", ["16-bit", "8-bit"])
def test_the_step_that_makes_rows_rounds_them(precision):
    x = noise(120, 256)

    def build(b, x):
        x = b.apply(relu, times(noise(256, 256))(b, b.apply(Softmax(1), x)))
        return times(noise(256, 128))(b, x)

    executable = compiled(graph := graph_of(build, x), precision=precision)
    assert len(executable.steps()) == 3
    assert error(*run_guarded(executable, x), *interpret(graph, [x])) < 2e-2


def test_patches_of_an_open_number_of_channels():
    x, op = noise(1, 32, 32, 3), Conv((Window(16, 16),) * 2)
    shapes = [(1, 32, 32, symbol("channels"))]
    graph = graph_of(lambda b, x: b.apply(op, x, noise(96, 16, 16, 3)), x, shapes=shapes)
    executable = compiled(graph, precision="8-bit")
    assert executable.steps()[-1].name != "conv" or not narrow_dots(find_target())
    assert error(*run_guarded(executable, x), *interpret(graph, [x])) < 2e-2


@pytest.mark.parametrize(
    ("name", "in_16", "in_8"),
    [
        ("avx512", "bfloat16", "int8"),
        ("avx512-avx512bf16", "int16", "int8"),
        ("avx2-avxvnni", "int16", "paired-int8"),
        ("neon", "bfloat16", "int8"),
        ("neon-bf16", "float32", "int8"),
        ("neon-bf16-dotprod", "float32", "float32"),
    ],
)
def test_each_cpu_takes_its_quickest_and_leaves_small_layers(name, in_16, in_8):
    def chosen(rows, depth, columns):
        (node,) = graph_of(times(noise(depth, columns)), noise(rows, depth)).nodes
        options = product_options(node, Cpu.of(target_for(name, "")))
        return [worthwhile(options, x)[-1].arithmetic for x in ("bfloat16", "paired-int8")]

    assert chosen(128, 768, 768) == [in_16, in_8]
    assert chosen(1000, 4, 64) == chosen(1, 32, 2) == ["float32"] * 2
