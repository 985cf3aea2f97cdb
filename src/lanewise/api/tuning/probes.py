"""A model whose layers can change their arithmetic from one run to the next.

Each layer that could be narrowed is a stage of its own, which Python calls. So a trial compiles
nothing but that layer, and what comes before it is replayed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lanewise.base.forking import no_fork
from lanewise.base.precision import Allowance
from lanewise.cpu.precision import options
from lanewise.cpu.schedule.compiler import native_stage
from lanewise.graph import Checks, Graph, NDArray, Node, Op, Shape, Tensor
from lanewise.graph.dims import evaluate_all, symbol, typical
from lanewise.passes.narrowing import expose_layers, layer_names, narrowed, worthwhile
from lanewise.passes.rewriting import Rewriter, rewrite
from lanewise.runtime.machine import Machine
from lanewise.runtime.stages import NativeStage

FLOAT32 = Allowance()


class Layer:
    """One node, compiled for each arithmetic as that is asked for."""

    def __init__(self, name: str, node: Node, machine: Machine) -> None:
        self.name, self.node, self._machine = name, node, machine
        self._offered = options(node, machine.target)
        #: Float32 first, and then ever quicker.
        self.options = worthwhile(self._offered)
        self._stages: dict[Allowance, NativeStage] = {}

    def run(self, allowed: Allowance, arrays: Sequence[NDArray], sizes: dict[str, int]) -> NDArray:
        if allowed not in self._stages:
            self._stages[allowed] = self._compiled(allowed)
        stage = self._stages[allowed]
        values = dict(zip(self.node.inputs, arrays, strict=True))
        return stage.compute(stage.arguments(values, sizes))[0]

    def forget_all_but(self, kept: Sequence[Allowance]) -> None:
        self._stages = {key: stage for key, stage in self._stages.items() if key in kept}

    @no_fork()
    def _compiled(self, allowed: Allowance) -> NativeStage:
        node, rounding = self.node, worthwhile(self._offered, allowed.arithmetic)[-1].rounding
        inputs = tuple(dict.fromkeys(x for x in node.inputs if x.value is None))
        graph = Graph(inputs, node.outputs, (node,))
        if rounding:
            graph = rewrite(graph, lambda b, _: narrowed(b, node, rounding, allowed.outliers, {}))
        return native_stage(graph, self._machine)


@dataclass(frozen=True)
class Call:
    """One run of a layer."""

    layer: Layer
    operands: Sequence[NDArray]
    sizes: dict[str, int]
    result: NDArray

    @property
    def shows_rounding(self) -> bool:
        """Zeros, such as a first state, are exact in any arithmetic."""
        return bool(self.operands[0].any())

    def result_with(self, allowed: Allowance) -> NDArray:
        return self.layer.run(allowed, self.operands, self.sizes)

    def cycles(self) -> dict[str, float]:
        """By arithmetic. The estimates are for likely sizes, and this call may have others."""
        share = self.result.size / max(typical(self.layer.node.output.size), 1)
        return {x.arithmetic: x.cycles * share for x in self.layer.options}


Watch: TypeAlias = Callable[[Call], None]


@dataclass
class Switchboard:
    """What the layers are to do in the next run."""

    machine: Machine
    #: By name. The others run in float32.
    allowed: Mapping[str, Allowance] = field(default_factory=dict)
    watch: Watch | None = None
    #: The results of the first calls, which need not be computed again.
    known: list[NDArray] = field(default_factory=list)

    def with_probes(self, graph: Graph) -> Graph:
        graph = expose_layers(graph)
        names = layer_names(graph)

        def rule(b: Rewriter, node: Node) -> Tensor | None:
            if not (name := names.get(node.outputs[0])):
                return None
            layer, symbols = Layer(name, node, self.machine), sorted(node.symbols)
            probe = _Probe(self._runner(layer, symbols), layer, tuple(map(symbol, symbols)))
            return b.apply(probe, *node.inputs) if layer.options[1:] else None

        return rewrite(graph, rule)

    def _runner(self, layer: Layer, symbols: Sequence[str]) -> Callable[..., NDArray]:
        def run(operands: Sequence[NDArray], numbers: Sequence[int]) -> NDArray:
            sizes = dict(zip(symbols, numbers, strict=True))
            # A model that draws random numbers may take another course each time.
            shape = tuple(evaluate_all(layer.node.output.shape, sizes))
            if self.known and (known := self.known.pop(0)).shape == shape:
                return known
            result = layer.run(self.allowed.get(layer.name, FLOAT32), operands, sizes)
            if self.watch:
                self.watch(Call(layer, operands, sizes, result))
            return result

        return run


@dataclass(frozen=True)
class _Probe(Op):
    run: Callable[..., NDArray]
    layer: Layer
    #: The open sizes that the layer mentions, which arrive as numbers.
    sizes: Shape

    def infer(self, check: Checks, *inputs: Tensor) -> Any:
        return self.layer.node.op.infer(check, *inputs)

    def reference(self, *operands: NDArray) -> NDArray:
        return self.run(operands, self.sizes)
