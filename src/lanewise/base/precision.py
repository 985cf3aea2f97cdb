"""How narrow a model's arithmetic may be: one word for all its layers, or a recipe for each."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from lanewise.base.errors import ArgumentError
from lanewise.base.files import replacing

RECIPE_VERSION = 1
#: From the least error to the most. A layer may run on any that comes before its own, so what is
#: chosen on one CPU keeps its error on another. The last has the smaller weights that x86 without
#: VNNI needs for exact sums.
ARITHMETICS = ("float32", "int16", "bfloat16", "int8", "paired-int8")
#: The last of those that each word allows.
COARSEST = {"float32": "float32", "16-bit": "bfloat16", "8-bit": "paired-int8"}
#: An outlier channel is divided by up to two to this power.
MOST_SHIFT = 12
_LARGEST_FILE = 64 << 20


@dataclass(frozen=True)
class Allowance:
    """What one layer may do."""

    arithmetic: str = "float32"
    #: (input channel, n): its values are divided by 2ⁿ, and its weights multiplied by that.
    outliers: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Recipe:
    """Each layer's arithmetic, as `lanewise.tune` chose it for one model. It prints as a table."""

    #: The model's checksum.
    model: str
    #: By name. A layer that is not listed stays in float32.
    layers: tuple[tuple[str, Allowance], ...]
    tolerance: float
    #: As measured on the samples, with the speed beside float32's on `target`.
    error: float
    gain: float
    target: str

    @property
    def narrows(self) -> bool:
        return any(x.arithmetic != "float32" for _, x in self.layers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it as JSON, which `precision=` takes by its path."""
        try:
            with replacing(Path(path).resolve()) as stream:
                stream.write(self.as_text().encode())
        except OSError as error:
            raise ArgumentError(f"{path}: {error.strerror or error}") from None

    def as_json(self) -> dict[str, Any]:
        layers = {
            name: {"arithmetic": x.arithmetic, "outliers": [list(pair) for pair in x.outliers]}
            for name, x in self.layers
        }
        figures = {name: getattr(self, name) for name in ("tolerance", "error", "gain", "target")}
        return {"version": RECIPE_VERSION, "model": self.model, **figures, "layers": layers}

    def as_text(self) -> str:
        """The JSON, with a line for each layer."""
        *head, (_, layers) = self.as_json().items()
        lines = "".join(f"  {json.dumps(name)}: {json.dumps(x)},\n" for name, x in head)
        entries = (
            f"\n    {json.dumps(name)}: {json.dumps(x, separators=(',', ':'))}"
            for name, x in layers.items()
        )
        return f'{{\n{lines}  "layers": {{{",".join(entries)}\n  }}\n}}\n'

    @staticmethod
    def from_json(document: Any) -> Recipe:
        try:
            if document["version"] > RECIPE_VERSION:
                raise ArgumentError(
                    f"the recipe has format {document['version']}, and this lanewise reads up to "
                    f"{RECIPE_VERSION}: upgrade it"
                )
            layers = tuple((name, _allowance(name, x)) for name, x in document["layers"].items())
            tolerance, error, gain = (float(document[x]) for x in ("tolerance", "error", "gain"))
            model, target = str(document["model"]), str(document["target"])
        except ArgumentError:
            raise
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as fault:
            cause = f"it lacks {fault}" if isinstance(fault, KeyError) else fault
            raise ArgumentError(f"it is not a recipe from `lanewise tune`: {cause}") from None
        return Recipe(model, layers, tolerance, error, gain, target)

    def require_model(self, checksum: str) -> None:
        if checksum != self.model:
            raise ArgumentError(
                f"the recipe is for another model: its checksum starts {self.model[:12]!r}, and "
                f"this model's {checksum[:12]!r}. Tune this one, or use '16-bit' or '8-bit'"
            )

    def summary(self) -> str:
        kinds = [x.arithmetic for _, x in self.layers]
        if not self.narrows:
            return f"no layer can be narrowed within {self.tolerance:g}: all stay in float32"
        counts = ", ".join(f"{kinds.count(x)} {x}" for x in ARITHMETICS if x in kinds)
        return (
            f"layers: {counts}; error {self.error:.2g} of {self.tolerance:g} allowed; "
            f"{self.gain:.2f} times as fast as float32 on {self.target}"
        )

    def __repr__(self) -> str:
        rows = [
            f"{x.arithmetic:<11} {len(x.outliers) or '':>8}  {_printable(name)}"
            for name, x in self.layers
        ]
        titles = ["arithmetic  outliers  layer"] if rows else []
        return "\n".join([*titles, *rows, _printable(self.summary())])


#: A key of `COARSEST`, or a recipe.
Precision: TypeAlias = str | Recipe


def checked_precision(given: Any, name: str = "precision") -> Precision:
    """A path is read now, so that what a model was loaded with can't change behind it."""
    if isinstance(given, Recipe) or (isinstance(given, str) and given in COARSEST):
        return given
    if not isinstance(given, str | os.PathLike) or not os.path.isfile(given):  # noqa: PTH113 - Path's may raise.
        raise ArgumentError(
            f"{name} is {given!r}, but must be {', '.join(map(repr, COARSEST))} or a recipe's path"
        )
    try:
        with Path(given).open("rb") as stream:
            return Recipe.from_json(json.loads(stream.read(_LARGEST_FILE)))
    except ArgumentError as error:
        raise ArgumentError(f"{given}: {error}") from None
    except (OSError, RecursionError, ValueError) as error:
        raise ArgumentError(f"{given}: it can't be read as a recipe: {error}") from None


def _allowance(name: str, entry: Any) -> Allowance:
    if (arithmetic := entry["arithmetic"]) not in ARITHMETICS:
        raise ArgumentError(
            f"layer {name!r} has arithmetic {arithmetic!r}, but must have one of "
            f"{', '.join(ARITHMETICS)}"
        )
    outliers = tuple((channel, shift) for channel, shift in entry.get("outliers", ()))
    for channel, shift in outliers:
        if not (type(channel) is type(shift) is int and channel >= 0 and 0 <= shift <= MOST_SHIFT):
            raise ArgumentError(
                f"layer {name!r} has the outlier {[channel, shift]}, but each must be a channel "
                f"and a shift from 0 to {MOST_SHIFT}"
            )
    return Allowance(arithmetic, outliers)


def _printable(text: str) -> str:
    """A file's names must not steer the terminal."""
    return text if text.isprintable() else ascii(text)
