"""How an ONNX operator is given its translation.

A translation is a function of a `Builder`, the operator's inputs by position, and its attributes by
keyword. Newer opsets turned many attributes into inputs, so a positional parameter also takes the
attribute of its name, and one signature covers both forms. Annotations say what each must be.
"""

import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, repeat
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.measuring import sizes_of
from lanewise.formats.onnx.structure import Body, Call
from lanewise.formats.onnx.tensors import dtype_of, is_plain
from lanewise.graph import Builder, DType, NDArray, OpenSizeError, Shape, Tensor, constant


class NoTranslationError(Exception):
    """This form of the operator has no translation. The message ends "Resize with …"."""


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence. Only its tensors are known at run time, not its length."""

    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Maps:
    """An ONNX map whose values have this type, or a sequence of maps, as one object in a box."""

    box: Tensor
    dtype: DType


#: What a name stands for. None is an absent input, or an optional that is empty.
Value: TypeAlias = Tensor | TensorList | Maps | None


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. `build(builder, inputs)` translates it, and gives its outputs."""

    body: Body
    build: Callable[[Builder, Sequence[Value]], list[Value]]


#: Numbers that must be constant, as must an `int`, `float` or `bool`.
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Texts: TypeAlias = tuple[str, ...]
#: Sizes, zero or more, which may be open or depend on data.
Sizes: TypeAlias = Shape
#: A tensor that need not be constant, but gives a better graph if it is.
Steering: TypeAlias = Annotated[Tensor, "steering"]
#: A tensor of any element type, even one that operators don't compute on.
AnyTensor: TypeAlias = Annotated[Tensor, "any type"]
AnyValue: TypeAlias = Annotated[Value, "any value"]

#: Attributes from before opset 7 that change no result.
_IDLE = {"broadcast", "consumed_inputs", "output_sequence"}
_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD
_NUMBERS: dict[Any, type] = {int: int, float: float, bool: bool, Ints: int, Floats: float}


class AttributeGroup:
    """A dataclass of attributes that several operators share. It is asked for as one keyword."""


class _Parameter(NamedTuple):
    name: str
    #: The annotation, without `| None`.
    kind: Any
    default: Any


@dataclass(frozen=True)
class Translation:
    """Besides inputs and attributes, `function` may ask for the node itself as `call`."""

    function: Callable[..., Any]
    #: Whether equal inputs give equal results.
    repeatable: bool

    def steering_inputs(self, call: Call) -> list[str]:
        pairs = zip(_parameters(self.function, _POSITIONAL)[1:], call.inputs, strict=False)
        return [name for p, name in pairs if name and p.kind in (Steering, *_NUMBERS)]

    def apply(
        self, b: Builder, call: Call, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        unused = {_snake_case(name): value for name, value in attributes.items()}
        like = inputs[0].dtype if inputs and isinstance(inputs[0], Tensor) else None

        def argument(parameter: _Parameter, given: Value = None) -> Any:
            if parameter.kind is Call:
                return call
            if AttributeGroup in getattr(parameter.kind, "__bases__", ()):
                return parameter.kind(*map(argument, _parameters(parameter.kind, _POSITIONAL)))
            return _converted(b, parameter, given or unused.pop(parameter.name, None), like)

        listed = _parameters(self.function, _POSITIONAL)[1:]
        if rest := _parameters(self.function, inspect.Parameter.VAR_POSITIONAL):
            listed += rest * (len(inputs) - len(listed))
        if any(inputs[len(listed) :]):
            raise NoTranslationError(f"{len(inputs)} inputs")
        operands = [*map(argument, listed, chain(inputs, repeat(None)))]
        named = _parameters(self.function, inspect.Parameter.KEYWORD_ONLY)
        keywords = {parameter.name: argument(parameter) for parameter in named}
        if unknown := [repr(name) for name in unused if name not in _IDLE]:
            raise NoTranslationError(f"the attribute {', '.join(unknown)}")
        results = self.function(b, *operands, **keywords)
        return results if isinstance(results, tuple | list) else (results,)


#: By operator, as in `Call.operator`.
TRANSLATIONS: dict[str, Translation] = {}
Function = TypeVar("Function", bound=Callable[..., Any])


def translates(*operators: str, repeatable: bool = True) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(operators, Translation(function, repeatable)))
        return function

    return register


def choice(name: str, given: Any, meanings: Mapping[Any, Any]) -> Any:
    """What an attribute's value means, if it is one that has a translation."""
    if given not in meanings:
        raise NoTranslationError(f"{name}={given!r}")
    return meanings[given]


def wants(call: Call, output: int) -> bool:
    return output < len(call.outputs) and bool(call.outputs[output])


@cache
def _parameters(function: Callable[..., Any], way: object) -> tuple[_Parameter, ...]:
    """One that may be None is so by default."""
    found = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is way:
            choices = typing.get_args(p.annotation)
            optional = type(None) in choices
            default = None if optional and p.default is p.empty else p.default
            found.append(_Parameter(p.name, choices[0] if optional else p.annotation, default))
    return tuple(found)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _converted(b: Builder, parameter: _Parameter, value: Any, like: DType | None) -> Any:
    """`like` is the type that a number takes if it stands for a tensor."""
    kind, name = parameter.kind, parameter.name
    if kind is AnyValue:
        return value
    if value is None:
        if parameter.default is inspect.Parameter.empty:
            raise ArgumentError(f"{name!r} is missing")
        return parameter.default
    if kind in (Tensor, Steering, AnyTensor):
        return _as_tensor(parameter, value, like)
    if isinstance(value, Tensor) and kind == Sizes:
        return sizes_of(b, value)
    if isinstance(value, Tensor) and kind in _NUMBERS:
        if value.value is None:
            raise OpenSizeError(f"{name!r} depends on data")
        if value.dtype.kind not in "biuf" or not np.isfinite(value.value.astype(float)).all():
            raise ArgumentError(f"{name!r} must be finite numbers")
        value = tuple(map(_NUMBERS[kind], value.value.flat))
        value = value[0] if isinstance(kind, type) and len(value) == 1 else value
    if kind == DType and isinstance(value, int):
        return dtype_of(value) if value else None
    if not _fits(value, kind):
        raise ArgumentError(f"{name!r} can't be {value!r:.80}")
    return kind(value) if kind in (bool, float) else value


def _as_tensor(parameter: _Parameter, value: Any, like: DType | None) -> Tensor:
    if isinstance(value, float):
        with np.errstate(all="ignore"):
            value = constant(np.float32(value).astype(like))
    elif _fits(value, int) or _fits(value, Ints):
        value = constant(value, np.int64)
    elif _fits(value, Floats):
        value = constant(value, np.float32)
    if not isinstance(value, Tensor):
        raise ArgumentError(f"{parameter.name!r} must be a tensor, but is {value!r:.80}")
    if parameter.kind is not AnyTensor and not is_plain(value.dtype):
        raise NoTranslationError(f"the type {value.dtype}")
    return value


def _fits(value: Any, kind: Any) -> bool:
    if typing.get_origin(kind) is tuple:
        item = int if kind == Sizes else typing.get_args(kind)[0]
        # A forest's lists have millions of items, of which one of each type is enough.
        samples = dict(zip(map(type, value), value, strict=True)) if type(value) is tuple else None
        return samples is not None and all(_fits(x, item) for x in samples.values())
    accepted = {float: int | float, bool: int, NDArray: np.ndarray, DType: np.dtype}.get(kind, kind)
    return isinstance(value, accepted)
