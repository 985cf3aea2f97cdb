"""Compiled code and planned models on disk. It is a cache: deleting it loses nothing.

Whoever can write here can run code in this process, so only a folder that the user or root owns,
and others can't write to, is used. LLVM would link a damaged object and compute wrong numbers with
it, so an entry has a checksum of its name and contents.

An entry is a list of parts. Its file holds a header, and then the parts, each on a boundary of
`ALIGNMENT`. The header is its own checksum, the *seal*, the number of parts, and the length and
checksum of each.

Large parts, which are weights, are mapped, so that processes share them and a load reads none. The
seal is the file's time of modification, set to a moment before it was written. Any later write
changes that time, so a mapped part is checked only when the seal is broken.
"""

import contextlib
import mmap
import os
import random
import stat
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from lanewise.base.errors import OutOfMemoryError
from lanewise.base.memory import ALIGNMENT, aligned_zeros
from lanewise.base.settings import cache_folder, cache_limit

Bytes: TypeAlias = bytes | memoryview | NDArray[Any]

#: Each section's share of the limit, so that large models don't push out everybody's kernels.
_SHARES = {"code": 1 / 16, "models": 15 / 16}
#: A small entry counts as this share of its section, which limits the number of files.
_LEAST_SHARE = 1 / 16384
#: Only such files are ever deleted: the folder may be one that has other uses.
_ENTRY, _DRAFT = ".lanewise", ".lanewise-draft"
_ABANDONED_SECONDS = 3600
#: An entry's time of last use is kept this exactly.
_USE_SECONDS = 3600
#: A smaller part is read in a few milliseconds, into memory of our own that has huge pages.
LEAST_MAPPED_BYTES = 8 << 20
_WORD = np.dtype("<u8")


class DiskCache:
    """Entries by name. Whatever goes wrong, a read is a miss and a write does nothing."""

    #: How many of this process's writes did nothing.
    lost_writes = 0

    def __init__(self, section: str) -> None:
        root = cache_folder()
        self._folder = root and root.absolute() / section
        self._most_bytes = int(cache_limit() * _SHARES[section])

    def read(self, name: str) -> list[NDArray[Any]] | None:
        """The entry's parts, as aligned arrays of bytes."""
        if file := self.open(name):
            with file:
                return read_entry(file, name)
        return None

    def open(self, name: str) -> BinaryIO | None:
        """The entry, unchecked. It can be read later, even if it has left the cache by then."""
        with contextlib.suppress(OSError):
            path = self._trusted_folder() / f"{name}{_ENTRY}"
            if stat.S_ISREG(path.lstat().st_mode):
                with contextlib.ExitStack() as unless_used:
                    file = unless_used.enter_context(path.open("rb"))
                    if _is_trusted(status := os.fstat(file.fileno())):
                        _note_use(path, status)
                        unless_used.pop_all()
                        return file
        return None

    def write(self, name: str, parts: Sequence[Bytes]) -> bool:
        """Whether the entry was written. A reader sees all of it or none."""
        is_written = self._write(name, parts)
        DiskCache.lost_writes += not is_written
        return is_written

    def _write(self, name: str, parts: Sequence[Bytes]) -> bool:
        if not self.has_room_for(sum(map(len, parts))):
            return False
        # Whole, even seconds are what archives, container images and all file systems keep.
        seal = int(time.time()) // 2 * 2 - 2
        pieces = _laid_out(name, seal, parts)
        size = sum(map(len, pieces))
        if not self.has_room_for(size):
            return False
        try:
            folder = self._trusted_folder(create=True)
            draft = folder / f"{os.urandom(8).hex()}{_DRAFT}"
            try:
                with open(draft, "xb", opener=_open_privately) as file:
                    file.writelines(cast("list[bytes]", pieces))
                    if size >= LEAST_MAPPED_BYTES:  # A power cut must not leave a seal on holes.
                        file.flush()
                        os.fsync(file.fileno())
                os.utime(draft, (time.time(), seal))
                draft.chmod(0o644)  # A container's user may not be who filled the cache.
                draft.replace(folder / f"{name}{_ENTRY}")
            finally:
                draft.unlink(missing_ok=True)
        except OSError:
            return False
        # Listing the folder is slow, so it is done about once for each 1/32 of it that is written.
        if random.SystemRandom().random() * self._most_bytes < 32 * self._charge(size):
            self.trim()
        return True

    def trim(self) -> None:
        """Deletes what was used longest ago and doesn't fit, and what killed writers have left."""
        room, now = float(self._most_bytes), time.time()
        for status, path in sorted(self._listing(), key=lambda entry: -_last_use(entry[0])):
            if path.suffix == _ENTRY:
                room -= self._charge(status.st_size)
            if room < 0 if path.suffix == _ENTRY else now - status.st_mtime > _ABANDONED_SECONDS:
                with contextlib.suppress(OSError):
                    path.unlink()

    def has_room_for(self, size: int) -> bool:
        """Whether so many bytes would fit if everything else went."""
        return size <= self._most_bytes

    def is_writable(self) -> bool:
        try:
            return self._most_bytes > 0 and os.access(self._trusted_folder(create=True), os.W_OK)
        except OSError:
            return False

    def _charge(self, size: int) -> float:
        return max(size, self._most_bytes * _LEAST_SHARE)

    def _listing(self) -> Iterator[tuple[os.stat_result, Path]]:
        with contextlib.suppress(OSError), os.scandir(self._trusted_folder()) as listing:
            for entry in listing:
                if entry.name.endswith((_ENTRY, _DRAFT)):
                    with contextlib.suppress(OSError):  # Another process has just deleted it.
                        yield entry.stat(follow_symlinks=False), Path(entry.path)

    def _trusted_folder(self, *, create: bool = False) -> Path:
        if self._folder is None:
            raise FileNotFoundError("there is no folder for the cache")
        # Entries hold weights, so only a folder that was named can be read by others.
        mode = 0o755 if os.environ.get("LANEWISE_CACHE") else 0o700
        for folder in (self._folder.parent, self._folder):
            if create:
                folder.mkdir(mode, parents=True, exist_ok=True)
            if not _is_trusted(folder.stat()):
                raise PermissionError(f"others can write to {folder}")
        return self._folder


