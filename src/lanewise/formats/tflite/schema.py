"""The tables of a .tflite file, as plain data. Fields are in the order of their slots."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

import numpy as np

from lanewise.formats.tflite.builtins import BUILTINS, INT, INTS, OPTIONS
from lanewise.formats.tflite.flatbuffer import (
    Array,
    Bool,
    Bytes,
    Floats,
    Int8,
    Int32,
    Ints,
    Scalars,
    Slot,
    Table,
    Text,
    UInt32,
    UInt64,
    Union,
    Variant,
)  # fmt: skip
from lanewise.graph import DType

IDENTIFIER = b"TFL3"
VERSION = 3

#: The element types. Each one's code is its position.
TYPES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4",
    "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
RESOURCE, BFLOAT16 = TYPES.index("resource"), TYPES.index("bfloat16")
#: The bits of the types that share a byte, lowest bits first.
PACKED_BITS = {TYPES.index("int4"): 4, TYPES.index("uint4"): 4, TYPES.index("int2"): 2}
_WIDENED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "bfloat16": "float32"}
#: The type that we compute in, for each code that is a number.
DTYPES: dict[int, DType] = {
    code: np.dtype(_WIDENED.get(name, name))
    for code, name in enumerate(TYPES)
    if name not in ("string", "resource", "variant", "float8_e4m3fn", "float8_e5m2")
}


def outer_dtype(code: int) -> DType:
    """The type in which callers give and get a tensor of numbers."""
    if code != BFLOAT16:
        return DTYPES[code]
    from ml_dtypes import bfloat16

    dtype: DType = np.dtype(bfloat16)
    return dtype


BLOCKWISE = 2
_DETAILS = Union(
    {BLOCKWISE: Table({"scales": INT, "zero_points": INT, "block_size": INT, "block_shape": INTS})}
)
_INDICES = Union({i: Table({"values": Slot(Array(code))}) for i, code in enumerate("iHB", 1)})
_FIRST_OPTIONS = Union({o.member: o.table for o in OPTIONS.values() if not o.in_second_union})
_SECOND_OPTIONS = Union({o.member: o.table for o in OPTIONS.values() if o.in_second_union})
OptionalInts: TypeAlias = Annotated[tuple[int, ...] | None, Scalars("i")]


@dataclass
class Quantization:
    min: Floats = ()
    max: Floats = ()
    scale: Floats = ()
    zero_point: Annotated[tuple[int, ...], Scalars("q")] = ()
    details: Annotated[Variant | None, _DETAILS] = None
    quantized_dimension: Int32 = 0


@dataclass
class DimensionMetadata:
    #: 0 is dense, and 1 is compressed rows.
    format: Int8 = 0
    dense_size: Int32 = 0
    array_segments: Annotated[Variant | None, _INDICES] = None
    array_indices: Annotated[Variant | None, _INDICES] = None


@dataclass
class Sparsity:
    traversal_order: Ints = ()
    block_map: Ints = ()
    dim_metadata: tuple[DimensionMetadata, ...] = ()


@dataclass
class VariantSubType:
    shape: Ints = ()


@dataclass
class Tensor:
    shape: Ints = ()
    type: Int8 = 0
    buffer: UInt32 = 0
    name: Text = ""
    quantization: Quantization | None = None
    is_variable: Bool = False
    sparsity: Sparsity | None = None
    #: The shape, with −1 for each open dimension.
    shape_signature: OptionalInts = None
    has_rank: Bool = False
    variant_tensors: tuple[VariantSubType, ...] = ()
    external_buffer: UInt32 = 0


@dataclass
class OperatorCode:
    deprecated_builtin_code: Int8 = 0
    custom_code: Text = ""
    version: Int32 = 1
    builtin_code: Int32 = 0

    @property
    def builtin(self) -> str:
        # Old files have only the first field, and new codes fit only the second.
        code = max(self.deprecated_builtin_code, self.builtin_code)
        return BUILTINS[code] if 0 <= code < len(BUILTINS) else f"builtin {code}"


@dataclass
class Operator:
    opcode_index: UInt32 = 0
    #: −1 is an optional input that is left out.
    inputs: Ints = ()
    outputs: Ints = ()
    builtin_options: Annotated[Variant | None, _FIRST_OPTIONS] = None
    custom_options: Bytes = None
    custom_options_format: Int8 = 0
    mutating_variable_inputs: Annotated[tuple[bool, ...], Scalars("?")] = ()
    intermediates: Ints = ()
    large_custom_options_offset: UInt64 = 0
    large_custom_options_size: UInt64 = 0
    builtin_options_2: Annotated[Variant | None, _SECOND_OPTIONS] = None


@dataclass
class SubGraph:
    tensors: tuple[Tensor, ...] = ()
    inputs: Ints = ()
    outputs: Ints = ()
    operators: tuple[Operator, ...] = ()
    name: Text = ""


@dataclass
class Buffer:
    data: Bytes = None
    #: Above 1, the data lies at this place in the file, after the flatbuffer.
    offset: UInt64 = 0
    size: UInt64 = 0


@dataclass
class Metadata:
    name: Text = ""
    buffer: UInt32 = 0


@dataclass
class TensorMap:
    name: Text = ""
    tensor_index: UInt32 = 0


@dataclass
class SignatureDef:
    inputs: tuple[TensorMap, ...] = ()
    outputs: tuple[TensorMap, ...] = ()
    signature_key: Text = ""
    deprecated_tag: Text = ""
    subgraph_index: UInt32 = 0


@dataclass
class Model:
    version: UInt32 = 0
    operator_codes: tuple[OperatorCode, ...] = ()
    subgraphs: tuple[SubGraph, ...] = ()
    description: Text = ""
    buffers: tuple[Buffer, ...] = ()
    metadata_buffer: Ints = ()
    metadata: tuple[Metadata, ...] = ()
    signature_defs: tuple[SignatureDef, ...] = ()
