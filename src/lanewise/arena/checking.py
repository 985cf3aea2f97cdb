"""Runs cases on targets."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.compiled import graph_of
from lanewise.api.jitting import check_callable, jit
from lanewise.api.settings import configure
from lanewise.arena import layers
from lanewise.arena.activations import activations, prelu_cases
from lanewise.arena.measuring import Case, Finding, Tolerance, measure, merged, poisoned
from lanewise.base.errors import ArgumentError, UnsupportedError
from lanewise.graph import NDArray
from lanewise.graph.interpreter import value_of
from lanewise.graph.nodes import as_sequence
from lanewise.graph.tensor import F64
from lanewise.lang.host import REFERENCE, WEBGPU, available_targets, find_target
from lanewise.ops.elementwise import widened
from lanewise.tracing.arrays import as_array
from lanewise.tracing.functions import Nest, split_arguments, trace_call


def operator_names() -> list[str]:
    """Those that `check_operators` knows.

    >>> from lanewise import arena
    >>> "softmax" in arena.operator_names()
    True
    """
    return sorted(_operators())


def check_operators(
    names: Iterable[str] | None = None, targets: Iterable[str] | None = None
) -> Iterator[Finding]:
    """A finding for each operator, target and type, as they come. By default, for all of them.

    The GPU lacks some kernels. Types that it lacks are left out, and so are such operators unless
    they are named. While an operator runs, the default target is the one being checked.

    >>> from lanewise import arena
    >>> all(finding.passed for finding in arena.check_operators(["relu"]))
    True
    """
    operators, chosen = _operators(), _targets(targets)
    wanted = [names] if isinstance(names, str) else list(names or sorted(operators))
    for name in wanted:
        if name not in operators:
            close = difflib.get_close_matches(str(name), operators, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(sorted(operators))}"
            raise ArgumentError(f"there are no cases for an operator {name!r}: {hint}")
    return _of_operators({name: operators[name] for name in wanted}, chosen, skips=not names)


def _of_operators(
    operators: dict[str, Callable[[], Iterator[Case]]], targets: Sequence[str], *, skips: bool
) -> Iterator[Finding]:
    for name, cases in operators.items():
        with suppress(*[UnsupportedError] * skips):
            yield from _findings(name, list(cases()), targets)


def check(
    function: Callable[..., Any],
    *arrays: Any,
    reference: Callable[..., Any] | None = None,
    tolerance: Tolerance | None = None,
    targets: Iterable[str] | None = None,
) -> list[Finding]:
    """Compiles a function of lanewise's operators as `jit` does, and checks it on each target.

    The truth is `reference` of the arrays in float64. By default that is the function itself, on
    the operators' NumPy definitions. The default tolerance is 1e-5 of the largest result, or
    2e-3 in float16.

    >>> from lanewise import arena
    >>> findings = arena.check(lambda x: x * x, np.float32([1, 2, 3]), reference=np.square)
    >>> all(finding.passed for finding in findings)
    True
    """
    check_callable(function, "check")
    given = tuple(as_array(x, "an argument") for x in arrays)
    is_half = any(x.dtype == np.float16 for x in given)
    tolerance = tolerance or Tolerance(of_largest=2e-3 if is_half else 1e-5)
    truth = reference and (lambda *xs: reference(*map(widened, xs)))
    label = ", ".join(str(x.shape) for x in given)
    case = Case(label, jit(function), given, tolerance, truth)
    return _findings(getattr(function, "__name__", "function"), [case], _targets(targets))


def _operators() -> dict[str, Callable[[], Iterator[Case]]]:
    elementwise = {name: activation.cases for name, activation in activations().items()}
    return {**elementwise, "prelu": prelu_cases, **layers.CASES}


def _targets(names: Iterable[str] | None) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or available_targets())
    return [find_target(name).name for name in listed or [REFERENCE.name]]


def _truth(case: Case) -> list[NDArray]:
    if case.reference:
        return _flat(case.reference(*case.arrays))[1]
    # The function's own graph on the operators' definitions, with no rounding between them.
    traced = trace_call(case.call, split_arguments(case.arrays, {})[0], case.arrays)
    graph = graph_of(traced.build, traced.recording.inputs)
    values = dict(zip(graph.inputs, case.arrays, strict=True))
    for node in graph.nodes:
        results = node.op.reference(*(widened(value_of(x, values, {})) for x in node.inputs))
        for tensor, result in zip(node.outputs, as_sequence(results), strict=True):
            values[tensor] = np.asarray(result, F64 if tensor.dtype.kind == "f" else tensor.dtype)
    return [value_of(x, values, {}) for x in graph.outputs]


def _findings(name: str, cases: Sequence[Case], targets: Sequence[str]) -> list[Finding]:
    with np.errstate(all="ignore"):
        truths = list(map(_truth, cases))
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    lacking: UnsupportedError | None = None
    for target in targets:
        with configure(target=target):
            for case, truth in zip(cases, truths, strict=True):
                about = Finding(name, target, str(case.arrays[0].dtype) if case.arrays else "")
                try:
                    finding = _run(about, case, truth)
                except UnsupportedError as error:
                    if target != WEBGPU.name or (target, about.dtype) in groups:
                        raise
                    lacking = error
                else:
                    groups[target, about.dtype].append(finding)
    if lacking and not groups:
        raise lacking
    return [merged(group) for group in groups.values()]


def _run(about: Finding, case: Case, truths: Sequence[NDArray]) -> Finding:
    """Into outputs that hold one poison and then another, so that no unwritten element passes."""
    nest, results = _flat(case.call(*case.arrays))
    if len(results) != len(truths):
        raise ArgumentError(f"{about.name} has {len(results)} results, its reference {len(truths)}")
    operand = case.arrays[0] if case.arrays else None
    findings = []
    for other in (False, True):
        outs = [poisoned(x.shape, x.dtype, other=other) for x in results]
        case.call(*case.arrays, out=outs[0] if nest.is_single else outs)
        findings += [
            measure(about, case.label, got, truth, case.tolerance, operand)
            for got, truth in zip(outs, truths, strict=True)
        ]
    return replace(merged(findings), cases=1)


def _flat(results: Any) -> tuple[Nest, list[NDArray]]:
    leaves: list[Any] = []
    return Nest.of(results, lambda _: True, leaves), [np.asarray(x) for x in leaves]
