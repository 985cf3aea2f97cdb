"""Kernels, and how their arguments divide into constants and a table of run-time words.

A kernel is a function whose first parameter is its `Work`. Called with the others, it gives a
`Launch`. In its arguments, however deep in tuples and frozen dataclasses:

| the plan passes | the kernel sees |
|---|---|
| a `View` | an `Array` |
| an open dimension | an `Index` |
| another `Launch` | a `Callee` |
| anything else | the same value, as a constant of the code |
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.trees import replace_leaves
from lanewise.graph import Buffer, Dim, DType, Expr, View
from lanewise.lang.control import finish, loop, when
from lanewise.lang.emitter import Module
from lanewise.lang.index import Condition, Size, both, least, most
from lanewise.lang.memory import Array
from lanewise.lang.system import call, function, words
from lanewise.lang.targets import Target


class Status(enum.IntEnum):
    """What a kernel returns."""

    DONE = 0
    JUMP = 1
    FAILED = 2


#: The first entry of a run's table of base addresses is that of its table of kernels.
KERNELS_BASE = 0
#: In a kernel's key, this marks code from outside the package, which only its trace identifies.
FOREIGN = "<foreign>"


@dataclass(frozen=True)
class Work:
    """The items, one or more, that one call is to do. Iterating over it loops over them."""

    start: Size
    stop: Size

    def __iter__(self) -> Iterator[Size]:
        return loop(self.start, self.stop)

    def over(self, *sizes: Size) -> Iterator[tuple[Size, ...]]:
        """Loops over the items as positions in a grid of these sizes, the last the fastest."""
        for item in self:
            yield unravel(item, sizes)

    def runs(self, length: Size) -> Iterator[tuple[Size, Work]]:
        """Takes the items as rows of `length`, and loops over (row, its part of that row)."""
        if length == 1:
            yield from ((row, Work(0, 1)) for row in self)
            return
        for row in loop(self.start // length, (self.stop + length - 1) // length):
            first = row * length
            yield row, Work(most(self.start - first, 0), least(self.stop - first, length))

    def holds(self, item: Size) -> Condition:
        return both(self.start <= item, item < self.stop)


def unravel(item: Size, sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    position = []
    for axis in reversed(range(len(sizes))):
        outermost = all(size == 1 for size in sizes[:axis])
        position.append(0 if sizes[axis] == 1 else item if outermost else item % sizes[axis])
        item = item if outermost else item // sizes[axis]
    return tuple(position[::-1])


def fail_if(condition: Condition) -> None:
    """Ends the run with the error that the plan gave this step."""
    with when(condition, rarely=True):
        finish(Status.FAILED.value)


@dataclass(frozen=True)
class Launch:
    body: Callable[..., None]
    arguments: tuple[tuple[str, Any], ...]


def kernel(body: Callable[..., None]) -> Callable[..., Launch]:
    """Marks a kernel. Calling it with keyword arguments then gives a `Launch`, and runs nothing."""
    return lambda **arguments: Launch(body, tuple(arguments.items()))


@dataclass(frozen=True)
class Place:
    """Three words: the buffer's base, this offset from the base, and the step between threads."""

    buffer: Buffer
    offset: Dim


#: A `Specialised` is one word, its index in the table of kernels.
Word: TypeAlias = "Dim | Place | Specialised"


@dataclass(frozen=True)
class Callee:
    """A kernel that another one calls, on the caller's thread."""

    address: Size
    bases: Size
    arguments: Size
    thread: Size

    def __call__(self, start: Size, stop: Size) -> None:
        with when(start < stop):
            status = call(self.address, self.bases, self.arguments, start, stop, self.thread)
            fail_if(status > Status.DONE.value)


@dataclass(frozen=True)
class _SizeAt:
    word: int


@dataclass(frozen=True)
class _CalleeAt:
    word: int


@dataclass(frozen=True)
class _ArrayAt:
    word: int
    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    ring: int
    per_thread: bool


