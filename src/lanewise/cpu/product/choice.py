"""Where the algorithms for a product compete."""

from collections.abc import Callable

from lanewise.cpu.costs import Cpu
from lanewise.cpu.lowering import Plan
from lanewise.cpu.product.direct.lowering import direct
from lanewise.cpu.product.int8.lowering import int8_direct
from lanewise.cpu.product.layer import Algorithm, Layer
from lanewise.cpu.product.sparse.lowering import sparse
from lanewise.cpu.product.winograd.lowering import minimal_filtering

FAMILIES: tuple[Callable[[Layer, Cpu], Algorithm | None], ...] = (
    direct,
    int8_direct,
    minimal_filtering,
    sparse,
)


def candidates(layer: Layer, target: Cpu) -> list[Algorithm]:
    """The best of each family that can compute the layer."""
    return [algorithm for family in FAMILIES if (algorithm := family(layer, target))]


def choose(layer: Layer, target: Cpu) -> Algorithm:
    return min(candidates(layer, target), key=lambda algorithm: algorithm.cycles)


def run_product(plan: Plan, layer: Layer) -> None:
    choose(layer, plan.target).lower(plan, layer)
