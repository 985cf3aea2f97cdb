"""Operators too rare to have a kernel: a NumPy function, and the types of its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError, Error
from lanewise.graph import Builder, Checks, Dim, DType, NDArray, Op, Shape, Tensor
from lanewise.graph.dims import LARGEST_SIZE
from lanewise.graph.nodes import as_sequence
from lanewise.graph.tensor import BOOL

#: A shape and a type. A size that depends on data is None, or a name if several are the same.
Result: TypeAlias = tuple[tuple[Dim | str | None, ...], DType]


@dataclass(frozen=True)
class OnNumpy(Op):
    """`function(*arrays, *attributes)`, which returns one array or a tuple of them.

    Open sizes among the attributes arrive as numbers. What the function raises for operands that
    it can't take becomes an `ArgumentError`, as does a result of another shape than was promised.
    """

    label: str
    function: Callable[..., Any]
    results: tuple[Result, ...]
    attributes: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.label

    def infer(self, check: Checks, *inputs: Tensor) -> list[Tensor]:
        named: dict[str, Dim] = {}

        def dimension(size: Dim | str | None) -> Dim:
            if isinstance(size, str):
                return named[size] if size in named else named.setdefault(size, check.unknown())
            return check.unknown() if size is None else size

        return [Tensor(tuple(map(dimension, shape)), dtype) for shape, dtype in self.results]

    def reference(self, *operands: NDArray) -> list[NDArray]:
        try:
            arrays = [*map(np.asarray, as_sequence(self.function(*operands, *self.attributes)))]
        except Error:
            raise
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            raise ArgumentError(str(error)) from error
        # Kernels that read these results trust the shapes.
        named: dict[str, int] = {}
        for array, (shape, _) in zip(arrays, self.results, strict=True):
            expected = tuple(
                named.setdefault(size, got) if isinstance(size, str) else size
                for size, got in zip(shape, array.shape, strict=False)
            )
            pairs = zip(expected, array.shape, strict=False)
            if array.ndim != len(shape) or any(size not in (None, got) for size, got in pairs):
                raise ArgumentError(f"a result has shape {array.shape} instead of {shape}")
        return arrays


def measure(
    b: Builder, rule: Callable[..., Sequence[Dim]], count: int, *operands: Tensor, given: Any = ()
) -> Shape:
    """The `count` sizes that `rule(*operands as flat lists, *given)` gives at run time."""
    function = partial(_as_shapes, rule, len(operands))
    op = OnNumpy("read_sizes", function, (((0, None), BOOL),) * count, tuple(given))
    return tuple(x.shape[1] for x in b.apply_all(op, *operands))


def _as_shapes(rule: Callable[..., Sequence[Dim]], arrays: int, *arguments: Any) -> list[NDArray]:
    lists = [array.reshape(-1).tolist() for array in arguments[:arrays]]
    sizes = rule(*lists, *arguments[arrays:])
    if not all(0 <= size <= LARGEST_SIZE for size in sizes):
        raise ArgumentError(f"{tuple(sizes)} are not possible sizes")
    return [np.empty((0, int(size)), BOOL) for size in sizes]
