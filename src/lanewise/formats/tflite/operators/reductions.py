"""Operators that combine the elements along axes."""

from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.elementwise import activated
from lanewise.graph import Tensor
from lanewise.graph.dims import product
from lanewise.ops import elementary, shapes
from lanewise.ops.arithmetic import add, multiply, subtract
from lanewise.ops.normalization import l2_norm
from lanewise.ops.pooling import AveragePool
from lanewise.ops.reduction import ArgExtreme, CumulativeSum, Kind, reduce
from lanewise.ops.softmax import softmax
from lanewise.ops.windows import Window

_KINDS: dict[str, Kind] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "product",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "any",
    "REDUCE_ALL": "all",
}


@translates(*_KINDS, inputs=2, steering=(1,))
def reduction(call: Call) -> Tensor:
    b, kind, axes = call.builder, _KINDS[call.kind], call.ints(1)
    x = call.like_output(0) if kind in ("max", "min") else call.real(0)
    axes = axes if x.rank else ()
    # Quantising first leaves it next to the reduction, where an integer kernel looks for it.
    kept = call.as_stored(reduce(b, kind, x, axes, keep=True), call.stored_output())
    return kept if call["keep_dims"] else shapes.squeeze(b, kept, axes)


@translates("ARG_MAX", "ARG_MIN", inputs=2, steering=(1,))
def arg_extreme(call: Call) -> Tensor:
    x = call.raw(0)
    axis, dtype = call.axis(1, x.rank), call.output_type()
    op = ArgExtreme("max" if call.kind == "ARG_MAX" else "min", axis, dtype=dtype, nan_wins=False)
    return shapes.squeeze(call.builder, call.apply(op, x), [axis])


@translates("CUMSUM", inputs=2, steering=(1,))
def cumsum(call: Call) -> Tensor:
    x = call.real(0)
    return call.apply(CumulativeSum(call.axis(1, x.rank), call["exclusive"], call["reverse"]), x)


@translates("SOFTMAX", inputs=1)
def softmax_rows(call: Call) -> Tensor:
    b, x, beta = call.builder, call.real(0), call["beta"]
    if beta != 1 and not call.quant(0):  # Scaling a large offset would round the differences away.
        x = b.apply(subtract, x, reduce(b, "max", x, [-1], keep=True))
    return softmax(b, x if beta == 1 else b.apply(multiply, x, beta))


@translates("LOG_SOFTMAX", inputs=1)
def log_softmax_rows(call: Call) -> Tensor:
    return softmax(call.builder, call.real(0), log=True)


@translates("L2_NORMALIZATION", inputs=1)
def l2_normalization(call: Call) -> Tensor:
    return activated(call, l2_norm(call.builder, call.real(0), epsilon=1e-6))


@translates("LOCAL_RESPONSE_NORMALIZATION", inputs=1)
def local_response_normalization(call: Call) -> Tensor:
    """x·(bias + alpha·s)^−beta, where s sums the squares of the channels within the radius."""
    b, x = call.builder, call.real(0, rank=4)
    call.require(call["radius"] >= 0, f"the radius is {call['radius']}, but must not be negative")
    radius = min(call["radius"], int(x.shape[-1]))
    window = Window(2 * radius + 1, before=radius, after=radius)
    rows = shapes.reshape(b, x, (product(x.shape[:-1]), x.shape[-1], 1))
    means = b.apply(AveragePool((window,), ((radius, radius),)), b.apply(elementary.square, rows))
    sums = b.apply(multiply, shapes.reshape(b, means, x.shape), call["alpha"] * window.size)
    factors = b.apply(elementary.power, b.apply(add, sums, call["bias"]), -call["beta"])
    return b.apply(multiply, x, factors)
