"""Tells whether the objects among a traced function's arguments still hold what they did.

A trace has whatever it read from them built in. It can have read only the attributes and globals
that its code names, so the others may change freely.
"""

from __future__ import annotations

import contextlib
import dis
import gc
import io
import pickle
import random
import sys
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from functools import cached_property, lru_cache, partial, partialmethod
from typing import Any

import numpy as np

from lanewise.graph import NDArray
from lanewise.tracing.arrays import is_array, view_of
from lanewise.tracing.traced import Traced

_ATOMS = frozenset((types.NoneType, types.EllipsisType, bool, int, str, bytes, range))
_NUMBERS = (float, complex, np.generic)
_MAPPINGS = (dict, types.MappingProxyType, UserDict, ChainMap)
_SEQUENCES = (tuple, list, set, frozenset, deque, UserList, KeysView, ValuesView, ItemsView)
_METHODS = (types.FunctionType, staticmethod, classmethod, property, cached_property, partialmethod)
#: These use what they hold without naming it.
_WRAPPERS = (*_METHODS, types.CellType, types.MethodType, types.BuiltinMethodType, partial, slice)
#: Code with one of these names or instructions may reach any attribute.
_REFLECTION = frozenset((
    "getattr", "setattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller",
    "asdict", "astuple", "getmembers", "eval", "exec", "IMPORT_NAME", "MATCH_CLASS",
))  # fmt: skip
#: These name every attribute, and computing with an instance runs none of them.
_BOOKKEEPING = ("__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__setstate__")
_LIBRARIES = sys.stdlib_module_names | {"lanewise", "numpy"}


def can_change(value: Any) -> bool:
    """Whether a constant argument is one of those objects."""
    if isinstance(value, types.FunctionType):
        return hasattr(value, "__wrapped__") or not _is_library(value.__globals__.get("__name__"))
    if isinstance(value, type):
        return not _is_library(value.__module__)
    return not (type(value) in _ATOMS or isinstance(value, (*_NUMBERS, np.dtype, np.ufunc)))


def bound_arguments(function: Callable[..., Any]) -> list[Any]:
    """Those that a callable brings along, such as a method's `self`."""
    if isinstance(function, types.MethodType):
        return [function.__self__]
    if isinstance(function, partial):
        return [*bound_arguments(function.func), *function.args, *function.keywords.values()]
    return [] if isinstance(function, types.FunctionType) else [function]


class Snapshot:
    """What `function` could read from `objects` now."""

    def __init__(self, function: Callable[..., Any], objects: Sequence[Any]) -> None:
        self._names = _names_in_reach([function, *objects]) if objects else frozenset()
        self._walk = _Walk(objects, self._names)
        self._elements = [bytearray(_bytes_of(array)) for array in self._walk.arrays]

    def matches(self, objects: Sequence[Any]) -> bool:
        now = _Walk(objects, self._names)
        pairs = zip(self._elements, now.arrays, strict=True)
        return now.outline == self._walk.outline and all(old == _bytes_of(x) for old, x in pairs)

    @contextlib.contextmanager
    def keeping_out_traced_values(self, objects: Sequence[Any]) -> Iterator[list[Traced]]:
        """Gives those that the block stores in the objects, which get back what they held."""
        held = [(x, _attributes_of(x), _items_of(x)) for x in self._walk.reached]
        stored: list[Traced] = []
        try:
            yield stored
        finally:
            after = _Walk(objects, self._names).reached
            stored += [x for x in after if type(x) is Traced and id(x) not in self._walk.numbers]
            for value, attributes, items in held if stored else ():
                _restore(value, attributes, items)


