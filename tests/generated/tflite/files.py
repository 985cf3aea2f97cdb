"""A generated model as plain data, and the file that holds it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lanewise.formats.tflite.assembler import Assembler
from lanewise.graph import Quant

OPEN = -1


@dataclass(eq=False)
class Value:
    """A tensor, with what LiteRT makes of it in each of the model's runs."""

    runs: list[np.ndarray]
    #: For each run, how far from that each element of another correct runtime may be.
    slacks: list[np.ndarray]
    quant: Quant | None = None
    #: "input", "constant", "variable", or the step that computes it.
    origin: Step | str = "input"

    @property
    def dtype(self):
        return self.runs[0].dtype

    @property
    def rank(self):
        return self.runs[0].ndim

    @property
    def shape(self):
        by_axis = zip(*(run.shape for run in self.runs), strict=True)
        return tuple(sizes[0] if len(set(sizes)) == 1 else OPEN for sizes in by_axis)

    def least(self, axis):
        return min(run.shape[axis] for run in self.runs)

    def ever(self, test):
        return any(np.any(test(run)) for run in self.runs)

    @property
    def is_exact(self):
        return not any(slack.any() for slack in self.slacks)


def exact(runs, quant=None, origin="input"):
    runs = [np.asarray(run) for run in runs]
    return Value(runs, [np.zeros(run.shape) for run in runs], quant, origin)


@dataclass(eq=False)
class Step:
    kind: str
    #: None for one that is left out.
    inputs: list[Value | None]
    #: One that names a subgraph is a `Function`.
    options: dict
    outputs: list[Value] = field(default_factory=list)


@dataclass
class Function:
    inputs: list[Value]
    outputs: list[Value]

    def steps(self):
        """Those that lead to the outputs, each after the ones that it reads."""
        ordered = {}

        def visit(x):
            if (
                x
                and x not in self.inputs
                and isinstance(x.origin, Step)
                and x.origin not in ordered
            ):
                for operand in x.origin.inputs:
                    visit(operand)
                ordered[x.origin] = None

        for output in self.outputs:
            visit(output)
        return list(ordered)

    def to_bytes(self, is_old=False):
        """An old converter wrote each operator's code in a byte alone."""
        model = Assembler()
        self._add_to(model)
        if is_old:
            for code in model.codes:
                code.builtin_code *= code.builtin_code > code.deprecated_builtin_code
        return model.to_bytes()

    def _add_to(self, model):
        graph, numbers = model.subgraph(), {None: -1}

        def number(x):
            if x not in numbers and x.origin == "constant":
                numbers[x] = graph.constant(x.runs[0], x.quant)
            elif x not in numbers:
                is_variable = x.origin == "variable"
                numbers[x] = graph.tensor(x.shape, x.dtype.name, x.quant, is_variable=is_variable)
            return numbers[x]

        inputs = [*map(number, self.inputs)]
        for step in self.steps():
            options = {
                name: option._add_to(model) if isinstance(option, Function) else option
                for name, option in step.options.items()
            }
            ends = ([*map(number, side)] for side in (step.inputs, step.outputs))
            graph.operator(step.kind, *ends, **options)
        graph.connect(inputs, [*map(number, self.outputs)])
        return graph.index

    def __str__(self):
        names = {}

        def shown(x):
            if x is None:
                return "-"
            if x.origin == "constant" and x.runs[0].size <= 8:
                return str(x.runs[0].tolist())
            is_new = x not in names
            name = names.setdefault(x, f"t{len(names)}")
            shapes = " ".join(dict.fromkeys(str(run.shape) for run in x.runs))
            return f"{name}: {x.dtype} {shapes}" if is_new else name

        def listed(values):
            return ", ".join(map(shown, values))

        lines = [f"inputs {listed(self.inputs)}"]
        for step in self.steps():
            options = "".join(f" {name}={option}" for name, option in step.options.items())
            lines.append(f"{step.kind}({listed(step.inputs)}){options} -> {listed(step.outputs)}")
        return "\n".join([*lines, f"outputs {listed(self.outputs)}"])
