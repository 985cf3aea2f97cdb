"""Rotary position embedding (RoPE): how fast each pair of a head's channels turns."""

import math
from dataclasses import dataclass

import numpy as np

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.graph import NDArray

_SCALINGS = ("none", "linear", "llama3", "yarn")


@dataclass(frozen=True)
class Rotary:
    """A scaling stretches the context by `factor`, by slowing all pairs or only the slow ones."""

    base: float
    scaling: str = "none"
    factor: float = 1.0
    #: A pair that turns fewer times than `few_turns` in the original context is slowed in full, and
    #: one that turns more than `many_turns` not at all.
    original_context: int = 1
    few_turns: float = 1.0
    many_turns: float = 32.0
    #: Whether YaRN's ramp between the two starts and ends on whole pairs.
    truncates: bool = True
    #: Multiplies the queries and the keys.
    magnitude: float = 1.0

    def __post_init__(self) -> None:
        if self.scaling not in _SCALINGS:
            raise UnsupportedError(f"the model needs the rope scaling {self.scaling!r}")
        if not (self.base > 1 and self.few_turns <= self.many_turns):
            raise ModelError(f"the rotary embedding makes no sense: {self}")

    def frequencies(self, head_size: int) -> NDArray:
        """In radians a position."""
        pairs = np.arange(head_size // 2)
        plain = self.base ** (-2 * pairs / head_size)
        turns = self.original_context * plain / (2 * math.pi)
        slowed: NDArray | float = float(self.scaling == "linear")
        if self.scaling == "llama3":
            slowed = np.interp(turns, (self.few_turns, self.many_turns), (1, 0))
        elif self.scaling == "yarn":
            edges = np.array([self.many_turns, self.few_turns])
            first, last = head_size / 2 * np.log(turns[0] / edges) / math.log(self.base)
            if self.truncates:
                first, last = np.floor(first), np.ceil(last)
            first, last = max(first, 0), min(last, head_size - 1)
            slowed = np.clip((pairs - first) / (last - first or 0.001), 0, 1)
        return np.asarray(plain * (1 - slowed + slowed / self.factor))


def yarn_magnitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
