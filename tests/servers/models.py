"""Small models for the tests of life in a server."""

import numpy as np

import lanewise as lw
from lanewise.base.settings import Settings
from lanewise.graph import Builder, Source, State, Tensor, TensorInfo
from lanewise.graph.tensor import F32, I64
from lanewise.ops.activations import tanh
from lanewise.ops.arithmetic import add
from lanewise.ops.selection import non_zero
from lanewise.ops.subgraphs import Trip, repeat

WEIGHTS = np.random.default_rng(0).uniform(-0.1, 0.1, (96, 96)).astype(F32)
#: So many trips take minutes.
ENDLESS = np.array(1 << 20)
ONCE = np.array(1)
FIELD = np.ones(1 << 19, F32)


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 96)).astype(F32)


def layers(x):
    return lw.tanh(lw.tanh(x @ WEIGHTS) @ WEIGHTS)


def network_file():
    """A .tflite model of `layers` that runs on any number of rows."""
    return lw.trace(layers, rows(200)).source.stored()[0]


class Counting(Source):
    """Takes `trips` through a loop over `field`, and gives two states that count its runs."""

    format = "traced"
    inputs = (TensorInfo("trips", (), I64), TensorInfo("field", FIELD.shape, F32))
    outputs = tuple(TensorInfo(name, (None,), F32) for name in ("one", "other", "field"))

    def __init__(self, *, native):
        self._native = native

    def graph(self, inputs, outputs=None):
        def trip(b, index, carried):
            if not self._native:  # A size that depends on data leaves the loop to Python.
                return Trip([b.apply(tanh, carried[0]), non_zero(b, index)])
            return Trip([b.apply(tanh, carried[0]), carried[1]])

        b, (trips, field) = Builder(), inputs
        unused = trips if self._native else non_zero(b, trips)
        field, _ = repeat(b, trip, [field, unused], limit=trips)
        befores = [Tensor((size,), F32) for size in (1, FIELD.size)]
        states = [State(x, b.apply(add, x, 1), np.zeros(x.shape, F32), x.shape) for x in befores]
        return b.finish(inputs, [*(state.after for state in states), field], states)

    def stored(self):
        raise NotImplementedError


def counter(*, native=True, threads=2):
    model = lw.Model(Counting(native=native), Settings(threads))
    assert all(step.runs_on == "kernel" for step in model.steps()) == native
    return model


def count(model, trips=ONCE):
    """Runs a `counter`, and returns how often it has run."""
    one, other, _ = model(trips, FIELD)
    assert (other == one).all(), "the states are of different runs"
    return int(one[0])
