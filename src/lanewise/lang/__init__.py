"""The vector language. Running a kernel's Python traces it into LLVM IR.

Public, for `lanewise.activation`, are `Vec`, `select`, `fma`, `maximum`, `minimum`, `clamp`,
`sqrt`, `is_nan`, and `exp`, `log`, `tanh`, `sigmoid` and `erf` of `math`. The rest is internal.

Here are the types, and what a formula on values needs. A kernel takes its loops and branches from
`control`, its loops over vectors from `lanes`, and its arithmetic on positions from `index`.
"""

from lanewise.lang import math
from lanewise.lang.control import IndexVar, Span, Var
from lanewise.lang.conversions import convert, register_type
from lanewise.lang.emitter import target
from lanewise.lang.index import Condition, Index, Size, as_scalar
from lanewise.lang.lanes import Lanes, Running
from lanewise.lang.launch import Callee, Launch, Status, Work, kernel
from lanewise.lang.memory import Array, Position
from lanewise.lang.targets import Target
from lanewise.lang.vec import Vec, clamp, fma, is_nan, maximum, minimum, select, splat, sqrt

__all__ = [
    "Array", "Callee", "Condition", "Index", "IndexVar", "Lanes", "Launch", "Position",
    "Running", "Size", "Span", "Status", "Target", "Var", "Vec", "Work", "as_scalar", "clamp",
    "convert", "fma", "is_nan", "kernel", "math", "maximum", "minimum", "register_type", "select",
    "splat", "sqrt", "target",
]  # fmt: skip
