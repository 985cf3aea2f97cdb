"""Each GGUF type means what the `gguf` package says."""

import numpy as np
import pytest

from lanewise.ops.gguf_types import GGUF_TYPES, Gguf
from tests.low_bit import random_gguf

gguf = pytest.importorskip("gguf")


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_a_type_has_the_values_of_the_gguf_package(name):
    stored = random_gguf(np.random.default_rng(0), name, rows=5, depth=768)
    expected = gguf.dequantize(stored, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(Gguf(name).real(stored).astype("f4"), expected)
