"""The shape of a register tile."""

from dataclasses import dataclass

from lanewise.graph import Dim
from lanewise.graph.dims import ceil_div


@dataclass(frozen=True)
class Tile:
    """`rows` pixels by `vectors` accumulators.

    With a `split` of the depth (split-K), each accumulator holds that many partial sums of fewer
    channels, and takes that many inputs at once. That fills the lanes where channels are few, or no
    multiple of them.
    """

    rows: int
    vectors: int
    split: int = 1

    def columns(self, lanes: int) -> int:
        return self.vectors * lanes // self.split


def even_size(length: Dim, most: int) -> int:
    """The size, up to `most`, that cuts `length` into the fewest and most equal pieces."""
    return ceil_div(length, ceil_div(length, most)) if isinstance(length, int) and length else most
