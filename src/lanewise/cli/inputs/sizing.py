"""Open sizes that a model accepts: those that meet what its graph requires of them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import lanewise as lw
from lanewise.api.engine import open_tensor
from lanewise.graph import Expr, NDArray, Requirement, constant

#: Round ones first. The last are for sound.
_SIZES = (
    *sorted(range(1, 4097), key=lambda size: -math.gcd(size, 32)),
    *range(8000, 480_001, 8000),
    0,
)


def required_shapes(
    model: lw.Model, likely: Mapping[str, NDArray], free: Collection[str]
) -> dict[str, tuple[int, ...]]:
    """Shapes for the `free` inputs, near those of the `likely` arrays. Raises as `Source.graph`."""
    source, inputs = model.source, dict(enumerate(model.inputs))
    tensors = {x.name: open_tensor(at, x) for at, x in inputs.items()}
    usual, fixed = dict[str, int](), dict[str, int]()
    for name, tensor in tensors.items():
        sizes = usual if name in free else fixed
        for axis, dim in enumerate(tensor.shape):
            if isinstance(dim, Expr) and dim.name:  # A symbol is a batch if any input has it so.
                sizes[dim.name] = min(size := likely[name].shape[axis], sizes.get(dim.name, size))

    def shape_of(name: str, sizes: Mapping[str, int]) -> tuple[Any, ...]:
        return tuple(sizes.get(getattr(x, "name", ""), x) for x in tensors[name].shape)

    steering = {inputs[at].name for at in source.steering}
    given = [
        constant(likely[name]) if name in steering else replace(x, shape=shape_of(name, fixed))
        for name, x in tensors.items()
    ]
    sizes = _solved(source.graph(given).requirements, usual) | fixed
    return {name: shape_of(name, sizes) for name in free}


def _solved(requirements: Sequence[Requirement], usual: Mapping[str, int]) -> dict[str, int]:
    """Sizes near the `usual` ones, and mended for one requirement after another.

    Some may still fail: a requirement is left alone if mending it would break an earlier repair,
    or if it is about other symbols than those of `usual`.
    """
    sizes, mended = dict(usual), list[Requirement]()
    left = [x for x in requirements if x.excess.symbols <= usual.keys()]
    while broken := next((x for x in left if not _holds(x, sizes)), None):
        left.remove(broken)
        for changed in _changes(broken, sizes):
            if all(_holds(x, changed) for x in (broken, *mended)):
                sizes = changed
                mended.append(broken)
                break
    return sizes


def _changes(broken: Requirement, sizes: dict[str, int]) -> Iterator[dict[str, int]]:
    """Equal sizes change together if they can, as a picture's sides do. A batch of one is last."""
    names = sorted(broken.excess.symbols, key=lambda name: (-sizes[name], name))
    alike = tuple(name for name in names if sizes[name] == sizes[names[0]])
    for group in dict.fromkeys([alike, *((name,) for name in names)]):
        for size in _SIZES if len(group) == 1 else _SIZES[:-1]:
            yield sizes | dict.fromkeys(group, size)


def _holds(requirement: Requirement, sizes: Mapping[str, int]) -> bool:
    try:
        return requirement.holds(sizes)
    except ZeroDivisionError:
        return False
