"""Puts an export's files into the user's folder."""

import mmap
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from lanewise.base.errors import ArgumentError
from lanewise.base.files import replacing
from lanewise.exporting.library.weights import MARK

#: What people write themselves, under just such names as model.py.
_SOURCES = (".h", ".py", ".mjs")


def install(files: Sequence[Path], folder: Path) -> list[Path]:
    """Every file is whole on the disk before the first takes the place of an older one."""
    places = [folder / file.name for file in files]
    with ExitStack() as drafts:
        _require_own(places)
        folder.mkdir(parents=True, exist_ok=True)
        for file, place in zip(files, places, strict=True):
            stream = drafts.enter_context(replacing(place))
            with file.open("rb") as source:
                shutil.copyfileobj(source, stream)
            stream.flush()
            shutil.copymode(file, stream.name)
    return places


def _require_own(places: Sequence[Path]) -> None:
    """A binary file beside an earlier export is taken to be that export's, however damaged."""
    found = [place for place in places if place.exists()]
    marked = [place for place in found if _is_marked(place)]
    for place in found:
        if place not in marked and (place.suffix in _SOURCES or place.is_dir() or not marked):
            raise ArgumentError(
                f"{place} is there already, and no export has made it: remove it, or choose "
                "another folder or name"
            )


def _is_marked(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(MARK) >= 0
