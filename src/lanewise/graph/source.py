"""What the runtime needs of a model, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from lanewise.base.errors import UnsupportedError
from lanewise.graph.nodes import Graph
from lanewise.graph.tensor import NDArray, Tensor, TensorInfo

Run: TypeAlias = Callable[[Sequence[NDArray]], Sequence[NDArray]]
Compile: TypeAlias = Callable[[Graph], Run]
#: The value of each state that a model has used so far, by its key.
StateValues: TypeAlias = dict[Hashable, NDArray]
GeneralPath: TypeAlias = Callable[[Sequence[NDArray], StateValues], Sequence[NDArray]]


class Source(ABC):
    """A parsed and checked model, from which graphs are made.

    A model is more than one graph: callers may ask for inner tensors, and some shape arithmetic
    resolves only once the sizes are known.
    """

    #: "tflite" or "onnx".
    format: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    #: The positions of small inputs whose values choose what runs, such as a sample rate. `graph`
    #: gets them as constants, and is called again for each new value.
    steering: tuple[int, ...] = ()
    #: The nodes that only `onnx.reference` could run, as far as the file alone tells.
    on_reference: tuple[str, ...] = ()

    @abstractmethod
    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[str] | None = None) -> Graph:
        """The graph from `inputs` to the named tensors, by default the model's own outputs.

        Raises `OpenSizeError` if it needs to know a size that `inputs` leave open, or data,
        `ArgumentError` for an unknown name, and otherwise `ModelError` or `UnsupportedError`.
        """

    def stepwise(self, outputs: Sequence[str] | None, compile: Compile) -> GeneralPath:
        """The general path, for a run that no one graph describes: it assumes nothing of sizes.

        `compile` is for those parts of the model that are graphs. A run updates the states.
        """
        raise UnsupportedError(f"a {self.format} model can't have shapes that depend on data")

    @abstractmethod
    def stored(self) -> tuple[bytes, dict[str, bytes]]:
        """The file's bytes, and those of each file beside it that it refers to."""
