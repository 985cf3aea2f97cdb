"""One operator of a file, as its translation sees it.

Quantised arithmetic is spelled dequantize → float operator → quantize. A translation asks for the
`real` values of its operands and returns floats, which are quantised as its outputs say. What only
moves or selects elements works on the `raw` integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.scope import Scope, Value
from lanewise.formats.tflite.sizes import as_sizes, elements_of
from lanewise.formats.tflite.tensors import quant_of, range_of
from lanewise.graph import Dim, DType, Op, Operand, Quant, Shape, Tensor, constant
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import F16, F32, I8, U8
from lanewise.ops import shapes
from lanewise.ops.arithmetic import clip
from lanewise.ops.casts import Dequantize, cast, dequantize, quantize

Choice = TypeVar("Choice")

#: The operators that took quantised weights beside floats before the format had int8.
_OLD_HYBRIDS = frozenset({
    "CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "LSTM", "RNN", "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN",
})  # fmt: skip


class Call:
    def __init__(self, scope: Scope, operator: schema.Operator) -> None:
        self.scope, self.operator, self.builder = scope, operator, scope.builder
        self.kind = scope.file.kind(operator)
        self.options = scope.file.options(operator)

    def __getitem__(self, option: str) -> Any:
        return self.options[option]

    def choice(self, option: str, choices: Sequence[Choice]) -> Choice:
        """The meaning of an option that is an enumeration."""
        code = self[option]
        self.require(0 <= code < len(choices), f"{option} is {code}, not 0 to {len(choices) - 1}")
        return choices[int(code)]

    def require(self, condition: bool, message: str) -> None:
        if not condition:
            raise ModelError(message)

    def apply(self, op: Op, *operands: Operand) -> Tensor:
        return self.builder.apply(op, *operands)

    @property
    def positions(self) -> range:
        return range(len(self.operator.inputs))

    def has(self, position: int) -> bool:
        return position in self.positions and self.operator.inputs[position] != -1

    def index(self, position: int) -> int:
        self.require(self.has(position), f"input {position} is missing")
        return self.operator.inputs[position]

    def stored(self, position: int) -> schema.Tensor:
        stored = self.scope.subgraph.tensors[self.index(position)]
        if position and stored.quantization and self._is_signed(stored):
            symmetric = replace(stored.quantization, zero_point=())
            return replace(stored, type=schema.TYPES.index("int8"), quantization=symmetric)
        return stored

    def _is_signed(self, stored: schema.Tensor) -> bool:
        """Before the format had int8, the weights of a float layer were symmetric int8 under the
        name of uint8. Where LiteRT refuses a zero point, one tells that they are unsigned."""
        if self.kind not in _OLD_HYBRIDS or schema.TYPES[stored.type] != "uint8":
            return False
        checks_zero_points = self.kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        if not (quant := quant_of(stored)) or (checks_zero_points and np.any(quant.zero_point)):
            return False
        return self.output_type().kind == "f"

    def stored_output(self, position: int = 0) -> schema.Tensor:
        self.require(position < len(self.operator.outputs), f"output {position} is missing")
        return self.scope.subgraph.tensors[self.operator.outputs[position]]

    def output_type(self, position: int = 0) -> DType:
        stored = self.stored_output(position)
        self.require(stored.type in schema.DTYPES, f"output {position} must hold numbers")
        return schema.DTYPES[stored.type]

    def quant(self, position: int) -> Quant | None:
        return quant_of(self.stored(position))

    def raw(self, position: int, rank: int | None = None) -> Tensor:
        """An input as it is stored."""
        x = self.scope.tensor(self.index(position))
        if rank is not None and x.rank != rank:
            raise ModelError(f"input {position} has the shape {x.shape}, but needs {rank} axes")
        if x.dtype == U8 and schema.DTYPES.get(self.stored(position).type) == I8:
            return cast(self.builder, x, I8)
        return x

    def real(self, position: int, rank: int | None = None) -> Tensor:
        """The numbers that an input stands for. Float16 is only storage."""
        return self.real_of(self.raw(position, rank), position)

    def real_of(self, x: Tensor, position: int) -> Tensor:
        """The same for `x`, which holds elements of an input."""
        stored = self.stored(position)
        if stored.quantization and stored.quantization.details:
            return self._from_blocks(x, stored.quantization.details.fields)
        if x.dtype.itemsize <= 2 and (quant := quant_of(stored)):
            if self.raw(position).data is None:  # Weights that are all 0 may have that scale.
                _require_positive(quant, stored)
            return dequantize(self.builder, x, quant)
        return cast(self.builder, x, F32) if x.dtype == F16 else x

    def scaled(self, position: int) -> Tensor:
        """As `real`, where even wide integers, which are otherwise indices, have their scale."""
        x, quant = self.real(position), self.quant(position)
        return dequantize(self.builder, x, quant) if quant and x.dtype.kind != "f" else x

    def transposed(self, position: int, order: Sequence[int]) -> Tensor:
        """The real values with their axes reordered, which weights do while still integers."""
        b, stored = self.builder, self.stored(position)
        quant = quant_of(stored)
        if quant is None:
            return shapes.transpose(b, self.real(position, len(order)), order)
        if quant.axis is not None and quant.axis in order:
            quant = replace(quant, axis=order.index(quant.axis))
        return dequantize(b, shapes.transpose(b, self.raw(position, len(order)), order), quant)

    def bias(self, position: int, x: int = 0, weights: int = 1) -> list[Tensor]:
        """An optional bias. In integers, it counts the steps of a product of `x` and `weights`."""
        if not self.has(position):
            return []
        bias = shapes.reshape(self.builder, self.real(position), [-1])
        if bias.dtype.kind == "f":
            return [bias]
        of_x, of_weights = self.quant(x), self.quant(weights)
        if of_x is None or of_weights is None or of_x.axis is not None:
            raise ModelError(
                f"a bias of {bias.dtype} needs an input and weights that are quantised"
            )
        scale = np.array(np.multiply(of_x.scale, of_weights.scale), F32)
        return [self.apply(Dequantize(), bias, scale, np.zeros(scale.shape, bias.dtype))]

    def elements(self, position: int, count: int | None = None) -> list[Dim | Tensor]:
        """The elements of an integer input. Those that depend on data are scalar tensors."""
        x = self.raw(position)
        self.require(x.dtype.kind in "iu", f"input {position} must be integers, not {x.dtype}")
        elements = elements_of(self.builder, x)
        if count is not None and len(elements) != count:
            raise ModelError(f"input {position} has {len(elements)} elements, but needs {count}")
        return elements

    def sizes(self, position: int, count: int | None = None) -> Shape:
        """The elements of an integer input, as dimensions."""
        return as_sizes(self.builder, self.elements(position, count))

    def ints(self, position: int, count: int | None = None) -> tuple[int, ...]:
        """The elements of an input that shapes the computation itself, such as axes."""
        if any(isinstance(x, Tensor) for x in self.elements(position, count)):
            raise UnsupportedError(f"input {position} must be a constant, but depends on data")
        return fixed(self.sizes(position))

    def axis(self, position: int, rank: int) -> int:
        return shapes.resolve_axis(self.ints(position, 1)[0], rank)

    def as_stored(self, x: Tensor, stored: schema.Tensor) -> Tensor:
        """`x` in the type of a tensor of the file."""
        dtype = schema.DTYPES.get(stored.type)
        if dtype is not None and x.dtype == F32 != dtype:
            if quant := quant_of(stored):
                _require_positive(quant, stored)
                x = quantize(self.builder, x, quant, dtype)
                is_packed = stored.type in schema.PACKED_BITS
                return self.apply(clip, x, *range_of(stored)) if is_packed else x
            if dtype == F16:
                return cast(self.builder, x, F16)
        if dtype is None or x.dtype != dtype:
            declared = schema.TYPES[stored.type]
            raise ModelError(f"it gives {x.dtype}, but tensor {stored.name!r} is {declared}")
        return x

    def update(self, position: int, x: Tensor) -> Tensor:
        """Assigns an input that is a variable tensor, and gives what it now holds."""
        stored = self.stored(position)
        self.require(stored.is_variable, f"input {position} must be a variable tensor")
        x = shapes.reshape(self.builder, self.as_stored(x, stored), self.raw(position).shape)
        self.scope.variables.assign((self.scope.index, self.index(position)), x, stored)
        return x

    def like_output(self, position: int) -> Tensor:
        """An input, quantised as the output is."""
        if self.quant(position) == quant_of(self.stored_output()):
            return self.raw(position)
        return self.as_stored(self.real(position), self.stored_output())

    def _from_blocks(self, q: Tensor, details: dict[str, Any]) -> Tensor:
        """Weights with a scale for each block of their last axis. Other tensors hold those."""
        b, block = self.builder, details["block_size"]
        if any(size != 1 for size in details["block_shape"][:-1]):
            raise UnsupportedError(f"quantisation in blocks of {details['block_shape']}")
        block = details["block_shape"][-1] if details["block_shape"] else block
        self.require(block > 0 and q.rank > 0, f"blocks of {block} do not fit the shape {q.shape}")

        rows = q.shape[:-1] if q.shape[-1] % block == 0 else ()

        def by_block(index: int, dtype: DType) -> Tensor:
            known = 0 <= index < len(self.scope.subgraph.tensors)
            self.require(known, f"its quantisation refers to tensor {index}, which is not there")
            given = cast(b, self.scope.tensor(index), dtype)
            return shapes.reshape(b, given, () if given.size == 1 else (*rows, -1, 1))

        has_offsets = details["zero_points"] > 0  # A field that a converter leaves out reads as 0.
        zero = by_block(details["zero_points"], q.dtype) if has_offsets else constant(0, q.dtype)
        blocks = shapes.reshape(b, q, (*rows, -1, block))
        real = self.apply(Dequantize(), blocks, by_block(details["scales"], F32), zero)
        return shapes.reshape(b, real, q.shape)


def _require_positive(quant: Quant, stored: schema.Tensor) -> None:
    if not np.all(quant.scale):
        raise ModelError(f"tensor {stored.name!r} has a scale of 0, but it must be positive")


Results: TypeAlias = Value | Sequence[Value]
Translate: TypeAlias = Callable[[Call], Results]


@dataclass(frozen=True)
class Translation:
    translate: Translate
    #: The most inputs that the operator takes.
    inputs: int | None
    #: The inputs that it reads with `Call.ints`, and whose values a graph is therefore made for.
    steering: tuple[int, ...] = ()


#: By the name of the operator.
BUILTIN: dict[str, Translation] = {}
CUSTOM: dict[str, Translation] = {}


def translates(
    *names: str, inputs: int | None, steering: tuple[int, ...] = (), custom: bool = False
) -> Callable[[Translate], Translate]:
    """Registers a function as the translation of the named operators."""

    def register(translate: Translate) -> Translate:
        translation = Translation(translate, inputs, steering)
        (CUSTOM if custom else BUILTIN).update(dict.fromkeys(names, translation))
        return translate

    return register
