"""The primitives for bytes against NumPy, and their code for ARM, which is only compiled."""

import numpy as np
import pytest

from lanewise.cpu.product.int8.packing import fitting_part
from lanewise.cpu.schedule.tables import plan
from lanewise.graph.tensor import I32
from lanewise.lang.dots import INT8, INT16, MOST_PAIR_WEIGHT, UINT8, UINT8_IN_PAIRS
from lanewise.lang.families import target_for
from lanewise.lang.saturation import nearest_int32, saturate
from lanewise.llvm.compiler import compile_assembly
from lanewise.ops.integer_products import IntegerConv
from lanewise.ops.requantization import LookUp
from lanewise.ops.windows import Window
from tests.lang.primitives import Primitive, run
from tests.quantized import VARIANTS, random_bytes
from tests.support import check, graph_of

DOTS = [INT16, INT8, UINT8, UINT8_IN_PAIRS]


@pytest.mark.parametrize("target", VARIANTS)
@pytest.mark.parametrize("dot", DOTS, ids=str)
def test_dot_products_are_exact(target, dot):
    rng = np.random.default_rng(0)
    total, x = random_bytes(rng, 256, I32), random_bytes(rng, (256, dot.depth), dot.inputs)
    w = fitting_part(random_bytes(rng, x.shape, dot.weights), dot).astype(dot.weights)
    primitive = Primitive(lambda *operands: dot.add(*operands), I32)
    got = run(primitive, target, total, x.view(I32).ravel(), w.view(I32).ravel())
    np.testing.assert_array_equal(got, (total + (x.astype(int) * w).sum(1)).astype(I32))


def test_light_weights_are_cut_only_where_a_pair_could_saturate():
    pairs = np.stack(np.meshgrid(*[np.arange(-128, 128, dtype="i1")] * 2), -1).reshape(-1, 2)

    def fits(weights):
        sums = (weights.clip(0, None).sum(1, int), -weights.clip(None, 0).sum(1, int))
        return np.maximum(*sums) <= MOST_PAIR_WEIGHT

    part = fitting_part(pairs, UINT8_IN_PAIRS)
    assert np.iinfo("i2").max >= 255 * MOST_PAIR_WEIGHT
    assert fits(part).all()
    np.testing.assert_array_equal((part == pairs).all(1), fits(pairs))


@pytest.mark.parametrize("target", VARIANTS)
@pytest.mark.parametrize(("dtype", "registers"), [("u1", 4), ("i1", 2), ("u1", 1), ("i2", 4)])
def test_rounding_and_saturation(target, dtype, registers):
    x = np.r_[np.arange(-300, 300, 0.5), -1e9, 1e9, -32769, 32768, 65536].astype("f4")
    dtype = np.dtype(dtype)
    got = run(Primitive(lambda x: saturate(nearest_int32(x), dtype), dtype, registers), target, x)
    np.testing.assert_array_equal(got, np.rint(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max))


@pytest.mark.parametrize("target", VARIANTS)
def test_every_entry_of_a_table_is_found(target):
    table = np.random.default_rng(0).permutation(256).astype("u1")
    check(lambda b, x: b.apply(LookUp(), x, table), np.arange(301).astype("i1"), target=target)


@pytest.mark.parametrize("features", [("neon", "dotprod"), ("neon",)])
def test_code_for_arm(features):
    neon = target_for("neon", "aarch64-unknown-linux-gnu", features)
    x, zeros = np.zeros((1, 4, 4, 16), "u1"), (np.uint8(1), np.int8(0))

    def build(b, x):
        x = b.apply(LookUp(), x, np.arange(256, dtype="u1"))
        filters = {groups: np.ones((16, 3, 3, 16 // groups), "i1") for groups in (1, 16)}
        return [b.apply(IntegerConv((Window(3),) * 2, n), x, w, *zeros) for n, w in filters.items()]

    kernels = plan(graph_of(build, x), neon).kernels
    look_up, *products = (compile_assembly(str(k.trace("f", neon)), neon) for k in kernels)
    assert "tbl" in look_up
    assert [("sdot" in code) for code in products] == ["dotprod" in features] * 2
