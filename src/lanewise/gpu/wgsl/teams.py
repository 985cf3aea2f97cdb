"""Workgroup reductions: a team of threads shares one sum, and joins its parts in a fixed order."""

from functools import reduce

from lanewise.gpu.wgsl.shader import Shader
from lanewise.graph.dims import ceil_div

#: How many parts a thread reads between two barriers.
_RADIX = 8

#: Ways to combine two vectors, as templates.
SUM, PRODUCT, MAXIMUM = "({} + {})", "({} * {})", "max({}, {})"


class Team:
    """`size` threads work on each of `items`. Neighbouring threads should read neighbouring memory,
    so they are members of one team if it is `adjacent`, and otherwise have neighbouring items."""

    def __init__(self, k: Shader, items: int, size: int, *, adjacent: bool) -> None:
        self._k, self.size = k, size
        teams = k.threads // size
        self.groups = ceil_div(items, teams)
        self._spacing = 1 if adjacent else teams
        self.member = k.let(f"thread / {self._spacing}u % {size}u")
        own = f"thread / {size}u" if adjacent else f"thread % {teams}u"
        item, count = k.let(f"group * {teams}u + {own}"), k.number(items)
        # A thread past the last item must still reach every barrier, so it repeats that one.
        self.is_live = k.let(f"{item} < {count}")
        self.item = k.let(f"min({item}, {count} - 1u)")
        self.is_leader = f"{self.is_live} & ({self.member} == 0u)"

    def combined(self, value: str, combine: str, element: str, width: int = 4) -> str:
        """All the members' values as one, which each of them gets."""
        k, step = self._k, 1
        own, shared = (x if width == 1 else f"vec4<{x}>" for x in (element, "u32"))
        while step < self.size:
            k.define(f"var<workgroup> parts: array<{shared}, {k.threads}>;")
            count, apart = min(_RADIX, self.size // step), step * self._spacing
            k.do("workgroupBarrier();")
            k.do(f"parts[thread] = bitcast<{shared}>({value});")
            k.do("workgroupBarrier();")
            first = k.let(f"thread - thread / {apart}u % {count}u * {apart}u")
            parts = (f"bitcast<{own}>(parts[{first} + {at * apart}u])" for at in range(count))
            value, step = k.let(reduce(combine.format, parts)), step * count
        return value
