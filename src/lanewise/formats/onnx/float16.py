"""Keeps float32 between the steps of a float16 model, as ONNX Runtime does on a CPU.

Translations see the file's types. Behind each float16 result stands the float32 one, which later
steps read instead, so the cast between the two is dropped unless something needs the float16.
"""

from collections.abc import MutableMapping
from dataclasses import dataclass, replace

import numpy as np

from lanewise.graph import Builder, DType, Node, Op, Operand, Tensor, constant
from lanewise.graph.interpreter import Evaluator
from lanewise.graph.tensor import F16, F32
from lanewise.ops.casts import Cast, Dequantize, Widened, cast
from lanewise.ops.control import ControlFlow
from lanewise.ops.convolution import Conv, ConvTranspose
from lanewise.ops.indexing import Indexing
from lanewise.ops.key_value_cache import CachedAttention, WriteCache
from lanewise.ops.long_tail import OnNumpy
from lanewise.ops.low_bit import ExpertMatMul, LowBitMatMul
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Movement

#: The operands that are only storage, which kernels widen as they read it.
_STORAGE: dict[type, tuple[int, ...]] = {
    LowBitMatMul: (1, 2, 3),
    ExpertMatMul: (2, 3, 4),
    WriteCache: (0,),
    CachedAttention: (1, 2),
}


@dataclass(frozen=True)
class _Rounding(Cast):
    """A cast that the file itself asks for."""


def explicit_cast(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """As `cast`, but later steps read the rounded values."""
    return b.apply(_Rounding(F16), x) if dtype == F16 else cast(b, x, dtype)


class WideningBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        #: The float32 result behind each float16 one.
        self.unrounded: MutableMapping[Tensor, Tensor] = {}
        self._widened: dict[Tensor, Tensor] = {}

    def apply_all(self, op: Op, *operands: Operand) -> tuple[Tensor, ...]:
        given = [constant(x) if isinstance(x, np.ndarray) else x for x in operands]
        if isinstance(op, Cast) and isinstance(given[0], Tensor):
            return (self._cast(op, given[0]),)
        if not self._widens(op, [x for x in given if isinstance(x, Tensor)]):
            return super().apply_all(op, *given)
        if isinstance(op, OnNumpy):
            op = replace(op, results=tuple((s, F32 if t == F16 else t) for s, t in op.results))
        results = super().apply_all(op, *(self._operand(op, *each) for each in enumerate(given)))
        names_its_type = getattr(op, "dtype", None) is not None
        return tuple(x if names_its_type or x.dtype != F32 else self._narrow(x) for x in results)

    def _widens(self, op: Op, tensors: list[Tensor]) -> bool:
        if isinstance(op, ControlFlow | Dequantize):
            return False
        if isinstance(op, OnNumpy) and {t for _, t in op.results if t.kind == "f"} != {F16}:
            return False
        is_rounded = not any(x in self.unrounded for x in tensors)
        if isinstance(op, Movement | Indexing | OnNumpy) and is_rounded:
            return False  # Weights and tables are best moved while they are small.
        return {x.dtype for x in tensors if x.dtype.kind == "f"} == {F16}

    def _operand(self, op: Op, position: int, x: Operand) -> Operand:
        if not isinstance(x, Tensor) or x.dtype != F16:
            return x
        if x in self.unrounded:
            return self.unrounded[x]
        if position in _STORAGE.get(type(op), ()):
            return x
        if position == 1 and isinstance(op, Conv | ConvTranspose | MatMul):
            return super().apply_all(Widened(), x)[0]
        if x not in self._widened:
            (self._widened[x],) = super().apply_all(Cast(F32), x)
        return self._widened[x]

    def _cast(self, op: Cast, x: Tensor) -> Tensor:
        x = self.unrounded.get(x, x)
        if x.dtype == op.dtype:
            return x
        if op.dtype == F16 and not isinstance(op, _Rounding):
            return self._narrow(cast(self, x, F32))
        return super().apply_all(Cast(op.dtype), x)[0]

    def _narrow(self, wide: Tensor) -> Tensor:
        """A constant is not folded if that would round it, since equal constants become one."""
        with np.errstate(over="ignore"):
            if wide.data is not None and (wide.data.astype(F16) == wide.data).all():
                return constant(wide.data, F16)
        narrow = Tensor(wide.shape, F16)
        self.add(Node(Cast(F16), (wide,), (narrow,), self.origin))
        self.unrounded[narrow] = wide
        return narrow


class WideningEvaluator(WideningBuilder, Evaluator):
    """Several may share `unrounded`, and so hand float32 values on to each other."""

    def __init__(self, unrounded: MutableMapping[Tensor, Tensor]) -> None:
        super().__init__()
        self.unrounded = unrounded

    def _narrow(self, wide: Tensor) -> Tensor:
        (narrow,) = Evaluator.apply_all(self, Cast(F16), wide)
        self.unrounded[narrow] = wide
        return narrow
