"""The CPU's table of lowerings, and what a lowering may ask of the plan.

A lowering takes `(op, plan, *views, out)`, where `out` is an `Output` or a tuple of several. Views
may have any strides and open sizes. It is not called if all results are known to be empty.

One that has `row_windows` promises that, for a plan that `works_by_rows`, its last step makes the
rows in order, that no other step reads an operand with a window, and that those operands and the
output may be rings.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from lanewise.cpu.costs import Cpu
from lanewise.graph import Dim, Graph, View
from lanewise.graph.backend import Backend
from lanewise.lang import Launch

CPU = Backend()
Made = TypeVar("Made")


@dataclass(eq=False)
class Label:
    """A place in the list of steps."""

    step: int = -1


@dataclass(frozen=True)
class RowItems:
    """Says of a step that each item makes `height` whole rows of `view`: (…, rows, length)."""

    view: View
    height: Dim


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
        makes: RowItems | None = None,
    ) -> None:
        """Adds a step of `items` independent pieces of work, which threads may share.

        `cycles` estimates all of it on one core, and decides only whether sharing is worthwhile.
        `fails` is the message if the kernel fails. A step of one item may return `Status.JUMP`,
        and the program then goes on at `jumps`. Taking fewer than `grain` items at once
        repeats work.
        """

    @abstractmethod
    def append_to_maker(self, x: View, build: Callable[[RowItems], Launch], cycles: Dim) -> bool:
        """Has the step that `makes` the rows of `x` go on with a launch of the same items, while
        they are in that thread's cache. False if there is no such step."""

    @abstractmethod
    def by_size(self, size: Dim, most: int) -> Iterator[bool]:
        """Whether `size` is at most `most`. If that is open, it yields both answers in turn, and
        the steps that are added for each run only for the sizes that give it."""

    @abstractmethod
    def mark(self, label: Label) -> None:
        """Puts `label` at the next step."""

    @abstractmethod
    def inline(self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View]) -> None:
        """Adds the steps of an optimised graph, all of whose nodes have kernels."""

    @abstractmethod
    def shared(self, key: Hashable, build: Callable[[], Made]) -> Made:
        """What `build` makes of the views in `key`, which earlier nodes may have made already."""

    @abstractmethod
    def dense(self, view: View, *, rows_only: bool = False) -> View:
        """`view` if it is dense, or just its rows are, and otherwise a copy that is."""
