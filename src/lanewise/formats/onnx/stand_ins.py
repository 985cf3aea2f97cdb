"""Runs an operator on types that it has no definition for, by letting plain ones stand in.

Narrow numbers are widened, and the results rounded. Strings are replaced by their places in
sorted order, which serves every operator that only moves or compares them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from lanewise.base.errors import UnsupportedError
from lanewise.formats.onnx import trusted
from lanewise.formats.onnx.operators.conversions import operand, result
from lanewise.formats.onnx.signatures import TensorList, Value
from lanewise.formats.onnx.structure import Call
from lanewise.formats.onnx.tensors import TEXT, is_plain
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F16, F32, I64, is_bfloat16
from lanewise.ops.indexing import Gather
from lanewise.ops.long_tail import OnNumpy

#: These take their result's type from an input, though their schemas don't tie the two.
_UNTIED = ("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike")


def would_help(call: Call, inputs: Sequence[Value]) -> bool:
    """Whether some input needs a stand-in, and the format allows the operator those inputs."""
    schema, unusual = trusted.schema_of(call), _unusual(call, inputs)
    if schema is None or not unusual or call.bodies or call.operator in _UNTIED:
        return False
    return all(
        # PyTorch writes bfloat16 into opsets that allow an operator only the other floats.
        _spelled(F32 if is_bfloat16(dtype) else dtype) in _formal(schema.inputs, at).types
        for at, x in unusual.items()
        for dtype in (x.dtype, I64 if x.dtype == TEXT else x.dtype)
    )


def apply(
    b: Builder, call: Call, inputs: Sequence[Value], run: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    schema, unusual, plain = trusted.schema_of(call), _unusual(call, inputs), list(inputs)
    texts = {at: x for at, x in unusual.items() if x.dtype == TEXT}
    for at, x in unusual.items():
        plain[at] = operand(b, x)
    if texts:
        results = (((None,), TEXT), *((x.shape, I64) for x in texts.values()))
        words, *places = b.apply_all(OnNumpy("number_strings", _numbered, results), *texts.values())
        for at, x in zip(texts, places, strict=True):
            plain[at] = x
    tied = {_formal(schema.inputs, at).type_str: x.dtype for at, x in unusual.items()}

    def restored(at: int, y: Value) -> Value:
        if isinstance(y, TensorList):
            raise UnsupportedError(f"the model needs a sequence of {next(iter(tied.values()))}")
        dtype = tied.get(_formal(schema.outputs, at).type_str)
        if not isinstance(y, Tensor) or dtype is None:
            return y
        return b.apply(Gather(0), words, y) if dtype == TEXT else result(b, y, dtype)

    return [restored(*each) for each in enumerate(run(plain))]


def _unusual(call: Call, inputs: Sequence[Value]) -> dict[int, Tensor]:
    return {
        at: x
        for at, x in enumerate(inputs)
        if isinstance(x, Tensor)
        and (x.dtype == F16 or not is_plain(x.dtype))
        and not trusted.takes(call, x.dtype)
    }


def _formal(parameters: Sequence[Any], at: int) -> Any:
    """The last may repeat."""
    return parameters[min(at, len(parameters) - 1)]


def _spelled(dtype: DType) -> str:
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def _numbered(*arrays: NDArray) -> list[NDArray]:
    """The empty string comes first, since operators fill with 0."""
    words = np.array(sorted({""}.union(*(x.flat for x in arrays))), TEXT)
    return [words, *(np.searchsorted(words, x) for x in arrays)]
