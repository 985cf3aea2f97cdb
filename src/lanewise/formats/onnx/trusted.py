"""What `onnx.reference` may run. It is wrong for some operators, so the rest is refused by name.

A test goes through the table, and fails for any version, type or attribute that it has not seen
agree with ONNX Runtime, or with the format's own node cases where ONNX Runtime has no kernel.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import onnx

from lanewise.formats.onnx.structure import Call
from lanewise.graph import DType


class Row(NamedTuple):
    #: The opsets in which the operator got a definition that may be used.
    versions: tuple[int, ...]
    #: Of all inputs and results. For a narrower float than these, float32 stands in.
    types: str
    attributes: str = ""

    def traits(self) -> set[str]:
        return _traits(self.versions, self.types.split(), self.attributes.split())


_REAL, _INDEX = "float32 float64", "int32 int64"
_WINDOW = f"float16 {_REAL} {_INDEX}"
_TRAINING = "ai.onnx.preview.training"

BY_ONNX_RUNTIME = {
    "BlackmanWindow": Row((17,), _WINDOW, "output_datatype periodic"),
    "CumProd": Row((26,), f"{_REAL} {_INDEX} uint32 uint64", "exclusive reverse"),
    "Det": Row((11, 22), _REAL),
    "Einsum": Row((12, 28), f"{_REAL} {_INDEX}", "equation"),
    "HammingWindow": Row((17, 29), _WINDOW, "alpha beta output_datatype periodic"),
    "HannWindow": Row((17,), _WINDOW, "output_datatype periodic"),
    "MelWeightMatrix": Row((17,), f"{_REAL} {_INDEX}", "output_datatype"),
}
BY_NODE_CASES = {
    "CausalConvWithState": Row((27, 29), "float16 float32", "activation dilation"),
    "DequantizePacked": Row((29,), "float16 float32 uint8", "format output_dtype shape"),
    "Dropout": Row((12, 13, 22), f"{_REAL} bool", "seed"),
    "GeGLU": Row((29,), _REAL, "approximate"),
    "GroupedMatMul": Row((29,), f"{_REAL} {_INDEX}", "transB"),
    "ImageDecoder": Row((20,), "uint8", "pixel_format"),
    "LinearAttention": Row(
        (27, 29),
        "float16 float32",
        "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
    ),
    "LogCumSumExp": Row((29,), _REAL, "axis"),
    "Pack": Row((29,), "uint8 uint32", "axis bits group_size output_type radix"),
    "Unpack": Row((29,), "int64 uint8 uint32", "axis bits group_size radix"),
    "ai.onnx.preview.FlexAttention": Row(
        (1,), f"float16 {_REAL}", "prob_mod scale score_mod softmax_precision"
    ),
    f"{_TRAINING}.Adagrad": Row((1,), f"{_REAL} int64", "decay_factor epsilon norm_coefficient"),
    f"{_TRAINING}.Adam": Row((1,), f"{_REAL} int64", "alpha beta epsilon norm_coefficient"),
    f"{_TRAINING}.Momentum": Row((1,), f"{_REAL} int64", "alpha beta mode norm_coefficient"),
}
ROWS = BY_ONNX_RUNTIME | BY_NODE_CASES


def schema_of(call: Call) -> Any:
    """None if the installed `onnx` doesn't know the operator in that opset."""
    domain, _, name = call.operator.rpartition(".")
    try:
        return onnx.defs.get_schema(name, min(call.opset, 2**31 - 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def takes(call: Call, dtype: DType) -> bool:
    return call.operator in ROWS and dtype.name in ROWS[call.operator].types.split()


def traits_of(call: Call, types: Iterable[DType]) -> set[str]:
    """Each ends the sentence "Det with …"."""
    return _traits([schema_of(call).since_version], (x.name for x in types), call.attributes)


def _traits(versions: Iterable[int], types: Iterable[str], attributes: Iterable[str]) -> set[str]:
    return {
        *(f"its definition from opset {version}" for version in versions),
        *(f"the type {name}" for name in types),
        *(f"the attribute {name!r}" for name in attributes),
    }
