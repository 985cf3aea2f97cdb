"""The translation of each operator, by family. Importing a family registers its operators."""

from lanewise.formats.custom import USER_OPERATORS
from lanewise.formats.tflite.call import BUILTIN, CUSTOM, Call, Translation
from lanewise.formats.tflite.flexbuffer import read_map
from lanewise.formats.tflite.operators import (
    audio,
    control,
    detection,
    elementwise,
    hashing,
    indexing,
    layers,
    long_tail,
    mediapipe,
    movement,
    random,
    recurrent,
    reductions,
    segments,
    slices,
    spectra,
    stablehlo_indexing,
    windows,
)  # fmt: skip
from lanewise.graph import Tensor

__all__ = [
    "audio", "control", "detection", "elementwise", "hashing", "indexing", "layers", "long_tail",
    "mediapipe", "movement", "random", "recurrent", "reductions", "segments", "slices", "spectra",
    "stablehlo_indexing", "windows",
]  # fmt: skip


def translation_of(kind: str, name: str) -> Translation | None:
    if kind != "CUSTOM":
        return BUILTIN.get(kind)
    return Translation(_as_user_says, None) if name in USER_OPERATORS else CUSTOM.get(name)


def _as_user_says(call: Call) -> list[Tensor]:
    file, operator = call.scope.file, call.operator
    inputs = [call.real(position) for position in call.positions if call.has(position)]
    raw = file.custom_options(operator)
    return USER_OPERATORS[file.name(operator)](call.builder, inputs, lambda: read_map(raw), raw)
