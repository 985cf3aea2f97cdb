"""What an operator with a kernel offers, and what it may ask of the plan."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar

from lanewise.cpu.costs import Cpu
from lanewise.graph import Dim, Graph, Op, Tensor, View
from lanewise.graph.tensor import F16, F32
from lanewise.kernels.windows import Window
from lanewise.lang import Launch


@dataclass(eq=False)
class Label:
    """A place in the list of steps."""

    step: int = -1


class Plan(ABC):
    """The steps of a program, as they are being written."""

    target: Cpu
    #: Whether the step will be run a few rows at a time, so that its items must follow the rows.
    works_by_rows = False

    @abstractmethod
    def run(
        self,
        launch: Launch,
        *,
        items: Dim,
        cycles: Dim,
        fails: str = "",
        jumps: Label | None = None,
        grain: int = 1,
    ) -> None:
        """Adds a step of `items` independent pieces of work, which threads may share.

        `cycles` estimates all of it on one core, and decides only whether sharing is worthwhile.
        `fails` is the message if the kernel fails. A step of one item may return `Status.JUMP`,
        and the program then goes on at `jumps`. Taking fewer than `grain` items at once
        repeats work.
        """

    @abstractmethod
    def only_if(self, condition: Dim) -> AbstractContextManager[None]:
        """The steps that are added inside run only for sizes that make `condition` 1, not 0."""

    @abstractmethod
    def mark(self, label: Label) -> None:
        """Puts `label` at the next step."""

    @abstractmethod
    def inline(self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        """Adds the steps of an optimised graph, all of whose nodes have kernels."""

    @abstractmethod
    def dense(self, view: View, *, rows_only: bool = False) -> View:
        """`view` if it is dense, or just its rows are, and otherwise a copy that is."""


class Native(Op):
    """An operator that has a kernel."""

    #: Whether the kernel makes every store through its `Output`, so that steps can fuse into it.
    takes_epilogue: ClassVar[bool] = False
    #: Whether it also keeps the last axis as it is, with its lanes along it.
    takes_short_operands: ClassVar[bool] = False
    #: Whether the result is made of its operands, which are then best made in place.
    assembles: ClassVar[bool] = False

    def has_kernel(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Whether these types and shapes are compiled. Others run on the reference."""
        return all(tensor.dtype in (F16, F32) for tensor in (*inputs, *outputs))

    @abstractmethod
    def lower(self, *args: Any, **kwargs: Any) -> None:
        """`(plan, *views, out)`: adds the steps. `out` is an `Output`, or a tuple of several.

        Views may have any strides and open sizes. This is not called if all results are empty.
        """

    def row_windows(self, *inputs: Tensor) -> Sequence[Window | None] | None:
        """For images, the rows of each operand that a row of the result reads, or None for all.

        An answer promises that, for a plan that `works_by_rows`, the last step added makes the
        rows in order, that no other step reads an operand with a window, and that those operands
        and the output may be rings.
        """
        return None

    def alias(self, *inputs: View) -> View | None:
        """The result as a view of an operand, if no step is needed to make it."""
        return None

    def place(self, out: View, *inputs: Tensor) -> Sequence[View | None]:
        """For each operand, where it could be made so that it needs no copy to be part of `out`."""
        return [None] * len(inputs)


def is_compiled(op: Op, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    return isinstance(op, Native) and op.has_kernel(inputs, outputs)
