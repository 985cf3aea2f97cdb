"""Weights of a few bits give the product of their real values."""

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError
from lanewise.graph import constant
from lanewise.graph.dims import symbol
from lanewise.ops.activations import relu
from lanewise.ops.encodings import Floats, Packed, unpacked
from lanewise.ops.gguf_types import GGUF_TYPES, Gguf
from lanewise.ops.low_bit import LowBitMatMul, LowBitRows
from tests.low_bit import random_gguf
from tests.support import TARGETS, check, compiled, examples, graph_of, kernels_of, noise

KINDS = (*GGUF_TYPES, 2, 4, 8, "float16", "bfloat16")
ALL_TARGETS = [*TARGETS, "simulated-neon"]


def random_matrix(rng, kind, columns):
    """Its encoding, parts and depth."""
    if kind in GGUF_TYPES:
        depth = GGUF_TYPES[kind].weights * int(rng.integers(1, 3))
        return Gguf(kind), [random_gguf(rng, kind, columns, depth)], depth
    if kind in ("float16", "bfloat16"):
        values = noise(columns, depth := int(rng.choice([3, 64, 70])))
        halves = (
            values.astype("f2") if kind == "float16" else (values.view("u4") >> 16).astype("u2")
        )
        return Floats(), [halves], depth
    blocks, size = int(rng.choice([1, 3, 11])), int(rng.choice([16, 32, 96]))
    packed = rng.integers(256, size=(columns, blocks, size * kind // 8), dtype="u1")
    zeros = rng.uniform(0, 2**kind, (columns, blocks)).astype(rng.choice(["u1", "f4"]))
    scales = noise(columns, blocks, dtype=rng.choice(["f2", "f4"])) / 2**kind
    return Packed(kind), [packed, scales, zeros][: rng.integers(2, 4)], blocks * size


def already_rounded(rng, *shape):
    """Numbers that int8 holds exactly, with a scale that changes every 32 of them."""
    levels = rng.integers(-127, 128, shape)
    levels[..., ::16] = rng.choice([-127, 127], levels[..., ::16].shape)
    scales = 2.0 ** rng.integers(-9, -5, shape)[..., np.arange(shape[-1]) // 32]
    return (levels * scales).astype("f4")


def test_the_lowest_bits_come_first():
    assert unpacked(np.uint8([[0x21, 0xF0]]), 4).tolist() == [[1, 2, 0, 15]]
    assert unpacked(np.uint8([0b11100100]), 2).tolist() == [0, 1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(examples(2)))
@pytest.mark.parametrize("kind", KINDS)
def test_the_product_matches_its_definition(kind, seed):
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    target = ALL_TARGETS[(seed // 2 + seed + KINDS.index(kind)) % len(ALL_TARGETS)]
    encoding, parts, depth = random_matrix(rng, kind, columns=int(rng.choice([1, 24, 70, 131])))
    x = already_rounded(rng, *[2] * int(rng.integers(2)), int(rng.choice([1, 7, 13, 200])), depth)
    shape = [symbol(f"n{axis}") if rng.random() < 0.2 else n for axis, n in enumerate(x.shape[:-1])]
    settings = {"target": target, "shapes": [(*shape, depth)]}

    def build(b, x):
        return b.apply(relu, b.apply(LowBitMatMul(encoding, may_round=seed % 2 == 0), x, *parts))

    one, two = (check(build, x, threads=count, **settings) for count in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q6_K", "Q8_0"])
def test_the_largest_sums_do_not_saturate(name, target):
    stored = np.full((3, GGUF_TYPES[name].record.itemsize), 127 if name == "Q8_0" else 255, "u1")
    for field in {"scale", "offset"}.intersection(GGUF_TYPES[name].record.names):
        stored.view(GGUF_TYPES[name].record)[field] = 1
    x = np.full((1, GGUF_TYPES[name].weights), -127, "f4")
    check(lambda b, x: b.apply(LowBitMatMul(Gguf(name), True), x, stored), x, target=target)


def test_rounding_errs_by_half_a_step_of_its_own_run_and_keeps_rows_apart():
    stored = random_gguf(np.random.default_rng(0), "Q4_1", 40, 96)
    x = noise(6, 96) * np.repeat(np.float32([1e-3, 1, 1e3]), 32)
    x[1], x[2], x[3, 5], x[4, 70] = 0, 1e-42, np.nan, np.inf
    graph = graph_of(lambda b, x: b.apply(LowBitMatMul(Gguf("Q4_1"), True), x, stored), x)
    (y,), real = compiled(graph).run([x]), Gguf("Q4_1").real(stored)
    steps = np.abs(x[[0, 5]]).reshape(2, 3, 32).max(-1).repeat(32, -1) / 127
    assert (np.abs(y[[0, 5]] - x[[0, 5]] @ real.T) <= steps / 2 @ np.abs(real).T).all()
    assert not y[1:3].any()
    assert not np.isfinite(y[3:5]).any()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_looked_up_in_the_copy_that_the_product_reads(kind):
    rng = np.random.default_rng(KINDS.index(kind))
    encoding, arrays, _ = random_matrix(rng, kind, columns=128)
    parts, indices = list(map(constant, arrays)), np.int32([[0, 127, -1], [33, 64, 17]])

    def look_up(b, indices):
        return b.apply(LowBitRows(encoding, wraps=True), indices, *parts)

    check(look_up, indices, tolerance=1e-7)
    if kind in GGUF_TYPES:
        tied = graph_of(
            lambda b, x: b.apply(LowBitMatMul(encoding), look_up(b, x), *parts), indices
        )
        assert compiled(tied).whole.linked.program.constants.nbytes == arrays[0].nbytes
    with pytest.raises(ArgumentError, match="table of 128 rows"):
        compiled(graph_of(look_up, indices)).run([indices + 1])


def test_products_of_one_input_round_it_once():
    op, rng = LowBitMatMul(Gguf("Q4_0"), True), np.random.default_rng(0)

    def build(b, x):
        return [b.apply(op, x, random_gguf(rng, "Q4_0", 8, 64)) for _ in range(2)]

    assert kernels_of(build, noise(1, 64)) == ["round_runs", *["low_bit_few_rows"] * 2]
