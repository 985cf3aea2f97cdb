"""Which traced values would share memory as NumPy arrays, and so see each other's changes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lanewise.graph import NDArray, Shape
from lanewise.graph.dims import fixed, is_fixed


@dataclass(eq=False)
class Memory:
    shape: Shape
    is_argument: bool = False
    #: The regions that have been changed in place, in order.
    writes: list[Region] = field(default_factory=list)


@dataclass(eq=False)
class Region:
    """The part of a memory that a traced value stands for."""

    memory: Memory
    #: Makes the same view of an array.
    view: Callable[[NDArray], NDArray] = lambda whole: whole
    #: How many of the memory's writes the value is known to be right after.
    version: int = 0

    def viewed(self, view: Callable[[NDArray], NDArray]) -> Region:
        return Region(self.memory, lambda whole: view(self.view(whole)), self.version)

    def write(self) -> None:
        self.memory.writes.append(self)
        self.version = len(self.memory.writes)

    def missed_writes(self) -> list[Region]:
        return self.memory.writes[self.version :]

    def overlaps(self, other: Region) -> bool:
        if not is_fixed(self.memory.shape):
            return True
        shape = fixed(self.memory.shape)
        positions = np.arange(math.prod(shape)).reshape(shape)
        return bool(np.isin(self.view(positions), other.view(positions)).any())
