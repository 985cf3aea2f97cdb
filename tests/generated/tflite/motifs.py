"""The list of motifs, and what they share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tests.generated.comparing import RuntimeRefusesError
from tests.generated.tflite.files import OPEN


class Motif(NamedTuple):
    build: Callable
    ranks: Sequence[int]
    weight: float


MOTIFS: list[Motif] = []


def motif(ranks=(1, 2, 3, 4), weight=1):
    def register(build):
        MOTIFS.append(Motif(build, ranks, weight))
        return build

    return register


def need(condition):
    """Gives the motif up, as when LiteRT refuses one of its operators."""
    if not condition:
        raise RuntimeRefusesError("the motif does not fit")


def sizes_of(net, x):
    """Each size as a number or, if it is open, as a scalar that the model computes."""
    shape = OPEN in x.shape and net("SHAPE", x, types=["int32"], out_type=2)
    return [
        net("STRIDED_SLICE", shape, [at], [at + 1], [1], shrink_axis_mask=1) if n == OPEN else n
        for at, n in enumerate(x.shape)
    ]


def vector(net, sizes):
    if all(isinstance(n, int) for n in sizes):
        return net.constant(sizes)
    return net("PACK", *sizes, values_count=len(sizes))
