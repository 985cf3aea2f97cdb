"""Printing. Names from a model, a label file or a folder stay text: never markup or escapes."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from lanewise.graph import TensorInfo

#: Grows when a key of the JSON output changes its meaning or goes away.
JSON_FORMAT = 1
#: Control characters other than the tab and the newline, and those that reorder a line.
_STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """With each character that could steer a terminal or reorder a line spelled as an escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(line: str = "") -> None:
    print(printable(line))


def write_prose(text: str) -> None:
    """A piece of running text, which keeps its lines, its tabs and its script's joiners."""
    print(_STEERING.sub(lambda found: printable(found[0]), text), end="", flush=True)


def remark(line: str) -> None:
    """On standard error, so that it doesn't mix with results."""
    print(printable(line), file=sys.stderr)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose title starts with > holds numbers, and is set to the right.

    One with nothing in it is left out.
    """
    texts = [[printable(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(columns)) if not texts or any(any(x[i : i + 1]) for x in texts)]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in (columns[i] for i in kept):
        heading = Text(printable(title.removeprefix(">")))
        if title.startswith(">"):
            table.add_column(heading, justify="right", no_wrap=True)
        else:
            table.add_column(heading, overflow="fold")
    for row in texts:
        table.add_row(*(Text(row[i]) for i in kept if i < len(row)))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def json_text(document: dict[str, Any]) -> str:
    return json.dumps(finite({"format": JSON_FORMAT} | document), indent=2) + "\n"


def show_json(document: dict[str, Any]) -> None:
    print(json_text(document), end="")


def finite(value: Any) -> Any:
    """With null for NaN and the infinities, which JSON lacks."""
    if isinstance(value, dict):
        return {key: finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress(total: int, done: int = 0) -> Iterator[Callable[[str], None]]:
    """A bar, if standard error is a terminal. Call the result with each step's name as it starts.

    The bar has no thread of its own, which would disturb whatever is being timed.
    """
    name = TextColumn("{task.description}", markup=False)
    bar = Progress(
        *(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), name),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=total, completed=done)
    drawn = -math.inf

    def start(step: str) -> None:
        nonlocal done, drawn
        if bar.get_time() - drawn > 0.1:
            bar.update(task, completed=done, description=printable(step), refresh=True)
            drawn = bar.get_time()
        done += 1

    with bar:
        yield start


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size * 0.9995:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e9)} ns"


def amount(count: float, unit: str) -> str:
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.9995:
            return f"{figure(count / size)} {prefix}{unit}"
    return f"{count:.0f} {unit}"


def figure(value: float) -> str:
    """About three digits, without an exponent."""
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shape_text(shape: Sequence[object]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def tensor_text(info: TensorInfo) -> str:
    if info.container:
        return f"{info.name!r} ({info.type_name})"
    return f"{info.name!r} ({info.dtype} {shape_text(info.shape)})"
