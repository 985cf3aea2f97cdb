"""Runs one operator on LiteRT, and finds how far from its results a correct runtime may be.

Each operand is moved by its own slack, up, down and at random, and the results show how much that
matters. So an element is held tightly where it is well conditioned, whatever its neighbours are.

The judge is LiteRT's built-in kernels. Its XNNPACK delegate gives finite numbers for NaN in EXP
and LOG, −∞ in the pools, and NaN for RSQRT(0).
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.generated.comparing import RuntimeRefusesError, spread
from tests.generated.tflite.files import Function, Step, Value


def kinds(names):
    return frozenset(names.split())


#: Their results are elements of their first operands, and quantised as those are.
MOVES = kinds("""
    BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER GATHER_ND
    MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE
    STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK
""")
_EXACT = MOVES | kinds("""
    ABS CAST CEIL DYNAMIC_UPDATE_SLICE FILL FLOOR NEG ONE_HOT RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    ROUND SELECT_V2 SIGN ZEROS_LIKE
""")
#: Their sums have many terms, in any order, and may go through Winograd's transform.
PRODUCTS = kinds("""
    BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM IF WHILE
""")
_SUMS = kinds("AVERAGE_POOL_2D CUMSUM FAKE_QUANT L2_POOL_2D MEAN RESIZE_BILINEAR SUM")
#: LiteRT approximates these to an absolute error, and in 16 bits by a table with 512 steps.
_APPROXIMATED = kinds("""
    COS ELU EXP FAKE_QUANT GELU HARD_SWISH LOG LOGISTIC LOG_SOFTMAX RSQRT SIN SOFTMAX TANH
    UNIDIRECTIONAL_SEQUENCE_LSTM IF WHILE
""")
#: These pass a NaN on or drop it, depending on its place and on the kernel.
_UNSURE_OF_NAN = kinds("MAXIMUM MINIMUM MAX_POOL_2D REDUCE_MAX REDUCE_MIN QUANTIZE")
#: These end the process or leave their results unwritten, if an operand is empty.
_FAIL_WHEN_EMPTY = kinds("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2")

_LARGEST = np.finfo(np.float32).max
_RANDOM_MOVES = 2


class LiteRT:
    def __init__(self, data):
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._run = Interpreted(Interpreter, data, experimental_op_resolver_type=kernels)

    def __call__(self, arrays):
        try:
            return self._run(arrays)
        except (RuntimeError, ValueError) as error:
            raise RuntimeRefusesError(str(error)) from None


class Interpreted:
    """A model as a function of arrays, by way of LiteRT's interface. It keeps no state."""

    def __init__(self, interpreter_type, data, **options):
        self._it = interpreter_type(model_content=data, num_threads=1, **options)
        self._inputs = [x["index"] for x in self._it.get_input_details()]
        self._outputs = [y["index"] for y in self._it.get_output_details()]
        self._shapes = None

    def __call__(self, arrays):
        if self._shapes != (shapes := [x.shape for x in arrays]):
            for index, shape in zip(self._inputs, shapes, strict=True):
                self._it.resize_tensor_input(index, shape)
            self._it.allocate_tensors()
            self._shapes = shapes
        self._it.reset_all_variables()
        for index, x in zip(self._inputs, arrays, strict=True):
            self._it.set_tensor(index, x)
        self._it.invoke()
        return [*map(self._output, self._outputs)]

    def _output(self, index):
        """LiteRT does not hand out an empty tensor whose size came from data."""
        try:
            return np.asarray(self._it.get_tensor(index))
        except ValueError:
            details = self._it._get_tensor_details(index, 0)
            if details["shape"].all():
                raise
            return np.empty(details["shape"], details["dtype"])


def judged(rng, kind, inputs, options, types, runs, with_slack=True):
    """The operator's results, one for each of `types`, which are a type and its quantisation."""
    step = Step(kind, inputs, options)
    # LiteRT works out the shapes. But SELECT_V2 would take a declared one of one element as it is.
    step.outputs = [Value([np.zeros(2, dtype)], [], quant, step) for dtype, quant in types]
    given = [x for x in dict.fromkeys(inputs) if x and x.origin not in ("constant", "variable")]
    _keep_away(step)
    litert = LiteRT(Function(given, step.outputs).to_bytes())

    def results_of(arrays):
        return [_unsaturated(y) for y in litert(arrays)]

    results, slacks = [], []
    for run in range(runs):
        arrays = [x.runs[run] for x in given]
        results.append(results_of(arrays))
        slacks.append(
            [_own_error(step, y, z) for y, z in zip(step.outputs, results[-1], strict=True)]
        )
        slacks[-1][0] += _hybrid_error(step, run)
        for at, x in enumerate(given if with_slack else ()):
            moved = _moved(rng, arrays[at], x.slacks[run] + _input_error(step, arrays[at]))
            neighbours = [results_of([*arrays[:at], each, *arrays[at + 1 :]]) for each in moved]
            for slack, *alike in zip(slacks[-1], results[-1], *neighbours, strict=True):
                slack += _spread(kind, *alike)
    for at, y in enumerate(step.outputs):
        y.runs, y.slacks = ([each[at] for each in side] for side in (results, slacks))
    return step.outputs


