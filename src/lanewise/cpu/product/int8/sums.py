"""What the 8-bit kernels share: their inputs' type, and how their sums start and end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from lanewise.cpu.output import Memory, Output
from lanewise.graph import DType
from lanewise.graph.tensor import I32
from lanewise.lang import Array, Lanes, Size, Vec, convert, target
from lanewise.lang.dots import INT16, Dot
from lanewise.lang.shuffles import join


def input_shift(dtype: DType, dot: Dot) -> int:
    """What is added to integers of `dtype` so that they fit the inputs of `dot`."""
    return 0 if dot == INT16 else np.iinfo(dot.inputs).min - np.iinfo(dtype).min


def as_inputs(x: Vec, dot: Dot) -> Vec:
    return convert(x ^ 0x80 if input_shift(x.dtype, dot) else x, dot.inputs)


@dataclass(frozen=True)
class ZeroPoint(Generic[Memory]):
    """The input's zero point z. Kernels multiply the inputs as they are, and pad them with z, so
    each sum has to start at −z times the total of its weights."""

    #: z for each pixel of the output.
    values: Memory
    #: For each output channel, in whole vectors: the start, if `is_applied`, or else −total.
    starts: Memory
    is_applied: bool

    def start(self: "ZeroPoint[Array]", pixel: Sequence[Size], first: Size, dot: Dot) -> Vec:
        """For the vector of channels from `first` on."""
        start = self.starts.load(Lanes.whole(first), unchanging=True)
        if self.is_applied:
            return start
        zero = as_inputs(self.values.load(tuple(pixel), unchanging=True), dot)
        return start * convert(zero, I32)


def store_sums(y: Output[Array], pixel: Sequence[Size], block: Lanes, sums: Sequence[Vec]) -> None:
    """Stores the sums for a `block` of channels, up to four vectors as one: as bytes, those fill
    a register."""
    lanes, done = target().lanes, 0
    assert isinstance(block.count, int)
    while done < len(sums):
        count = next(n for n in (4, 2, 1) if n <= len(sums) - done)
        first, width = done * lanes, count * lanes
        channels = Lanes(block.start + first, min(width, block.count - first), width)
        y[*pixel, channels] = join(sums[done : done + count])
        done += count
