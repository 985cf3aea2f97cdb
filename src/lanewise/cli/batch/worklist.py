"""The files that a job has yet to do. The list is on disk, so memory doesn't grow with it."""

# A file's path stays a string here: pathlib interns names, and Python 3.12 never frees those.
# ruff: noqa: PTH116, PTH118, PTH123

import os
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanewise.cli.batch.job import Item
from lanewise.cli.files import files_at

#: Files are handed out a few at a time: enough to hide the cost of a task, and few enough to hold.
_MOST_FILES, _MOST_BYTES = 16, 8 << 20


class Worklist:
    """The given files and all that lie under the given folders, in the order of their names.

    A file in the one folder of a job is named from there, so that the job can be resumed from
    any working directory.
    """

    def __init__(self, sources: Sequence[Path], but: Path | None = None) -> None:
        is_one_folder = len(sources) == 1 and sources[0].is_dir()
        self._base = os.path.join(sources[0], "") if is_one_folder else ""
        self._database = sqlite3.connect("")  # A temporary file, which goes when it is closed.
        self._database.execute("PRAGMA cache_size = -512")  # KiB
        self._database.execute("CREATE TABLE files (name BLOB PRIMARY KEY) WITHOUT ROWID")
        paths = (path for source in sources for path in files_at(str(source), but))
        names = ((os.fsencode(self._name(path)),) for path in paths)
        self._database.executemany("INSERT OR IGNORE INTO files VALUES (?)", names)

    def close(self) -> None:
        self._database.close()

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM files").fetchone()[0])

    def __contains__(self, name: str) -> bool:
        query = "SELECT 1 FROM files WHERE name = ?"
        return bool(self._database.execute(query, (os.fsencode(name),)).fetchone())

    def strike(self, name: str) -> None:
        self._database.execute("DELETE FROM files WHERE name = ?", (os.fsencode(name),))

    def chunks(self) -> Iterator[list[Item]]:
        chunk: list[Item] = []
        for (name,) in self._database.execute("SELECT name FROM files ORDER BY name"):
            chunk.append(self.read(os.fsdecode(name)))
            if len(chunk) == _MOST_FILES or sum(len(each.data) for each in chunk) > _MOST_BYTES:
                yield chunk
                chunk = []
        if chunk:
            yield chunk

    def _name(self, path: str) -> str:
        return path.removeprefix(self._base).replace(os.sep, "/")

    def read(self, name: str) -> Item:
        path = self._base + name
        try:
            mode = os.stat(path).st_mode
            if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Reading a pipe would never end.
                return Item(name, error="it is not a regular file")
            with open(path, "rb") as stream:
                data = stream.read()
        except (OSError, MemoryError) as error:
            return Item(name, error=getattr(error, "strerror", None) or "it is too large to read")
        return Item(name, data, None if data else "the file is empty")
