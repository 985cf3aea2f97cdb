"""What a model file says of itself, in one form for both formats."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import lanewise as lw
from lanewise.cli.inputs.labels import Labels, parse_labels
from lanewise.formats.tflite.metadata import Metadata

#: ONNX has no field for class names, so exporters put them in properties such as these.
_LABEL_PROPERTIES = ("names", "labels", "classes", "id2label")


def metadata_of(model: lw.Model) -> Metadata:
    found: Any = getattr(model.source, "metadata", Metadata())
    if isinstance(found, Metadata):
        return found
    properties = found.custom_metadata_map
    text = next((properties[key] for key in _LABEL_PROPERTIES if key in properties), None)
    labels = {0: tuple(text.splitlines())} if text else {}
    return Metadata(found.graph_name, found.description, labels=labels)


def embedded_labels(model: lw.Model) -> dict[str, Labels]:
    """By the name of the output. A list that makes no sense is left out: the model still runs."""
    lists = metadata_of(model).labels
    parsed = {x.name: _parsed(lists[i]) for i, x in enumerate(model.outputs) if i in lists}
    return {name: labels for name, labels in parsed.items() if labels}


@lru_cache(maxsize=8)
def _parsed(lines: tuple[str, ...]) -> Labels | None:
    if any("\ufffd" in line for line in lines):  # It is not in UTF-8.
        return None
    with suppress(lw.ArgumentError):
        return parse_labels("\n".join(lines), "the model's own list")
    return None
