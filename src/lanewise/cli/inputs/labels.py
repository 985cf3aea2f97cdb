"""Label files: plain, numbered, CSV and JSON."""

import ast
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewise.base.errors import ArgumentError
from lanewise.cli.files import blaming, read_text

_BACKGROUND = {"background", "bg", "???", "dummy"}
#: What stands for a class that a model never gives.
_UNUSED = {"???", "n/a", "unused"}
#: What columns and keys are called, the likeliest first.
_NAME_TITLES = (
    "displayname", "name", "classname", "labelname", "categoryname", "label", "class", "category",
    "description", "id2label", "labels", "names", "classes", "classnames", "categories", "label2id",
)  # fmt: skip
_INDEX_TITLES = (
    "index", "idx", "classindex", "labelindex", "id", "classid", "labelid", "categoryid", "number",
    "no",
)  # fmt: skip
#: A whole number, also as spreadsheets and `numpy.savetxt` write one.
_NUMBER = r"(?:\d(?:\.\d+)?[eE]\+0\d|\d{1,9}(?:\.0+)?)"
_NUMBER_FIRST = re.compile(rf"(?P<number>{_NUMBER})(?:(?P<mark>\s*:\s*|\.\s+)|\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(rf"(?P<name>.*[^\s:])(?P<mark>\s*:)?\s+(?P<number>{_NUMBER})")

#: A line's number in the file, and its text.
Line = tuple[int, str]


@dataclass(frozen=True)
class Labels:
    #: Where they come from, for messages.
    origin: str
    #: By the number that the file gives, or else by position.
    names: dict[int, str]
    #: For a plain list, by line, in case that blank lines stand for unused classes.
    by_line: dict[int, str] | None = None

    def for_classes(self, count: int) -> tuple[dict[int, str], str | None]:
        """The names of a model's `count` scores, and what had to be assumed to line them up."""
        names, first, last = self.names, min(self.names), max(self.names)
        has_background = _is_background(names[first])
        no_background = f"class 0 is the background, which {self.origin} leaves out"
        if (first, last) == (1, count - 1) and not has_background:
            return {0: "background"} | names, no_background
        if last == count - 1 and (first == 0 or not has_background):
            return names, None
        if (first, last) == (1, count):
            return _shifted(names, -1), f"{self.origin} counts from 1"
        if last - first == count and has_background:
            return _shifted(names, -first - 1), "the model has no background class"
        if self.by_line and max(self.by_line) == count - 1:
            assumed = f"every line of {self.origin} is a class, even a blank or a heading"
            return self.by_line, assumed
        if (first, last) == (0, count - 2) and not has_background:
            return {0: "background"} | _shifted(names, 1), no_background
        raise ArgumentError(
            f"{self.origin} has {len(self.names):,} labels (numbers {min(self.names)} to "
            f"{max(self.names)}), but the model gives {count:,} scores"
        )

    def for_objects(self) -> tuple[dict[int, str], str | None]:
        """The names for a detector, which counts from its first class after the background."""
        first = min(self.names)
        skipped = first + 1 if _is_background(self.names[first]) else int(first == 1)
        assumed = f"class 0 is number {skipped} of {self.origin}" if skipped else None
        return _shifted(self.names, -skipped), assumed


def _is_background(name: str) -> bool:
    return name.lower().strip("_<> ") in _BACKGROUND


def _shifted(names: dict[int, str], by: int) -> dict[int, str]:
    return {index + by: name for index, name in names.items() if index + by >= 0}


def read_labels(path: Path, encoding: str | None = None) -> Labels:
    text = read_text(path, encoding)
    with blaming(path):
        return parse_labels(text, str(path))


def parse_labels(text: str, origin: str) -> Labels:
    every = [line.strip() for line in re.split(r"\r*\n|\r", text)]
    lines = [(number, line) for number, line in enumerate(every, 1) if line]
    structure = _structure("\n".join(every))
    if structure is not None:
        labels = Labels(origin, _from_structure(structure))
    else:
        labels = _from_lines(lines, origin)
    if not any(labels.names.values()):
        raise ArgumentError("it holds no labels")
    return labels


def _structure(text: str) -> Any:
    """The value of JSON, JSON Lines or a Python literal. None for lines, even `[PAD]` ones."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = str(error)
    with suppress(json.JSONDecodeError, RecursionError):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    failures = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with suppress(*failures), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip())
    if re.match(r"""\{|\[\s*["'\[{]""", text.lstrip()):
        raise ArgumentError(f"its JSON is damaged: {cause}")
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise ArgumentError(f"key {key!r} is both {fields[key]!r} and {value!r}")
    return fields


def _from_structure(value: Any) -> dict[int, str]:
    if isinstance(value, dict):
        inner = _pick(value, _NAME_TITLES)
        if isinstance(inner, dict | list):
            return _from_structure(inner)
        if all(_is_number(key) for key in value):
            return _numbered((f"key {key}", key, _name_in(each)) for key, each in value.items())
        if all(_is_number(each) for each in value.values()):
            return _numbered((f"key {key!r}", each, str(key)) for key, each in value.items())
    elif isinstance(value, list | tuple):
        numbers = [_number_in(each) for each in value]
        if any(numbers) and None in numbers:
            raise ArgumentError(f"item {numbers.index(None)} has no number, though others have")
        rows = enumerate(zip(numbers, value, strict=True))
        return _numbered((f"item {i}", n or i, _name_in(each)) for i, (n, each) in rows)
    raise ArgumentError("expected a list of labels, or a map between numbers and labels")


def _pick(fields: dict[Any, Any], titles: Sequence[str]) -> Any:
    by_title = {_title(str(key)): value for key, value in fields.items()}
    return next((by_title[title] for title in titles if title in by_title), None)


def _title(text: str) -> str:
    return re.sub(r"[\s_.-]", "", text.lower())


def _is_number(value: Any) -> bool:
    return re.fullmatch(_NUMBER, str(value).strip()) is not None


def _number_in(item: Any) -> str | None:
    if isinstance(item, dict):
        found = _pick(item, _INDEX_TITLES)
    else:
        found = item[0] if isinstance(item, list | tuple) and len(item) > 1 else None
    return str(found) if _is_number(found) else None


def _name_in(item: Any) -> str:
    """A name, the last of `[id, name]`, or the name in an object."""
    if isinstance(item, dict):
        name = _pick(item, _NAME_TITLES)
    else:
        name = item[-1] if isinstance(item, list | tuple) and item else item
    if not isinstance(name, str | int | float):
        raise ArgumentError(f"expected a label, or an object with a name, not {str(item)[:60]}")
    return str(name).strip()


def _numbered(rows: Iterable[tuple[str, Any, str]]) -> dict[int, str]:
    """From each row's place in the file, number and name."""
    names: dict[int, str] = {}
    for place, number, name in rows:
        if not _is_number(number):
            raise ArgumentError(f"{place} has no number, though other rows have: {name[:60]!r}")
        index = int(float(number))
        if names.setdefault(index, name) != name:
            raise ArgumentError(f"{place} makes {index} {name!r}, but it was {names[index]!r}")
    return names


def _from_lines(lines: Sequence[Line], origin: str) -> Labels:
    if (names := _from_table(lines) or _from_numbered_lines(lines)) is not None:
        return Labels(origin, names)

    plain = [_unquoted(line) for _, line in lines]
    if len(plain) == 1:
        plain = _cells(lines[0][1], ",")
    by_line = {number - 1: _unquoted(line) for number, line in lines}
    if plain and _title(plain[0]) in _NAME_TITLES:  # A heading, unless the count needs it.
        del plain[0]
    return Labels(origin, dict(enumerate(plain)), by_line)


def _unquoted(text: str) -> str:
    """As a spreadsheet writes a single column."""
    match = re.fullmatch(r'"((?:[^"]|"")*)"', text)
    return match[1].replace('""', '"').strip() if match else text


def _cells(line: str, mark: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
    except csv.Error as error:
        raise ArgumentError(f"it can't be read as CSV: {error}") from error
    return [cell.strip() for cell in cells]


def _from_table(lines: Sequence[Line]) -> dict[int, str] | None:
    """CSV with a heading or a column of numbers. Commas alone don't tell: `tench, Tinca tinca`."""
    for mark in "\t;,":
        rows = [(number, cells) for number, line in lines if any(cells := _cells(line, mark))]
        if 2 * sum(len(cells) > 1 for _, cells in rows) <= len(rows):
            continue
        used = {at for _, cells in rows for at, cell in enumerate(cells) if cell}
        rows = [(n, [x for at, x in enumerate(cells) if at in used]) for n, cells in rows]
        heading = rows[0][1]
        columns = {title: column for column, title in enumerate(heading)}
        name, index = _pick(columns, _NAME_TITLES), _pick(columns, _INDEX_TITLES)
        if name is not None and len(heading) > 1 and not any(map(_is_number, heading)):
            return _from_columns(rows[1:], name, index, mark, len(heading))
        index = _number_column(rows)
        if index is not None:
            first = 0 if _is_number(_cell(heading, index)) else 1
            width = min(len([*filter(None, cells)]) for _, cells in rows[first:])
            name = max(width, 2) - 1 if index == 0 else 0
            return _from_columns(rows[first:], name, index, mark, max(width, 2))
    return None


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _number_column(rows: Sequence[tuple[int, list[str]]], but: int | None = None) -> int | None:
    for column in range(min(max((len(cells) for _, cells in rows), default=0), 8)):
        numbers = {cell for _, cells in rows if _is_number(cell := _cell(cells, column))}
        if column != but and 2 * len(numbers) > len(rows):
            return column
    return None


def _from_columns(
    rows: Sequence[tuple[int, list[str]]], name: int, index: int | None, mark: str, width: int
) -> dict[int, str]:
    if rows and all(_is_number(_cell(cells, name)) for _, cells in rows) and index is None:
        name, index = width - 1 - name, name  # As under `class,title`, where class is the number.
    if index is None or not any(_is_number(_cell(cells, index)) for _, cells in rows):
        index = 0 if _number_column(rows, but=name) == 0 else None

    def label(cells: list[str]) -> str:
        """An unquoted name in the last column may have been cut at its own commas."""
        pieces = cells[name:] if name == width - 1 else [_cell(cells, name)]
        return f"{mark} ".join(filter(None, pieces))

    return _numbered(
        (f"line {number}", position if index is None else _cell(cells, index), label(cells))
        for position, (number, cells) in enumerate(rows)
    )


def _from_numbered_lines(lines: Sequence[Line]) -> dict[int, str] | None:
    """`3 cat`, `3: cat`, `3. cat` or `cat 3`, in any order."""
    matches = [_NUMBER_FIRST.fullmatch(_unquoted(line)) for _, line in lines]
    found = [*filter(None, matches)]
    if 2 * len(found) > len(lines) and _are_indices(found):
        return _numbered(
            (f"line {at}", match and match["number"], _unquoted(match["name"] if match else line))
            for (at, line), match in zip(lines, matches, strict=True)
        )
    found = [match for _, line in lines if (match := _NUMBER_LAST.fullmatch(line))]
    names = {int(float(match["number"])): _unquoted(match["name"]) for match in found}
    is_whole = sorted(names) in ([*range(len(lines))], [*range(1, len(lines) + 1)])
    return names if len(lines) > 1 and is_whole and _are_indices(found) else None


def _are_indices(matches: Sequence[re.Match[str]]) -> bool:
    """Else the numbers belong to the names, as in `20 km/h`, `5 stars` and `level 2`.

    Indices start at 0 or 1, and what they stand beside mostly differs.
    """
    if min(float(match["number"]) for match in matches) > 1:
        return False
    stems = Counter(match["name"].lower().removesuffix("s") for match in matches)
    repeated = sum(n for stem, n in stems.items() if n > 1 and stem not in _UNUSED)
    return any(match["mark"] for match in matches) or 2 * repeated <= len(matches)
