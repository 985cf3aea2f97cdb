"""Weights of a few bits give the product of their real values."""

import numpy as np
import pytest

from lanewise.graph.dims import symbol
from lanewise.ops.activations import relu
from lanewise.ops.encodings import Packed, unpacked
from lanewise.ops.low_bit import LowBitMatMul
from tests.support import TARGETS, check, examples, kernels_of, noise


def test_the_lowest_bits_come_first():
    assert unpacked(np.uint8([[0x21, 0xF0]]), 4).tolist() == [[1, 2, 0, 15]]
    assert unpacked(np.uint8([0b11100100]), 2).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("target", [*TARGETS, "simulated-neon"])
@pytest.mark.parametrize("seed", range(examples(6)))
def test_the_kernel_matches_its_definition(target, seed):
    rng = np.random.default_rng([seed, len(target)])
    bits, dtype = (2, 4, 8)[seed % 3], rng.choice(["f4", "f4", "f2"])
    rows, columns = (1, 2, 13, 1, 200, 5)[seed % 6], int(rng.choice([1, 24, 70, 131]))
    groups, length = int(rng.integers(1, 4)), int(rng.choice([4, 16]))
    packed = rng.integers(256, size=(columns, groups, length), dtype="u1")
    zeros = rng.uniform(0, 2**bits, (columns, groups)).astype(rng.choice(["u1", dtype]))
    scales = noise(columns, groups, dtype=dtype) / 2**bits
    x = noise(*[2] * int(rng.integers(2)), rows, groups * length * 8 // bits, dtype=dtype)
    shape = [symbol(f"n{axis}") if rng.random() < 0.5 else n for axis, n in enumerate(x.shape[:-1])]
    settings = {"target": target, "shapes": [(*shape, x.shape[-1])]}

    def build(b, x):
        return b.apply(relu, b.apply(LowBitMatMul(Packed(bits)), x, packed, scales, zeros))

    one, two = (check(build, x, threads=count, **settings) for count in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert kernels_of(build, x, **settings)[-1].startswith("low_bit_row")
