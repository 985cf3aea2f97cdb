"""Operators that work on each element alone, with NumPy's broadcasting.

One is written once, on vectors. That expression is the stand-alone operator, the epilogue of a
convolution, and a term of a fused formula.
"""

from __future__ import annotations

import inspect
import pkgutil
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Concatenate, Generic, SupportsIndex

import numpy as np

from lanewise.graph import Checks, DType, NDArray, Op, Tensor
from lanewise.graph.tensor import BOOL, F64
from lanewise.lang import Vec

#: A function's parameters, for type checkers. Python has no defaults for these before 3.13.
if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P", default=...)
else:
    from typing import ParamSpec

    P = ParamSpec("P")


class Elementwise(Op):
    @abstractmethod
    def result_type(self, check: Checks, *inputs: Tensor) -> DType: ...

    @abstractmethod
    def vector(self, *args: Any, **kwargs: Any) -> Vec:
        """`(*lanes)`: the result for one vector of each operand."""

    def has_formula(self, dtype: DType) -> bool:
        """Whether `vector` is good enough for a first operand of this type."""
        return True

    def transposed(self, order: tuple[int, ...]) -> Op:
        return self

    def infer(self, check: Checks, *inputs: Tensor) -> Tensor:
        shape = check.broadcast(*(x.shape for x in inputs))
        return Tensor(shape, self.result_type(check, *inputs))


def widened(x: NDArray) -> NDArray:
    """Floats as float64, in which references compute. Other types stay."""
    return x.astype(F64) if x.dtype.kind == "f" else x


@dataclass(frozen=True, repr=False)
class Function(Elementwise, Generic[P]):
    """An elementwise operator without attributes. Its parameters are operands like any other."""

    label: str
    body: Callable[..., Vec] | None
    definition: Callable[..., Any] = field(compare=False)
    arity: int = field(compare=False)
    #: NumPy's kinds of the operands, which all have one type.
    kinds: str = field(compare=False, default="f")
    gives_bool: bool = field(compare=False, default=False)
    #: Whether `body` is as exact as float64 needs. An approximation runs on NumPy for that type.
    exact: bool = field(compare=False, default=True)
    #: The relative error that holds for every float32, if one is promised.
    error_bound: float | None = field(compare=False, default=None)
    #: The same function on dimensions, if shape arithmetic uses it.
    sizes: Callable[..., Any] | None = field(compare=False, default=None)

    def __repr__(self) -> str:
        return self.label

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """By the name that its module gives it, since a cached plan can't hold its lambdas."""
        home = getattr(self.body or self.definition, "__module__", "")
        for name, value in vars(sys.modules[home]).items() if home in sys.modules else ():
            if value is self:
                return pkgutil.resolve_name, (f"{home}:{name}",)
        return super().__reduce_ex__(protocol)

    @property
    def name(self) -> str:
        return self.label

    @property
    def is_built_in(self) -> bool:
        return self.body is None or self.body.__module__.startswith("lanewise.")

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The operands after the first."""
        return list(inspect.signature(self.body or self.definition).parameters.values())[1:]

    def result_type(self, check: Checks, *inputs: Tensor) -> DType:
        check.that(len(inputs) == self.arity, f"takes {self.arity} operands, not {len(inputs)}")
        dtype = check.same_type(*inputs, kinds=self.kinds)
        return BOOL if self.gives_bool else dtype

    def reference(self, *operands: NDArray) -> NDArray:
        return np.asarray(self.definition(*map(widened, operands)))

    def on_sizes(self, *operands: NDArray) -> NDArray | Sequence[NDArray]:
        if self.sizes is None:
            return super().on_sizes(*operands)
        each = np.frompyfunc(self.sizes, self.arity, 1)
        try:
            return np.asarray(each(*(x.astype(object) for x in operands)), object)
        except ZeroDivisionError:  # The definition has a result for it, which is no formula.
            return super().on_sizes(*operands)

    def has_formula(self, dtype: DType) -> bool:
        return self.body is not None and (self.exact or dtype != F64)

    def vector(self, *operands: Vec) -> Vec:
        assert self.body is not None
        return self.body(*operands)


#: Every `Function`, by name.
FUNCTIONS: dict[str, Function] = {}


def elementwise(
    reference: Callable[..., Any], **traits: Any
) -> Callable[[Callable[Concatenate[Vec, P], Vec]], Function[P]]:
    """Makes an operator of a function of vectors. `traits` are the fields of `Function`."""

    def register(body: Callable[..., Vec]) -> Function[Any]:
        name, arity = body.__name__, len(inspect.signature(body).parameters)
        FUNCTIONS[name] = Function(name, body, reference, arity, **traits)
        return FUNCTIONS[name]

    return register


def on_numpy(name: str, reference: Callable[..., Any], arity: int = 1, **traits: Any) -> Function:
    """An operator too rare to have a kernel."""
    FUNCTIONS[name] = Function(name, None, reference, arity, **traits)
    return FUNCTIONS[name]
