"""Where a value from `configure` holds: in the whole process, or in one thread's or task's block.

A call can't know whether a `with` is about to enter its result. So every call changes the process's
defaults, and entering takes that change back. Other threads wait out the moment in between.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, TypeVar

from lanewise.base.forking import Turns

Values: TypeAlias = Mapping[str, Any]
Made = TypeVar("Made")

#: A result that is kept, and not entered within this time, is that of a plain call.
_SECONDS_TO_ENTER = 0.25


@dataclass(eq=False)
class _Layer:
    values: Values
    #: The call's result, for as long as anyone could enter it.
    result: Callable[[], object] = lambda: None
    is_entered: bool = False
    thread: int = field(default_factory=threading.get_ident)
    time: float = field(default_factory=time.monotonic)

    def is_default(self) -> bool:
        while self.result() and not self.is_entered and self.thread != threading.get_ident():
            if time.monotonic() > self.time + _SECONDS_TO_ENTER:
                break
            time.sleep(1e-4)
        return not self.is_entered


@dataclass(eq=False)
class Defaults:
    """The process's, from one call of `configure` to the next."""

    layers: tuple[_Layer, ...] = ()
    #: Whether any block has been entered so far. If not, nobody need ask which one they are in.
    has_blocks: bool = False
    #: One byte, which native code reads.
    is_replaced: bytearray = field(default_factory=lambda: bytearray(1))


@dataclass(eq=False)
class Blocks:
    """Those that a thread or task is in, the innermost last."""

    layers: tuple[_Layer, ...] = ()
    made: dict[object, tuple[Defaults, Any]] = field(default_factory=dict)


class Scope(NamedTuple):
    """Its values never change, so it is the key to whatever is made for them."""

    defaults: Defaults
    blocks: Blocks

    def values(self) -> Values:
        return _merged(*filter(_Layer.is_default, self.defaults.layers), *self.blocks.layers)


_NO_BLOCKS = Blocks()
BLOCKS: ContextVar[Blocks] = ContextVar("lanewise.configure", default=_NO_BLOCKS)
_defaults, _turns = Defaults(), Turns()


def current() -> Scope:
    return Scope(_defaults, BLOCKS.get())


def once_per_scope(make: Callable[[Scope], Made]) -> Callable[[], Made]:
    """Turns a function of a scope into one that gives its result for the current scope."""

    @wraps(make)
    def get() -> Made:
        defaults, blocks = _defaults, BLOCKS.get()
        known = blocks.made.get(make)
        if known is None or known[0] is not defaults:
            known = blocks.made[make] = defaults, make(Scope(defaults, blocks))
        made: Made = known[1]
        return made

    return get


class Change:
    """Sets defaults of the process, unless it is entered."""

    def __init__(self, values: Values) -> None:
        self._layer = _Layer(values, weakref.ref(self))
        _replace_defaults(self._layer)

    def __enter__(self) -> None:
        self._layer.is_entered = True
        _replace_defaults()
        BLOCKS.set(Blocks((*BLOCKS.get().layers, self._layer)))

    def __exit__(self, *error: object) -> None:
        # Not by the variable's token: a generator's block may end out of turn, or in another task.
        left = tuple(layer for layer in BLOCKS.get().layers if layer is not self._layer)
        BLOCKS.set(Blocks(left) if left else _NO_BLOCKS)


def _replace_defaults(*added: _Layer) -> None:
    """With nothing added, for a block that is being entered.

    Layers that nobody can enter any more are merged, so that they don't pile up.
    """
    global _defaults
    with _turns.lock:
        old, layers = _defaults, list[_Layer]()
        for is_final, group in groupby(old.layers, lambda layer: layer.result() is None):
            kept = [layer for layer in group if not layer.is_entered]
            layers += [_Layer(_merged(*kept))] if is_final else kept
        old.is_replaced[0] = True
        _defaults = Defaults((*layers, *added), old.has_blocks or not added)


def _merged(*layers: _Layer) -> Values:
    return {name: value for layer in layers for name, value in layer.values.items()}
