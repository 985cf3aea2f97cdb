"""Files that are damaged, past a limit, or in need of something missing."""

import contextlib
import struct

import numpy as np
import pytest

import lanewise as lw
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.assembler import Assembler
from lanewise.formats.tflite.flatbuffer import Variant, encode
from lanewise.formats.tflite.reader import read_tflite
from lanewise.graph import Quant, Tensor
from tests.formats.tflite.models import OneOperator, const, given, given_ints, ints
from tests.support import examples


def convolution():
    """Its tensors are the input, the filters, the bias and the output."""
    x, filters = given(np.zeros((1, 4, 4, 2), "b"), Quant(1.0)), np.ones((3, 1, 1, 2), "b")
    inputs = [x, const(filters, Quant((1.0, 1.0, 1.0), (0, 0, 0), 0)), ints([1, 2, 3])]
    options = {"stride_w": 1, "stride_h": 1}
    return OneOperator("CONV_2D", inputs, [("int8", Quant(1.0))], options).assemble()


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("options", {"stride_w": 0}, "stride_w is 0, but must be positive"),
        ("options", {"dilation_h_factor": -1}, "dilation_h_factor is -1"),
        ("options", {"padding": 2}, "padding is 2, but must be 0 to 1"),
        ("options", {"fused_activation_function": 9}, "fused_activation_function is 9"),
        ("operator", {"inputs": (0, 9, 2)}, "tensor 9, but there are 4"),
        ("operator", {"inputs": (0, -2, 2)}, "tensor -2"),
        ("operator", {"inputs": (0, -1, 2)}, "input 1 is missing"),
        ("operator", {"inputs": (3, 1, 2)}, "nothing has computed it"),
        ("operator", {"inputs": (0, 1, 2, 2)}, "4 inputs, but takes 3"),
        ("operator", {"outputs": (-1,)}, "tensor -1"),
        ("operator", {"outputs": ()}, "0 outputs"),
        ("input", {"shape": (2**30, 2**30, 2**30, 2)}, "tensor_bytes"),
        ("input", {"shape": (1, -4, 4, 2)}, "negative size"),
        ("input", {"shape": (1, 4, 4, 3)}, "channels"),
        ("input", {"shape": (4, 4, 2)}, "needs 4 axes"),
        ("filters", {"shape": (3, 1, 2, 2)}, "takes 12 bytes, but has 6"),
        ("filters", {"buffer": 7}, "buffer 7"),
        ("output", {"type": schema.TYPES.index("int32"), "quantization": None}, "is int32"),
        ("input", {"quantization": schema.Quantization(scale=(0,))}, "a scale of 0"),
        ("output", {"quantization": schema.Quantization(scale=(0,))}, "a scale of 0"),
        ("scales", {"scale": (1, np.nan, 1)}, "a scale is nan"),
        ("scales", {"scale": (1, -1, 1)}, "a scale is -1"),
        ("scales", {"zero_point": (0, 0)}, "3 scales, but 2 zero points"),
        ("scales", {"zero_point": (0, 200, 0)}, "200 does not fit int8"),
        ("scales", {"quantized_dimension": 3}, "do not fit axis 3"),
    ],
)
def test_damage_is_blamed_on_the_node(part, changes, message):
    model = convolution()
    (operator,), (x, filters, _, y) = model.subgraphs[0].operators, model.subgraphs[0].tensors
    parts = {"operator": operator, "input": x, "filters": filters, "output": y}
    fields = {name: vars(each) for name, each in (parts | {"scales": filters.quantization}).items()}
    (fields | {"options": operator.builtin_options.fields})[part].update(changes)
    with pytest.raises(lw.ModelError, match=f"^CONV_2D #0: .*{message}"):
        lw.load(model.to_bytes())


def test_a_result_that_overflows():
    model = OneOperator("TILE", [given(np.zeros((2, 2), "f")), ints([2**30, 2**30])], ["float32"])
    with pytest.raises(lw.ModelError, match=r"TILE #0: .*tensor_bytes"):
        lw.load(model.to_bytes())


def calling(callees):
    """Subgraph i has one IF, both of whose arms are `callees[i]`."""
    model = Assembler()
    for callee in callees:
        graph = model.subgraph()
        x, y = graph.tensor((), "bool"), graph.tensor((), "bool")
        if callee is not None:
            graph.operator(
                "IF", [x, x], [y], then_subgraph_index=callee, else_subgraph_index=callee
            )
        graph.connect([x], [x if callee is None else y])
    return model.to_bytes()


