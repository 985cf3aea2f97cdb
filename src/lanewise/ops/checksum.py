"""A checksum that tells whether memory has changed, in one pass at the memory's speed."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Checks, NDArray, Op, Tensor
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import U32

#: The words of a row, and the rows of a block.
WORDS, ROWS = 64, 1024
#: Each step can be undone, so a change of one word always shows. The turn brings high bits down.
FACTOR, TURN = 0x9E37_79B1, 15


@dataclass(frozen=True)
class Checksum(Op):
    """For rows of `WORDS` uint32, a row for each block. Its words each depend on one column."""

    def infer(self, check: Checks, x: Tensor) -> Tensor:
        check.that((x.dtype, x.shape[1:]) == (U32, (WORDS,)), f"it takes rows of {WORDS} uint32")
        return Tensor((ceil_div(x.shape[0], ROWS), WORDS), U32)

    def reference(self, x: NDArray) -> NDArray:
        sums = np.zeros((-(-len(x) // ROWS), WORDS), U32)
        for at in range(min(ROWS, len(x))):
            rows = x[at::ROWS]
            mixed = (sums[: len(rows)] ^ rows) * np.uint32(FACTOR)
            sums[: len(rows)] = mixed << TURN | mixed >> 32 - TURN
        return sums
