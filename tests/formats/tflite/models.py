"""One-operator models, and their comparison with LiteRT's reference kernels."""

import os
import zlib
from dataclasses import dataclass, field

import numpy as np
import pytest

import lanewise as lw
from lanewise.formats.tflite.assembler import Assembler
from lanewise.graph import Quant

#: Set it to try other shapes and values than CI does.
SEED = int(os.environ.get("LANEWISE_TEST_SEED", "0"))


@dataclass
class Operand:
    value: np.ndarray
    quant: Quant | None = None
    role: str = "input"


def given(value, quant=None):
    return Operand(np.asarray(value), quant)


def const(value, quant=None):
    return Operand(np.asarray(value), quant, "constant")


def state(shape, dtype="float32", quant=None):
    return Operand(np.zeros(shape, dtype), quant, "variable")


def ints(value, dtype="int32"):
    return const(np.array(value, dtype))


def given_ints(value, dtype="int32"):
    return given(np.array(value, dtype))


def as_uint8(weights):
    """Symmetric int8 as the first converter stored it."""
    return const(weights.value.view(np.uint8), weights.quant)


class Draw:
    """Random operands, which are the same for the same name."""

    def __init__(self, name):
        self.rng = np.random.default_rng([SEED, zlib.crc32(name.encode())])

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, count, low, high):
        return tuple(self.size(low, high) for _ in range(count))

    def flag(self):
        return bool(self.size(0, 1))

    def floats(self, *shape, low=-2.0, high=2.0):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def quant(self, dtype, reach=2.0):
        """Covers about −reach to reach. None for a type that is not quantised."""
        if dtype not in ("int8", "uint8", "int16"):
            return None
        if dtype == "int16":
            return Quant(float(np.float32(reach / 32767 * self.rng.uniform(0.8, 1.2))), 0)
        scale = float(np.float32(reach / 127 * self.rng.uniform(0.8, 1.2)))
        return Quant(scale, self.size(-20, 20) + 128 * (dtype == "uint8"))

    def operand(self, shape, dtype="float32", quant=None, low=-2.0, high=2.0, role="input"):
        values = self.floats(*shape, low=low, high=high)
        if quant := quant or self.quant(dtype, max(-low, high)):
            limits = np.iinfo(dtype)
            values = np.rint(values / quant.scale + quant.zero_point).clip(limits.min, limits.max)
        elif dtype == "bool":
            values = values > (low + high) / 2
        elif np.dtype(dtype).kind in "iu":
            values = np.ceil(values * 10)
        return Operand(np.asarray(values).astype(dtype), quant, role)

    def weights(self, shape, dtype="float32", axis=None, reach=0.5):
        if dtype in ("float32", "uint8"):
            return self.operand(shape, dtype, low=-reach, high=reach, role="constant")
        scales = self.floats(1 if axis is None else shape[axis], low=0.5, high=1) * reach / 127
        scales = tuple(scales.tolist())
        quant = Quant(scales[0]) if len(scales) == 1 else Quant(scales, (0,) * len(scales), axis)
        return const(self.rng.integers(-127, 128, shape).astype(dtype), quant)

    def bias(self, count, x=None, weights=None):
        values = self.floats(count, low=-1, high=1)
        if x is None or x.quant is None:
            return const(values)
        scales = np.multiply(x.quant.scale, weights.quant.scale)
        quant = Quant(tuple(np.ravel(scales).tolist()), 0, 0)
        return const(
            (values / scales).astype("int64" if x.value.dtype == "int16" else "int32"), quant
        )


@dataclass
class OneOperator:
    kind: str
    inputs: list
    #: For each output, a type or a type and its quantisation.
    outputs: list
    options: dict = field(default_factory=dict)
    custom: bytes | None = None

    @property
    def feeds(self):
        return [x.value for x in self.inputs if x and x.role == "input"]

    def assemble(self):
        model = Assembler()
        main = model.subgraph()

        def add(x):
            if x is None:
                return -1
            if x.role == "constant":
                return main.constant(x.value, x.quant)
            return main.tensor(x.value.shape, x.value.dtype, x.quant, is_variable=x.role != "input")

        inputs = [add(x) for x in self.inputs]
        typed = [(y, None) if isinstance(y, str) else y for y in self.outputs]
        outputs = [main.tensor((), *y) for y in typed]
        for index in outputs:
            main.tensors[index].has_rank = False
        if self.custom is None:
            main.operator(self.kind, inputs, outputs, **self.options)
        else:
            main.custom(self.kind, inputs, outputs, self.custom)
        fed = [i for i, x in zip(inputs, self.inputs, strict=True) if x and x.role == "input"]
        main.connect(fed, outputs)
        return model

    def to_bytes(self):
        return self.assemble().to_bytes()


def like(x):
    return x.value.dtype.name, x.quant


def ours(data, feeds, runs=1):
    """The outputs of the last of `runs` runs."""
    model = lw.load(data)
    named = {info.name: x for info, x in zip(model.inputs, feeds, strict=True)}
    return [list(model.run(named).values()) for _ in range(runs)][-1]


def litert(data, feeds, runs=1, kernels="BUILTIN_REF"):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = module.OpResolverType[kernels]
    interpreter = module.Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    inputs = [details["index"] for details in interpreter.get_input_details()]
    for index, x in zip(inputs, feeds, strict=True):
        interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    for _ in range(runs):
        for index, x in zip(inputs, feeds, strict=True):
            interpreter.set_tensor(index, x)
        interpreter.invoke()
    return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def assert_close(found, expected, steps=0, error=1e-5):
    """Floats within `error` of the largest magnitude, and integers within `steps`."""
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
    for y, right in zip(found, expected, strict=True):
        if y.dtype.kind in "fc":
            largest = np.abs(right[np.isfinite(right)]).max(initial=0)
            np.testing.assert_allclose(y, right, rtol=0, atol=error * largest)
        else:
            assert np.abs(y.astype(np.int64) - right).max(initial=0) <= steps


def check(
    kind, inputs, outputs, /, *, steps=0, error=1e-5, runs=1, kernels="BUILTIN_REF", **options
):
    """Holds one operator to LiteRT."""
    custom = options.pop("custom", None)
    model = OneOperator(kind, inputs, outputs, options, custom)
    data = model.to_bytes()
    expected = litert(data, model.feeds, runs, kernels)
    assert_close(ours(data, model.feeds, runs), expected, steps, error)


#: For operators that LiteRT has only among its ordinary kernels.
ORDINARY = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
