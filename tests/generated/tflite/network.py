"""Builds a model operator by operator, and quantises it on the way as LiteRT's converters do."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph import Quant
from tests.generated.comparing import RuntimeRefusesError
from tests.generated.tflite.files import Value, exact
from tests.generated.tflite.judging import MOVES, judged, kinds

INTEGER_SCHEMES = ("int8", "uint8", "int16")

#: The position of each layer's input, and the axis of its weights that has the outputs.
_LAYERS = {
    "CONV_2D": (0, 0),
    "DEPTHWISE_CONV_2D": (0, 3),
    "FULLY_CONNECTED": (0, 0),
    "TRANSPOSE_CONV": (2, 0),
}
_KEEP_SCALE = MOVES | kinds("AVERAGE_POOL_2D RESIZE_BILINEAR")
#: The others run on floats, between DEQUANTIZE and QUANTIZE.
_ON_INTEGERS = _KEEP_SCALE | {*_LAYERS} | kinds("""
    ABS ADD ARG_MAX ARG_MIN BATCH_MATMUL EXP GELU HARD_SWISH LEAKY_RELU LOGISTIC MEAN MUL PRELU RELU
    RELU6 SHAPE SOFTMAX SQUARED_DIFFERENCE SUB SUM TANH
""")  # fmt: skip
#: The format fixes the range of their results.
_FIXED_RANGES = {"LOGISTIC": (0, 1), "SOFTMAX": (0, 1), "TANH": (-1, 1)}
_COMPARISONS = kinds("EQUAL GREATER LESS LESS_EQUAL NOT_EQUAL")
_MOST_ELEMENTS = 100_000


@dataclass
class Network:
    rng: np.random.Generator
    #: "float", "float16" or "dynamic" for the weights alone, or one of `INTEGER_SCHEMES`.
    scheme: str
    #: How many sets of inputs the model is run on.
    runs: int
    #: Whether things are spelled as the first converter did.
    is_old: bool

    def __post_init__(self):
        self.inputs = []
        #: The results of the motifs so far.
        self.earlier = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape, deviation=1.0, mean=0.0):
        return np.asarray(self.rng.normal(mean, deviation, shape), np.float32)

    def given(self, runs):
        """A new input of the model."""
        self.inputs.append(exact(runs))
        return self.inputs[-1]

    def constant(self, value, quant=None, origin="constant"):
        """Python's numbers become float32 and int32."""
        if not isinstance(value, np.ndarray):
            value = np.asarray(value)
            value = value.astype({"f": "f4", "i": "i4", "b": "?"}[value.dtype.kind])
        return exact([value] * self.runs, quant, origin)

    def __call__(self, kind, *operands, types=None, **options):
        """Applies an operator. A result's type is that of the first operand, unless `types` say."""
        inputs = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        types = ["bool"] if kind in _COMPARISONS else types
        if kind in _LAYERS and self.scheme in ("float16", "dynamic"):
            inputs[1] = self.stored_weights(kind, inputs[1], inputs[_LAYERS[kind][0]])
        if any(x and x.quant and x.origin != "constant" for x in inputs):
            results = self._quantised(kind, inputs, types, options)
        else:
            types = types or [inputs[-1 if kind == "SELECT_V2" else 0].dtype]
            types = ["float32"] if kind in _LAYERS else types
            results = self.plain(kind, inputs, [(dtype, None) for dtype in types], **options)
        return results[0] if len(results) == 1 else results

    def plain(self, kind, inputs, types, with_slack=True, **options):
        results = judged(self.rng, kind, inputs, options, types, self.runs, with_slack)
        if any(y.ever(lambda run: run.size > _MOST_ELEMENTS) for y in results):
            raise RuntimeRefusesError("the result is needlessly large")
        return results

    def _quantised(self, kind, inputs, types, options):
        types = [(dtype, None) for dtype in types or ["float32"]]
        # LiteRT's 16-bit PRELU gives nearly 0 for every negative input.
        if kind in _ON_INTEGERS and (kind, self.scheme) != ("PRELU", "int16"):
            floats = [x and _real(x) for x in inputs]
            calibration = self.plain(kind, floats, types, with_slack=False, **options)
            try:
                return self._on_integers(kind, inputs, calibration, options)
            except RuntimeRefusesError:
                pass
        results = self.plain(kind, [x and self.dequantized(x) for x in inputs], types, **options)
        return [self.quantized(y) if y.dtype.kind == "f" else y for y in results]

    def _on_integers(self, kind, inputs, calibration, options):
        first = next(x for x in inputs if x and x.quant)
        if kind in _KEEP_SCALE:
            quant = first.quant
            inputs = [x and self.quantized(x, quant) for x in inputs]
        else:
            quant = self._fixed(kind) if kind in _FIXED_RANGES else self.fitted(calibration[0])
            if kind in _LAYERS:
                inputs = self._layer(kind, inputs, first)
            inputs = [x and (x if x.quant else self.quantized(x)) for x in inputs]
        types = [
            (self.scheme, quant) if y.dtype.kind == "f" else (y.dtype, None) for y in calibration
        ]
        return self.plain(kind, inputs, types, **options)

    def _layer(self, kind, inputs, x):
        weights, bias = inputs[1], inputs[-1]
        if self.scheme == "uint8":
            weights = self.quantized(weights)
        else:
            weights = self._symmetric(kind, weights, self.chance(0.8))
        if bias:
            scale = np.multiply(x.quant.scale, weights.quant.scale).astype(np.float32)
            steps = np.rint(bias.runs[0] / np.where(scale, scale, np.inf)).clip(-(2**29), 2**29)
            quant = Quant(tuple(scale.ravel().tolist()), 0, 0)
            bias = self.constant(steps.astype("i8" if self.scheme == "int16" else "i4"), quant)
        return [inputs[0], weights, *inputs[2:-1], bias]

    def stored_weights(self, kind, weights, x):
        if self.scheme == "float16":
            return self.dequantized(self.constant(weights.runs[0].astype(np.float16)))
        if x.ever(lambda run: ~np.isfinite(run)):  # Such a row has no scale.
            return weights
        is_unsigned = self.is_old and kind in ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        stored = self._symmetric(kind, weights, not is_unsigned)
        return self.constant(stored.runs[0].view(np.uint8), stored.quant) if is_unsigned else stored

    def _symmetric(self, kind, weights, by_channel):
        """A filter of zeros gets a scale of 0."""
        values, axis = weights.runs[0], _LAYERS.get(kind, (0, 0))[1]
        others = tuple(at for at in range(values.ndim) if at != axis or not by_channel)
        scale = abs(values).max(others, keepdims=True) / np.float32(127)
        steps = np.rint(values / np.where(scale, scale, 1)).astype(np.int8)
        scales = tuple(scale.ravel().tolist())
        return self.constant(steps, Quant(scales, 0, axis) if scale.size > 1 else Quant(scales[0]))

    def fitted(self, x):
        """The quantisation that covers 0 and the values."""
        low = min(float(run.min(initial=0)) for run in x.runs)
        high = max(float(run.max(initial=0)) for run in x.runs)
        if not high - low < 1e6 or x.ever(np.isnan):
            raise RuntimeRefusesError("the values have no range to quantise")
        high = max(high, low + 0.01)
        if self.scheme == "int16":
            return Quant(float(np.float32(max(high, -low) / 32767)))
        scale = float(np.float32((high - low) / 255))
        return Quant(scale, int(np.iinfo(self.scheme).min) + round(-low / scale))

    def _fixed(self, kind):
        low, high = _FIXED_RANGES[kind]
        if self.scheme == "int16":
            return Quant(2**-15)
        return Quant((high - low) / 256, int(np.iinfo(self.scheme).min) - low * 128)

    def quantized(self, x, quant=None):
        if not x.quant and x.dtype.kind != "f":
            return x
        quant = quant or self.fitted(x)
        if x.quant == quant:
            return x
        if x.origin == "constant":
            return self.constant(self.steps(x.runs[0], quant), quant)
        return self.plain("QUANTIZE", [x], [(self.scheme, quant)])[0]

    def steps(self, values, quant):
        limits = np.iinfo(self.scheme)
        steps = np.rint(values / quant.scale) + quant.zero_point
        return np.asarray(steps.clip(limits.min, limits.max), self.scheme)

    def dequantized(self, x):
        is_real = not x.quant and x.dtype != np.float16
        return x if is_real else self.plain("DEQUANTIZE", [x], [("float32", None)])[0]


def _real(x):
    if not x.quant:
        return x
    return exact(
        (run.astype("f4") - x.quant.zero_point) * np.float32(x.quant.scale) for run in x.runs
    )
