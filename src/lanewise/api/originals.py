"""A model's files as they were when it was loaded, and how they are told from others unread."""

import contextlib
import hashlib
import io
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from lanewise.base.disk_cache import DiskCache, read_entry
from lanewise.base.errors import ModelError

#: A larger file is not worth its memory, since a cached model seldom needs it again.
_MOST_HELD_BYTES = 8 << 20
#: A file gets a copy in the cache if that has room for this many.
_COPIES_THAT_FIT = 16
#: File systems' clocks tick: every few milliseconds, or those without fractions every two seconds.
_FINE_TICK_NS, _COARSE_TICK_NS = 50_000_000, 3_000_000_000
#: On Windows `st_ctime` is the time of creation, so only reading a file tells it from another.
_HAS_TIME_OF_CHANGE = os.name != "nt"


def digest_of(file: BinaryIO) -> str:
    """The SHA-256 of an open file. The cache has it until the file changes."""
    disk, now, status = DiskCache("models"), time.time_ns(), os.fstat(file.fileno())
    name = _stamp(status)
    if _HAS_TIME_OF_CHANGE and (parts := disk.read(name)):
        return parts[0].tobytes().hex()
    file.seek(0)
    digest = hashlib.file_digest(cast("io.BufferedReader", file), "sha256")
    # A second write within the same tick would leave the same stamp.
    tick = _FINE_TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    is_settled = _HAS_TIME_OF_CHANGE and now - status.st_ctime_ns > tick
    if is_settled and _stamp(os.fstat(file.fileno())) == name:
        disk.write(name, [digest.digest()])
    return digest.hexdigest()


def _stamp(x: os.stat_result) -> str:
    """Programs can set a file's time of modification back, but not its time of change."""
    return f"digest_{x.st_dev:x}_{x.st_ino:x}_{x.st_size:x}_{x.st_mtime_ns:x}_{x.st_ctime_ns:x}"


def read_file(path: Path) -> bytes:
    try:
        if path.is_char_device() or path.is_block_device():
            raise ModelError("it is a device, not a model file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"it can't be read: {cause}") from None


def is_large(path: Path) -> bool:
    """Whether it is a file whose `Original` had better leave it unread."""
    with contextlib.suppress(OSError, ValueError):
        return path.is_file() and path.stat().st_size > _MOST_HELD_BYTES
    return False


class Original:
    """A file's bytes. `path` is where they were read, or without `data` where they are."""

    def __init__(self, data: bytes | None, path: Path | None = None) -> None:
        self._data, self._path = data, path and path.absolute()
        self._turn = threading.Lock()
        self._file: BinaryIO | None = None
        self._copy: BinaryIO | None = None
        self.digest = self._open() if data is None else hashlib.sha256(data).hexdigest()
        self._name = f"file_{self.digest}"

    def release(self, disk: DiskCache) -> bool:
        """Lets go of many bytes, and keeps a file open instead: a copy, or else the original.

        Either outlasts the original's being deleted, and a copy also its being overwritten.
        """
        if self._copy or not (self._file or self._is_still_there()):
            return False
        copy, data = disk.open(self._name), self._data
        if not copy and data and disk.has_room_for(_COPIES_THAT_FIT * len(data)):
            copy = disk.open(self._name) if disk.write(self._name, [data]) else None
        if copy and self._file:
            self._file.close()
            self._file, self._copy = None, self._kept(copy)
        self._data = None
        return True

    def read(self, *, keep: bool = False) -> bytes:
        """With `keep`, the bytes are held until the next `release`."""
        if (data := self._data) is None:
            with self._turn:
                same = (x for x in self._versions() if hashlib.sha256(x).hexdigest() == self.digest)
                data = next(same, None)
        if data is None:
            raise ModelError("the model's file has changed since it was loaded: load it again")
        if keep:
            self._data = data
        return data

    def _versions(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            if self._path and self._path.is_file():
                yield self._path.read_bytes()
        if self._file:
            self._file.seek(0)
            yield self._file.read()
        if self._copy and (parts := read_entry(self._copy, self._name)):
            yield parts[0].tobytes()

    def _is_still_there(self) -> bool:
        with contextlib.suppress(ModelError):
            if self._path and is_large(self._path) and self._open() == self.digest:
                return True
        self._file = None
        return False

    def _open(self) -> str:
        assert self._path
        try:
            self._file = self._kept(self._path.open("rb"))
            return digest_of(self._file)
        except OSError as error:
            raise ModelError(f"it can't be read: {error.strerror}") from None

    def _kept(self, file: BinaryIO) -> BinaryIO:
        weakref.finalize(self, file.close)
        return file
