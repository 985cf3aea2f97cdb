"""A model file that is parsed only when something is asked of it that the cache doesn't know."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lanewise.api.originals import Original
from lanewise.base.errors import ModelError
from lanewise.base.settings import is_dumping
from lanewise.formats.custom import may_use_user_operators
from lanewise.formats.detection import read_model
from lanewise.formats.onnx.external import ExternalData
from lanewise.graph import Graph, Source, Tensor, TensorInfo
from lanewise.graph.source import Compile, GeneralPath
from lanewise.llvm.cache import DiskCache
from lanewise.runtime.plans import PlanCache, entry_name, fetch, store


@dataclass(frozen=True)
class _Outline:
    """What is known of a model without parsing it."""

    format: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    steering: tuple[int, ...]
    #: The digest of each file that it refers to.
    external: dict[str, str]


class CachedSource(Source):
    """External data is taken from `external`, or else from beside `path`."""

    def __init__(
        self,
        data: bytes,
        path: Path | None,
        external: Mapping[str, bytes] | None,
        fallback: bool,
        subgraph: int,
    ) -> None:
        self._disk = DiskCache("models")
        self._read = partial(read_model, fallback=fallback, subgraph=subgraph)
        self._file = Original(data, path)
        self._parsed: Source | None = None
        name = entry_name("outline", self._file.digest, fallback, subgraph)
        outline = self._known_outline(name, path, external)
        if outline is None:
            self._parsed = source = self._read(data, path=path, external=external)
            digests = self._keep_external(source.stored()[1], path)
            outline = _Outline(
                source.format, source.inputs, source.outputs, source.steering, digests
            )
            store(self._disk, name, outline)
        else:
            self.release_files()
        self.format, self.steering = outline.format, outline.steering
        self.inputs, self.outputs = outline.inputs, outline.outputs
        self._identity = (self._file.digest, outline.external, fallback, subgraph)

    def digests(self) -> list[str]:
        return [self._file.digest, *(x.digest for _, x in sorted(self._external.items()))]

    def plans(self) -> PlanCache:
        identity = self._identity, [x.shape for x in self.inputs]  # A copy may leave more open.
        # A custom operator may be registered after the model has been loaded.
        return PlanCache(identity, lambda: may_cache(self.stored()[0]))

    def parsed(self) -> Source:
        if (source := self._parsed) is None:
            data, external = self.stored()
            self._parsed = source = self._read(data, external=external)
        return source

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[str] | None = None) -> Graph:
        return self.parsed().graph(inputs, outputs)

    def stepwise(self, outputs: Sequence[str] | None, compile: Compile) -> GeneralPath:
        return self.parsed().stepwise(outputs, compile)

    def stored(self) -> tuple[bytes, dict[str, bytes]]:
        if source := self._parsed:
            return source.stored()
        return self._file.read(), {name: file.read() for name, file in self._external.items()}

    def release_files(self) -> None:
        """Frees the memory of large files, and with it what parsing them has made."""
        for file in (self._file, *self._external.values()):
            if file.release(self._disk):
                self._parsed = None

    def _known_outline(
        self, name: str, path: Path | None, given: Mapping[str, bytes] | None
    ) -> _Outline | None:
        reader = ExternalData(path, given)
        try:
            outline: _Outline = fetch(self._disk, name)
            for location in outline.external:
                reader.read({"location": location}, tensor="")
        except (KeyError, ModelError):  # If a file is missing, parsing will say for which tensor.
            return None
        return outline if self._keep_external(reader.files, path) == outline.external else None

    def _keep_external(self, files: Mapping[str, bytes], path: Path | None) -> dict[str, str]:
        self._external = {x: Original(data, path and path.parent / x) for x, data in files.items()}
        return {location: file.digest for location, file in self._external.items()}


def checksum(source: Source) -> str:
    """The SHA-256 of the model's file, or with external data that of all the files' sums."""
    if isinstance(source, CachedSource):
        digests = source.digests()
    else:
        data, beside = source.stored()
        files = (data, *(beside[name] for name in sorted(beside)))
        digests = [hashlib.sha256(file).hexdigest() for file in files]
    return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]


def may_cache(model: bytes) -> bool:
    """No key can cover a user's operator, with all that its function captures and calls."""
    return not is_dumping() and not may_use_user_operators(model)


def source_of(
    data: bytes,
    path: Path | None = None,
    external: Mapping[str, bytes] | None = None,
    *,
    fallback: bool = True,
    subgraph: int = 0,
    cache: bool,
) -> Source:
    if not (cache and may_cache(data)):
        return read_model(data, path=path, external=external, fallback=fallback, subgraph=subgraph)
    return CachedSource(data, path, external, fallback, subgraph)
