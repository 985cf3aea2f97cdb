"""A planned graph: its kernels, packed constants and tables. It holds no addresses.

A run needs a *workspace*: a copy of the program's tables, and memory for its inner tensors. The
tables are 64-bit cells, and refer to one another by position:

| cells | hold |
|---|---|
| a `WORKSPACE` | what is known of the whole run |
| bases | the address of the kernels, of the constants, of the memory, and of each port |
| shapes | the sizes of each port: the inputs and then the outputs |
| steps | a `STEP` for each |
| words | the kernels' arguments |
| the rest | the operands and results of formulas |

Whoever runs a program fills in the bases and the inputs' shapes. The binder does the rest.
"""

from dataclasses import dataclass, field

import numpy as np

from lanewise.graph import DType, NDArray, Tensor
from lanewise.llvm.code import ObjectFile, Unit
from lanewise.runtime.steps import StepInfo


def record_of(*fields: str) -> DType:
    """A structure of 64-bit words, with these names."""
    return np.dtype([(name, "i8") for name in " ".join(fields).split()])


WORKSPACE = record_of(
    # From the planner: where the steps are, how many, and the number of formulas.
    "steps step_count formula_count",
    # From whoever links the program: the formulas' address, and the machine's limits.
    "formulas threads tensor_limit memory_limit",
    # From the binder: the largest tensor and all of them at once in bytes, whether threads share
    # the run, and how many of its steps run outside the host.
    "is_bound largest memory_bytes is_shared released",
    # From whoever owns the workspace.
    "capacity pool is_busy next",
)
#: `kernel` is a position in the table of kernels. A step of under two `units` is not shared.
STEP = record_of("kernel words items units jump cycles")
#: Positions among the bases, after `KERNELS_BASE`.
CONSTANTS_BASE, MEMORY_BASE, FIRST_PORT_BASE = 1, 2, 3


@dataclass(frozen=True, eq=False)
class Program:
    #: The graph's inputs and then its states, which a run updates in place.
    inputs: tuple[Tensor, ...]
    #: Further inputs, which are empty. Each shows an open size that none of the others does.
    gauges: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    kernels: tuple[Unit | ObjectFile, ...]
    constants: NDArray
    tables: NDArray
    #: Where in the tables each port's shape is.
    shapes: tuple[int, ...]
    #: Rows of `binder.FORMULA`.
    formulas: NDArray
    #: The error and message of each step that the data can make fail.
    failures: dict[int, tuple[type[Exception], str]]
    infos: tuple[StepInfo, ...]
    #: Whether an output may be the very memory of an input of its type.
    works_in_place: bool
    #: For each output that may be the very memory of the input that it updates, that input.
    updates: dict[int, int] = field(default_factory=dict)

    @property
    def ports(self) -> tuple[Tensor, ...]:
        return *self.inputs, *self.gauges, *self.outputs
