"""What fusion makes: an elementwise formula, and an operator that has one as its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.graph import Checks, Dim, DType, NDArray, Op, Tensor
from lanewise.lang import Vec, register_type, splat
from lanewise.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Term:
    """One operator. An argument is a NumPy scalar, or an index into the operands and terms."""

    op: Elementwise
    arguments: tuple[int | np.generic, ...]


@dataclass(frozen=True)
class Formula(Elementwise):
    """Elementwise operators that run in registers. Its result is that of the last."""

    terms: tuple[Term, ...]
    dtype: DType

    @property
    def name(self) -> str:
        return "+".join(term.op.name for term in self.terms)

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        return self.dtype

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return outputs[0].size * len(self.terms)

    def reference(self, *operands: NDArray) -> NDArray:
        return np.asarray(self._evaluate(operands, np.asarray, lambda op: op.reference))

    def vector(self, *operands: Vec) -> Vec:
        def literal(number: np.generic) -> Vec:
            return splat(number.item(), register_type(number.dtype), operands[0].width)

        result: Vec = self._evaluate(operands, literal, lambda op: op.vector)
        return result

    def _evaluate(
        self,
        operands: Sequence[Any],
        literal: Callable[[np.generic], Any],
        method: Callable[[Elementwise], Callable[..., Any]],
    ) -> Any:
        values = list(operands)
        for term in self.terms:
            arguments = (values[x] if isinstance(x, int) else literal(x) for x in term.arguments)
            values.append(method(term.op)(*arguments))
        return values[-1]


@dataclass(frozen=True)
class Fused(Op):
    """`epilogue(op(*first operands), *other operands)`, in one kernel.

    One of the other operands may have a shorter last axis, which goes on as zeros.
    """

    op: Op
    #: How many operands are `op`'s.
    arity: int
    epilogue: Formula
    #: The operands whose last axis is short, by position.
    short: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.op.name}+{self.epilogue.name}"

    def infer(self, check: Checks, *inputs: Tensor) -> Tensor:
        inner = self.op.infer(check, *inputs[: self.arity])
        assert isinstance(inner, Tensor)
        return Tensor(inner.shape, self.epilogue.dtype)

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return self.op.flops(inputs[: self.arity], outputs)

    def reference(self, *operands: NDArray) -> NDArray:
        inner = np.asarray(self.op.reference(*operands[: self.arity]))
        full = list(operands)
        for at in self.short:
            missing = inner.shape[-1] - full[at].shape[-1]
            full[at] = np.pad(full[at], [(0, 0)] * (full[at].ndim - 1) + [(0, missing)])
        return self.epilogue.reference(inner, *full[self.arity :])
