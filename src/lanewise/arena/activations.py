"""The cases of elementwise functions. Registering a function is all it takes to have them."""

import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from lanewise.api.maps import Map
from lanewise.api.operators.activations import prelu
from lanewise.arena.measuring import Case, Tolerance
from lanewise.graph import DType, NDArray
from lanewise.graph.tensor import F16, F32, F64
from lanewise.ops.elementwise import FUNCTIONS, Function

_SHAPES = tuple(itertools.product((1, 3), (3, 6), (9, 18), (9, 18)))
_ON_THE_GRID = {F32: Tolerance(absolute=2e-5), F16: Tolerance(absolute=1e-2)}
_ELSEWHERE = {F32: Tolerance(2e-5, 1e-5), F16: Tolerance(1e-4, 1e-3)}
#: These, and all with an error bound, are held to the grid's absolute tolerance.
_MODEST = ("relu", "relu6", "relu_clipped", "leaky_relu", "swish")
#: Values to try, by the name of a parameter.
_SAMPLES = {
    "alpha": (0.01, 0.1, 2.0, -0.5),
    "beta": (1.0, 0.1, 0.01),
    "low": (0.0,),
    "high": (6.0, 0.5),
}
_OTHER_SAMPLES = (1.5, 0.25)


@dataclass(frozen=True)
class Activation:
    """An elementwise function of one array, and sample values of its other operands."""

    name: str
    function: Function

    @property
    def samples(self) -> list[dict[str, float]]:
        """The first is the usual one: the function's defaults, where it has them."""
        values = {x.name: _values_to_try(self.function, x) for x in self.function.parameters}
        return [dict(zip(values, x, strict=True)) for x in itertools.product(*values.values())]

    @property
    def is_positive(self) -> bool:
        """Whether it is defined only for positive numbers."""
        with np.errstate(all="ignore"):
            return bool(np.isnan(self.reference(np.array([-0.5], F32))).all())

    def call(self, x: Any, *, out: Any = None, sample: int = 0) -> Any:
        """On an array or a traced value."""
        return _map_of(self.function).run(x, *self.samples[sample].values(), out)

    def reference(self, x: NDArray, sample: int = 0) -> NDArray:
        parameters = (np.array(value, F32) for value in self.samples[sample].values())
        return self.function.reference(x, *parameters)

    def cases(self) -> Iterator[Case]:
        bound = self.function.error_bound
        tolerances = _ON_THE_GRID if self.name in _MODEST or bound is not None else _ELSEWHERE
        for dtype, (sample, parameters) in itertools.product((F32, F16), enumerate(self.samples)):
            inputs = [
                (f"the grid {shape}", grid(shape, dtype, self.is_positive), tolerances[dtype])
                for shape in _SHAPES
            ]
            inputs.append(("a wide range", _wide_range(dtype), _ELSEWHERE[dtype]))
            if dtype == F32 and bound is not None:
                inputs.append(("the whole range", _whole_range(), Tolerance(relative=bound)))
            call, reference = (partial(f, sample=sample) for f in (self.call, self.reference))
            settings = "".join(f", {name} {value}" for name, value in parameters.items())
            for label, x, tolerance in inputs:
                yield Case(label + settings, call, (x,), tolerance, reference)


def activations() -> dict[str, Activation]:
    """Every registered function from floats to floats that has a kernel, by name."""
    functions = FUNCTIONS | {"relu_clipped": FUNCTIONS["clip"]}
    return {
        name: Activation(name, function)
        for name, function in functions.items()
        if function.body and "f" in function.kinds and not function.gives_bool
    }


def prelu_cases() -> Iterator[Case]:
    for dtype, shape in itertools.product((F32, F16), _SHAPES):
        modes = [("all", (1,)), ("channel", shape[1:2]), ("element", shape), ("element", shape[1:])]
        for mode, slopes in modes:
            arrays = (grid(shape, dtype), grid(slopes, dtype))
            label = f"the grid {shape}, mode {mode}"
            yield Case(label, partial(prelu, mode=mode), arrays, _ON_THE_GRID[dtype], _prelu)


def _prelu(x: NDArray, alpha: NDArray) -> NDArray:
    return np.where(x > 0, x, x.astype(F64) * (alpha[:, None, None] if alpha.ndim == 1 else alpha))


def grid(shape: tuple[int, ...], dtype: DType, is_positive: bool = False) -> NDArray:
    index = np.arange(np.prod(shape)).reshape(shape)
    signs = np.where((index % 3 == 0) & (not is_positive), -1, 1)
    return np.asarray(signs * (index % 128) * 0.013 + 0.001, dtype)


def _wide_range(dtype: DType) -> NDArray:
    """With a NaN and each infinity in every lane of a vector, and in its tail."""
    x = np.linspace(-30, 30, 4099).astype(dtype)
    x[::17], x[1::19], x[2::23], x[3::29] = np.nan, np.inf, -np.inf, 0
    x[-3:] = np.nan, np.inf, -np.inf
    return x


def _whole_range() -> NDArray:
    return np.arange(1, 2**32, 32749, dtype=np.uint32).view(F32)


def _values_to_try(function: Function, parameter: inspect.Parameter) -> tuple[float, ...]:
    samples = _SAMPLES.get(parameter.name, _OTHER_SAMPLES)
    if parameter.default is parameter.empty:
        return samples
    # Of a user's parameter, half the default is likely to be as valid as the default is.
    others = samples if function.is_built_in else (parameter.default / 2,)
    return tuple(dict.fromkeys((parameter.default, *others)))


@cache
def _map_of(function: Function) -> Map:
    return Map(function, *(x.name for x in function.parameters))
