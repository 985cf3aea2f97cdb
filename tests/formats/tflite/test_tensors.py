"""Weights in each of the format's encodings."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.assembler import Assembler
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.flatbuffer import Variant
from lanewise.formats.tflite.tensors import value_of
from lanewise.graph import Quant
from tests.formats.tflite.models import (
    ORDINARY,
    OneOperator,
    assert_close,
    const,
    given,
    litert,
    ours,
)  # fmt: skip


def restored_as(model, index, type_name, raw):
    """Gives a constant of the first subgraph another type and other bytes."""
    tensor = model.subgraphs[0].tensors[index]
    tensor.type, tensor.buffer = schema.TYPES.index(type_name), model.buffer(raw)
    return tensor


def nibbles(values):
    flat = np.pad(values.ravel(), (0, values.size % 2)).astype(np.uint8) & 15
    return flat[::2] | flat[1::2] << 4


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_int4_weights(draw, kind):
    spatial = (1, 1) if kind == "CONV_2D" else ()
    x, values = draw.operand((2, *spatial, 6), "int8"), draw.rng.integers(-8, 8, (3, *spatial, 6))
    weights = const(values.astype("int8"), Quant(1 / 16))
    options = {"stride_w": 1, "stride_h": 1} if spatial else {}
    inputs, output = [x, weights, draw.bias(3, x, weights)], ("int8", draw.quant("int8", 4))
    model = OneOperator(kind, inputs, [output], options).assemble()
    restored_as(model, 1, "int4", nibbles(values))
    assert_close(ours(model.to_bytes(), [x.value]), litert(model.to_bytes(), [x.value]), steps=1)


@pytest.mark.parametrize("none", [{"zero_points": -1}, {}])
def test_weights_quantised_in_blocks(draw, none):
    x, values = draw.operand((2, 64)), draw.rng.integers(-8, 8, (4, 64))
    scales = draw.floats(4, 2, low=0.1, high=1).astype(np.float16)
    model = OneOperator("FULLY_CONNECTED", [x, const(values), None], ["float32"]).assemble()
    details = {"scales": model.subgraphs[0].constant(scales), "block_size": 32, **none}
    weights = restored_as(model, 1, "int4", nibbles(values))
    weights.quantization = schema.Quantization(details=Variant(schema.BLOCKWISE, details))
    expected = x.value @ (values * scales.astype(float).repeat(32, axis=1)).T
    exact = lw.load(model.to_bytes(), target="reference")(x.value)
    assert_close([exact], [expected.astype(np.float32)])
    # As in LiteRT, the input may be rounded to 8 bits.
    fast = lw.load(model.to_bytes())
    assert fast.profile({"tensor_0": x.value}, repeats=1)[-1].kernel == "low_bit_few_rows"
    assert abs(fast(x.value) - expected).max() < abs(expected).max() / 64


@pytest.mark.parametrize(
    ("type_name", "raw", "expected"),
    [
        ("int4", [0x8F, 0x07], [-1, -8, 7]),
        ("uint4", [0x8F, 0x07], [15, 8, 7]),
        ("int2", [0b00_01_10_11], [-1, -2, 1]),
        ("bfloat16", [0x80, 0x3F, 0x20, 0xC0, 0, 0], [1, -2.5, 0]),
        ("bool", [0, 1, 7], [False, True, True]),
    ],
)
def test_narrow_types(type_name, raw, expected):
    value = value_of(schema.Tensor((3,), schema.TYPES.index(type_name)), np.uint8(raw))
    assert value.tobytes() == np.array(expected, value.dtype).tobytes()


def sparse_model(indices=(0, 2, 1), segments=(0, 2, 3)):
    """A 4 by 6 matrix in blocks of 2 by 2, of which three are stored."""
    model = OneOperator("DENSIFY", [const(np.zeros((4, 6), "f"))], ["float32"]).assemble()
    lists = (Variant(1, {"values": segments}), Variant(3, {"values": indices}))
    dense = schema.DimensionMetadata(dense_size=2)
    levels = (dense, schema.DimensionMetadata(1, 0, *lists), dense, dense)
    tensor = restored_as(model, 0, "float32", np.arange(1, 13, dtype="f"))
    tensor.sparsity = schema.Sparsity((0, 1, 2, 3), (0, 1), levels)
    return model.to_bytes()


def test_sparse_blocks():
    assert_close(ours(sparse_model(), []), litert(sparse_model(), [], kernels=ORDINARY))


@pytest.mark.parametrize(
    "damage",
    [
        {"indices": (0, 3, 1)},
        {"segments": (0, 2, 4)},
        {"segments": (0, 4, 3)},
        {"segments": (0, 3)},
    ],
)
def test_damaged_sparse_weights(damage):
    with pytest.raises(lw.ModelError, match=r"DENSIFY #0: .*sparse encoding"):
        lw.load(sparse_model(**damage))


def test_data_after_the_flatbuffer(draw):
    x, weights = draw.operand((2, 3)), draw.floats(3)
    model = OneOperator("ADD", [x, const(weights)], ["float32"]).assemble()
    model.buffers[1] = schema.Buffer(offset=4097, size=weights.nbytes)
    data = model.to_bytes().ljust(4097, b"\0") + weights.tobytes()
    assert_close(ours(data, [x.value]), [x.value + weights])
    with pytest.raises(lw.ModelError, match="cut short"):
        lw.load(data[:-1])


def test_plain_weights_share_the_file_s_memory(draw):
    data = OneOperator(
        "ADD", [given(draw.floats(9)), const(draw.floats(9))], ["float32"]
    ).to_bytes()
    file = File(data)
    tensor = file.model.subgraphs[0].tensors[1]
    assert np.shares_memory(value_of(tensor, file.buffer(tensor.buffer)), np.frombuffer(data, "B"))


def test_a_cast_to_bfloat16_rounds():
    model, values = Assembler(), np.float32([1.003, 257, -259, 3.4e38, np.nan])
    main = model.subgraph()
    x, narrow, y = (main.tensor((5,), dtype) for dtype in ("float32", "bfloat16", "float32"))
    main.operator("CAST", [x], [narrow])
    main.operator("CAST", [narrow], [y])
    main.connect([x], [y])
    data = model.to_bytes()
    assert_close(ours(data, [values]), litert(data, [values]), error=0)


@pytest.mark.parametrize("target", [None, "reference"])
def test_bfloat16_in_and_out(target):
    model, values = Assembler(), np.float32([1.1, 0.3, -3.7, 300.1]).astype(bfloat16)
    main = model.subgraph()
    x, bent, y = (main.tensor((4,), "bfloat16") for _ in range(3))
    main.operator("TANH", [x], [bent])
    main.operator("MAXIMUM", [x, bent], [y])
    main.connect([x], [y])
    (expected,) = litert(data := model.to_bytes(), [values])
    loaded = lw.load(data, target=target)
    assert target or {step.runs_on for step in loaded.steps()} == {"kernel"}
    for each in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert (each(values).dtype, each(values).tolist()) == (bfloat16, expected.tolist())
