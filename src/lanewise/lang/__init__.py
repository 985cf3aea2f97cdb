"""The vector language. Running a kernel's Python traces it into LLVM IR.

Public, for `lanewise.activation`, are `Vec`, `select`, `fma`, `maximum`, `minimum`, `clamp`,
`sqrt`, `is_nan`, and `exp`, `log`, `tanh`, `sigmoid` and `erf` of `math`. The rest is internal.
"""

from lanewise.lang import math
from lanewise.lang.control import (
    IndexVar,
    Span,
    Var,
    barrier,
    either,
    finish,
    forever,
    loop,
    spans,
    when,
)  # fmt: skip
from lanewise.lang.conversions import convert, register_type
from lanewise.lang.emitter import target
from lanewise.lang.index import (
    Condition,
    Index,
    Size,
    as_index,
    as_scalar,
    both,
    choose,
    least,
    most,
    same,
)  # fmt: skip
from lanewise.lang.lanes import Lanes, Running, unrolled_vectors, vector_groups, vectors
from lanewise.lang.launch import Callee, Launch, Status, Variable, Work, fail_if, kernel, unravel
from lanewise.lang.memory import Array, Position
from lanewise.lang.targets import Target
from lanewise.lang.vec import (
    Operand,
    Vec,
    clamp,
    fma,
    is_nan,
    lanes_of,
    maximum,
    minimum,
    select,
    splat,
    sqrt,
)  # fmt: skip

__all__ = [
    "Array", "Callee", "Condition", "Index", "IndexVar", "Lanes", "Launch", "Operand", "Position",
    "Running", "Size", "Span", "Status", "Target", "Var", "Variable", "Vec", "Work", "as_index",
    "as_scalar", "barrier", "both", "choose", "clamp", "convert", "either", "fail_if", "finish",
    "fma", "forever", "is_nan", "kernel", "lanes_of", "least", "loop", "math", "maximum", "minimum",
    "most", "register_type", "same", "select", "spans", "splat", "sqrt", "target", "unravel",
    "unrolled_vectors", "vector_groups", "vectors", "when",
]  # fmt: skip
