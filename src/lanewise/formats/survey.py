"""What can be told of a model that lanewise refuses: its ends, and all that it lacks for it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import lanewise.formats.onnx.operators  # noqa: F401  Registers the translations.
from lanewise.formats.onnx import fallback
from lanewise.formats.onnx.external import ExternalData
from lanewise.formats.onnx.parsing import parse_model
from lanewise.formats.onnx.signatures import TRANSLATIONS
from lanewise.formats.onnx.structure import Declared
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.validation import missing_for


@dataclass(frozen=True)
class End:
    """An input or output, whose type need not be one of NumPy's."""

    name: str
    shape: tuple[int | str | None, ...]
    dtype: str


@dataclass(frozen=True)
class Survey:
    model_format: str
    inputs: list[End]
    outputs: list[End]
    #: Each with its number of uses. An operator of which only some form is missing is not here.
    missing: dict[str, int]


def survey(data: bytes, path: Path | None = None) -> Survey:
    """For a file whose reader has found it valid, and has raised `UnsupportedError`."""
    return _of_tflite(File(data)) if data[4:8] == b"TFL3" else _of_onnx(data, path)


def _of_tflite(file: File) -> Survey:
    def end(index: int) -> End:
        x = main.tensors[index]
        shape = tuple(None if size < 0 else size for size in x.shape_signature or x.shape)
        return End(x.name, shape, dict(enumerate(schema.TYPES)).get(x.type, f"type {x.type}"))

    main = file.model.subgraphs[0]
    missing = dict(Counter(missing_for(file, 0)))
    return Survey("tflite", [*map(end, main.inputs)], [*map(end, main.outputs)], missing)


def _of_onnx(data: bytes, path: Path | None) -> Survey:
    def end(x: Declared) -> End:
        return End(x.name, x.shape or (), x.kind if x.dtype is None else x.info().type_name)

    main, _ = parse_model(data, ExternalData(path, None))
    others = (call for call in main.all_calls() if call.operator not in TRANSLATIONS)
    missing = Counter(f"operator {call.operator}" for call in others if not fallback.can_run(call))
    return Survey("onnx", [*map(end, main.inputs)], [*map(end, main.outputs)], dict(missing))
