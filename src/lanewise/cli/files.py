"""Reading and writing a user's file, so that a failure is one line with its name and cause."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from lanewise.base.errors import ArgumentError
from lanewise.base.files import replacing
from lanewise.cli.terminal import remark


def files_at(path: str, but: Path | None) -> Iterator[str]:
    """A file, or all those under a folder. Hidden ones, and links to folders, are passed over."""
    return (x for x in _walk(path) if not (but and x.endswith(but.name) and _is_same(Path(x), but)))


def _walk(path: str) -> Iterator[str]:
    try:
        entries = os.scandir(path)
    except OSError:  # A file, or something whose reading will say what is wrong with it.
        yield path
        return
    with entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path)
            elif not entry.is_dir():
                yield entry.path


def read_bytes(path: Path) -> bytes:
    with blaming(path):
        data = path.read_bytes()
        if not data:
            raise ArgumentError("the file is empty")
    return data


def read_text(path: Path, encoding: str | None = None) -> str:
    """By default UTF-8, UTF-16 or UTF-32. No content tells the older encodings apart."""
    data = read_bytes(path)
    advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252"
    with blaming(path):
        try:
            text = data.decode(encoding or json.detect_encoding(data))
        except LookupError:
            raise ArgumentError(f"there is no encoding {encoding!r}") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ArgumentError(
                f"line {line} is not text in {encoding or error.encoding.upper()}: {advice}"
            ) from None
        if "\0" in text:
            raise ArgumentError(
                f"it is not text, or not in the encoding that it seems to be: {advice}"
            )
    return text.removeprefix("\ufeff")


def import_source(path: Path) -> None:
    """Runs a user's Python file, which registers activations or custom operators."""
    source, module = read_bytes(path), ModuleType(f"imported_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        raise ArgumentError(f"{path}: {type(error).__name__}: {error}") from error


def check_output(
    path: Path | None,
    arguments: Iterable[object],
    suffixes: tuple[str, ...] = (),
    start: bytes = b"",
) -> None:
    """Refuses to replace what can't be an earlier output: a file among the command's other
    `arguments`, or one that has neither a usual suffix nor the `start` of the new content."""
    if path is None:
        return
    texts = [str(x) for x in arguments if x is not None]
    named = [x[at + 1 :] for x in texts for at, letter in enumerate(x) if letter == "="]
    with blaming(path):
        if any(_is_same(path, Path(x)) for x in (*texts, *named)):
            raise ArgumentError("the command also uses this file otherwise: name another to write")
        if not path.exists():
            return
        if not path.is_file():
            raise ArgumentError("it is not a regular file, so it can't be replaced")
        if start and path.suffix.lower() not in suffixes:
            with path.open("rb") as stream:
                if stream.read(len(start)) not in (start, b""):
                    raise ArgumentError("it holds something else: delete it, or name another")


def _is_same(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):  # One is yet to be written, or is no file's name.
        return os.path.normpath(path.absolute()) == os.path.normpath(other.absolute())


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that is already at `path` stays as it is until the new one is whole."""
    with blaming(path):
        replaces = path.exists()
        with replacing(path.resolve()) as stream:
            yield stream
    if replaces:
        remark(f"replaced the earlier {path}")


@contextmanager
def blaming(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArgumentError(f"{name}: {error.strerror or error}") from error
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from error
