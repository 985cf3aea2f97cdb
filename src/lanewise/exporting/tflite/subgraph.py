"""A file's operators as they are being written, in terms of a graph's tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import UnsupportedError
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.assembler import Assembler
from lanewise.graph import Graph, Node, Quant, Shape, Tensor, constant
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import I32

#: A flatbuffer's offsets are signed 32-bit numbers, and so are a shape's sizes.
_LIMIT = 2**31 - 1
#: LiteRT has no kernel for the first version of these.
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


@dataclass(frozen=True)
class _Operator:
    builtin: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]


class Subgraph:
    def __init__(self, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.graph = graph
        self.quants: dict[Tensor, Quant] = {}
        #: The tensors that an operator in the subgraph makes.
        self.made: set[Tensor] = set()
        self._names = (inputs, outputs)
        self._operators: list[_Operator] = []

    def write(
        self, builtin: str, inputs: Sequence[Tensor | None], *outputs: Tensor, **options: Any
    ) -> Tensor:
        """Adds an operator, and returns its first result. An input that is left out is None."""
        for tensor in (*inputs, *outputs):
            if tensor is not None:
                _require_storable(tensor)
        self._operators.append(_Operator(builtin, tuple(inputs), outputs, options))
        self.made.update(outputs)
        return outputs[0]

    def reshape(self, x: Tensor, result: Tensor) -> Tensor:
        return self.write("RESHAPE", [x, ints(result.shape)], result)

    def to_bytes(self) -> bytes:
        outputs: list[Tensor] = []
        for x in self.graph.outputs:
            # Each output has a name, so it needs a tensor of its own.
            is_own = x in self.made and x not in outputs
            outputs.append(x if is_own else self.reshape(x, Tensor(x.shape, x.dtype)))
        ends = [
            dict(zip(names, tensors, strict=True))
            for names, tensors in zip(self._names, (self.graph.inputs, outputs), strict=True)
        ]
        model = Assembler()
        main = model.subgraph("main")
        numbers: dict[Tensor | None, int] = {None: -1}

        def number(x: Tensor | None, name: str = "") -> int:
            if x is not None and x not in numbers:
                _require_storable(x)
                if x.value is not None:
                    numbers[x] = main.constant(x.value)
                else:
                    numbers[x] = main.tensor(fixed(x.shape), x.dtype, self.quants.get(x), name)
            return numbers[x]

        first, last = ({name: number(x, name) for name, x in end.items()} for end in ends)
        for op in self._operators:
            operands, results = ([*map(number, side)] for side in (op.inputs, op.outputs))
            main.operator(op.builtin, operands, results, **op.options)
        if sum(x.value.nbytes for x in numbers if x and x.value is not None) > _LIMIT * 0.99:
            raise UnsupportedError("that depends on over 2 GiB of constants")
        main.connect(list(first.values()), list(last.values()))
        main.signature("serving_default", first, last)
        model.codes = [replace(x, version=_FIRST_VERSIONS.get(x.builtin, 1)) for x in model.codes]
        return model.to_bytes()


#: `(subgraph, node.op, node)`: writes the node, or says by `UnsupportedError` why it can't.
Writer: TypeAlias = Callable[[Subgraph, Any, Node], object]


def ints(values: Any) -> Tensor:
    return constant(np.array(values, I32))


def like(x: Tensor, shape: Shape) -> Tensor:
    return Tensor(shape, x.dtype)


def _require_storable(x: Tensor) -> None:
    if x.dtype.name not in schema.TYPES:
        raise UnsupportedError(f"of type {x.dtype}")
    if x.holds_sizes or any(not isinstance(size, int) or size > _LIMIT for size in x.shape):
        raise UnsupportedError(f"of shape {x.shape}")
