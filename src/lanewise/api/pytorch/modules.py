"""`from_torch`."""

from typing import Any

import numpy as np

from lanewise.api.model import Model
from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.base.extras import import_extra


def from_torch(module: Any, *examples: Any, dynamic_shapes: Any = None, **options: Any) -> Model:
    """Compiles a `torch.nn.Module` for inputs like `examples`, or an `ExportedProgram`.

    The model has a copy of the weights, and needs PyTorch no more. `dynamic_shapes` leaves sizes
    open, as it does for `torch.onnx.export`. `options` are those of `load`.

    >>> import torch
    >>> layer = torch.nn.Linear(4, 2).eval()
    >>> model = lw.from_torch(layer, torch.zeros(3, 4), dynamic_shapes=[{0: "batch"}])
    >>> model(np.zeros((5, 4), np.float32)).shape
    (5, 2)
    """
    torch = import_extra("torch", "torch")
    from lanewise.api.pytorch.exporting import exported

    if not isinstance(module, torch.nn.Module | torch.export.ExportedProgram):
        given = type(module).__name__
        raise ArgumentError(f"from_torch takes a Module or an ExportedProgram, but got {given}")

    def own(x: Any) -> Any:
        """The exporter would take a tensor that is given twice for one input."""
        return torch.from_numpy(x.copy()) if isinstance(x, np.ndarray) else x.detach().clone()

    tensors = torch.utils._pytree.tree_map_only((np.ndarray, torch.Tensor), own, examples)
    graph = exported(module, tensors, dynamic_shapes)
    signature = graph.program.graph_signature
    if written := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(
            f"the module writes to its own {written[0]!r}, which a model's constants can't follow: "
            "use torch.compile"
        )
    return graph.loaded(graph.weights, options)
