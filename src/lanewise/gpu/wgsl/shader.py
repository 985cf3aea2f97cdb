"""A compute shader, as it is being written. Values are the text of WGSL expressions."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources

from lanewise.gpu.wgsl.formulas import translated
from lanewise.graph import Buffer, Dim, DType
from lanewise.graph.dims import ceil_div
from lanewise.lang import Vec

_FLOATS = resources.files(__package__).joinpath("floats.wgsl").read_text(encoding="utf-8")
#: What every adapter allows along one side of its grid of workgroups.
_MOST_GROUPS = 65535


@dataclass(frozen=True)
class Dispatch:
    """One launch of a shader."""

    name: str
    source: str
    #: The uniform at binding 0. The buffers follow it.
    numbers: tuple[int, ...]
    buffers: tuple[Buffer, ...]
    #: The one buffer that it writes.
    written: Buffer
    grid: tuple[int, int]
    #: How often one thread goes round its loops, in all.
    trips: int


class Shader:
    """A `general` shader reads sizes from its uniform, so that it serves many shapes. Any other has
    them as constants.

    Its code can name `group`, the number of the workgroup, and `thread`, the number within that.
    Indices are u32, and wrap around, so that one comparison finds both ends of a range.
    """

    def __init__(self, name: str, threads: int, *, general: bool = False) -> None:
        self.name, self.threads, self._general = name, threads, general
        self._definitions: dict[str, None] = {}
        self._lines: list[str] = []
        self._bindings: dict[tuple[Buffer, str], str] = {}
        self._formulas: dict[object, str] = {}
        #: The first is the zero that `opaque` needs.
        self._numbers = [0]
        self._names = itertools.count()
        self._depth, self._repeats, self._trips = 1, 1, 0

    def number(self, value: Dim) -> str:
        if not self._general:
            return literal(value)
        self._numbers.append(int(value) % 2**32)
        return "numbers[{}][{}]".format(*divmod(len(self._numbers) - 1, 4))

    def do(self, statement: str) -> None:
        self._lines.append("    " * self._depth + statement)

    def let(self, value: str, keyword: str = "let") -> str:
        name = f"v{next(self._names)}"
        self.do(f"{keyword} {name} = {value};")
        return name

    def var(self, initial: str) -> str:
        return self.let(initial, "var")

    def define(self, text: str) -> None:
        """Puts a declaration at the top, once."""
        self._definitions[text] = None

    def bind(self, buffer: Buffer, element: str) -> str:
        """The name of a buffer as an array of `element`."""
        return self._bindings.setdefault((buffer, element), f"buffer{len(self._bindings)}")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.do(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.do("}")

    def loop(self, count: int, unroll: int = 1) -> Iterator[str]:
        """Goes through `range(count)`, and writes the body `unroll` times in each trip."""
        trips = count // unroll if count > unroll else 0
        if trips:
            at = f"i{next(self._names)}"
            end = self.number(trips * unroll)
            with self.block(f"for (var {at} = 0u; {at} < {end}; {at} += {unroll}u)"):
                self._repeats *= trips
                self._trips += self._repeats
                yield from (self.let(f"{at} + {offset}u") for offset in range(unroll))
                self._repeats //= trips
        yield from map(self.let, map(literal, range(trips * unroll, count)))

    def unravel(self, index: str, shape: Sequence[Dim]) -> list[str]:
        """The position of an element that is numbered in row-major order."""
        position = []
        for size in reversed(shape[1:]):
            divisor = self.number(max(int(size), 1))
            position.append(self.let(f"{index} % {divisor}"))
            index = self.let(f"{index} / {divisor}")
        return [index, *reversed(position)]

    def apply(self, formula: Callable[..., Vec], *operands: tuple[str, DType]) -> str:
        """A function in the vector language, on the bits of four lanes of each operand."""
        values, dtypes = zip(*operands, strict=True)
        if (formula, dtypes) not in self._formulas:
            name = self._formulas[formula, dtypes] = f"formula{len(self._formulas)}"
            self.define(translated(formula, dtypes, name))
        self._trips += 4 * self._repeats
        return self.let(f"{self._formulas[formula, dtypes]}({', '.join(values)})")

    def finished(self, written: Buffer, groups: int) -> Dispatch:
        """The grid may have a few more workgroups than `groups`."""
        numbers = (*self._numbers, *[0] * (-len(self._numbers) % 4))
        access = {written: "read_write"}
        bindings = [
            f"@group(0) @binding({at}) var<storage, {access.get(buffer, 'read')}> "
            f"{name}: array<{element}>;"
            for at, ((buffer, element), name) in enumerate(self._bindings.items(), 1)
        ]
        lines = [
            f"@group(0) @binding(0) var<uniform> numbers: array<vec4u, {len(numbers) // 4}>;",
            *bindings,
            *self._definitions,
            f"@compute @workgroup_size({self.threads})",
            "fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,",
            "        @builtin(local_invocation_index) thread: u32) {",
            "    let group = id.y * grid.x + id.x;",
            *self._lines,
            "}",
        ]
        text = "\n".join([*lines, _FLOATS])
        source = f"enable f16;\n{text}" if "f16" in text else text
        rows = ceil_div(groups, _MOST_GROUPS)
        buffers = tuple(buffer for buffer, _ in self._bindings)
        grid = (ceil_div(groups, rows), rows)
        return Dispatch(self.name, source, numbers, buffers, written, grid, self._trips)


def literal(value: Dim) -> str:
    return f"{int(value) % 2**32}u"


def every(*conditions: str) -> str:
    return " & ".join(f"({x})" for x in conditions if x != "true") or "true"


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()
