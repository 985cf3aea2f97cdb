import pytest

from lanewise.graph import Quant
from tests.formats.tflite.models import as_uint8, check, const, state

BATCH, TIME, FEATURES, UNITS = 2, 4, 5, 6


def lstm_weights(draw, features, dtype="float32"):
    """The 17 operands of one direction, and the size of its output."""
    size = 3 if "projection" in features else UNITS

    def gates(make, count=4):
        return [None if "coupled" in features else make(), *(make() for _ in range(count - 1))]

    recurrent = (UNITS,) if "diagonal" in features else (UNITS, size)
    operands = [
        *gates(lambda: draw.weights((UNITS, FEATURES), dtype)),
        *gates(lambda: draw.weights(recurrent, dtype)),
        *(
            gates(lambda: draw.weights((UNITS,), dtype), 3)
            if "peepholes" in features
            else [None] * 3
        ),
        *gates(lambda: draw.bias(UNITS)),
        *([draw.weights((size, UNITS), dtype), draw.bias(size)] if size != UNITS else [None] * 2),
    ]
    norms = gates(lambda: draw.weights((UNITS,), reach=2)) if "norm" in features else [None] * 4
    return operands, [state((BATCH, size)), state((BATCH, UNITS))], norms


def sequence(draw, time_major):
    return draw.operand((TIME, BATCH, FEATURES) if time_major else (BATCH, TIME, FEATURES))


@pytest.mark.parametrize(
    "features",
    [
        "",
        "coupled peepholes",
        "projection peepholes",
        "norm",
        "norm coupled projection peepholes",
        "diagonal",
    ],
)
def test_sequence_lstm(draw, features):
    weights, states, norms = lstm_weights(draw, features)
    options = {"time_major": draw.flag(), "diagonal_recurrent_tensors": features == "diagonal"}
    options |= {"fused_activation_function": draw.size(1, 4), "cell_clip": 0.8, "proj_clip": 0.7}
    inputs = [sequence(draw, options["time_major"]), *weights, *states, *norms]
    check("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, ["float32"], runs=3, error=1e-4, **options)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("int8", 1 / 32)])
def test_lstm_step(draw, dtype, error):
    weights, states, _ = lstm_weights(draw, "projection", dtype)
    inputs = [draw.operand((BATCH, FEATURES)), *weights, *states]
    check("LSTM", inputs, ["float32"], runs=3, error=error, fused_activation_function=4)


def test_basic_lstm(draw):
    weights = [draw.weights((4 * UNITS, FEATURES + UNITS)), draw.bias(4 * UNITS)]
    output, cell = (draw.operand((BATCH, UNITS)) for _ in range(2))
    inputs = [draw.operand((BATCH, FEATURES)), output, *weights, cell]
    check("LSTM", inputs, ["float32"] * 4, kernel_type=1, fused_activation_function=4)


@pytest.mark.parametrize("second", ["none", "weighted", "backward"])
def test_bidirectional_lstm(draw, second):
    # With the batch first, LiteRT writes merged outputs over one another.
    options = {"time_major": second == "none" or draw.flag(), "merge_outputs": second == "none"}
    (forward, forward_states, _), (backward, backward_states, _) = (
        lstm_weights(draw, "peepholes") for _ in range(2)
    )
    x, other = (sequence(draw, options["time_major"]) for _ in range(2))
    weights = [draw.weights((UNITS, FEATURES)) if second == "weighted" else None for _ in range(8)]
    inputs = [x, *forward, *backward, *forward_states, *backward_states]
    inputs += [None if second == "none" else other, *weights]
    outputs = ["float32"] * (1 if options["merge_outputs"] else 2)
    options["fused_activation_function"] = 4
    check("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, runs=2, **options)


def rnn_operands(draw):
    weights = draw.weights((UNITS, FEATURES)), draw.weights((UNITS, UNITS))
    return [*weights, draw.bias(UNITS), state((BATCH, UNITS))]


@pytest.mark.parametrize("activation", [0, 1, 4])
def test_rnn(draw, activation):
    options = {"fused_activation_function": activation, "runs": 3}
    check("RNN", [draw.operand((BATCH, FEATURES)), *rnn_operands(draw)], ["float32"], **options)
    options["time_major"] = draw.flag()
    inputs = [sequence(draw, options["time_major"]), *rnn_operands(draw)]
    check("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, ["float32"], **options)


@pytest.mark.parametrize("second", ["none", "weighted", "backward"])
def test_bidirectional_rnn(draw, second):
    # With the batch first, LiteRT overlooks the backward direction's own input.
    options = {"time_major": second == "backward" or draw.flag(), "merge_outputs": second == "none"}
    x, other = (sequence(draw, options["time_major"]) for _ in range(2))
    weights = [draw.weights((UNITS, FEATURES)) if second == "weighted" else None for _ in range(2)]
    inputs = [x, *rnn_operands(draw), *rnn_operands(draw), None if second == "none" else other]
    outputs = ["float32"] * (1 if options["merge_outputs"] else 2)
    options["fused_activation_function"] = 4
    check("BIDIRECTIONAL_SEQUENCE_RNN", inputs + weights, outputs, runs=2, **options)


def test_svdf(draw):
    weights = draw.weights((2 * UNITS, FEATURES)), draw.weights((2 * UNITS, 3)), draw.bias(UNITS)
    inputs = [draw.operand((BATCH, FEATURES)), *weights, state((BATCH, 2 * UNITS * 3))]
    check("SVDF", inputs, ["float32"], runs=4, rank=2, fused_activation_function=1)


def test_quantised_svdf(draw):
    by_age, memory = draw.weights((2 * UNITS, 3), "int16"), Quant(1 / 4096)
    scale = memory.scale * by_age.quant.scale
    bias = const((draw.floats(UNITS) / scale).astype("int32"), Quant(scale))
    inputs = [draw.operand((BATCH, FEATURES), "int8"), draw.weights((2 * UNITS, FEATURES), "int8")]
    inputs += [by_age, bias, state((BATCH, 2 * UNITS * 3), "int16", memory)]
    output = ("int8", draw.quant("int8", 4))
    check("SVDF", inputs, [output], steps=1, runs=4, rank=2, fused_activation_function=1)


def test_uint8_weights_beside_floats_are_signed(draw):
    def weights(*shape):
        return as_uint8(draw.weights(shape, "int8"))

    x, matrices = draw.operand((BATCH, FEATURES)), [weights(UNITS, FEATURES), weights(UNITS, UNITS)]
    options = {"error": 1 / 32, "runs": 2, "fused_activation_function": 4}
    check("RNN", [x, *matrices, draw.bias(UNITS), state((BATCH, UNITS))], ["float32"], **options)
    operands, states, _ = lstm_weights(draw, "peepholes projection", "int8")
    operands = [as_uint8(each) if each and each.quant else each for each in operands]
    check("LSTM", [x, *operands, *states], ["float32"], **options)