def _keep_away(step):
    operands = [x for x in step.inputs if x]
    if step.kind in _FAIL_WHEN_EMPTY and any(x.ever(lambda run: run.size == 0) for x in operands):
        raise RuntimeRefusesError(f"{step.kind} of nothing")
    if step.kind.endswith("SOFTMAX") and operands[0].least(-1) == 0:
        raise RuntimeRefusesError("SOFTMAX of empty rows")
    is_wild = any(
        x.ever(np.isnan) or np.isinf(np.max([s.sum() for s in x.slacks])) for x in operands
    )
    if step.kind in _UNSURE_OF_NAN and is_wild:
        raise RuntimeRefusesError(f"{step.kind} of NaN")


def _unsaturated(y):
    """Kernels with a fused activation clamp infinity to the largest float. XNNPACK's don't."""
    return np.where(abs(y) == _LARGEST, y * np.inf, y) if y.dtype == np.float32 else y


def _magnitude(x):
    return np.nan_to_num(abs(x.astype(float)), nan=0, posinf=0)


def _own_error(step, output, y):
    """What the operator adds by its own rounding."""
    error = np.zeros(y.shape)
    if output.quant and step.kind not in MOVES:
        error += 64 if y.dtype == np.int16 and step.kind in _APPROXIMATED else y.itemsize
    elif y.dtype.kind == "f" and step.kind not in _EXACT:
        size = _magnitude(y)
        error += 2**-17 * size + 2**-18 if step.kind in _APPROXIMATED else 2**-20 * size
        if step.kind == "DEQUANTIZE" and (quant := step.inputs[0].quant):
            error += 2**-15 * quant.scale  # It scales the zero point by itself.
        error += 1e-35  # LiteRT flushes subnormal numbers to 0.
        error[size > 1e30] = np.inf  # Another order may overflow.
        if step.kind == "DEPTHWISE_CONV_2D" and step.inputs[0].ever(lambda x: ~np.isfinite(x)):
            # Its scalar loop turns a NaN into the top of the activation's range.
            error[np.isin(y, (1, 6, np.inf))] = np.inf
    return error


def _input_error(step, x):
    """What the operator may lose of each term of a sum."""
    if x.dtype.kind != "f" or step.kind not in PRODUCTS | _SUMS:
        return 0.0
    if step.kind == "RESIZE_BILINEAR":  # A position in float32 is a little off, toward any pixel.
        return np.full(x.shape, 2**-21 * max(x.shape[1:3]) * _magnitude(x).max())
    return (2**-16 if step.kind in _SUMS else 2**-13) * _magnitude(x)


def _hybrid_error(step, run):
    """With 8-bit weights, each runtime rounds a float input to 8 bits in a way of its own. Six
    standard deviations of the difference come to this."""
    operands = [x for x in step.inputs[:3] if x]
    if step.kind not in PRODUCTS or step.outputs[0].quant or not any(x.quant for x in operands):
        return 0.0
    x, weights = step.inputs[2 if step.kind == "TRANSPOSE_CONV" else 0], step.inputs[1]
    filters = np.moveaxis(weights.runs[0].view(np.int8), weights.quant.axis or 0, 0)
    norms = np.linalg.norm(filters.reshape(len(filters), -1), axis=1) * weights.quant.scale
    return 2.5 * norms * _magnitude(x.runs[run]).max(initial=0) / 127


def _moved(rng, x, slack):
    if not np.any(slack):
        return
    if x.dtype.kind == "f" and np.isinf(slack).any():
        yield from (
            np.where(np.isinf(slack), x.dtype.type(y), x) for y in (np.nan, np.inf, -np.inf, 0)
        )
        slack = np.where(np.isinf(slack), 0, slack)
    for signs in (1, *(rng.integers(0, 2, x.shape, np.int8) * 2 - 1 for _ in range(_RANDOM_MOVES))):
        for move in (signs * slack, -signs * slack):
            if x.dtype.kind == "f":
                yield np.asarray(x + move, x.dtype)
            else:
                limits = (
                    (0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
                )
                yield np.asarray(np.clip(x + np.rint(move), *limits), x.dtype)


def _spread(kind, result, *neighbours):
    if any(each.shape != result.shape for each in neighbours):
        raise RuntimeRefusesError("a size is in doubt")
    slack = spread(result, neighbours) if neighbours else 0.0
    if kind in PRODUCTS and np.ndim(slack) and result.size:
        # A few random moves may all cancel in one sum, but not in all those of a pixel.
        finite = np.where(np.isinf(slack), 0, slack)
        slack = np.maximum(slack, finite.mean(-1, keepdims=True))
    # At worst one element rises as all the others fall, which no few moves would try.
    return 2 * slack if kind.endswith("SOFTMAX") else slack
