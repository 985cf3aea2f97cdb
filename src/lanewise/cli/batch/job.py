"""A job: what is done to every file, in a form that can be sent to a worker."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import lanewise as lw
from lanewise.api.results import as_arrays
from lanewise.cli.inputs.arrays import holds_arrays
from lanewise.cli.inputs.feeds import Feeds, MissingInputError
from lanewise.cli.inputs.preparation import Preparation
from lanewise.cli.results.findings import Reading
from lanewise.cli.results.interpretation import interpret
from lanewise.cli.terminal import finite
from lanewise.graph import NDArray


@dataclass(frozen=True)
class Item:
    """A file as it travels, so that workers need not share a disk with the caller."""

    name: str
    data: bytes = b""
    #: Why it could not be read.
    error: str | None = None


@dataclass(frozen=True)
class Row:
    name: str
    #: One line of JSON.
    line: bytes
    error: str | None
    assumed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    model: lw.Model
    #: The inputs that are the same for every file.
    fixed: dict[str, NDArray]
    preparation: Preparation
    reading: Reading
    #: The source of each file of `--import`.
    imported: tuple[bytes, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """Tells one model and its options from another, so that a file never mixes two jobs' rows.

        Results files hold it, so it must stay as it is from release to release.
        """
        data, beside = self.model.source.stored()
        labels = self.reading.labels and sorted(self.reading.labels.names.items())
        choices = (self.preparation, labels, self.reading.top, self.reading.threshold)
        digest = hashlib.sha256(repr((choices, sorted(self.fixed))).encode(errors="replace"))
        arrays = (self.fixed[name].tobytes() for name in sorted(self.fixed))
        for part in (data, *beside.values(), *arrays):
            digest.update(part)
        if self.model.precision != "float32":
            recipe = self.model.recipe
            digest.update(ascii(recipe.layers if recipe else self.model.precision).encode())
        return digest.hexdigest()[:12]

    def digest(self, *contents: bytes) -> str:
        """Tells a file from another of its name. It also covers what the fingerprint lacks."""
        shapes = sorted((name, x.shape) for name, x in self.fixed.items())
        digest = hashlib.sha256(repr((shapes, self.imported)).encode())
        for content in contents:
            digest.update(content)
        return digest.hexdigest()[:16]

    def rows(self, items: list[Item]) -> list[Row]:
        model = self.model.clone()  # A worker's threads must not share a model's state.
        return [self._row(model, item) for item in items]

    def _row(self, model: lw.Model, item: Item) -> Row:
        row = partial(self.row, item.name, self.digest(item.data))
        if item.error:
            return row({"error": item.error})
        feeds = Feeds(model, self.preparation, dict(self.fixed))
        try:
            feeds.add_content(item.data)
            model.reset()
            outputs = as_arrays(model.run(feeds.complete()))
        except (lw.ArgumentError, lw.ModelError, lw.OutOfMemoryError) as error:
            if isinstance(error, MissingInputError) and not holds_arrays(item.data):
                raise  # Only arrays can fill several inputs, so the command lacks one.
            return row({"error": str(error)})
        # Labels that don't fit are the job's fault and not this file's, so they end the job.
        findings = interpret(outputs, feeds, self.reading)
        assumed = (*feeds.assumed, *filter(None, [findings.assumed]))
        return row(findings.as_json(outputs), assumed)

    def row(
        self, name: str, digest: str, fields: dict[str, Any], assumed: tuple[str, ...] = ()
    ) -> Row:
        row = finite({"file": name, **fields, "job": self.fingerprint, "digest": digest})
        return Row(name, json.dumps(row).encode() + b"\n", fields.get("error"), assumed)