class _Walk:
    """All that is in reach of `roots`, through containers and the attributes in `names`."""

    def __init__(
        self, roots: Sequence[Any], names: frozenset[str], *, enters_methods: bool = False
    ) -> None:
        self._names, self._enters_methods = names, enters_methods
        self._takes_all = not names.isdisjoint(_REFLECTION)
        #: Everything but the elements of `arrays`, in a form that compares by value.
        self.outline: list[Any] = []
        self.arrays: list[NDArray] = []
        #: The objects, and their places by identity, which none can reuse while they are held.
        self.reached: list[Any] = []
        self.numbers: dict[int, int] = {}
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if type(value) in _ATOMS:
                self.outline += type(value), value
            elif isinstance(value, _NUMBERS):
                self.outline += type(value), repr(value)
            elif id(value) in self.numbers:
                self.outline += None, self.numbers[id(value)]
            else:
                self.numbers[id(value)] = len(self.reached)
                self.reached.append(value)
                parts = self._parts(value)
                self.outline += type(value), len(parts)
                waiting += parts

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is np.ndarray:
            self.outline += value.dtype, value.shape, value.strides
            if value.dtype.hasobject:
                return list(value.flat)
            self.arrays.append(value)
            return []
        if kind is types.FunctionType:
            return [id(value), *self._captured(value)]
        if isinstance(value, type):
            return [id(value), *self._members(value)]
        if isinstance(value, types.ModuleType):
            return [id(value), *self._named({} if _is_library(value.__name__) else vars(value))]
        if str(kind.__module__).startswith("lanewise.") or isinstance(value, np.dtype | np.ufunc):
            self.outline.append(id(value) if kind is Traced else value)
            return []
        return [kind, *self._named(_attributes_of(value)), *self._contents(value)]

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, _MAPPINGS):
            return [x for item in list(value.items()) for x in item]
        if isinstance(value, _SEQUENCES):
            return list(value)
        if isinstance(value, _WRAPPERS):
            return gc.get_referents(value)
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            return [pickle.dumps(value)]
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.outline.append(object())  # Its place can't be seen, so it counts as changed.
        with contextlib.suppress(ValueError):
            return [view_of(value)] if is_array(value) else []
        return []

    def _captured(self, function: types.FunctionType) -> list[Any]:
        attributes = self._named(vars(function))
        if _is_library(function.__globals__.get("__name__")):
            # A decorator's wrapper may lead to further code, as that of `singledispatch` does.
            return [*attributes, function.__closure__ if self._enters_methods else None]
        used = [function.__globals__.get(name) for name in _names_in(function.__code__)]
        own = function.__closure__, function.__defaults__, function.__kwdefaults__
        return [*attributes, *own, *used]

    def _members(self, owner: type) -> list[Any]:
        def is_read(name: str, member: Any) -> bool:
            if not isinstance(member, _METHODS):
                return self._is_named(name)
            is_special = name[:2] == "__" and (name not in _BOOKKEEPING or is_made)
            return self._enters_methods and (is_special or self._is_named(name))

        is_made = owner.__name__ in self._names
        bases = [base for base in owner.__mro__ if not _is_library(base.__module__)]
        return [x for base in bases for name, x in list(vars(base).items()) if is_read(name, x)]

    def _named(self, namespace: Mapping[str, Any]) -> list[Any]:
        return [x for item in list(namespace.items()) if self._is_named(item[0]) for x in item]

    def _is_named(self, name: str) -> bool:
        return name in self._names or (self._takes_all and name[:2] != "__")


def _names_in_reach(roots: Sequence[Any]) -> frozenset[str]:
    """Each name may lead to a method, which has further names."""
    names = frozenset(["__wrapped__"])
    while True:
        reached = _Walk(roots, names, enters_methods=True).reached
        functions = [x for x in reached if type(x) is types.FunctionType]
        codes = [x.__code__ for x in functions if not _is_library(x.__globals__.get("__name__"))]
        if names == (more := names.union(*map(_names_in, codes))):
            return names
        names = more


@lru_cache(256)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    instructions = {x.opname for x in dis.get_instructions(code)} & _REFLECTION
    inner = [name for x in code.co_consts if type(x) is types.CodeType for name in _names_in(x)]
    return (*code.co_names, *instructions, *inner)


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _bytes_of(array: NDArray) -> memoryview:
    return np.ascontiguousarray(array.ravel("K")).view(np.uint8).data


def _attributes_of(value: Any) -> dict[str, Any]:
    """Those in its dict and in its slots."""
    state: Any = None if isinstance(value, type) else object.__getstate__(value)
    own, slots = state if type(state) is tuple else (state, None)
    return {**(own or {}), **(slots or {})}


def _items_of(value: Any) -> Any:
    return value.copy() if isinstance(value, dict | list | deque) else None


def _restore(value: Any, attributes: dict[str, Any], items: Any) -> None:
    now = _attributes_of(value)
    for name in now.keys() - attributes.keys():
        object.__delattr__(value, name)
    for name, old in attributes.items():
        if name not in now or now[name] is not old:
            object.__setattr__(value, name, old)
    if items is not None:
        value.clear()
        value.update(items) if isinstance(value, dict) else value.extend(items)