@dataclass(frozen=True, eq=False)
class Specialised:
    """A launch without its run-time words: all that its code depends on, besides the target."""

    launch: Launch

    @property
    def name(self) -> str:
        return self.launch.body.__name__

    @cached_property
    def key(self) -> str:
        return _describe(self.launch)

    def trace(self, symbol: str, target: Target) -> Module:
        """Defines `status symbol(bases, words, start, stop, thread)`."""
        module = Module(target)
        with function(module, symbol, 5) as (bases, table, start, stop, thread):
            base, word = words(bases), words(table)
            sizes: dict[int, Size] = {}

            def traced(slot: _SizeAt | _CalleeAt | _ArrayAt) -> Size | Callee | Array:
                at = slot.word
                if isinstance(slot, _SizeAt):
                    return sizes[at] if at in sizes else sizes.setdefault(at, word[at])
                if isinstance(slot, _CalleeAt):
                    address = words(base[KERNELS_BASE])[word[at]]
                    return Callee(address, bases, table + 8 * (at + 1), thread)
                address = base[word[at]] + word[at + 1]
                if slot.per_thread:
                    address = address + thread * word[at + 2]
                shape, strides = replace_leaves((slot.shape, slot.strides), _SizeAt, traced)
                array = Array.at_address(address, slot.dtype, shape)
                return replace(array, strides=strides, periods=(0, slot.ring))

            kinds = (_SizeAt, _CalleeAt, _ArrayAt)
            arguments = replace_leaves(self.launch.arguments, kinds, traced)
            self.launch.body(Work(start, stop), **dict(arguments))
        return module


def specialise(launch: Launch) -> tuple[Specialised, list[Word]]:
    """The launch's code, and the words that the code reads, in order."""
    table: list[Word] = []
    sizes: dict[Expr, _SizeAt] = {}
    length = 0

    def append(*new: Word) -> int:
        nonlocal length
        first = length
        table.extend(new)
        length += sum(3 if isinstance(word, Place) else 1 for word in new)
        return first

    def slot(value: View | Expr | Launch) -> _SizeAt | _CalleeAt | _ArrayAt:
        if isinstance(value, Expr):
            if value not in sizes:
                sizes[value] = _SizeAt(append(value))
            return sizes[value]
        if isinstance(value, Launch):
            callee, its_words = specialise(value)
            return _CalleeAt(append(callee, *its_words))
        # The stride of an axis of one element means nothing, and must not tell kernels apart.
        strides = tuple(0 if n == 1 else s for n, s in zip(value.shape, value.strides, strict=True))
        shape, strides = replace_leaves((value.shape, strides), Expr, slot)
        at = append(Place(value.buffer, value.offset * value.dtype.itemsize))
        return _ArrayAt(at, value.dtype, shape, strides, value.ring, value.buffer.per_thread)

    arguments = replace_leaves(launch.arguments, (View, Expr, Launch), slot)
    return Specialised(Launch(launch.body, arguments)), table


def _describe(value: object) -> str:
    """Text that differs wherever the traced code could, and is the same in every process unless it
    holds `FOREIGN`."""
    if value is None or isinstance(value, int | float | str | np.dtype | np.generic | enum.Enum):
        return repr(value)
    if isinstance(value, tuple):
        return f"({','.join(map(_describe, value))})"
    if not isinstance(value, FunctionType) and not dataclasses.is_dataclass(value):
        raise TypeError(f"a {type(value).__name__} can't be a constant of a kernel")
    source = value if isinstance(value, FunctionType) else type(value)
    is_own = str(source.__module__).startswith("lanewise.")
    name = f"{source.__module__}.{source.__qualname__}" if is_own else f"{FOREIGN}{id(source)}"
    if dataclasses.is_dataclass(value):
        fields = (getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
        return name + _describe(tuple(fields))
    cells = tuple(cell.cell_contents for cell in value.__closure__ or ()) if is_own else ()
    return name + _describe((value.__code__.co_firstlineno, cells))
