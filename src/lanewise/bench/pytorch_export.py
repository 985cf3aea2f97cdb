"""Makes a model of the zoo's large group, with PyTorch's default exporter, in a process of its own.

python -m lanewise.bench.pytorch_export FILE DESTINATION
"""

import sys

import torch
import transformers

from lanewise.bench import zoo


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """The logits of a model, or an encoder's last hidden state."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def export(entry: zoo.Entry, destination: str) -> None:
    kind, origin = getattr(transformers, entry.path), entry.origin
    module = FirstOutput(kind.from_pretrained(origin.name, revision=origin.version)).eval()
    examples = tuple(torch.ones(x.shape, dtype=getattr(torch, x.dtype.name)) for x in entry.inputs)
    names = [x.name for x in entry.inputs]
    exported = torch.onnx.export(module, examples, input_names=names, output_names=["y"])
    exported.save(destination, external_data=False)


if __name__ == "__main__":
    export(zoo.entry(sys.argv[1]), sys.argv[2])
