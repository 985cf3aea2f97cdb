"""LSTM, GRU and plain recurrent layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.signatures import AttributeGroup, Floats, Texts, choice, translates
from lanewise.formats.onnx.structure import Call
from lanewise.graph import Builder, Tensor
from lanewise.ops.arithmetic import Where, add, equal
from lanewise.ops.recurrent import GRU, LSTM, RNN, Activation, Recurrent, recurrent_layer
from lanewise.ops.shapes import concat, move_axis, reshape, split, squeeze, stack

#: Our name for each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[str, Floats]] = {
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}
_DEFAULT_ACTIVATIONS = {
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "GRU": ("Sigmoid", "Tanh"),
    "RNN": ("Tanh",),
}
#: Whether each direction runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Recurrence(AttributeGroup):
    activation_alpha: Floats = ()
    activation_beta: Floats = ()
    activations: Texts = ()
    clip: float = 0.0
    direction: str = "forward"
    hidden_size: int | None = None
    input_forget: bool = False
    #: Whether the batch comes before the time.
    layout: bool = False
    linear_before_reset: bool = False

    def operators(self, kind: str) -> Iterator[Recurrent]:
        """One for each direction."""
        directions = choice("direction", self.direction, _DIRECTIONS)
        defaults = _DEFAULT_ACTIVATIONS[kind]
        functions = [*self._functions(self.activations or defaults * 2)]
        if len(functions) < len(directions) * len(defaults):
            raise ArgumentError(f"{self.activations} are too few activations")
        for at, reverse in enumerate(directions):
            first, *others = functions[at * len(defaults) :]
            op: Recurrent = RNN(activation=first)
            if kind == "GRU":
                op = GRU(gate=first, candidate=others[0], resets_product=self.linear_before_reset)
            elif kind == "LSTM":
                derived: Literal["forget"] | None = "forget" if self.input_forget else None
                op = LSTM(gate=first, candidate=others[0], squash=others[1], derived=derived)
            yield replace(op, reverse=reverse, gate_clip=self.clip)

    def _functions(self, names: Texts) -> Iterator[Activation]:
        """Only the functions that take an alpha or a beta use one up."""
        supplies = (iter(self.activation_alpha), iter(self.activation_beta))
        for name in names:
            ours, defaults = choice("activations", name.lower(), _ACTIVATIONS)
            yield Activation(ours, *map(next, supplies, defaults))


class Operands(NamedTuple):
    """Those with a part for each direction."""

    input_weights: Tensor
    weights: Tensor
    biases: Tensor | None
    output: Tensor | None
    cell: Tensor | None
    peepholes: Tensor | None
    scales: Tensor | None = None


@translates("LSTM", "GRU", "RNN")
def _recurrent(
    b: Builder,
    x: Tensor,
    input_weights: Tensor,
    weights: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    output: Tensor | None,
    cell: Tensor | None,
    peepholes: Tensor | None,
    *,
    recurrence: Recurrence,
    call: Call,
) -> list[Tensor]:
    given = (input_weights, weights, biases, output, cell, peepholes)
    return directions(b, call.operator, recurrence, x, lengths, Operands(*given))


def directions(
    b: Builder,
    kind: str,
    recurrence: Recurrence,
    x: Tensor,
    lengths: Tensor | None,
    given: Operands,
) -> list[Tensor]:
    ops, weights = [*recurrence.operators(kind)], given.weights
    units = recurrence.hidden_size
    fits = weights.rank == 3 and units in (None, weights.shape[2])
    b.check.that(fits, f"the weights {weights.shape} are not for a hidden size of {units}")
    if recurrence.layout:
        x = move_axis(b, x, 0, 1)
        output, cell = (state and move_axis(b, state, 0, 1) for state in (given.output, given.cell))
        given = given._replace(output=output, cell=cell)
    results = []
    for at, op in enumerate(ops):
        parts = [y and squeeze(b, split(b, y, [1] * len(ops), 0)[at], [0]) for y in given]
        results.append(_one_direction(b, op, x, lengths, *parts))
    sequences, *states = zip(*results, strict=True)
    if recurrence.layout:
        return [move_axis(b, stack(b, sequences, 2), 0, 1), *(stack(b, y, 1) for y in states)]
    return [stack(b, sequences, 1), *(stack(b, y, 0) for y in states)]


def _one_direction(
    b: Builder, op: Recurrent, x: Tensor, lengths: Tensor | None, *parts: Tensor | None
) -> Sequence[Tensor]:
    input_weights, weights, biases, output, cell, peepholes, scales = parts
    assert input_weights is not None
    assert weights is not None
    extras, bias = {"lengths": lengths}, None
    if biases is not None:
        bias, recurrent_bias = split(b, biases, [weights.shape[0]] * 2, 0)
        if isinstance(op, GRU) and op.resets_product:
            extras["recurrent_bias"] = recurrent_bias
        else:
            bias = b.apply(add, bias, recurrent_bias)
    if isinstance(op, LSTM):
        # ONNX's gates are in the order input, output, forget, candidate.
        input_weights, weights = (_reordered(b, y, (0, 2, 3, 1)) for y in (input_weights, weights))
        bias = bias and _reordered(b, bias, (0, 2, 3, 1))
        extras["scales"] = scales and _reordered(b, scales, (0, 2, 3, 1))
        extras["peepholes"] = peepholes and reshape(b, _reordered(b, peepholes, (0, 2, 1)), (3, -1))
    if lengths is not None:
        # In ONNX Runtime an empty sequence ends in zeros, whatever state it starts from.
        is_empty = reshape(b, b.apply(equal, lengths, 0), (lengths.size, 1))
        output, cell = (y and b.apply(Where(), is_empty, 0, y) for y in (output, cell))
    return recurrent_layer(b, op, x, input_weights, weights, bias, (output, cell), **extras)


def _reordered(b: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    b.check.that(x.rank > 0, "the weights must not be one number")
    gates = split(b, x, [x.shape[0] // len(order)] * len(order), 0)
    return concat(b, [gates[at] for at in order], 0)
