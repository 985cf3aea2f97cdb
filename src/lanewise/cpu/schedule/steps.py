"""A step of a plan."""

from dataclasses import dataclass

from lanewise.cpu.lowering import Label, RowItems
from lanewise.graph import Dim
from lanewise.lang import Launch
from lanewise.runtime.steps import StepInfo


@dataclass(frozen=True, eq=False)
class Step:
    launch: Launch
    items: Dim
    cycles: Dim
    fails: str
    jumps: Label | None
    info: StepInfo
    #: A share of fewer items than this wastes much of its time on starting.
    grain: int = 1
    makes: RowItems | None = None
