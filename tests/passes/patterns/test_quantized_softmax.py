import numpy as np
import pytest

from lanewise.graph import Quant
from lanewise.ops.casts import dequantize, quantize
from lanewise.passes.patterns.quantized_softmax import find_quantized_softmax
from tests.passes.spelling import Spelled, operators_after


@pytest.mark.parametrize(
    ("beta", "result", "is_found"),
    [
        (0.5, Quant(1 / 256, -128), True),
        (-0.5, Quant(1 / 256, -128), False),
        (0.5, Quant(1 / 255, -128), False),
        (0.5, Quant(1 / 256, 0), False),
    ],
)
def test_only_the_usual_steps_are_found(beta, result, is_found):
    def spelling(q):
        real = Spelled(q.b, dequantize(q.b, q.tensor, Quant(0.1, 3)))
        return Spelled(q.b, quantize(q.b, (real * beta).softmax().tensor, result, q.tensor.dtype))

    q = np.arange(-100, 100, 10, np.int8).reshape(2, 10)
    names = operators_after(find_quantized_softmax, spelling, q)
    assert (names == ["quantized_softmax"]) == is_found
