"""Exports the large group of the benchmarks from Hugging Face, with PyTorch's default exporter.

    pip install torch transformers onnxscript
    python -m scripts.export_large_models FOLDER

Models that are already in the folder are not made again.
"""

import sys
from pathlib import Path

import torch
import transformers

PICTURE = {"pixel_values": torch.zeros(1, 3, 224, 224)}
TEXT = {name: torch.ones(1, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
SOUND = {"input_values": torch.zeros(1, 5 * 16000)}

CLASSIFIER, ENCODER = transformers.AutoModelForImageClassification, transformers.AutoModel
MODELS = {
    "resnet50": ("microsoft/resnet-50", CLASSIFIER, PICTURE),
    "vit_base": ("google/vit-base-patch16-224", CLASSIFIER, PICTURE),
    "dinov2_small": ("facebook/dinov2-small", ENCODER, PICTURE),
    "bert_base": ("google-bert/bert-base-uncased", ENCODER, TEXT),
    "wav2vec2_base": ("facebook/wav2vec2-base-960h", transformers.AutoModelForCTC, SOUND),
}


class FirstOutput(torch.nn.Module):
    """The logits of a model, or an encoder's last hidden state."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (repository, kind, example) in MODELS.items():
        if not (path := folder / f"{name}.onnx").exists():
            module = FirstOutput(kind.from_pretrained(repository)).eval()
            exported = torch.onnx.export(
                module, tuple(example.values()), input_names=list(example), output_names=["y"]
            )
            exported.save(path, external_data=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
