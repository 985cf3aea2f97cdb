"""When is a whole model's result right? The format's own runtime decides, by one of four rules.

A rule takes one of our outputs, then the same output from each of the oracle's paths. It returns
what is wrong with ours, or None.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.api.results import as_arrays
from lanewise.api.tuning.errors import error_of
from lanewise.bench import peers
from lanewise.graph import NDArray

Rule = Callable[..., str | None]
#: Narrow arithmetic has its error shown beside its time, and is wrong only if the result is lost.
_LOST = 0.5


def _largest(x: NDArray) -> float:
    return float(np.max(np.abs(x[np.isfinite(x)].astype(np.float64)), initial=0))


def _errors(ours: NDArray, theirs: NDArray) -> NDArray:
    """Absolute differences, which are 0 for equal infinities or NaNs and else infinite there."""
    ours, theirs = ours.astype(np.float64).ravel(), theirs.astype(np.float64).ravel()
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(invalid="ignore"):
        differences = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    return np.where(same, 0, differences)


def _beyond(kind: str, error: float, allowed: float) -> str | None:
    return None if error <= allowed else f"{kind} error {error:.3g}, over the {allowed:.3g} allowed"


def float_rule(ours: NDArray, theirs: NDArray, share: float = 1e-3) -> str | None:
    """Within a thousandth of the output's largest magnitude."""
    return _beyond("worst", _errors(ours, theirs).max(), share * _largest(theirs))


def eight_bit_rule(ours: NDArray, *paths: NDArray) -> str | None:
    """About as close to one of LiteRT's paths as they are to each other, with the same top class.

    Layers may each round a step apart, and those steps add up without bound, so the only measure
    is how far two right implementations drift. "About" is twice that, and two steps more.
    """
    if ours.dtype.kind == "f" and not any(np.any(path % 1) for path in paths):
        # A detector's classes, best first. Its weak guesses are near ties, and come in any order.
        if all(ours.flat[0] != path.flat[0] for path in paths):
            return f"top class {ours.flat[0]:g}, not {paths[0].flat[0]:g}"
        return _beyond("worst", _errors(ours, paths[0]).max(), _largest(np.stack(paths)))
    step = 1.0 if ours.dtype.kind in "iu" else _largest(paths[0]) / 255
    allowed = 2 * _errors(*paths).max() + 2 * step
    if problem := _beyond("worst", min(_errors(ours, path).max() for path in paths), allowed):
        return problem
    if ours.ndim == 2 and len(ours) == 1:
        top = int(ours.argmax())
        if all(float(path[0, top]) < float(path.max()) - step for path in paths):
            return f"top class {top}, not {paths[0].argmax()}"
    return None


def dynamic_range_rule(ours: NDArray, *paths: NDArray) -> str | None:
    """A mean error within 1/64 of the largest output, or three times that between the paths."""
    allowed = max(_largest(paths[0]) / 64, 3 * _errors(*paths).mean())
    return _beyond("mean", min(_errors(ours, path).mean() for path in paths), allowed)


def correlation_rule(ours: NDArray, theirs: NDArray) -> str | None:
    """For quantised ONNX models, whose own runtime lets sums saturate on some CPUs."""
    if float_rule(ours, theirs) is None:
        return None
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] if ours.size > 1 else np.nan
    return None if correlation > 0.98 else f"correlation {correlation:.3f}, not above 0.98"


@dataclass(frozen=True)
class Oracle:
    """A model's right results for one input."""

    rule: Rule
    #: All the outputs, from each path that the rule takes.
    paths: tuple[list[NDArray], ...]

    def error(self, outputs: Sequence[NDArray]) -> float:
        return error_of(*(dict(enumerate(x)) for x in (outputs, self.paths[0])))

    def objection(self, outputs: Sequence[NDArray], precision: str = "float32") -> str | None:
        """What is wrong with `outputs`, given in the model's order. None if they are right."""
        if precision != "float32" and self.objection(outputs):
            return _beyond(
                "relative", self.error(outputs), _LOST if precision != "16-bit" else _LOST / 4
            )
        if len(outputs) != len(self.paths[0]):
            return f"{len(outputs)} outputs, not {len(self.paths[0])}"
        found_all, *paths = (as_arrays(dict(enumerate(x))) for x in (outputs, *self.paths))
        if found_all.keys() != paths[0].keys():
            return "a sequence has another length"
        for position, ours in found_all.items():
            theirs = [path[position] for path in paths]
            like = theirs[0]
            if (ours.shape, ours.dtype) != (like.shape, like.dtype):
                found, wanted = f"{ours.dtype}{ours.shape}", f"{like.dtype}{like.shape}"
                return f"output {position} is {found}, not {wanted}"
            if ours.dtype == object:
                if not np.array_equal(ours, like):
                    return f"output {position} has other strings"
            elif ours.size and (problem := self.rule(ours, *theirs)):
                return f"output {position}: {problem}"
        return None


def oracle(
    model: Path | bytes, inputs: peers.Inputs, outputs: Sequence[str] | None = None
) -> Oracle:
    """Runs `model` from a fresh state in its format's own runtime, and picks the rule for it."""
    data = model if isinstance(model, bytes) else model.read_bytes()
    rule: Rule
    if peers.format_of(data) == "onnx":
        is_quantised = re.search(b"QuantizeLinear|DynamicQuantize", data)
        rule = correlation_rule if is_quantised else float_rule
        names = ["onnxruntime"]
    else:
        rule = _tflite_rule(data)
        names = ["litert"] if rule is float_rule else ["litert", "litert-reference"]
    return Oracle(rule, tuple(peers.results(name, model, inputs, outputs) for name in names))


def _tflite_rule(data: bytes) -> Rule:
    """Told from LiteRT's reading of the file, so that it doesn't rest on the code under test."""
    try:
        from ai_edge_litert.schema_py_generated import Model, TensorType
    except ImportError:
        return float_rule  # Starting the peer will say what is missing.
    model = Model.GetRootAs(data)

    def quantised(tensor: Any) -> bool:
        scales = tensor.Quantization()
        return tensor.Type() != TensorType.FLOAT32 and bool(scales and scales.ScaleLength())

    def computes_integers(graph: Any, op: Any) -> bool:
        """Looking rows up in a quantised table is no such computing."""
        if not (op.InputsLength() and op.OutputsLength()) or op.Inputs(0) < 0:
            return False
        is_table = model.Buffers(graph.Tensors(op.Inputs(0)).Buffer()).DataLength() > 0
        return not is_table and quantised(graph.Tensors(op.Outputs(0)))

    rule: Rule = float_rule
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        operators = map(graph.Operators, range(graph.OperatorsLength()))
        if any(computes_integers(graph, op) for op in operators):
            return eight_bit_rule
        if any(quantised(graph.Tensors(index)) for index in range(graph.TensorsLength())):
            rule = dynamic_range_rule
    return rule
