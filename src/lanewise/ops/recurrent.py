"""Recurrent layers. Only the recurrence is here: a matmul projects the inputs of all steps."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from lanewise.base.errors import ArgumentError
from lanewise.graph import Builder, Checks, Dim, NDArray, Op, Shape, Tensor, constant
from lanewise.ops.elementwise import widened
from lanewise.ops.matmul import MatMul
from lanewise.ops.shapes import broadcast_to, transpose

States: TypeAlias = Sequence[NDArray]
Extras: TypeAlias = Mapping[str, NDArray]

#: Added to the variance of a gate that is normalised.
NORM_EPSILON = 1e-8

_ACTIVATIONS: dict[str, Callable[[NDArray, float, float], NDArray]] = {
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leaky_relu": lambda x, alpha, beta: np.where(x > 0, x, alpha * x),
    "thresholded_relu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaled_tanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x > 0, x, alpha * np.expm1(x)),
    "softsign": lambda x, alpha, beta: x / (1 + abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
}


@dataclass(frozen=True)
class Activation:
    name: str
    alpha: float = 1.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in _ACTIVATIONS:
            raise ArgumentError(f"{self.name!r} is not one of {', '.join(_ACTIVATIONS)}")

    def __call__(self, x: NDArray) -> NDArray:
        return _ACTIVATIONS[self.name](x, self.alpha, self.beta)


SIGMOID, TANH = Activation("sigmoid"), Activation("tanh")


@dataclass(frozen=True, kw_only=True)
class Recurrent(Op):
    """`(projected, weights, *states, *extras)`: gives every step's output, then the last states.

    `projected` is (time, batch, gates·units), `weights` is (gates·units, output size), and each
    state is (batch, its size). The extra `lengths` holds each sequence's number of steps: beyond
    it the output is 0 and the states stay. Build one with `recurrent_layer`.
    """

    gate_count: ClassVar[int]
    state_count: ClassVar[int] = 1

    reverse: bool = False
    #: If not 0, the limit on the magnitude of a gate before its activation.
    gate_clip: float = 0.0
    #: The names of the optional operands that are given.
    extras: tuple[str, ...] = ()

    @abstractmethod
    def step(self, x: NDArray, weights: NDArray, states: States, extra: Extras) -> States:
        """The next states, of which the first is the output."""

    def extra_shapes(self, units: Dim, size: Dim) -> dict[str, Shape]:
        return {}

    def infer(
        self, check: Checks, projected: Tensor, weights: Tensor, *others: Tensor
    ) -> list[Tensor]:
        is_sequence = (projected.rank, weights.rank) == (3, 2)
        check.that(is_sequence, f"{projected.shape} and {weights.shape} need ranks 3 and 2")
        check.that(len(others) == self.state_count + len(self.extras), "an operand is missing")
        (time, batch, width), size = projected.shape, weights.shape[1]
        units = width // self.gate_count
        check.equal(width, units * self.gate_count, "the inputs' width and that of whole gates")
        check.equal(width, weights.shape[0], "the rows of the input and recurrent weights")
        if "projection" not in self.extras:
            check.equal(size, units, "the columns of the recurrent weights and the units")
        states = [(batch, size), (batch, units)][: self.state_count]
        known = {"lengths": (batch,), **self.extra_shapes(units, size)}
        check.that(set(self.extras) <= set(known), f"{self.extras} are not among {tuple(known)}")
        expected = [("state", shape) for shape in states] + [(x, known[x]) for x in self.extras]
        for tensor, (name, shape) in zip(others, expected, strict=True):
            check.same_shape(tensor.shape, shape, f"the given and expected shapes of the {name}")
            if name == "lengths":
                check.same_type(tensor, kinds="iu")
            else:
                check.same_type(tensor, projected)
        dtype = check.same_type(projected, weights, kinds="f")
        return [Tensor(shape, dtype) for shape in [(time, batch, size), *states]]

    def flops(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Dim:
        return 2 * inputs[0].size * inputs[1].shape[1]

    def reference(self, *operands: NDArray) -> list[NDArray]:
        projected, weights, *others = map(widened, operands)
        states = others[: self.state_count]
        extra = dict(zip(self.extras, others[self.state_count :], strict=True))
        time, batch, _ = projected.shape
        lengths = extra.get("lengths", np.full(batch, time))
        if np.any((lengths < 0) | (lengths > time)):
            raise ArgumentError(f"the lengths {lengths.tolist()} must be from 0 to {time}")
        sequence = np.zeros((time, *states[0].shape))
        for at in range(time)[:: -1 if self.reverse else 1]:
            running = (at < lengths)[:, None]
            following = self.step(projected[at], weights, states, extra)
            states = [np.where(running, *pair) for pair in zip(following, states, strict=True)]
            sequence[at] = np.where(running, states[0], 0)
        return [sequence, *states]


@dataclass(frozen=True, kw_only=True)
class RNN(Recurrent):
    gate_count: ClassVar[int] = 1

    activation: Activation = TANH

    def step(self, x: NDArray, weights: NDArray, states: States, extra: Extras) -> States:
        return [self.activation(_limited(x + states[0] @ weights.T, self.gate_clip))]


@dataclass(frozen=True, kw_only=True)
class GRU(Recurrent):
    """The gates are in the order update, reset, candidate. Extra: `recurrent_bias` (3·units)."""

    gate_count: ClassVar[int] = 3

    #: Whether the reset gate scales the recurrent product and its bias, instead of the state.
    resets_product: bool = False
    gate: Activation = SIGMOID
    candidate: Activation = TANH

    def extra_shapes(self, units: Dim, size: Dim) -> dict[str, Shape]:
        return {"recurrent_bias": (3 * units,)}

    def step(self, x: NDArray, weights: NDArray, states: States, extra: Extras) -> States:
        (state,) = states

        def products(state: NDArray) -> list[NDArray]:
            return np.split(state @ weights.T + extra.get("recurrent_bias", 0), 3, -1)

        given, own = np.split(x, 3, -1), products(state)
        update, reset = (self.gate(_limited(given[i] + own[i], self.gate_clip)) for i in (0, 1))
        recalled = reset * own[2] if self.resets_product else products(reset * state)[2]
        candidate = self.candidate(_limited(given[2] + recalled, self.gate_clip))
        return [(1 - update) * candidate + update * state]


@dataclass(frozen=True, kw_only=True)
class LSTM(Recurrent):
    """The states are (output, cell), and the gates in the order input, forget, candidate, output.

    Extras: `peepholes` (3, units) for the input, forget and output gates; `norm_scale` and
    `norm_bias` (4·units), which normalise each gate; `projection` (output size, units) and
    `projection_bias` (output size). `scales` (4·units) says that each row of the weights is 8-bit
    multiples of its scale, and lets their product round the output to 12 bits or more.
    """

    gate_count: ClassVar[int] = 4
    state_count: ClassVar[int] = 2

    #: Which of the input and forget gates is 1 less the other. Its weights are ignored.
    derived: Literal["input", "forget"] | None = None
    #: If not 0, the limits on the magnitudes of the cell and of the projected output.
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    gate: Activation = SIGMOID
    candidate: Activation = TANH
    #: What the cell passes through on its way to the output.
    squash: Activation = TANH

    def extra_shapes(self, units: Dim, size: Dim) -> dict[str, Shape]:
        return {
            "peepholes": (3, units),
            "norm_scale": (4 * units,),
            "norm_bias": (4 * units,),
            "projection": (size, units),
            "projection_bias": (size,),
            "scales": (4 * units,),
        }

    def step(self, x: NDArray, weights: NDArray, states: States, extra: Extras) -> States:
        output, cell = states
        sums = np.split(x + output @ weights.T, 4, -1)

        def gate(index: int, activation: Activation, peephole: int | None = None) -> NDArray:
            total = sums[index]
            if peephole is not None and "peepholes" in extra:
                total = total + extra["peepholes"][peephole] * cell
            if "norm_scale" in extra:
                spread = np.sqrt(total.var(-1, keepdims=True) + NORM_EPSILON)
                total = (total - total.mean(-1, keepdims=True)) / spread
                total = total * np.split(extra["norm_scale"], 4)[index]
            if "norm_bias" in extra:
                total = total + np.split(extra["norm_bias"], 4)[index]
            return activation(_limited(total, self.gate_clip))

        admit, keep = gate(0, self.gate, 0), gate(1, self.gate, 1)
        admit = 1 - keep if self.derived == "input" else admit
        keep = 1 - admit if self.derived == "forget" else keep
        cell = _limited(keep * cell + admit * gate(2, self.candidate), self.cell_clip)
        output = gate(3, self.gate, 2) * self.squash(cell)
        if "projection" in extra:
            output = output @ extra["projection"].T + extra.get("projection_bias", 0)
            output = _limited(output, self.projection_clip)
        return [output, cell]


def _limited(x: NDArray, limit: float) -> NDArray:
    return np.clip(x, -limit, limit) if limit > 0 else x


def recurrent_layer(
    b: Builder,
    op: Recurrent,
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    states: Sequence[Tensor | None] = (None, None),
    **extras: Tensor | None,
) -> tuple[Tensor, ...]:
    """Runs `op` over x of (time, batch, features), with input weights of (gates·units, features).

    A state that is None starts as zeros, and an extra that is None is left out.
    """
    ranks = (x.rank, input_weights.rank, weights.rank)
    b.check.that(ranks == (3, 2, 2), f"the input and its two weights have ranks {ranks}")
    columns = transpose(b, input_weights, (1, 0))
    projected = b.apply(MatMul(), x, columns, *([] if bias is None else [bias]))
    sizes = (weights.shape[1], weights.shape[0] // op.gate_count)
    zero = constant(0, x.dtype)
    initial = [
        broadcast_to(b, zero, (x.shape[1], size)) if state is None else state
        for state, size in zip(states[: op.state_count], sizes, strict=False)
    ]
    given = {name: tensor for name, tensor in extras.items() if tensor is not None}
    op = replace(op, extras=tuple(given))
    return b.apply_all(op, projected, weights, *initial, *given.values())
