"""What `inspect` and `profile` say of a step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class StepInfo:
    """One step of a run. In a program the sizes may be open; users see numbers."""

    #: The operators that are fused into it, such as "conv+add+relu".
    name: str
    #: The file's operators that it covers.
    origin: tuple[str, ...]
    runs_on: Literal["kernel", "numpy", "onnx.reference"]
    #: The kernel's name, if it has one.
    kernel: str
    input_shapes: tuple[tuple[Any, ...], ...]
    output_shape: tuple[Any, ...]
    #: With a multiply-add as two.
    flops: Any
    #: The size of all that it reads and writes.
    bytes: Any
    #: Filled in by a profile.
    seconds: float | None = None
