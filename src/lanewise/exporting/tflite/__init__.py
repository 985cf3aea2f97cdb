"""Writes a graph as a .tflite file, in operators and types that LiteRT has kernels for."""

from lanewise.base.errors import UnsupportedError
from lanewise.exporting.tflite import elementwise, layers, movement
from lanewise.exporting.tflite.simplifying import simplified
from lanewise.exporting.tflite.subgraph import Subgraph
from lanewise.graph import OpenSizeError, Source, Tensor

_WRITERS = elementwise.WRITERS | layers.WRITERS | movement.WRITERS


def as_tflite(source: Source) -> bytes:
    """Raises `UnsupportedError`, naming all that the file can't express."""
    inputs = []
    for info in source.inputs:
        shape = tuple(size for size in info.shape if isinstance(size, int))
        if shape != info.shape:
            raise _refusal([f"input {info.name!r}, whose shape {info.shape} is open"])
        inputs.append(Tensor(shape, info.dtype))
    if source.steering:
        raise _refusal(["an input that chooses what runs"])
    try:
        graph = simplified(source.graph(inputs))
    except OpenSizeError:
        raise _refusal(["shapes that depend on data"]) from None
    if graph.states:
        raise _refusal(["its state"])

    missing: dict[str, None] = {}
    subgraph = Subgraph(graph, [x.name for x in source.inputs], [x.name for x in source.outputs])
    for node in graph.nodes:
        try:
            if node.symbols or type(node.op) not in _WRITERS:
                raise UnsupportedError("on sizes that depend on data" if node.symbols else "")
            _WRITERS[type(node.op)](subgraph, node.op, node)
        except UnsupportedError as error:
            missing[f"{node.op.name} {error}".strip()] = None
    if missing:
        raise _refusal(list(missing))
    try:
        return subgraph.to_bytes()
    except UnsupportedError as error:
        raise _refusal([f"an input or output {error}"]) from None


def _refusal(missing: list[str]) -> UnsupportedError:
    return UnsupportedError(f"the model can't be written as .tflite, for: {'; '.join(missing)}")