def read_entry(file: BinaryIO, name: str) -> list[NDArray[Any]] | None:
    """The parts of an entry that `DiskCache.open` gave, or None if it is damaged."""
    try:
        return _checked_parts(file, name)
    except (OSError, ValueError, OutOfMemoryError):
        return None


def _checked_parts(file: BinaryIO, name: str) -> list[NDArray[Any]] | None:
    status = os.fstat(file.fileno())
    whole, is_mapped = _contents(file, status.st_size), status.st_size >= LEAST_MAPPED_BYTES
    checksum, seal, count = whole[:ALIGNMENT].view(_WORD)[:3].tolist()
    header = whole[: _header_bytes(count)].view(_WORD)
    if checksum != _checksum(name, header[1:]):
        return None
    parts, start = [], header.nbytes
    for length, checksum in header[3 : 3 + 2 * count].reshape(count, 2).tolist():
        part = whole[start : (start := start + _padded(length))]
        is_large = length >= LEAST_MAPPED_BYTES
        if is_mapped and not is_large:
            part, mapped = aligned_zeros(len(part)), part
            part[:] = mapped
        if not (is_large and status.st_mtime == seal) and _checksum(name, part) != checksum:
            return None
        parts.append(part[:length])
    if start != len(whole):
        return None
    if is_mapped and status.st_mtime != seal:  # It was only copied, or touched.
        with contextlib.suppress(OSError, TypeError):  # Windows takes no descriptor.
            os.utime(file.fileno(), (time.time(), seal))
    return parts


def _contents(file: BinaryIO, size: int) -> NDArray[Any]:
    if size >= LEAST_MAPPED_BYTES:
        pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        with contextlib.suppress(OSError, AttributeError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, np.uint8)
    whole = aligned_zeros(size)
    file.seek(0)
    file.readinto(whole)  # type: ignore[attr-defined]
    return whole


def _header_bytes(count: int) -> int:
    return _padded(_WORD.itemsize * (3 + 2 * count))


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def _laid_out(name: str, seal: int, parts: Sequence[Bytes]) -> list[Bytes]:
    padded = [(part, bytes(-len(part) % ALIGNMENT)) for part in parts]
    words = [seal, len(parts), *(x for y in padded for x in (len(y[0]), _checksum(name, *y)))]
    header = np.zeros(_header_bytes(len(parts)), np.uint8).view(_WORD)
    header[1 : 1 + len(words)] = words
    header[0] = _checksum(name, header[1:])
    return [header.tobytes(), *(piece for pieces in padded for piece in pieces)]


def _checksum(name: str, *pieces: Any) -> int:
    """A CRC, which guards against accidents. Who may write guards against the rest."""
    crc = zlib.crc32(name.encode())
    for piece in pieces:
        crc = zlib.crc32(piece, crc)
    return crc


def _is_trusted(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):  # Windows keeps a profile's folders private by other means.
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _last_use(status: os.stat_result) -> float:
    return max(status.st_atime, status.st_mtime)


def _note_use(path: Path, status: os.stat_result) -> None:
    if time.time() - _last_use(status) > _USE_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
