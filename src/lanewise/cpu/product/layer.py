"""A product that is to be computed, and what each algorithm offers for it."""

from dataclasses import dataclass
from typing import Protocol

from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.graph import NDArray, View
from lanewise.graph.dims import fixed, product
from lanewise.lang.dots import FLOAT32, Dot
from lanewise.ops.rounded import Rounding
from lanewise.ops.windows import Window


@dataclass(frozen=True)
class Layer:
    """x is (*outer, *space, depth), the weights (*outer, *taps, depth, channels), the bias
    (*outer, channels) and the output (*outer, *space, channels). Outer axes of 1 broadcast."""

    x: View
    weights: View
    bias: View | None
    out: Output[View]
    windows: tuple[Window, ...] = (Window(1),)
    #: The arithmetic that the operands are packed for.
    dot: Dot = FLOAT32
    #: Only an 8-bit layer has a zero point of x, for each pixel of the output. It has two spatial
    #: axes, no bias, and constant weights less their own zero points. Its algorithm packs them.
    zero: View | None = None
    #: For floats that have been rounded, whose depth counts the lanes of their records.
    rounding: Rounding | None = None

    @property
    def filters(self) -> NDArray | None:
        """(*taps, depth, channels), if they are constant and the same along the outer axes."""
        shape = self.weights.shape[-len(self.windows) - 2 :]
        data = self.weights.data if self.weights.size == product(shape) else None
        return None if data is None else data.reshape(fixed(shape))


class Algorithm(Protocol):
    @property
    def cycles(self) -> float:
        """An estimate for the whole layer, at the sizes that are likely."""

    def lower(self, plan: Plan, layer: Layer) -> None: ...
