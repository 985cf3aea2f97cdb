"""Makes the language models of the benchmark: SmolLM2 as F16, Q4_0, Q4_K_M and Q8_0 GGUF files.

    python -m scripts.make_gguf_files FOLDER

It needs `gguf`, `safetensors` and, for the quantised files, `llama-cpp-python`.
"""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.formats.language.converting import convert

MODELS = ("SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct")
KINDS = ("Q4_0", "Q4_K_M", "Q8_0")


def quantize(source: Path, path: Path, kind: str) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}"), 1
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
        sys.exit(f"llama.cpp could not write {path}")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        files = ["*.json", "model.safetensors"]
        checkpoint = Path(snapshot_download(f"HuggingFaceTB/{name}", allow_patterns=files))
        if not (path := folder / f"{name}-F16.gguf").exists():
            convert(checkpoint, path)
    for name in MODELS:
        for kind in KINDS:
            if not (path := folder / f"{name}-{kind}.gguf").exists():
                quantize(folder / f"{name}-F16.gguf", path, kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
