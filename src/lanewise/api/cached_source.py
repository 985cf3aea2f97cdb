"""A model file that is parsed only when something is asked of it that the cache doesn't know."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from lanewise.api.originals import Original, is_large, read_file
from lanewise.base.disk_cache import DiskCache
from lanewise.base.errors import ModelError
from lanewise.base.settings import is_dumping
from lanewise.formats.custom import USER_OPERATORS, may_use_user_operators
from lanewise.formats.onnx.external import ExternalData
from lanewise.formats.reading import read_model
from lanewise.graph import Graph, Source, Tensor, TensorInfo
from lanewise.graph.source import Compile, GeneralPath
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
    on_reference: tuple[str, ...]


class CachedSource(Source):
    """External data is taken from `external`, or else from beside `path`.

    Without `data` the model is the file at `path`, which is read only if it has to be.
    """

    def __init__(
        self,
        data: bytes | None,
        path: Path | None,
        external: Mapping[str, bytes] | None,
        fallback: bool,
        subgraph: int,
    ) -> None:
        self._disk = DiskCache("models")
        self._read = functools.partial(read_model, fallback=fallback, subgraph=subgraph)
        self._file = Original(data, path)
        self._parsed: Source | None = None
        name = entry_name("outline", self._file.digest, fallback, subgraph)
        outline = self._known_outline(name, path, external)
        if outline is None:
            self._parsed = source = self._read(
                self._file.read(keep=True), path=path, external=external
            )
            beside = source.stored()[1].items()
            self._external = {x: Original(held, path and path.parent / x) for x, held in beside}
            digests = self._external_digests()
            outline = _Outline(
                source.format,
                source.inputs,
                source.outputs,
                source.steering,
                digests,
                source.on_reference,
            )
            store(self._disk, name, outline)
        else:
            self.release_files()
        self.format, self.steering = outline.format, outline.steering
        self.inputs, self.outputs = outline.inputs, outline.outputs
        self.on_reference = outline.on_reference
        self._identity = (self._file.digest, outline.external, fallback, subgraph)

    def digests(self) -> list[str]:
        return [self._file.digest, *(x.digest for _, x in sorted(self._external.items()))]

    def plans(self) -> PlanCache:
        identity = self._identity, [x.shape for x in self.inputs]  # A copy may leave more open.
        # A custom operator may be registered after the model has been loaded.
        return PlanCache(identity, lambda: may_cache(self._file.read))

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
        def original(location: str) -> Original:
            if given and location in given:
                return Original(given[location])
            file = ExternalData(path, None).path_of(location)
            return Original(None if is_large(file) else read_file(file), file)

        try:
            outline: _Outline = fetch(self._disk, name)
            self._external = {location: original(location) for location in outline.external}
        except (KeyError, ModelError):  # If a file is missing, parsing will say for which tensor.
            return None
        return outline if self._external_digests() == outline.external else None

    def _external_digests(self) -> dict[str, str]:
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


def may_cache(read: Callable[[], bytes]) -> bool:
    """No key can cover a user's operator, with all that its function captures and calls."""
    return not is_dumping() and not (USER_OPERATORS and may_use_user_operators(read()))


def source_of(
    data: bytes | None,
    path: Path | None = None,
    external: Mapping[str, bytes] | None = None,
    *,
    fallback: bool = True,
    subgraph: int = 0,
    cache: bool,
) -> Source:
    """Without `data`, the model is the file at `path`."""

    @functools.cache
    def read() -> bytes:
        return data if data is not None else read_file(cast("Path", path))

    if not (cache and may_cache(read)):
        return read_model(
            read(), path=path, external=external, fallback=fallback, subgraph=subgraph
        )
    is_left_unread = data is None and path and is_large(path)
    return CachedSource(None if is_left_unread else read(), path, external, fallback, subgraph)
