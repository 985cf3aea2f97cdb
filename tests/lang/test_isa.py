"""An instruction set that is only an entry in the target table runs on the portable defaults."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import arena
from lanewise.graph.tensor import F32, I32, U8
from lanewise.lang import Target
from lanewise.lang.families import FAMILIES, Family
from lanewise.lang.host import find_target
from lanewise.lang.isa import isa
from lanewise.lang.vec import lanes_of
from tests.lang import test_dots
from tests.lang.primitives import Primitive, run
from tests.support import examples

pytestmark = pytest.mark.skipif(not find_target().has_fma, reason="can't simulate a target")


@pytest.fixture
def plain(monkeypatch):
    baseline = Target("plain", "", "", ("plain",), lanes=4, registers=16)
    monkeypatch.setitem(FAMILIES, "plain", Family(("none",), baseline))
    yield "simulated-plain"
    find_target.cache_clear()


@pytest.mark.parametrize("dot", test_dots.DOTS, ids=str)
def test_dot_products(plain, dot):
    test_dots.test_dot_products_are_exact(plain, dot)


@pytest.mark.parametrize(("dtype", "registers"), [("u1", 4), ("i1", 2), ("i2", 1)])
def test_narrowing(plain, dtype, registers):
    test_dots.test_rounding_and_saturation(plain, dtype, registers)


def test_look_ups(plain):
    test_dots.test_every_entry_of_a_table_is_found(plain)
    table, index = np.arange(100, 132), np.arange(64)[::-1]
    floats = Primitive(lambda i: isa().look_up_floats(table, i), F32)
    np.testing.assert_array_equal(run(floats, plain, index.astype(I32)), table[index % 32])
    picked = Primitive(lambda i: isa().shuffle_bytes(lanes_of(table[:16], U8), i), U8, 4)
    np.testing.assert_array_equal(run(picked, plain, index.astype(U8) % 16), table[index % 16])


@pytest.mark.parametrize("name", ["exp", "log", "rsqrt", "sin", "relu6"])
def test_functions_of_float32_and_float16(plain, name):
    assert {finding.passed for finding in arena.check_operators([name], [plain])} == {True}


@pytest.mark.parametrize("file", ["tiny_resnet8_f32.tflite", "tiny_kws_int8.tflite"])
def test_a_model(plain, zoo, file):
    inputs = zoo.inputs(file)
    (got,), (expected,) = (lw.load(zoo(file), target=x).run(inputs).values() for x in (plain, None))
    np.testing.assert_allclose(got, expected, atol=1e-5 if got.dtype.kind == "f" else 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", arena.operator_names()[:: 1 if examples(1) > 1 else 3])
def test_the_arena(plain, name):
    assert [str(x) for x in arena.check_operators([name], [plain]) if not x.passed] == []
