"""A model's files as they were when it was loaded, whatever happens to them afterwards."""

import contextlib
import hashlib
import threading
import weakref
from pathlib import Path

from lanewise.base.errors import ModelError
from lanewise.llvm.cache import DiskCache, read_entry

#: A larger file is not worth its memory, since a cached model seldom needs it again.
_MOST_HELD_BYTES = 8 << 20


class Original:
    """A file's bytes. `path` is where they were read, if that is known."""

    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self.digest = hashlib.sha256(data).hexdigest()
        self._data: bytes | None = data
        self._path = path and path.absolute()
        self._name = f"file_{self.digest}"
        self._turn = threading.Lock()

    def release(self, disk: DiskCache) -> bool:
        """Lets go of many bytes, if there are two other ways to them: the file, and a copy."""
        if self._data is None or self._path is None or len(self._data) <= _MOST_HELD_BYTES:
            return False
        copy = disk.open(self._name)
        if not copy and disk.write(self._name, [self._data]):
            copy = disk.open(self._name)
        if copy:
            self._copy, self._data = copy, None
            weakref.finalize(self, copy.close)
        return bool(copy)

    def read(self) -> bytes:
        if self._data is not None:
            return self._data
        with contextlib.suppress(OSError):
            if self._path and self._path.is_file():
                data = self._path.read_bytes()
                if hashlib.sha256(data).hexdigest() == self.digest:
                    return data
        with self._turn:
            if parts := read_entry(self._copy, self._name):
                return parts[0].tobytes()
        raise ModelError(
            "the model's file has changed since it was loaded, and the cache's copy of it is "
            "damaged: load the model again"
        )
