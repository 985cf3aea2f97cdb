"""Weights that lie in files beside the model."""

from collections.abc import Mapping
from pathlib import Path

from lanewise.base.errors import ModelError


class ExternalData:
    """Reads each file once, and only from inside the folder of `model`, or from its blobs."""

    def __init__(self, model: Path | None, given: Mapping[str, bytes] | None) -> None:
        self._model = model
        self._given = given or {}
        #: The files that have been read, by the name that the model gives them.
        self.files: dict[str, bytes] = {}

    def read(self, entries: Mapping[str, str], tensor: str) -> memoryview:
        location = entries.get("location", "")
        if location not in self.files:
            known = location in self._given
            self.files[location] = self._given[location] if known else self._load(location, tensor)
        data = memoryview(self.files[location])
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", len(data) - offset))
        except ValueError:
            raise ModelError(f"tensor {tensor!r} has a malformed place: {dict(entries)}") from None
        if min(offset, length) < 0 or offset + length > len(data):
            raise ModelError(
                f"tensor {tensor!r} takes {length} bytes from offset {offset} of {location!r}, "
                f"which has {len(data)}"
            )
        return data[offset : offset + length]

    def _load(self, location: str, tensor: str) -> bytes:
        where = f"tensor {tensor!r} lies in the file {location!r}"
        try:
            return self.path_of(location, where).read_bytes()
        except OSError as error:
            raise ModelError(f"{where}, which can't be read: {error}") from None

    def path_of(self, location: str, where: str = "") -> Path:
        """The file that the model calls `location`. `where` starts the message of an error."""
        if self._model is None:
            raise ModelError(f"{where}: load the model by its path, not from bytes")
        try:
            folder = self._model.parent.resolve()
            path = (folder / location).resolve()
            inside = path.is_relative_to(folder) or _is_blob_of(self._model, folder / location)
            if inside and path.is_file():
                return path
        except (OSError, ValueError, RuntimeError) as error:
            raise ModelError(f"{where}, which can't be read: {error}") from None
        problem = "is not a file in" if inside else "with links resolved is outside"
        raise ModelError(f"{where}, which {problem} the model's folder, {folder}")


def _is_blob_of(model: Path, link: Path) -> bool:
    """Whether both are links into one folder `blobs`, as they are in Hugging Face's cache."""
    is_beside = link.parent.resolve().is_relative_to(model.parent.resolve())
    if not (is_beside and model.is_symlink() and link.is_symlink()):
        return False
    blobs, other = ((x.parent / x.readlink()).parent.resolve() for x in (model, link))
    # A blob may in turn be a link into the store that all the cache's repositories share.
    stores = (blobs, blobs.parent.parent / "blobs")
    return (
        blobs == other and blobs.name == "blobs" and any(map(link.resolve().is_relative_to, stores))
    )
