"""Lowers recurrent layers: makes each one's cell, and packs its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from lanewise.base.trees import leaves
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.int8.packing import in_fewest_bytes
from lanewise.cpu.recurrent.gate_products import IntegerWeights
from lanewise.cpu.recurrent.integer_cell import IntegerCell
from lanewise.cpu.recurrent.kernel import CURVES, Cell, Curve, GRUCell, PlainCell
from lanewise.cpu.recurrent.lstm_cell import LSTMCell
from lanewise.cpu.recurrent.schedule import Recurrence
from lanewise.graph import NDArray, View
from lanewise.graph.backend import Tensors, on_floats
from lanewise.graph.dims import ceil_div
from lanewise.graph.tensor import F32, I16, I32
from lanewise.ops.fixed_point import sigmoid_table, tanh_table
from lanewise.ops.integer_lstm import IntegerLSTM
from lanewise.ops.recurrent import GRU, LSTM, RNN, Activation, Recurrent

#: A smaller state takes longer to round than that saves, and a larger one is left too few bits.
_INTEGER_DEPTHS = range(64, 2049)
#: The extras by which a unit's next state needs the other units' sums.
_JOIN_UNITS = {"projection", "norm_scale"}


def _has_kernel(op: Recurrent, inputs: Tensors, outputs: Tensors) -> bool:
    named = dict(zip(op.extras, inputs[2 + op.state_count :], strict=True))
    matrices = [inputs[1], named.get("projection", inputs[1])]
    return (
        on_floats(op, inputs[:2], outputs)
        and all(x.data is not None and x.size != 0 for x in matrices)
        and all(curve.name in CURVES for curve in leaves(op, Activation))
        and ("norm_scale" in named) == ("norm_bias" in named)
    )


@CPU.lowers(Recurrent, when=_has_kernel)
def lower_recurrent(
    op: Recurrent,
    plan: Plan,
    projected: View,
    weights: View,
    *others: View,
    out: Sequence[Output[View]],
) -> None:
    assert weights.data is not None
    extra = dict(zip(op.extras, others[op.state_count :], strict=True))
    by_gate = weights.data.reshape(op.gate_count, -1, weights.data.shape[1])
    sequence, *last = (part.array for part in out)
    Recurrence(
        cell=_cell(op, by_gate, extra, plan.target.lanes),
        weights_shape=by_gate.shape,
        is_one_product=op.resets_product if isinstance(op, GRU) else not _JOIN_UNITS & extra.keys(),
        stores_gates="norm_scale" in extra,
        reverse=op.reverse,
        projected=projected,
        first=others[: op.state_count],
        lengths=extra.get("lengths"),
        sequence=sequence,
        last=tuple(last),
    ).lower(plan)


def _cell(op: Recurrent, weights: NDArray, extra: Mapping[str, View], lanes: int) -> Cell:
    """The operator's `step` for the kernel, given the weights as (gates, units, output size)."""
    if isinstance(op, RNN):
        return PlainCell(packed_gates(weights, lanes), _curve(op, op.activation))
    if isinstance(op, GRU):
        parts = [weights] if op.resets_product else [weights[:2], weights[2:]]
        packed = tuple(packed_gates(part, lanes) for part in parts)
        curves = _curve(op, op.gate), _curve(op, op.candidate)
        return GRUCell(packed, extra.get("recurrent_bias"), *curves)
    if isinstance(op, IntegerLSTM):
        tables = sigmoid_table(), tanh_table(3), tanh_table(op.arithmetic.cell_bits)
        views = (View.of(table.astype(I32)) for table in tables)
        return IntegerCell(packed_gates(weights, lanes), op.arithmetic, *views)
    assert isinstance(op, LSTM)
    projection, scales = (extra[x].data if x in extra else None for x in ("projection", "scales"))
    return LSTMCell(
        weights=packed_gates(weights, lanes)
        if scales is None
        else packed_integer_gates(weights, scales, lanes),
        units=weights.shape[1],
        peepholes=extra.get("peepholes"),
        projection=None if projection is None else packed_gates(projection[None], lanes),
        projection_bias=extra.get("projection_bias"),
        derived=op.derived,
        cell_clip=op.cell_clip,
        projection_clip=op.projection_clip,
        gate=_curve(op, op.gate),
        candidate=_curve(op, op.candidate),
        squash=Curve(*astuple(op.squash)),
        norm=(extra["norm_scale"], extra["norm_bias"]) if "norm_scale" in extra else None,
    )


def _curve(op: Recurrent, activation: Activation) -> Curve:
    return Curve(activation.name, activation.alpha, activation.beta, op.gate_clip)


def packed_gates(weights: NDArray, lanes: int) -> View:
    """(gates, units, depth) as (vectors of units, depth, gates, lanes), in the order of use."""
    gates, units, depth = weights.shape
    padded = np.pad(weights.astype(F32), [(0, 0), (0, -units % lanes), (0, 0)])
    return View.of(padded.reshape(gates, -1, lanes, depth).transpose(1, 3, 0, 2).copy())


def packed_integer_gates(weights: NDArray, scales: NDArray, lanes: int) -> IntegerWeights | View:
    """For weights that are multiples of their unit's scale. Few of them are quicker as floats."""
    gates, units, depth = weights.shape
    scales = scales.reshape(gates, units, 1).astype(F32)
    with np.errstate(all="ignore"):
        levels = np.where(weights == 0, 0, np.rint(weights / scales))
    if not (depth in _INTEGER_DEPTHS and (abs(levels) <= 255).all()):
        return packed_gates(weights, lanes)
    heaviest = max(int(abs(levels).sum(-1).max()), 1)
    full_scale = min(np.iinfo(I16).max, 1 << (np.iinfo(I32).max // heaviest).bit_length() - 1)
    padding = [(0, 0), (0, -units % lanes), (0, depth % 2)]
    whole = in_fewest_bytes(np.pad(levels.astype(I16), padding))
    pairs = whole.reshape(gates, -1, lanes, ceil_div(depth, 2), 2).transpose(1, 3, 0, 2, 4)
    values = View.of(pairs.reshape(*pairs.shape[:3], -1))
    return IntegerWeights(values, packed_gates(scales, lanes).pick(1, 0), depth, full_scale)
