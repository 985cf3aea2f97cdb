"""What a library takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lanewise.base.errors import UnsupportedError
from lanewise.exporting.library.weights import Part, Weights
from lanewise.graph import Graph, NDArray, Tensor, TensorInfo

#: As `model_type` has them.
TYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
)  # fmt: skip


@dataclass(frozen=True)
class Port:
    info: TensorInfo
    #: A state's first value, or the only one that an input may have.
    value: Part


@dataclass(frozen=True)
class Interface:
    inputs: list[Port]
    states: list[Port]
    outputs: list[Port]

    @property
    def ports(self) -> list[Port]:
        return [*self.inputs, *self.states, *self.outputs]

    @staticmethod
    def of(
        graph: Graph,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
        values: Mapping[int, NDArray],
        weights: Weights,
    ) -> "Interface":
        """`values` are those of the inputs that the graph took as constants."""
        fixed = {at: weights.add(value) for at, value in values.items()}
        given = [Port(x, fixed.get(at, Part())) for at, x in enumerate(inputs)]
        states = [
            Port(TensorInfo("a state", x.initial.shape, x.initial.dtype), weights.add(x.initial))
            for x in graph.states
        ]
        results = [Port(_made(*pair), Part()) for pair in zip(outputs, graph.outputs, strict=True)]
        return Interface(given, states, results)


def require_numbers(kind: str, infos: Sequence[TensorInfo]) -> None:
    """A classifier's labels are their indices in the graph, and its maps are rows."""
    for info in infos:
        if info.dtype.name not in TYPES and not info.labels:
            what = info.type_name.replace("object", "string")
            raise UnsupportedError(
                f"{kind} {info.name!r} is a {what}, but a library has only arrays of "
                "C's own numbers"
            )


def _made(info: TensorInfo, tensor: Tensor) -> TensorInfo:
    """A file need not say what its outputs are, and may be wrong."""
    shape = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    return replace(info, shape=shape, dtype=tensor.dtype)
