"""Reads a model with the reader that its content calls for."""

from collections.abc import Mapping
from pathlib import Path

from lanewise.base.errors import ModelError
from lanewise.graph import Source

#: What people are left with when a download goes wrong, or they pick the wrong file.
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer: fetch the real file with `git lfs pull`",
    b"<": "a web page or XML: the download may have failed",
    b"{": "JSON",
    b"PK\x03\x04": "a zip archive: unpack it, or export a PyTorch or Keras model first",
    b"\x1f\x8b": "compressed with gzip: unpack it",
    b"GGUF": "a GGUF file: open it with lanewise.LanguageModel, or `lanewise chat`",
    b"\x89HDF": "a Keras HDF5 file: convert it first",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}


def read_model(
    data: bytes,
    *,
    path: Path | None = None,
    external: Mapping[str, bytes] | None = None,
    fallback: bool = True,
    subgraph: int = 0,
) -> Source:
    """`subgraph` is for the other signatures of a .tflite model."""
    if data[4:8] == b"TFL3":
        from lanewise.formats.tflite.reader import read_tflite

        return read_tflite(data, subgraph)
    # Writers put an ONNX model's fields in order, and the first is its IR version.
    if data[:1] == b"\x08":
        from lanewise.formats.onnx.reader import read_onnx

        return read_onnx(data, path=path, external=external, fallback=fallback)
    head = data[:64].lstrip()
    found = next((what for start, what in _LOOKALIKES.items() if head.startswith(start)), None)
    found = found or (f"something that starts with {data[:8]!r}" if data else "empty")
    raise ModelError(f"expected a .tflite or .onnx model, but it is {found}")
