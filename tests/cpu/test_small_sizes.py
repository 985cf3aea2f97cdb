"""Every kernel and chain takes open sizes of 0, 1 and 2, on any axis."""

import itertools
import random

import pytest

from lanewise.base.errors import ArgumentError
from lanewise.cpu.schedule.chains import Chain
from lanewise.graph import OpenSizeError
from lanewise.graph.checks import SizeError
from lanewise.graph.dims import evaluate
from lanewise.graph.tensor import I8
from tests.random_graphs import steps
from tests.random_graphs.comparing import compare_run
from tests.random_graphs.growing import FAMILY_SIZE, Grower
from tests.support import TARGETS, compiled, examples

_KINDS = (steps.ELEMENTWISE, steps.MOVEMENT, steps.ROWS, steps.PRODUCTS, steps.LAYERS, steps.OTHERS)
_STEPS = [step for kind in _KINDS for step in kind if step is not steps.widened_shortcut]


def grown(seed, chosen):
    """A graph of the `chosen` steps whose sizes are all open, or None if they don't suit."""
    g = Grower(seed * FAMILY_SIZE)
    g.integers = g.one_of(None, None, I8)
    channels = g.usual(*steps.CHANNELS)
    space = [g.open_size(name, (12, 12), 384) for name in ("height", "width")[g.one_of(0, 0, 1) :]]
    depth = g.open_size("channels", (channels,) * 2) if g.chance(0.5) else channels
    g.tensors.append(g.activations((g.open_size("batch", (2, 2), 1), *space, depth)))
    for step in chosen:
        if (y := g.attempt(step, g.tensors[-1])) is None:
            return None
        g.tensors.append(g.through(y, g.integers))
    return g, g.b.finish(g.inputs, g.tensors[-1:])


def count_small_runs(seed, chosen):
    if (found := grown(seed, chosen)) is None:
        return 0
    g, graph = found
    try:
        executable = compiled(graph, TARGETS[seed % len(TARGETS)], threads=2)
    except OpenSizeError:
        return 0
    reference, count = compiled(graph, "reference"), 0
    for values in itertools.product(*([0, 1, 2, usual] for usual in g.runs[0].values())):
        sizes = dict(zip(g.runs[0], values, strict=True))
        shapes = [tuple(evaluate(dim, sizes) for dim in x.shape) for x in graph.inputs]
        try:
            executable.sizes_of(shapes)
        except SizeError:
            continue
        arrays = [g.array(shape, x.dtype) for shape, x in zip(shapes, graph.inputs, strict=True)]
        try:
            compare_run(graph, executable, reference, arrays)
        except ArgumentError:  # An index into an empty axis.
            with pytest.raises(ArgumentError):
                reference.run(arrays)
        except Exception as error:
            error.add_note(f"seed {seed} for {sizes}")
            raise
        count += 1
    return count


@pytest.mark.parametrize("step", _STEPS, ids=lambda step: step.__name__)
def test_each_step(step):
    runs = (count_small_runs(seed, [step]) for seed in range(100 * examples(1)))
    assert len(list(itertools.islice(filter(None, runs), examples(1)))) == examples(1)


@pytest.mark.parametrize("seed", range(examples(6)))
def test_chains(monkeypatch, seed):
    monkeypatch.setattr(Chain, "gain", lambda self, target: len(self.nodes) ** 2)
    layers = [steps.pool, steps.pointwise, steps.depthwise, steps.convolution]
    chosen = random.Random(seed).sample(layers, 3)
    assert any(count_small_runs(100 * seed + n, chosen) for n in range(100))
