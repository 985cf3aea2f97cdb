"""Holds elementary functions to their bound on all 2³² floats, on each target that runs here.

    python scripts/sweep_floats.py [--step N] [FUNCTION...]

By default it takes the core activations. With `--step`, only every Nth bit pattern is tried.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.api.backends import compile
from lanewise.api.compiled import graph_of
from lanewise.arena.activations import activations
from lanewise.graph import NDArray, Tensor
from lanewise.graph.tensor import F32
from lanewise.lang.host import available_targets, find_target
from lanewise.ops.elementwise import FUNCTIONS, Function
from lanewise.runtime.machine import Machine

CORE = ("exp", "log", "sigmoid", "tanh", "rsqrt", "floor")
#: Between two floats of one sign, these stay between their values at the two.
MONOTONIC = (*CORE, "erf", "atan")
BOUNDS = {
    name: x.function.error_bound
    for name, x in activations().items()
    if x.function.error_bound is not None
}
#: Few enough values to stay in the cache.
CHUNK = 1 << 15
SMALLEST_NORMAL = 2.0**-126


class Worst(NamedTuple):
    error: float
    argument: float


def errors(got: NDArray, true: NDArray) -> NDArray:
    """Relative errors. NaN and overflow must be just as in NumPy, and a subnormal may be 0."""
    rounded = true.astype(F32)
    is_right = (got == rounded) | np.isnan(got) & np.isnan(rounded)
    error = np.abs(got - true) / np.maximum(np.abs(true), SMALLEST_NORMAL)
    error[is_right | (got == 0) & (np.abs(rounded) < SMALLEST_NORMAL)] = 0
    error[np.isnan(error) | np.isinf(rounded) & ~is_right] = math.inf
    return np.asarray(error)


def is_within(got: NDArray, true: NDArray | float, limit: float) -> bool:
    """A quick test that no error is over `limit`. It may say no where `errors` would say yes."""
    if isinstance(true, np.ndarray):
        ratios = got / true
        return bool(ratios.min() >= 1 - limit and ratios.max() <= 1 + limit)
    if math.isnan(true):
        return bool(np.isnan(got).all())
    ends = float(got.min()), float(got.max())
    return all(x == true or abs(x - true) <= limit * abs(true) < math.inf for x in ends)


def constant_value(function: Function, x: NDArray) -> float | None:
    """The true value, to 1e-9, if it hardly changes over neighbouring floats, as is mostly so."""
    if function.name not in MONOTONIC:
        return None
    first, last = map(float, function.reference(x[[0, -1]]))
    is_same = math.isclose(first, last, rel_tol=1e-9) or (math.isnan(first) and math.isnan(last))
    return first if is_same else None


def compiled(function: Function, target: str) -> Callable[[NDArray, NDArray], object]:
    graph = graph_of(lambda b, x: b.apply(function, x), [Tensor((CHUNK,), F32)])
    whole = compile(graph, Machine(find_target(target))).whole
    assert whole is not None
    return lambda x, out: whole.write([x], [out])


def sweep(name: str, targets: Sequence[str], step: int = 1) -> dict[str, Worst]:
    """The worst error on each target. One under a tenth of the bound may be passed over."""
    function, got = FUNCTIONS[name], np.empty(CHUNK, F32)
    kernels = {target: compiled(function, target) for target in targets}
    worst = dict.fromkeys(targets, Worst(0, math.nan))
    offsets = np.arange(CHUNK, dtype=np.uint32) * np.uint32(step)
    with np.errstate(all="ignore"):
        for first in range(0, 1 << 32, CHUNK * step):
            x = (offsets + np.uint32(first)).view(F32)
            constant = constant_value(function, x) if step == 1 else None
            true = function.reference(x) if constant is None else constant
            for target, kernel in kernels.items():
                kernel(x, got)
                if is_within(got, true, max(worst[target].error, BOUNDS[name] / 10)):
                    continue
                error = errors(got, function.reference(x))
                at = error.argmax()
                if error[at] > worst[target].error:
                    worst[target] = Worst(float(error[at]), float(x[at]))
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks functions on every float32.")
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help=", ".join(BOUNDS))
    parser.add_argument("--step", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.names) - set(BOUNDS):
        parser.error(f"{min(unknown)!r} is not one of {', '.join(BOUNDS)}")
    if not 1 <= options.step < 1 << 32:
        parser.error(f"--step is {options.step}, but must be from 1 to 2^32 - 1")
    failed = False
    for name in options.names or CORE:
        for target, worst in sweep(name, available_targets(), options.step).items():
            passes = worst.error <= BOUNDS[name]
            failed |= not passes
            found = f"{worst.error:.2e} at {worst.argument:.9g}" if worst.error else "exact"
            print(f"{name:8} {target:7} {'ok' if passes else 'FAILED':7} {found}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
