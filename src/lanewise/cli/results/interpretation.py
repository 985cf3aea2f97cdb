"""Tells from their shapes and values what a model's outputs mean."""

from dataclasses import replace

import numpy as np

import lanewise as lw
from lanewise.cli.inputs.arrays import real_values
from lanewise.cli.inputs.embedded import embedded_labels
from lanewise.cli.inputs.feeds import Feeds
from lanewise.cli.inputs.labels import Labels
from lanewise.cli.inputs.pictures import picture_layout
from lanewise.cli.results.boxes import candidate_boxes, final_boxes, yolo_boxes
from lanewise.cli.results.findings import Findings, Guess, Reading, are_shares
from lanewise.graph import NDArray

_USUAL_TOP = 5


def interpret(outputs: dict[str, NDArray], feeds: Feeds, reading: Reading) -> Findings:
    model = feeds.model
    values = {
        info.name: real_values(outputs[info.name], info.quant)
        for info in model.outputs
        if info.name in outputs and outputs[info.name].dtype.kind in "biuf"
    }
    embedded = embedded_labels(model)
    labelled = {name: values[name] for name in embedded if name in values}

    def read_with(labels: Labels | None) -> Findings | None:
        found = final_boxes(values, labels, reading)
        of_picture = feeds.picture is not None
        if of_picture:
            found = found or candidate_boxes(values, labels, reading)
            found = found or yolo_boxes(values, labels, reading, feeds.picture_size)
            found = found or _mask(values, labels, reading, feeds.picture_size)
        return found or _classes(labelled or values, labels, reading, of_picture)

    if reading.labels:
        if findings := read_with(reading.labels):
            return findings
        raise lw.ArgumentError(
            f"{reading.labels.origin} can't be used: the model gives no classes, boxes or mask"
        )
    try:
        return read_with(next(iter(embedded.values()), None)) or Findings("arrays")
    except lw.ArgumentError as error:  # The user can't mend the model's own labels.
        return replace(read_with(None) or Findings("arrays"), assumed=f"no labels, as {error}")


def _classes(
    values: dict[str, NDArray], labels: Labels | None, reading: Reading, of_picture: bool
) -> Findings | None:
    rows = {name: y.ravel() for name, y in values.items() if 1 < y.size == max(y.shape)}
    if labels and len(labels.names) == 2 and not rows:
        # A classifier of two classes may give only the second one's share.
        single = ((name, y.item()) for name, y in values.items() if y.size == 1 and are_shares(y))
        rows = {name: np.array([1 - share, share]) for name, share in single}
    if labels:
        # Of several rows, the one with about as many scores as there are labels.
        name = min(rows, key=lambda name: abs(len(rows[name]) - len(labels.names)), default=None)
    else:
        name = next(iter(rows), None)
        alone = name is not None and len(values) == 1
        likely = alone and (of_picture or abs(np.abs(rows[name or ""]).sum() - 1) < 0.1)
        name = name if likely or reading.top else None
    if name is None:
        return None
    scores = rows[name].astype(np.float64)
    names, assumed = labels.for_classes(len(scores)) if labels else ({}, None)
    best = np.argsort(-scores, kind="stable")[: reading.top or _USUAL_TOP].tolist()
    guesses = [Guess(index, names.get(index), float(scores[index])) for index in best]
    return Findings("classes", guesses, assumed=assumed, explains=(name,))


def _mask(
    values: dict[str, NDArray], labels: Labels | None, reading: Reading, size: tuple[int, int]
) -> Findings | None:
    """A first output with the picture's proportions and at least a quarter of its height."""
    name, y = next(iter(values.items()), ("", np.empty(0)))
    if y.ndim not in (3, 4) or len(y) != 1:
        return None
    planes = np.atleast_3d(y[0])
    layout = picture_layout(y.shape)
    orders = [planes, planes.transpose(1, 2, 0)][:: -1 if layout and layout.channels_first else 1]
    for planes in orders:
        height, width, channels = planes.shape
        if 4 * height >= size[0] and abs(height * size[1] / size[0] - width) <= 1 and channels:
            break
    else:
        return None

    if channels > 1:
        mask = planes.argmax(axis=-1)
    elif planes.dtype.kind in "iu":
        mask = np.maximum(planes[..., 0], 0)
    else:
        mask = planes[..., 0] >= (reading.threshold if are_shares(planes) else 0)
    names = {0: "background", 1: "foreground"} if mask.dtype == bool else {}
    assumed = None if labels else f"{name} is a mask (-o FILE.npz keeps its values)"
    if labels and channels > 1:
        names, assumed = labels.for_classes(channels)
    elif labels and len(labels.names) == 1:
        names[1] = next(iter(labels.names.values()))
    elif labels:
        names = labels.names
    found, counts = np.unique(mask.astype(np.int64), return_counts=True)
    shares = sorted(zip((counts / mask.size).tolist(), found.tolist(), strict=True), reverse=True)
    guesses = [Guess(index, names.get(index), share) for share, index in shares]
    return Findings("mask", guesses[: reading.top], mask.astype(np.int64), assumed, (name,))
