"""What a model found: classes, boxes, a mask, or just arrays, as JSON and as tables."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from lanewise.cli.inputs.labels import Labels
from lanewise.cli.terminal import say, shape_text, show_table
from lanewise.graph import NDArray

#: JSON has the values of outputs up to this size, and a summary of larger ones.
_MOST_VALUES = 4096
_SHOWN_VALUES = 6


@dataclass(frozen=True)
class Reading:
    """What the user says of how outputs are to be read."""

    labels: Labels | None = None
    top: int | None = None
    #: The least score of a box, or of a pixel of a mask.
    threshold: float = 0.5


@dataclass(frozen=True)
class Guess:
    index: int
    label: str | None
    #: For a class of a mask, its share of the pixels.
    score: float
    #: Left, top, right and bottom, as fractions of the picture.
    box: tuple[float, ...] | None = None

    @property
    def title(self) -> str:
        return self.label or f"class {self.index}"


@dataclass(frozen=True)
class Findings:
    #: "classes", "boxes", "mask", or "arrays" if the outputs are nothing that we know.
    kind: str
    guesses: list[Guess] = field(default_factory=list)
    #: The class of each pixel.
    mask: NDArray | None = None
    assumed: str | None = None
    #: The outputs that the guesses come from.
    explains: tuple[str, ...] = ()

    def as_json(self, outputs: dict[str, NDArray]) -> dict[str, Any]:
        guesses = [
            {key: value for key, value in asdict(guess).items() if key != "box" or value}
            for guess in self.guesses
        ]
        rest = {name: summary(y) for name, y in outputs.items() if name not in self.explains}
        found = {} if self.kind == "arrays" else {self.kind: guesses}
        return found | ({"outputs": rest} if rest else {})


def summary(array: NDArray) -> dict[str, Any]:
    described: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            described |= {"min": array.min().item(), "max": array.max().item()}
            described["mean"] = float(array.mean(dtype=np.float64))
    if array.size <= _MOST_VALUES:
        described["values"] = (array if array.dtype.kind in "biuf" else array.astype(str)).tolist()
    return described


def are_shares(x: NDArray) -> bool:
    """Whether all lie between 0 and 1, but for rounding."""
    return bool(x.min() >= -1e-6 and x.max() <= 1 + 1e-6)


def show_findings(findings: Findings, outputs: dict[str, NDArray], reading: Reading) -> None:
    guesses = findings.guesses
    if findings.kind == "boxes" and not guesses:
        say(f"no box scores {reading.threshold:g} or more (see --threshold)")
    elif findings.kind == "boxes":
        show_table(
            [">score", ">class", "label", ">left", ">top", ">right", ">bottom"],
            (
                [f"{g.score:.3f}", g.index, g.label or "", *(f"{x:.3f}" for x in g.box or ())]
                for g in guesses
            ),
        )
    elif guesses:
        title, style = (">pixels", ".1%") if findings.kind == "mask" else (">score", ".3f")
        rows = ([format(g.score, style), g.index, g.label or ""] for g in guesses)
        show_table([title, ">class", "label"], rows)

    rest = {name: array for name, array in outputs.items() if name not in findings.explains}
    if rest:
        columns = ["output", "type", "shape", ">min", ">max", ">mean", "values"]
        show_table(columns, (_array_row(name, array) for name, array in rest.items()))


def _array_row(name: str, array: NDArray) -> list[str]:
    def text(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    described = summary(array)
    values = [text(value) for value in array.flat[:_SHOWN_VALUES].tolist()]
    return [
        *(name, array.dtype.name, shape_text(array.shape)),
        *(text(described.get(key, "")) for key in ("min", "max", "mean")),
        " ".join(values) + (" ..." if array.size > _SHOWN_VALUES else ""),
    ]
