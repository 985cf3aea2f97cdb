"""Cases and tolerances: how far results are from the truth, and whether that is too far."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from lanewise.graph import DType, NDArray, Shape
from lanewise.graph.dims import fixed
from lanewise.graph.tensor import F64


@dataclass(frozen=True)
class Tolerance:
    """A value passes if it is within any one of these of the true value.

    NaN and the infinities must be just where the truth has them.

    >>> from lanewise import arena
    >>> x = np.float32([1, 2, 3])
    >>> loose = arena.Tolerance(absolute=0.5)
    >>> arena.check(lambda x: x * x, x, reference=lambda x: x * x + 0.25, tolerance=loose)[0].passed
    True
    """

    absolute: float = 0.0
    relative: float = 0.0
    #: A share of the largest true magnitude in the whole result, which suits long sums.
    of_largest: float = 0.0
    #: The share of values that may miss all the same, having been rounded the other way.
    outliers: float = 0.0


@dataclass(frozen=True, eq=False)
class Case:
    """What an operator is checked on."""

    label: str
    #: `(*arrays, out=None)`: one array or a sequence of them.
    call: Callable[..., Any]
    arrays: tuple[NDArray, ...]
    tolerance: Tolerance
    #: `(*arrays)`: the truth, unrounded. By default `call` itself, in float64 on the definitions.
    reference: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Worst:
    """An error, and where it was met.

    >>> from lanewise import arena
    >>> x = np.float32([1, 2, 3])
    >>> worst = arena.check(lambda x: x * x, x, reference=lambda x: 2 * x)[0].absolute
    >>> worst.error, worst.input
    (3.0, 3.0)
    """

    error: float = 0.0
    case: str = ""
    position: tuple[int, ...] = ()
    #: The first operand at that position, if it has the result's shape.
    input: float | None = None
    got: float = 0.0
    expected: float = 0.0

    def __str__(self) -> str:
        given = "" if self.input is None else f", where the input is {self.input:.9g}"
        place = f"{self.case} at {list(self.position)}{given}".strip()
        return f"{self.got:.9g} instead of {self.expected:.9g} in {place}"


@dataclass(frozen=True)
class Finding:
    """The worst errors of an operator, a function or a model's step, on one target and type.

    >>> from lanewise import arena
    >>> x = np.float32([1, 2, 3])
    >>> finding = arena.check(lambda x: x * x, x, reference=np.square)[0]
    >>> finding.dtype, finding.passed
    ('float32', True)
    """

    name: str
    target: str
    dtype: str
    cases: int = 1
    absolute: Worst = Worst()
    relative: Worst = Worst()
    #: In units of the last place of the result's type, which for an integer is 1.
    ulp: Worst = Worst()
    #: The value that is furthest past its tolerance, if any is. Its error is an absolute one.
    failure: Worst | None = None
    #: For a model's step, the file's operators that it covers.
    origin: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.failure is None

    def __str__(self) -> str:
        kinds = ("absolute", "relative", "ulp")
        errors = ", ".join(f"{kind} {getattr(self, kind).error:.2g}" for kind in kinds)
        verdict = "ok" if self.passed else f"FAILED with {self.failure}"
        return f"{self.name}, {self.dtype} on {self.target}: {errors}: {verdict}"


def poisoned(shape: Shape, dtype: DType, *, other: bool = False) -> NDArray:
    """An output whose unwritten elements show. Where the truth may be the poison, try `other`."""
    fillings = {"f": (np.nan, 12345), "c": (np.nan, 12345), "b": (True, False)}
    return np.full(fixed(shape), fillings.get(dtype.kind, (0x55, 0x2A))[other], dtype)


def measure(
    about: Finding,
    case: str,
    got: NDArray,
    truth: NDArray,
    tolerance: Tolerance,
    operand: NDArray | None = None,
) -> Finding:
    """`about` with the errors of one result."""
    if got.shape != truth.shape:
        wrong_shape = Worst(math.inf, f"{case}: shape {got.shape}, not {truth.shape}")
        return replace(about, failure=wrong_shape)
    if got.size == 0:
        return about
    if got.dtype.kind == "c":
        got, truth = (np.stack([x.real, x.imag], -1) for x in (got, truth))
    with np.errstate(all="ignore"):
        errors = _absolute_errors(got, truth)
        sizes = np.nan_to_num(np.abs(truth.astype(F64)), nan=0, posinf=0)
        smallest, last_place = _resolution(got.dtype, sizes)
        sizes = np.maximum(sizes, smallest)
        allowed = max(tolerance.absolute, tolerance.of_largest * sizes.max())
        excess = np.where(errors > 0, errors / np.maximum(tolerance.relative * sizes, allowed), 0)
        excess = np.where(np.isinf(errors), np.inf, excess)
        relative, ulps = errors / sizes, errors / last_place

    def worst(measures: NDArray, ranked_by: NDArray | None = None) -> Worst:
        flat = np.argmax(measures if ranked_by is None else ranked_by)
        at = tuple(map(int, np.unravel_index(flat, got.shape)))
        given = None if operand is None or operand.shape != got.shape else float(operand[at].real)
        return Worst(float(measures[at]), case, at, given, float(got[at]), float(truth[at]))

    fails = np.count_nonzero(excess > 1) > math.ceil(tolerance.outliers * got.size)
    return replace(
        about,
        absolute=worst(errors),
        relative=worst(relative),
        ulp=worst(ulps),
        failure=worst(errors, excess) if fails else None,
    )


def merged(findings: Iterable[Finding]) -> Finding:
    """The worst of findings about one thing."""
    each, by_error = list(findings), attrgetter("error")
    return replace(
        each[0],
        cases=sum(x.cases for x in each),
        absolute=max((x.absolute for x in each), key=by_error),
        relative=max((x.relative for x in each), key=by_error),
        ulp=max((x.ulp for x in each), key=by_error),
        failure=next((x.failure for x in each if x.failure), None),
    )


def _absolute_errors(got: NDArray, truth: NDArray) -> NDArray:
    errors = np.abs(got.astype(F64) - truth.astype(F64))
    if got.dtype.kind != "f":
        # Float64 can't tell all 64-bit integers apart.
        differs = got != truth if truth.dtype.kind != "f" else 0
        return np.asarray(np.maximum(np.where(np.isnan(errors), np.inf, errors), differs))
    rounded = truth.astype(got.dtype)
    is_special = ~np.isfinite(got) | ~np.isfinite(rounded)
    is_alike = (got == rounded) | np.isnan(got) & np.isnan(rounded)
    is_flushed = (got == 0) & (np.abs(truth) < np.finfo(np.float32).tiny) & (got.itemsize <= 4)
    return np.where(is_special, np.where(is_alike, 0, np.inf), np.where(is_flushed, 0, errors))


def _resolution(dtype: DType, sizes: NDArray) -> tuple[float, NDArray | float]:
    """The smallest magnitude that has full precision, and the last place at each of `sizes`."""
    if dtype.kind != "f":
        return 1.0, 1.0
    info = np.finfo(dtype)
    smallest = float(info.tiny)
    return smallest, np.ldexp(float(info.eps), np.frexp(np.maximum(sizes, smallest))[1] - 1)