@pytest.mark.parametrize(
    ("callees", "message"),
    [
        ([0], "IF #0: subgraph 0 calls itself"),
        ([1, 2, 1], "IF #0 of subgraph 2: subgraph 1 calls itself"),
        ([5], "IF #0: it refers to subgraph 5, but there are 1"),
        ([-1], "IF #0: it refers to subgraph -1"),
        ([*range(1, 25), None], "past the limit nodes"),
        ([*range(1, 2000), None], "past the limit depth"),
    ],
)
def test_calls_that_would_not_end(callees, message):
    with pytest.raises(lw.ModelError, match=message):
        lw.load(calling(callees))


def test_all_that_is_missing_is_named_at_once():
    model = Assembler()
    main = model.subgraph()
    text, x, y = (
        main.tensor((1,), "string"),
        main.tensor((1,), "float32"),
        main.tensor((1,), "int8"),
    )
    main.tensors[y].quantization = schema.Quantization(details=Variant(1))
    main.operator("SKIP_GRAM", [text], [text])
    main.operator("STABLEHLO_SORT", [x], [y])
    main.custom("Mine\x1b", [x], [x])
    main.operator("ABS", [x], [x])
    model.codes[-1].builtin_code = 999
    main.connect([x], [y])
    with pytest.raises(lw.UnsupportedError) as raised:
        lw.load(model.to_bytes())
    for missing in ("SKIP_GRAM", "STABLEHLO_SORT", r"'Mine\x1b'", "999", "string", "quantisation"):
        assert missing in str(raised.value)


def test_unsupported_uses_of_operators_are_named_at_once():
    model = Assembler()
    main = model.subgraph()
    x, axis, negated = main.tensor((2, 2), "float32"), *(main.tensor((), "int32") for _ in "ab")
    main.operator("NEG", [axis], [negated])
    for kind in ("CUMSUM", "EXPAND_DIMS"):
        main.operator(kind, [x, negated], [main.tensor((2, 2), "float32")])
    main.connect([x, axis], [3, 4])
    with pytest.raises(lw.UnsupportedError, match=r"CUMSUM #1: .*constant.*; EXPAND_DIMS #2"):
        lw.load(model.to_bytes())


def test_options_from_a_newer_schema_are_not_ignored():
    model = OneOperator(
        "CUMSUM", [given([1.0]), ints(0)], ["float64"], {"reverse": True}
    ).assemble()
    tables = model.tables()
    tables.operator_codes[0].builtin_code = schema.BUILTINS.index("GELU")
    members = [struct.pack("B", schema.OPTIONS[kind].member) for kind in ("CUMSUM", "GELU")]
    data = encode(tables, schema.IDENTIFIER)
    at = data.rindex(members[0] + bytes(3))
    with pytest.raises(lw.UnsupportedError, match="options of GELU from a newer schema"):
        lw.load(data[:at] + members[1] + data[at + 1 :])


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [("GATHER", [3], [2]), ("GATHER", [-1], [2]), ("GATHER_ND", [[2**31 - 1]], [[2]])],
)
def test_a_model_still_works_after_an_index_out_of_range(kind, wrong, right):
    inputs = [const(np.float32([5, 6, 7])), given_ints(right)]
    model = lw.load(OneOperator(kind, inputs, ["float32"]).to_bytes())
    with pytest.raises(lw.ArgumentError, match=f"{kind} #0"):
        model(np.int32(wrong))
    assert model(np.int32(right)).tolist() == [7]


def test_shared_tables_cannot_spell_a_huge_model():
    model = Assembler()
    main = model.subgraph()
    main.tensors += [schema.Tensor(name="x" * 100_000), *[schema.Tensor()] * 2000]
    data = bytearray(model.to_bytes())
    first = data.index(struct.pack("<I", len(main.tensors))) + 4
    (offset,) = struct.unpack_from("<I", data, first)
    struct.pack_into("<2001I", data, first, *range(offset, offset - 4 * 2001, -4))
    with pytest.raises(lw.ModelError, match="far more than it can hold"):
        lw.load(data)


def test_random_damage_is_an_error_or_a_model(zoo, draw):
    files = [convolution().to_bytes(), zoo("micro_mnist_lstm_int8.tflite").read_bytes()]
    for trial in range(examples(300)):
        data = np.frombuffer(files[trial % 2], np.uint8).copy()
        places = draw.rng.integers(8, len(data), 1 + len(data) // 1000)
        data[places] = draw.rng.choice([0, 1, 2, 3, 127, 128, 255], len(places))
        with contextlib.suppress(lw.ModelError, lw.UnsupportedError):
            source = read_tflite(data.tobytes()[: None if trial % 10 else places[0]])
            source.graph([Tensor(tuple(n or 1 for n in x.shape), x.dtype) for x in source.inputs])
