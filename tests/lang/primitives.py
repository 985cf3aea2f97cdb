"""Runs a function of vectors over arrays."""

from dataclasses import dataclass

import numpy as np

from lanewise import lang
from lanewise.cpu.lowering import CPU
from lanewise.graph import Op, Tensor, View
from lanewise.graph.backend import always
from lanewise.lang import kernel
from tests.support import compiled, graph_of, run_guarded


@kernel
def apply(work, function, registers, inputs, y):
    for lanes in y.vectors(registers * lang.target().lanes):
        y[lanes] = function(*(x[lanes] for x in inputs))


@dataclass(frozen=True)
class Primitive(Op):
    """A function of vectors that are `registers` wide."""

    function: object
    dtype: np.dtype
    registers: int = 1

    def infer(self, check, *inputs):
        return Tensor(inputs[0].shape, self.dtype)

    def reference(self, *operands):
        raise NotImplementedError


@CPU.lowers(Primitive, when=always)
def lower_primitive(op, plan, *inputs: View, out):
    launch = apply(function=op.function, registers=op.registers, inputs=inputs, y=out.array)
    plan.run(launch, items=1, cycles=1)


def run(primitive, target, *arrays):
    graph = graph_of(lambda b, *inputs: b.apply(primitive, *inputs), *arrays)
    return run_guarded(compiled(graph, target), *arrays)[0]
