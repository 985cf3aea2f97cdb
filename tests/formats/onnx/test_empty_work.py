"""The operators that random graphs lack, with open sizes of 0, 1 and 2."""

import itertools
import re

import numpy as np
import onnx
import pytest

import lanewise as lw
from tests.formats.onnx.models import floats, integers, parsed
from tests.support import assert_close, guarded

_CONSTANTS = {
    **{f"w{gates}": floats(2, 16 * gates, 8) for gates in (1, 3, 4)},
    **{f"r{gates}": floats(2, 16 * gates, 16) for gates in (1, 3, 4)},
    "sparse": floats(64, 64) * (floats(64, 64) > 0.8),
    "bytes": integers("i1", 16, 24, low=-60, high=60),
    "filters": integers("u1", 16, 16, 3, 3, high=100),
    "each": integers("u1", 16, 1, 3, 3, high=100),
    "nibbles": integers("u1", 24, 2, 16),
    "scales": floats(48),
    "table": floats(5, 7),
    "scale": np.float32(0.1),
    "zero": np.uint8(3),
    "one": np.int64([1]),
}
_RECURRENT = "<hidden_size=16, direction='bidirectional'>"
_CONVOLVED = "(uint8[a,16,b,c] x) => (y) { y = ConvInteger<pads=[2,2,2,2]"
_QUANTIZED = "q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)"
_GRAPHS = [
    f"(float[a,b,8] x) => (y) {{ y = RNN{_RECURRENT}(x, w1, r1) }}",
    f"(float[a,b,8] x) => (y) {{ y = GRU{_RECURRENT}(x, w3, r3) }}",
    f"(float[a,b,8] x) => (y) {{ y = LSTM{_RECURRENT}(x, w4, r4) }}",
    "(float[a,b,64] x) => (y) { y = MatMul(x, sparse) }",
    "(float[a,b,c] x, float[a,c,d] z) => (y) { y = MatMul(x, z) }",
    "(float[a,b] x, float[c,b] z) => (y) { y = Gemm<transB=1>(x, z) }",
    "(uint8[a,b,16] x) => (y) { y = MatMulInteger(x, bytes, zero) }",
    "(uint8[a,b] x, uint8[b,c] z) => (y) { y = MatMulInteger(x, z, zero, zero) }",
    f"{_CONVOLVED}>(x, filters, zero) }}",
    f"{_CONVOLVED}, group=16>(x, each, zero) }}",
    "(float[a,b] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }",
    "(float[a,b,64] x) => (y) { y = com.microsoft.MatMulNBits<K=64, N=24, bits=4, block_size=32>"
    "(x, nibbles, scales) }",
    f"(float[a,b] x) => (y) {{ {_QUANTIZED} s = Softmax(d) y = QuantizeLinear(s, scale, zero) }}",
    "(float[a,b,c] x) => (y) { y = ArgMax<axis=1>(x) }",
    "(float[a,b,c] x) => (y) { y = ArgMin<axis=2>(x) }",
    *(f"(float[a,b,c] x) => (y) {{ y = Reduce{how}(x, one) }}" for how in ("Sum", "Max", "L2")),
    "(int32[a,b] x) => (y) { y = ReduceProd(x, one) }",
    "(float[a,b,c] x, float[b] s) => (y) { y = InstanceNormalization(x, s, s) }",
    "(float[a,b] x) => (y, z) { w = Concat<axis=1>(x, x) y, z = Split<axis=1, num_outputs=2>(w) }",
    "(int64[a,b] i) => (y) { y = Gather(table, i) }",
    "(float[3,b] x, int64[a,1] i) => (y) { y = GatherND(x, i) }",
    "(float[3,b] x, int64[a,b] i) => (y) { y = GatherElements(x, i) }",
    "(float[3,b] x, int64[a,1] i, float[a,b] u) => (y) { y = ScatterND<reduction='add'>(x, i, u) }",
    "(float[3,b] x, int64[a,b] i, float[a,b] u) => (y) { y = ScatterElements(x, i, u) }",
    "(float[a,2,b,8] q, float[a,2,8,c] k, float[a,2,c,8] v) => (y)"
    "{ s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }",
]


def model_of(text):
    text = text.replace("'", '"')
    results = re.search(r"=> \((.*?)\)", text)
    typed = ", ".join(f"float {name}" for name in results[1].split(", "))
    used = {name: x for name, x in _CONSTANTS.items() if re.search(rf"\b{name}\b", text)}
    model = parsed("g " + text.replace(results[0], f"=> ({typed})"), **used)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    for output in model.graph.output:
        output.ClearField("type")
    return model.SerializeToString()


def array_for(info, sizes):
    shape = [sizes.get(size, size) for size in info.shape]
    if info.dtype.kind == "f":
        return floats(*shape)
    return integers(info.dtype, *shape, low=0, high=2 if info.dtype == np.int64 else 100)


@pytest.mark.parametrize("text", _GRAPHS, ids=lambda text: re.findall(r"= ([\w.]+)", text)[-1])
def test_kernels_give_what_their_definitions_do(text):
    data = model_of(text)
    model, reference = lw.load(data, threads=2), lw.load(data, target="reference")
    names = sorted({size for x in model.inputs for size in x.shape if isinstance(size, str)})
    for values in itertools.product((0, 1, 2), repeat=len(names)):
        sizes = dict(zip(names, values, strict=True))
        feed = {x.name: guarded(array_for(x, sizes)) for x in model.inputs}
        try:
            expected = reference.run(feed)
        except lw.ArgumentError:
            assert "Arg" in text, "only the position of an extreme needs an element"
            with pytest.raises(lw.ArgumentError):
                model.run(feed)
            continue
        for name, got in model.run(feed).items():
            assert_close(got, expected[name])
