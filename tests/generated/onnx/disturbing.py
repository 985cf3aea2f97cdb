"""A model's twin with random errors in its arithmetic, to measure the conditioning of each result.

The errors are where the file's own formula has roundings, and nowhere else. They are relative, so
zeros stay exact, a window owes nothing to its neighbours, and x − mean loses no digits. This is
Monte Carlo arithmetic.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.generated.onnx.drafting import F16, F32, code_of

#: Some hundred roundings of float32, as a long sum may have, and a few of float16.
_RELATIVE = {F16: 2**-8, F32: 2**-15, np.dtype(np.float64): 2**-15}
_ABSOLUTE = 2**-20
#: A term's error differs in size from the result's, so that the two never cancel.
_IN_TERMS = 1.5

#: These only move or pick their operands.
_EXACT = {
    *("Abs", "Ceil", "Clip", "Compress", "Concat", "ConcatFromSequence", "ConstantOfShape"),
    *("DepthToSpace", "Dropout", "Expand", "Flatten", "Floor", "Gather", "GatherElements"),
    *("GatherND", "GlobalMaxPool", "Hardmax", "Identity", "If", "Loop", "Max", "MaxPool", "Min"),
    *("Neg", "OneHot", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "ReverseSequence"),
    *("Round", "Scan", "SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert"),
    *("Sign", "Slice", "SpaceToDepth", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK"),
    *("Transpose", "Trilu", "Unique", "Unsqueeze", "Where"),
}
#: These round just their result. Any other operator has errors in its terms too.
_ROUNDING_ONCE = {"Add", "Cast", "Div", "Mod", "Mul", "Reciprocal", "Sqrt", "Sub"}
#: The runtime's approximations of these are good to a fixed number of places, not of digits.
_APPROXIMATED = {
    *("Celu", "Cos", "Elu", "Erf", "GRU", "Gelu", "LSTM", "LogSoftmax", "Mish", "RNN", "Selu"),
    *("Sigmoid", "Sin", "Softplus", "Swish"),
}


def disturbed(model, floats):
    """Each run of it has other errors. `floats` are the types of the tensors that may get any."""
    twin = onnx.ModelProto()
    twin.CopyFrom(model)
    _Disturber(floats, model.opset_import[0].version).rewrite(twin.graph)
    return twin


class _Disturber:
    def __init__(self, floats, opset):
        self._floats, self._opset, self._count = floats, opset, 0

    def rewrite(self, graph):
        nodes = [each for node in graph.node for each in self._replacements(node)]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _replacements(self, node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                self.rewrite(attribute.g)
        before, after = [], []
        results = [at for at, x in enumerate(node.output) if x in self._floats]
        if node.op_type in _EXACT:
            return [node]
        if node.op_type == "QuantizeLinear" or (results and node.op_type not in _ROUNDING_ONCE):
            for at, x in enumerate(node.input):
                if x in self._floats:
                    node.input[at] = self._name()
                    before += self._error(x, node.input[at], self._floats[x], _IN_TERMS)
        is_absolute = node.op_type in _APPROXIMATED
        for at in results:
            y, node.output[at] = node.output[at], self._name()
            after += self._error(node.output[at], y, self._floats[y], 1, is_absolute)
        if node.op_type == "InstanceNormalization":
            after[:0] = self._cancellation(node, self._floats[y])
        if results and node.op_type in ("Exp", "Softplus") and self._floats[y] == F32:
            after += self._flushing(node.output[0], after[-1].output)
        return [*before, node, *after]

    def _flushing(self, exact, names):
        """lanewise's exponential gives zero where the runtime's is a subnormal number."""
        y, names[0] = names[0], self._name()
        tiny, is_normal, kept = self._name(), self._name(), self._name()
        yield _constant(tiny, np.finfo(F32).tiny)
        yield helper.make_node("Less", [exact, tiny], [is_lost := self._name()])
        yield helper.make_node("Not", [is_lost], [is_normal])
        yield helper.make_node("Cast", [is_normal], [kept], to=code_of(F32))
        yield helper.make_node("Mul", [names[0], kept], [y])

    def _cancellation(self, node, dtype):
        """The runtime scales x and its mean apart, by up to 1 / √ε, and then subtracts them."""
        y, node.output[0], error = node.output[0], self._name(), self._name()
        yield from self._noisy("Mul", node.input[0], error, dtype, 0, 2**-14)
        yield helper.make_node("Add", [node.output[0], error], [y])

    def _error(self, x, y, dtype, times, is_absolute=False):
        scaled = self._name() if is_absolute else y
        yield from self._noisy("Mul", x, scaled, dtype, 1, times * _RELATIVE[dtype])
        if is_absolute:
            yield from self._noisy("Add", scaled, y, dtype, 0, _ABSOLUTE)

    def _noisy(self, operator, x, y, dtype, centre, radius):
        noise, typed = self._name(), self._name()
        yield from self._noise(x, noise, centre - radius, centre + radius)
        yield helper.make_node("Cast", [noise], [typed], to=code_of(dtype))
        yield helper.make_node(operator, [x, typed], [y])

    def _noise(self, like, noise, low, high):
        seed = self._count**2
        if self._opset < 22:
            limits = {"low": low, "high": high, "seed": float(seed)}
            yield helper.make_node(
                "RandomUniformLike", [like], [noise], dtype=code_of(F32), **limits
            )
            return
        # The runtime has no generators of later opsets, but a Dropout that trains tosses coins.
        constants = [np.float32(0.5), np.True_, np.float32(low), np.float32(high)]
        names, tossed = [self._name() for _ in constants], [self._name(), self._name()]
        for name, x in zip(names, constants, strict=True):
            yield _constant(name, x)
        yield helper.make_node("Dropout", [like, *names[:2]], tossed, seed=seed)
        yield helper.make_node("Where", [tossed[1], *names[2:]], [noise])

    def _name(self):
        self._count += 1
        return f"noise{self._count}"


def _constant(name, x):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x))
