"""Intrinsics: instructions that only some CPUs have, each beside an equivalent that all can run.

The equivalent is the instruction's definition. A simulated target runs it in the instruction's
place, and a real one is held to it before its first use.
"""

from collections.abc import Callable
from dataclasses import dataclass

from lanewise.graph import DType
from lanewise.graph.tensor import I32
from lanewise.lang.control import loop
from lanewise.lang.conversions import convert, from_bfloat16_bits
from lanewise.lang.emitter import target
from lanewise.lang.index import as_index
from lanewise.lang.lanes import Lanes
from lanewise.lang.memory import Array
from lanewise.lang.shuffles import shuffle
from lanewise.lang.targets import Target
from lanewise.lang.vec import Vec, fma


@dataclass(frozen=True)
class Instruction:
    """A function from whole registers to a whole register."""

    native: Callable[..., Vec]
    equivalent: Callable[..., Vec]
    operands: tuple[DType, ...]
    #: Any one of these features provides it.
    features: tuple[str, ...]
    #: How far an estimate may be from its equivalent, relatively.
    tolerance: float = 0

    @property
    def name(self) -> str:
        return self.native.__name__

    def exists_on(self, target: Target) -> bool:
        return any(map(target.has, self.features))

    def __call__(self, *operands: Vec) -> Vec:
        """Takes the operands' bits as its own types."""
        if not self.exists_on(target()):  # LLVM would abort the process.
            raise TypeError(f"{self.name} needs {self.features[0]}, which {target().name} lacks")
        typed = (x.bits_as(dtype) for x, dtype in zip(operands, self.operands, strict=True))
        return (self.equivalent if target().simulates else self.native)(*typed)


def instruction(
    *operands: DType, needs: str, like: Callable[..., Vec], tolerance: float = 0
) -> Callable[[Callable[..., Vec]], Instruction]:
    """Marks the function that emits an instruction. It `needs` a feature, or one of "a|b"."""
    return lambda native: Instruction(native, like, operands, tuple(needs.split("|")), tolerance)


def dot_by_lanes(x: Vec, w: Vec, depth: int) -> Vec:
    """The int32 sums of each `depth` neighbouring products."""
    products = convert(x, I32) * convert(w, I32)
    first, *others = (shuffle(products, range(at, products.width, depth)) for at in range(depth))
    return sum(others, first)


def add_dot_by_lanes(total: Vec, x: Vec, w: Vec) -> Vec:
    return total + dot_by_lanes(x, w, x.width // total.width)


def add_bfloat16_dot(total: Vec, x: Vec, w: Vec) -> Vec:
    """Instructions differ in the order and rounding of the two additions."""
    for half in (1, 0):
        own = (from_bfloat16_bits(shuffle(v, range(half, v.width, 2))) for v in (x, w))
        total = fma(next(own), next(own), total)
    return total


def pick_one_by_one(table: Vec, index: Vec) -> Vec:
    """`table[index]`, for indices inside the table."""
    entries, indices, found = (
        Array.on_stack((like.width,), dtype)
        for like, dtype in ((table, table.dtype), (index, index.dtype), (index, table.dtype))
    )
    entries[Lanes.whole(0, table.width)] = table
    indices[Lanes.whole(0, index.width)] = index
    for at in loop(index.width):
        found[at] = entries[as_index(indices[at])]
    return found[Lanes.whole(0, index.width)]
