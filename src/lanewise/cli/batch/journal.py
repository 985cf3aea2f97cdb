"""A job's results file. Whole rows are added to it, so it is also the record of what is done."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.cli.files import blaming

_ROW_START = b'{"file": '


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        with blaming(path):
            self._stream = path.open("a+b", buffering=0)
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._stream.close()
                raise ArgumentError(f"{path} is being written by another job") from None

    def close(self) -> None:
        self._stream.close()

    def finished(self, fingerprint: str) -> Iterator[tuple[str, str | None]]:
        """The name and digest in each row. A last row that a crash cut short is taken away."""
        line = b"\n"
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                row, is_cut_short = _parsed(line), not line.endswith(b"\n")
                if row.get("job") == fingerprint and "file" in row:
                    yield str(row["file"]), row.get("digest")
                elif not row and is_cut_short and _ROW_START.startswith(line[: len(_ROW_START)]):
                    self._stream.truncate(lines.tell() - len(line))
                    return
                elif line.strip():
                    raise ArgumentError(
                        f"{self._path}: line {number} is not from this model with these options, "
                        "so no rows can be added to it: delete the file, or name another"
                    )
        if not line.endswith(b"\n"):  # As some editors leave it.
            self.add(b"\n")

    def add(self, line: bytes) -> None:
        end = self._stream.seek(0, os.SEEK_END)
        with blaming(self._path):
            try:
                while line:
                    line = line[self._stream.write(line) :]
            except BaseException:  # A full disk, or Ctrl-C.
                self._stream.truncate(end)
                raise


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) else {}
