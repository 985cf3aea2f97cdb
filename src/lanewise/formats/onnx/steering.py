"""Finds the small inputs that a graph's form depends on, such as a list of axes or a mode."""

import math
from collections import ChainMap
from collections.abc import MutableMapping
from typing import NamedTuple

from lanewise.formats.onnx.signatures import TRANSLATIONS
from lanewise.formats.onnx.structure import Body, Declared

_MOST_ELEMENTS = 16


class _Origin(NamedTuple):
    """The small inputs that alone decide a value."""

    inputs: frozenset[int] = frozenset()
    #: Whether it is one of those inputs, and not computed from them.
    direct: bool = False
    #: Whether it follows from flags and from tests for equality, as a choice of mode does.
    is_mode: bool = True


#: None for a value that depends on other data.
_Origins = MutableMapping[str, _Origin | None]


def steering_inputs(main: Body) -> tuple[int, ...]:
    """Each new value of these costs a new graph, so one that may well be a count is not taken:
    a number chooses a mode only if it is tested for equality, and never meets other data."""
    origins: _Origins = {
        x.name: _Origin(frozenset([at]), True, x.dtype == bool) if _is_small(x) else None
        for at, x in enumerate(main.inputs)
    }
    if not any(origins.values()):
        return ()
    floats = {at for at, x in enumerate(main.inputs) if x.dtype and x.dtype.kind == "f"}
    found: set[int] = set()
    modes: set[int] = set()
    counts: set[int] = set()

    def walk(body: Body, known: _Origins) -> None:
        known.update(dict.fromkeys(body.constants, _Origin()))
        for call in body.calls:
            translation = TRANSLATIONS.get(call.operator)
            for name in translation.steering_inputs(call) if translation else ():
                origin = known.get(name)
                usable = origin and (origin.direct or floats.isdisjoint(origin.inputs))
                if origin and usable and (origin.is_mode or call.operator != "If"):
                    (modes if call.operator == "If" else found).update(origin.inputs)
            for inner in call.bodies:
                walk(inner, ChainMap({x.name: None for x in inner.inputs}, known))
            read = () if call.operator in ("Shape", "Size") else call.reads
            parts = [origin for name in read if (origin := known.get(name))]
            inputs = frozenset[int]().union(*(part.inputs for part in parts))
            is_mode = call.operator == "Equal" or all(part.is_mode for part in parts)
            result = _Origin(inputs, False, is_mode) if len(parts) == len(read) else None
            known.update(dict.fromkeys(call.outputs, result))
            if result is None or call.operator in ("ConstantOfShape", "Range"):
                used = (origin for name in call.inputs if (origin := known.get(name)))
                counts.update(*(origin.inputs for origin in used if not origin.is_mode))

    walk(main, origins)
    return tuple(sorted(found | (modes - counts)))


def _is_small(x: Declared) -> bool:
    sizes = [size if isinstance(size, int) else math.inf for size in x.shape or ()]
    is_known = x.shape is not None and x.container is None
    return is_known and len(sizes) <= 1 and math.prod(sizes) <= _MOST_ELEMENTS
