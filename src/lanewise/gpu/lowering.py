"""The GPU's table of lowerings, and the plan to which they add their dispatches.

A lowering takes `(op, plan, *views, out)`. Views may have any strides, and all sizes are numbers.
It is not called if its result is empty.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from lanewise.gpu.wgsl.shader import Dispatch
from lanewise.graph.backend import Backend

GPU = Backend()


@dataclass
class Plan:
    #: The largest workgroup that the device runs.
    most_threads: int = 256
    #: How many threads keep a large GPU busy. WebGPU doesn't tell. Where a step has fewer results
    #: than this, teams of threads share each sum.
    busy_threads: ClassVar[int] = 1 << 16
    dispatches: list[Dispatch] = field(default_factory=list)

    def run(self, dispatch: Dispatch) -> None:
        self.dispatches.append(dispatch)
